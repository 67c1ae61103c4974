import {Box} from 'ink';
import {useMemo} from 'react';
import {splitIntoChunks} from '../../../render/lists.ts';
import {wrapText} from '../../../render/terminal/lines.ts';
import {style} from '../../../render/terminal/style.ts';
import {renderTableLines} from '../../../render/terminal/table-text.ts';
import {type Chart, hasRows, type SectionSummary, type Table} from '../../../render/view-model.ts';
import {formatDetailLines, formatHeadlineLines} from '../../../report/section-summary.ts';
import {buildReplicaSections} from '../../../report/sections/replicas.ts';
import type {Watch} from '../../../schema/watch.ts';
import {buildWatchCharts, getWatchDuration_s} from '../../../watch/report/charts.ts';
import {buildWatchViewModel} from '../../../watch/report/view-model.ts';
import {formatElapsedTime} from '../../../watch/result/format.ts';
import {renderKvCacheGauge} from '../../components/gauges.ts';
import {renderGpuLines} from '../../components/gpu-gauges.ts';
import {Lines, panelInsets} from '../../components/panel.tsx';
import {GridRow, PanelGrid} from '../../components/panel-grid.tsx';
import {computeTableHeight, TablePanel, tablePanelOverheadRows} from '../../components/table-panel.tsx';
import {BodyContext, useBody} from '../../hooks/use-body.ts';
import type {PageProps} from '../../hooks/use-page.ts';
import {WatchChart} from './watch-chart.tsx';
import {getVisibleRange} from './watch-view.ts';

/** From this body height, all four charts and the table's note are shown. */
export const minTallWatchHeight = 34;
/** Rows for the summary. On a short screen, a summary without advice leaves one more row for the events. */
const summaryRows = {low: 2, lowWithAdvice: 3, tall: 5};
const minChartHeight = 8;
/** Fraction of the panel area's height reserved for charts on a tall screen. */
const tallChartHeightRatio = 0.68;
/** Maximum width of a chart's y axis, in columns. */
const axisWidth = 8;
const maxColumnSpacing = 4;
const maxGpuLines = 3;

function renderHeaderLines(
	summary: SectionSummary | undefined,
	activity: Table,
	width: number,
	isTall: boolean,
): string[] {
	const headline = summary ? formatHeadlineLines(summary, width, 2) : [];
	const maxSummaryRows = isTall ? summaryRows.tall : summaryRows[summary?.advice ? 'lowWithAdvice' : 'low'];
	const details = summary ? formatDetailLines(summary, width, maxSummaryRows - headline.length) : [];
	// The first column contains only row names, so a one-column table has no data.
	if (activity.columns.length < 2) return [...headline, ...details];
	const {heading, rows} = renderTableLines(activity, width - 2, {widestGap: maxColumnSpacing});
	const note = wrapText(activity.note ?? '', width - 2).map(style.gray);
	const table = [heading, ...rows.flat()];
	return [...headline, ...details, ...(isTall ? ['', ...table, ...note] : table).map(line => `  ${line}`)];
}

/** Groups the charts into rows. Charts whose metric the server lacks are omitted; if all are, the first is kept. */
function arrangeChartRows(charts: Chart[], {unavailable}: Watch, isTall: boolean, chartPair: number): Chart[][] {
	const availableCharts = charts.filter(({id}) => !(id && unavailable[id]));
	if (availableCharts.length === 0) return [charts.slice(0, 1)];
	if (isTall) return splitIntoChunks(availableCharts, availableCharts.length > 2 ? 2 : 1);
	const pairs = splitIntoChunks(availableCharts, 2);
	return [pairs[chartPair % pairs.length] ?? []];
}

/** Page of a watch: the summary, the metrics of three periods, the charts and the events. */
export function WatchPage({snapshot, page, watch}: PageProps & {watch: Watch}) {
	const {result, live} = snapshot;
	const body = useBody();
	const watchViewModel = useMemo(() => buildWatchViewModel(result, watch), [result, watch]);
	const range_s = getVisibleRange(body.view.watch, getWatchDuration_s(watchViewModel), live !== null);
	const isTall = body.height >= minTallWatchHeight;
	const [activity, events] = page.tables as [Table, Table];
	const headerLines = renderHeaderLines(page.summary, activity, body.width - 2, isTall);
	const chartRows = arrangeChartRows(page.charts, watch, isTall, body.view.watch.chartPair);
	const isWide = body.view.zoomed || chartRows.every(row => row.length === 1);
	const columns = Math.floor(body.width / (isWide ? 1 : 2)) - panelInsets.width - axisWidth;
	const rangeCharts = useMemo(
		() => buildWatchCharts(watchViewModel, range_s, columns),
		[watchViewModel, range_s, columns],
	);

	const height = body.height - headerLines.length;
	const chartsHeight = Math.max(
		chartRows.length * minChartHeight,
		isTall ? Math.ceil(height * tallChartHeightRatio) : 0,
	);
	let spareHeight = height - chartsHeight;
	const replicaTables = isTall ? buildReplicaSections(result).flatMap(section => section.tables) : [];
	const tables = [events, ...replicaTables].filter(hasRows).flatMap(table => {
		const wrappedHeight = computeTableHeight(table, body.width - panelInsets.width) + panelInsets.height;
		// A table that does not fit with wrapping is rendered with one line per row.
		const rows =
			wrappedHeight <= spareHeight ? wrappedHeight : Math.min(spareHeight, table.rows.length + tablePanelOverheadRows);
		spareHeight -= rows;
		return rows > tablePanelOverheadRows ? {table, rows} : [];
	});

	const rangeCaption =
		range_s === null
			? `all ${formatElapsedTime(getWatchDuration_s(watchViewModel))}`
			: `last ${formatElapsedTime(range_s)}`;
	// The concurrency chart gets no caption, because its legend needs the bottom border.
	const captionedChart = chartRows.flat().find(({id}) => id !== 'concurrency');
	const renderGauges = (width: number) => [
		...(result.server.pool_tokens === null && watch.periods?.overall.kv_usage === null
			? []
			: [renderKvCacheGauge(snapshot, width)]),
		...(result.telemetry.gpu.length > 0 ? renderGpuLines(snapshot, width, maxGpuLines) : []),
	];

	return (
		<>
			<Box flexShrink={0} marginLeft={1}>
				<Lines lines={headerLines} />
			</Box>
			<BodyContext value={{...body, height}}>
				<PanelGrid>
					{chartRows.map((pair, row) => (
						<GridRow key={row}>
							{pair.map(chart => (
								<WatchChart
									key={chart.id}
									chart={rangeCharts.find(({id}) => id === chart.id) ?? chart}
									caption={chart === captionedChart ? style.gray(rangeCaption) : ''}
									renderGauges={chart.id === 'concurrency' ? renderGauges : undefined}
								/>
							))}
						</GridRow>
					))}
					{tables.map(({table, rows}) => (
						<GridRow key={table.title} height={rows}>
							<TablePanel table={table} emptyMessage="" autoScroll={false} />
						</GridRow>
					))}
				</PanelGrid>
			</BodyContext>
		</>
	);
}

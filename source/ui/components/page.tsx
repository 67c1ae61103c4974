import type {ReactElement} from 'react';
import {splitIntoChunks} from '../../render/lists.ts';
import {useBody} from '../hooks/use-body.ts';
import type {DisplayedPage, PageProps} from '../hooks/use-page.ts';
import {WatchPage} from '../pages/watch/watch-page.tsx';
import {ChartPanel} from './chart-panel.tsx';
import {ConcurrencyPanel} from './concurrency-panel.tsx';
import {CachePanel, DecodePanel, TtftPanel} from './loop-panels.tsx';
import {EmptyPanel} from './panel.tsx';
import {GridRow, PanelGrid} from './panel-grid.tsx';
import {TablePanel, tablePanelOverheadRows} from './table-panel.tsx';

const preferredChartHeight = 14;
const linesForNote = 1;

/** Body height remaining after two rows of charts at `preferredChartHeight`. */
const useSpareHeight = () => useBody().height - 2 * preferredChartHeight;

const renderTablePanels = ({tables, emptyMessage, active}: DisplayedPage) =>
	tables.map(table => <TablePanel key={table.title} table={table} emptyMessage={emptyMessage} autoScroll={active} />);

const renderChartPanels = ({charts, emptyMessage}: DisplayedPage) =>
	charts.map(chart => <ChartPanel key={chart.title} chart={chart} emptyMessage={emptyMessage} />);

const renderPanelRows = (panels: ReactElement[], perRow: number) =>
	splitIntoChunks(panels, perRow).map(row => <GridRow key={row[0]?.key}>{row}</GridRow>);

/** Page of a loop step: the four panels and, on a tall terminal, the tables. */
function DashboardPage({snapshot, page}: PageProps) {
	const canShowTables = useSpareHeight() >= (page.tables[0]?.rows.length ?? 0) + tablePanelOverheadRows + linesForNote;
	const sharedProps = {
		charts: page.charts,
		emptyMessage: page.emptyMessage,
		lastTurn: page.active ? snapshot.live?.turn?.last : undefined,
	};
	return (
		<PanelGrid>
			<GridRow>
				<TtftPanel {...sharedProps} />
				<DecodePanel {...sharedProps} />
			</GridRow>
			<GridRow>
				<CachePanel {...sharedProps} />
				<ConcurrencyPanel snapshot={snapshot} page={page} />
			</GridRow>
			{canShowTables && renderPanelRows(renderTablePanels(page), 1)}
		</PanelGrid>
	);
}

/** Page of a capacity search. While the search runs, the concurrency panel replaces the result table. */
function CapacityPage({snapshot, page}: PageProps) {
	const [capacityPanel, probesPanel] = renderTablePanels(page);
	return (
		<PanelGrid>
			<GridRow>{renderChartPanels(page)}</GridRow>
			<GridRow>
				{page.active ? <ConcurrencyPanel snapshot={snapshot} page={page} /> : capacityPanel}
				{probesPanel}
			</GridRow>
		</PanelGrid>
	);
}

/** Page with the charts above the first table. Further tables appear only on a tall terminal. */
function ChartsFirstPage({page}: PageProps) {
	const [mainTable, ...otherTables] = renderTablePanels(page);
	const canShowOtherTables = useSpareHeight() >= 0;
	return (
		<PanelGrid>
			{renderPanelRows(renderChartPanels(page), 2)}
			<GridRow>{mainTable}</GridRow>
			{canShowOtherTables && renderPanelRows(otherTables, 2)}
		</PanelGrid>
	);
}

/** Page of any other step: the first table at full width, then the other tables and the charts, two per row. */
function StepPage({snapshot, page}: PageProps) {
	const [mainTable, ...otherTables] = renderTablePanels(page);
	const canShowCharts = useSpareHeight() >= 0 || otherTables.length === 0;
	const charts = renderChartPanels(page);
	if (page.active && charts.length < 2) charts.push(<ConcurrencyPanel key="agents" snapshot={snapshot} page={page} />);
	return (
		<PanelGrid>
			<GridRow>{mainTable}</GridRow>
			{renderPanelRows(otherTables, 2)}
			{canShowCharts && renderPanelRows(charts, 2)}
		</PanelGrid>
	);
}

export function Page(props: PageProps) {
	const {snapshot, page} = props;
	if (snapshot.live?.isAwaitingServer) {
		return (
			<PanelGrid>
				<GridRow>
					<EmptyPanel title="Server" reason={page.emptyMessage} />
				</GridRow>
			</PanelGrid>
		);
	}
	if (page.kind === 'watch' && snapshot.result.watch) return <WatchPage {...props} watch={snapshot.result.watch} />;
	if (page.kind === 'loop') return <DashboardPage {...props} />;
	if (page.showChartsFirst) return <ChartsFirstPage {...props} />;
	return page.kind === 'capacity' ? <CapacityPage {...props} /> : <StepPage {...props} />;
}

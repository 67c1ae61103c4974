import {memo, type ReactNode} from 'react';
import {renderHorizontalBar} from '../../render/terminal/bars.ts';
import {drawChart} from '../../render/terminal/chart.ts';
import {getDisplayWidth, padEnd, truncateToWidth, wrapText} from '../../render/terminal/lines.ts';
import {style} from '../../render/terminal/style.ts';
import {type Chart, getHeadlines, hasPoints} from '../../render/view-model.ts';
import type {Size} from '../hooks/use-body.ts';
import {CenteredLines, EmptyReason, Lines, Panel, usePanelSize} from './panel.tsx';

export type ChartPanelProps = {
	chart: Chart;
	emptyMessage: string;
	/** Extends the x axis to this value, for future points. */
	lastX?: number;
};

const unitsOnAxis = ['s', '%', 'requests'];
const maxNameWidth = 12;
const valueWidth = 5;

/** One bar per series, for a chart that has only overall values. */
function TotalBars({chart: {totals = [], emptyReason = ''}, width, height}: Size & {chart: Chart}) {
	const note = wrapText(emptyReason, width).map(style.gray);
	const visibleTotals = totals.slice(-Math.max(1, height - note.length));
	const nameWidth = Math.min(maxNameWidth, Math.max(...visibleTotals.map(({name}) => getDisplayWidth(name))));
	const bars = visibleTotals.map(({name, fraction, text}) =>
		[
			padEnd(truncateToWidth(name, nameWidth), nameWidth),
			renderHorizontalBar(fraction, width - nameWidth - valueWidth - 2, style.green),
			text.padStart(valueWidth),
		].join(' '),
	);
	return (
		<CenteredLines lines={[...bars, ...(bars.length + note.length < height ? [''] : []), ...note]} height={height} />
	);
}

/**
 * Renders a chart's plot or, without points, its totals or empty message. `legend` is for the enclosing panel's border.
 */
export function renderPlot(
	{chart, emptyMessage, lastX}: ChartPanelProps,
	size: Size,
): {body: ReactNode; legend: string[]} {
	if (hasPoints(chart)) {
		const {lines, legend} = drawChart(chart, size.width, size.height, lastX);
		return {body: <Lines lines={lines} />, legend};
	}
	if (chart.totals?.length) return {body: <TotalBars chart={chart} {...size} />, legend: []};
	return {body: <EmptyReason text={chart.emptyReason ?? emptyMessage} {...size} />, legend: []};
}

export const ChartPanel = memo(function ChartPanel(props: ChartPanelProps) {
	const {chart} = props;
	const {body, legend} = renderPlot(props, usePanelSize());
	// A headline already includes the unit.
	const isUnitVisible = unitsOnAxis.includes(chart.unit) || (chart.headline !== undefined && hasPoints(chart));
	return (
		<Panel
			title={isUnitVisible ? chart.title : `${chart.title}, ${chart.unit}`}
			headlines={getHeadlines(chart)}
			legend={legend}
		>
			{body}
		</Panel>
	);
});

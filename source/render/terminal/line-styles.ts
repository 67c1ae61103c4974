// Selects which series of a chart are drawn, and their line styles.
import {type Chart, type ChartSeries, isMeasured} from '../view-model.ts';
import type {LineStyle} from './canvas.ts';
import {style} from './style.ts';

const thinStrokes = '─╰╭╮╯│';
const heavyStrokes = '━┗┏┓┛┃';
const doubleStrokes = '═╚╔╗╝║';

const metricStyles = {ttft: style.blue, decode: style.teal, hits: style.green, concurrency: style.blue};

/** Line styles for equally important series after the first. Each differs in glyph as well as in colour. */
const secondaryLineStyles: LineStyle[] = [
	{strokes: heavyStrokes, dot: '◆', applyStyle: style.orange},
	{strokes: doubleStrokes, dot: '◇', applyStyle: style.purple},
	{strokes: '╌╰╭╮╯╎', dot: '○', applyStyle: style.amber},
];
export const dimLineStyle: LineStyle = {strokes: thinStrokes, dot: '○', applyStyle: style.dim};
export const referenceLineStyle: LineStyle = {strokes: null, dot: '·', applyStyle: style.gray};

export type StyledSeries = {series: ChartSeries; lineStyle: LineStyle};

const hasValues = (series: ChartSeries) => series.points.some(point => point.y !== null);

/**
 * Returns the series in drawing order, most important last. A series keeps its line style when others are added or
 * removed. With a highlighted series, the first `maxDimmed` other series are drawn for comparison.
 */
export function assignLineStyles(chart: Chart, maxDimmed: number): {styledSeries: StyledSeries[]; hiddenCount: number} {
	const applyStyle = metricStyles[chart.id ?? 'ttft'];
	const lineStyles = [{strokes: thinStrokes, dot: '●', applyStyle: applyStyle}, ...secondaryLineStyles];
	const referenceSeries = chart.series.filter(series => !isMeasured(series) && hasValues(series));
	const measuredSeries = chart.series
		.filter(isMeasured)
		.map((series, index) => ({series, lineStyle: lineStyles[index % lineStyles.length] as LineStyle}))
		.filter(({series}) => hasValues(series));
	const visibleSeries = chart.series.some(series => series.highlighted)
		? [
				...measuredSeries
					.flatMap(({series}) => (series.highlighted ? [] : {series, lineStyle: dimLineStyle}))
					.slice(0, maxDimmed),
				...measuredSeries.flatMap(({series}) =>
					series.highlighted ? {series, lineStyle: {strokes: heavyStrokes, dot: '●', applyStyle: applyStyle}} : [],
				),
			]
		: measuredSeries.filter(
				({lineStyle}, index) =>
					measuredSeries.findLastIndex(otherSeries => otherSeries.lineStyle === lineStyle) === index,
			);
	return {
		styledSeries: [...referenceSeries.map(series => ({series, lineStyle: referenceLineStyle})), ...visibleSeries],
		hiddenCount: measuredSeries.length - visibleSeries.length,
	};
}

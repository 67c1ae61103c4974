import {formatTokens} from '../../base/format.ts';
import {computeLogRange} from '../scale.ts';
import {type Chart, type ChartPoint, type ChartSeries, isMeasured} from '../view-model.ts';
import {type AxisTick, computeTicks, createLinearAxis, createLogAxis, formatAxisLabel, type ValueAxis} from './axis.ts';
import {Canvas, type LineStyle} from './canvas.ts';
import {assignLineStyles, dimLineStyle, referenceLineStyle, type StyledSeries} from './line-styles.ts';
import {getDisplayWidth, padEnd, truncateToWidth} from './lines.ts';
import {style} from './style.ts';

const limitStroke = '┄';

type PlotProjection = {getColumn(x: number): number; getRow(y: number): number};

/**
 * Returns a height in rows for each column. If several points share a column, the one furthest from the previous column
 * is kept, to preserve spikes.
 */
function computeColumnHeights(points: ChartPoint[], {getColumn, getRow}: PlotProjection): (number | undefined)[] {
	const heights: (number | undefined)[] = [];
	let previousPoint: {column: number; row: number} | null = null;
	for (const {x, y} of points) {
		if (y === null) {
			previousPoint = null;
			continue;
		}
		const column = getColumn(x);
		const row = getRow(y);
		for (
			let columnIndex = (previousPoint?.column ?? column) + 1;
			previousPoint && columnIndex < column;
			columnIndex++
		) {
			heights[columnIndex] =
				previousPoint.row +
				((row - previousPoint.row) * (columnIndex - previousPoint.column)) / (column - previousPoint.column);
		}
		const existingHeight = heights[column];
		const previousHeight = heights[column - 1] ?? 0;
		if (existingHeight === undefined || Math.abs(row - previousHeight) > Math.abs(existingHeight - previousHeight))
			heights[column] = row;
		previousPoint = {column, row};
	}
	return heights;
}

/** Axes on which a metric is a continuous series. On any other axis each point is an independent measurement. */
const continuousAxes = ['turn', 'time', 'clock'];
const discreteAxes = ['turn', 'agents', 'developers'];

function drawDots(canvas: Canvas, {series, lineStyle}: StyledSeries, {getColumn, getRow}: PlotProjection): void {
	for (const {x, y} of isMeasured(series) ? series.points : []) {
		if (y !== null)
			canvas.setCell(getColumn(x), Math.round(getRow(y)), {glyph: lineStyle.dot, applyStyle: lineStyle.applyStyle});
	}
}

/** With `isScatter`, dimmed series are drawn as points only, and points are drawn last so that no line covers them. */
function drawSeries(
	canvas: Canvas,
	styledSeries: StyledSeries[],
	projection: PlotProjection,
	isScatter: boolean,
): void {
	const lineSeries = isScatter ? styledSeries.filter(({lineStyle}) => lineStyle !== dimLineStyle) : styledSeries;
	for (const seriesEntry of styledSeries)
		if (!lineSeries.includes(seriesEntry)) drawDots(canvas, seriesEntry, projection);
	for (const {series, lineStyle} of lineSeries)
		canvas.drawLine(computeColumnHeights(series.points, projection), lineStyle);
	for (const seriesEntry of isScatter ? lineSeries : []) drawDots(canvas, seriesEntry, projection);
}

/** Minimum chart width for series names in the margin; `maxNameWidth` limits each name. */
const minWidthForNames = 56;
const maxNameWidth = 14;

/**
 * Width of the right margin for series names, which is needed only if several dimmed lines would be indistinguishable.
 */
function computeMarginWidth(styledSeries: StyledSeries[], width: number): number {
	if (width < minWidthForNames || styledSeries.filter(({lineStyle}) => lineStyle === dimLineStyle).length < 2) return 0;
	return (
		1 +
		Math.min(
			maxNameWidth,
			Math.max(...styledSeries.map(({series}) => (isMeasured(series) ? getDisplayWidth(series.name) : 0))),
		)
	);
}

type SeriesEndpoint = {series: ChartSeries; lineStyle: LineStyle; column: number; height: number};

const findSeriesEndpoints = (styledSeries: StyledSeries[], {getColumn, getRow}: PlotProjection): SeriesEndpoint[] =>
	styledSeries.flatMap(seriesEntry => {
		const lastPoint = seriesEntry.series.points.findLast(point => point.y !== null);
		return lastPoint && isMeasured(seriesEntry.series)
			? {...seriesEntry, column: getColumn(lastPoint.x), height: getRow(lastPoint.y ?? 0)}
			: [];
	});

const getNameStyle = ({lineStyle}: SeriesEndpoint) => (lineStyle === dimLineStyle ? style.gray : lineStyle.applyStyle);

/**
 * Returns the margin label per row. Of series that end on the same row, the highlighted one keeps it and the others are
 * stacked above.
 */
function buildMarginNames(endpoints: SeriesEndpoint[], rows: number, width: number): string[] {
	const names: string[] = [];
	const isDimmed = (endpoint: SeriesEndpoint) => Number(endpoint.lineStyle === dimLineStyle);
	const sortedEndpoints = endpoints.toSorted(
		(a, b) => Math.round(a.height) - Math.round(b.height) || isDimmed(a) - isDimmed(b) || a.height - b.height,
	);
	for (const [index, endpoint] of sortedEndpoints.entries()) {
		const row = Math.max(names.length, Math.min(Math.round(endpoint.height), rows - (endpoints.length - index)));
		names[row] = getNameStyle(endpoint)(truncateToWidth(endpoint.series.name, width));
	}
	return names;
}

/** Draws each series name next to its last point, if it covers no line. */
function drawInlineNames(canvas: Canvas, endpoints: SeriesEndpoint[]): void {
	for (const endpoint of endpoints.toReversed()) {
		const {name} = endpoint.series;
		const row = Math.round(endpoint.height);
		canvas.drawLabel(` ${name} `, getNameStyle(endpoint), [
			{column: endpoint.column + 1, row},
			{column: endpoint.column - name.length - 2, row},
		]);
	}
}

type ChartAnnotation = {legendEntry: string; drawLabel(): boolean};

/**
 * Draws the limit line and event markers below the series. Their labels are drawn last, or go in the legend if they do
 * not fit.
 */
function drawAnnotations(
	canvas: Canvas,
	{limit, events = []}: Chart,
	{getColumn, getRow}: PlotProjection,
): ChartAnnotation[] {
	const annotations = events.map(({x, label}): ChartAnnotation => {
		const column = getColumn(x);
		for (let row = 0; row < canvas.rows; row++) canvas.setCell(column, row, {glyph: '┊', applyStyle: style.purple});
		const labelPositions = [1, 2].flatMap(rowOffset => [
			{column: column + 1, row: canvas.rows - rowOffset},
			{column: column - label.length, row: canvas.rows - rowOffset},
		]);
		return {
			legendEntry: `${style.purple('┊')} ${label}`,
			drawLabel: () => canvas.drawLabel(label, style.purple, labelPositions),
		};
	});
	if (!limit) return annotations;
	const row = Math.round(getRow(limit.y));
	for (let columnIndex = 0; columnIndex < canvas.columns; columnIndex++)
		canvas.setCell(columnIndex, row, {glyph: limitStroke, applyStyle: style.amber, isFaint: true});
	const text = ` ${limit.label} `;
	const labelPositions = [1, canvas.columns - text.length - 1].map(column => ({column, row}));
	const legendEntry = `${style.amber(limitStroke)} ${limit.label}`;
	return [...annotations, {legendEntry, drawLabel: () => canvas.drawLabel(text, style.amber, labelPositions)}];
}

function buildSeriesLegend(canvas: Canvas, styledSeries: StyledSeries[], isScatter: boolean): string[] {
	const formatLegendEntry = ({dot, strokes, applyStyle}: LineStyle, name: string) =>
		`${applyStyle(isScatter ? dot : (strokes?.[0] ?? dot))} ${name}`;
	const dimmedSeries = styledSeries.filter(({lineStyle}) => lineStyle === dimLineStyle);
	return styledSeries.flatMap(seriesEntry => {
		const {series, lineStyle} = seriesEntry;
		if (lineStyle === referenceLineStyle && !canvas.hasGlyph(lineStyle.applyStyle, lineStyle.dot)) return [];
		if (lineStyle !== dimLineStyle) return formatLegendEntry(lineStyle, series.name);
		return seriesEntry === dimmedSeries[0]
			? formatLegendEntry(lineStyle, dimmedSeries.length > 1 ? 'others' : series.name)
			: [];
	});
}

/** A tick label that would touch the axis name or a previous label is omitted. */
function renderTickLine(name: string, axisTicks: AxisTick[], width: number): string {
	let line = name.padEnd(width);
	for (const {x, label} of axisTicks) {
		const start = Math.min(width - label.length, Math.max(name.length + 1, x - Math.floor((label.length - 1) / 2)));
		if (line.slice(start - 1, start + label.length + 1).trim() !== '') continue;
		line = line.slice(0, start) + label + line.slice(start + label.length);
	}
	return style.gray(line.trimEnd());
}

/** From this height, context lengths get a separate line below the turn ticks, and more dimmed series are drawn. */
const minExpandedHeight = 10;
const contextName = 'context';
const columnsPerTick = {discrete: 6, other: 9, withContext: 12.5};

/** Maximum number of dimmed series that remain legible at this `height`. */
const getMaxDimmedLines = (height: number) => (height < minExpandedHeight ? 1 : 5);

/** Computes the x range and the maximum y value of the plotted series. */
function computeExtent({xLabel, logX}: Chart, styledSeries: StyledSeries[], lastX: number) {
	let minX = Number.POSITIVE_INFINITY;
	let maxX = lastX;
	let maxY = 0;
	for (const {x, y} of styledSeries.flatMap(({series}) => series.points)) {
		minX = Math.min(minX, x);
		maxX = Math.max(maxX, x);
		maxY = Math.max(maxY, y ?? 0);
	}
	const isLog = Boolean(logX) && minX > 0;
	if (!isLog && xLabel !== 'clock') minX = discreteAxes.includes(xLabel) ? Math.min(minX, 1) : 0;
	return {minX, maxX, maxY, isLog};
}

/** A row covers a range of values, so a label on the limit's row is replaced with the exact limit value. */
function applyLimitLabel({labels, getRow}: ValueAxis, {limit, unit}: Chart): string[] {
	const row = limit && Math.round(getRow(limit.y));
	return labels.map((label, index) => (limit && index === row && label ? formatAxisLabel(limit.y, unit) : label));
}

const clampFromZero = (value: number, maxValue: number) => Math.min(maxValue, Math.max(0, value || 0));

/**
 * Renders a non-empty chart in `height` lines of at most `width` cells. `lastX` extends the x axis for future points.
 */
export function drawChart(chart: Chart, width: number, height: number, lastX = 0): {lines: string[]; legend: string[]} {
	const isScatter = !continuousAxes.includes(chart.xLabel);
	const {styledSeries, hiddenCount} = assignLineStyles(
		chart,
		isScatter ? chart.series.length : getMaxDimmedLines(height),
	);
	const {minX, maxX, maxY, isLog} = computeExtent(chart, styledSeries, lastX);
	const hasContextLine = Boolean(chart.promptTokensByTurn?.length) && height >= minExpandedHeight;
	const rows = Math.max(1, height - (hasContextLine ? 2 : 1));
	const logRange = computeLogRange({...chart, series: styledSeries.map(({series}) => series)});
	const axis = logRange
		? createLogAxis(logRange, chart.unit, rows)
		: createLinearAxis(Math.max(maxY, chart.limit?.y ?? 0), chart.unit, rows);

	const labels = applyLimitLabel(axis, chart);
	const xName = chart.xLabel === 'clock' ? 'time' : chart.xLabel;
	const gutterWidth = Math.max(hasContextLine ? contextName.length : xName.length, ...labels.map(getDisplayWidth));
	const marginWidth = isScatter ? 0 : computeMarginWidth(styledSeries, width);
	const canvas = new Canvas(Math.max(1, width - gutterWidth - 1 - marginWidth), rows);
	const scaleX = isLog ? Math.log : Number;
	const projection: PlotProjection = {
		getColumn: x =>
			Math.round(clampFromZero((scaleX(x) - scaleX(minX)) / (scaleX(maxX) - scaleX(minX)), 1) * (canvas.columns - 1)),
		getRow: y => clampFromZero(axis.getRow(y), rows - 1),
	};

	const events = chart.events?.filter(({x}) => x >= minX && x <= maxX);
	const annotations = drawAnnotations(canvas, {...chart, events}, projection);
	drawSeries(canvas, styledSeries, projection, isScatter);
	const annotationLegend = new Set(
		annotations.toReversed().flatMap(({legendEntry, drawLabel}) => (drawLabel() ? [] : legendEntry)),
	);
	const endpoints = findSeriesEndpoints(styledSeries, projection);
	const rightEdgeEndpoints = endpoints.filter(endpoint => endpoint.column === canvas.columns - 1);
	const names = marginWidth > 0 ? buildMarginNames(rightEdgeEndpoints, rows, marginWidth - 1) : [];
	if (styledSeries.filter(({lineStyle}) => lineStyle === dimLineStyle).length > 1)
		drawInlineNames(
			canvas,
			marginWidth > 0 ? endpoints.filter(endpoint => !rightEdgeEndpoints.includes(endpoint)) : endpoints,
		);
	const renderPlotRow = (row: number) =>
		names[row] ? `${padEnd(canvas.renderRow(row), canvas.columns)} ${names[row]}` : canvas.renderRow(row);

	const formatContextAt = (x: number) => {
		const contextTokens = chart.promptTokensByTurn?.find(point => point.x === x)?.y ?? null;
		return contextTokens === null
			? ''
			: formatTokens(Number(contextTokens.toPrecision(contextTokens < 100_000 ? 2 : 3)));
	};
	const hasInlineContext = Boolean(chart.promptTokensByTurn?.length) && !hasContextLine;
	const isDiscrete = isLog || discreteAxes.includes(chart.xLabel);
	const spacing = hasInlineContext ? columnsPerTick.withContext : columnsPerTick[isDiscrete ? 'discrete' : 'other'];
	const axisTicks = computeTicks(minX, maxX, Math.max(2, canvas.columns / spacing), chart.xLabel, isLog);
	const renderAxisLine = (name: string, getTickLabel: (tick: AxisTick) => string) =>
		renderTickLine(
			name,
			axisTicks.map(tick => ({x: gutterWidth + 1 + projection.getColumn(tick.x), label: getTickLabel(tick)})),
			width,
		);
	return {
		lines: [
			...labels
				.map((label, row) => style.gray(label.padStart(gutterWidth) + (label ? '┤' : '│')) + renderPlotRow(row))
				.reverse(),
			renderAxisLine(xName, ({x, label}) =>
				hasInlineContext && formatContextAt(x) ? `${label} (${formatContextAt(x)})` : label,
			),
			...(hasContextLine ? [renderAxisLine(contextName, ({x}) => formatContextAt(x))] : []),
		],
		legend: [
			...(hiddenCount > 0 && (height >= minExpandedHeight || !chart.series.some(series => series.highlighted))
				? [style.gray(`${hiddenCount} not drawn`)]
				: []),
			...(logRange ? [style.gray('log scale')] : []),
			...annotationLegend,
			...(chart.series.length > 1 || chart.xLabel === 'turn' ? buildSeriesLegend(canvas, styledSeries, isScatter) : []),
		],
	};
}

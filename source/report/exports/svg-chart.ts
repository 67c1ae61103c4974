import {line} from 'd3-shape';
import {formatNumber, formatTokens} from '../../base/format.ts';
import {computeMax, computeMin} from '../../base/statistics.ts';
import {splitIntoChunks} from '../../render/lists.ts';
import type {Chart, ChartPoint, ChartSeries} from '../../render/view-model.ts';
import {escapeHtml} from './escape-html.ts';
import {createHorizontalAxis, createVerticalAxis, type SvgAxis} from './svg-axes.ts';

const width = 420;
const height = 270;
const plot = {top: 24, right: width - 20, bottom: height - 54, left: 44};

/** Series differ in dash pattern as well as colour, for print and for colour-blind readers. */
const dashPatterns = ['none', '7 3', '2 3', '9 3 2 3', '12 4'];
const colorCount = 6;

function getStrokeAttributes(series: ChartSeries, index: number, hasHighlighted: boolean): string {
	if (series.reference) return 'class="reference" stroke-dasharray="1 4"';
	const colorClass = `series-${index % colorCount}`;
	if (series.predicted) return `class="${colorClass} predicted" stroke-dasharray="3 5"`;
	if (series.highlighted) return `class="${colorClass} highlighted"`;
	return `class="${colorClass}${hasHighlighted ? ' dimmed' : ''}" stroke-dasharray="${dashPatterns[index % dashPatterns.length]}"`;
}

/**
 * Min-max downsampling: retains the minimum, the maximum and the first null of each pixel column, so that a long run
 * keeps its peaks in a small file.
 */
function downsamplePoints(points: ChartPoint[]): ChartPoint[] {
	const pointsPerPixel = Math.ceil(points.length / width);
	if (pointsPerPixel <= 2) return points;
	return splitIntoChunks(points, pointsPerPixel).flatMap(group => {
		const values = group.map(point => point.y);
		const retainedIndexes = [computeMin(values), computeMax(values), null].map(value => values.indexOf(value));
		return group.filter((_, index) => retainedIndexes.includes(index));
	});
}

const formatCoordinate = (value: number) => value.toFixed(1);

const renderText = (x: number, y: number, anchor: 'start' | 'middle' | 'end', content: string) =>
	`<text x="${formatCoordinate(x)}" y="${formatCoordinate(y)}" text-anchor="${anchor}">${escapeHtml(content)}</text>`;

function renderAxes({promptTokensByTurn}: Chart, x: SvgAxis, y: SvgAxis): string[] {
	const getContextLength = (turn: number) => promptTokensByTurn?.find(point => point.x === turn)?.y;
	const contextLabels = x.ticks.flatMap(tick => {
		const context = getContextLength(tick.x);
		return context
			? renderText(x.toPixel(tick.x), plot.bottom + 33, 'middle', formatTokens(Number(context.toPrecision(2))))
			: [];
	});
	return [
		renderText(2, 12, 'start', y.name),
		renderText(
			(plot.left + plot.right) / 2,
			height - 3,
			'middle',
			contextLabels.length > 0 ? `${x.name}, and its context in tokens` : x.name,
		),
		...y.ticks.flatMap(tick => [
			`<path class="grid" d="M${plot.left} ${formatCoordinate(y.toPixel(tick.x))}H${plot.right}"/>`,
			renderText(plot.left - 7, y.toPixel(tick.x) + 4, 'end', tick.label),
		]),
		...x.ticks.map(tick => renderText(x.toPixel(tick.x), plot.bottom + 18, 'middle', tick.label)),
		...contextLabels,
	];
}

const renderLegendItem = (attributes: string, name: string) =>
	`<li><svg viewBox="0 0 28 8" aria-hidden="true"><g ${attributes}><path class="line" d="M0 4H28"/></g></svg>${escapeHtml(name)}</li>`;

/** Renders the limit as a horizontal line, and events as vertical lines numbered by label and listed in the legend. */
function renderGuides({limit, events = []}: Chart, x: SvgAxis, y: SvgAxis): {shapes: string[]; legendItems: string[]} {
	const visibleEvents = events.filter(event => x.toPixel(event.x) >= plot.left && x.toPixel(event.x) <= plot.right);
	const labels = [...new Set(visibleEvents.map(event => event.label))];
	const shapes = visibleEvents.map(event => {
		const numeral = renderText(x.toPixel(event.x), plot.top - 2, 'middle', String(labels.indexOf(event.label) + 1));
		return `<g class="event"><path class="line" d="M${formatCoordinate(x.toPixel(event.x))} ${plot.top}V${plot.bottom}"/>${numeral}</g>`;
	});
	const legendItems = labels.map((label, index) => `<li><b class="event">${index + 1}</b> ${escapeHtml(label)}</li>`);
	if (!limit) return {shapes, legendItems};
	const limitLine = `<g class="limit"><path class="line" d="M${plot.left} ${formatCoordinate(y.toPixel(limit.y))}H${plot.right}"/></g>`;
	return {
		shapes: [...shapes, limitLine],
		legendItems: [renderLegendItem('class="limit"', limit.label), ...legendItems],
	};
}

/** With more points than this, the markers would overlap. */
const maxMarkers = 40;

/** A point between two nulls has no line segment and would be invisible without a marker. */
function selectMarkerPoints({points, reference, predicted}: ChartSeries): ChartPoint[] {
	const isIsolated = (index: number) =>
		[index - 1, index + 1].every(neighborIndex => (points[neighborIndex]?.y ?? null) === null);
	const hasAllMarkers = points.length <= maxMarkers && !reference && !predicted;
	return points.filter((point, index) => point.y !== null && (hasAllMarkers || isIsolated(index)));
}

export function renderChartFigure(chart: Chart): string {
	const hasHighlighted = chart.series.some(series => series.highlighted);
	const visibleSeries = chart.series
		.map((series, index) => ({
			...series,
			stroke: getStrokeAttributes(series, index, hasHighlighted),
			points: downsamplePoints(series.points),
		}))
		.filter(series => series.points.some(point => point.y !== null));
	const points = visibleSeries.flatMap(series => series.points);
	const x = createHorizontalAxis(chart, points, [plot.left, plot.right]);
	const y = createVerticalAxis(chart, points, [plot.bottom, plot.top]);
	const buildPath = line<ChartPoint>()
		.defined(point => point.y !== null)
		.x(point => x.toPixel(point.x))
		.y(point => y.toPixel(point.y ?? 0))
		.digits(1);
	const renderMarker = (series: ChartSeries, point: ChartPoint) =>
		`<circle cx="${formatCoordinate(x.toPixel(point.x))}" cy="${formatCoordinate(y.toPixel(point.y ?? 0))}" r="2.5"><title>${escapeHtml(
			`${series.name}: ${formatNumber(point.y)} ${chart.unit}`,
		)}</title></circle>`;
	const lines = visibleSeries
		.toSorted((first, second) => Number(first.highlighted ?? false) - Number(second.highlighted ?? false))
		.map(series => {
			const markers = selectMarkerPoints(series).map(point => renderMarker(series, point));
			return `<g ${series.stroke}><path class="line" d="${buildPath(series.points)}"/>${markers.join('')}</g>`;
		});
	const {shapes, legendItems} = renderGuides(chart, x, y);
	return `<figure>
<figcaption>${escapeHtml(chart.title)} <span>${escapeHtml(chart.headline ?? '')}</span></figcaption>
<svg viewBox="0 0 ${width} ${height}" role="img" aria-label="${escapeHtml(chart.title)}">
${[...renderAxes(chart, x, y), ...shapes, ...lines].join('\n')}
</svg>
<ul class="legend">${[...visibleSeries.map(series => renderLegendItem(series.stroke, series.name)), ...legendItems].join('')}</ul>
</figure>`;
}

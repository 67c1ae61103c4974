import {scaleLinear, scaleLog} from 'd3-scale';
import {formatTokens} from '../../base/format.ts';
import {computeMax} from '../../base/statistics.ts';
import {sortUniqueAscending} from '../../render/lists.ts';
import {computeLogRange} from '../../render/scale.ts';
import {type AxisTick, computeTicks} from '../../render/terminal/axis.ts';
import type {Chart, ChartPoint} from '../../render/view-model.ts';

export type SvgAxis = {name: string; toPixel(value: number): number; ticks: AxisTick[]};

type PixelRange = [start: number, end: number];

/** A time-of-day label is wider than a numeric label. */
const maxTicks = {numbers: 6, times: 4.5};

/** Minimum distance in pixels between the labels of a log axis. */
const minTickGap = 44;

const formatTickLabel = (value: number) =>
	value >= 10_000 ? formatTokens(value) : String(Number(value.toPrecision(6)));

/** Times use the time zone of the machine that generated the page, so the axis names that zone. */
const getTimeZoneName = (unixTime_s: number) =>
	new Intl.DateTimeFormat('en', {timeZoneName: 'short'})
		.formatToParts(unixTime_s * 1000)
		.find(part => part.type === 'timeZoneName')?.value;

export function createHorizontalAxis({logX, xLabel}: Chart, points: ChartPoint[], range: PixelRange): SvgAxis {
	const values = sortUniqueAscending(points.map(point => point.x));
	const from = values[0] ?? 0;
	const to = values.at(-1) ?? 1;
	if (logX && from > 0) {
		const scale = scaleLog([from, to], range);
		const spacedTicks: AxisTick[] = [];
		for (const x of values) {
			const lastTick = spacedTicks.at(-1);
			if (!lastTick || scale(x) - scale(lastTick.x) >= minTickGap) spacedTicks.push({x, label: formatTickLabel(x)});
		}
		return {name: xLabel, toPixel: scale, ticks: spacedTicks};
	}
	const scale = scaleLinear([from, to], range);
	if (xLabel === 'clock' || xLabel === 'time') {
		const name = xLabel === 'clock' ? `time (${getTimeZoneName(to)})` : 'time from the start';
		return {name, toPixel: scale, ticks: computeTicks(from, to, maxTicks.times, xLabel, false)};
	}
	const isIntegerAxis = values.every(Number.isInteger);
	const tickValues = scale.ticks(maxTicks.numbers).filter(x => !isIntegerAxis || Number.isInteger(x));
	return {name: xLabel, toPixel: scale, ticks: tickValues.map(x => ({x, label: formatTickLabel(x)}))};
}

/** If the axis spans more decades than this, only powers of ten are labelled. */
const maxDecadesWithMinorTicks = 2.5;

function createLogAxis(
	unit: string,
	{min: minValue, max: maxValue}: {min: number; max: number},
	range: PixelRange,
): SvgAxis {
	const leadingDigits = Math.log10(maxValue / minValue) > maxDecadesWithMinorTicks ? [1] : [1, 2, 5];
	const tickValues: number[] = [];
	for (let power = Math.floor(Math.log10(minValue)); power <= Math.ceil(Math.log10(maxValue)); power++)
		tickValues.push(...leadingDigits.map(digit => Number(`${digit}e${power}`)));
	const bottom = tickValues.findLast(value => value <= minValue) ?? minValue;
	const top = tickValues.find(value => value >= maxValue) ?? maxValue;
	const scale = scaleLog([bottom, top], range);
	return {
		name: `${unit}, log scale`,
		toPixel: value => scale(Math.max(value, bottom)),
		ticks: tickValues.filter(value => value >= bottom && value <= top).map(x => ({x, label: formatTickLabel(x)})),
	};
}

export function createVerticalAxis(chart: Chart, points: ChartPoint[], range: PixelRange): SvgAxis {
	const logRange = computeLogRange(chart);
	if (logRange) return createLogAxis(chart.unit, logRange, range);
	const top = chart.unit === '%' ? 100 : computeMax([...points.map(point => point.y), chart.limit?.y]) || 1;
	const scale = scaleLinear([0, top], range).nice(5);
	const inMilliseconds = chart.unit === 's' && top < 1;
	return {
		name: inMilliseconds ? 'ms' : chart.unit,
		toPixel: scale,
		ticks: scale
			.ticks(chart.unit === 'requests' ? Math.min(5, top) : 5)
			.map(x => ({x, label: formatTickLabel(inMilliseconds ? x * 1000 : x)})),
	};
}

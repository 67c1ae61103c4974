import {formatClockTime, formatTokens} from '../../base/format.ts';

/** Returns the smallest of `steps`, times a power of ten, that is at least `value`. */
export function roundUp(value: number, steps = [1, 2, 5]): number {
	const power = 10 ** Math.floor(Math.log10(value));
	return (steps.find(step => step * power >= value * (1 - 1e-9)) ?? 10) * power;
}

const formatSignificant = (value: number) => String(Number(value.toPrecision(6)));

function formatCompact(value: number): string {
	if (value >= 1e6 && value % 1e4 === 0) return `${formatSignificant(value / 1e6)}M`;
	return value >= 1e4 && value % 100 === 0 ? `${formatSignificant(value / 1e3)}K` : formatSignificant(value);
}

/** Formats a round axis value. Durations and percentages include their unit. */
export function formatAxisLabel(value: number, unit: string): string {
	if (unit !== 's') return formatCompact(value) + (unit === '%' ? '%' : '');
	return value < 1 ? `${formatSignificant(value * 1000)} ms` : `${formatCompact(value)} s`;
}

/** `labels` has one entry per row, bottom first; `getRow` maps a value to its fractional row. */
export type ValueAxis = {labels: string[]; getRow(value: number): number};

/** Rows above 100% may stay unused, so that the labels are evenly spaced. */
function createPercentAxis(rows: number): ValueAxis {
	const rowIntervals = rows - 1;
	const maxUnusedRows = rowIntervals < 5 ? 0 : Math.ceil(rowIntervals / 10);
	const divisionCount =
		[5, 4, 2]
			.toSorted((a, b) => (rowIntervals % a) - (rowIntervals % b))
			.find(candidate => candidate <= rowIntervals && rowIntervals % candidate <= maxUnusedRows) ?? 1;
	const labelInterval = Math.floor(rowIntervals / divisionCount);
	return {
		labels: Array.from({length: rows}, (_, row) =>
			row % labelInterval === 0 && row <= labelInterval * divisionCount
				? `${(100 * row) / labelInterval / divisionCount}%`
				: '',
		),
		getRow: value => (value / 100) * labelInterval * divisionCount,
	};
}

/** Creates a linear axis from 0. Only rows at a round value are labelled, so labels are always exact. */
export function createLinearAxis(maxValue: number, unit: string, rows: number): ValueAxis {
	if (unit === '%') return createPercentAxis(rows);
	const rowIntervals = rows - 1;
	const isIntegerAxis = unit === 'requests';
	const [bestLayout] = (rowIntervals <= 5 ? [1, 2] : rowIntervals <= 12 ? [2, 3] : [3, 4, 5])
		.filter(labelInterval => labelInterval <= rowIntervals)
		.map(labelInterval => {
			const step = roundUp(
				((maxValue || 1) * labelInterval) / rowIntervals,
				isIntegerAxis ? [1, 2, 3, 4, 5] : [1, 1.5, 2, 2.5, 3, 4, 5],
			);
			return {labelInterval, top: ((isIntegerAxis ? Math.max(1, step) : step) * rowIntervals) / labelInterval};
		})
		.sort((a, b) => a.top - b.top);
	const {top, labelInterval} = bestLayout ?? {top: maxValue, labelInterval: 1};
	const useMilliseconds = unit === 's' && top < 1;
	const scale = useMilliseconds ? 1000 : 1;
	const suffix = unit === 's' ? (useMilliseconds ? ' ms' : ' s') : '';
	const decimals = formatSignificant((scale * top * labelInterval) / rowIntervals).split('.')[1]?.length ?? 0;
	const formatLabel = (value: number) => (decimals > 0 ? value.toFixed(decimals) : formatCompact(value));
	return {
		labels: Array.from({length: rows}, (_, row) =>
			row % labelInterval === 0 ? formatLabel((scale * top * row) / rowIntervals) + suffix : '',
		),
		getRow: value => (value / top) * rowIntervals,
	};
}

/** Layout options: rows per decade, and the round values within a decade that then fall on evenly spaced rows. */
const decadeLayouts = [
	{rows: 15, values: [1, 2, 5]},
	{rows: 12, values: [1, 2, 5]},
	{rows: 9, values: [1, 2, 5]},
	{rows: 8, values: [1, 3]},
	{rows: 6, values: [1, 2, 5]},
	{rows: 4, values: [1, 3]},
	{rows: 3, values: [1, 2, 5]},
	{rows: 2, values: [1, 3]},
];
const coarsestDecade = {rows: 1, values: [1]};

/** Creates a log axis that covers the given range or, with very few `rows`, at least its maximum. */
export function createLogAxis({min, max}: {min: number; max: number}, unit: string, rows: number): ValueAxis {
	const computeRowSpan = (rowsPerDecade: number) =>
		Math.round(rowsPerDecade * Math.log10(max)) - Math.round(rowsPerDecade * Math.log10(min));
	const decade = decadeLayouts.find(candidate => computeRowSpan(candidate.rows) < rows) ?? coarsestDecade;
	const spareRowsAbove = Math.max(0, Math.ceil((rows - 1 - computeRowSpan(decade.rows)) / 2));
	const bottom = Math.round(decade.rows * Math.log10(max)) + spareRowsAbove - (rows - 1);
	const labelInterval = decade.rows / decade.values.length;
	return {
		labels: Array.from({length: rows}, (_, row) => {
			const power = Math.floor((bottom + row) / decade.rows);
			const value = decade.values[(bottom + row - power * decade.rows) / labelInterval];
			return value === undefined ? '' : formatAxisLabel(Number(`${value}e${power}`), unit);
		}),
		getRow: value => (value > 0 ? decade.rows * Math.log10(value) - bottom : 0),
	};
}

const minute_s = 60;
const hour_s = 3600;
const day_s = 86_400;
const timeSteps = [
	...[1, 2, 5, 10, 15, 30],
	...[1, 2, 5, 10, 15, 30].map(minutes => minutes * minute_s),
	...[1, 2, 3, 6, 12].map(hours => hours * hour_s),
];

/** Formats local time with a precision that matches `step_s`. Midnight is formatted as the date. */
function formatTimeOfDay(unix_s: number, step_s: number): string {
	const date = new Date(unix_s * 1000);
	const time = date.toTimeString().slice(0, step_s < minute_s ? 8 : 5);
	return step_s >= day_s || time === '00:00' ? date.toDateString().slice(4, 10).replace(' 0', ' ') : time;
}

export type AxisTick = {x: number; label: string};

/** Returns evenly spaced round tick values from `minX` to `maxX`, at most about `maxTicks`. */
export function computeTicks(
	minX: number,
	maxX: number,
	maxTicks: number,
	xLabel: string,
	isLogScale: boolean,
): AxisTick[] {
	const values: number[] = [];
	if (isLogScale) {
		for (let value = 2 ** Math.ceil(Math.log2(minX)); value <= maxX; value *= 2) values.push(value);
		const labelInterval = Math.ceil(values.length / maxTicks);
		return values.filter((_, index) => index % labelInterval === 0).map(x => ({x, label: formatTokens(x)}));
	}
	const approximateStep = Math.max(1, (maxX - minX) / maxTicks);
	const isTime = xLabel === 'time' || xLabel === 'clock';
	const step = isTime
		? (timeSteps.find(seconds => seconds >= approximateStep) ?? day_s * roundUp(Math.max(1, approximateStep / day_s)))
		: roundUp(approximateStep, approximateStep < 10 ? [1, 2, 3, 4, 5, 8] : undefined);
	const timezoneOffset_s = xLabel === 'clock' ? new Date(maxX * 1000).getTimezoneOffset() * minute_s : 0;
	for (let x = Math.ceil((minX - timezoneOffset_s) / step) * step + timezoneOffset_s; x <= maxX; x += step)
		values.push(x);
	if (xLabel === 'clock') return values.map(x => ({x, label: formatTimeOfDay(x, step)}));
	return values.map(x => ({x, label: isTime ? formatClockTime(x) : formatCompact(x)}));
}

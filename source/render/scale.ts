import {computeMax, computeMin} from '../base/statistics.ts';
import type {Chart} from './view-model.ts';

/** On a linear axis, a value smaller than the maximum by this factor is indistinguishable from zero. */
const minRatioForLogScale = 12;
/**
 * Values smaller than the maximum by more than this factor are clamped to the bottom, so that a near-zero value does
 * not compress the axis.
 */
const maxLogScaleRatio = 10_000;

/** Units whose axis must include zero, which a log scale cannot represent. */
const linearScaleUnits = ['%', 'requests'];

const computeLowerQuartile = (values: number[]) =>
	values.toSorted((a, b) => a - b)[Math.floor(values.length / 4)] ?? null;

/**
 * Returns the range of a logarithmic y axis, or null if a linear axis from zero suffices. A log scale is needed if the
 * lower quartile of a series would be indistinguishable from zero.
 */
export function computeLogRange({
	unit,
	series,
	limit,
}: Pick<Chart, 'unit' | 'series' | 'limit'>): {min: number; max: number} | null {
	if (linearScaleUnits.includes(unit)) return null;
	const positiveValues = series.map(({points}) => points.flatMap(({y}) => (y !== null && y > 0 ? y : [])));
	const maxValue = computeMax([...positiveValues.map(computeMax), limit?.y ?? null]);
	const minLowerQuartile = computeMin(positiveValues.map(computeLowerQuartile));
	if (maxValue === null || minLowerQuartile === null || maxValue < minLowerQuartile * minRatioForLogScale) return null;
	const minValue = computeMin([...positiveValues.map(computeMin), limit?.y ?? null]) ?? minLowerQuartile;
	return {min: Math.max(minValue, maxValue / maxLogScaleRatio), max: maxValue};
}

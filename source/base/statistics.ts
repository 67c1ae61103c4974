import {quantileSorted} from 'simple-statistics';
import type {OptionalNumber} from './format.ts';

export const filterNonNull = (values: readonly OptionalNumber[]): number[] =>
	values.filter((value): value is number => typeof value === 'number');

/** Wraps `reduceValues` to ignore null and undefined values, and to return null if no value remains. */
const createNullSafeReducer =
	(reduceValues: (values: number[]) => number) =>
	(values: readonly OptionalNumber[]): number | null => {
		const numbers = filterNonNull(values);
		return numbers.length === 0 ? null : reduceValues(numbers);
	};

const sumValues = (values: number[]) => values.reduce((total, value) => total + value, 0);

export const computeSum = createNullSafeReducer(sumValues);
export const computeMean = createNullSafeReducer(values => sumValues(values) / values.length);
export const computeMin = createNullSafeReducer(values => values.reduce((minimum, value) => Math.min(minimum, value)));
export const computeMax = createNullSafeReducer(values => values.reduce((maximum, value) => Math.max(maximum, value)));

/**
 * A typed array sorts large inputs several times faster, but below this length its allocation costs more than the sort.
 */
const minTypedSortLength = 50;

const sortAscending = (numbers: number[]): number[] =>
	numbers.length < minTypedSortLength ? numbers.sort((a, b) => a - b) : [...new Float64Array(numbers).sort()];

/** Linear interpolation between the closest ranks, as numpy does by default. */
export const computePercentile = (values: readonly OptionalNumber[], fraction: number): number | null =>
	createNullSafeReducer(numbers => quantileSorted(sortAscending(numbers), fraction))(values);

export const computeMedian = (values: readonly OptionalNumber[]): number | null => computePercentile(values, 0.5);

export const computeRatio = (numerator: OptionalNumber, denominator: OptionalNumber): number | null =>
	typeof numerator === 'number' && typeof denominator === 'number' && denominator > 0 ? numerator / denominator : null;

/** Keeps the first item for each key returned by `getKey`. */
export const deduplicateBy = <Item>(items: readonly Item[], getKey: (item: Item) => unknown): Item[] =>
	[...Map.groupBy(items, getKey).values()].map(([first]) => first as Item);

export const clampToRange = (value: number, minimum: number, maximum: number): number =>
	Math.max(minimum, Math.min(maximum, value));

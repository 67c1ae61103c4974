import {sumNthPowerDeviations} from 'simple-statistics';
import {computeGeometricMean} from '../../../base/means.ts';
import {computeMean, computeMedian, computeSum} from '../../../base/statistics.ts';
import type {MeasurementPair, RatioEstimate} from './types.ts';

/** Prior for every variance: one pseudo-observation with 5% noise, because two or three pairs can agree by chance. */
const priorVariance = 0.05 ** 2;

/** Scales the median absolute deviation to the standard deviation of a normal distribution. */
const deviationsPerMad = 1.4826;

const computeMeanOrZero = (values: number[]) => computeMean(values) ?? 0;

export const computeLogRatio = (pair: MeasurementPair): number => Math.log(pair.after / pair.before);

/** Outlier-resistant standard deviation, from the median absolute deviation. */
export function computeRobustDeviation(values: number[]): number {
	const center = computeMedian(values) ?? 0;
	return deviationsPerMad * (computeMedian(values.map(value => Math.abs(value - center))) ?? 0);
}

export const sumSquaredDeviations = (values: number[]): number => sumNthPowerDeviations(values, 2);

/**
 * An outlier's log ratio is at least `deviations` standard deviations and `minDistance` away from the median log ratio.
 */
const outlierLimits = {deviations: 3, minDistance: 0.2, maxRatio: 1 / 5, minPairs: 4};

/** Removes outliers for the typical-request comparison. Tail latency and total turn time still include them. */
function removeOutliers(pairs: MeasurementPair[]): MeasurementPair[] {
	if (pairs.length < outlierLimits.minPairs) return pairs;
	const center = computeMedian(pairs.map(computeLogRatio)) ?? 0;
	const distances = pairs.map(pair => Math.abs(computeLogRatio(pair) - center));
	const deviationLimit = outlierLimits.deviations * computeRobustDeviation(pairs.map(computeLogRatio));
	const maxOutlierCount = Math.max(1, Math.floor(pairs.length * outlierLimits.maxRatio));
	const sortedDistances = Float64Array.from(distances).sort();
	const limit = Math.max(outlierLimits.minDistance, deviationLimit, sortedDistances.at(-1 - maxOutlierCount) ?? 0);
	return pairs.filter((_, index) => (distances[index] ?? 0) <= limit);
}

function computeStandardError(deviations: number[]): Pick<RatioEstimate, 'standardError' | 'degreesOfFreedom'> {
	const count = deviations.length;
	const variance = (priorVariance + sumSquaredDeviations(deviations)) / count;
	return {standardError: Math.sqrt(variance / count), degreesOfFreedom: count};
}

/** Uses the geometric mean of each side, so that every pair has equal weight regardless of its duration. */
export function estimateFromPairs(pairs: MeasurementPair[]): RatioEstimate {
	const inliers = removeOutliers(pairs);
	return {
		before: computeGeometricMean(inliers.map(pair => pair.before)),
		after: computeGeometricMean(inliers.map(pair => pair.after)),
		...computeStandardError(inliers.map(computeLogRatio)),
		outliers: pairs.length - inliers.length,
	};
}

/**
 * Estimate for a total duration or its reciprocal. The standard error is that of a ratio of sums, computed from the
 * paired `durations`.
 */
export function estimateFromTotals(before: number, after: number, durations: MeasurementPair[]): RatioEstimate {
	const meanBefore = computeMeanOrZero(durations.map(pair => pair.before));
	const meanAfter = computeMeanOrZero(durations.map(pair => pair.after));
	return {
		before,
		after,
		...computeStandardError(durations.map(pair => pair.after / meanAfter - pair.before / meanBefore)),
	};
}

export type RoundSamples = {before: number[]; after: number[]};

/**
 * Estimates for cases measured a few times per run. Three rounds estimate a variance poorly, so each case uses the
 * larger of its own variance and the pooled variance.
 */
export function estimateFromRounds(cases: RoundSamples[]): RatioEstimate[] {
	const dispersions = cases.map(({before, after}) => ({
		squares: sumSquaredDeviations(before.map(Math.log)) + sumSquaredDeviations(after.map(Math.log)),
		degrees: before.length + after.length - 2,
	}));
	const degreesOfFreedom = 1 + (computeSum(dispersions.map(dispersion => dispersion.degrees)) ?? 0);
	const pooledVariance =
		(priorVariance + (computeSum(dispersions.map(dispersion => dispersion.squares)) ?? 0)) / degreesOfFreedom;
	return cases.map(({before, after}, index) => {
		const caseVariance = dispersions[index]?.degrees ? dispersions[index].squares / dispersions[index].degrees : 0;
		return {
			before: computeMedian(before) ?? 0,
			after: computeMedian(after) ?? 0,
			standardError: Math.sqrt(Math.max(caseVariance, pooledVariance) * (1 / before.length + 1 / after.length)),
			degreesOfFreedom,
		};
	});
}

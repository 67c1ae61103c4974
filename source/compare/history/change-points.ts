import {computeMedian, computeMin, computeSum} from '../../base/statistics.ts';
import {computeRobustDeviation} from '../../steps/shared/comparison/estimate.ts';

/** Consecutive samples distributed around one value. `end` is exclusive. */
export type SeriesSegment = {start: number; end: number; value: number};

/** A change must be at least this many standard errors, because hundreds of candidate positions are tested. */
const minStandardErrors = 6;

/** A slope is tested only once, so its threshold is lower. */
const minSlopeStandardErrors = 3.5;

/** A change below this many standard deviations is drift, regardless of the sample count. */
const minStandardDeviations = 2;

/**
 * Penalty per additional segment, in variances. Deliberately low: merging later removes insignificant change points.
 */
const segmentPenalty = 12;

/** Maximum segment length in the initial partition, which keeps its run time linear in the sample count. */
const maxSegmentLength = 500;

const computeMedianOrZero = (values: number[]) => computeMedian(values) ?? 0;

/**
 * Median filter of width 3, because a single outlier is not a change point. The last value is kept, as no later sample
 * shows it to be an outlier.
 */
const applyMedianFilter = (values: number[]) =>
	values.map((value, index) =>
		index === 0 || index === values.length - 1 ? value : computeMedianOrZero(values.slice(index - 1, index + 2)),
	);

/** Optimal partitioning: returns the segment starts that minimize the squared error plus `penalty` per segment. */
function findOptimalSegmentStarts(values: number[], penalty: number): number[] {
	const prefixSums = [0];
	for (const value of values) prefixSums.push((prefixSums.at(-1) as number) + value);
	// The sum of squared values is the same for every partition, so it is omitted.
	const bestPartitions = [{total: 0, start: 0}];
	for (let end = 1; end <= values.length; end++) {
		let bestPartition = {total: Number.POSITIVE_INFINITY, start: 0};
		for (let start = Math.max(0, end - maxSegmentLength); start < end; start++) {
			const segmentSum = (prefixSums[end] as number) - (prefixSums[start] as number);
			const total = (bestPartitions[start]?.total as number) + penalty - (segmentSum * segmentSum) / (end - start);
			if (total < bestPartition.total) bestPartition = {total, start};
		}
		bestPartitions.push(bestPartition);
	}
	const starts: number[] = [];
	for (let end = values.length; end > 0; end = starts.at(-1) as number)
		starts.push(bestPartitions[end]?.start as number);
	return starts.reverse();
}

/** A higher lag-1 autocorrelation indicates a slope, which is a real change rather than noise. */
const maxAutocorrelation = 0.6;

/** Returns the standard deviation of the residuals and the standard-error inflation caused by their autocorrelation. */
function computeResidualStatistics(
	segments: SeriesSegment[],
	values: number[],
): {deviation: number; inflation: number} {
	const residuals = segments.flatMap(({start, end, value}) =>
		end - start > 1 ? values.slice(start, end).map(sample => sample - value) : [],
	);
	const sumOfSquares = computeSum(residuals.map(residual => residual ** 2)) ?? 0;
	const sumOfLagProducts =
		computeSum(residuals.slice(1).map((residual, index) => residual * (residuals[index] as number))) ?? 0;
	const correlation = sumOfSquares > 0 ? Math.min(Math.max(0, sumOfLagProducts / sumOfSquares), maxAutocorrelation) : 0;
	return {deviation: computeRobustDeviation(residuals), inflation: Math.sqrt((1 + correlation) / (1 - correlation))};
}

type ChangePointOptions = {
	/** Minimum relevant change between segments. */
	minChange: number;
	/** Lower bound on the standard deviation of the noise. */
	minDeviation: number;
	/** Whether a change point at index `start` has a known cause. */
	hasKnownCause(start: number): boolean;
};

/** A series with more unexplained change points than this is drifting, and its smaller changes are treated as noise. */
const maxUnexplainedChanges = 3;

type ChangeScorer = (before: SeriesSegment, after: SeriesSegment) => number;

const createSegment = (values: number[], start: number, end: number): SeriesSegment => ({
	start,
	end,
	value: computeMedianOrZero(values.slice(start, end)),
});

const getSegmentLength = ({start, end}: SeriesSegment) => end - start;

const computeRelativeError = (before: SeriesSegment, after: SeriesSegment) =>
	Math.sqrt(1 / getSegmentLength(before) + 1 / getSegmentLength(after));

/** Repeatedly removes the lowest-scoring change point until `isAcceptable` accepts the remaining scores. */
function mergeSegments(
	initialSegments: SeriesSegment[],
	values: number[],
	scoreChange: ChangeScorer,
	isAcceptable: (scores: number[]) => boolean,
): SeriesSegment[] {
	const segments = [...initialSegments];
	while (segments.length > 1) {
		const scores = segments.slice(1).map((after, index) => scoreChange(segments[index] as SeriesSegment, after));
		if (isAcceptable(scores)) break;
		const weakestIndex = scores.indexOf(computeMin(scores) as number);
		const [before, after] = segments.slice(weakestIndex, weakestIndex + 2) as [SeriesSegment, SeriesSegment];
		segments.splice(weakestIndex, 2, createSegment(values, before.start, after.end));
	}
	return segments;
}

/** A slope is detected by comparing the first and last thirds of a series, if each has at least this many samples. */
const minSamplesPerEnd = 3;

/**
 * Splits a series where it changes by more than its noise. A slope without a change point yields its first and last
 * thirds, with a gap between them.
 */
export function detectChangePoints(
	values: number[],
	{minChange, minDeviation, hasKnownCause}: ChangePointOptions,
): SeriesSegment[] {
	const differences = values.slice(1).map((value, index) => value - (values[index] as number));
	const jitter = Math.max(minDeviation, computeRobustDeviation(differences) / Math.SQRT2);
	const starts = findOptimalSegmentStarts(
		applyMedianFilter(values),
		segmentPenalty * Math.max(jitter, minChange / minStandardErrors) ** 2,
	);
	const initialSegments = starts.map((start, index) =>
		createSegment(values, start, starts[index + 1] ?? values.length),
	);

	const scoreStrength: ChangeScorer = (before, after) =>
		hasKnownCause(after.start)
			? Number.POSITIVE_INFINITY
			: Math.abs(after.value - before.value) / computeRelativeError(before, after);
	let segments = mergeSegments(
		initialSegments,
		values,
		scoreStrength,
		scores => scores.filter(Number.isFinite).length <= maxUnexplainedChanges,
	);

	/** A score of 1 or more is significant. */
	function createSignificanceScorer(allSegments: SeriesSegment[], standardErrors: number): ChangeScorer {
		const {deviation, inflation} = computeResidualStatistics(allSegments, values);
		return (before, after) => {
			const deviations = Math.max(
				minStandardDeviations,
				standardErrors * inflation * computeRelativeError(before, after),
			);
			return Math.abs(after.value - before.value) / Math.max(minChange, deviations * Math.max(jitter, deviation));
		};
	}

	// Each merge raises the noise estimate, which may make further change points insignificant.
	for (let previousCount = Number.POSITIVE_INFINITY; segments.length < previousCount;) {
		previousCount = segments.length;
		segments = mergeSegments(segments, values, createSignificanceScorer(segments, minStandardErrors), scores =>
			scores.every(score => score >= 1),
		);
	}

	const thirdLength = Math.floor(values.length / 3);
	if (segments.length > 1 || thirdLength < minSamplesPerEnd) return segments;
	const firstSegment = createSegment(values, 0, thirdLength);
	const lastSegment = createSegment(values, values.length - thirdLength, values.length);
	return createSignificanceScorer([firstSegment, lastSegment], minSlopeStandardErrors)(firstSegment, lastSegment) >= 1
		? [firstSegment, lastSegment]
		: segments;
}

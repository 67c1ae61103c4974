import {formatCount, formatDuration, type OptionalNumber} from '../../../base/format.ts';
import {computeMax, computeMedian, computeSum} from '../../../base/statistics.ts';
import {type BatchPair, type ComparedRequestTiming, hasSameOutputLength} from './batches.ts';
import {isPositiveNumber, joinNotes} from './entries.ts';
import type {ComparisonEntry, ComparisonSide, RowHeading, RowLocation, TailLatencyComparison} from './types.ts';

/**
 * Delays are measured in jitter units, because a healthy server has jitter. One unit is the larger of this duration and
 * a fraction of the expected latency.
 */
const minJitterUnit_s = 0.1;

/**
 * A delay of this multiple of the expected latency is a hang. It is not proportional to that latency, so it is measured
 * in `minJitterUnit_s`.
 */
const hangFactor = 5;

/** A request is an outlier if it is delayed by at least this many jitter units. */
const minOutlierSize = 2;

/** A healthy server may delay `ratio` of its requests by up to `size` jitter units. */
const healthyDelays = {ratio: 0.035, size: 3};

/**
 * Fraction of requests that a healthy server may delay by `size` jitter units. Decays quadratically at first, then has
 * a long tail.
 */
const computeHealthyDelayRatio = (size: number) =>
	healthyDelays.ratio * Math.min(1, Math.max((healthyDelays.size / size) ** 2, 1 / size));

/** Turn count of `turnscope check`. A longer run has more trials, so its p-value is scaled up proportionally. */
const referenceTurnCount = 12;

/** A delay dominates another if it is longer by this factor. */
const dominanceFactor = 2;

type TailMetric = {
	metric: string;
	getValue: (timing: ComparedRequestTiming) => OptionalNumber;
	/** The jitter unit as a fraction of the expected latency. */
	jitterUnitRatio: number;
	/** Whether another row compares the typical request. If so, a change common to all requests is left to that row. */
	hasTypicalRow: boolean;
};

const ttftTailMetric: TailMetric = {
	metric: 'worst TTFT',
	getValue: timing => timing.ttft_s,
	jitterUnitRatio: 0.5,
	hasTypicalRow: true,
};

const stallTailMetric: TailMetric = {
	metric: 'worst stall',
	getValue: timing => timing.stall_s,
	jitterUnitRatio: 0.5,
	hasTypicalRow: false,
};

/** Time from the first token to the last, or the end-to-end latency if the response is not streamed. */
export const responseTailMetric: TailMetric = {
	metric: 'worst reply',
	getValue: ({e2e_s, ttft_s}) => (isPositiveNumber(e2e_s) ? e2e_s - (ttft_s ?? 0) : null),
	jitterUnitRatio: 0.25,
	hasTypicalRow: true,
};

/** One batch: the maximum latency in each run, and the ratio of the runs' median latencies. */
type BatchTailSample = Record<ComparisonSide, number> & {name: string; requests: number; ratio: number};

type BatchDelay = {sample: BatchTailSample; size: number};

function computeTailSample(batch: BatchPair, {getValue}: TailMetric): BatchTailSample[] {
	const valuesBefore = batch.before.map(getValue).filter(isPositiveNumber);
	const valuesAfter = batch.after.map(getValue).filter(isPositiveNumber);
	const before = computeMax(valuesBefore);
	const after = computeMax(valuesAfter);
	if (before === null || after === null) return [];
	return [
		{
			name: batch.name,
			before,
			after,
			requests: valuesAfter.length,
			ratio: (computeMedian(valuesAfter) ?? 1) / (computeMedian(valuesBefore) ?? 1),
		},
	];
}

/** Returns each batch's delay in run `side` relative to the other run, in jitter units, in descending order. */
function computeDelays(samples: BatchTailSample[], side: ComparisonSide, tailMetric: TailMetric): BatchDelay[] {
	const typicalRatio = tailMetric.hasTypicalRow ? (computeMedian(samples.map(sample => sample.ratio)) ?? 1) : 1;
	const slowdown = Math.max(1, side === 'after' ? typicalRatio : 1 / typicalRatio);
	const delays = samples.map(sample => {
		const expected_s = slowdown * sample[side === 'after' ? 'before' : 'after'];
		const delay_s = Math.max(0, sample[side] - expected_s);
		const relativeUnit_s = delay_s >= hangFactor * expected_s ? 0 : tailMetric.jitterUnitRatio * expected_s;
		return {sample, size: delay_s / Math.max(minJitterUnit_s, relativeUnit_s)};
	});
	return delays.sort((first, second) => second.size - first.size);
}

const filterOutlierDelays = (delays: BatchDelay[]) => delays.filter(delay => delay.size >= minOutlierSize);

/**
 * Probability that noise explains a run's delayed batches. Two of twelve is too small a count to test alone, so
 * magnitude is tested too, for the longest delay, the longest two, and so on. The delays must be improbable on a
 * healthy server and also much longer or much more numerous than the other run's.
 */
function computeNoisePValue(runDelays: BatchDelay[], otherRunDelays: BatchDelay[]): number {
	// Concurrent requests have partly correlated jitter.
	const effectiveTrialCount = computeSum(runDelays.map(({sample}) => Math.sqrt(sample.requests))) ?? 0;
	const maxOtherDelay = otherRunDelays[0]?.size ?? 0;
	let logProbabilityIfHealthy = 0;
	let comparableDelayCount = 0;
	let minPValue = 1;
	for (const [index, {size}] of filterOutlierDelays(runDelays).entries()) {
		const delayCount = index + 1;
		logProbabilityIfHealthy += Math.log((effectiveTrialCount * computeHealthyDelayRatio(size)) / delayCount);
		// Under the null hypothesis, each of the longest delays is equally likely in either run. A large gap is less likely
		// still.
		const magnitudePValue = size > dominanceFactor * maxOtherDelay ? (maxOtherDelay / size / 2) ** delayCount : 1;
		while ((otherRunDelays[comparableDelayCount]?.size ?? 0) >= size / dominanceFactor) comparableDelayCount++;
		// Hoeffding's inequality for a fair coin.
		const countPValue = Math.exp(
			-(Math.max(0, delayCount - comparableDelayCount) ** 2) / (2 * (delayCount + comparableDelayCount)),
		);
		minPValue = Math.min(
			minPValue,
			Math.max(Math.exp(logProbabilityIfHealthy), Math.min(magnitudePValue, countPValue)),
		);
	}
	return minPValue * Math.max(1, effectiveTrialCount / referenceTurnCount);
}

function describeOutlierDelays(delays: BatchDelay[], side: ComparisonSide): string | null {
	const outlierDelays = filterOutlierDelays(delays);
	if (!outlierDelays[0]) return null;
	const {name, before, after} = outlierDelays[0].sample;
	const change = `${formatDuration(before)} → ${formatDuration(after)}`;
	return `${formatCount(outlierDelays.length)} of ${formatCount(delays.length)} came late in the ${side === 'before' ? 'earlier' : 'later'} run (${name}: ${change})`;
}

function computeDelayTest(
	runDelays: BatchDelay[],
	otherRunDelays: BatchDelay[],
): TailLatencyComparison['delayTests'][ComparisonSide] {
	const mostDelayed = runDelays[0]?.sample;
	return {
		pValue: computeNoisePValue(runDelays, otherRunDelays),
		mostDelayed: mostDelayed ? {before: mostDelayed.before, after: mostDelayed.after} : null,
	};
}

/** Creates the tail-latency entry for one metric. A single request has no tail. */
export function createTailEntry(
	heading: RowLocation & Pick<RowHeading, 'note' | 'pooled'>,
	batches: BatchPair[],
	tailMetric: TailMetric,
): ComparisonEntry[] {
	const samples = batches.flatMap(batch => computeTailSample(batch, tailMetric));
	const requestCount = computeSum(samples.map(sample => sample.requests)) ?? 0;
	if (requestCount < (tailMetric.hasTypicalRow ? 2 : 1)) return [];
	const before = computeDelays(samples, 'before', tailMetric);
	const after = computeDelays(samples, 'after', tailMetric);
	const getMaxLatency = (side: ComparisonSide) => computeMax(samples.map(sample => sample[side])) ?? 0;
	return [
		{
			tail: {
				...heading,
				metric: tailMetric.metric,
				unit: 's',
				note: joinNotes(describeOutlierDelays(after, 'after'), describeOutlierDelays(before, 'before'), heading.note),
				maxLatency: {before: getMaxLatency('before'), after: getMaxLatency('after')},
				delayTests: {before: computeDelayTest(before, after), after: computeDelayTest(after, before)},
			},
		},
	];
}

/** Creates tail-latency entries for TTFT, stalls and response time. */
export function createTailEntries(
	heading: RowLocation & Pick<RowHeading, 'pooled'>,
	batches: BatchPair[],
): ComparisonEntry[] {
	const hasStalls = (side: ComparisonSide) =>
		batches.some(batch => batch[side].some(timing => isPositiveNumber(timing.stall_s)));
	const note =
		hasStalls('before') === hasStalls('after') ? null : 'one run did not record its stalls, so they count only here';
	return [
		...createTailEntry(heading, batches, ttftTailMetric),
		...createTailEntry(heading, batches, stallTailMetric),
		...createTailEntry({...heading, note}, batches.filter(hasSameOutputLength), responseTailMetric),
	];
}

import {formatCount, type OptionalNumber} from '../../../base/format.ts';
import {computeMean} from '../../../base/statistics.ts';
import type {BaseResult} from '../../../schema/base-result.ts';
import type {Level} from '../../../schema/level.ts';
import type {RequestRecord} from '../../../schema/request.ts';
import {createLevelLookup} from '../../../schema/run-log.ts';
import {createOutcomeEntry, filterCompletePairs, type OptionalPair} from './entries.ts';
import {estimateFromTotals} from './estimate.ts';
import type {ComparisonEntry, ComparisonSide, RowHeading} from './types.ts';

/** Latencies and output size of one request. */
export type ComparedRequestTiming = Partial<
	Record<'ttft_s' | 'e2e_s' | 'stall_s' | 'decode_tok_s' | 'output_tokens', OptionalNumber>
>;

/**
 * Concurrent requests in each run: one turn of all agents, or one batch. They queue in any order and have correlated
 * jitter, so a batch counts as one sample.
 */
export type BatchPair = {name: string} & Record<ComparisonSide, ComparedRequestTiming[]>;

/** Returns a function that looks up a level's successful requests, in send order. */
export function createSucceededRequestLookup({
	requests,
}: BaseResult): (level: Pick<Level, 'step' | 'index'>) => RequestRecord[] {
	const succeededRequests = requests.filter(request => request.outcome === 'ok');
	succeededRequests.sort((first, second) => first.sent_s - second.sent_s);
	return createLevelLookup(succeededRequests);
}

/**
 * Splits identical requests into batches of `concurrency`. If one run has more requests, its last batch takes the
 * remainder.
 */
export function splitIntoBatches(
	name: string,
	before: ComparedRequestTiming[],
	after: ComparedRequestTiming[],
	concurrency: number,
): BatchPair[] {
	const batchSize = Math.max(1, concurrency);
	const length = Math.ceil(Math.min(before.length, after.length) / batchSize);
	const sliceBatch = (timings: ComparedRequestTiming[], index: number) =>
		timings.slice(index * batchSize, index === length - 1 ? undefined : (index + 1) * batchSize);
	return Array.from({length}, (_, index) => ({
		name,
		before: sliceBatch(before, index),
		after: sliceBatch(after, index),
	}));
}

/** Reduces `field` to one value per batch and run. */
export const summarizeBatches = (
	batches: BatchPair[],
	field: keyof ComparedRequestTiming,
	summarize: (values: OptionalNumber[]) => OptionalNumber,
): OptionalPair[] =>
	batches.map((batch, index) => ({
		at: index + 1,
		before: summarize(batch.before.map(timing => timing[field])),
		after: summarize(batch.after.map(timing => timing[field])),
	}));

/** Responses whose lengths differ by more than both limits are different workloads. */
const outputLengthTolerance = {tokens: 2, ratio: 0.03};

export function hasSameOutputLength(batch: BatchPair): boolean {
	const before = computeMean(batch.before.map(timing => timing.output_tokens));
	const after = computeMean(batch.after.map(timing => timing.output_tokens));
	if (before === null || after === null) return true;
	return Math.abs(after - before) <= Math.max(outputLengthTolerance.tokens, outputLengthTolerance.ratio * before);
}

/** Compares the mean end-to-end latency, without removing outliers. */
export function compareEndToEndLatency(heading: Omit<RowHeading, 'unit'>, batches: BatchPair[]): ComparisonEntry[] {
	const comparableBatches = batches.filter(hasSameOutputLength);
	const mismatchCount = batches.length - comparableBatches.length;
	const note =
		mismatchCount > 0
			? `the responses differ in length in ${formatCount(mismatchCount)} of ${formatCount(batches.length)} pairs`
			: null;
	const row = {...heading, unit: 's', note} as const;
	if (mismatchCount > comparableBatches.length)
		return [createOutcomeEntry({...row, axis: null, verdict: 'inconclusive'})];
	const pairs = filterCompletePairs(
		summarizeBatches(batches, 'e2e_s', computeMean).filter((_, index) =>
			hasSameOutputLength(batches[index] as BatchPair),
		),
	);
	const before = computeMean(pairs.map(pair => pair.before));
	const after = computeMean(pairs.map(pair => pair.after));
	if (before === null || after === null) return [];
	return [{speed: {...row, pairs, span_s: before, derived: true, estimate: estimateFromTotals(before, after, pairs)}}];
}

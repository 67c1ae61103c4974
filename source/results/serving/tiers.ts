import {computeMedian, computeRatio, computeSum} from '../../base/statistics.ts';
import type {ServerSample} from '../../schema/telemetry.ts';
import {cacheTierNames} from '../../schema/tier-names.ts';
import type {CacheTiers, PromptSource} from '../../schema/tiers.ts';
import type {CounterAccumulator} from '../../server/analysis/counter-accumulator.ts';
import {computeCounterDelta, hasCounterReset} from '../../server/analysis/counters.ts';

type PromptSourceName = PromptSource['source'];

/** A request measures the cost of a source if at least this fraction of its prompt came from that source. */
const minSourceRatio = 0.8;

/** The TTFT of a shorter prompt is dominated by per-request overhead. */
const minPromptTokens = 1000;

const isolatedRequestLimits = {min: 3, max: 50};

/**
 * Per-tier hits are counted when a request is admitted. Exceeding the total hits by this factor means that a request
 * was counted repeatedly.
 */
const maxCounterMismatch = 1.25;

const isIdle = ({running, waiting}: ServerSample) => running === 0 && waiting === 0;

type CounterReader = (counter: Parameters<typeof computeCounterDelta>[2]) => number | null;

/** Prompt tokens by source. Null if the engine does not report tiers or its counters are inconsistent. */
function countTokensBySource(readCounter: CounterReader): Map<PromptSourceName, number> | null {
	const byTier = cacheTierNames.map(tier => [tier, readCounter(`${tier}_hits_total`)] as const);
	const tierTokens = computeSum(byTier.map(([, tokens]) => tokens));
	const cachedTokens = readCounter('hit_tokens_total');
	const promptTokens = readCounter('prompt_tokens_total');
	if (tierTokens === null || cachedTokens === null || !promptTokens) return null;
	if (tierTokens > cachedTokens * maxCounterMismatch || cachedTokens > tierTokens * maxCounterMismatch) return null;
	const sources = [...byTier, ['computed', promptTokens - cachedTokens] as const];
	return new Map(sources.flatMap(([source, tokens]) => (tokens && tokens > 0 ? [[source, tokens]] : [])));
}

/** Aggregates prompt tokens by cache tier, and the TTFT from each tier on an otherwise idle server. */
export class CacheTierAggregator {
	#latestIdleSample: ServerSample | null = null;
	readonly #isolatedRequests = new Map<PromptSourceName, {tokens: number; ttft_s: number}[]>();

	add(sample: ServerSample): void {
		if (sample.gpu_hits_total === undefined || !isIdle(sample)) return;
		const before = this.#latestIdleSample;
		this.#latestIdleSample = sample;
		if (!before || hasCounterReset(before, sample) || computeCounterDelta(before, sample, 'ttft_count_total') !== 1)
			return;
		const tokens = computeCounterDelta(before, sample, 'prompt_tokens_total') ?? 0;
		const ttft_s = computeCounterDelta(before, sample, 'ttft_s_total');
		if (tokens < minPromptTokens || ttft_s === null) return;
		for (const [source, sourceTokens] of countTokensBySource(counter => computeCounterDelta(before, sample, counter)) ??
			[]) {
			if (sourceTokens < tokens * minSourceRatio) continue;
			this.#isolatedRequests.set(
				source,
				[...(this.#isolatedRequests.get(source) ?? []), {tokens, ttft_s}].slice(-isolatedRequestLimits.max),
			);
		}
	}

	getSummary({totals}: CounterAccumulator): CacheTiers | null {
		const bySource = countTokensBySource(counter => totals[counter] ?? null);
		if (!bySource) return null;
		const totalTokens = computeSum([...bySource.values()]) ?? 0;
		const offloadedTokens = totalTokens - (bySource.get('gpu') ?? 0) - (bySource.get('computed') ?? 0);
		return {
			sources: [...bySource].map(([source, tokens]) => {
				const isolatedRequests = this.#isolatedRequests.get(source) ?? [];
				const usableRequests = isolatedRequests.length >= isolatedRequestLimits.min ? isolatedRequests : [];
				return {
					source,
					tokens,
					share: tokens / totalTokens,
					lone_requests: isolatedRequests.length,
					lone_prompt_tokens: computeMedian(usableRequests.map(request => request.tokens)),
					ttft_s_per_1k: computeMedian(usableRequests.map(request => (request.ttft_s / request.tokens) * 1000)),
				};
			}),
			load_s_per_1k: computeRatio(totals.load_s_total || null, offloadedTokens / 1000),
		};
	}
}

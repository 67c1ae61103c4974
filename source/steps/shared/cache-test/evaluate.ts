import {computeMax} from '../../../base/statistics.ts';
import type {CacheOutcome, CacheTestRow} from './schema.ts';

/** Measurement of one request that ran exclusively. `rate` is null if only TTFT can indicate a hit. */
export type CacheHitSample = {rate: number | null; source: CacheTestRow['hit_source']; ttft_s: number};

/** An uncached prompt, and follow-ups that each extend the previous request by a few tokens. */
export type CacheTestConversation = {cold: CacheHitSample; followUps: CacheHitSample[]};

/** A lower hit rate counts as a miss, because a chat template's leading tokens are always cached. */
export const minHitRate = 0.1;

/** Below this hit rate, the cached prefix ends well before the end of the prompt. */
const fullHitRate = 0.85;

/** A cache that saves less than this fraction of the prefill time is ineffective. */
const minSavingRatio = 0.1;

/**
 * A real engine on a CPU may save only a sixth of the time, so concluding no gain before the last conversation requires
 * a saving below this.
 */
const negligibleSavingRatio = 0.05;

/**
 * Minimum saving for timing alone to prove a cache. `minSavingToDetectMisses` is the minimum to distinguish a miss from
 * a slow hit.
 */
const clearSavingRatio = 0.3;
const minSavingToDetectMisses = 0.6;

/** Above this rate, the size-dependent time may be upload and tokenization, which no cache saves. */
const maxPrefillRate_tok_s = 250_000;
const minPrefill_s = 0.02;

/** Number of conversations that must mix misses with hits to rule out chance. Timing is noisier than token counts. */
const minConversationsWithMisses = {counted: 2, timed: 3};

/**
 * TTFT thresholds for hits and misses, on a scale from the fastest follow-up (0) to the fastest uncached prompt (1).
 */
const timeScale = {maxHit: 0.3, minMiss: 0.8, maxMiss: 1.8};

/** With more TTFT outliers than this per timing-based miss, the misses may also be unrelated delays. */
const maxOutliersPerMiss = 0.5;

export const maxConversations = 8;

/** Whether `ttft_s` exceeds the TTFT of a very short prompt by enough for a cache hit to be measurable. */
export const hasMeasurablePrefill = (ttft_s: number, tokens: number, baseTtft_s: number | null): boolean =>
	baseTtft_s !== null && ttft_s - baseTtft_s >= Math.max(minPrefill_s, baseTtft_s / 2, tokens / maxPrefillRate_tok_s);

/** Noise only adds latency, so the minimum of several samples is the best estimate. */
const getMinTtft = (samples: CacheHitSample[]) => Math.min(...samples.map(sample => sample.ttft_s));

/** Evaluates the conversations so far. `isFinal` is false while another conversation could change the outcome. */
export function evaluateCacheTest(
	conversations: CacheTestConversation[],
	tokens: number,
	baseTtft_s: number | null,
): {test: CacheTestRow; isFinal: boolean} {
	const followUps = conversations.flatMap(conversation => conversation.followUps);
	const isCounted = followUps.every(sample => sample.rate !== null);
	const coldTtft_s = getMinTtft(conversations.map(conversation => conversation.cold));
	const warmTtft_s = getMinTtft(followUps);
	const computeSavingRatio = (ttft_s: number) => (coldTtft_s - ttft_s) / (coldTtft_s - (baseTtft_s ?? 0));
	const savingRatio = hasMeasurablePrefill(coldTtft_s, tokens, baseTtft_s) ? computeSavingRatio(warmTtft_s) : null;
	// The minimum of many follow-ups is lower than the minimum of a few cold prompts by chance, so the final decision
	// uses equal sample counts.
	const matchedWarmTtft_s = getMinTtft(conversations.flatMap(conversation => conversation.followUps.slice(-1)));
	const matchedSavingRatio = computeSavingRatio(matchedWarmTtft_s);
	const hasNoSaving =
		savingRatio !== null &&
		(savingRatio < negligibleSavingRatio ||
			(conversations.length >= maxConversations &&
				savingRatio < clearSavingRatio &&
				matchedSavingRatio < minSavingRatio));

	const isSlowerThan = (threshold: number, {ttft_s}: CacheHitSample) =>
		ttft_s > warmTtft_s + (coldTtft_s - warmTtft_s) * threshold;
	const isMiss = (sample: CacheHitSample) =>
		isCounted ? (sample.rate ?? 0) < minHitRate : isSlowerThan(timeScale.minMiss, sample);
	// Routing across replicas gives a bimodal TTFT distribution (hit or cold), whereas a busy machine gives a continuous
	// one.
	const isOutlier = (sample: CacheHitSample) =>
		isSlowerThan(isMiss(sample) ? timeScale.maxMiss : timeScale.maxHit, sample);
	const laterColdSamples = conversations.slice(1).map(conversation => conversation.cold);
	const outlierCount = [...laterColdSamples, ...followUps].filter(isOutlier).length;
	const isSteady = outlierCount <= followUps.filter(isMiss).length * maxOutliersPerMiss;
	const missConversationCount = conversations.filter(conversation => conversation.followUps.some(isMiss)).length;
	const hitRate = computeMax(followUps.map(sample => sample.rate));

	function classifyOutcome(): [CacheOutcome, isFinal: boolean] {
		const isRepeated = conversations.length >= 2;
		if (isCounted && followUps.every(isMiss)) return ['off', true];
		if (!isCounted && savingRatio === null) return ['unknown', true];
		if (!isCounted && savingRatio !== null && savingRatio < clearSavingRatio) {
			// One replica may report cached tokens while another behind the same address does not.
			const hasHit = (hitRate ?? 0) >= minHitRate;
			return hasNoSaving && !hasHit ? ['off', isRepeated] : ['unknown', false];
		}
		if (missConversationCount >= minConversationsWithMisses[isCounted ? 'counted' : 'timed']) {
			const isTimingConclusive = isSteady && (savingRatio ?? 0) >= minSavingToDetectMisses;
			return isCounted || isTimingConclusive ? ['routing', true] : ['unknown', true];
		}
		if (isCounted && (hitRate ?? 0) < fullHitRate) return ['coarse', isRepeated && missConversationCount === 0];
		if (hasNoSaving) return ['no_gain', conversations.length >= 3];
		// Requires a repeat, because a slow first response (kernel compilation, for example) would look like a saving.
		return [
			'works',
			isRepeated && missConversationCount === 0 && (savingRatio === null || savingRatio >= clearSavingRatio),
		];
	}

	const [cacheOutcome, isFinal] = classifyOutcome();
	const usesMatchedSamples = hasNoSaving && (savingRatio ?? 0) >= negligibleSavingRatio;
	const test: CacheTestRow = {
		outcome: cacheOutcome,
		hit_source: isCounted ? (followUps[0]?.source ?? 'usage') : 'timing',
		context_tokens: tokens,
		longest_tokens: tokens,
		follow_ups: followUps.length,
		misses:
			isCounted || cacheOutcome !== 'unknown'
				? followUps.filter(sample => cacheOutcome === 'off' || isMiss(sample)).length
				: null,
		hit_rate: isCounted ? hitRate : null,
		cold_ttft_s: coldTtft_s,
		warm_ttft_s: usesMatchedSamples ? matchedWarmTtft_s : warmTtft_s,
	};
	return {test, isFinal};
}

import {formatDuration, formatPercent} from '../../base/format.ts';
import type {FindingRule} from '../../schema/rule.ts';
import {getDeviceCacheAdvice} from '../../schema/rule.ts';
import {isOffloaded, promptSourceLabels} from '../../server/analysis/tiers.ts';
import type {Result} from '../schema.ts';

/** A cache tier that saves less than this fraction of the prefill time is ineffective. */
const minSavingRatio = 0.1;

/**
 * The per-token cost grows with prompt length, so the uncached prompts must be at least this fraction of the cached
 * prompts' size.
 */
const minPromptSizeRatio = 0.7;

/**
 * The cache test's follow-up requests hit in GPU memory, so that test cannot detect a slow tier that serves only
 * evicted prompts.
 */
const detectSlowTier: FindingRule<Result> = ({result: {cache_tiers, cache_tests}, advice}) => {
	if (cache_tests.some(test => test.outcome === 'no_gain')) return null;
	const computedSource = cache_tiers?.sources.find(({source}) => source === 'computed');
	const prefillPer1k_s = computedSource?.ttft_s_per_1k;
	if (!cache_tiers || !computedSource || !prefillPer1k_s) return null;
	return cache_tiers.sources
		.filter(isOffloaded)
		.filter(tier => (tier.ttft_s_per_1k ?? 0) > prefillPer1k_s * (1 - minSavingRatio))
		.filter(tier => (computedSource.lone_prompt_tokens ?? 0) >= (tier.lone_prompt_tokens ?? 0) * minPromptSizeRatio)
		.map(tier => ({
			code: 'cache_no_gain',
			severity: 'warning',
			message: `${formatPercent(tier.share)} of the prompt tokens are cache hits from ${promptSourceLabels[tier.source]}, but those save no time: TTFT is ${formatDuration(tier.ttft_s_per_1k)} for each 1,000 tokens, and ${formatDuration(prefillPer1k_s)} when they are computed.`,
			advice: `Make that tier faster or turn it off. To keep more on the GPU, ${getDeviceCacheAdvice(advice)}.`,
		}));
};

export const tierRules = [detectSlowTier];

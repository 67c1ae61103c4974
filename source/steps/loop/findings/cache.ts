import {formatCount, formatDuration, formatPercent, formatTokens} from '../../../base/format.ts';
import {computeRatio} from '../../../base/statistics.ts';
import {type FindingRule, findMaxBy, hasUndercounts, type Observation, type RuleContext} from '../../../schema/rule.ts';
import {isOffloaded, promptSourceLabels} from '../../../server/analysis/tiers.ts';
import {hasMeasurablePrefill} from '../../shared/cache-test/evaluate.ts';
import type {CacheTest} from '../../shared/cache-test/schema.ts';
import {minExpectedHitRate} from '../level-status.ts';
import type {LoopLevel, LoopResult} from '../schema.ts';
import {formatAgentCount, getWarmLevels} from '../warm-levels.ts';

/** Returns the level that a cache test was run to explain: the step's first warm level, if any. */
const getFindingLocation = (result: LoopResult, {step}: CacheTest): Observation['at'] =>
	getWarmLevels(result).find(({summary}) => summary.step === step)?.summary ?? {step, name: null};

/** Creates a rule that emits one finding per cache test with the given `outcome`. */
const createCacheTestRule =
	(
		outcome: CacheTest['outcome'],
		buildFinding: (test: CacheTest, context: Parameters<FindingRule>[0]) => Observation,
	): FindingRule<LoopResult> =>
	context =>
		context.result.cache_tests
			.filter(test => test.outcome === outcome)
			// Truncation shifts a prompt's tokens, which explains the misses and has its own finding.
			.filter(() => !context.result.levels.some(level => level.requests_truncated > 0))
			.map(test => ({...buildFinding(test, context), at: getFindingLocation(context.result, test)}));

const formatTtftComparison = ({context_tokens, warm_ttft_s, cold_ttft_s}: CacheTest) =>
	`a follow-up to a prompt of ${formatTokens(context_tokens)} tokens takes ${formatDuration(warm_ttft_s)}, and a new prompt ${formatDuration(cold_ttft_s)}`;

const createUnexplainedMissFinding = ({misses, follow_ups, context_tokens}: CacheTest): Observation => ({
	code: 'cache_unreliable',
	severity: 'warning',
	message: `${formatCount(misses)} of ${formatCount(follow_ups)} follow-ups to a prompt of ${formatTokens(context_tokens)} tokens missed the prefix cache, although other requests hit it.`,
	advice: "Check whether a proxy changes prompts, and the server's log.",
});

/** A higher hit rate in any request proves that the cache is on. */
const maxRequestHitRateWhenOff = 0.5;

const detectCacheOffByTest = createCacheTestRule('off', (test, {result, advice}) => {
	const hasHit = result.requests.some(({hit_rate}) => (hit_rate ?? 0) > maxRequestHitRateWhenOff);
	if (hasHit && test.hit_source !== 'timing') return createUnexplainedMissFinding({...test, misses: test.follow_ups});
	const evidenceText =
		test.hit_source === 'timing'
			? `judging by latency, ${formatTtftComparison(test)}`
			: `none of ${formatCount(test.follow_ups)} follow-ups hit the prompt that it extended`;
	const longerPromptText =
		test.longest_tokens > test.context_tokens
			? ` A prompt of ${formatTokens(test.longest_tokens)} tokens did no better.`
			: '';
	const reportedText = result.server.prefix_caching === false ? ' The server says that it is off.' : '';
	return {
		code: 'cache_off',
		severity: 'warning',
		message: `The prefix cache is not working: ${evidenceText}.${longerPromptText}${reportedText}`,
		advice: advice.enableCache,
	};
});

/** A higher hit rate proves that some cache is active, regardless of what the server reports. */
const maxHitRateWhenOff = 0.1;

/** Without a conclusive cache test, the server's reported `prefix_caching` setting is trusted. */
const detectCacheReportedOff: FindingRule<LoopResult> = ({result, advice}) => {
	const hasLoad = result.mode === 'watch' || result.loops.length > 0 || result.capacity.probes.length > 0;
	const isTested = result.cache_tests.some(test => test.outcome !== 'unknown');
	if (result.server.prefix_caching !== false || !hasLoad || isTested) return null;
	// A KV connector can provide caching while the prefix cache is off.
	if (result.cache_tiers?.sources.some(isOffloaded)) return null;
	if (result.levels.some(level => (level.hit_rate ?? 0) > maxHitRateWhenOff)) return null;
	return {
		code: 'cache_off',
		severity: 'warning',
		message: 'The server says that its prefix cache is off.',
		advice: advice.enableCache,
	};
};

function formatNoGainAdvice({cache_tiers}: RuleContext['result']): string {
	const tier = findMaxBy(cache_tiers?.sources.filter(isOffloaded) ?? [], ({tokens}) => tokens);
	if (!tier)
		return 'See whether a gateway fabricates the count, or whether cached tokens are loaded from a slow tier such as a disk or another machine.';
	return `${formatPercent(tier.share)} of the prompt tokens came from ${promptSourceLabels[tier.source]}. Make that tier faster, or keep the tokens in the GPU's own prefix cache.`;
}

const detectNoCacheGain = createCacheTestRule('no_gain', (test, {result}) => ({
	code: 'cache_no_gain',
	severity: 'warning',
	message: `The server reports ${formatPercent(test.hit_rate)} cache hits, but they save no time: ${formatTtftComparison(test)}.`,
	advice: formatNoGainAdvice(result),
}));

/** Thresholds for concluding that a level's cache hits are slower than a prefill. */
const slowHitThresholds = {hitRate: 0.5, turnCount: 3, turnFraction: 0.75, ttftRatio: 1.1, controlRatio: 1.3};

/**
 * Whether the later turns of `warm` have a higher TTFT than the same turns of `cold`. The uncached first turn and the
 * decode rate are the control: a server that is slower throughout `warm` is slower in those too.
 */
function hasSlowHits(warm: LoopLevel, cold: LoopLevel, baseTtft_s: number | null): boolean {
	const {hitRate, turnCount, turnFraction, ttftRatio, controlRatio} = slowHitThresholds;
	if ((warm.prefix_cache_hit_rate ?? 0) < hitRate) return false;
	if (!hasMeasurablePrefill(cold.ttft_mean_s ?? 0, cold.context_tokens_last ?? 0, baseTtft_s)) return false;
	const [firstRatio = null, ...laterRatios] = warm.per_turn.map(({turn, ttft_p50_s}) =>
		computeRatio(ttft_p50_s, cold.per_turn.find(coldTurn => coldTurn.turn === turn)?.ttft_p50_s),
	);
	const decodeRatio = computeRatio(cold.decode_tok_s_per_stream, warm.decode_tok_s_per_stream);
	if (firstRatio === null || Math.max(firstRatio, decodeRatio ?? 1) > controlRatio) return false;
	const slowTurnCount = laterRatios.filter(ratio => (ratio ?? 0) > ttftRatio).length;
	return slowTurnCount >= Math.max(turnCount, laterRatios.length * turnFraction);
}

/** The cache test runs alone, so it misses an offload tier that only concurrent agents reach. */
const detectSlowHits: FindingRule<LoopResult> = ({result}) => {
	if (result.cache_tests.some(({outcome}) => outcome === 'no_gain')) return null;
	for (const {level, summary} of getWarmLevels(result)) {
		const coldLevel = result.loops
			.find(({step}) => step === summary.step)
			?.levels.find(({mode, agents, as}) => mode === 'cold' && agents === level.agents && as === level.as);
		if (coldLevel?.status !== 'ok' || !hasSlowHits(level, coldLevel, result.server.base_ttft_s)) continue;
		return {
			code: 'cache_no_gain',
			severity: 'warning',
			at: summary,
			message: `With ${formatAgentCount(level)}, the server reports ${formatPercent(level.prefix_cache_hit_rate)} cache hits, but they save no time: mean TTFT is ${formatDuration(level.ttft_mean_s)}, and ${formatDuration(coldLevel.ttft_mean_s)} without the cache.`,
			advice: formatNoGainAdvice(result),
		};
	}
	return null;
};

const detectRoutingMisses = createCacheTestRule('routing', (test, {result, advice}) => {
	// Dropping part of some prompts causes the same misses as routing.
	if (hasUndercounts(result)) return createUnexplainedMissFinding(test);
	const hasOtherTraffic = result.levels.some(level => level.step === test.step && level.other_traffic);
	const methodText = test.hit_source === 'timing' ? ', judging by their latency' : '';
	return {
		code: 'routing',
		severity: 'warning',
		message: `One agent alone misses what it has just sent: ${formatCount(test.misses)} of ${formatCount(test.follow_ups)} follow-ups got no cache hits${methodText}, and the others hit. Its turns land on different replicas${hasOtherTraffic ? ", or other clients' requests evict it" : ', so more memory would not help'}.`,
		advice: advice.keepTogether,
	};
});

const detectCoarseCaching = createCacheTestRule('coarse', test => ({
	code: 'large_blocks',
	severity: 'info',
	message: `The cache works, but hits only up to coarse boundaries: a follow-up to a prompt of ${formatTokens(test.context_tokens)} tokens ${test.hit_rate === null ? 'is quicker than a new one' : `hits ${formatPercent(test.hit_rate)}`}, and shorter prompts hit less or nothing.`,
	advice: 'Longer contexts lose less. Hybrid and sliding-window models resume only at checkpoints.',
}));

/** A level below this fraction of its expected hit rate has effectively no cache hits. */
const negligibleHitRatio = 0.05;

/** The cache test sends the model's own responses back in the history, which a loop does not do by default. */
const detectCacheNeedsReply: FindingRule<LoopResult> = ({result}) =>
	getWarmLevels(result).flatMap(({level, summary}) => {
		const test = result.cache_tests.find(({step}) => step === summary.step);
		const isScripted = result.scenario.steps[summary.step]?.replies === 'scripted';
		const expected = level.prefix_cache_expected_hit_rate ?? 0;
		const hasNegligibleHits =
			expected >= minExpectedHitRate && (level.prefix_cache_hit_rate ?? 1) < expected * negligibleHitRatio;
		if (test?.outcome !== 'works' || !isScripted || summary.concurrency > 1 || !hasNegligibleHits) return [];
		return {
			code: 'cache_needs_reply',
			severity: 'info',
			at: summary,
			message: `The loop's turns got ${formatPercent(level.prefix_cache_hit_rate)} cache hits, but follow-ups that send the model's own response back get ${formatPercent(test.hit_rate)}. Real clients send it back, so the loop underestimates their speed.`,
			advice: 'Add --set replies=live.',
		};
	});

const detectUnreportedCache: FindingRule<LoopResult> = ({result, advice}) => {
	const createFinding = (message: string): Observation => ({
		code: 'cache_unreported',
		severity: 'info',
		message,
		advice: advice.reportCache,
	});
	const unreportedLevels = getWarmLevels(result).filter(
		({level, summary}) =>
			level.per_turn.length > 1 &&
			level.status !== 'running' &&
			level.prefix_cache_hit_rate === null &&
			!summary.other_traffic,
	);
	if (unreportedLevels.some(({summary}) => summary.hits_recounted)) {
		return createFinding(
			'With a full KV cache this server counts a waiting request again at every step, so its counters give no hit rate for those turns.',
		);
	}
	const usesTimingEstimate = result.capacity.probes.some(probe => probe.hit_source === 'timing');
	if (unreportedLevels.length === 0 && !usesTimingEstimate) return null;
	const passingTest = result.cache_tests.find(test => test.outcome === 'works');
	const cacheWorksText = passingTest ? ` Its cache works: ${formatTtftComparison(passingTest)}.` : '';
	const capacityText =
		result.capacity.cached_agents === null
			? ' The capacity search relies on latency alone.'
			: ' The capacity is estimated from latency.';
	const scopeText = result.server.cached_reporting === null ? 'its cache hits' : 'the cache hits of every request';
	return createFinding(
		`The server does not report ${scopeText}.${cacheWorksText}${usesTimingEstimate ? capacityText : ''}`,
	);
};

/** A block is large if it has at least `tokens` tokens and at least `contextRatio` of the final context. */
const largeBlockThreshold = {tokens: 64, contextRatio: 0.05};

/** Hybrid models use blocks of hundreds of tokens, which lowers the hit rate of even a perfect cache. */
const detectLargeBlocks: FindingRule<LoopResult> = ({result}) => {
	const {block_size} = result.server;
	const level = getWarmLevels(result).find(({level}) => level.per_turn.length > 1)?.level;
	if (result.cache_tests.some(test => test.outcome === 'coarse')) return null;
	if (
		!block_size ||
		!level ||
		block_size <
			Math.max(largeBlockThreshold.tokens, (level.context_tokens_last ?? 0) * largeBlockThreshold.contextRatio)
	)
		return null;
	return {
		code: 'large_blocks',
		severity: 'info',
		message: `The cache keeps whole blocks of ${formatCount(block_size)} tokens, so a shorter prefix never hits and a longer one loses its end. The expected rate allows for that.`,
		advice: 'There is nothing to change: longer contexts lose less.',
	};
};

export const cacheRules = [
	detectCacheOffByTest,
	detectCacheReportedOff,
	detectNoCacheGain,
	detectSlowHits,
	detectRoutingMisses,
	detectCoarseCaching,
	detectCacheNeedsReply,
	detectUnreportedCache,
	detectLargeBlocks,
];

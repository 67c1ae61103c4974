import {formatPercent, formatTokens} from '../../base/format.ts';
import {computeRatio} from '../../base/statistics.ts';
import {kvCacheThresholds} from '../../schema/kv-cache-thresholds.ts';
import {formatElapsedTime} from '../result/format.ts';
import {computeActivityMetrics, computeGaugeMeans, computeMinAgentHitRate} from '../result/interval-metrics.ts';
import {type MetricsInterval, mergeIntervals} from '../result/metrics-interval.ts';
import {type DetectionContext, findWorstTimeRange, getRecentIntervals, type TimeRange} from './event-debouncer.ts';
import {type DetectionRule, mergeEventIntervals} from './rule.ts';

/**
 * Agent workloads normally have far higher hit rates. The minimums exclude short prompts, which have little to reuse,
 * and a few first turns.
 */
const lowHitThresholds = {
	startRate: 0.4,
	sustainRate: 0.55,
	minRequests: 8,
	minRequestsForContext: 16,
	minMeanPromptTokens: 1000,
	minTokens: 50_000,
};

/** A prompt evicted from the KV cache sooner than this may not survive until the next turn. */
const shortCacheLifetime_s = 120;

/** Whether agents, which resend their context with a few new tokens, would have had more hits. */
function exceedsContextGrowth(intervals: MetricsInterval[]): boolean {
	const {requests, lookups, hits} = mergeIntervals(intervals);
	if (!requests || !lookups) return false;
	return (hits ?? 0) / lookups < computeMinAgentHitRate(lookups / requests);
}

/** Splits `intervals` into two parts with about the same number of requests. */
function splitByRequests(intervals: MetricsInterval[], requestCount: number): MetricsInterval[][] {
	let seenCount = 0;
	let index = 0;
	while (index < intervals.length && seenCount < requestCount / 2) seenCount += intervals[index++]?.requests ?? 0;
	return [intervals.slice(0, index), intervals.slice(index)];
}

/** Returns the time range with a low hit rate, or null if the hit rate is not low. */
function findLowHitRange(context: DetectionContext, began_s: number | null): TimeRange | null {
	// Disabled prefix caching has a separate finding.
	if (context.server.prefix_caching === false) return null;
	const intervals = getRecentIntervals(context);
	const recentTotal = mergeIntervals(intervals);
	const hitRate = computeActivityMetrics(recentTotal).prefix_cache_hit_rate;
	const {requests} = recentTotal;
	if (hitRate === null) return null;
	const isLow = hitRate < (began_s === null ? lowHitThresholds.startRate : lowHitThresholds.sustainRate);
	// The first turns of agents that start together affect only one half.
	const isLowForContext =
		(requests ?? 0) >= lowHitThresholds.minRequestsForContext &&
		splitByRequests(intervals, requests ?? 0).every(exceedsContextGrowth);
	if (!isLow && !isLowForContext) return null;
	const queriedTokens = recentTotal.lookups ?? 0;
	const hasEnoughTraffic =
		requests === null
			? queriedTokens >= lowHitThresholds.minTokens
			: requests >= lowHitThresholds.minRequests && queriedTokens >= requests * lowHitThresholds.minMeanPromptTokens;
	if (!hasEnoughTraffic) return null;
	const minRate = isLow ? lowHitThresholds.sustainRate : computeMinAgentHitRate(queriedTokens / (requests ?? 1));
	return findWorstTimeRange(intervals, interval => minRate * (interval.lookups ?? 0) - (interval.hits ?? 0));
}

/**
 * Returns evidence that prompts are being evicted from the KV cache, or null. A cache that has once filled evicts
 * continuously whatever causes the misses, so the eviction count is not evidence while usage is low.
 */
function findEvictionEvidence(interval: MetricsInterval, kvCacheTokens: number | null): string | null {
	const {running, waiting, kv_usage} = computeGaugeMeans(interval);
	if (interval.preemptions) return 'the KV cache ran out';
	if ((kv_usage ?? 0) >= kvCacheThresholds.high)
		return `running requests filled ${formatPercent(kv_usage)} of the KV cache`;
	const requiredTokens = ((running ?? 0) + (waiting ?? 0)) * (computeRatio(interval.prompt, interval.requests) ?? 0);
	if (kvCacheTokens && requiredTokens > kvCacheTokens)
		return `the requests needed ${formatTokens(requiredTokens)} tokens of a ${formatTokens(kvCacheTokens)} KV cache`;
	if (interval.evicted && (kv_usage ?? 0) >= kvCacheThresholds.idle)
		return `the server evicted ${formatTokens(interval.evicted)} tokens`;
	return null;
}

function formatHitRateClause(interval: MetricsInterval): string {
	const meanPromptTokens = computeRatio(interval.prompt, interval.requests);
	const contextText = meanPromptTokens === null ? '' : ` of ${formatTokens(meanPromptTokens)}-token prompts`;
	return `Cache hits were ${formatPercent(computeActivityMetrics(interval).prefix_cache_hit_rate)}${contextText}`;
}

/** The first turns of agents that start together all miss, and their later turns soon restore the hit rate. */
const lowHitsOnset_s = 30;

export const evictionRule: DetectionRule = {
	code: 'cache_eviction',
	onset_s: lowHitsOnset_s,
	detect(context, began_s) {
		const lowHitRange = findLowHitRange(context, began_s);
		const {pool_tokens} = context.server;
		const recentEvidence =
			lowHitRange && findEvictionEvidence(mergeEventIntervals(context, lowHitRange, null), pool_tokens);
		if (!lowHitRange || !recentEvidence) return null;
		const total = mergeEventIntervals(context, lowHitRange, began_s);
		return {
			...lowHitRange,
			message: `${formatHitRateClause(total)} while ${findEvictionEvidence(total, pool_tokens) ?? recentEvidence}.`,
			advice: `Conversations evict each other from the cache. Run fewer at once, or ${context.advice.growPool}.`,
		};
	},
};

export const lowHitRateRule: DetectionRule = {
	code: 'low_hits',
	onset_s: lowHitsOnset_s,
	detect(context, began_s) {
		const lowHitRange = findLowHitRange(context, began_s);
		const {pool_tokens} = context.server;
		if (!lowHitRange || findEvictionEvidence(mergeEventIntervals(context, lowHitRange, null), pool_tokens)) return null;
		const total = mergeEventIntervals(context, lowHitRange, began_s);
		const {kv_usage} = computeGaugeMeans(total);
		const computedPerSecond = computeRatio((total.lookups ?? 0) - (total.hits ?? 0), total.seconds);
		const cacheLifetime_s = computeRatio(pool_tokens, computedPerSecond);
		const evictionHint =
			cacheLifetime_s !== null && cacheLifetime_s < shortCacheLifetime_s
				? ` Or they are evicted between turns: new tokens fill the KV cache every ${formatElapsedTime(cacheLifetime_s)}.`
				: '';
		const kvUsageText =
			kv_usage === null ? '' : ` while running requests used ${formatPercent(kv_usage)} of the KV cache`;
		return {
			...lowHitRange,
			message: `${formatHitRateClause(total)}${kvUsageText}.`,
			advice: `Prompts may change between turns${context.server.replicas.length > 1 ? ', or reach another replica' : ''}: turnscope tap shows where.${evictionHint}`,
		};
	},
};

import {computeMedian, computeMin, computeRatio, computeSum} from '../../base/statistics.ts';
import type {RequestRecord} from '../../schema/request.ts';
import type {Server} from '../../schema/server.ts';
import type {CacheLookupDelta} from '../../server/analysis/counters.ts';
import {getCacheReportingMode} from '../../server/analysis/hit-rate.ts';
import {hasMeasurablePrefill} from '../shared/cache-test/evaluate.ts';
import {omitUserTurns} from './as/user-turns.ts';

/** A completed loop level. `cacheLookups` is the increase of the server's cache counters during the level. */
export type CompletedLoopLevel = {
	isSingleAgent: boolean;
	requests: RequestRecord[];
	cacheLookups: CacheLookupDelta | null;
};

/** A request with a smaller reusable fraction of its prompt is weak evidence about the cache. */
const minReusableRatio = 0.2;

/** Minimum cached fraction of the reusable prefix: per request, and per level when measured by server counters. */
const minHitRatio = {request: 0.85, level: 0.97};

/** Warm turns whose prefill time is below this fraction of a cold prompt's clearly benefit from the cache. */
const clearGainTtftRatio = 0.6;

const getReusableTokens = (request: RequestRecord) => request.expected_cached_tokens ?? 0;

const getCompletedRequests = ({requests}: CompletedLoopLevel) =>
	requests.filter(request => request.outcome === 'ok' && !request.truncated);

const getRequestsWithReusablePrefix = (level: CompletedLoopLevel) =>
	omitUserTurns(getCompletedRequests(level)).filter(
		request => getReusableTokens(request) >= (request.prompt_tokens ?? 0) * minReusableRatio,
	);

/** Whether a level had fewer cached tokens than expected; null if the server does not report them. */
function hasCacheMisses(level: CompletedLoopLevel, server: Server): boolean | null {
	const requests = getRequestsWithReusablePrefix(level);
	if (requests.length === 0) return null;
	if (getCacheReportingMode(level.requests, server) !== null)
		return requests.some(request => (request.cached_tokens ?? 0) < getReusableTokens(request) * minHitRatio.request);
	return (
		level.cacheLookups &&
		level.cacheLookups.cachedTokens <
			(computeSum(omitUserTurns(getCompletedRequests(level)).map(getReusableTokens)) ?? 0) * minHitRatio.level
	);
}

/** Whether there are cache misses that no single-agent level has shown to be caused by contention between agents. */
export function hasUnexplainedMisses(levels: CompletedLoopLevel[], server: Server): boolean {
	if (levels.some(level => level.isSingleAgent && hasCacheMisses(level, server) === false)) return false;
	return levels.some(level => hasCacheMisses(level, server));
}

/**
 * Whether warm turns are slow enough to include a prefill, while neither cached-token counts nor cold turns show that
 * it was skipped.
 */
export function needsCacheGainVerification(levels: CompletedLoopLevel[], server: Server): boolean {
	const singleAgentLevels = levels.filter(level => level.isSingleAgent);
	const warmRequests = (singleAgentLevels.length > 0 ? singleAgentLevels : levels).flatMap(
		getRequestsWithReusablePrefix,
	);
	const baseTtft_s = server.base_ttft_s;
	const isSlow = ({ttft_s, prompt_tokens}: RequestRecord) =>
		hasMeasurablePrefill(ttft_s ?? 0, prompt_tokens ?? 0, baseTtft_s);
	const coldRequests = singleAgentLevels
		.flatMap(getCompletedRequests)
		.filter(request => getReusableTokens(request) === 0);
	if (warmRequests.length === 0) return false;
	const isReported = levels.some(level => hasCacheMisses(level, server) !== null);
	if (!isReported) return [...warmRequests, ...coldRequests].some(isSlow);
	if (warmRequests.filter(isSlow).length < warmRequests.length / 3) return false;

	const getPrefillTimePerToken = ({ttft_s, prompt_tokens}: RequestRecord) =>
		ttft_s && computeRatio(ttft_s - (baseTtft_s ?? 0), prompt_tokens);
	const warmToColdRatio =
		coldRequests.length >= 2
			? computeRatio(
					computeMedian(warmRequests.map(getPrefillTimePerToken)),
					computeMin(coldRequests.map(getPrefillTimePerToken)),
				)
			: null;
	return warmToColdRatio === null || warmToColdRatio >= clearGainTtftRatio;
}

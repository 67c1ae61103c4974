import {computeRatio, computeSum} from '../../base/statistics.ts';
import {kvCacheThresholds} from '../../schema/kv-cache-thresholds.ts';
import type {Level} from '../../schema/level.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {countUncachedTokens, isFailed, isSucceeded} from '../../schema/run-log.ts';
import type {Server} from '../../schema/server.ts';
import {countActiveReplicas} from '../../server/analysis/replicas.ts';
import {allowedViolationRatios, isLatencyViolation, type SloResult} from './evaluate-slo.ts';
import type {TeamBottleneck, TeamParams} from './schema.ts';

/** A smaller loss is block rounding. A cache that resumes only at checkpoints can lose far more to rounding. */
const minLossRatio = {usual: 0.05, coarse: 0.5};

type EvictionOptions = {isCoarse: boolean; rewritesAtUserTurn: boolean};

/** Maps each request with a known cached-token count to the number of cacheable tokens that it had to recompute. */
function computeRecomputedTokens(
	requests: RequestRecord[],
	{isCoarse, rewritesAtUserTurn}: EvictionOptions,
): Map<RequestRecord, number> {
	const recomputedTokens = new Map<RequestRecord, number>();
	for (const agentRequests of Map.groupBy(requests, request => request.agent).values()) {
		// A chat template that rewrites the prompt at a user message changes everything after the previous user message.
		let stablePrefixTokens = agentRequests[0]?.expected_cached_tokens ?? 0;
		for (const request of agentRequests) {
			const {expected_cached_tokens, cached_tokens, user_turn, prompt_tokens} = request;
			const sentTokens = expected_cached_tokens ?? 0;
			const cacheableTokens = user_turn && rewritesAtUserTurn ? Math.min(sentTokens, stablePrefixTokens) : sentTokens;
			if (user_turn) stablePrefixTokens = prompt_tokens ?? stablePrefixTokens;
			if (cached_tokens === null) continue;
			const missedTokens = cacheableTokens - cached_tokens;
			recomputedTokens.set(
				request,
				missedTokens > cacheableTokens * minLossRatio[isCoarse ? 'coarse' : 'usual'] ? missedTokens : 0,
			);
		}
	}
	return recomputedTokens;
}

/** Inputs for identifying why a level violated the SLO, taken from the level's own requests. */

export type BottleneckContext = {
	params: TeamParams;
	server: Server;
	summary: Level;
	/** `calls` holds the requests that ended after the load settled; `requests` holds all requests of the level. */
	calls: RequestRecord[];
	requests: RequestRecord[];
	/**
	 * Number of in-flight requests that were already late when the level ended. Their cached-token counts are unknown.
	 */
	overdueCount: number;
	sloResult: SloResult;
	measured_s: number;
};

/** The KV cache is the bottleneck if this fraction of the prefill is recomputation. */
const minRecomputedRatio = 0.3;

/**
 * Contexts below this fraction of the replicas' total KV cache capacity would all stay cached with session affinity.
 */
const lowKvCacheRatio = 0.5;

/** Prefill is the bottleneck, whichever metric degrades, once it takes this fraction of the server's time. */
const busyPrefillRatio = 0.6;

const getFirstTokenTime = ({sent_s, ttft_s}: RequestRecord) => sent_s + (ttft_s ?? 0);

/** Sample size sufficient for a majority test. */
const sampleSize = 50;

const takeSample = <Item>(items: Item[]) =>
	items.filter((_, index) => index % Math.ceil(items.length / sampleSize) === 0);

const isTrueForMajority = <Item>(items: Item[], predicate: (item: Item) => boolean) =>
	items.filter(predicate).length * 2 > items.length;

const getRecomputedTokens = ({requests, params}: BottleneckContext) =>
	computeRecomputedTokens(requests, {
		isCoarse: params.cacheTest?.outcome === 'coarse',
		rewritesAtUserTurn: params.calibration?.rewrites_at_user_turn ?? false,
	});

/** Whether recomputing evicted prompts accounts for much of the prefill, or for the wait of most late requests. */
function isMissBound(context: BottleneckContext): boolean | null {
	const {calls, requests, params} = context;
	const recomputedTokens = getRecomputedTokens(context);
	const requestsWithCounts = calls.filter(request => recomputedTokens.has(request));
	if (requestsWithCounts.length === 0) return null;
	const hasHighRecomputeRatio = (subset: RequestRecord[]) =>
		(computeRatio(
			computeSum(subset.map(request => recomputedTokens.get(request))),
			computeSum(subset.map(countUncachedTokens)),
		) ?? 0) >= minRecomputedRatio;
	if (hasHighRecomputeRatio(requestsWithCounts)) return true;
	// A long queue nearly always contains an evicted prompt, so test the recomputed fraction of the queue instead.
	const getQueuedRequests = ({sent_s}: RequestRecord) =>
		requests.filter(
			otherRequest =>
				recomputedTokens.has(otherRequest) && otherRequest.sent_s <= sent_s && getFirstTokenTime(otherRequest) > sent_s,
		);
	const lateRequests = takeSample(requestsWithCounts.filter(request => isLatencyViolation(request, params.slo)));
	return isTrueForMajority(lateRequests, request => hasHighRecomputeRatio(getQueuedRequests(request)));
}

/** Mean total tokens of the developers' contexts, excluding the shared prefix. */
const getMeanResidentTokens = ({params: {workload}, summary}: BottleneckContext) =>
	summary.concurrency * ((workload?.mean_context_tokens ?? 0) - (workload?.shared_tokens ?? 0));

/**
 * Total context tokens at the end of the level, excluding the shared prefix. The KV cache overflows when many contexts
 * are long at the same time.
 */
function getFinalResidentTokens({requests, params}: BottleneckContext): number {
	const latestTokensByAgent = new Map(
		requests.filter(isSucceeded).map(request => [request.agent, request.prompt_tokens ?? 0]),
	);
	return (
		(computeSum([...latestTokensByAgent.values()]) ?? 0) -
		latestTokensByAgent.size * (params.workload?.shared_tokens ?? 0)
	);
}

function isKvCacheFull(context: BottleneckContext): boolean {
	const kvCacheTokens =
		context.params.calibration?.pool_tokens ?? context.server.pool_tokens ?? Number.POSITIVE_INFINITY;
	return (
		Math.max(getMeanResidentTokens(context), getFinalResidentTokens(context)) >=
		kvCacheTokens * kvCacheThresholds.teamBottleneck
	);
}

const exceedsKvCache = (context: BottleneckContext): boolean =>
	Boolean(context.summary.preemptions) || (isMissBound(context) ?? isKvCacheFull(context));

/**
 * Near the KV cache capacity, one or two evictions cause the late requests, and the level can end before their
 * responses report the misses.
 */
function isAtKvCacheLimit(context: BottleneckContext): boolean {
	return (
		isKvCacheFull(context) &&
		(context.overdueCount > 0 || [...getRecomputedTokens(context).values()].some(tokens => tokens > 0))
	);
}

/** A least-loaded router passes the cache test and splits conversations across replicas only under load. */
function isRoutingBound(context: BottleneckContext): boolean {
	const {params, server, summary} = context;
	if (params.cacheTest?.outcome === 'routing') return isMissBound(context) ?? true;
	if (countActiveReplicas(server) < 2 || !server.pool_tokens || summary.preemptions) return false;
	return getMeanResidentTokens(context) < server.pool_tokens * lowKvCacheRatio && isMissBound(context) === true;
}

function computePrefillUtilization({calls, params, server, measured_s}: BottleneckContext): number {
	const curve = params.calibration?.prefill ?? [];
	const isUncached = params.calibration?.hits_save_time === false;
	const seconds = calls.map(request => {
		const point = curve.find(({context_tokens}) => context_tokens >= (request.prompt_tokens ?? 0)) ?? curve.at(-1);
		return computeRatio(isUncached ? request.prompt_tokens : countUncachedTokens(request), point?.tok_s);
	});
	return computeRatio(computeSum(seconds), measured_s * countActiveReplicas(server)) ?? 0;
}

/**
 * Whether most late requests arrived when every slot was occupied. An aborted request counts as in flight until the
 * level ended.
 */
function isSlotBound({calls, requests, params}: BottleneckContext): boolean {
	const slots = params.calibration?.slots;
	const lateRequests = calls.filter(request => isLatencyViolation(request, params.slo));
	if (!slots) return false;
	const getEndTime = (request: RequestRecord) =>
		request.outcome === 'aborted' ? Number.POSITIVE_INFINITY : request.sent_s + (request.e2e_s ?? 0);
	const countRequestsAhead = ({sent_s}: RequestRecord) =>
		requests.filter(otherRequest => otherRequest.sent_s < sent_s && getEndTime(otherRequest) > sent_s).length;
	const delayedRequests =
		lateRequests.length > 0 ? lateRequests : requests.filter(request => request.outcome === 'aborted');
	return isTrueForMajority(takeSample(delayedRequests), request => countRequestsAhead(request) >= slots);
}

function classifyFailures(failures: RequestRecord[]): TeamBottleneck {
	if (isTrueForMajority(failures, request => request.fault === 'pool_full')) return 'kv_pool';
	return isTrueForMajority(failures, request => request.fault === 'rate_limited') ? 'rate_limit' : 'errors';
}

export function identifyTeamBottleneck(context: BottleneckContext): TeamBottleneck {
	const {calls, sloResult, params} = context;
	const getViolationFactor = (name: keyof typeof allowedViolationRatios) =>
		(sloResult.violations[name]?.share ?? 0) / allowedViolationRatios[name];
	const failures = calls.filter(request => isFailed(request) && request.outcome !== 'timeout');
	const succeededRequests = calls.filter(isSucceeded);
	const lateResponses = succeededRequests.filter(request => isLatencyViolation(request, params.slo));
	const isLatencyBound = getViolationFactor('late') > getViolationFactor('slow');
	if (isLatencyBound && failures.length > lateResponses.length) return classifyFailures(failures);

	if (isRoutingBound(context)) return 'routing';
	if (params.calibration?.hits_save_time && exceedsKvCache(context)) return 'kv_pool';
	if (computePrefillUtilization(context) >= busyPrefillRatio) return 'prefill';
	if (!isLatencyBound) return 'decode';
	if (isSlotBound(context)) return 'slots';
	// A request can violate only the end-to-end limit, which is mostly decode time.
	const {e2e_s: _, ...otherLimits} = params.slo;
	const lateAtStart = lateResponses.filter(request => isLatencyViolation(request, otherLimits));
	if (lateAtStart.length * 2 < lateResponses.length) return 'decode';
	return params.calibration?.hits_save_time && isAtKvCacheLimit(context) ? 'kv_pool' : 'prefill';
}

import {findPartitionPoint} from '../../base/binary-search.ts';
import {computeWeightedHitRate} from '../../base/means.ts';
import {computeMax, computeRatio, computeSum} from '../../base/statistics.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {isSucceeded, type LevelLog} from '../../schema/run-log.ts';
import type {Server} from '../../schema/server.ts';
import type {ServerSample} from '../../schema/telemetry.ts';
import {
	type CacheLookupDelta,
	computeCacheLookups,
	computeCounterDelta,
	computePromptTokenDelta,
	hasCounterReset,
	matchesPromptTokens,
} from './counters.ts';
import {hasMetricsForAllReplicas} from './replicas.ts';

export type HitRate = {rate: number | null; source: RequestRecord['hit_source']; approximate: boolean};

const unknownRate: HitRate = {rate: null, source: null, approximate: false};

/** Hit rate weighted by prompt tokens, over the requests whose hit rate is known. */
export function computeHitRate(requests: readonly RequestRecord[]): HitRate {
	const succeededRequests = requests.filter(isSucceeded);
	const requestsWithRate = succeededRequests.filter(request => request.hit_rate !== null);
	return {
		rate: computeWeightedHitRate(
			requestsWithRate.map(request => ({
				rate: request.hit_rate,
				tokens: request.prompt_tokens,
				hits: request.cached_tokens,
			})),
		),
		source: requestsWithRate[0]?.hit_source ?? null,
		approximate:
			requestsWithRate.length > 0 &&
			(requestsWithRate.length < succeededRequests.length || requestsWithRate.some(request => request.hit_approximate)),
	};
}

export function computeExpectedHitRate(requests: readonly RequestRecord[]): number | null {
	const requestsWithRate = requests.filter(request => isSucceeded(request) && request.expected_cached_tokens !== null);
	return computeRatio(
		computeSum(requestsWithRate.map(request => request.expected_cached_tokens)),
		computeSum(requestsWithRate.map(request => request.prompt_tokens)),
	);
}

/** Number of additional samples searched for a server whose counters lag. */
const maxLagSamples = 50;

/** A server's counters may differ from the `usage` in its responses by about `ratio` plus `tokens`. */
const counterTolerance = {ratio: 0.02, tokens: 64};

const addTolerance = (tokens: number) => tokens * (1 + counterTolerance.ratio) + counterTolerance.tokens;

/** Returns the cache lookups in the shortest sample interval that contains the lookup of `request`. */
function findRequestLookups(
	request: RequestRecord,
	samples: readonly ServerSample[],
	isSequential: boolean,
): CacheLookupDelta | null {
	const {sent_s, ttft_s, e2e_s, prompt_tokens} = request;
	const startIndex = findPartitionPoint(samples, sample => sample.t_s > sent_s) - 1;
	const before = samples[startIndex];
	const counted_s = sent_s + ((isSequential ? e2e_s : (ttft_s ?? e2e_s)) ?? 0);
	const minEndIndex = findPartitionPoint(samples, sample => sample.asked_s >= counted_s);
	for (let index = startIndex + 1; before && index < Math.min(samples.length, minEndIndex + maxLagSamples); index++) {
		const after = samples[index] as ServerSample;
		const previous = samples[index - 1] as ServerSample;
		if (
			(after.hit_tokens_total ?? 0) < (previous.hit_tokens_total ?? 0) ||
			computePromptTokenDelta(previous, after) === null
		)
			break;
		const lookupDelta = index >= minEndIndex ? computeCacheLookups(before, after) : null;
		if (lookupDelta && lookupDelta.tokens >= (prompt_tokens ?? 0) * (1 - counterTolerance.ratio)) return lookupDelta;
	}
	return null;
}

/** Token count assumed for a failed request of unknown size. */
const unknownRequestTokens = 4096;

/** Whether the server processed more load during a level than the level sent. */
function hasOtherTraffic({requests, samples, plan, status}: LevelLog): boolean {
	// Gauges can hold the previous level's values until the server's next update.
	const firstEnd_s = (requests[0]?.sent_s ?? Number.POSITIVE_INFINITY) + (requests[0]?.e2e_s ?? 0);
	const settledSamples = samples.filter(sample => sample.asked_s > firstEnd_s);
	const excessLoadSamples = settledSamples.filter(
		({running, waiting}) => (running ?? 0) + (waiting ?? 0) > plan.concurrency,
	);
	if (excessLoadSamples.length >= 3 && excessLoadSamples.length > settledSamples.length / 2) return true;

	const firstSample = samples[0];
	const lastSample = samples.at(-1);
	if (!firstSample || !lastSample || status !== 'done' || requests.some(request => request.estimated)) return false;
	const exceedsOwnTokens = (observedTokens: number | null, requestTokens: (number | null)[], plannedTokens: number) =>
		(observedTokens ?? 0) >
		addTolerance(Math.max(plannedTokens, computeSum(requestTokens.map(tokens => tokens ?? unknownRequestTokens)) ?? 0));
	const promptTokenCounts = requests.map(request => request.prompt_tokens ?? request.target_prompt_tokens);
	const outputTokenCounts = requests.map(request => request.output_tokens ?? request.target_output_tokens);
	return (
		exceedsOwnTokens(computePromptTokenDelta(firstSample, lastSample), promptTokenCounts, plan.prompt_tokens) ||
		exceedsOwnTokens(computeCounterDelta(firstSample, lastSample, 'output_tokens_total'), outputTokenCounts, 0) ||
		// At concurrency 1 a request never queues, so it is looked up once.
		(plan.concurrency === 1 &&
			exceedsOwnTokens(
				computeCounterDelta(firstSample, lastSample, 'queried_tokens_total'),
				promptTokenCounts,
				plan.prompt_tokens,
			))
	);
}

function computeLevelHitRateFromCounters({requests, samples, status}: LevelLog): HitRate | null {
	const firstSample = samples[0];
	const lastSample = samples.at(-1);
	if (!firstSample || !lastSample || status !== 'done' || !requests.every(isSucceeded)) return null;
	if (samples.some((sample, index) => index > 0 && hasCounterReset(samples[index - 1] as ServerSample, sample)))
		return null;
	const lookupDelta = computeCacheLookups(firstSample, lastSample);
	if (
		!lookupDelta ||
		!matchesPromptTokens(lookupDelta, computeSum(requests.map(request => request.prompt_tokens)) ?? 0)
	)
		return null;
	return {rate: lookupDelta.cachedTokens / lookupDelta.tokens, source: 'metrics', approximate: false};
}

const computeHitRateCoverage = (requests: RequestRecord[]) =>
	computeRatio(
		computeSum(requests.map(request => (request.hit_rate === null ? 0 : request.prompt_tokens))),
		computeSum(requests.map(request => request.prompt_tokens)),
	) ?? 0;

/** Requests with a known hit rate represent their level only if they cover this fraction of its prompt tokens. */
const minHitRateCoverage = 0.9;

type CacheHitFields = Pick<RequestRecord, 'cached_tokens' | 'hit_rate' | 'hit_source' | 'hit_approximate'>;

/** A running level is recomputed for every frame; copying all its requests each time would fill the heap. */
const requestCopyCache = new WeakMap<RequestRecord, RequestRecord>();

function copyWithHitFields(request: RequestRecord, hitFields: CacheHitFields): RequestRecord {
	const cachedCopy = requestCopyCache.get(request);
	if (
		cachedCopy &&
		(Object.keys(hitFields) as (keyof CacheHitFields)[]).every(key => cachedCopy[key] === hitFields[key])
	)
		return cachedCopy;
	const copy = {...request, ...hitFields};
	requestCopyCache.set(request, copy);
	return copy;
}

const withCachedTokens = (
	request: RequestRecord,
	cached_tokens: number,
	hit_source: 'usage' | 'metrics',
): RequestRecord =>
	copyWithHitFields(request, {
		cached_tokens,
		hit_rate: computeRatio(cached_tokens, request.prompt_tokens),
		hit_source,
		hit_approximate: request.hit_approximate,
	});

/** How the API of `requests` reports cached tokens. `server.cached_reporting` applies only to Chat Completions. */
export function getCacheReportingMode(requests: readonly RequestRecord[], server: Server): Server['cached_reporting'] {
	if ((requests[0]?.api ?? 'chat') === 'chat') return server.cached_reporting;
	return requests.some(request => request.hit_source === 'usage') ? 'always' : null;
}

/** Assigns each request a hit rate from its `usage`, or from the server's counters if there is no other traffic. */
export function attributeCacheHits(log: LevelLog, server: Server) {
	const cached_reporting = getCacheReportingMode(log.requests, server);
	let otherTraffic = hasOtherTraffic(log);
	if (cached_reporting !== null) {
		const isUnreportedMiss = (request: RequestRecord) =>
			cached_reporting === 'hits_only' && isSucceeded(request) && !request.estimated && request.cached_tokens === null;
		const requests = log.requests.map(request =>
			isUnreportedMiss(request) ? withCachedTokens(request, 0, 'usage') : request,
		);
		// Behind a router, only some workers may report cached tokens.
		const hits = computeHitRateCoverage(requests) < minHitRateCoverage ? unknownRate : computeHitRate(requests);
		return {requests, otherTraffic, recounted: false, hits};
	}

	if (!hasMetricsForAllReplicas(server))
		return {requests: log.requests, otherTraffic, recounted: false, hits: computeHitRate(log.requests)};

	const isSequential = log.plan.concurrency === 1;
	const maxPromptTokens = computeMax(log.requests.map(request => request.prompt_tokens)) ?? 0;
	let recounted = false;
	const requests = log.requests.map(request => {
		const canUseCounters =
			isSucceeded(request) && request.hit_rate === null && !log.plan.back_to_back && (isSequential || !otherTraffic);
		const lookupDelta = canUseCounters ? findRequestLookups(request, log.samples, isSequential) : null;
		if (!lookupDelta) return request;
		if (matchesPromptTokens(lookupDelta, request.prompt_tokens ?? 0)) {
			return withCachedTokens(request, Math.min(lookupDelta.cachedTokens, request.prompt_tokens ?? 0), 'metrics');
		}
		if (isSequential && !request.estimated) {
			otherTraffic ||= lookupDelta.tokens > addTolerance(request.prompt_tokens ?? 0);
			return request;
		}
		// Zero cached tokens is valid regardless of repeated lookups.
		if (lookupDelta.cachedTokens > 0 && lookupDelta.excessTokens > maxPromptTokens * log.plan.concurrency * 1.5) {
			recounted = true;
			return request;
		}
		const hit_rate = lookupDelta.cachedTokens / lookupDelta.tokens;
		return copyWithHitFields(request, {
			cached_tokens: request.cached_tokens,
			hit_rate,
			hit_source: 'metrics',
			hit_approximate: true,
		});
	});
	// The counters lag behind a running level's latest requests.
	const hasGaps = (recounted || log.status === 'done') && computeHitRateCoverage(requests) < minHitRateCoverage;
	const exactHitRate = otherTraffic ? null : computeLevelHitRateFromCounters(log);
	const hits = exactHitRate ?? (otherTraffic || hasGaps ? unknownRate : computeHitRate(requests));
	return {requests, otherTraffic, recounted: recounted && !exactHitRate, hits};
}

import {computeMax, computeRatio, computeSum} from '../../base/statistics.ts';
import type {WatchInterval, WatchPeriod} from '../../schema/watch.ts';
import {hasRepeatedLookups} from '../../server/analysis/counters.ts';
import {computePercentileBounds, type HistogramBucket, sumBucketCounts} from './buckets.ts';
import type {MetricsInterval} from './metrics-interval.ts';

/** The relative difference allowed between the request time that the counters and the gauges account for. */
const tolerance = 0.2;

/** With this many completions per request that crosses a boundary of the span, those requests are negligible. */
const minCompletionsPerBoundaryRequest = 30;

/** Whether the tokens of the requests that completed during `span` approximate the tokens generated during it. */
function isDeferredCountAccurate(span: MetricsInterval): boolean {
	const boundaryRequestCount = Math.max(span.runningAtStart, span.runningAtEnd);
	const completionCount = Math.max(span.requests ?? 0, span.deferredIncrements ?? 0);
	if (completionCount >= boundaryRequestCount * minCompletionsPerBoundaryRequest) return true;
	const decodeSeconds = computeRatio(span.output, computeRatio(span.decoded, span.decode_s));
	if (!decodeSeconds || !span.running_s) return false;
	const prefillSeconds = span.timedPrefill_s ?? span.ttft_s ?? 0;
	return (
		decodeSeconds <= span.running_s * (1 + tolerance) &&
		decodeSeconds + prefillSeconds >= span.running_s * (1 - tolerance)
	);
}

/**
 * Output tokens per second over all streams. Most engines count a request's tokens only when it completes, so requests that
 * cross a boundary of the span distort the count. The rate is null where that distortion may be large.
 */
const computeOutputRate = (span: MetricsInterval): number | null =>
	span.deferredIncrements === null || isDeferredCountAccurate(span) ? computeRatio(span.output, span.seconds) : null;

/** With fewer samples, the p95 equals the maximum. */
export const minSamplesForP95 = 20;

/**
 * A histogram that misses more than this fraction of its requests, as when its bounds keep changing, yields no
 * percentile.
 */
const maxUncountedRatio = 0.1;

/** Only a request that waits for KV cache space can be looked up twice. */
export const hasRecountedLookups = ({lookups, prompt, waited}: MetricsInterval): boolean =>
	Boolean(waited) && hasRepeatedLookups(lookups, prompt);

export const computeActivityMetrics = (interval: MetricsInterval) => ({
	requests: interval.requests,
	ttft_mean_s: computeRatio(interval.ttft_s, interval.requests),
	decode_tok_s: computeRatio(interval.decoded, interval.decode_s),
	output_tok_s: computeOutputRate(interval),
	prompt_tokens: interval.prompt,
	prefix_cache_hit_rate: hasRecountedLookups(interval) ? null : computeRatio(interval.hits, interval.lookups),
	preemptions: interval.preemptions,
});

/** An agent's turn adds, on average, at most `tokens` or `ratio` of the context, whichever is larger. */
const maxContextGrowth = {tokens: 4000, ratio: 0.1};

/** The lowest hit rate of agents whose prompts average `promptTokens` and never miss the cache. */
export const computeMinAgentHitRate = (promptTokens: number): number =>
	1 - Math.max(maxContextGrowth.ratio, maxContextGrowth.tokens / promptTokens);

export const computeGaugeMeans = ({running_s, waiting_s, kvUsage_s, gauged_s}: MetricsInterval) => ({
	running: computeRatio(running_s, gauged_s),
	waiting: computeRatio(waiting_s, gauged_s),
	kv_usage: computeRatio(kvUsage_s, gauged_s),
});

export const toWatchInterval = (interval: MetricsInterval): WatchInterval => ({
	t_s: interval.t_s,
	from_s: interval.from_s,
	...computeActivityMetrics(interval),
	...computeGaugeMeans(interval),
	lookup_tokens: interval.lookups,
	decode_s: interval.decode_s,
});

export const getTtftBuckets = ({ttftBuckets, requests}: MetricsInterval): HistogramBucket[] =>
	sumBucketCounts(ttftBuckets) >= (requests ?? 0) * (1 - maxUncountedRatio) ? ttftBuckets : [];

const computeP95Bounds = (buckets: HistogramBucket[]) =>
	sumBucketCounts(buckets) >= minSamplesForP95 ? computePercentileBounds(buckets, 0.95) : null;

function computeTimeSplit({
	timed,
	timedQueue_s,
	timedPrefill_s,
	timedDecode_s,
	waiting_s,
}: MetricsInterval): WatchPeriod['time_split'] {
	// The integral of the waiting-request gauge over time equals the total queueing time.
	const queue_s = timedQueue_s ?? waiting_s;
	if (queue_s === null || timedPrefill_s === null || timedDecode_s === null) return null;
	if (timed === 0 || timedPrefill_s + timedDecode_s === 0) return null;
	const phaseDurations = {queue_s, prefill_s: timedPrefill_s, decode_s: timedDecode_s};
	return {...phaseDurations, requests: timed, queue_estimated: timedQueue_s === null};
}

/** Responses that began with a 2xx status. */
export const countAcceptedResponses = ({responses, rejected, httpErrors}: MetricsInterval): number =>
	(responses ?? 0) - (rejected ?? 0) - (httpErrors ?? 0);

export function countOutcomes(interval: MetricsInterval): NonNullable<WatchPeriod['outcomes']> {
	const {responses, rejected, httpErrors, engineErrors, stopped, reachedLimit, aborted, repetitive} = interval;
	const completed = computeSum([stopped, reachedLimit]);
	// vLLM does not count every disconnect as an abort, but it counts the HTTP response.
	const unfinished = countAcceptedResponses(interval) - (computeSum([completed, engineErrors, repetitive]) ?? 0);
	return {
		responses,
		rejected,
		// An engine error gives HTTP 500 only if the response is not streamed, so the two counts can overlap.
		failed: computeMax([httpErrors, engineErrors]),
		completed,
		cancelled: aborted === null ? null : Math.max(aborted, unfinished),
		// Every other response has a decode step.
		empty:
			stopped === null || interval.decoded === null
				? null
				: Math.max(0, Math.min(stopped, interval.requests ?? 0) - interval.decoded),
		repetitive,
	};
}

export const toWatchPeriod = (interval: MetricsInterval, coverage: number | null): WatchPeriod => ({
	coverage,
	outcomes: countOutcomes(interval),
	full_prefills: interval.fullPrefills,
	slow_decode_ratio: computeRatio(
		interval.possibleExcess_s && Math.max(0, interval.possibleExcess_s),
		interval.decode_s,
	),
	reported_hit_tokens: interval.reportedHits,
	...computeActivityMetrics(interval),
	...computeGaugeMeans(interval),
	ttft_p50: computePercentileBounds(getTtftBuckets(interval), 0.5),
	ttft_p95: computeP95Bounds(getTtftBuckets(interval)),
	token_gap_p50: computePercentileBounds(interval.itlBuckets, 0.5),
	token_gap_p95: computeP95Bounds(interval.itlBuckets),
	time_split: computeTimeSplit(interval),
});

import {kvCacheThresholds} from '../../schema/kv-cache-thresholds.ts';
import type {Histogram, SampleDetail, ServerSample} from '../../schema/telemetry.ts';
import {computeCacheLookups, computeCounterDelta} from '../../server/analysis/counters.ts';
import {addBuckets, diffHistograms, type HistogramBucket} from './buckets.ts';

const emptySums = {
	/** Duration covered by the counter deltas. */
	seconds: null,
	requests: null,
	ttft_s: null,
	decode_s: null,
	decoded: null,
	output: null,
	/** The scrapes at which `output` increased. Null where the server counts tokens as it generates them. */
	deferredIncrements: null,
	prompt: null,
	hits: null,
	lookups: null,
	preemptions: null,
	evicted: null,
	/** Number of requests covered by the next three durations. */
	timed: null,
	timedQueue_s: null,
	timedPrefill_s: null,
	timedDecode_s: null,
	/** Duration covered by the gauges. Each of the next three fields is its gauge integrated over that duration. */
	gauged_s: null,
	running_s: null,
	waiting_s: null,
	kvUsage_s: null,
	/** Duration for which at least one request was waiting. */
	queued_s: null,
	/** Number of sample intervals with a request at either end that may have been waiting for KV cache space. */
	waited: null,
	responses: null,
	rejected: null,
	httpErrors: null,
	engineErrors: null,
	stopped: null,
	reachedLimit: null,
	aborted: null,
	repetitive: null,
	/** The increase of the hit counter, even if it exceeds the lookups. */
	reportedHits: null,
	/** Duration in which the engine's counters show no work. */
	inactive_s: null,
	/** Duration in which the server held a request, minus the work that its counters show. Null if it held none. */
	stalled_s: null,
	// `TrafficBaseline` sets the remaining fields.
	fullPrefills: null,
	/** Decode time in excess of the earlier speed, if the load can explain none of it, or may explain some. */
	certainExcess_s: null,
	possibleExcess_s: null,
};
type SumField = keyof typeof emptySums;
const sumFields = Object.keys(emptySums) as SumField[];

/** Server metrics over a time range. Intervals are additive, so a long watch can merge them to bound its size. */
export type MetricsInterval = Record<SumField, number | null> & {
	from_s: number;
	t_s: number;
	peakWaiting: number;
	runningAtStart: number;
	runningAtEnd: number;
	ttftBuckets: HistogramBucket[];
	itlBuckets: HistogramBucket[];
};

const emptyInterval: MetricsInterval = {
	from_s: 0,
	t_s: 0,
	peakWaiting: 0,
	runningAtStart: 0,
	runningAtEnd: 0,
	ttftBuckets: [],
	itlBuckets: [],
	...emptySums,
};

const createEmptyInterval = (from_s: number, t_s: number): MetricsInterval => ({
	...emptyInterval,
	from_s,
	t_s,
	ttftBuckets: [],
	itlBuckets: [],
});

/** Creates an interval from the gauges of one sample, assumed constant since `from_s`. */
export function createGaugeInterval(from_s: number, {t_s, running, waiting, kv_usage}: ServerSample): MetricsInterval {
	const interval = createEmptyInterval(from_s, t_s);
	const duration_s = t_s - from_s;
	const integrateGauge = (gauge: number | null) => (gauge === null ? null : gauge * duration_s);
	interval.gauged_s = duration_s;
	interval.running_s = integrateGauge(running);
	interval.waiting_s = integrateGauge(waiting);
	interval.kvUsage_s = integrateGauge(kv_usage);
	interval.queued_s = integrateGauge(waiting === null ? null : Math.sign(waiting));
	interval.peakWaiting = waiting ?? 0;
	interval.runningAtStart = interval.runningAtEnd = running ?? 0;
	return interval;
}

const canBeWaitingForKvCache = ({waiting, kv_usage}: ServerSample) =>
	Boolean(waiting) && (kv_usage ?? 1) >= kvCacheThresholds.waitingForSpace;

const countHeldRequests = ({running, waiting}: ServerSample) => (running ?? 0) + (waiting ?? 0);

/** Sets `inactive_s` and `stalled_s`, unless the engine counts its work only when a request ends. */
function addProgress(interval: MetricsInterval, before: ServerSample, after: ServerSample): void {
	const {detail} = after;
	if (!detail?.token_gap && typeof detail?.engine_steps !== 'number') return;
	const duration_s = after.t_s - before.t_s;
	const hasTokens = Boolean(interval.decoded || interval.requests || interval.output);
	// Each chunk of a long prefill allocates KV cache blocks.
	const hasSteps = before.kv_usage !== after.kv_usage || before.detail?.engine_steps !== detail.engine_steps;
	interval.inactive_s = hasTokens || hasSteps ? 0 : duration_s;
	if (countHeldRequests(before) === 0 || countHeldRequests(after) === 0) return;
	const work_s = (interval.ttft_s ?? 0) + (interval.decode_s ?? 0);
	interval.stalled_s = hasTokens && detail.token_gap ? duration_s - work_s : interval.inactive_s;
}

type DetailCounter = Exclude<keyof SampleDetail, 'ttft' | 'token_gap'>;

/** Both samples must come from the same server process. */
export function computeIntervalBetween(before: ServerSample, after: ServerSample): MetricsInterval {
	function computeDetailDelta(key: DetailCounter, initialValue: 0 | null = null) {
		const from = before.detail?.[key] ?? initialValue;
		const to = after.detail?.[key] ?? null;
		return from === null || to === null || to < from ? null : to - from;
	}

	function diffBuckets(key: 'ttft' | 'token_gap', previousCount: number | null): HistogramBucket[] {
		const histogram = after.detail?.[key];
		// SGLang omits a histogram from its metrics until the first observation.
		const emptyHistogram: Histogram | null = histogram && previousCount === 0 ? {...histogram, counts: []} : null;
		return diffHistograms(before.detail?.[key] ?? emptyHistogram, histogram);
	}

	const lookupDelta = computeCacheLookups(before, after);
	const interval = createGaugeInterval(before.t_s, after);
	interval.seconds = after.t_s - before.t_s;
	interval.waited = Number([before, after].some(canBeWaitingForKvCache));
	interval.requests = computeCounterDelta(before, after, 'ttft_count_total');
	interval.ttft_s = computeCounterDelta(before, after, 'ttft_s_total');
	interval.decode_s = computeCounterDelta(before, after, 'decode_s_total');
	interval.decoded = computeCounterDelta(before, after, 'decode_tokens_total');
	interval.output = computeCounterDelta(before, after, 'output_tokens_total');
	interval.runningAtStart = before.running ?? 0;
	interval.deferredIncrements = after.detail?.deferred_output_tokens == null ? null : Math.sign(interval.output ?? 0);
	interval.prompt = computeCounterDelta(before, after, 'prompt_tokens_total');
	interval.preemptions = computeCounterDelta(before, after, 'preemptions_total');
	interval.hits = lookupDelta?.cachedTokens ?? null;
	interval.lookups = lookupDelta?.tokens ?? null;
	interval.evicted = computeDetailDelta('evicted_tokens');
	interval.ttftBuckets = diffBuckets('ttft', before.ttft_count_total);
	interval.itlBuckets = diffBuckets('token_gap', before.decode_tokens_total);
	// An HTTP counter has no series until its first response.
	interval.responses = computeDetailDelta('http_responses', 0);
	interval.rejected = computeDetailDelta('http_4xx', 0);
	interval.httpErrors = computeDetailDelta('http_5xx', 0);
	interval.engineErrors = computeDetailDelta('finished_error');
	interval.stopped = computeDetailDelta('finished_stop');
	interval.reachedLimit = computeDetailDelta('finished_length');
	interval.aborted = computeDetailDelta('finished_abort');
	interval.repetitive = computeDetailDelta('finished_repetition');
	interval.reportedHits = computeCounterDelta(before, after, 'hit_tokens_total');
	addProgress(interval, before, after);
	// A request that never ran can add a negative duration to one sum and the engine's entire uptime to another.
	const phases = ['queue_s', 'prefill_s', 'decode_s'] as const;
	if (phases.some(key => (after.detail?.[key] ?? 0) < (before.detail?.[key] ?? 0))) return interval;
	interval.timed = computeDetailDelta('timed_requests');
	interval.timedQueue_s = computeDetailDelta('queue_s');
	interval.timedPrefill_s = computeDetailDelta('prefill_s');
	interval.timedDecode_s = computeDetailDelta('decode_s');
	return interval;
}

/** Adds a later interval to `total` in place. */
export function addInterval(total: MetricsInterval, interval: MetricsInterval): void {
	if (total.seconds === null) total.runningAtStart = interval.runningAtStart;
	total.runningAtEnd = interval.runningAtEnd;
	for (const key of sumFields) {
		const value = interval[key];
		if (value !== null) total[key] = (total[key] ?? 0) + value;
	}
	total.t_s = interval.t_s;
	total.peakWaiting = Math.max(total.peakWaiting, interval.peakWaiting);
	addBuckets(total.ttftBuckets, interval.ttftBuckets);
	addBuckets(total.itlBuckets, interval.itlBuckets);
}

export function mergeIntervals(intervals: MetricsInterval[]): MetricsInterval {
	const total = createEmptyInterval(intervals[0]?.from_s ?? 0, 0);
	for (const interval of intervals) addInterval(total, interval);
	return total;
}

import {formatCount, formatDuration, formatPercent, formatPlural, formatTokenRate} from '../../base/format.ts';
import {computeMax, computeMin} from '../../base/statistics.ts';
import type {RequirementKey} from '../../schema/requirements.ts';
import {explainUnavailableMetrics, recountedHitsMessage} from '../result/aggregator.ts';
import {computePercentileBounds, countAboveLimit, type HistogramBucket, sumBucketCounts} from '../result/buckets.ts';
import {formatBucketBounds} from '../result/format.ts';
import {
	computeActivityMetrics,
	getTtftBuckets,
	hasRecountedLookups,
	minSamplesForP95,
} from '../result/interval-metrics.ts';
import {type MetricsInterval, mergeIntervals} from '../result/metrics-interval.ts';
import {type DetectionContext, findWorstTimeRange, type TimeRange} from './event-debouncer.ts';

/** `pending` means that there is too little traffic to evaluate the requirement. */
export type RequirementResult =
	| {status: 'met' | 'pending'}
	| {status: 'missed'; timeRange: TimeRange; severityScore: number; observation: string}
	| {status: 'unmeasured'; reason: string; advice: string};

/** If `isFinal` is true, no more traffic will arrive, so any sample size is sufficient. */
type RequirementInput = {context: DetectionContext; intervals: MetricsInterval[]; limit: number; isFinal: boolean};

/** As in `turnscope check`, a latency SLO must hold for 95% of the requests. */
const allowedViolationRatio = 0.05;

/** Minimum traffic needed to evaluate a rate. */
const minSampleSize = {requests: 5, lookupTokens: 10_000, decode_s: 5};

const createUnmeasuredResult = (reason: string, advice = ''): RequirementResult => ({
	status: 'unmeasured',
	reason,
	advice,
});

const getUnavailableReasons = ({timeline, server, advice}: DetectionContext) =>
	explainUnavailableMetrics(timeline.latest, server, advice);

type LatencyHistogramSpec = {
	key: string;
	getBuckets(interval: MetricsInterval): HistogramBucket[];
	requests: number;
	describeViolation(violationCount: number): string;
};

/** Evaluates a latency SLO from a histogram, without interpolating within a bucket. */
function evaluateHistogram(
	{intervals, limit, isFinal}: RequirementInput,
	{key, getBuckets, requests, describeViolation}: LatencyHistogramSpec,
): RequirementResult {
	const buckets = getBuckets(mergeIntervals(intervals));
	const {certain, uncertain} = countAboveLimit(buckets, limit);
	const allowedViolations = requests * allowedViolationRatio;
	if (certain + uncertain <= allowedViolations) return {status: 'met'};
	// One slow request in a small sample, such as an agent's first, may still end up below 5% of the total.
	const isInconclusive = (violationCount: number) => violationCount === 1 && requests < minSamplesForP95 && !isFinal;
	if (certain > allowedViolations && !isInconclusive(certain)) {
		const getExcess = (interval: MetricsInterval) =>
			countAboveLimit(getBuckets(interval), limit).certain - (interval.requests ?? 0) * allowedViolationRatio;
		const severityScore = computePercentileBounds(buckets, 1 - allowedViolationRatio)?.above_s ?? 0;
		return {
			status: 'missed',
			timeRange: findWorstTimeRange(intervals, getExcess),
			severityScore,
			observation: describeViolation(certain),
		};
	}
	if (isInconclusive(certain + uncertain)) return {status: 'pending'};
	const straddlingBuckets = buckets.filter(({above_s, upTo_s}) => above_s < limit && upTo_s > limit);
	const bounds = [
		computeMin(straddlingBuckets.map(({above_s}) => above_s)),
		computeMax(straddlingBuckets.map(({upTo_s}) => upTo_s)),
	];
	const suggestedLimits = bounds.filter(bound => bound && Number.isFinite(bound)).map(bound => `${key}=${bound}`);
	return createUnmeasuredResult(
		`The server's histogram has no bound at ${formatDuration(limit)}, and too many values are in the bucket around it.`,
		`Require a bound of that bucket: ${suggestedLimits.join(' or ')}.`,
	);
}

function evaluateTtft(input: RequirementInput): RequirementResult {
	const reason = getUnavailableReasons(input.context).ttft;
	if (reason) return createUnmeasuredResult(reason);
	const total = mergeIntervals(input.intervals);
	if (!total.requests) return {status: 'pending'};
	const buckets = getTtftBuckets(total);
	if (buckets.length === 0)
		return createUnmeasuredResult("The server's metrics have no histogram of TTFT that can be used.");
	return evaluateHistogram(input, {
		key: 'ttft_s',
		getBuckets: interval => interval.ttftBuckets,
		requests: sumBucketCounts(buckets),
		describeViolation: () =>
			`TTFT p95 reached ${formatBucketBounds(computePercentileBounds(buckets, 1 - allowedViolationRatio))}`,
	});
}

function evaluateStalls(input: RequirementInput): RequirementResult {
	const {latest} = input.context.timeline;
	const total = mergeIntervals(input.intervals);
	const isHistogramMissing = total.decoded ? total.itlBuckets.length === 0 : latest?.detail?.token_gap === undefined;
	if (isHistogramMissing) return createUnmeasuredResult("The server's metrics have no histogram of ITL.");
	if (!total.decoded) return {status: 'pending'};
	return evaluateHistogram(input, {
		key: 'stall_s',
		getBuckets: interval => interval.itlBuckets,
		requests: Math.max(1, total.requests ?? 0),
		describeViolation: violationCount =>
			`Responses stalled ${formatPlural(violationCount, 'time')}, for up to ${formatBucketBounds(computePercentileBounds(total.itlBuckets, 1))}`,
	});
}

function evaluateDecodeRate({context, intervals, limit, isFinal}: RequirementInput): RequirementResult {
	const reason = getUnavailableReasons(context).decode;
	if (reason) return createUnmeasuredResult(reason);
	const total = mergeIntervals(intervals);
	const {decode_tok_s} = computeActivityMetrics(total);
	if (decode_tok_s === null) return {status: 'pending'};
	if (decode_tok_s >= limit) return {status: 'met'};
	if (!isFinal && (total.decode_s ?? 0) < minSampleSize.decode_s) return {status: 'pending'};
	const timeRange = findWorstTimeRange(
		intervals,
		interval => limit * (interval.decode_s ?? 0) - (interval.decoded ?? 0),
	);
	return {
		status: 'missed',
		timeRange,
		severityScore: -decode_tok_s,
		observation: `Decode fell to ${formatTokenRate(decode_tok_s)}`,
	};
}

function evaluateHitRate({context, intervals, limit, isFinal}: RequirementInput): RequirementResult {
	if (limit === 0) return {status: 'met'};
	const total = mergeIntervals(intervals);
	const reason = hasRecountedLookups(total) ? recountedHitsMessage : getUnavailableReasons(context).hits;
	if (reason) return createUnmeasuredResult(reason);
	const hitRate = computeActivityMetrics(total).prefix_cache_hit_rate;
	if (hitRate === null) return {status: 'pending'};
	if (hitRate >= limit) return {status: 'met'};
	const hasEnoughTraffic =
		total.requests === null
			? (total.lookups ?? 0) >= minSampleSize.lookupTokens
			: total.requests >= minSampleSize.requests;
	if (!isFinal && !hasEnoughTraffic) return {status: 'pending'};
	const timeRange = findWorstTimeRange(intervals, interval => limit * (interval.lookups ?? 0) - (interval.hits ?? 0));
	// After rounding, the hit rate could display as equal to the limit.
	const hitRateText =
		formatPercent(hitRate) === formatPercent(limit) ? `just under ${formatPercent(limit)}` : formatPercent(hitRate);
	return {status: 'missed', timeRange, severityScore: -hitRate, observation: `Cache hits fell to ${hitRateText}`};
}

const createSizeEvaluator =
	(key: 'window' | 'pool_tokens', name: string) =>
	({context: {server, now_s}, limit}: RequirementInput): RequirementResult => {
		const size = server[key];
		if (size === null) return createUnmeasuredResult(`The server does not state its ${name}.`);
		if (size >= limit) return {status: 'met'};
		const timeRange = {from_s: now_s, to_s: now_s};
		return {
			status: 'missed',
			timeRange,
			severityScore: -size,
			observation: `The ${name} is ${formatCount(size)} tokens`,
		};
	};

export const requirementEvaluators: Record<RequirementKey, (input: RequirementInput) => RequirementResult> = {
	ttft_s: evaluateTtft,
	stall_s: evaluateStalls,
	decode_tok_s: evaluateDecodeRate,
	hit_rate: evaluateHitRate,
	window: createSizeEvaluator('window', 'context length'),
	pool_tokens: createSizeEvaluator('pool_tokens', 'KV cache'),
};

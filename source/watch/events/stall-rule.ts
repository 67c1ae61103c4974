import {formatPlural} from '../../base/format.ts';
import {clampToRange} from '../../base/statistics.ts';
import {computePercentileBounds} from '../result/buckets.ts';
import {countAcceptedResponses} from '../result/interval-metrics.ts';
import {type MetricsInterval, mergeIntervals} from '../result/metrics-interval.ts';
import type {MetricsTimeline} from '../result/timeline.ts';
import type {DetectionRule} from './rule.ts';

/**
 * A stall must last twice the TTFT p95, within these bounds. SGLang updates its gauges only every 30 s while idle, so
 * it has a higher minimum.
 */
const stallThresholds_s = {min: 10, minForStaleGauges: 45, max: 120};

/** One client that cancels a request during its prefill is no evidence of a stall. */
const minAbandonedRequests = 2;

/** Returns the intervals at the end of `intervals` that all satisfy `predicate`. */
const takeLastWhile = (intervals: MetricsInterval[], predicate: (interval: MetricsInterval) => boolean) =>
	intervals.slice(intervals.findLastIndex(interval => !predicate(interval)) + 1);

function computeStallThreshold({total, latest}: MetricsTimeline): number {
	const hasStaleGauges = total.deferredIncrements !== null && latest?.detail?.token_gap;
	const min_s = hasStaleGauges ? stallThresholds_s.minForStaleGauges : stallThresholds_s.min;
	return clampToRange(
		2 * (computePercentileBounds(total.ttftBuckets, 0.95)?.above_s ?? 0),
		min_s,
		stallThresholds_s.max,
	);
}

/** Finds the time range up to now in which the server held a request for the longest without working on it. */
function findHeldRequestStall({intervals, latest}: MetricsTimeline, threshold_s: number) {
	let stalled_s = 0;
	let longest = {from_s: 0, stalled_s: 0};
	for (const interval of takeLastWhile(intervals, candidate => candidate.stalled_s !== null).toReversed()) {
		stalled_s += interval.stalled_s ?? 0;
		if (stalled_s < -threshold_s) break;
		if (stalled_s > longest.stalled_s + 1e-6) longest = {from_s: interval.from_s, stalled_s};
	}
	if (longest.stalled_s < threshold_s || !intervals.at(-1)?.inactive_s) return null;
	const heldText = formatPlural((latest?.running ?? 0) + (latest?.waiting ?? 0), 'request');
	return {from_s: longest.from_s, message: `The server held ${heldText} without generating a token.`};
}

/** An engine that freezes while idle keeps gauges of zero, but its HTTP server counts the requests that time out. */
function findAbandonedRequestStall({intervals}: MetricsTimeline, now_s: number) {
	// The first inactive interval can count the responses whose last token was in the previous one.
	const [, ...inactiveIntervals] = takeLastWhile(
		intervals,
		interval =>
			interval.inactive_s === interval.seconds &&
			interval.inactive_s !== null &&
			now_s - interval.t_s < stallThresholds_s.max,
	);
	const abandonedIntervals = inactiveIntervals.filter(countAcceptedResponses);
	const total = mergeIntervals(abandonedIntervals);
	const count = countAcceptedResponses(total);
	if (count < minAbandonedRequests) return null;
	return {from_s: total.from_s, message: `${formatPlural(count, 'request')} ended while the engine did no work.`};
}

/** Whether the engine did no work for the minimum duration of a stall. */
export function containsStall(intervals: MetricsInterval[]): boolean {
	let inactive_s = 0;
	return intervals.some(interval => {
		inactive_s = interval.inactive_s && interval.stalled_s ? inactive_s + interval.inactive_s : 0;
		return inactive_s >= stallThresholds_s.min;
	});
}

export const stallRule: DetectionRule = {
	code: 'server_stalled',
	onset_s: 0,
	detect({timeline, now_s}) {
		// An outage has its own event.
		if (!timeline.latest || now_s - timeline.latest.t_s > stallThresholds_s.min) return null;
		const stall =
			findHeldRequestStall(timeline, computeStallThreshold(timeline)) ?? findAbandonedRequestStall(timeline, now_s);
		return stall && {...stall, to_s: timeline.latest.t_s, advice: "The engine may be hung: see the server's log."};
	},
};

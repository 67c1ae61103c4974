import {formatDuration, formatTokenRate} from '../../base/format.ts';
import {computeRatio} from '../../base/statistics.ts';
import {computeActivityMetrics} from '../result/interval-metrics.ts';
import {type MetricsInterval, mergeIntervals} from '../result/metrics-interval.ts';
import {findWorstTimeRange, getRecentIntervals} from './event-debouncer.ts';
import {type DetectionRule, mergeEventIntervals} from './rule.ts';

/** Fraction of the decode time in the last `window_s` that is in excess, to start or to sustain the event. */
const slowdownThresholds = {window_s: 30, startRatio: 0.5, sustainRatio: 0.3, minExcess_s: 5, minIntervals: 3};

/** The mean TTFT must reach `factor` times the expected one and exceed it by `minExcess_s`. */
const ttftThresholds = {factor: 3, minExcess_s: 0.5, minRequests: 10};

const slowdownAdvice = 'Concurrency does not explain it. Look for throttling, another process or much longer contexts.';

export const decodeSlowdownRule: DetectionRule = {
	code: 'server_slowdown',
	onset_s: 0,
	detect(context, began_s) {
		const {window_s, startRatio, sustainRatio, minExcess_s, minIntervals} = slowdownThresholds;
		const intervals = context.timeline.getIntervalsSince(context.now_s - window_s);
		const getExcess = (interval: MetricsInterval) => interval.certainExcess_s ?? 0;
		const recentTotal = mergeIntervals(intervals);
		const minRatio = began_s === null ? startRatio : sustainRatio;
		if (getExcess(recentTotal) < Math.max(minExcess_s, minRatio * (recentTotal.decode_s ?? 0))) return null;
		if (intervals.filter(interval => getExcess(interval) > 0).length < minIntervals) return null;
		const timeRange = findWorstTimeRange(
			intervals,
			interval => getExcess(interval) - sustainRatio * (interval.decode_s ?? 0),
		);
		const {from_s, decoded, decode_s} = mergeEventIntervals(context, timeRange, began_s);
		const earlier = mergeIntervals(context.timeline.intervals.filter(({t_s}) => t_s <= from_s));
		const earlierRate = computeRatio(earlier.decoded, earlier.decode_s);
		const earlierText = earlierRate === null ? '' : ` from ${formatTokenRate(earlierRate)}`;
		return {
			...timeRange,
			message: `Decode fell${earlierText} to ${formatTokenRate(computeRatio(decoded, decode_s))} per stream.`,
			advice: slowdownAdvice,
		};
	},
};

/** Scales the mean TTFT of `earlier` by each way in which the load of `recent` is higher. */
function extrapolateTtft(earlier: MetricsInterval, recent: MetricsInterval): number {
	const loadGetters: ((interval: MetricsInterval) => number | null)[] = [
		({lookups, hits, requests}) => computeRatio((lookups ?? 0) - (hits ?? 0), requests),
		({prompt, requests}) => computeRatio(prompt, requests),
		({running_s, gauged_s}) => Math.max(1, computeRatio(running_s, gauged_s) ?? 0),
	];
	return loadGetters.reduce(
		(ttft_s, getLoad) => ttft_s * Math.max(1, computeRatio(getLoad(recent), getLoad(earlier)) ?? 1),
		computeRatio(earlier.ttft_s, earlier.requests) ?? 0,
	);
}

export const ttftSlowdownRule: DetectionRule = {
	code: 'server_slowdown',
	onset_s: 0,
	detect(context, began_s) {
		const {factor, minExcess_s, minRequests} = ttftThresholds;
		const intervals = getRecentIntervals(context);
		const recent = mergeIntervals(intervals);
		// Queueing has its own event.
		const ttft_s = computeRatio((recent.ttft_s ?? 0) - (recent.waiting_s ?? 0), recent.requests) ?? 0;
		if (ttft_s < minExcess_s) return null;
		const earlierEnd_s = Math.min(began_s ?? recent.from_s, recent.from_s);
		const earlier = mergeIntervals(context.timeline.intervals.filter(({t_s}) => t_s <= earlierEnd_s));
		if (Math.min(earlier.requests ?? 0, recent.requests ?? 0) < minRequests) return null;
		const expected_s = extrapolateTtft(earlier, recent);
		const limit_s = Math.max(expected_s * factor, expected_s + minExcess_s);
		const getExcess = (interval: MetricsInterval) => (interval.ttft_s ?? 0) - limit_s * (interval.requests ?? 0);
		const slowCount = mergeIntervals(intervals.filter(interval => getExcess(interval) > 0)).requests ?? 0;
		// The requests that one stall delays do not make a slowdown last.
		if (ttft_s < limit_s || slowCount < (recent.requests ?? 0) / 2) return null;
		const timeRange = findWorstTimeRange(intervals, getExcess);
		const formatMeanTtft = (interval: MetricsInterval) => formatDuration(computeActivityMetrics(interval).ttft_mean_s);
		const message = `The mean TTFT rose from ${formatMeanTtft(earlier)} to ${formatMeanTtft(mergeEventIntervals(context, timeRange, began_s))}.`;
		return {...timeRange, message, advice: slowdownAdvice};
	},
};

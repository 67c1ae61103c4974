import {formatCount, formatDuration, formatPlural} from '../../base/format.ts';
import {computeRatio} from '../../base/statistics.ts';
import {kvCacheThresholds} from '../../schema/kv-cache-thresholds.ts';
import {formatSentence, getDeviceCacheAdvice} from '../../schema/rule.ts';
import type {EventCode} from '../result/events.ts';
import {computeActivityMetrics, computeGaugeMeans, countOutcomes} from '../result/interval-metrics.ts';
import {type MetricsInterval, mergeIntervals} from '../result/metrics-interval.ts';
import {describeErrors, errorAdvice} from '../result/request-errors.ts';
import {evictionRule, lowHitRateRule} from './cache-rules.ts';
import {type DetectionContext, findWorstTimeRange} from './event-debouncer.ts';
import {type DetectionRule, getEventIntervals, mergeEventIntervals} from './rule.ts';
import {decodeSlowdownRule, ttftSlowdownRule} from './slowdown-rules.ts';
import {containsStall, stallRule} from './stall-rule.ts';

/**
 * Seconds within the last `window_s` during which requests must have been waiting, to start or to sustain the event.
 */
const queueThresholds = {window_s: 30, start_s: 15, sustain_s: 6};

const preemptionWindow_s = 30;

const errorWindow_s = 30;

/** A server that uses less than this fraction of its slots on average is not limited by slots. */
const minBusySlotRatio = 0.5;

/**
 * Determines whether the KV cache, the slots or neither caused queueing. `interval` covers the time during which
 * requests waited.
 */
function diagnoseQueueing(
	interval: MetricsInterval,
	{server: {pool_tokens, slots}, advice}: DetectionContext,
): {causeText: string; advice: string} {
	const {running, kv_usage} = computeGaugeMeans(interval);
	// A KV cache that is far from full can still lack the capacity for one more long prompt.
	const usageWithNextPrompt =
		(kv_usage ?? 0) + (computeRatio(computeRatio(interval.prompt, interval.requests), pool_tokens) ?? 0);
	// If the slot count is unknown, high KV cache usage is the more likely cause.
	const usageThreshold = slots === null ? kvCacheThresholds.high : kvCacheThresholds.full;
	if (interval.preemptions || (kv_usage !== null && usageWithNextPrompt > usageThreshold))
		return {causeText: 'for space in the KV cache', advice: formatSentence(getDeviceCacheAdvice(advice))};
	if (slots === null || (running ?? slots) >= slots * minBusySlotRatio)
		return {causeText: `while ${formatCount(running)} ran`, advice: formatSentence(advice.growSlots)};
	return {
		causeText: `while ${formatCount(running)} ran in ${formatCount(slots)} slots`,
		advice: 'Slots are free, so prompts may come faster than the server computes them. Run fewer agents at once.',
	};
}

const overloadRule: DetectionRule = {
	code: 'queueing',
	onset_s: 0,
	detect(context, began_s) {
		const intervals = context.timeline.getIntervalsSince(context.now_s - queueThresholds.window_s);
		if (
			(mergeIntervals(intervals).queued_s ?? 0) <
			(began_s === null ? queueThresholds.start_s : queueThresholds.sustain_s)
		)
			return null;
		// Requests that wait for a hung engine do not show an overload.
		if (began_s === null && containsStall(intervals)) return null;
		const idleWeight = queueThresholds.sustain_s / queueThresholds.window_s;
		const timeRange = findWorstTimeRange(
			intervals,
			interval => (interval.queued_s ?? 0) - idleWeight * (interval.gauged_s ?? 0),
		);
		const total = mergeEventIntervals(context, timeRange, began_s);
		const {ttft_mean_s} = computeActivityMetrics(total);
		const {causeText, advice} = diagnoseQueueing(
			mergeIntervals(getEventIntervals(context, timeRange, began_s).filter(interval => interval.queued_s)),
			context,
		);
		const ttftSuffix = ttft_mean_s === null ? '' : `; mean TTFT ${formatDuration(ttft_mean_s)}`;
		return {
			...timeRange,
			message: `Up to ${formatPlural(total.peakWaiting, 'request')} waited ${causeText}${ttftSuffix}.`,
			advice,
		};
	},
};

const preemptionRule: DetectionRule = {
	code: 'preemptions',
	onset_s: 0,
	detect(context, began_s) {
		const intervals = context.timeline.getIntervalsSince(context.now_s - preemptionWindow_s);
		if (!intervals.some(interval => interval.preemptions)) return null;
		const timeRange = findWorstTimeRange(intervals, interval => interval.preemptions ?? 0);
		const countText = formatPlural(mergeEventIntervals(context, timeRange, began_s).preemptions ?? 0, 'time');
		return {
			...timeRange,
			message: `The KV cache ran out: the server preempted running requests ${countText}.`,
			advice: formatSentence(getDeviceCacheAdvice(context.advice)),
		};
	},
};

/** Creates the rule for one outcome of `countOutcomes`. */
const createErrorRule = (code: EventCode, outcome: 'rejected' | 'failed'): DetectionRule => ({
	code,
	onset_s: 0,
	detect(context, began_s) {
		const countErrors = (interval: MetricsInterval) => countOutcomes(interval)[outcome] ?? 0;
		const intervals = context.timeline.getIntervalsSince(context.now_s - errorWindow_s);
		if (!intervals.some(countErrors)) return null;
		const timeRange = findWorstTimeRange(intervals, countErrors);
		const outcomes = countOutcomes(mergeEventIntervals(context, timeRange, began_s));
		return {...timeRange, message: describeErrors(outcomes, [outcome]), advice: errorAdvice};
	},
});

export const detectionRules = [
	stallRule,
	createErrorRule('requests_failed', 'failed'),
	createErrorRule('requests_rejected', 'rejected'),
	overloadRule,
	preemptionRule,
	evictionRule,
	lowHitRateRule,
	decodeSlowdownRule,
	ttftSlowdownRule,
];

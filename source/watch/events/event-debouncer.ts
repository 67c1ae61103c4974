import type {Advice, Server} from '../../schema/server.ts';
import type {RecordedEvent} from '../../schema/watch.ts';
import type {EventCode, EventText} from '../result/events.ts';
import type {MetricsInterval} from '../result/metrics-interval.ts';
import type {MetricsTimeline} from '../result/timeline.ts';

/** Input to the detection rules and requirement evaluators. */
export type DetectionContext = {now_s: number; timeline: MetricsTimeline; server: Server; advice: Advice};

export type TimeRange = {from_s: number; to_s: number};

/**
 * The time range in which a condition was observed, and its description. If `severityScore` is set, the event retains
 * the text of the highest-scoring detection.
 */
export type Detection = TimeRange & EventText & {severityScore?: number};

/** `onset_s` is how long the condition must persist before an event starts. */
export type EventCondition = {code: EventCode; onset_s: number};

export type WatchEventWriter = {
	beginEvent(code: EventCode, began_s: number, eventText: EventText): RecordedEvent;
	writeEvent(event: RecordedEvent): void;
};

/**
 * An event ends once its condition has been absent this long. The delay is longer if the event recurred soon after
 * ending.
 */
const hysteresis_s = {initial: 30, afterRecurrence: 300};
const recurrenceWindow_s = 600;

/** Traffic is evaluated over at least `min_s`, extended up to `max_s` to include `minRequests` requests. */
const evaluationWindow = {min_s: 60, max_s: 300, minRequests: 20};

/** Returns the most recent intervals that contain enough traffic to evaluate, limited to `evaluationWindow.max_s`. */
export function getRecentIntervals({timeline, now_s}: DetectionContext): MetricsInterval[] {
	const intervals = timeline.getIntervalsSince(now_s - evaluationWindow.max_s);
	let requestCount = 0;
	const startIndex = intervals.findLastIndex(interval => {
		requestCount += interval.requests ?? 0;
		// A server without a request counter is evaluated over the minimum window.
		const hasEnoughRequests =
			requestCount >= evaluationWindow.minRequests || timeline.latest?.ttft_count_total === null;
		return hasEnoughRequests && now_s - interval.from_s >= evaluationWindow.min_s;
	});
	return intervals.slice(Math.max(0, startIndex));
}

/**
 * Maximum subarray (Kadane's algorithm) over `getExcess`. This dates a condition more accurately than its first
 * isolated occurrence.
 */
export function findWorstTimeRange(
	intervals: MetricsInterval[],
	getExcess: (interval: MetricsInterval) => number,
): TimeRange {
	let worstRange = {from_s: intervals[0]?.from_s ?? 0, to_s: intervals.at(-1)?.t_s ?? 0};
	let maxSum = 0;
	let runningSum = 0;
	let from_s = 0;
	for (const interval of intervals) {
		if (runningSum <= 0) from_s = interval.from_s;
		runningSum = Math.max(0, runningSum) + getExcess(interval);
		if (runningSum <= maxSum) continue;
		maxSum = runningSum;
		worstRange = {from_s, to_s: interval.t_s};
	}
	return worstRange;
}

/** Debounces the detections of one condition into events, dated by the first and last detection. */
export class EventDebouncer {
	#event: RecordedEvent | null = null;
	/** Time of the first of the current consecutive detections, and the start time estimated then. */
	#firstDetection: {seen_s: number; from_s: number} | null = null;
	#lastDetection_s = 0;
	#maxSeverityScore = Number.NEGATIVE_INFINITY;
	#hysteresis_s = hysteresis_s.initial;
	#lastEnd_s = Number.NEGATIVE_INFINITY;

	constructor(
		readonly condition: EventCondition,
		readonly log: WatchEventWriter,
	) {}

	/** Start time of the active event, or null. */
	get began_s(): number | null {
		return this.#event?.began_s ?? null;
	}

	update(now_s: number, detection: Detection | null): void {
		if (!detection) {
			this.#firstDetection = null;
			if (now_s - this.#lastDetection_s >= this.#hysteresis_s) this.end();
			return;
		}
		this.#firstDetection ??= {seen_s: now_s, from_s: detection.from_s};
		this.#lastDetection_s = now_s;
		const {seen_s, from_s} = this.#firstDetection;
		if (this.#event || now_s - seen_s >= this.condition.onset_s) this.recordDetection({...detection, from_s});
	}

	/** Starts or updates the event immediately, ignoring `onset_s`. */
	recordDetection({from_s, to_s, severityScore = Number.POSITIVE_INFINITY, message, advice}: Detection): void {
		const activeEvent = this.#event;
		if (!activeEvent) {
			this.#hysteresis_s =
				from_s - this.#lastEnd_s < recurrenceWindow_s ? hysteresis_s.afterRecurrence : hysteresis_s.initial;
			this.#maxSeverityScore = severityScore;
		}
		const event =
			activeEvent ?? this.log.beginEvent(this.condition.code, Math.max(from_s, this.#lastEnd_s), {message, advice});
		const eventText = severityScore >= this.#maxSeverityScore && {message, advice};
		this.#maxSeverityScore = Math.max(this.#maxSeverityScore, severityScore);
		this.#event = {...event, ...eventText, last_seen_s: Math.max(event.last_seen_s, to_s)};
		this.log.writeEvent(this.#event);
	}

	end(): void {
		this.#firstDetection = null;
		if (!this.#event) return;
		this.#lastEnd_s = this.#event.last_seen_s;
		this.log.writeEvent({...this.#event, ended_s: this.#lastEnd_s});
		this.#event = null;
	}
}

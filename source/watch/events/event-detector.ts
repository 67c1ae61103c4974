import type {Clock} from '../../base/clock.ts';
import {stripTrailingPeriod} from '../../base/text.ts';
import type {RecordSink} from '../../modes/sampling.ts';
import type {RunRecord} from '../../schema/records.ts';
import type {RequirementKey, Requirements} from '../../schema/requirements.ts';
import type {Advice, Server} from '../../schema/server.ts';
import type {ServerSample} from '../../schema/telemetry.ts';
import type {RecordedEvent, WatchRecord} from '../../schema/watch.ts';
import {hasCounterReset} from '../../server/analysis/counters.ts';
import type {Reachability} from '../../server/server-change-detector.ts';
import {
	createEvent,
	type EventCode,
	type EventText,
	formatServerChangeText,
	restartEventText,
} from '../result/events.ts';
import {formatElapsedTime} from '../result/format.ts';
import {MetricsTimeline} from '../result/timeline.ts';
import {RequirementAlert} from './alert.ts';
import {ClockJumpDetector} from './clock-jump-detector.ts';
import {detectionRules} from './detection-rules.ts';
import {type DetectionContext, EventDebouncer, type WatchEventWriter} from './event-debouncer.ts';

/** Twice the scrape timeout, so that one slow response is not an outage. */
const outageAfter_s = 10;

/** An outage that starts within this time of the previous one is merged with it. */
const outageMergeWindow_s = 30;

/** A smaller clock change is applied without an event. */
const minReportedClockShift_s = 10;

/** A model list response this long after the last sample shows that the server outlived its metrics. */
const minListLag_s = 3;

/** Describes why there has been no sample since `since_s`. */
function describeScrapeGap(reachability: Reachability | null, since_s: number): EventText & {code: EventCode} {
	const {error, status = null, cause} = reachability?.scrapeFailure ?? {};
	const isListUp = !reachability?.isListDown && (reachability?.lastListResponse_s ?? 0) > since_s + minListLag_s;
	const errorSuffix = error ? `: ${stripTrailingPeriod(error)}.` : '.';
	// A proxy responds with a 5xx status while its upstream is down.
	if (isListUp && (status === null ? cause === 'slow' : status < 500))
		return {
			code: 'metrics_unreadable',
			message: `The server responds, but its metrics cannot be read${errorSuffix}`,
			advice: "turnscope keeps retrying. See the server's log.",
		};
	return {
		code: 'server_unreachable',
		message: `The server was unreachable${cause === 'absent' ? '.' : errorSuffix}`,
		advice: 'turnscope keeps retrying. Check the server and the network.',
	};
}

const counterResetEventText: EventText = {
	message: "The server's counters fell, though its start time is unchanged.",
	advice: "A part of it may have restarted: look in the server's log.",
};

type EventDetectorOptions = {clock: Clock; server: Server; advice: Advice; requirements: Requirements};

/** Forwards a watch's records and adds `watch_note` records for the detected events and requirement statuses. */
export class EventDetector {
	readonly #sink: RecordSink;
	readonly #clockJumpDetector: ClockJumpDetector;
	#server: Server;
	#advice: Advice;
	#timeline = new MetricsTimeline();
	#lastEventId = 0;
	/** The latest outage, which may have ended. */
	#outage: RecordedEvent | null = null;
	/** When the local machine last resumed from a suspend. */
	#resumed_s = Number.NEGATIVE_INFINITY;
	/** When the model was last known to be unloaded. */
	#unloaded_s = Number.NEGATIVE_INFINITY;
	#recordedRequirementsJson = '[]';
	/** The job updates this before each tick. The model list is the only outage signal for a server without metrics. */
	reachability: Reachability | null = null;
	readonly #log: WatchEventWriter = {
		beginEvent: (code, began_s, eventText) => createEvent(++this.#lastEventId, code, began_s, eventText),
		writeEvent: event => this.#emitNote({event}),
	};
	readonly #rules = detectionRules.map(rule => ({rule, debouncer: new EventDebouncer(rule, this.#log)}));
	readonly #alerts: RequirementAlert[];

	constructor(sink: RecordSink, {clock, server, advice, requirements}: EventDetectorOptions) {
		this.#sink = sink;
		this.#clockJumpDetector = new ClockJumpDetector(clock);
		this.#server = {...server};
		this.#advice = advice;
		this.#alerts = Object.entries(requirements).map(
			([key, limit]) => new RequirementAlert(key as RequirementKey, limit, this.#log),
		);
		this.#emitNote({t_s: 0, unix_s: this.#clockJumpDetector.toUnixTime(0)});
		this.#recordRequirements();
	}

	record = (record: RunRecord): void => {
		this.#checkForClockJump();
		// A sample requested before the resume could have been taken on either side of the suspend.
		if (record.type === 'server_sample' && record.sample.asked_s < this.#resumed_s) return;
		// Ends the events first, so that those based on the invalidated samples are discarded with them.
		if (record.type === 'samples_withdrawn') this.#resetTimeline(this.#clockJumpDetector.clock.now());
		this.#sink(record);
		if (record.type === 'server_sample') this.#handleSample(record.sample);
		else if (record.type === 'replaced') this.#handleServerChange(record);
		else if (record.type === 'learned') {
			this.#server = {...this.#server, ...record.server};
			this.#advice = record.advice ?? this.#advice;
		}
	};

	/** Must be called once per second. */
	tick(): void {
		this.#checkForClockJump();
		const context = this.#buildContext();
		this.#checkForOutage(context.now_s);
		let isServerUnavailable = this.#outage?.ended_s === null;
		for (const {rule, debouncer} of this.#rules) {
			const detection = rule.detect(context, debouncer.began_s);
			debouncer.update(context.now_s, detection);
			isServerUnavailable ||= detection !== null && rule.code === 'server_stalled';
		}
		for (const alert of this.#alerts) {
			alert.evaluate(context);
			if (isServerUnavailable) alert.markUnmeasured();
		}
		this.#recordRequirements();
	}

	finish(): void {
		this.tick();
		for (const alert of this.#alerts) alert.evaluateFinal(this.#buildContext());
		this.#recordRequirements();
	}

	#buildContext(): DetectionContext {
		return {
			now_s: this.#clockJumpDetector.clock.now(),
			timeline: this.#timeline,
			server: this.#server,
			advice: this.#advice,
		};
	}

	#handleSample(sample: ServerSample): void {
		const previousSample = this.#timeline.latest;
		this.#timeline.add(sample);
		this.#endOutage(sample.t_s);
		if (!previousSample || !hasCounterReset(previousSample, sample)) return;
		const isSameProcess = sample.process_start !== undefined && sample.process_start === previousSample.process_start;
		this.#resetTimeline(sample.t_s);
		this.#timeline.add(sample);
		this.#recordInstantEvent('server_restarted', sample.t_s, isSameProcess ? counterResetEventText : restartEventText);
	}

	#handleServerChange({t_s, server, advice}: Extract<RunRecord, {type: 'replaced'}>): void {
		this.#resetTimeline(t_s);
		for (const alert of this.#alerts) alert.end();
		this.#recordInstantEvent('server_changed', t_s, formatServerChangeText({from: this.#server, to: server}));
		this.#server = {...server};
		this.#advice = advice;
	}

	/** Discards the state derived from earlier samples, which no longer describe the server. */
	#resetTimeline(t_s: number): void {
		this.#endOutage(t_s);
		this.#outage = null;
		this.#endRuleEvents();
		this.#timeline = new MetricsTimeline();
	}

	/** Requirement alerts stay active, because neither a restart nor a suspend shows that a requirement is met again. */
	#endRuleEvents(): void {
		for (const {debouncer} of this.#rules) debouncer.end();
	}

	#checkForOutage(now_s: number): void {
		const {reachability} = this;
		const lastResponse_s =
			this.#timeline.latest?.t_s ?? (reachability?.isListDown ? reachability.lastListResponse_s : null);
		if (lastResponse_s === null) {
			this.#endOutage(now_s);
			return;
		}
		if (this.#server.unloaded) this.#recordUnloaded(now_s);
		const since_s = Math.max(lastResponse_s, this.#resumed_s, this.#unloaded_s);
		if (now_s - since_s < outageAfter_s) return;
		const lastOutage = this.#outage;
		const {code, ...eventText} = describeScrapeGap(reachability, since_s);
		// Unreadable metrics become an outage if the server then stops responding altogether.
		const isEscalation = lastOutage?.code === 'metrics_unreadable' && reachability?.isListDown;
		if (isEscalation) this.#endOutage(now_s);
		const isSameOutage =
			lastOutage &&
			!isEscalation &&
			(lastOutage.ended_s === null || (lastOutage.code === code && since_s - lastOutage.ended_s < outageMergeWindow_s));
		if (lastOutage?.ended_s !== null) this.#recordGap();
		const outage = isSameOutage ? lastOutage : this.#log.beginEvent(code, isEscalation ? now_s : since_s, eventText);
		this.#outage = {...outage, last_seen_s: now_s, ended_s: null};
		this.#log.writeEvent(this.#outage);
	}

	/** A server that unloads an idle model exposes no metrics meanwhile, which is not an outage. */
	#recordUnloaded(now_s: number): void {
		if (this.#unloaded_s < (this.#timeline.latest?.t_s ?? 0)) this.#recordGap();
		this.#unloaded_s = now_s;
		this.#endOutage(now_s);
	}

	#recordGap(): void {
		this.#timeline.markGap('outage');
		this.#emitNote({gap: 'outage'});
	}

	#endOutage(t_s: number): void {
		if (this.#outage?.ended_s !== null) return;
		this.#outage = {...this.#outage, last_seen_s: t_s, ended_s: t_s};
		this.#log.writeEvent(this.#outage);
	}

	#checkForClockJump(): void {
		const now_s = this.#clockJumpDetector.clock.now();
		const jump = this.#clockJumpDetector.detectJump(now_s);
		if (!jump) return;
		const {before_s, stopped_s, shift_s} = jump;
		const unobserved_s = stopped_s + shift_s;
		const isPause = stopped_s > 0 || shift_s >= minReportedClockShift_s;
		this.#emitNote({t_s: now_s, unix_s: this.#clockJumpDetector.toUnixTime(now_s), ...(isPause && {gap: 'pause'})});
		if (shift_s <= -minReportedClockShift_s) {
			const message = `This machine's clock was set back by ${formatElapsedTime(-shift_s)}. Earlier times have moved with it.`;
			this.#recordInstantEvent('clock_changed', now_s, {message, advice: ''});
		}
		if (!isPause) return;
		this.#resumed_s = now_s;
		for (const alert of this.#alerts) alert.markUnmeasured();
		this.#endRuleEvents();
		// Retains the latest sample, so that a restart during the suspend is still detected.
		this.#timeline.intervals = [];
		this.#timeline.markGap('pause');
		const cause = stopped_s > 0 ? 'turnscope was suspended' : 'This machine slept, or its clock was set forward';
		const message = `${cause}: ${formatElapsedTime(Math.max(stopped_s, unobserved_s))} was not monitored.`;
		const event = this.#log.beginEvent('watch_paused', before_s, {message, advice: ''});
		this.#log.writeEvent({...event, last_seen_s: now_s, ended_s: now_s});
	}

	#recordInstantEvent(code: EventCode, t_s: number, eventText: EventText): void {
		this.#log.writeEvent({...this.#log.beginEvent(code, t_s, eventText), ended_s: t_s});
	}

	#recordRequirements(): void {
		const requirements = this.#alerts.map(alert => alert.requirement);
		const requirementsJson = JSON.stringify(requirements);
		if (requirementsJson !== this.#recordedRequirementsJson) this.#emitNote({requirements});
		this.#recordedRequirementsJson = requirementsJson;
	}

	#emitNote(note: Partial<WatchRecord>): void {
		this.#sink({type: 'watch_note', t_s: this.#clockJumpDetector.clock.now(), ...note});
	}
}

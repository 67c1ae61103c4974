import type {RequirementKey} from '../../schema/requirements.ts';
import type {WatchedRequirement} from '../../schema/watch.ts';
import {formatRequirement} from '../result/format.ts';
import {
	type Detection,
	type DetectionContext,
	EventDebouncer,
	getRecentIntervals,
	type WatchEventWriter,
} from './event-debouncer.ts';
import {type RequirementResult, requirementEvaluators} from './requirement-evaluators.ts';

type RequirementStatus = WatchedRequirement['status'];

const statusesBySeverity: RequirementStatus[] = ['pending', 'met', 'unmeasured', 'missed'];

/** A server that has just started may report some properties late. */
const unmeasuredOnset_s = 5;

/** Tracks one `--require` limit: its events and its worst status so far. */
export class RequirementAlert {
	#status: RequirementStatus = 'pending';
	readonly #missedDebouncer: EventDebouncer;
	readonly #unmeasuredDebouncer: EventDebouncer;
	#unmeasuredSince_s: number | null = null;

	constructor(
		readonly key: RequirementKey,
		readonly limit: number,
		log: WatchEventWriter,
	) {
		this.#missedDebouncer = new EventDebouncer({code: 'requirement_missed', onset_s: 0}, log);
		this.#unmeasuredDebouncer = new EventDebouncer({code: 'requirement_unmeasured', onset_s: unmeasuredOnset_s}, log);
	}

	get requirement(): WatchedRequirement {
		return {key: this.key, limit: this.limit, status: this.#status};
	}

	evaluate(context: DetectionContext): void {
		const sloResult = requirementEvaluators[this.key]({
			context,
			intervals: getRecentIntervals(context),
			limit: this.limit,
			isFinal: false,
		});
		const {missed, unmeasured} = this.#toDetections(sloResult, context);
		this.#missedDebouncer.update(context.now_s, missed);
		// An active violation suppresses the `unmeasured` event that would occur as the violation starts or ends.
		this.#unmeasuredDebouncer.update(context.now_s, this.#missedDebouncer.began_s === null ? unmeasured : null);
		this.#updateWorstStatus(sloResult);
	}

	/** Evaluates a requirement that is still pending for lack of traffic against all recorded traffic. */
	evaluateFinal(context: DetectionContext): void {
		if (this.#status !== 'pending') return;
		const sloResult = requirementEvaluators[this.key]({
			context,
			intervals: context.timeline.intervals,
			limit: this.limit,
			isFinal: true,
		});
		const {missed, unmeasured} = this.#toDetections(sloResult, context);
		if (missed) this.#missedDebouncer.recordDetection(missed);
		if (unmeasured) this.#unmeasuredDebouncer.recordDetection(unmeasured);
		this.#updateWorstStatus(sloResult);
	}

	/** Called when the server is unreachable, hung or unwatched, so that compliance cannot be verified. */
	markUnmeasured(): void {
		this.#escalateStatus('unmeasured');
	}

	end(): void {
		this.#missedDebouncer.end();
		this.#unmeasuredDebouncer.end();
	}

	#toDetections(
		sloResult: RequirementResult,
		{now_s}: DetectionContext,
	): {missed: Detection | null; unmeasured: Detection | null} {
		const requirementLabel = formatRequirement(this);
		if (sloResult.status === 'unmeasured') {
			this.#unmeasuredSince_s ??= now_s;
			const message = `Cannot check the requirement of ${requirementLabel}. ${sloResult.reason}`;
			const advice = sloResult.advice || `It counts as not met. Leave out --require ${this.key} for this server.`;
			return {missed: null, unmeasured: {from_s: this.#unmeasuredSince_s, to_s: now_s, message, advice}};
		}
		this.#unmeasuredSince_s = null;
		if (sloResult.status !== 'missed') return {missed: null, unmeasured: null};
		const {timeRange, severityScore, observation} = sloResult;
		return {
			missed: {...timeRange, severityScore, message: `${observation}. Required: ${requirementLabel}.`, advice: ''},
			unmeasured: null,
		};
	}

	#updateWorstStatus({status}: RequirementResult): void {
		if (status === 'met' || status === 'missed') this.#escalateStatus(status);
		if (this.#unmeasuredDebouncer.began_s !== null) this.#escalateStatus('unmeasured');
	}

	#escalateStatus(status: RequirementStatus): void {
		if (statusesBySeverity.indexOf(status) > statusesBySeverity.indexOf(this.#status)) this.#status = status;
	}
}

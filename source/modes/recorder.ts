import {type Clock, scheduleInterval} from '../base/clock.ts';
import {UserError} from '../base/errors.ts';
import {formatCount} from '../base/format.ts';
import {limits} from '../base/limits.ts';
import {getJournalPath, type Journal} from '../journal/journal.ts';
import {getCurrentWriterId} from '../journal/writer.ts';
import {type InFlightRequestState, isFrequentRecord, type RunRecord} from '../schema/records.ts';
import type {InFlightTapRequest} from '../schema/tap.ts';
import type {MeasurementReport} from './messages.ts';

/**
 * Sink for the measuring thread's records and reports. Writes the journal synchronously from this thread, so that a
 * blocked screen cannot delay it. Reports go to the main thread in infrequent JSON batches, because waking it can
 * preempt this thread.
 */
export class Recorder {
	phase: string | null = 'connecting';
	isAwaitingServer = false;
	readonly inFlight = new Set<InFlightRequestState>();
	/** Set by a tap. */
	getTapRequests: (() => InFlightTapRequest[]) | null = null;
	#journal: Journal | null = null;
	#isJournalFailing = false;
	#pendingReports: string[] = [];
	readonly #plannedRequestsByStep: number[] = [];

	readonly #stopPosting: () => void;

	/** `post` receives a JSON array of reports. `isLive` is true if a live view is being rendered. */
	constructor(
		readonly clock: Clock,
		readonly post: (reports: string) => void,
		isLive: boolean,
		postInterval_s = 0.2,
	) {
		this.#stopPosting = scheduleInterval(clock, postInterval_s, () => {
			this.#retryJournal();
			if (isLive) this.#reportActivity();
			else this.flush();
		});
	}

	close(): void {
		this.#stopPosting();
		this.#journal?.close();
		this.flush();
	}

	sendReport(report: MeasurementReport): void {
		this.enqueueReport(report);
		this.flush();
	}

	/** Queues `report` for the next batch. */
	enqueueReport(report: MeasurementReport): void {
		this.#pendingReports.push(JSON.stringify(report));
	}

	attachJournal(journal: Journal): void {
		this.#journal = journal;
		this.sendReport({type: 'opened', path: journal.resultPath});
	}

	record = (record: RunRecord): void => {
		if (record.type === 'plan') this.#checkRequestLimit(record);
		const line = JSON.stringify(record);
		this.#journal?.append(record.type === 'run' ? JSON.stringify({...record, writer: getCurrentWriterId()}) : line);
		this.#pendingReports.push(`{"type":"record","record":${line}}`);
		if (!isFrequentRecord(record)) this.flush();
	};

	/** Every step is planned before the first starts, so a run too large to save is rejected before it sends any load. */
	#checkRequestLimit({step, levels}: Extract<RunRecord, {type: 'plan'}>): void {
		this.#plannedRequestsByStep[step] = levels.reduce((total, level) => total + level.requests, 0);
		const plannedRequestCount = this.#plannedRequestsByStep.reduce((total, requests) => total + requests, 0);
		if (plannedRequestCount <= limits.requestsPerRun) return;
		throw new UserError(
			`The run would send at least ${formatCount(plannedRequestCount)} requests, and the limit is ${formatCount(limits.requestsPerRun)}. Split it into several runs.`,
		);
	}

	/** Retries failed writes, and reports a notice when they start or stop failing. */
	#retryJournal(): void {
		if (!this.#journal) return;
		const cause = this.#journal.flush();
		if ((cause !== null) === this.#isJournalFailing) return;
		this.#isJournalFailing = cause !== null;
		const path = getJournalPath(this.#journal.resultPath);
		const text =
			cause === null
				? `The journal ${path} is being written again.`
				: `Cannot write the journal ${path}: ${cause}. Measuring continues in memory; until writes succeed, a crash loses the new records.`;
		this.enqueueReport({type: 'notice', text});
	}

	#reportActivity = (): void => {
		const {phase, isAwaitingServer} = this;
		this.sendReport({
			type: 'activity',
			activity: {
				t_s: this.clock.now(),
				phase,
				isAwaitingServer,
				requests: [...this.inFlight],
				...(this.getTapRequests && {tapRequests: this.getTapRequests()}),
			},
		});
	};

	flush = (): void => {
		if (this.#pendingReports.length > 0) this.post(`[${this.#pendingReports.splice(0).join(',')}]`);
	};
}

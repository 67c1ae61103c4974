import type {MessagePort} from 'node:worker_threads';
import {type Clock, systemClock} from '../base/clock.ts';
import {getErrorMessage, UserError} from '../base/errors.ts';
import {getJournalPath} from '../journal/journal.ts';
import type {InitialServerInfo, MeasurementReport} from '../modes/messages.ts';
import type {RunOptions} from '../modes/options.ts';
import {createResultAggregator} from '../results/aggregator.ts';
import type {Result} from '../results/schema.ts';
import type {Snapshot} from '../results/snapshot.ts';
import {removeJournal, saveResult, serializeResult} from '../results/store/save.ts';
import type {RunActivity, RunOutcome} from '../schema/records.ts';
import {countUnmeasured} from '../tap/result/coverage.ts';
import {measureInCurrentThread, measureInWorker} from './measurement-channel.ts';

/**
 * `path` is null if the result could not be written anywhere. `saveWarning` says why it is not at the requested path.
 */
export type SavedRun = {result: Result; path: string | null; saveWarning: string | null};

type RunCompletion = {
	/** Null if the run was stopped before the server was connected. */
	saved: SavedRun | null;
	/** The party responsible for the error that ended the run, if any. */
	fault: UserError['errorKind'] | 'turnscope' | null;
};

export type RunHandle = {
	getSnapshot(): Snapshot;
	skipLevel(): void;
	/** Ends the run early. Only the first call has an effect and returns true. */
	stop(outcome: RunOutcome): boolean;
	/** Ends the run because of an internal error. */
	fail(error: unknown): void;
	/** Ends the run without saving a result. */
	reject(error: UserError): void;
	/** Resolves once a tap has opened its journal and accepts captured traffic. */
	tapReady: Promise<InitialServerInfo>;
	/** Resolves once the measuring side has ended. A tap may forward requests after that. */
	measuringEnded: Promise<void>;
	/**
	 * Resolves once the result is saved. Rejects with a `UserError` if the run was rejected before it measured anything.
	 */
	done: Promise<RunCompletion>;
};

export type RunHooks = {
	/** If set, the run measures in the current thread with this clock. Otherwise it uses a worker thread. */
	clock?: Clock | undefined;
	/** Port that delivers a tap's captured traffic. */
	capturePort?: MessagePort;
	/** Resolves to the number of requests that a tap received, once it has closed. The result is saved only then. */
	tapRequestCount?: Promise<number>;
	/** Takes a line about something given that has no effect, or about the state of the journal. */
	onNotice?(text: string): void;
	/** Amends the final result before it is saved. */
	finalizeResult?: ((result: Result) => Result | Promise<Result>) | undefined;
};

/** Time allowed for the measuring side to cancel its requests. Records received so far are saved regardless. */
const shutdownTimeout_s = {default: 0.5, tap: 5};

/** Starts a run and saves its result regardless of how it ends. */
export function startRun(options: RunOptions, hooks: RunHooks = {}): RunHandle {
	const {clock, capturePort, tapRequestCount, onNotice, finalizeResult} = hooks;
	const aggregator = createResultAggregator();
	let activity: RunActivity = {t_s: 0, phase: 'connecting', requests: []};
	let path: string | undefined;
	let hasMeasured = false;
	let rejectionError: UserError | undefined;
	let outcome: RunOutcome | undefined;
	let fault: RunCompletion['fault'] = null;
	let isFinished = false;
	let isTapping = false;
	let cancelShutdownTimer = () => {};
	const {promise: finished, resolve: resolveFinished} = Promise.withResolvers<void>();
	const {promise: tapReady, resolve: resolveTapReady} = Promise.withResolvers<InitialServerInfo>();

	function handleReport(report: MeasurementReport): void {
		if (report.type === 'record') {
			hasMeasured ||= report.record.type === 'request';
			aggregator.add(report.record);
		} else if (report.type === 'activity') activity = report.activity;
		else if (report.type === 'excerpt') aggregator.addExcerpt(report.excerpt);
		else if (report.type === 'tapping') {
			isTapping = true;
			resolveTapReady(report.server);
		} else if (report.type === 'opened') path = report.path;
		else if (report.type === 'notice') onNotice?.(report.text);
		else {
			fault ??= report.fault;
			if (report.message && hasMeasured) outcome = {status: 'failed', reason: report.message};
			else if (report.message) rejectionError = new UserError(report.message, report.fault ?? undefined);
			resolveFinished();
		}
	}

	function stopRun(earlyOutcome: RunOutcome): boolean {
		if (outcome || isFinished) return false;
		outcome = earlyOutcome;
		channel.sendInstruction({type: 'stop', outcome});
		cancelShutdownTimer = (clock ?? systemClock).scheduleTimeout(
			capturePort ? shutdownTimeout_s.tap : shutdownTimeout_s.default,
			resolveFinished,
		);
		return true;
	}

	function failRun(error: unknown): void {
		if (stopRun({status: 'failed', reason: `an error in turnscope (${getErrorMessage(error)})`})) fault = 'turnscope';
	}

	async function saveRun(requestedPath: string): Promise<SavedRun> {
		try {
			const aggregatedResult = aggregator.getResult(outcome);
			const result = finalizeResult ? await finalizeResult(aggregatedResult) : aggregatedResult;
			return {result, ...saveResult(serializeResult(result), requestedPath, options.force)};
		} catch (error) {
			throw new Error(`${getErrorMessage(error)}\nWhat was measured is in ${getJournalPath(requestedPath)}.`);
		}
	}

	/** Counts the requests that have no record, because measuring timed out at exit or had crashed. */
	function countUnrecordedRequests(requestCount: number): void {
		const {tap, duration_s} = aggregator.getSnapshot(activity).result;
		const count = tap ? requestCount - tap.requests - countUnmeasured(tap) : 0;
		const reason = fault ? 'measuring_stopped' : 'backlog';
		if (count > 0) aggregator.add({type: 'tap_unmeasured', t_s: duration_s ?? 0, reason, count});
	}

	async function finalizeRun(): Promise<RunCompletion> {
		isFinished = true;
		cancelShutdownTimer();
		channel.close();
		if (isTapping && tapRequestCount) countUnrecordedRequests(await tapRequestCount);
		if (rejectionError && path) removeJournal(path);
		if (rejectionError) throw rejectionError;
		if (!path && outcome?.status === 'failed') throw new Error(outcome.reason ?? '');
		return {saved: path ? await saveRun(path) : null, fault};
	}

	const listener = {
		onReports: (reports: string) => (JSON.parse(reports) as MeasurementReport[]).forEach(handleReport),
		onCrash: failRun,
		onExit: () => resolveFinished(),
	};
	const channel = clock
		? measureInCurrentThread(options, clock, listener, capturePort)
		: measureInWorker(options, listener, capturePort);
	return {
		getSnapshot: () => aggregator.getSnapshot(activity),
		skipLevel: () => channel.sendInstruction({type: 'skip'}),
		stop: stopRun,
		fail: failRun,
		reject(error) {
			rejectionError ??= error;
			stopRun({status: 'failed', reason: error.message});
		},
		tapReady,
		measuringEnded: finished,
		done: finished.then(finalizeRun),
	};
}

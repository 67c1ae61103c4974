import {getSignalExitStatus} from '../base/signals.ts';
import {sanitizeTerminalText} from '../base/text.ts';
import type {Job} from '../modes/options.ts';
import type {RepeatPosition} from '../render/describe.ts';
import {type RunHooks, type SavedRun, startRun} from '../run/start-run.ts';
import type {RunOutcome} from '../schema/records.ts';
import {exitStatus, exitStatusByErrorKind} from './exit-status.ts';
import type {Flags} from './flags.ts';
import {type Host, shouldShowDashboard} from './host.ts';
import {buildRunOptions} from './run-options.ts';
import {lowerUiPriority} from './thread-priority.ts';
import {openView, type RunView} from './view.ts';

type SupervisedRunOutcome = {
	/** Null if the run was stopped before a server was found. */
	saved: SavedRun | null;
	/** Non-null if the way the run ended determines the exit status. */
	status: number | null;
};

type SupervisionOptions = Pick<RunHooks, 'finalizeResult'> & {
	/** Whether to print progress lines when there is no dashboard. */
	progress?: boolean;
	/** Set if the run is one of several repeats. */
	repeat?: RepeatPosition;
};

/** A watch is open-ended, so quitting it counts as `complete` rather than `interrupted`. */
const getQuitEnding = ({type}: Job): RunOutcome =>
	type === 'watch' ? {status: 'complete', reason: null} : {status: 'interrupted', reason: 'left with q'};

/** Runs `job` with a dashboard or progress view, and stops it on a quit key or a signal. */
export async function superviseJob(
	job: Job,
	flags: Flags,
	host: Host,
	options: SupervisionOptions = {},
): Promise<SupervisedRunOutcome> {
	const {progress = true, finalizeResult, repeat} = options;
	const bufferedNotices: string[] = [];
	let signalStatus: number | null = null;

	/** Buffers notices until the dashboard closes, because the dashboard would overwrite them. */
	function onNotice(text: string): void {
		if (shouldShowDashboard(host, flags)) bufferedNotices.push(`${sanitizeTerminalText(text)}\n`);
		else host.stderr.write(`${sanitizeTerminalText(text)}\n`);
	}

	function onSignal(signal: NodeJS.Signals): void {
		const reason = signal === 'SIGINT' ? 'Ctrl-C' : signal;
		if (run.stop({status: 'interrupted', reason})) signalStatus = getSignalExitStatus(signal);
	}

	const run = startRun(buildRunOptions(job, flags, host), {clock: host.clock, onNotice, finalizeResult});
	// `run.done` can reject while the view is still loading. The error is rethrown where it is awaited below.
	run.done.catch(() => {});
	// This handler is never removed, so that a second Ctrl-C cannot interrupt saving.
	host.onSignal(onSignal);
	const removeCrashHandler = host.onCrash(run.fail);

	let view: RunView | undefined;
	try {
		view = await openView(flags, host, progress, {
			getSnapshot: run.getSnapshot,
			repeat,
			onQuit: () => run.stop(getQuitEnding(job)),
			onInterrupt: () => onSignal('SIGINT'),
			...(job.type === 'run' && {onSkip: run.skipLevel}),
		});
		// The measurement thread of the next repeat would inherit the lowered priority.
		if (!host.clock && !repeat) lowerUiPriority();
	} catch (error) {
		run.fail(error);
	}

	try {
		const {saved, fault} = await run.done;
		const unsavedStatus = saved?.path === null ? exitStatus.failed : null;
		return {saved, status: signalStatus ?? (fault ? exitStatusByErrorKind[fault] : unsavedStatus)};
	} finally {
		removeCrashHandler();
		view?.close();
		for (const line of bufferedNotices) host.stderr.write(line);
	}
}

import {existsSync} from 'node:fs';
import {stat} from 'node:fs/promises';
import {systemClock} from '../../base/clock.ts';
import {formatClockTime} from '../../base/format.ts';
import {getSignalExitStatus} from '../../base/signals.ts';
import {sanitizeTerminalText} from '../../base/text.ts';
import {getJournalPath} from '../../journal/journal.ts';
import {formatSummaryReport} from '../../report/summary.ts';
import type {Result} from '../../results/schema.ts';
import type {TailOutcome} from '../../results/store/journal-tailer.ts';
import {readLatestResult} from '../../results/store/latest.ts';
import {readResult, resolveResultFile} from '../../results/store/read.ts';
import {serializeResult} from '../../results/store/save.ts';
import type {DisplaySnapshot} from '../../ui/hooks/use-snapshot.ts';
import {exitStatus} from '../exit-status.ts';
import type {Flags} from '../flags.ts';
import {getTextOptions, type Host, shouldShowDashboard} from '../host.ts';
import {getScreenOptions} from '../screen-options.ts';
import {printWithBackpressure} from '../standard-output.ts';

type LoadedResult = {path: string; result: Result};

/** Resolves to the exit status when the user quits. */
async function showDashboard(getSnapshot: () => DisplaySnapshot, host: Host): Promise<number> {
	const {openDashboard} = await import('../../ui/dashboard.tsx');
	return new Promise(resolve => {
		const closeDashboard = (signal?: NodeJS.Signals) => {
			dashboard.close();
			resolve(signal ? getSignalExitStatus(signal) : exitStatus.done);
		};
		const dashboard = openDashboard(
			{getSnapshot, onQuit: () => closeDashboard(), onInterrupt: () => closeDashboard('SIGINT'), isReadOnly: true},
			getTextOptions(host),
		);
		host.onSignal(closeDashboard);
	});
}

function formatEndNotice(end: TailOutcome, journalFilePath: string): string {
	switch (end.how) {
		case 'saved':
			return `✔ The run has ended. Saved ${end.path}`;
		case 'not_saved_here':
			return '⚠ The run has ended, but its result is not beside its journal. This is what the journal held.';
		case 'died':
			return `✘ The run died after ${formatClockTime(end.result.duration_s)}. What it measured is in ${journalFilePath}`;
		case 'lost':
			return `⚠ The journal can no longer be followed: ${end.reason}. This is the run up to there.`;
	}
}

/** Displays a run in progress by tailing its journal, and then its final result. */
async function showRunningJournal({path, result}: LoadedResult, host: Host): Promise<number> {
	const {tailJournal} = await import('../../results/store/journal-tailer.ts');
	const exitController = new AbortController();
	const tailer = await tailJournal(path, host.clock ?? systemClock, exitController.signal);
	if (!tailer) {
		const savedResult = await readResult(path.replace(/\.journal$/, '')).catch(() => result);
		return showDashboard(() => ({result: savedResult, live: null}), host);
	}
	let finalSnapshot: DisplaySnapshot | undefined;
	void tailer.ended.then(end => {
		if (end) finalSnapshot = {result: end.result, live: null, notice: sanitizeTerminalText(formatEndNotice(end, path))};
	});
	try {
		const status = await showDashboard(() => finalSnapshot ?? tailer.getSnapshot(), host);
		host.stderr.write(`${finalSnapshot?.notice ?? 'The run continues.'}\n`);
		return status;
	} finally {
		exitController.abort();
	}
}

/** If `path` is a directory, loads its latest result or journal. */
async function loadResult(path: string, host: Host): Promise<LoadedResult> {
	const stats = await stat(path).catch(() => null);
	if (stats?.isDirectory()) {
		const latestLoaded = await readLatestResult(path);
		host.stderr.write(`Showing ${sanitizeTerminalText(latestLoaded.path)}\n`);
		return latestLoaded;
	}
	if (stats && existsSync(getJournalPath(path)))
		host.stderr.write(`A later run, which has not finished, is in ${sanitizeTerminalText(getJournalPath(path))}.\n`);
	return {path: resolveResultFile(path), result: await readResult(path)};
}

export default async function runShowCommand([inputPath = '']: string[], flags: Flags, host: Host): Promise<number> {
	const {path, result} = await loadResult(inputPath, host);
	// Without a TTY on stdin the user could not quit the dashboard.
	if (shouldShowDashboard(host, flags) && process.stdin.isTTY) {
		const isRunning = result.status === 'running' && path.endsWith('.journal');
		return isRunning ? showRunningJournal({path, result}, host) : showDashboard(() => ({result, live: null}), host);
	}
	await printWithBackpressure(
		host,
		flags.json ? serializeResult(result) : `${formatSummaryReport(result, getScreenOptions(host))}\n`,
	);
	return exitStatus.done;
}

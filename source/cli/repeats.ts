import {parse} from 'node:path';
import {formatDateTime} from '../base/format.ts';
import {formatShellCommand} from '../base/platform.ts';
import {getSignalExitStatus} from '../base/signals.ts';
import {sanitizeTerminalText} from '../base/text.ts';
import {checkResultPath} from '../journal/journal.ts';
import type {Job} from '../modes/options.ts';
import {formatRepeatPosition} from '../render/describe.ts';
import type {Result} from '../results/schema.ts';
import {serializeResult} from '../results/store/save.ts';
import {hasBlockingClaims} from '../results/verdict.ts';
import type {RunHooks} from '../run/start-run.ts';
import {exitStatus} from './exit-status.ts';
import type {Flags} from './flags.ts';
import type {Host} from './host.ts';
import {printOutcome} from './outcome.ts';
import {printWithBackpressure} from './standard-output.ts';
import {superviseJob} from './supervise.ts';

const addRepeatSuffix = (out: string, repeat: number) => out.replace(/(\.json)?$/i, `-${repeat}$1`);

/** Results are grouped as repeats by label, so a label is generated if `--label` is not set. */
const resolveRepeatLabel = ({label, out}: Flags) =>
	label ?? (out ? parse(out).name : formatDateTime(new Date().toISOString()));

function* serializeResultArray(results: Result[]): Generator<string> {
	yield '[\n';
	for (const [index, result] of results.entries()) {
		if (index > 0) yield ',\n';
		yield* serializeResult(result);
	}
	yield ']\n';
}

function formatCompareHint(label: string, paths: string[]): string[] {
	if (paths.length < 2) return [];
	return [
		'',
		`These are the repeats of "${label}".`,
		"To compare it with another configuration, add that one's files to:",
		formatShellCommand(['turnscope', 'compare', ...paths]),
	].map(sanitizeTerminalText);
}

/**
 * Runs `job` `repeatCount` times under one label, saving one file per run. Stops after an interrupted or failed run.
 */
export async function runRepeats(
	job: Job,
	repeatCount: number,
	flags: Flags,
	host: Host,
	hooks: Pick<RunHooks, 'finalizeResult'>,
): Promise<number> {
	const label = resolveRepeatLabel(flags);
	const outputPaths = Array.from(
		{length: repeatCount},
		(_, index) => flags.out && addRepeatSuffix(flags.out, index + 1),
	);
	for (const out of outputPaths) if (out) checkResultPath(out, flags);

	let status: number | null = null;
	let stopRun = (_: NodeJS.Signals) => {};
	host.onSignal(signal => {
		status = getSignalExitStatus(signal);
		stopRun(signal);
	});
	const runHost: Host = {
		...host,
		onSignal(listener) {
			stopRun = listener;
		},
	};

	const results: Result[] = [];
	const paths: string[] = [];
	for (const [index, out] of outputPaths.entries()) {
		const repeat = {number: index + 1, total: repeatCount};
		host[flags.json ? 'stderr' : 'stdout'].write(`${index > 0 ? '\n' : ''}${formatRepeatPosition(repeat)}\n`);
		const {saved, ...runOutcome} = await superviseJob(job, {...flags, label, out}, runHost, {...hooks, repeat});
		status ??= runOutcome.status;
		if (!saved) break;
		results.push(saved.result);
		if (saved.path) paths.push(saved.path);
		const isLast = index === repeatCount - 1 || status !== null || saved.result.status !== 'complete';
		if (!flags.json)
			await printOutcome(saved, flags, host, {trailingLines: isLast ? formatCompareHint(label, paths) : []});
		else
			host.stderr.write(
				`${sanitizeTerminalText([saved.saveWarning, saved.path && `Saved ${saved.path}`].filter(Boolean).join(' '))}\n`,
			);
		if (isLast) break;
	}

	if (flags.json) await printWithBackpressure(host, serializeResultArray(results));
	return status ?? (results.some(hasBlockingClaims) ? exitStatus.failed : exitStatus.done);
}

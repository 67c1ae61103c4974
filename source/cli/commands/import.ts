import {setFlagsFromString} from 'node:v8';
import {UserError} from '../../base/errors.ts';
import {assertOutputWritable, writeOutput} from '../../base/files/write.ts';
import {formatCount, formatPlural, formatTokens} from '../../base/format.ts';
import {formatShellCommand} from '../../base/platform.ts';
import {sanitizeTerminalText} from '../../base/text.ts';
import {getDisplayName, stdinPath} from '../../scenario/traces/decompress.ts';
import {findTraceFiles, resolveRealPath, stripCompressionExtension} from '../../scenario/traces/files.ts';
import {readTraces} from '../../scenario/traces/read.ts';
import {serializeScenario} from '../../scenario/traces/write.ts';
import {exitStatus} from '../exit-status.ts';
import type {Flags} from '../flags.ts';
import type {Host} from '../host.ts';

const maxPrintedNotes = 20;

/** Per-file notes come first in `notes`, and are the ones omitted above `maxPrintedNotes`. */
function printNotes(host: Host, notes: string[]): void {
	const omittedCount = Math.max(0, notes.length - maxPrintedNotes);
	const printedNotes =
		omittedCount > 0 ? [...notes.slice(omittedCount), `${formatCount(omittedCount)} more notes are in --json.`] : notes;
	for (const note of printedNotes) host.stderr.write(`${sanitizeTerminalText(note)}\n`);
}

export default async function runImportCommand(
	paths: string[],
	{out, force, json}: Flags,
	host: Host,
): Promise<number> {
	if (out === undefined) throw new UserError('import needs a file to write: --out mine.yaml.');
	if (paths.includes(stdinPath) && process.stdin.isTTY)
		throw new UserError('import - reads a trace from standard input. Pipe one in, or name a file.');
	const discoveredTraces = await findTraceFiles(paths);
	const transcripts = discoveredTraces.files.filter(file => /\.jsonl$/i.test(stripCompressionExtension(file)));
	const inputFileIds = await Promise.all([...paths, ...transcripts].map(resolveRealPath));
	if (inputFileIds.includes(await resolveRealPath(out)))
		throw new UserError(`${out} is a trace to read. Choose another --out.`);
	assertOutputWritable(out, {force});

	// By default V8 lets the heap grow to four times the retained requests before it runs GC.
	setFlagsFromString('--heap-growing-percent=25');
	const parsedTraces = await readTraces(discoveredTraces);
	if (parsedTraces.recording.requests.length === 0) {
		printNotes(host, parsedTraces.notes);
		throw new UserError(
			`No model request is in ${paths.length > 1 ? 'these files' : getDisplayName(paths[0] ?? '')}. import reads Claude Code, Codex and Mooncake JSON Lines, WEKA JSON, and the result of a tap.`,
		);
	}
	const {bytes, summary} = serializeScenario(parsedTraces);
	writeOutput(out, bytes, {force});

	const {formats, requests, threads, notes} = summary;
	printNotes(host, notes);
	const lines = [
		`${formats.join(' and ')}: ${formatPlural(requests, 'request')} in ${formatPlural(threads, 'thread')}, from ${formatPlural(summary.files, 'file')}.`,
		`${formatTokens(summary.prompt_tokens)} tokens in, ${formatTokens(summary.output_tokens)} out. The longest prompt has ${formatCount(summary.max_context_tokens)}; a run skips those past the server's context length.`,
		`Saved. Replay it with: ${sanitizeTerminalText(formatShellCommand(['turnscope', 'run', out]))}`,
	];
	host.stdout.write(`${json ? JSON.stringify(summary, null, 2) : lines.join('\n')}\n`);
	return exitStatus.done;
}

import {getErrorMessage, UserError} from '../../base/errors.ts';
import {formatPlural} from '../../base/format.ts';
import {createClaudeCodeReader} from './claude-code.ts';
import {createCodexReader, isCodexEntry} from './codex.ts';
import {DecompressionError, getDisplayName, readTraceChunks} from './decompress.ts';
import {findSubagentFiles, formatFileList, resolveRealPath, type TraceFiles} from './files.ts';
import {createMooncakeReader, isMooncakeEntry} from './mooncake.ts';
import {Recording, type TraceEntry, TraceEntryError} from './recording.ts';
import {type EntrySplitter, entryLimitText, type SkipCallback, splitLines, splitObjects} from './split.ts';
import {createTapReader, isNonTapResult, isResultFile} from './tap.ts';
import {createWekaReader, isWekaTrace} from './weka.ts';

export type TraceReadResult = {recording: Recording; fileCount: number; skippedLines: number; notes: string[]};

/** The format is detected per line from its fields, so metadata lines at the top of a file do not matter. */
export async function readTraces({files, explicitFiles, notes}: TraceFiles): Promise<TraceReadResult> {
	const recording = new Recording();
	const readResult: TraceReadResult = {recording, fileCount: 0, skippedLines: 0, notes: [...notes]};
	const claudeCodeParser = createClaudeCodeReader(recording);
	const codexParser = createCodexReader(recording);
	const createWekaObjectReader = createWekaReader(recording);
	const visitedRealPaths = new Set<string>();
	const sessionFiles = new Set<string>();
	const emptyFiles: string[] = [];

	async function readTraceFile(file: string, {knownSessionsOnly = false} = {}): Promise<void> {
		const realPath = await resolveRealPath(file);
		if (visitedRealPaths.has(realPath)) return;
		visitedRealPaths.add(realPath);

		const name = getDisplayName(file);
		const readCodex = codexParser.createFileReader();
		const readMooncake = createMooncakeReader(recording);
		let isUnknownSession = false;
		function dispatchEntry(entry: TraceEntry) {
			isUnknownSession ||=
				knownSessionsOnly && Boolean(entry.sessionId) && !claudeCodeParser.hasSession(entry.sessionId);
			if (isUnknownSession) return;
			if (isMooncakeEntry(entry)) return readMooncake(entry);
			if (isCodexEntry(entry)) return readCodex(entry);
			if (entry.type === 'assistant') sessionFiles.add(file);
			claudeCodeParser.readEntry(entry);
		}

		const parseErrors = {firstLocation: '', lines: 0, truncatedLocation: ''};
		const oversizedLines: string[] = [];
		const onSkipped: SkipCallback = (location, reason) => {
			if (reason === 'oversized') oversizedLines.push(location);
			else if (reason === 'truncated') parseErrors.truncatedLocation = location;
			else
				Object.assign(parseErrors, {
					firstLocation: parseErrors.firstLocation || location,
					lines: parseErrors.lines + 1,
				});
		};

		const initialRequestCount = recording.requests.length;
		let splitter: EntrySplitter | undefined;
		let tapParser: ReturnType<typeof createTapReader> | undefined;
		let isJsonArray = false;
		/** An unreadable file in a directory produces a note and does not abort the import. */
		async function* readChunksSkippingErrors(): AsyncGenerator<string> {
			try {
				yield* readTraceChunks(file);
			} catch (error) {
				if (error instanceof DecompressionError)
					readResult.notes.push(`${name}: skipped the rest, as ${error.message}.`);
				else if (explicitFiles.has(file)) throw error;
				else readResult.notes.push(`Skipped a file. ${getErrorMessage(error)}`);
			}
		}

		try {
			for await (const chunk of readChunksSkippingErrors()) {
				if (!splitter && !tapParser && isResultFile(chunk)) {
					if (isNonTapResult(chunk)) {
						readResult.notes.push(
							`Skipped ${name}: it is the result of a run or a watch. Only a tap's has client traffic.`,
						);
						return;
					}
					tapParser = createTapReader(recording, name);
				}
				if (tapParser) {
					tapParser.write(chunk);
					continue;
				}
				if (!splitter) isJsonArray = /^\s*\[/.test(chunk);
				splitter ??= isWekaTrace(chunk)
					? splitObjects(createWekaObjectReader, onSkipped)
					: splitLines(dispatchEntry, onSkipped);
				splitter.write(chunk);
				if (isUnknownSession) return;
			}
			splitter?.end();
			await tapParser?.end();
		} catch (error) {
			throw error instanceof TraceEntryError
				? new UserError(`${name}, ${splitter?.getLocation() ?? 'in requests'}: ${error.message}`)
				: error;
		}

		readResult.skippedLines += oversizedLines.length;
		if (oversizedLines.length > 0) {
			const lineCount = formatPlural(oversizedLines.length, 'line');
			readResult.notes.push(
				`${name}: skipped ${lineCount} over the limit of ${entryLimitText}, from ${oversizedLines[0]}.`,
			);
		}
		if (recording.requests.length === initialRequestCount) {
			emptyFiles.push(name);
			const errorLocation =
				parseErrors.firstLocation || parseErrors.truncatedLocation || (isJsonArray && oversizedLines[0]);
			if (!errorLocation || !explicitFiles.has(file)) return;
			const cause = isJsonArray
				? "is one JSON list. Turn it into lines with jq -c '.[]'"
				: `is not JSON at ${errorLocation}`;
			readResult.notes.push(`${name} ${cause}.`);
			return;
		}
		readResult.fileCount++;
		readResult.skippedLines += parseErrors.lines + (parseErrors.truncatedLocation ? 1 : 0);
		if (parseErrors.firstLocation)
			readResult.notes.push(
				`${name}: skipped ${formatPlural(parseErrors.lines, 'unreadable line')}, from ${parseErrors.firstLocation}.`,
			);
		if (parseErrors.truncatedLocation)
			readResult.notes.push(`${name}: skipped the half-written end, ${parseErrors.truncatedLocation}.`);
	}

	for (const file of files) await readTraceFile(file);
	for (const file of await findSubagentFiles([...sessionFiles])) await readTraceFile(file, {knownSessionsOnly: true});
	try {
		claudeCodeParser.finishReading();
	} catch (error) {
		throw error instanceof TraceEntryError ? new UserError(`In a subagent's progress line, ${error.message}`) : error;
	}
	codexParser.finishReading();
	if (emptyFiles.length > 0 && readResult.fileCount > 0)
		readResult.notes.push(`No new request is in ${formatFileList(emptyFiles)}.`);
	readResult.notes.push(...recording.warnings.formatMessages());
	return readResult;
}

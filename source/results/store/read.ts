import {existsSync} from 'node:fs';
import {UserError} from '../../base/errors.ts';
import {readLines} from '../../base/files/lines.ts';
import {isObject, parseObject} from '../../base/json.ts';
import {limits} from '../../base/limits.ts';
import {getJournalPath} from '../../journal/journal.ts';
import {schemaVersion} from '../../schema/base-result.ts';
import {applyDefaultsAndValidate, FileContentError, type UnvalidatedObject} from '../../schema/validate.ts';
import {savedKinds} from '../../steps/all-saved.ts';
import {createEmptyResult} from '../empty.ts';
import {type Result, resultSchema} from '../schema.ts';
import {addMissingClaims, addMissingWatchFields, migrateResult, redactSavedSecrets} from './migrate.ts';
import {forEachLine, type LineBatches, parseDocument} from './readers/json.ts';

const notAResultMessage = 'is not a result. Give a file that turnscope run, check, watch or tap saved, or its journal.';
const scenarioFileMessage =
	'is a scenario, not a result. Run it with turnscope run, then open the file that the run saves.';

/** Matches the start of every result and journal. The capture group matches only in a journal. */
export const resultPrefixPattern = /^\s*\{\s*("type":\s*"run",\s*)?"schema_version":\s*\d+,\s*"generated"/;

function checkVersion({schema_version: version}: UnvalidatedObject): void {
	if (typeof version === 'number' && version > schemaVersion)
		throw new FileContentError(
			`is of a newer format (schema_version ${version}; this turnscope reads ${schemaVersion}). Update turnscope.`,
		);
}

function parseResultDocument(file: UnvalidatedObject): UnvalidatedObject {
	checkVersion(file);
	if ('schema_version' in file && isObject(file.server)) return file;
	for (const kind of savedKinds) {
		const result = kind.readDocument?.(file);
		if (result) return result;
	}
	throw new FileContentError(Array.isArray(file.steps) ? scenarioFileMessage : notAResultMessage);
}

/**
 * Reads the first two non-blank lines, which identify the format. The returned `lines` restarts from the first line.
 */
async function peekLines(source: AsyncGenerator<string[]>): Promise<{leadingLines: string[]; lines: LineBatches}> {
	const bufferedBatches: string[][] = [];
	let leadingLines: string[] = [];
	while (leadingLines.length < 2) {
		const next = await source.next();
		if (next.done) break;
		bufferedBatches.push(next.value);
		leadingLines = leadingLines.concat(next.value.filter(line => line.trim() !== ''));
	}
	async function* replayLines() {
		yield* bufferedBatches;
		yield* source;
	}
	return {leadingLines, lines: replayLines()};
}

async function parseResultLines(source: AsyncGenerator<string[]>, path: string): Promise<UnvalidatedObject> {
	const {leadingLines, lines} = await peekLines(source);
	const [firstLine] = leadingLines;
	if (!firstLine) throw new FileContentError('is empty. If its run was killed, open the .journal file beside it.');
	if (!/^\s*\{/.test(firstLine))
		throw new FileContentError(
			leadingLines.some(line => line.startsWith('steps:')) ? scenarioFileMessage : notAResultMessage,
		);
	const firstObject = parseObject(firstLine);
	if (!firstObject) return parseResultDocument(await parseDocument(lines));
	if (firstObject.type === 'run') {
		checkVersion(firstObject);
		// Imported lazily, because only a journal needs the aggregator.
		return (await import('./readers/journal.ts')).readJournalResult(lines, path);
	}
	const reader = savedKinds.find(kind => kind.jsonLinesReader?.matchesFirstLine(firstObject))?.jsonLinesReader;
	if (reader) {
		const rows: UnvalidatedObject[] = [];
		const isTruncated = await forEachLine(lines, row => rows.push(row));
		return reader.read(rows, isTruncated);
	}
	if (leadingLines.length > 1) throw new FileContentError(notAResultMessage);
	return parseResultDocument(firstObject);
}

/** Falls back to the journal if the run has not saved its result yet. */
export const resolveResultFile = (path: string): string =>
	!existsSync(path) && existsSync(getJournalPath(path)) ? getJournalPath(path) : path;

function normalizeResult(rawResult: UnvalidatedObject, shouldKeepRequests: boolean): Result {
	const file = migrateResult(rawResult);
	if (!shouldKeepRequests) file.requests = [];
	const defaults = createEmptyResult();
	const server = {...defaults.server, ...(file.server as UnvalidatedObject)};
	const result = applyDefaultsAndValidate(resultSchema, {...defaults, status: 'complete', ...file, server});
	return addMissingClaims(addMissingWatchFields(redactSavedSecrets(result)));
}

const addPathToError = (path: string, error: unknown) =>
	error instanceof FileContentError ? new UserError(`${path} ${error.message}`) : error;

async function parseFullResult(lines: AsyncGenerator<string[]>, filePath: string): Promise<Result> {
	try {
		return normalizeResult(await parseResultLines(lines, filePath), true);
	} catch (error) {
		throw addPathToError(filePath, error);
	} finally {
		await lines.return(null);
	}
}

/** Builds a result without requests from the parsed header of its file. */
export function parseResultHeader(header: UnvalidatedObject, path: string): Result {
	try {
		return normalizeResult(parseResultDocument(header), false);
	} catch (error) {
		throw addPathToError(path, error);
	}
}

/** Reads a result, a journal or a single-measurement file as a complete result. */
export function readResult(path: string): Promise<Result> {
	const filePath = resolveResultFile(path);
	return parseFullResult(readLines(filePath, limits.resultBytes), filePath);
}

/** Like `readResult`, for file content that is already in memory. */
export function parseResultText(text: string, path: string): Promise<Result> {
	async function* generateLines() {
		yield text.split('\n');
	}
	return parseFullResult(generateLines(), path);
}

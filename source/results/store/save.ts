import {rmSync} from 'node:fs';
import {basename, join} from 'node:path';
import {getErrorMessage} from '../../base/errors.ts';
import {serializeJsonChunks} from '../../base/files/large-json.ts';
import {type OutputContent, OutputError, writeOutput} from '../../base/files/write.ts';
import {getFallbackDirectories, getJournalPath} from '../../journal/journal.ts';
import type {Result} from '../schema.ts';

/** Keys of the arrays of requests, turns and samples. */
const rowKeys = ['requests', 'per_turn', 'server', 'gpu'];

/**
 * Serializes `result` as indented JSON with one line per element of the long arrays. The returned iterable can be
 * iterated repeatedly.
 */
export const serializeResult = (result: Result): Iterable<string> => ({
	*[Symbol.iterator]() {
		yield* serializeJsonChunks(result, rowKeys);
		yield '\n';
	},
});

export function removeJournal(resultPath: string): void {
	try {
		rmSync(getJournalPath(resultPath), {force: true});
	} catch {
		// The directory was deleted or became read-only. A leftover journal is harmless.
	}
}

/**
 * The returned `path` is null if no directory was writable. `saveWarning` says why the result is not at
 * `requestedPath`.
 */
export function saveResult(
	content: OutputContent,
	requestedPath: string,
	force: boolean | undefined,
): {path: string | null; saveWarning: string | null} {
	const fallbackName = basename(requestedPath).replace(/(\.json)?$/, `-${process.pid}.json`);
	let saveWarning: string | null = null;
	for (const path of [requestedPath, ...getFallbackDirectories().map(directory => join(directory, fallbackName))]) {
		try {
			writeOutput(path, content, {force: path === requestedPath && force});
			removeJournal(requestedPath);
			return {path, saveWarning};
		} catch (error) {
			saveWarning ??= error instanceof OutputError ? error.problem : getErrorMessage(error);
		}
	}
	return {path: null, saveWarning};
}

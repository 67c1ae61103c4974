import {readdir, stat} from 'node:fs/promises';
import {join} from 'node:path';
import {UserError} from '../../base/errors.ts';
import {createReadError, readTextChunks} from '../../base/files/read.ts';
import type {Result} from '../schema.ts';
import {readResult, resultPrefixPattern} from './read.ts';

async function listResultFilesNewestFirst(directory: string): Promise<string[]> {
	const files = [];
	for (const name of await readdir(directory).catch(error => Promise.reject(createReadError(directory, error)))) {
		const path = join(directory, name);
		const stats = /\.json(\.journal)?$/.test(name) ? await stat(path).catch(() => null) : null;
		if (stats?.isFile()) files.push({path, modified: stats.mtimeMs});
	}
	return files.sort((a, b) => b.modified - a.modified).map(({path}) => path);
}

async function hasResultPrefix(path: string): Promise<boolean> {
	try {
		for await (const chunk of readTextChunks(path)) return resultPrefixPattern.test(chunk);
	} catch {
		// The file is not text, or the user lacks read permission.
	}
	return false;
}

/**
 * Skips JSON files that are not results. Throws for a corrupt result, because an older one would be mistaken for it.
 */
export async function readLatestResult(directory: string): Promise<{path: string; result: Result}> {
	for (const path of await listResultFilesNewestFirst(directory)) {
		try {
			return {path, result: await readResult(path)};
		} catch (error) {
			if (await hasResultPrefix(path)) throw error;
		}
	}
	throw new UserError(`The directory ${directory} holds no result.`);
}

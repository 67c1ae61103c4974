/** Stores one baseline for each server URL. A baseline is the result of a check, which holds no credential. */
import {createHash} from 'node:crypto';
import {statSync} from 'node:fs';
import {join} from 'node:path';
import {UserError} from '../../base/errors.ts';
import {createReadError} from '../../base/files/read.ts';
import {writeOutput} from '../../base/files/write.ts';
import type {Result} from '../../results/schema.ts';
import {readResult} from '../../results/store/read.ts';
import {serializeResult} from '../../results/store/save.ts';
import {normalizeLoopbackUrl} from '../../steps/shared/comparison/configuration-diff.ts';

const maxHostLength = 100;

/** `url` is a result's `server.url`, which has no password, query or key. The digest distinguishes path prefixes. */
export function getBaselinePath(stateDirectory: string, url: string): string {
	const normalizedUrl = normalizeLoopbackUrl(url);
	const host = (URL.parse(normalizedUrl)?.host ?? 'server').replaceAll(/[^\w.-]/g, '_').slice(-maxHostLength);
	const digest = createHash('sha256').update(normalizedUrl).digest('hex').slice(0, 12);
	return join(stateDirectory, 'baselines', `${host}-${digest}.json`);
}

/** Returns null if `url` has no baseline. Throws a `UserError` if the file is unreadable or is not that baseline. */
export async function readBaseline(stateDirectory: string, url: string): Promise<Result | null> {
	const path = getBaselinePath(stateDirectory, url);
	try {
		if (!statSync(path, {throwIfNoEntry: false})) return null;
		const result = await readResult(path);
		if (result.gate?.pass && getBaselinePath(stateDirectory, result.server.url) === path) return result;
		throw new UserError(`${path} is not a passed check of ${url}.`);
	} catch (error) {
		throw createReadError(path, error);
	}
}

/** Replaces the baseline atomically. Throws an `OutputError` if the state directory is not writable. */
export const writeBaseline = (stateDirectory: string, result: Result): void =>
	writeOutput(getBaselinePath(stateDirectory, result.server.url), serializeResult(result), {force: true});

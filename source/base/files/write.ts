import {
	closeSync,
	existsSync,
	fsyncSync,
	mkdirSync,
	openSync,
	realpathSync,
	renameSync,
	rmSync,
	statSync,
	writeFileSync,
} from 'node:fs';
import {dirname, win32} from 'node:path';
import {getErrorCode, getErrorMessage, UserError} from '../errors.ts';
import type {Platform} from '../platform.ts';

const writeErrorMessages: Record<string, string> = {
	EACCES: 'permission is denied',
	EPERM: 'permission is denied',
	EBUSY: 'another program has it open',
	EROFS: 'the file system is read-only',
	ENOSPC: 'the disk is full',
	EDQUOT: 'the disk quota is used up',
	EFBIG: 'the file is over the size limit',
	ENOTDIR: 'part of the path is a file, not a directory',
	EEXIST: 'part of the path is a file, not a directory',
	ENOENT: 'its directory cannot be created',
	EBADF: 'it is not open for writing',
	EIO: 'the device reports an input/output error',
	ENAMETOOLONG: 'the name is too long',
};

export const describeFileError = (error: unknown): string =>
	writeErrorMessages[getErrorCode(error) ?? ''] ?? getErrorMessage(error);

/** Text that may exceed the maximum string length is passed as an iterable of fragments. */
export type OutputContent = string | Buffer | Iterable<string>;

/** Small fragments are batched into one write of at least this many characters. */
const chunkLength = 2 ** 16;

export function* batchIntoChunks(content: OutputContent): Generator<string | Buffer> {
	if (typeof content === 'string' || Buffer.isBuffer(content)) {
		yield content;
		return;
	}
	let chunk = '';
	for (const fragment of content) {
		chunk += fragment;
		if (chunk.length < chunkLength) continue;
		yield chunk;
		chunk = '';
	}
	yield chunk;
}

/** Random rather than the PID, because containers that share a directory can have identical PIDs. */
const generateUniqueSuffix = () => Math.random().toString(36).slice(2, 8);

/** A file write error. `problem` is the message without the remediation, for callers that supply a different one. */
export class OutputError extends UserError {
	constructor(
		readonly problem: string,
		remediation: string,
	) {
		super(`${problem} ${remediation}`);
	}
}

export const createWriteError = (path: string, error: unknown, flag = '--out'): OutputError =>
	new OutputError(`Cannot write ${path}: ${describeFileError(error)}.`, `Choose another path with ${flag}.`);

type OutputOptions = {
	force?: boolean | undefined;
	/** The flag that supplied the path, for error messages. Default: `--out`. */
	flag?: string;
};

function wrapWriteErrors(path: string, flag: string | undefined, performWrite: () => void): void {
	try {
		performWrite();
	} catch (error) {
		throw error instanceof UserError ? error : createWriteError(path, error, flag);
	}
}

/** Avoids Node's recursive mkdir, which hangs under /proc, where mkdir in an existing directory fails with ENOENT. */
function ensureDirectory(directory: string): void {
	if (existsSync(directory)) return;
	// On Windows the root itself (a drive or a network share) can be missing.
	if (dirname(directory) === directory) throw new Error(`there is no ${directory}`);
	ensureDirectory(dirname(directory));
	try {
		mkdirSync(directory);
	} catch (error) {
		if (getErrorCode(error) !== 'EEXIST') throw error;
	}
}

/**
 * Windows rejects most of these characters, and interprets a colon as the start of an NTFS alternate data stream name.
 */
export const findForbiddenCharacter = (path: string, platform: Platform): string | null =>
	platform === 'win32' ? (/[<>:"|?*]/.exec(win32.basename(path))?.[0] ?? null) : null;

/**
 * Verifies that `path` is writable before the work that produces its content. The only side effect is creating the
 * parent directory.
 */
export function assertOutputWritable(path: string, {force = false, flag = '--out'}: OutputOptions): void {
	wrapWriteErrors(path, flag, () => {
		const forbiddenCharacter = findForbiddenCharacter(path, process.platform);
		if (forbiddenCharacter)
			throw new OutputError(
				`Windows allows no ${forbiddenCharacter} in a name, as in ${path}.`,
				`Give ${flag} another.`,
			);
		const existingStats = statSync(path, {throwIfNoEntry: false});
		if (existingStats?.isDirectory() || /[/\\]$/.test(path)) {
			throw new OutputError(`${path} is a directory.`, `Give ${flag} the name of a file.`);
		}
		if (existingStats && !existingStats.isFile())
			throw new OutputError(`${path} is not a regular file.`, `Give ${flag} another name.`);
		if (existingStats && !force)
			throw new OutputError(`${path} exists.`, `Choose another ${flag}, or replace it with --force.`);
		ensureDirectory(dirname(path));
		const probePath = `${path}.${generateUniqueSuffix()}.trial`;
		try {
			writeFileSync(probePath, '\n', {flag: 'wx'});
		} finally {
			rmSync(probePath, {force: true});
		}
	});
}

function writeNewFile(path: string, content: OutputContent, mode: number | undefined): void {
	const fileDescriptor = openSync(path, 'wx', mode);
	try {
		for (const chunk of batchIntoChunks(content)) writeFileSync(fileDescriptor, chunk);
		fsyncSync(fileDescriptor);
	} finally {
		closeSync(fileDescriptor);
	}
}

/** Windows reports EPERM when `targetPath` is open in another program, such as an export open in a spreadsheet. */
function replaceFile(tempPath: string, targetPath: string): void {
	try {
		renameSync(tempPath, targetPath);
	} catch (error) {
		if (process.platform !== 'win32' || getErrorCode(error) !== 'EPERM') throw error;
		throw new Error('another program has it open, or it is read-only');
	}
}

/** Writes atomically through a temporary file and a rename, so a crash never leaves a partial file at `path`. */
export function writeOutput(path: string, content: OutputContent, options: OutputOptions): void {
	assertOutputWritable(path, options);
	wrapWriteErrors(path, options.flag, () => {
		const targetPath = existsSync(path) ? realpathSync(path) : path;
		const tempPath = `${targetPath}.${generateUniqueSuffix()}.draft`;
		try {
			writeNewFile(tempPath, content, statSync(targetPath, {throwIfNoEntry: false})?.mode);
			replaceFile(tempPath, targetPath);
		} finally {
			rmSync(tempPath, {force: true});
		}
	});
}

import {readdir, realpath, stat} from 'node:fs/promises';
import {basename, dirname, extname, join} from 'node:path';
import {createReadError} from '../../base/files/read.ts';
import {formatPlural} from '../../base/format.ts';
import {stdinPath} from './decompress.ts';

/** `explicitFiles` are the files named by the user, as opposed to those found in a directory. */
export type TraceFiles = {files: string[]; explicitFiles: Set<string>; notes: string[]};

export const stripCompressionExtension = (path: string): string => path.replace(/\.(gz|zstd?)$/i, '');

const isTraceName = (path: string) => /\.(jsonl?|ndjson)$/i.test(stripCompressionExtension(path));

const isSubagentFile = (path: string) => /^agent-.*\.jsonl$/.test(stripCompressionExtension(basename(path)));

/** Formats the first file name and the number of other files. */
export const formatFileList = ([firstFile, ...otherFiles]: string[]): string =>
	otherFiles.length > 0 ? `${firstFile} and ${formatPlural(otherFiles.length, 'other file')}` : `${firstFile}`;

/** Symbolic links to directories are not followed, because they can form a cycle. */
async function listFiles(directory: string, {recursive}: {recursive: boolean}): Promise<string[]> {
	const files: string[][] = [];
	for (const entry of await readdir(directory, {withFileTypes: true})) {
		const path = join(directory, entry.name);
		if (!entry.isDirectory()) files.push([path]);
		else if (recursive) files.push(await listFiles(path, {recursive}));
	}
	return files.flat().sort();
}

/**
 * Lists the files in `paths`, recursing into directories. Subagent files are sorted last, so that a duplicated message
 * is attributed to the parent.
 */
export async function findTraceFiles(paths: string[]): Promise<TraceFiles> {
	const filesByInputPath: string[][] = [];
	const explicitFiles = new Set<string>();
	for (const path of paths) {
		try {
			const isDirectory = path !== stdinPath && (await stat(path)).isDirectory();
			if (!isDirectory) explicitFiles.add(path);
			filesByInputPath.push(isDirectory ? await listFiles(path, {recursive: true}) : [path]);
		} catch (error) {
			throw createReadError(path, error);
		}
	}

	const allFiles = new Set(filesByInputPath.flat());
	const files: string[] = [];
	const compressedDuplicates: string[] = [];
	const skippedFiles: string[] = [];
	for (const file of allFiles) {
		if (stripCompressionExtension(file) !== file && allFiles.has(stripCompressionExtension(file)))
			compressedDuplicates.push(file);
		else (explicitFiles.has(file) || isTraceName(file) ? files : skippedFiles).push(file);
	}
	const notes: string[] = [];
	if (compressedDuplicates.length > 0)
		notes.push(
			`Skipped ${formatFileList(compressedDuplicates)}: the decompressed file of the same name is read instead.`,
		);
	if (skippedFiles.length > 0) {
		const rankTraceLikelihood = (path: string) =>
			Number(/\.(jsonl?|ndjson|zip|tar|tgz|gz|zst|xz|bz2|7z)\b/i.test(path));
		skippedFiles.sort((first, second) => rankTraceLikelihood(second) - rankTraceLikelihood(first));
		notes.push(
			`Skipped ${formatFileList(skippedFiles)}: in a directory, only .jsonl, .ndjson and .json files are read, plain or as .gz or .zst.`,
		);
	}
	return {
		files: files.sort((first, second) => Number(isSubagentFile(first)) - Number(isSubagentFile(second))),
		explicitFiles,
		notes,
	};
}

/** Claude Code stores subagent files next to the session file, or in a directory named after it. */
export async function findSubagentFiles(sessionFiles: string[]): Promise<string[]> {
	const parentFiles = sessionFiles
		.filter(file => file !== stdinPath && !isSubagentFile(file))
		.map(stripCompressionExtension);
	const fileLists: string[][] = [];
	for (const directory of new Set(parentFiles.map(dirname)))
		fileLists.push(await listFiles(directory, {recursive: false}).catch(() => []));
	for (const file of parentFiles) {
		const directory = join(dirname(file), basename(file, extname(file)), 'subagents');
		fileLists.push(await listFiles(directory, {recursive: true}).catch(() => []));
	}
	return fileLists.flat().filter(isSubagentFile);
}

/** Falls back to `path` for a pipe or a nonexistent file, which have no real path. */
export const resolveRealPath = (path: string): Promise<string> => realpath(path).catch(() => path);

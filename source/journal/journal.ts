import {closeSync, existsSync, openSync, renameSync, rmSync} from 'node:fs';
import {homedir, tmpdir} from 'node:os';
import {join} from 'node:path';
import {getErrorCode, UserError} from '../base/errors.ts';
import {assertOutputWritable, createWriteError, describeFileError} from '../base/files/write.ts';
import {formatLocalTime} from '../base/format.ts';
import {WriteBuffer} from './write-buffer.ts';

type ResultPathOptions = {out?: string | undefined; force?: boolean | undefined};

export type Journal = {
	resultPath: string;
	append(line: string): void;
	/** Retries the lines whose write failed. Returns the cause if it fails again, or null if the file is up to date. */
	flush(): string | null;
	/** The number of lines in the file, or null while some are still buffered. */
	getLineCount(): number | null;
	/**
	 * Goes on in another file, which takes the journal's name and covers every record so far in `lineCount` lines. If that
	 * fails it throws, and goes on in the old one.
	 */
	replaceWith(replacementPath: string, lineCount: number): void;
	close(): void;
};

export const resultsDirectory = 'results';

export const getJournalPath = (resultPath: string): string => `${resultPath}.journal`;

const createJournalExistsError = (resultPath: string) =>
	new UserError(
		`${getJournalPath(resultPath)} holds a run that is still going or was killed.\nOpen it with turnscope show, choose another --out, or replace it with --force.`,
	);

export function checkResultPath(path: string, {force}: ResultPathOptions): void {
	assertOutputWritable(path, {force});
	if (!force && existsSync(getJournalPath(path))) throw createJournalExistsError(path);
}

/** A model name may be a path or contain arbitrary characters. */
const sanitizeFileName = (name: string) =>
	name
		.replace(/[^\w.-]+/g, '_')
		.replace(/\.{2,}/g, '_')
		.replace(/^[_.-]+|[_.-]+$/g, '')
		.slice(-60);

/** Directories to try if the result cannot be written to its intended path. */
export const getFallbackDirectories = (): string[] =>
	[process.cwd, homedir, tmpdir].flatMap(getDirectory => {
		try {
			return getDirectory();
		} catch {
			// The working directory has been deleted, or a container runs as a user without a home directory.
			return [];
		}
	});

function buildDefaultStem(names: string[]): string {
	const {day, time} = formatLocalTime(Date.now() / 1000);
	return [day, time.replaceAll(':', ''), ...names.map(sanitizeFileName)].join('-');
}

type PathReservation = {resultPath: string; fileDescriptor: number};

/** Reserves `resultPath` by creating its journal exclusively. Returns null if another run has reserved it. */
function tryReservePath(resultPath: string, force: boolean | undefined): PathReservation | null {
	assertOutputWritable(resultPath, {force});
	const path = getJournalPath(resultPath);
	try {
		// Unlinks rather than truncates: a run still in progress keeps its open file, so the records of two runs are not
		// mixed.
		if (force) rmSync(path, {force: true});
		return {resultPath, fileDescriptor: openSync(path, 'wx')};
	} catch (error) {
		if (getErrorCode(error) === 'EEXIST') return null;
		throw createWriteError(path, error);
	}
}

function reserveExplicitPath(out: string, force: boolean | undefined): PathReservation {
	const reservation = tryReservePath(out, force);
	if (!reservation) throw createJournalExistsError(out);
	return reservation;
}

/** Appends a number if needed, so that two runs started in the same second get separate files. */
function reserveNumberedPath(stem: string): PathReservation {
	for (let suffixNumber = 1; ; suffixNumber++) {
		const resultPath = `${stem}${suffixNumber > 1 ? `-${suffixNumber}` : ''}.json`;
		const reservation = existsSync(resultPath) ? null : tryReservePath(resultPath, false);
		if (reservation) return reservation;
	}
}

function reserveDefaultPath(names: string[]): PathReservation {
	const stem = buildDefaultStem(names);
	let firstError: unknown;
	for (const directory of [resultsDirectory, ...getFallbackDirectories()]) {
		try {
			return reserveNumberedPath(join(directory, stem));
		} catch (error) {
			firstError ??= error;
		}
	}
	throw firstError;
}

/** Records are written synchronously before the next request is sent, so `kill -9` loses none. */
export function openJournal({out, force}: ResultPathOptions, names: string[]): Journal {
	const reservation = out ? reserveExplicitPath(out, force) : reserveDefaultPath(names);
	const {resultPath} = reservation;
	let fileDescriptor: number | null = reservation.fileDescriptor;
	let buffer = new WriteBuffer();
	let isClosed = false;

	function flush(): string | null {
		if (isClosed) return null;
		try {
			fileDescriptor ??= openSync(getJournalPath(resultPath), 'a');
			buffer.writeTo(fileDescriptor);
			return null;
		} catch (error) {
			return describeFileError(error);
		}
	}

	return {
		resultPath,
		append(line) {
			if (isClosed) return;
			buffer.add(line);
			flush();
		},
		flush,
		getLineCount: () => (buffer.isEmpty ? buffer.lineCount : null),
		replaceWith(replacementPath, lineCount) {
			const path = getJournalPath(resultPath);
			// Windows cannot replace an open file.
			if (fileDescriptor !== null) closeSync(fileDescriptor);
			fileDescriptor = null;
			try {
				renameSync(replacementPath, path);
				buffer = new WriteBuffer(lineCount);
			} finally {
				fileDescriptor = openSync(path, 'a');
			}
		},
		close() {
			flush();
			isClosed = true;
			if (fileDescriptor !== null) closeSync(fileDescriptor);
		},
	};
}

/** For a run that must continue although no directory is writable. Its result is still saved if possible. */
export const createNoOpJournal = (names: string[], cause: string): Journal => ({
	resultPath: join(resultsDirectory, `${buildDefaultStem(names)}.json`),
	append() {},
	flush: () => cause,
	getLineCount: () => null,
	replaceWith() {},
	close() {},
});

/** The interval between two journalled samples of a watch or tap is the run's age divided by this value. */
export const samplesPerAge = 600;
/** Upper bound on the data that a killed watch loses. */
const maxJournalInterval_s = 60;

export const getJournalInterval = (age_s: number): number => Math.min(maxJournalInterval_s, age_s / samplesPerAge);

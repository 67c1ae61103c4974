import {closeSync, fstatSync, openSync, readSync} from 'node:fs';
import {UserError} from '../../base/errors.ts';
import {createReadError} from '../../base/files/read.ts';
import {parseObject} from '../../base/json.ts';
import type {UnvalidatedObject} from '../../schema/validate.ts';
import type {Result} from '../schema.ts';
import {needsRequestsToMigrate} from './migrate.ts';
import {parseResultHeader, readResult, resultPrefixPattern} from './read.ts';

// The long arrays come last in a saved result. The header before them has every summary metric and is much faster to
// read.

const initialReadBytes = 64 * 1024;

/** A larger file without the prefix of a result is not parsed to find out whether it is one. */
const maxUnrecognizedFileBytes = 2 ** 21;

/** A larger header is read line by line, like any large file. */
const maxHeaderBytes = 2 ** 26;

/** Reads a file incrementally, only as far as requested. */
class FilePrefixReader {
	#bytes = Buffer.alloc(0);
	#position = 0;
	readonly size: number;

	constructor(readonly file: number) {
		this.size = fstatSync(file).size;
		this.#readMore();
	}

	get prefix(): string {
		return this.#bytes.toString('utf8', 0, 200);
	}

	/**
	 * Returns the text from the previous delimiter to `delimiter`, or null if it is not found within `maxHeaderBytes`.
	 */
	readUntil(delimiter: string): string | null {
		const start = this.#position;
		do {
			const end = this.#bytes.indexOf(delimiter, start);
			if (end < 0) continue;
			this.#position = end;
			return this.#bytes.toString('utf8', start, end);
		} while (this.#bytes.length < maxHeaderBytes && this.#readMore());
		return null;
	}

	#readMore(): boolean {
		const bufferedLength = this.#bytes.length;
		const grownBuffer = Buffer.allocUnsafe(
			Math.max(bufferedLength, Math.min(this.size, Math.max(initialReadBytes, 4 * bufferedLength))),
		);
		this.#bytes.copy(grownBuffer);
		const bytesRead = readSync(
			this.file,
			grownBuffer,
			bufferedLength,
			grownBuffer.length - bufferedLength,
			bufferedLength,
		);
		this.#bytes = grownBuffer.subarray(0, bufferedLength + bytesRead);
		return bytesRead > 0;
	}
}

const getFieldDelimiter = (name: string) => `,\n\t"${name}": `;

/** Matches the fields after a request's latencies. No total needs them, and they would dominate the parse time. */
const trailingRequestFieldsPattern = /,"decode_tok_s":.*\}/g;

function readResultHeader(reader: FilePrefixReader): UnvalidatedObject | null {
	const text = reader.readUntil(getFieldDelimiter('requests'));
	const header = text && parseObject(`${text}}`);
	if (!header) return null;
	if (!needsRequestsToMigrate(header)) return header;
	const requests = reader.readUntil(getFieldDelimiter('telemetry'))?.slice(','.length);
	const requestsField = requests && parseObject(`{${requests.replace(trailingRequestFieldsPattern, '}')}}`);
	return requestsField ? {...header, ...requestsField} : null;
}

function readJournalHeader(reader: FilePrefixReader): UnvalidatedObject | null {
	const header = parseObject(reader.readUntil('\n') ?? '');
	return header ? {...header, status: 'interrupted', status_reason: 'it has only a journal so far'} : null;
}

function readFileHeader(path: string): {header: UnvalidatedObject | null; isTurnscopeFile: boolean; size: number} {
	const fileDescriptor = openSync(path, 'r');
	try {
		const reader = new FilePrefixReader(fileDescriptor);
		const [isTurnscopeFile, isJournal] = resultPrefixPattern.exec(reader.prefix) ?? [];
		const header = isTurnscopeFile ? (isJournal ? readJournalHeader : readResultHeader)(reader) : null;
		return {header, isTurnscopeFile: Boolean(isTurnscopeFile), size: reader.size};
	} finally {
		closeSync(fileDescriptor);
	}
}

/**
 * Reads a saved run without its requests and samples; returns null if the file is not a run. A journal yields only the
 * configuration. Throws if a result is corrupt.
 */
export async function readSummary(path: string): Promise<Result | null> {
	let headerInfo: ReturnType<typeof readFileHeader>;
	try {
		headerInfo = readFileHeader(path);
	} catch (error) {
		throw createReadError(path, error);
	}
	const {header, isTurnscopeFile, size} = headerInfo;
	if (header) return parseResultHeader(header, path);
	if (!isTurnscopeFile && size > maxUnrecognizedFileBytes) return null;
	try {
		const result = await readResult(path);
		return {...result, requests: [], telemetry: {...result.telemetry, server: [], gpu: []}};
	} catch (error) {
		if (isTurnscopeFile || !(error instanceof UserError)) throw error;
		return null;
	}
}

import {createReadStream, type ReadStream} from 'node:fs';
import {stat} from 'node:fs/promises';
import {finished} from 'node:stream/promises';
import {getErrorCode, getErrorMessage, UserError} from '../errors.ts';
import {formatCount} from '../format.ts';

const readErrorMessages: Record<string, string> = {
	ENOENT: 'there is no such file',
	EISDIR: 'it is a directory',
	EACCES: 'permission is denied',
};

export const createReadError = (path: string, error: unknown): UserError =>
	error instanceof UserError
		? error
		: new UserError(`Cannot read ${path}: ${readErrorMessages[getErrorCode(error) ?? ''] ?? getErrorMessage(error)}.`);

const createBinaryFileError = (path: string): UserError =>
	new UserError(
		`${path} is not text. If it is an archive, extract it. If it is UTF-16 with no byte-order mark, save it as UTF-8.`,
	);

export const createFileTooLargeError = (path: string, maxBytes: number): UserError =>
	new UserError(`${path} is larger than the limit of ${formatCount(maxBytes / 2 ** 20)} MiB. Split or shorten it.`);

/** Small enough that a decoded chunk is allocated in V8's young generation, even as a two-byte string. */
export const chunkBytes = 60_000;

/**
 * Only this many leading characters are checked for NUL, because a crash can leave NUL bytes at the end of a
 * recoverable file. The first NUL of a tar archive is within this range.
 */
const binaryCheckLength = 108;

/** Decodes UTF-8, or UTF-16 if a byte-order mark indicates it. */
export async function* decodeText(bytes: AsyncIterable<Uint8Array>, path: string): AsyncGenerator<string> {
	const {getBOMEncoding, TextDecoder} = await import('@exodus/bytes/encoding-lite.js');
	let decoder: InstanceType<typeof TextDecoder> | undefined;
	for await (const chunk of bytes) {
		const isFirstChunk = !decoder;
		decoder ??= new TextDecoder(getBOMEncoding(chunk) ?? 'utf-8');
		const text = decoder.decode(chunk, {stream: true});
		if (isFirstChunk && text.slice(0, binaryCheckLength).includes('\0')) throw createBinaryFileError(path);
		if (text) yield text;
	}
	const trailingText = decoder?.decode();
	if (trailingText) yield trailingText;
}

export async function* normalizeLineEndings(chunks: AsyncIterable<string>): AsyncGenerator<string> {
	let followsCarriageReturn = false;
	for await (const chunk of chunks) {
		const text = followsCarriageReturn && chunk.startsWith('\n') ? chunk.slice(1) : chunk;
		followsCarriageReturn = chunk.endsWith('\r');
		yield text.includes('\r') ? text.replace(/\r\n?/g, '\n') : text;
	}
}

/** Streams a file's text in chunks, with line endings normalized to LF. A chunk can end mid-line. */
export async function* readTextChunks(path: string): AsyncGenerator<string> {
	let stream: ReadStream | undefined;
	try {
		stream = createReadStream(path, {highWaterMark: chunkBytes});
		yield* normalizeLineEndings(decodeText(stream, path));
	} catch (error) {
		throw createReadError(path, error);
	} finally {
		// A stream closes its file descriptor asynchronously, and Windows cannot replace the file until then.
		if (stream) await finished(stream.destroy()).catch(() => {});
	}
}

export async function readTextFile(path: string, maxBytes: number): Promise<string> {
	try {
		if ((await stat(path)).size > maxBytes) throw createFileTooLargeError(path, maxBytes);
		let text = '';
		for await (const chunk of readTextChunks(path)) {
			if (chunk.includes('\0')) throw createBinaryFileError(path);
			text += chunk;
			// A pipe reports no size, so `maxBytes` is also enforced while reading.
			if (text.length > maxBytes) throw createFileTooLargeError(path, maxBytes);
		}
		return text;
	} catch (error) {
		throw createReadError(path, error);
	}
}

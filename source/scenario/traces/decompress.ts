import {createReadStream} from 'node:fs';
import {pipeline, Readable, type Transform} from 'node:stream';
import {createGunzip, createZstdDecompress} from 'node:zlib';
import {getErrorMessage} from '../../base/errors.ts';
import {chunkBytes, createReadError, decodeText, normalizeLineEndings} from '../../base/files/read.ts';

export const stdinPath = '-';

export const getDisplayName = (path: string): string => (path === stdinPath ? 'standard input' : path);

type ByteStream = AsyncIterable<Uint8Array>;

/** A compressed file is truncated or corrupt. The data decompressed before the error is valid. */
export class DecompressionError extends Error {}

/** Number of leading bytes used for format detection. */
const headBytes = 2 ** 16;

/** Merges the first chunks up to `headBytes`, because a pipe or a decompressor can emit arbitrarily small chunks. */
async function* coalesceHeadChunks(chunks: ByteStream): AsyncGenerator<Uint8Array> {
	let head: Uint8Array[] | null = [];
	let bufferedBytes = 0;
	try {
		for await (const chunk of chunks) {
			if (!head) {
				yield chunk;
				continue;
			}
			head.push(chunk);
			bufferedBytes += chunk.length;
			if (bufferedBytes < headBytes) continue;
			const headBuffer = Buffer.concat(head);
			head = null;
			yield headBuffer;
		}
	} finally {
		if (head && bufferedBytes > 0) yield Buffer.concat(head);
	}
}

/** Errors propagate to the consumer through the returned stream. */
const decompress = (compressed: ByteStream, decompressor: Transform): ByteStream =>
	pipeline(Readable.from(compressed), decompressor, () => {});

/** Formats by hexadecimal magic number. A zstd file can also start with a skippable frame. */
const compressionFormats = [
	{name: 'gzip', signature: /^1f8b/, createDecompressor: createGunzip},
	{name: 'zstd', signature: /^(28b52ffd|5.2a4d18)/, createDecompressor: createZstdDecompress},
];

async function* decompressIfNeeded(source: ByteStream): ByteStream {
	const chunks = coalesceHeadChunks(source);
	const {value: head} = await chunks.next();
	if (!head) return;
	async function* iterateAllChunks(): ByteStream {
		yield head;
		yield* chunks;
	}
	const magicHex = Buffer.from(head.subarray(0, 4)).toString('hex');
	const compressionFormat = compressionFormats.find(({signature}) => signature.test(magicHex));
	if (!compressionFormat) return yield* iterateAllChunks();
	try {
		yield* decompress(iterateAllChunks(), compressionFormat.createDecompressor());
	} catch (error) {
		throw new DecompressionError(`its ${compressionFormat.name} data is damaged (${getErrorMessage(error)})`);
	}
}

/** Streams the text of a file or of stdin, decompressing gzip and zstd. */
export async function* readTraceChunks(path: string): AsyncGenerator<string> {
	const name = getDisplayName(path);
	const source = path === stdinPath ? process.stdin : createReadStream(path, {highWaterMark: chunkBytes});
	try {
		yield* normalizeLineEndings(decodeText(coalesceHeadChunks(decompressIfNeeded(source)), name));
	} catch (error) {
		throw error instanceof DecompressionError ? error : createReadError(name, error);
	} finally {
		source.destroy();
	}
}

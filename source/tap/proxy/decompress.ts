import type {Transform} from 'node:stream';
import {createBrotliDecompress, createUnzip, createZstdDecompress} from 'node:zlib';

export type TimedBytes = {bytes: Buffer; at_s: number};

type ChunkHandler = (bytes: Buffer, at_s: number) => void;

/** Writes one read at a time, so that each output chunk gets the timestamp of the read that completed it. */
async function decompressZlib(stream: Transform, reads: Iterable<TimedBytes>, onChunk: ChunkHandler): Promise<void> {
	let current_s = 0;
	let rejectWrite: (error: Error) => void = () => {};
	stream.on('error', error => rejectWrite(error));
	stream.on('data', bytes => {
		try {
			onChunk(bytes, current_s);
		} catch (error) {
			rejectWrite(error as Error);
			stream.destroy();
		}
	});
	try {
		for (const {bytes, at_s} of reads) {
			current_s = at_s;
			await new Promise<void>((resolve, reject) => {
				rejectWrite = reject;
				stream.write(bytes, error => (error ? reject(error) : resolve()));
			});
		}
	} finally {
		stream.destroy();
	}
}

/**
 * Decodes `reads` according to `encoding` and passes each chunk to `onRead`. Throws on corrupt data or if the output
 * exceeds `maxBytes`.
 */
export async function decompressBody(
	encoding: string | undefined,
	reads: Iterable<TimedBytes>,
	maxBytes: number,
	onRead: ChunkHandler,
): Promise<void> {
	let totalBytes = 0;
	function emitChunk(bytes: Buffer, at_s: number): void {
		totalBytes += bytes.length;
		if (totalBytes > maxBytes) throw new Error(`the decompressed body exceeds the size limit of ${maxBytes} bytes`);
		if (bytes.length > 0) onRead(bytes, at_s);
	}

	const encodingName = encoding?.toLowerCase();
	if (encodingName === 'gzip' || encodingName === 'deflate') await decompressZlib(createUnzip(), reads, emitChunk);
	else if (encodingName === 'br') await decompressZlib(createBrotliDecompress(), reads, emitChunk);
	else if (encodingName === 'zstd') await decompressZlib(createZstdDecompress(), reads, emitChunk);
	else for (const {bytes, at_s} of reads) emitChunk(bytes, at_s);
}

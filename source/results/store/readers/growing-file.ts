import {type FileHandle, open, stat} from 'node:fs/promises';
import {getErrorCode} from '../../../base/errors.ts';
import {chunkBytes} from '../../../base/files/read.ts';

/** Number of most recently read bytes that must be unchanged; otherwise the file has been rewritten. */
const verificationBytes = 256;
const lineFeed = 0x0a;

/** Reads complete lines from an append-only file. Remains readable after the file is unlinked. */
export class GrowingFile {
	#position = 0;
	#lastBytes: Buffer = Buffer.alloc(0);
	#partialLine: Buffer[] = [];

	private constructor(
		readonly path: string,
		private readonly handle: FileHandle,
	) {}

	/** Returns null if the file does not exist. */
	static async open(path: string): Promise<GrowingFile | null> {
		try {
			return new GrowingFile(path, await open(path));
		} catch (error) {
			if (getErrorCode(error) === 'ENOENT') return null;
			throw error;
		}
	}

	async #readBytesAt(position: number, length: number): Promise<Buffer> {
		const {buffer, bytesRead} = await this.handle.read(Buffer.allocUnsafe(length), 0, length, position);
		return buffer.subarray(0, bytesRead);
	}

	/** Checks whether `path` still refers to the open file and whether the bytes already read are unchanged. */
	async checkState(): Promise<'same' | 'rewritten' | 'removed'> {
		// On Windows an inode number exceeds the precision of a double.
		const bigintOptions = {bigint: true} as const;
		const [pathStats, handleStats] = await Promise.all([
			stat(this.path, bigintOptions).catch(() => null),
			this.handle.stat(bigintOptions),
		]);
		if (!pathStats) return 'removed';
		if (pathStats.ino !== handleStats.ino) return 'rewritten';
		const {length} = this.#lastBytes;
		return this.#lastBytes.equals(await this.#readBytesAt(this.#position - length, length)) ? 'same' : 'rewritten';
	}

	/** Yields the lines completed since the previous call. */
	async *readNewLines(): AsyncGenerator<string[]> {
		const {size} = await this.handle.stat();
		while (this.#position < size) {
			const bytes = await this.#readBytesAt(this.#position, Math.min(chunkBytes, size - this.#position));
			if (bytes.length === 0) return;
			this.#position += bytes.length;
			this.#lastBytes = bytes.subarray(-verificationBytes);
			const end = bytes.lastIndexOf(lineFeed) + 1;
			const completeLines = end > 0 ? Buffer.concat([...this.#partialLine.splice(0), bytes.subarray(0, end)]) : null;
			this.#partialLine.push(bytes.subarray(end));
			if (completeLines) yield completeLines.toString().split('\n');
		}
	}

	close(): Promise<void> {
		return this.handle.close();
	}
}

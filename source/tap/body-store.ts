import {crc32} from 'node:zlib';

/** A request body, stored as blocks that may be shared with other bodies. */
export class StoredBody {
	constructor(
		readonly blocks: Buffer[],
		readonly length: number,
	) {}

	toBuffer(): Buffer {
		return Buffer.concat(this.blocks, this.length);
	}

	toString(): string {
		return this.toBuffer().toString();
	}
}

const blockBytes = 32 * 1024;

/**
 * Deduplicates blocks by content, because each turn starts with the same bytes as the previous one. A block is retained
 * while any body references it.
 */
export function createBodyStore(): (body: Buffer) => StoredBody {
	const blocksByChecksum = new Map<number, WeakRef<Buffer>>();
	const finalizationRegistry = new FinalizationRegistry<number>(checksum => {
		if (!blocksByChecksum.get(checksum)?.deref()) blocksByChecksum.delete(checksum);
	});

	function internBlock(bytes: Buffer): Buffer {
		const checksum = crc32(bytes);
		const existingBlock = blocksByChecksum.get(checksum)?.deref();
		if (existingBlock?.equals(bytes)) return existingBlock;
		// Allocates outside Node's shared buffer pool, because a slice would keep the entire pool alive.
		const block = Buffer.allocUnsafeSlow(bytes.length);
		bytes.copy(block);
		blocksByChecksum.set(checksum, new WeakRef(block));
		finalizationRegistry.register(block, checksum);
		return block;
	}

	return body => {
		const bodyBlocks: Buffer[] = [];
		for (let start = 0; start < body.length; start += blockBytes)
			bodyBlocks.push(internBlock(body.subarray(start, start + blockBytes)));
		return new StoredBody(bodyBlocks, body.length);
	};
}

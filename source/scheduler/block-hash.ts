/**
 * Extends the hash `parent` by the token IDs from `start` to `end`. Two 32-bit lanes give 53 bits, so collisions are
 * negligible among millions of blocks.
 */
export function extendHash(parent: number, ids: number[], start = 0, end = ids.length): number {
	let low = (parent >>> 0) ^ 0x9e3779b9;
	let high = Math.floor(parent / 2 ** 32) ^ 0x7f4a7c15;
	for (let index = start; index < end; index++) {
		low = Math.imul(low ^ (ids[index] as number), 0x85ebca6b);
		low ^= low >>> 15;
		high = Math.imul(high ^ low, 0xc2b2ae35);
		high ^= high >>> 13;
		low = (low + high) | 0;
	}
	return (high >>> 11) * 2 ** 32 + (low >>> 0);
}

/** A token sequence as prefix-cache block hashes. Each block's hash also covers all preceding tokens. */
export class HashedTokens {
	private constructor(
		private readonly blockSize: number,
		private readonly root: number,
		readonly hashes: number[],
		private tail: number[],
	) {}

	static fromTokenIds(ids: number[], blockSize: number, root: number): HashedTokens {
		const hashes: number[] = [];
		for (let end = blockSize; end <= ids.length; end += blockSize) {
			hashes.push(extendHash(hashes.at(-1) ?? root, ids, end - blockSize, end));
		}
		return new HashedTokens(blockSize, root, hashes, ids.slice(hashes.length * blockSize));
	}

	/** Creates full blocks with `hashes` plus one token, which is always computed. */
	static fromBlockHashes(hashes: number[], blockSize: number): HashedTokens {
		return new HashedTokens(blockSize, 0, hashes, [0]);
	}

	get length(): number {
		return this.hashes.length * this.blockSize + this.tail.length;
	}

	/** The hash of all tokens. */
	get digest(): number {
		return extendHash(this.hashes.at(-1) ?? this.root, this.tail);
	}

	push(id: number): void {
		if (this.tail.push(id) < this.blockSize) return;
		this.hashes.push(this.digest);
		this.tail = [];
	}

	copy(): HashedTokens {
		return new HashedTokens(this.blockSize, this.root, [...this.hashes], [...this.tail]);
	}
}

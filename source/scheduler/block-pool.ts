const noHash = -1;

/**
 * Blocks are integer IDs: a prediction allocates millions, and as objects their main cost would be garbage collection.
 */
type BlockId = number;

/**
 * Sentinel of the circular LRU list of idle blocks (its `newer` is the oldest block) and terminator of each list of
 * copies.
 */
const sentinelBlock: BlockId = 0;

/** The blocks of one sequence: its full blocks in order, and the number of reserved blocks not yet filled. */
export type BlockAllocation = {fullBlocks: BlockId[]; unfilledCount: number};

/**
 * KV cache block allocator. Each block is empty, referenced by a sequence, or idle; idle blocks are evicted in LRU
 * order.
 */
export class BlockPool {
	private emptyCount: number;
	private idleCount = 0;
	/** The first block with each hash. */
	private readonly blockByHash = new Map<number, BlockId>();
	/** Block IDs freed by eviction, available for reuse. */
	private readonly freeIds: BlockId[] = [];

	// The next five arrays are indexed by block ID.
	private readonly hash = [noHash];
	private readonly refCounts = [0];
	/** Links blocks with the same hash: content computed twice occupies two blocks, as in vLLM. */
	private readonly nextCopy = [sentinelBlock];
	/** Doubly linked LRU list of the blocks whose reference count is 0. */
	private readonly older = [sentinelBlock];
	private readonly newer = [sentinelBlock];

	constructor(private readonly size: number) {
		this.emptyCount = size;
	}

	/** As in vLLM, idle blocks count as free. */
	get usage(): number {
		return 1 - (this.emptyCount + this.idleCount) / this.size;
	}

	/** Returns the cached blocks for the longest prefix of `hashes`, at most `maxBlocks`. */
	matchPrefix(hashes: number[], maxBlocks: number): BlockId[] {
		const blocks: BlockId[] = [];
		while (blocks.length < maxBlocks) {
			const block = this.blockByHash.get(hashes[blocks.length] as number);
			if (block === undefined) break;
			blocks.push(block);
		}
		return blocks;
	}

	/**
	 * Reserves `count` unfilled blocks, or returns false with no change if they do not fit. An empty allocation may start
	 * with `cachedBlocks`.
	 */
	reserve(allocation: BlockAllocation, count: number, cachedBlocks?: BlockId[]): boolean {
		let requiredBlocks = count;
		for (const block of cachedBlocks ?? []) if (this.refCounts[block] === 0) requiredBlocks++;
		if (requiredBlocks > this.emptyCount + this.idleCount) return false;
		if (cachedBlocks) {
			for (const block of cachedBlocks) if (this.adjustRefCount(block, 1) === 1) this.removeFromLru(block);
			allocation.fullBlocks = cachedBlocks;
		}
		for (; this.emptyCount < count; this.emptyCount++) this.evict(this.newer[sentinelBlock] as BlockId);
		this.emptyCount -= count;
		allocation.unfilledCount += count;
		return true;
	}

	/** Marks the allocation's next block as full and adds it to the prefix cache under `hash`. */
	commitBlock(allocation: BlockAllocation, hash: number): void {
		const block = this.createBlock(hash, 1);
		allocation.unfilledCount--;
		allocation.fullBlocks.push(block);
		const firstCopy = this.blockByHash.get(hash);
		if (firstCopy === undefined) this.blockByHash.set(hash, block);
		else this.nextCopy[this.findPreviousCopy(sentinelBlock, firstCopy)] = block;
	}

	/**
	 * Releases blocks in reverse order, so that eviction shortens a prefix and never leaves a gap. As in vLLM, an
	 * unfilled block can never be a cache hit but still enters the LRU list.
	 */
	release(allocation: BlockAllocation): void {
		for (; allocation.unfilledCount > 0; allocation.unfilledCount--) this.appendToLru(this.createBlock(noHash, 0));
		for (const block of allocation.fullBlocks.reverse())
			if (this.adjustRefCount(block, -1) === 0) this.appendToLru(block);
		allocation.fullBlocks = [];
	}

	private createBlock(hash: number, refCount: number): BlockId {
		const block = this.freeIds.pop() ?? this.hash.length;
		this.hash[block] = hash;
		this.refCounts[block] = refCount;
		this.nextCopy[block] = sentinelBlock;
		this.older[block] = sentinelBlock;
		this.newer[block] = sentinelBlock;
		return block;
	}

	private adjustRefCount(block: BlockId, delta: number): number {
		this.refCounts[block] = (this.refCounts[block] as number) + delta;
		return this.refCounts[block];
	}

	private findPreviousCopy(block: BlockId, firstCopy: BlockId): BlockId {
		let copy = firstCopy;
		while (this.nextCopy[copy] !== block) copy = this.nextCopy[copy] as BlockId;
		return copy;
	}

	private evict(block: BlockId): void {
		this.removeFromLru(block);
		this.freeIds.push(block);
		const hash = this.hash[block] as number;
		const next = this.nextCopy[block] as BlockId;
		const firstCopy = this.blockByHash.get(hash);
		if (firstCopy === undefined) return;
		if (firstCopy !== block) this.nextCopy[this.findPreviousCopy(block, firstCopy)] = next;
		else if (next === sentinelBlock) this.blockByHash.delete(hash);
		else this.blockByHash.set(hash, next);
	}

	private appendToLru(block: BlockId): void {
		this.linkBlocks(this.older[sentinelBlock] as BlockId, block);
		this.linkBlocks(block, sentinelBlock);
		this.idleCount++;
	}

	private removeFromLru(block: BlockId): void {
		this.linkBlocks(this.older[block] as BlockId, this.newer[block] as BlockId);
		this.idleCount--;
	}

	private linkBlocks(older: BlockId, newer: BlockId): void {
		this.newer[older] = newer;
		this.older[newer] = older;
	}
}

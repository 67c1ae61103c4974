import type {HashedTokens} from './block-hash.ts';
import {BlockPool} from './block-pool.ts';
import type {Sequence} from './sequence.ts';

/** Creates the counters that /metrics exports. */
export const createEngineCounters = () => ({
	prefixQueries: 0,
	prefixHits: 0,
	externalQueries: 0,
	externalHits: 0,
	promptComputed: 0,
	promptCached: 0,
	promptTransferred: 0,
	generated: 0,
	preemptions: 0,
	finished: {stop: 0, length: 0, abort: 0},
	nixl: {transfers: 0, bytes: 0, seconds: 0, failed: 0, expired: 0},
});
export type EngineCounters = ReturnType<typeof createEngineCounters>;

/** The work of one scheduler step. */
export type StepWork = {
	prefillTokens: number;
	/** Sum of the context lengths of the tokens prefilled in this step. */
	prefillContext: number;
	streams: number;
	/** Sum of the context lengths of the streams that decode a token in this step. */
	decodeContext: number;
};

export type SchedulerSettings = {
	pool_tokens: number;
	block_size: number;
	slots: number;
	prefill_chunk_tokens: number;
	prefix_caching: boolean;
	/** A cache hit can end only at a multiple of this many tokens; 0 allows any block boundary. */
	checkpoint_tokens: number;
};

/**
 * Continuous batching: each step decodes one token of every running sequence and prefills one chunk. The caller
 * supplies the time.
 */
export class Scheduler {
	readonly pool: BlockPool;
	readonly waiting: Sequence[] = [];
	readonly running: Sequence[] = [];

	constructor(
		private readonly settings: SchedulerSettings,
		private readonly getStepSeconds: (work: StepWork) => number,
		private readonly counters = createEngineCounters(),
	) {
		this.pool = new BlockPool(Math.floor(settings.pool_tokens / settings.block_size));
	}

	/** The last token is never a cache hit, since its logits are needed to sample the next token. */
	findCachedBlocks(tokens: HashedTokens) {
		const {block_size, checkpoint_tokens} = this.settings;
		const blocks = this.pool.matchPrefix(tokens.hashes, Math.floor((tokens.length - 1) / block_size));
		if (checkpoint_tokens === 0) return blocks;
		return blocks.slice(0, blocks.length - (blocks.length % (checkpoint_tokens / block_size)));
	}

	/** Schedules the step that starts at `start_ms` and returns its duration in milliseconds. */
	beginStep(start_ms: number): number {
		const {slots, prefill_chunk_tokens} = this.settings;
		const preemptionsBefore = this.counters.preemptions;
		const work: StepWork = {prefillTokens: 0, prefillContext: 0, streams: 0, decodeContext: 0};
		for (const sequence of this.running) {
			if (sequence.state === 'prefill') this.schedulePrefill(sequence, work);
			else if (this.allocateDecodeBlock(sequence)) {
				work.streams++;
				work.decodeContext += sequence.position;
				this.computeTokens(sequence, 1);
			}
		}
		const canAdmit = this.counters.preemptions === preemptionsBefore;
		while (canAdmit && work.prefillTokens < prefill_chunk_tokens && this.running.length < slots) {
			const nextSequence = this.waiting[0];
			if (!nextSequence || nextSequence.request.arrived_ms > start_ms || !this.admit(nextSequence)) break;
			nextSequence.started_ms ??= start_ms;
			this.schedulePrefill(nextSequence, work);
		}

		return this.getStepSeconds(work) * 1000;
	}

	endStep(end_ms: number): void {
		for (const sequence of this.running.slice()) {
			if (sequence.state === 'ended' || sequence.position < sequence.tokens.length) continue;
			const {reply, onToken, onEnd} = sequence.request;
			const token = reply.tokens[sequence.outputTokens];
			if (token) {
				this.recordToken(sequence, end_ms);
				sequence.state = 'decode';
				sequence.tokens.push(token.id);
				onToken(sequence.outputTokens++);
			}
			if (sequence.outputTokens < reply.tokens.length) continue;
			this.remove(sequence, reply.finish === 'length' ? 'length' : 'stop');
			onEnd();
		}
	}

	remove(sequence: Sequence, reason: keyof EngineCounters['finished']): void {
		if (sequence.state === 'ended') return;
		const queue = sequence.state === 'waiting' ? this.waiting : this.running;
		queue.splice(queue.indexOf(sequence), 1);
		sequence.state = 'ended';
		this.pool.release(sequence.allocation);
		this.counters.finished[reason]++;
	}

	/** Admits the head of the waiting queue if all its tokens fit in the KV cache with the running sequences. */
	private admit(sequence: Sequence): boolean {
		const {tokens, request} = sequence;
		const {block_size, prefix_caching} = this.settings;
		const usesPrefixCache = prefix_caching && request.readsCache;
		const blocks = usesPrefixCache ? this.findCachedBlocks(tokens) : [];
		if (!this.pool.reserve(sequence.allocation, Math.ceil(tokens.length / block_size) - blocks.length, blocks))
			return false;
		this.waiting.shift();
		this.running.push(sequence);
		sequence.state = 'prefill';
		sequence.position = blocks.length * block_size;
		// A sequence that resumes after a preemption is not counted again.
		if (sequence.cacheHits) return true;

		const localTokens = sequence.position;
		const externalTokens = Math.max(0, Math.min(request.remoteTokens, tokens.length - 1) - localTokens);
		sequence.cacheHits = {local: localTokens, external: externalTokens};
		sequence.position += externalTokens;
		if (usesPrefixCache) this.counters.prefixQueries += tokens.length;
		this.counters.prefixHits += localTokens;
		this.counters.externalQueries += tokens.length - localTokens;
		this.counters.externalHits += externalTokens;
		return true;
	}

	/**
	 * Allocates a block for the sequence's newest token, preempting the most recently admitted sequences if needed,
	 * possibly including itself.
	 */
	private allocateDecodeBlock(sequence: Sequence): boolean {
		const {allocation} = sequence;
		if (sequence.position < (allocation.fullBlocks.length + allocation.unfilledCount) * this.settings.block_size)
			return true;
		while (!this.pool.reserve(allocation, 1)) {
			const newestSequence = this.running.pop() as Sequence;
			this.pool.release(newestSequence.allocation);
			newestSequence.state = 'waiting';
			newestSequence.preemptions++;
			this.waiting.unshift(newestSequence);
			this.counters.preemptions++;
			if (newestSequence === sequence) return false;
		}
		return true;
	}

	/** Adds as many of the sequence's prompt tokens to `work` as the remaining prefill chunk budget allows. */
	private schedulePrefill(sequence: Sequence, work: StepWork): void {
		const tokenBudget = this.settings.prefill_chunk_tokens - work.prefillTokens;
		const tokenCount = Math.min(tokenBudget, sequence.tokens.length - sequence.position);
		work.prefillTokens += tokenCount;
		work.prefillContext += tokenCount * (sequence.position + tokenCount / 2);
		sequence.computedTokens += tokenCount;
		this.computeTokens(sequence, tokenCount);
	}

	private computeTokens(sequence: Sequence, tokenCount: number): void {
		const {allocation, tokens} = sequence;
		sequence.position += tokenCount;
		if (!this.settings.prefix_caching) return;
		const fullBlocks = Math.floor(sequence.position / this.settings.block_size);
		while (allocation.fullBlocks.length < fullBlocks)
			this.pool.commitBlock(allocation, tokens.hashes[allocation.fullBlocks.length] as number);
	}

	private recordToken(sequence: Sequence, now_ms: number): void {
		const {counters} = this;
		sequence.lastToken_ms = now_ms;
		counters.generated++;
		if (sequence.outputTokens > 0) return;
		counters.promptComputed += sequence.tokens.length - sequence.cachedTokens;
		counters.promptCached += sequence.cacheHits?.local ?? 0;
		counters.promptTransferred += sequence.cacheHits?.external ?? 0;
	}
}

import type {HashedTokens} from './block-hash.ts';
import type {BlockAllocation} from './block-pool.ts';

type SequenceRequest = {
	prompt: HashedTokens;
	reply: {tokens: readonly {id: number}[]; finish: string};
	arrived_ms: number;
	readsCache: boolean;
	/** Prompt tokens whose KV was transferred from another instance. */
	remoteTokens: number;
	/** `index` is the token's position in the response. */
	onToken(index: number): void;
	onEnd(): void;
};

/** Scheduler state of one sample of one request. */
export class Sequence {
	/** The prompt and the output so far. */
	readonly tokens: HashedTokens;
	readonly allocation: BlockAllocation = {fullBlocks: [], unfilledCount: 0};
	state: 'waiting' | 'prefill' | 'decode' | 'ended' = 'waiting';
	/** Number of tokens whose KV is in the cache. */
	position = 0;
	outputTokens = 0;
	/** Prompt tokens found in the local cache at first admission, and those transferred from another instance. */
	cacheHits: {local: number; external: number} | null = null;
	/** Tokens prefilled, including recomputation after a preemption. */
	computedTokens = 0;
	preemptions = 0;
	/** Time of the sequence's first admission. */
	started_ms: number | null = null;
	lastToken_ms: number;

	constructor(readonly request: SequenceRequest) {
		this.tokens = request.prompt.copy();
		this.lastToken_ms = request.arrived_ms;
	}

	get cachedTokens(): number {
		return this.cacheHits ? this.cacheHits.local + this.cacheHits.external : 0;
	}
}

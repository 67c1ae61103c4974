import type {Completion} from '../api/protocols/completion.ts';
import type {Server} from '../schema/server.ts';

/** A cache hit smaller than any typical block is the chat template's prefix, which every prompt shares. */
const templateHitTokens = 16;

/** Large enough for the calibration requests, which are the only repeated requests. */
const historyLimits = {bodies: 64, characters: 50_000};

/** Two token counts of one prompt can differ slightly, for example when the chat template contains the date. */
const minRepeatCountRatio = 0.9;

/** Infers the meaning of a server's usage fields from its responses. */
export class UsageSemantics {
	/** Whether the prompt token count excludes cached tokens; null until a response reveals it. */
	excludesCachedTokens: boolean | null = null;
	/** `hits_only` applies only while no evidence contradicts treating a missing cached count as a cache miss. */
	reporting: Server['cached_reporting'] = null;
	hasHit = false;
	#minCachedTokens = Number.POSITIVE_INFINITY;
	#hasResponded = false;
	readonly #countsByBody = new Map<string, number>();

	/** Updates the inferred semantics from a successful request. */
	recordCompletion(
		body: string | Buffer,
		{usage: {prompt, cached, cachedExceedsPrompt}, excludesCachedTokens}: Completion,
	): void {
		if (cachedExceedsPrompt) this.reporting = 'always';
		if (excludesCachedTokens) this.excludesCachedTokens = true;
		if (prompt !== null && typeof body === 'string') this.#recordPromptCount(body, prompt);
		if (cached !== null) this.#recordCachedTokens(cached);
		// On this server a cache hit shows as a reduced prompt count, so a full count means a miss.
		else if (this.excludesCachedTokens) this.reporting ??= 'hits_only';
		this.#hasResponded = true;
	}

	/**
	 * A server that reports a cached count even for a new prompt always reports one. A missing count then means that some
	 * worker does not report.
	 */
	#recordCachedTokens(cached: number): void {
		if (cached < templateHitTokens || !this.#hasResponded) this.reporting = 'always';
		else this.reporting ??= 'hits_only';
		this.hasHit ||= cached > 0;
		this.#minCachedTokens = Math.min(this.#minCachedTokens, cached);
	}

	/**
	 * A truncating server counts the same prompt identically each time. A lower count on a repeat means that cached
	 * tokens are excluded.
	 */
	#recordPromptCount(body: string, prompt: number): void {
		const previousCount = this.#countsByBody.get(body);
		if (previousCount !== undefined && prompt < previousCount * minRepeatCountRatio) this.excludesCachedTokens = true;
		const hasCapacity = this.#countsByBody.size < historyLimits.bodies && body.length <= historyLimits.characters;
		if (previousCount === undefined && hasCapacity) this.#countsByBody.set(body, prompt);
	}

	/**
	 * Records a response without a cached count although `tokens` could not have been evicted. A missing count then no
	 * longer implies a miss.
	 */
	recordUnreportedHit(tokens: number): void {
		if (this.reporting === 'hits_only' && tokens >= this.#minCachedTokens) this.reporting = 'always';
	}
}

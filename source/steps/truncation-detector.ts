import type {Completion} from '../api/protocols/completion.ts';
import type {TokenUsage} from '../api/protocols/usage.ts';
import type {UsageSemantics} from '../server/usage-semantics.ts';

/** Client-side knowledge of a sent prompt. */
export type SentPromptInfo = {
	tokens: number;
	/** Maximum number of its tokens that the server could have cached. */
	cacheableTokens: number;
	/** How far a correct server count may fall below `tokens`. */
	toleranceTokens: number;
	/** Resends the prompt with an uncached prefix. */
	sendUncached(): Promise<Completion>;
};

/**
 * A server that reports fewer prompt tokens than were sent has either truncated the prompt or excluded cached tokens
 * from the count. This class distinguishes the two cases and adds the cached tokens back.
 */
export class TruncationDetector {
	#pendingProbe: Promise<void> | null = null;
	/** The highest reported count so far, and the size of that prompt. */
	#maxReported = {count: 0, tokens: 0};

	async correctUsage(semantics: UsageSemantics, usage: TokenUsage, promptInfo: SentPromptInfo): Promise<TokenUsage> {
		const {prompt: reportedTokens, cached} = usage;
		if (reportedTokens === null) return usage;
		const {tokens, cacheableTokens, toleranceTokens} = promptInfo;
		const missingTokens = tokens - reportedTokens;
		const isAtCeiling = this.#isAtCeiling(reportedTokens, promptInfo);
		if (missingTokens <= toleranceTokens && (cached ?? 0) > toleranceTokens * 2)
			semantics.excludesCachedTokens ??= false;

		const isExplainableByCache = missingTokens > toleranceTokens && missingTokens <= cacheableTokens + toleranceTokens;
		const wasKnown = semantics.excludesCachedTokens !== null;
		if (!wasKnown && isExplainableByCache) {
			this.#pendingProbe ??= this.#probeUncached(semantics, reportedTokens, promptInfo);
			await this.#pendingProbe;
		}
		if (!semantics.excludesCachedTokens || isAtCeiling) return usage;
		// Reported cached tokens are already included in the prompt count, unless this response triggered the probe.
		if (cached !== null && missingTokens <= toleranceTokens) return usage;
		if (cached && wasKnown) return usage;
		if (cached) return {...usage, prompt: reportedTokens + cached};
		const inferredCachedTokens = Math.round(Math.max(0, Math.min(missingTokens, cacheableTokens)));
		return {
			...usage,
			prompt: reportedTokens + inferredCachedTokens,
			cached: inferredCachedTokens,
			isCachedInferred: true,
		};
	}

	/**
	 * A server can both truncate and exclude cached tokens. Reporting the same maximum count for a longer prompt, where a
	 * cache hit would give less, indicates truncation.
	 */
	#isAtCeiling(reportedTokens: number, {tokens, cacheableTokens, toleranceTokens}: SentPromptInfo): boolean {
		if (reportedTokens > this.#maxReported.count) this.#maxReported = {count: reportedTokens, tokens};
		const isLonger = tokens > this.#maxReported.tokens + toleranceTokens;
		return (
			reportedTokens === this.#maxReported.count &&
			isLonger &&
			reportedTokens > tokens - cacheableTokens + toleranceTokens
		);
	}

	/** Resends the prompt uncached: a truncated prompt then has the same low count as before. */
	async #probeUncached(
		semantics: UsageSemantics,
		reportedTokens: number,
		{sendUncached, toleranceTokens}: SentPromptInfo,
	): Promise<void> {
		const {outcome, usage} = await sendUncached();
		if (outcome === 'ok' && usage.prompt !== null)
			semantics.excludesCachedTokens ??= usage.prompt > reportedTokens + toleranceTokens / 2;
		this.#pendingProbe = null;
	}
}

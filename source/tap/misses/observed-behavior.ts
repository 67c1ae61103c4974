import type {MissSubcause} from '../../schema/miss.ts';
import {PrefillCostModel} from './prefill-cost.ts';
import {emptyMissHistory} from './server-causes.ts';

/**
 * A template may change this many trailing prompt tokens, such as the generation prompt, without it counting as a miss.
 */
const templateTailTokens = 24;
/** If the server reports no block size, a cache hit aligned to a larger boundary than this indicates a checkpoint. */
const maxInferredBlockSize = 256;
/** A prompt that is recomputed cannot take less than this fraction of the TTFT of a shorter one. */
const minUncachedTtftRatio = 0.25;

/** Server behaviour inferred from the traffic for one model on one API. */
export class ObservedServerBehavior {
	hasHit = false;
	/** The server has reported zero cached tokens, so a missing count does not mean zero. */
	reportsZero = false;
	ignoresBillingLine = false;
	missHistory = emptyMissHistory;
	readonly prefillCost = new PrefillCostModel();
	/** Template rewrites confirmed by rendering. */
	readonly templateRewrites = new Set<MissSubcause>();
	/** The largest power of two that divides every cached token count. */
	#inferredBlockSize = maxInferredBlockSize;
	/** The first request that reported zero cached tokens. */
	#firstZeroHit: {promptTokens: number; ttft_s: number} | null = null;

	recordCachedTokens(cachedTokens: number): void {
		this.hasHit ||= cachedTokens > 0;
		this.reportsZero ||= cachedTokens === 0;
		while (cachedTokens % this.#inferredBlockSize !== 0 && this.#inferredBlockSize > 1) this.#inferredBlockSize /= 2;
	}

	getBlockSize(reportedBlockSize: number | null): number {
		return reportedBlockSize ?? this.#inferredBlockSize;
	}

	/** Number of tokens by which a healthy request's cached tokens may fall short of the previous prompt. */
	getTolerance(reportedBlockSize: number | null): number {
		return this.getBlockSize(reportedBlockSize) + templateTailTokens;
	}

	/** Whether the TTFT of a request that reports zero cached tokens is too short for a prefill of its entire prompt. */
	isZeroContradicted(promptTokens: number, ttft_s: number): boolean {
		this.#firstZeroHit ??= {promptTokens, ttft_s};
		const sizeRatio = Math.min(1, promptTokens / this.#firstZeroHit.promptTokens);
		return ttft_s < this.#firstZeroHit.ttft_s * sizeRatio * minUncachedTtftRatio;
	}
}

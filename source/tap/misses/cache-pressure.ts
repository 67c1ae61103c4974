/** Determines whether the requests between two turns of a conversation can have evicted the earlier prompt. */
import {getCacheTraits} from '../../engines/cache-traits.ts';
import type {Server} from '../../schema/server.ts';
import {countSharedHistory} from './conversations.ts';
import {hasSamePrefix, sumSegmentSizes} from './fingerprint.ts';
import type {TrackedTurn} from './turn.ts';
import type {TurnPair} from './turn-pair.ts';

export type CacheCapacityInfo = Partial<Pick<Server, 'pool_tokens' | 'window' | 'slots' | 'replicas'>>;

export type CachePressure = {
	/** The earlier prompt and all prompts since then fit the KV cache together. */
	hasSpareCapacity: boolean;
	/** The hit ends where another conversation's prompt diverges, although there are enough slots for both. */
	isSlotOverwritten: boolean;
};

/** Leaves a margin for incomplete blocks and for requests that the tap no longer tracks. */
const maxFillRatio = 0.9;
/** llama.cpp's default: a slot is reused if it shares this fraction of the new prompt. */
const minSlotSimilarity = 0.1;
/** For a token count that is estimated from characters. */
const maxEstimateErrorFactor = 1.5;

/** `interveningTurns` ended after `pair.earlier`. A request that is still in flight counts with the earlier one's size. */
export function describeCachePressure(
	server: CacheCapacityInfo & Pick<Server, 'engine'>,
	pair: TurnPair,
	interveningTurns: TrackedTurn[],
	inFlightCount: number,
	cachedTokens: number | null,
): CachePressure {
	const {cachesPerSlot, countsPrompts, slotSelectionAdvice} = getCacheTraits(server.engine);
	const countTokens = ({promptTokens, outputTokens, prompt}: TrackedTurn) =>
		(promptTokens ?? pair.estimateTokens(prompt.prefixSize + prompt.historySize)) + (outputTokens ?? 0);
	const usedTokens = interveningTurns.reduce(
		(sum, turn) => sum + countTokens(turn),
		countTokens(pair.earlier) * (1 + inFlightCount),
	);
	// A KV cache holds at least one request of the context length.
	const capacity = server.pool_tokens ? server.pool_tokens / (server.replicas?.length || 1) : (server.window ?? 0);
	const fitsCapacity = usedTokens < capacity * maxFillRatio;

	const conversationCount = new Set([pair.earlier, ...interveningTurns].map(turn => turn.conversation)).size;
	const hasFreeSlot = conversationCount + inFlightCount <= (server.slots ?? 0);
	function isSimilar(turn: TrackedTurn): boolean {
		const {conversation, prompt} = pair.later;
		if (turn.conversation === conversation || !hasSamePrefix(turn.prompt, prompt) || !cachedTokens) return false;
		const sharedSegments = prompt.history.slice(0, countSharedHistory(turn.prompt, prompt));
		const sharedTokens = pair.estimateTokens(prompt.prefixSize + sumSegmentSizes(sharedSegments));
		const errorFactor = Math.max(cachedTokens / sharedTokens, sharedTokens / cachedTokens);
		return errorFactor < maxEstimateErrorFactor && cachedTokens > countTokens(turn) * minSlotSimilarity;
	}
	return {
		hasSpareCapacity: fitsCapacity && !cachesPerSlot && !countsPrompts,
		isSlotOverwritten:
			slotSelectionAdvice !== undefined && fitsCapacity && hasFreeSlot && interveningTurns.some(isSimilar),
	};
}

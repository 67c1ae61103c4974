/** Diagnoses why a server missed the cache for a prompt that it had already prefilled. */

import type {CachePressure} from './cache-pressure.ts';
import {createDiagnosis, type MissDiagnosis} from './diagnosis.ts';
import type {TurnPair} from './turn-pair.ts';

/** Server state around the time of a request. */
export type ServerMissContext = CachePressure & {
	/** True if any request has hit the cache or the server reports prefix caching. */
	hasCache: boolean;
	blockSize: number;
	/** The engine retains only a few checkpoints per prompt, for models that need checkpoints. */
	hasCheckpoints: boolean;
	/** Offsets in tokens from the end of a prompt at which the engine saves checkpoints, for models that need them. */
	checkpointOffsets: number[];
	hasInterveningRequests: boolean;
	pause_s: number;
	isKvCacheFull: boolean | null;
};

/** What earlier misses showed about the server. It disambiguates the next miss. */
export type ServerMissHistory = Readonly<{
	/** Counts of append-only requests with zero cached tokens: all, and those for which eviction was impossible. */
	zeroHitTurns: {all: number; evictionImpossible: number};
	/** Whether other prompts have evicted a prompt that its next request only extended. */
	hasEvicted: boolean;
	/** Whether a request has reached a replica that had seen only an earlier turn. */
	hasSeveralReplicas: boolean;
	/** Cached token count and classification of the last miss caused by the server. */
	lastServerMiss: {cachedTokens: number; isCoarse: boolean; isEarlierPrompt: boolean} | null;
}>;

export const emptyMissHistory: ServerMissHistory = {
	zeroHitTurns: {all: 0, evictionImpossible: 0},
	hasEvicted: false,
	hasSeveralReplicas: false,
	lastServerMiss: null,
};

/** `isBranch` is true if the later prompt diverges before the end of the earlier one. */
type ServerMiss = {pair: TurnPair; cachedTokens: number; isBranch: boolean};

/** Servers unload an idle model after about five minutes. */
const idleUnloadTime_s = 240;
/**
 * Checkpoints lie at multiples of `checkpointTokens`. Eviction rarely ends a cache hit at a multiple of
 * `unambiguousCheckpointTokens`.
 */
const checkpointTokens = 256;
const unambiguousCheckpointTokens = 2048;
/** The end of an earlier prompt rarely falls on a multiple of this many blocks by chance. */
const significantBlockMultiple = 16;
/** A cache hit that matches an earlier prompt may differ from it by the template's trailing tokens. */
const promptEndToleranceTokens = 8;
/**
 * Zero-hit turns needed to conclude that the cache is off. A single one may only have been routed to another replica.
 */
const zeroHitTurnsForCacheOff = {evictionImpossible: 2, all: 8};

export const isEvictionPossible = ({hasInterveningRequests, pause_s}: ServerMissContext): boolean =>
	hasInterveningRequests || pause_s >= idleUnloadTime_s;

export const isCacheNeverHit = ({hasCache}: ServerMissContext, {zeroHitTurns}: ServerMissHistory): boolean =>
	!hasCache &&
	(zeroHitTurns.evictionImpossible >= zeroHitTurnsForCacheOff.evictionImpossible ||
		zeroHitTurns.all >= zeroHitTurnsForCacheOff.all);

const isCheckpointAligned = (cachedTokens: number, {blockSize}: ServerMissContext) =>
	cachedTokens > 0 &&
	cachedTokens % checkpointTokens === 0 &&
	(blockSize <= checkpointTokens || cachedTokens % blockSize !== 0);

export function isAtCheckpoint(
	cachedTokens: number,
	context: ServerMissContext,
	{lastServerMiss}: ServerMissHistory,
): boolean {
	if (!isCheckpointAligned(cachedTokens, context)) return false;
	const isRepeated = lastServerMiss?.isCoarse === true && lastServerMiss.cachedTokens !== cachedTokens;
	return !isEvictionPossible(context) || isRepeated || cachedTokens % unambiguousCheckpointTokens === 0;
}

/** Whether the cache hit ends at a checkpoint that the engine saved for an earlier prompt. */
export function isAtPromptCheckpoint(
	{earlier}: TurnPair,
	cachedTokens: number,
	{checkpointOffsets}: ServerMissContext,
): boolean {
	return [...earlier.previousSizes, earlier].some(
		({promptTokens}) =>
			cachedTokens > 0 && promptTokens !== null && checkpointOffsets.includes(promptTokens - cachedTokens),
	);
}

/** Whether `cachedTokens` matches a server that saw the conversation only up to an earlier turn. */
function matchesEarlierPrompt({earlier}: TurnPair, cachedTokens: number, {blockSize}: ServerMissContext): boolean {
	const isHitEndNear = (tokens: number) =>
		cachedTokens > tokens - blockSize - promptEndToleranceTokens && cachedTokens <= tokens + promptEndToleranceTokens;
	return (
		cachedTokens > 0 &&
		earlier.previousSizes.some(
			({promptTokens, outputTokens}) => isHitEndNear(promptTokens) || isHitEndNear(promptTokens + outputTokens),
		)
	);
}

/** Selects the cause of a miss on a server that has a cache. `history` does not include this miss. */
function selectDiagnosis(
	{cachedTokens, isBranch}: ServerMiss,
	isEarlierPrompt: boolean,
	context: ServerMissContext,
	history: ServerMissHistory,
): MissDiagnosis {
	const {isKvCacheFull} = context;
	const {lastServerMiss} = history;
	const hasCachePressure = context.hasInterveningRequests && (!context.hasSpareCapacity || isKvCacheFull === true);
	const canBeEvicted = hasCachePressure || context.pause_s >= idleUnloadTime_s;
	const canLackCheckpoint = isBranch && context.hasCheckpoints;
	const isCheckpoint = isAtCheckpoint(cachedTokens, context, history);

	if (context.isSlotOverwritten && !isEarlierPrompt) return createDiagnosis('evicted', 'slot_overwritten');
	if (isEarlierPrompt && isKvCacheFull !== true) {
		// vLLM keeps a checkpoint at the end of each prompt.
		if (canLackCheckpoint) return createDiagnosis('unknown');
		if (isCheckpoint && cachedTokens % (context.blockSize * significantBlockMultiple) === 0)
			return createDiagnosis('unknown');
		// Eviction can also stop at the end of an earlier prompt, but rarely twice in a row.
		const isRepeated = lastServerMiss?.isEarlierPrompt === true && lastServerMiss.cachedTokens !== cachedTokens;
		return createDiagnosis(!canBeEvicted || isKvCacheFull === false || isRepeated ? 'other_replica' : 'unknown');
	}
	if (isCheckpoint) return createDiagnosis('checkpoint');
	// Without a checkpoint before the branch, a prompt that is still cached hits as few tokens as an evicted one.
	if (canLackCheckpoint && !history.hasEvicted) return createDiagnosis('unknown');
	if (hasCachePressure) return createDiagnosis('evicted', 'other_prompts');
	if (canBeEvicted) return createDiagnosis('evicted', 'long_pause');
	return createDiagnosis(history.hasSeveralReplicas ? 'other_replica' : 'unknown');
}

/** Diagnoses a cache hit that ends before the divergence point. Pure: the caller stores `nextHistory`. */
export function diagnoseServerMiss(
	miss: ServerMiss,
	context: ServerMissContext,
	history: ServerMissHistory,
): {diagnosis: MissDiagnosis; nextHistory: ServerMissHistory} {
	const {pair, cachedTokens, isBranch} = miss;
	if (!context.hasCache) {
		const {all, evictionImpossible} = history.zeroHitTurns;
		const zeroHitTurns = {all: all + 1, evictionImpossible: evictionImpossible + (isEvictionPossible(context) ? 0 : 1)};
		const nextHistory = {...history, zeroHitTurns};
		return {diagnosis: createDiagnosis(isCacheNeverHit(context, nextHistory) ? 'cache_off' : 'unknown'), nextHistory};
	}
	if (isBranch && context.hasCheckpoints && isAtPromptCheckpoint(pair, cachedTokens, context))
		return {diagnosis: createDiagnosis('checkpoint'), nextHistory: history};

	const isEarlierPrompt = matchesEarlierPrompt(pair, cachedTokens, context);
	const diagnosis = selectDiagnosis(miss, isEarlierPrompt, context, history);
	const lastServerMiss = {cachedTokens, isCoarse: isCheckpointAligned(cachedTokens, context), isEarlierPrompt};
	const hasEvicted = history.hasEvicted || diagnosis.sign === 'other_prompts';
	const hasSeveralReplicas = history.hasSeveralReplicas || diagnosis.cause === 'other_replica';
	return {diagnosis, nextHistory: {...history, hasEvicted, hasSeveralReplicas, lastServerMiss}};
}

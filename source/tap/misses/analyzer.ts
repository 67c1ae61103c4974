import type {Clock} from '../../base/clock.ts';
import type {DiffExcerpt} from '../../base/text-diff.ts';
import {getCacheTraits} from '../../engines/cache-traits.ts';
import type {CacheMiss} from '../../schema/miss.ts';
import type {Server} from '../../schema/server.ts';
import type {RenderPromptFunction} from '../../server/render.ts';
import {checkPromptCount, type PromptCountStatus} from '../checks/prompt-count.ts';
import {type CacheCapacityInfo, describeCachePressure} from './cache-pressure.ts';
import {hasCompactedShape, isFirstMessageEdit} from './compaction.ts';
import {conversationMemoryLimits, countSharedHistory, createConversationTracker} from './conversations.ts';
import {type DiagnosedLoss, diagnoseMiss} from './diagnose.ts';
import {isFromModel} from './fingerprint.ts';
import {ObservedServerBehavior} from './observed-behavior.ts';
import {createRateLimitedRenderer} from './rendering.ts';
import {createTrackedTurn, type FinishedRequest, type TrackedTurn} from './turn.ts';
import {TurnPair} from './turn-pair.ts';

export type MissAnalyzerOptions = {
	/** Read again for each request, so it may be updated as the server is discovered. */
	server: Pick<Server, 'engine' | 'version' | 'block_size' | 'prefix_caching' | 'cached_reporting'> & CacheCapacityInfo;
	render: RenderPromptFunction;
	clock: Pick<Clock, 'now'>;
	limits?: typeof conversationMemoryLimits;
};

export type MissAnalysis = {
	/** One-based conversation number. */
	conversation: number;
	/** Null if the server does not report cached tokens. */
	cachedTokens: number | null;
	countStatus: PromptCountStatus;
	/** Size of the system prompt, tools and history. */
	promptCharacters: number;
	miss: CacheMiss | null;
	/** Prompt text around the difference. For display only; must never be written to a file. */
	excerpt: DiffExcerpt | null;
};

/** Model names are chosen by clients, so the number of tracked models is bounded. */
const maxModels = 64;

/** Some agents request a summary by sending the entire history without tools. */
const isSummaryRequest = ({prompt}: TrackedTurn, previous: TrackedTurn) =>
	prompt.tools.length === 0 &&
	previous.prompt.tools.length > 0 &&
	prompt.history.at(-1)?.kind === 'user' &&
	countSharedHistory(previous.prompt, prompt) === previous.prompt.history.length;

/** False if the server had not yet prefilled the earlier prompt at `sent_s`, or had done so for a different model. */
const canHitCache = (earlier: TrackedTurn, later: TrackedTurn, sent_s: number) =>
	earlier.wasServed &&
	later.wasServed &&
	earlier.prefilled_s <= sent_s &&
	earlier.model === later.model &&
	!earlier.isPartial &&
	!later.isPartial;

const hasWrongCount = ({countStatus}: TrackedTurn) => countStatus === 'too_low' || countStatus === 'impossible';

function toCacheMiss(loss: DiagnosedLoss, {prefillCost}: ObservedServerBehavior, ttft_s: number | null): CacheMiss {
	const {cause, sign, where, tokens} = loss;
	const cost = prefillCost.estimateLostTime(tokens);
	const lost_s = cost && Math.min(cost.lost_s, ttft_s ?? Infinity);
	const estimated = loss.estimated || cost?.isUpperBound === true;
	return {cause, sign, where, lost_tokens: Math.round(tokens), lost_s, estimated};
}

/** Groups the requests to one server into conversations and diagnoses their cache misses. */
export function createMissAnalyzer({server, render, clock, limits = conversationMemoryLimits}: MissAnalyzerOptions) {
	const conversations = createConversationTracker(limits);
	const renderTurnPair = createRateLimitedRenderer(render, clock);
	const behaviorByModel = new Map<string, ObservedServerBehavior>();
	/** The turns whose history was a new summary. */
	const compactedTurns = new WeakSet<TrackedTurn>();
	let servedCount = 0;
	/** Value of `servedCount` when the server last lost its entire cache. */
	let cacheClearedAtSerial = 0;

	function getObservedBehavior({protocol, model}: TrackedTurn): ObservedServerBehavior {
		const key = `${protocol.id} ${model}`;
		const behavior = behaviorByModel.get(key) ?? new ObservedServerBehavior();
		behaviorByModel.delete(key);
		behaviorByModel.set(key, behavior);
		if (behaviorByModel.size > maxModels) behaviorByModel.delete(behaviorByModel.keys().next().value as string);
		return behavior;
	}

	/** Some servers omit the cached token count when it is zero, and some report zero when they do not count at all. */
	function resolveCachedTokens({protocol, reply}: FinishedRequest, behavior: ObservedServerBehavior): number | null {
		const {cached, prompt, cachedExceedsPrompt} = reply.usage;
		if (cachedExceedsPrompt) return null;
		if (cached === 0 && !behavior.hasHit && getCacheTraits(server.engine).constantZeroOn === protocol.id) return null;
		const mayBeConstantZero = cached === 0 && !behavior.hasHit && server.prefix_caching !== false;
		if (mayBeConstantZero && prompt !== null && reply.first_s !== null) {
			if (behavior.isZeroContradicted(prompt, reply.first_s - reply.sent_s)) return null;
		}
		if (cached !== null) behavior.recordCachedTokens(cached);
		const isZeroOmitted = behavior.hasHit ? !behavior.reportsZero : server.cached_reporting === 'hits_only';
		return cached ?? (isZeroOmitted && prompt !== null && reply.outcome === 'ok' ? 0 : null);
	}

	/**
	 * Must be called in order of request completion. A call need not be awaited before the next: the request joins its
	 * conversation synchronously, and only the diagnosis of a miss may wait for the engine.
	 */
	async function analyzeRequest(finishedRequest: FinishedRequest): Promise<MissAnalysis> {
		const {reply, request, otherInFlightCount = 0, isKvCacheFull = null} = finishedRequest;
		const turn = createTrackedTurn(finishedRequest, servedCount + 1);
		if (turn.wasServed) servedCount++;
		const previous = conversations.findPrevious(turn);
		const earlier = previous?.wasServed ? previous : conversations.findSibling(turn);
		const isFirstRequest = earlier !== previous;
		turn.isSummaryRequest = previous !== null && isSummaryRequest(turn, previous);
		const isShortened = previous !== null && hasCompactedShape(previous.prompt, turn.prompt);
		if (isShortened && !isFirstMessageEdit(new TurnPair(previous, turn, request.conversation)))
			compactedTurns.add(turn);
		const isCacheable = earlier && earlier.serial > cacheClearedAtSerial && canHitCache(earlier, turn, reply.sent_s);
		const count = checkPromptCount(
			turn,
			isCacheable ? earlier : null,
			request.conversation,
			reply.usage.cached !== null,
		);
		turn.countStatus = count.status;
		turn.countReference = count.reference;
		// The prompt that the server cached is not the one that was sent if either count is wrong.
		const pair =
			isCacheable && ![earlier, turn].some(hasWrongCount) && new TurnPair(earlier, turn, request.conversation);
		const interveningTurns = pair ? conversations.listTurnsAfter(earlier) : [];
		conversations.add(turn, previous);
		// After an altered prompt, a hit that ends at an earlier prompt is no evidence of another replica.
		if (hasWrongCount(turn)) turn.previousSizes = [];
		const {conversation, countStatus, prompt} = turn;
		const promptCharacters = prompt.prefixSize + prompt.historySize;
		const uncounted = {conversation, countStatus, promptCharacters, cachedTokens: null, miss: null, excerpt: null};
		if (!turn.wasServed || countStatus === 'impossible') return uncounted;

		const behavior = getObservedBehavior(turn);
		const cachedTokens = resolveCachedTokens(finishedRequest, behavior);
		const noMiss = {...uncounted, cachedTokens};
		const ttft_s = reply.first_s === null ? null : reply.first_s - reply.sent_s;
		// Without a cached token count, only a prompt unrelated to any earlier one is known to have been prefilled
		// entirely.
		const isUncached = !previous && !earlier && !turn.isPartial && !turn.prompt.history.some(isFromModel);
		if (turn.promptTokens !== null && ttft_s !== null && (cachedTokens !== null || isUncached)) {
			behavior.prefillCost.addSample(turn.promptTokens - (cachedTokens ?? 0), ttft_s);
		}
		if (!pair) return noMiss;

		const {
			hasCheckpoints = false,
			checkpointOffsets = [],
			parsesArguments,
		} = getCacheTraits(server.engine, server.version);
		const loss = await diagnoseMiss({
			pair,
			isFirstRequest,
			isCompacted: compactedTurns.has(turn),
			followsCompaction: previous !== null && compactedTurns.has(previous),
			cachedTokens,
			behavior,
			tolerance: behavior.getTolerance(server.block_size ?? (cachedTokens === null ? 1 : null)),
			blockSize: behavior.getBlockSize(server.block_size),
			hasCache: behavior.hasHit || server.prefix_caching === true,
			hasCheckpoints,
			checkpointOffsets,
			isCacheReportedOff: server.prefix_caching === false,
			isWhitespaceSignificant: turn.protocol.id !== 'messages' && !parsesArguments,
			hasInterveningRequests: otherInFlightCount > 0 || turn.serial - pair.earlier.serial > 1,
			pause_s: reply.sent_s - pair.earlier.ended_s,
			isKvCacheFull,
			...describeCachePressure(server, pair, interveningTurns, otherInFlightCount, cachedTokens),
			renderPrompts: () => renderTurnPair(pair),
		});
		return loss ? {...noMiss, miss: toCacheMiss(loss, behavior, ttft_s), excerpt: loss.excerpt} : noMiss;
	}

	/** Called after a server restart, when no earlier prompt can still be cached. */
	function invalidateCachedPrompts(): void {
		cacheClearedAtSerial = servedCount;
	}

	/** Called when the server has been replaced by another. */
	function resetServerState(): void {
		invalidateCachedPrompts();
		behaviorByModel.clear();
	}

	return {analyzeRequest, invalidateCachedPrompts, resetServerState, getMemoryUsage: conversations.getMemoryUsage};
}

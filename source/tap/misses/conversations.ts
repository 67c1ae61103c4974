/** Determines which earlier request each request continues. */
import {getCommonPrefixLength} from '../../base/text-diff.ts';
import {hasCompactedShape} from './compaction.ts';
import {
	getSegmentHashes,
	type HashedSegment,
	hasSamePrefix,
	isFromModel,
	type PromptFingerprint,
	sumSegmentSizes,
} from './fingerprint.ts';
import type {TrackedTurn} from './turn.ts';

/** Exceeding any of these limits evicts the least recently used entries. Documented in docs/tap.md. */
export const conversationMemoryLimits = {
	/** The latest requests of conversations and of their side branches. */
	turns: 2048,
	turnsPerConversation: 3,
	/** Tools and message parts in the stored requests. */
	segments: 150_000,
	/** Request bodies, which are needed only to diagnose a miss. */
	bodyBytes: 40 * 2 ** 20,
};

/** Maximum number of similar turns compared in full, which keeps the work per request linear. */
const maxCandidates = 16;
const maxPreviousSizes = 256;
/** Two prompt prefixes whose sizes differ by more than this fraction are not similar. */
const prefixSizeTolerance = 0.1;

const countSegments = ({prompt, reply}: TrackedTurn) =>
	prompt.system.length + prompt.tools.length + prompt.history.length + reply.length;

export const countSharedHistory = (earlier: PromptFingerprint, later: PromptFingerprint): number =>
	getCommonPrefixLength(getSegmentHashes(earlier.history), getSegmentHashes(later.history));

const isExtendedBy = (earlier: PromptFingerprint, later: PromptFingerprint) =>
	countSharedHistory(earlier, later) === earlier.history.length;

const isSameSession = (a: TrackedTurn, b: TrackedTurn) =>
	a.sender.sessionId !== null && a.sender.sessionId === b.sender.sessionId;

/** A title request or a subagent differs in both system prompt and tools. */
const hasRelatedPrefix = (a: PromptFingerprint, b: PromptFingerprint) =>
	a.systemHash === b.systemHash
		? a.tools.length > 0 === b.tools.length > 0
		: a.tools.length > 0 && a.toolsHash === b.toolsHash;

/**
 * A subagent may receive the entire history, as Qwen Code's memory extractor does. It has its own system prompt and
 * tools, whereas one agent that changes both retains much of each. A request without tools may be a summary request.
 */
function isDifferentAgent(a: PromptFingerprint, b: PromptFingerprint): boolean {
	const minToolCount = Math.min(a.tools.length, b.tools.length);
	if (a.systemHash === b.systemHash || a.toolsHash === b.toolsHash || minToolCount === 0) return false;
	const countSharedSegments = (list: 'system' | 'tools') => {
		const hashes = new Set(getSegmentHashes(a[list]));
		return b[list].filter(segment => hashes.has(segment.hash)).length;
	};
	if (a.firstLine.hash === b.firstLine.hash || countSharedSegments('system') > 0) return false;
	// A timestamp or ID can also change the first line, but barely changes the size.
	const sizes = [sumSegmentSizes(a.system), sumSegmentSizes(b.system)];
	return (
		Math.max(...sizes) > Math.min(...sizes) * (1 + prefixSizeTolerance) ||
		countSharedSegments('tools') < minToolCount / 2
	);
}

/** Whether two tool results have the same call ID and size, as after the removal of a `name` field. */
const isRenamed = (before: HashedSegment, after: HashedSegment | undefined) =>
	before.kind === 'result' && before.nameHash === after?.nameHash && before.size === after.size;

/** Creates the functions that evaluate an earlier turn as the predecessor of `turn`. */
function createTurnMatcher(turn: TrackedTurn) {
	const {history, historySize} = turn.prompt;
	const historyHashes = new Set(history.flatMap(segment => [segment.hash, segment.nameHash]));
	const isInHistory = (segment: HashedSegment | undefined) => segment !== undefined && historyHashes.has(segment.hash);
	const hasResponses = history.some(isFromModel);
	const hasMatchingFingerprint = (earlier: TrackedTurn) => earlier.fingerprints.some(hash => historyHashes.has(hash));
	const hasSameLastSegment = ({prompt}: TrackedTurn) =>
		prompt.history.at(-1)?.hash === history[prompt.history.length - 1]?.hash;

	const hasSameFirstSegment = ({prompt}: TrackedTurn) => prompt.history[0]?.hash === history[0]?.hash;

	/** Whether the history drops the oldest messages of `earlier`, retains the rest, and continues with its response. */
	function isWindowShift({prompt, reply}: TrackedTurn): boolean {
		const [earlierHashes, hashes] = [getSegmentHashes(prompt.history), getSegmentHashes(history)];
		const retainedEnd = hashes.lastIndexOf(earlierHashes.at(-1) ?? 0) + 1;
		const nextSegment = history[retainedEnd];
		const continuesWithResponse = reply.some(({hash}) => hash === nextSegment?.hash);
		return (
			retainedEnd > 0 &&
			continuesWithResponse &&
			hasSamePrefix(prompt, turn.prompt) &&
			earlierHashes.at(-2) === (hashes[retainedEnd - 2] ?? earlierHashes.at(-2))
		);
	}

	/** Counts the signals that two turns are related, in constant time. Zero excludes `earlier`. */
	function scoreSimilarity(earlier: TrackedTurn): number {
		if (earlier.sender.subagentId !== turn.sender.subagentId) return 0;
		const isInSession = isSameSession(earlier, turn);
		if (!isInSession && earlier.sender.client !== turn.sender.client) return 0;
		const signals = [
			isInSession,
			hasMatchingFingerprint(earlier),
			hasSameLastSegment(earlier),
			hasSameFirstSegment(earlier),
			isInHistory(earlier.prompt.history.at(-1)),
		];
		return signals.filter(Boolean).length;
	}

	/** Number of characters of `earlier` that `turn` also contains. */
	const countOverlap = (earlier: TrackedTurn) =>
		sumSegmentSizes(
			[...earlier.prompt.history, ...earlier.reply].filter(
				(segment, index) => isInHistory(segment) || isRenamed(segment, history[index]),
			),
		);

	function isPredecessor(earlier: TrackedTurn): boolean {
		const before = earlier.prompt;
		const isExtended = isExtendedBy(before, turn.prompt);
		const isLonger = history.length > before.history.length;
		if (earlier.isSummaryRequest && !isExtended) return false;
		if (isSameSession(earlier, turn)) {
			if (turn.isPartial || hasMatchingFingerprint(earlier)) return true;
			if (hasResponses && countSharedHistory(before, turn.prompt) > 0) return true;
			const isContinuation = hasResponses || isExtended || hasCompactedShape(before, turn.prompt);
			return isContinuation && hasRelatedPrefix(before, turn.prompt);
		}
		const hasSharedResponse = before.history.some(segment => isFromModel(segment) && isInHistory(segment));
		// A resumed session may have a new ID, but two sessions that merely start identically are distinct.
		if (earlier.sender.sessionId !== turn.sender.sessionId) return hasMatchingFingerprint(earlier) && isExtended;
		const retainsLastMessage = isInHistory(before.history.at(-1));
		const isRewind = countSharedHistory(before, turn.prompt) >= history.length - 1;
		// Separate sessions can start with the same example dialogue, and then diverge.
		if (
			hasSameFirstSegment(earlier) &&
			!isLonger &&
			!isRewind &&
			!retainsLastMessage &&
			!hasCompactedShape(before, turn.prompt)
		)
			return false;
		if (hasMatchingFingerprint(earlier)) return true;
		if (isExtended && (isLonger || !earlier.wasServed)) return hasResponses || hasSamePrefix(before, turn.prompt);
		if (isWindowShift(earlier)) return true;
		// Conversations that read the same files overlap too, so the history must also continue the earlier one.
		const continuesHistory = hasSameFirstSegment(earlier) || (isLonger && retainsLastMessage);
		const minOverlap = Math.min(before.historySize, historySize) / 2;
		return hasSharedResponse && continuesHistory && countOverlap(earlier) >= minOverlap;
	}

	/**
	 * Size to discount from the overlap: side requests of one kind all end in the same instructions, which does not make
	 * one the predecessor of the next.
	 */
	function getMovedSuffixSize(earlier: TrackedTurn): number {
		const lastSegment = earlier.prompt.history.at(-1);
		return lastSegment?.kind === 'user' && isInHistory(lastSegment) && !hasSameLastSegment(earlier)
			? lastSegment.size
			: 0;
	}

	/** A restarted subagent discards its previous run and receives the parent's newer messages. */
	function isRestartedFork(fork: TrackedTurn, parents: TrackedTurn[]): boolean {
		if (isExtendedBy(fork.prompt, turn.prompt)) return false;
		const forkHashes = new Set(getSegmentHashes(fork.prompt.history));
		return parents.some(({prompt}) =>
			prompt.history.some(segment => isInHistory(segment) && !forkHashes.has(segment.hash)),
		);
	}

	/** Ranks are compared lexicographically. */
	const computeRank = (earlier: TrackedTurn) => [
		Number(isSameSession(earlier, turn)),
		countSharedHistory(earlier.prompt, turn.prompt),
		countOverlap(earlier) - getMovedSuffixSize(earlier),
		Number(hasSamePrefix(earlier.prompt, turn.prompt)),
		earlier.serial,
	];

	return {scoreSimilarity, isPredecessor, isRestartedFork, rank: computeRank};
}

function compareByRank(a: {rank: number[]}, b: {rank: number[]}): number {
	const index = getCommonPrefixLength(a.rank, b.rank);
	return (b.rank[index] ?? 0) - (a.rank[index] ?? 0);
}

export function createConversationTracker(limits = conversationMemoryLimits) {
	/** In insertion order, oldest first. */
	const turns = new Set<TrackedTurn>();
	/** Turns of subagents that started with the history of another conversation. */
	const forks = new WeakSet<TrackedTurn>();
	let conversationCount = 0;
	let segmentCount = 0;
	let bodyBytes = 0;

	function dropBody(turn: TrackedTurn): void {
		bodyBytes -= turn.body?.length ?? 0;
		turn.body = null;
	}

	function evictTurn(turn: TrackedTurn): void {
		if (!turns.delete(turn)) return;
		segmentCount -= countSegments(turn);
		dropBody(turn);
	}

	function storeTurn(turn: TrackedTurn): void {
		turns.add(turn);
		segmentCount += countSegments(turn);
		bodyBytes += turn.body?.length ?? 0;
		const conversationTurns = [...turns].filter(other => other.conversation === turn.conversation);
		for (const staleTurn of conversationTurns.slice(0, -limits.turnsPerConversation)) evictTurn(staleTurn);
		for (const oldest of turns) {
			if (oldest === turn) break;
			if (turns.size > limits.turns || segmentCount > limits.segments) evictTurn(oldest);
			else if (bodyBytes > limits.bodyBytes) dropBody(oldest);
			else break;
		}
	}

	function findPreviousTurn(turn: TrackedTurn): TrackedTurn | null {
		const matcher = createTurnMatcher(turn);
		const candidates = [...turns]
			.map(earlier => ({earlier, rank: [matcher.scoreSimilarity(earlier), earlier.serial]}))
			.filter(({rank}) => rank[0] !== 0)
			.sort(compareByRank)
			.slice(0, maxCandidates);
		const ranked = candidates
			.filter(({earlier}) => matcher.isPredecessor(earlier))
			.map(({earlier}) => ({earlier, rank: matcher.rank(earlier)}));
		const predecessors = ranked.sort(compareByRank).map(({earlier}) => earlier);
		const parents = predecessors.filter(earlier => isDifferentAgent(earlier.prompt, turn.prompt));
		const sameAgentTurn = predecessors.find(earlier => !parents.includes(earlier));
		const isNewFork =
			parents.length > 0 &&
			(!sameAgentTurn || (forks.has(sameAgentTurn) && matcher.isRestartedFork(sameAgentTurn, parents)));
		if (isNewFork || (sameAgentTurn && forks.has(sameAgentTurn))) forks.add(turn);
		return isNewFork ? null : (sameAgentTurn ?? null);
	}

	/** Finds the same agent's latest turn with an identical prompt prefix or, failing that, one of similar size. */
	function findSiblingTurn({sender, model, protocol, prompt}: TrackedTurn): TrackedTurn | null {
		const similarTurns = [...turns].filter(
			earlier =>
				earlier.wasServed &&
				earlier.model === model &&
				earlier.protocol === protocol &&
				earlier.sender.agent === sender.agent &&
				(earlier.sender.subagentId === null) === (sender.subagentId === null) &&
				Math.abs(earlier.prompt.prefixSize - prompt.prefixSize) < prompt.prefixSize * prefixSizeTolerance,
		);
		return similarTurns.findLast(earlier => hasSamePrefix(earlier.prompt, prompt)) ?? similarTurns.at(-1) ?? null;
	}

	/** Assigns the conversation number to `turn` and stores it, replacing the turn that it extends. */
	function addTurn(turn: TrackedTurn, previous: TrackedTurn | null): void {
		turn.conversation = previous?.conversation ?? ++conversationCount;
		if (previous?.wasServed && !turn.wasServed) return;
		if (previous) {
			const sharedCount = countSharedHistory(previous.prompt, turn.prompt);
			const {promptTokens, outputTokens, prompt} = previous;
			const latestSize =
				promptTokens === null
					? []
					: {historyLength: prompt.history.length, promptTokens, outputTokens: outputTokens ?? 0};
			const previousSizes = hasSamePrefix(prompt, turn.prompt) ? previous.previousSizes.concat(latestSize) : [];
			turn.previousSizes = previousSizes
				.filter(({historyLength}) => historyLength <= sharedCount)
				.slice(-maxPreviousSizes);
			if (sharedCount === prompt.history.length && !turn.isSummaryRequest) evictTurn(previous);
		}
		storeTurn(turn);
	}

	return {
		findPrevious: findPreviousTurn,
		findSibling: findSiblingTurn,
		/** Returns the stored turns that the server served after `earlier`. */
		listTurnsAfter: (earlier: TrackedTurn) => [...turns].filter(turn => turn.wasServed && turn.serial > earlier.serial),
		add: addTurn,
		getMemoryUsage: () => ({turns: turns.size, segments: segmentCount, bodyBytes}),
	};
}

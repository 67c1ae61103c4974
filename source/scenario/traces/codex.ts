import {
	type ConversationThread,
	createRecordedRequest,
	parseTimestampSeconds,
	type RecordedRequest,
	type Recording,
	readTokenCount,
	type TraceEntry,
} from './recording.ts';
import {limitRewrittenPrefix} from './rewrites.ts';

// After a rewind or a fork, Codex starts a new rollout file. Its `history_base` says how many ordinals it retains.

/** The part of a thread's history that one rollout file holds. */
type HistorySegment = {
	opened_s: number;
	/** The count of ordinals retained from earlier segments; 0 for a rollout without `history_base`. */
	startOrdinal: number;
	/** The threads whose history it may retain: its own, and the origin of a fork. */
	baseThreads: {segments: HistorySegment[]}[];
	/** The request that the next prompt extends, by the ordinal from which it applies. Null after a compaction. */
	prefixByOrdinal: Map<number, RecordedRequest | null>;
};

/**
 * The last request in the history that `segment` retains: null if there is none, undefined if its rollout was not read.
 * `history_base.thread_id` is not used, as it refers to a file name, which piped or renamed input does not have.
 */
function findRetainedRequest(segment: HistorySegment): RecordedRequest | null | undefined {
	for (let current = segment; current.startOrdinal > 0;) {
		const {opened_s, startOrdinal, baseThreads} = current;
		const base = baseThreads
			.flatMap(thread => thread.segments)
			.filter(candidate => candidate.opened_s <= opened_s && candidate.startOrdinal < startOrdinal)
			.sort((first, second) => first.opened_s - second.opened_s)
			.at(-1);
		if (!base) return undefined;
		const ordinal = [...base.prefixByOrdinal.keys()].findLast(candidate => candidate < startOrdinal);
		if (ordinal !== undefined) return base.prefixByOrdinal.get(ordinal);
		current = base;
	}
	return null;
}

type CodexUsage = {inputTokens: number; cachedTokens: number; outputTokens: number};

type CodexSession = ConversationThread & {
	/** Timestamps of recorded requests by usage key. Used to distinguish a duplicated request from a new one. */
	timestampsByUsageKey: Map<string, number[]>;
	spawnedCount: number;
	segments: HistorySegment[];
};

const parseUsage = (usage: TraceEntry): CodexUsage => ({
	inputTokens: readTokenCount(usage, 'input_tokens', 0),
	cachedTokens: readTokenCount(usage, 'cached_input_tokens', 0),
	outputTokens: readTokenCount(usage, 'output_tokens', 0),
});

const getUsageKey = ({inputTokens, outputTokens}: CodexUsage) => `${inputTokens} ${outputTokens}`;

export const isCodexEntry = (entry: TraceEntry): boolean => 'payload' in entry || entry.type === 'compacted';

const isModelItem = ({type, role}: TraceEntry) => type === 'reasoning' || role === 'assistant' || /_call$/.test(type);

/** Codex releases mark a user turn with different events. A user-requested compaction has only `task_started`. */
const startsTurn = ({type, item}: TraceEntry) =>
	['user_message', 'task_started', 'turn_started'].includes(type) ||
	(type === 'item_completed' && item?.type === 'UserMessage');

const isInput = ({type, role}: TraceEntry) => role === 'user' || /_output$/.test(type);

const getStartOrdinal = (meta: TraceEntry) => readTokenCount(meta.history_base ?? {}, 'end_ordinal_exclusive', 0);

/**
 * A fork starts with a copy of its origin's history, timestamped at copy time. Copying takes less than this many
 * seconds.
 */
const maxForkCopyDuration_s = 1;

const minRequestDuration_s = 0.1;

/** Reads rollouts in any order, so a subagent's file may precede or follow its parent's. */
export function createCodexReader(recording: Recording) {
	const {warnings} = recording;
	const sessions = new Map<unknown, CodexSession>();
	/**
	 * Requests within `maxForkCopyDuration_s` of the start of a fork or subagent. `request` is null if it is certainly a
	 * copy.
	 */
	const earlyRequests: {origin: CodexSession; usageKey: string; request: RecordedRequest | null}[] = [];
	/** The first request of each rollout that retains the history of an earlier one. */
	const continuations: {segment: HistorySegment; request: RecordedRequest; cachedTokens: number}[] = [];

	function getOrCreateSession(id: unknown): CodexSession {
		const session = sessions.get(id) ?? {parent: null, timestampsByUsageKey: new Map(), spawnedCount: 0, segments: []};
		if (id) sessions.set(id, session);
		return session;
	}

	function openRollout(meta: TraceEntry, opened_s: number) {
		const session = getOrCreateSession(meta.id);
		const parentId = meta.source?.subagent?.thread_spawn?.parent_thread_id;
		if (parentId) session.parent = getOrCreateSession(parentId);
		const originId = meta.forked_from_id ?? parentId;
		const origin = originId ? getOrCreateSession(originId) : null;
		const startOrdinal = getStartOrdinal(meta);
		const isContinuation = startOrdinal > 0;
		const knownSegment = session.segments.find(
			other => other.startOrdinal === startOrdinal && (!isContinuation || other.opened_s === opened_s),
		);
		const isDuplicateRollout = knownSegment !== undefined && session.timestampsByUsageKey.size > 0;
		const baseThreads = origin ? [origin, session] : [session];
		const segment = knownSegment ?? {opened_s, startOrdinal, baseThreads, prefixByOrdinal: new Map()};
		if (!knownSegment) session.segments.push(segment);
		let ordinal = startOrdinal;
		let hasCopiedHistory = Boolean(meta.forked_from_id);
		let previousRequest: RecordedRequest | null = null;
		let previousTotal: TraceEntry | undefined;
		let isRolledBack = false;
		let input_s: number | undefined;
		// Tool outputs can be logged before the usage of the response that called the tools, so the response's times are
		// tracked separately.
		let responseTimes: {start_s: number | undefined; end_s: number} | undefined;
		/**
		 * Newer releases log a request's usage immediately, and repeat it in a `token_count` event after its tools have
		 * run.
		 */
		let recordedUsages: CodexUsage[] = [];
		let lastResponse: {id: unknown; usage: CodexUsage} | undefined;

		const isEarly = (now_s: number) => origin !== null && !isContinuation && now_s <= opened_s + maxForkCopyDuration_s;

		function addRequest(usage: CodexUsage, now_s: number): void {
			const {start_s, end_s} = responseTimes ?? {start_s: input_s, end_s: now_s};
			responseTimes = undefined;
			const usageKey = getUsageKey(usage);
			const isCopy = now_s < opened_s || (hasCopiedHistory && now_s - (start_s ?? now_s) < minRequestDuration_s);
			if (origin && isEarly(now_s) && isCopy) {
				earlyRequests.push({origin, usageKey, request: null});
				return;
			}
			if (input_s === start_s) input_s = undefined;
			const timestamps = session.timestampsByUsageKey.get(usageKey) ?? [];
			if (isDuplicateRollout && timestamps.includes(now_s)) return;
			timestamps.push(now_s);
			session.timestampsByUsageKey.set(usageKey, timestamps);
			if (now_s === 0) warnings.add('withoutTime');
			else if (start_s === undefined && previousRequest) warnings.add('withoutStart');
			const request = createRecordedRequest({
				thread: session,
				contextTokens: usage.inputTokens,
				outputTokens: usage.outputTokens,
				start_s: start_s ?? end_s,
				end_s,
				parent: previousRequest,
			});
			limitRewrittenPrefix(request, {cachedTokens: usage.cachedTokens, isRewriteMarked: isRolledBack}, warnings);
			isRolledBack = false;
			previousRequest = recording.add('Codex', request);
			if (isContinuation && segment.prefixByOrdinal.size === 0)
				continuations.push({segment, request, cachedTokens: usage.cachedTokens});
			segment.prefixByOrdinal.set(ordinal, request);
			if (origin && isEarly(now_s)) earlyRequests.push({origin, usageKey, request});
		}

		function handleTokenCount(
			{total_token_usage: totalUsage, last_token_usage: lastUsage}: TraceEntry,
			now_s: number,
		): void {
			if (totalUsage && JSON.stringify(totalUsage) === JSON.stringify(previousTotal)) return;
			// A fork's cumulative totals continue from those of its origin.
			const isInherited = (origin !== null || isContinuation) && !previousTotal;
			const usageDelta: CodexUsage | undefined =
				totalUsage && computeUsageDelta(parseUsage(previousTotal ?? {}), parseUsage(totalUsage));
			previousTotal = totalUsage ?? previousTotal;
			const usage = lastUsage ? parseUsage(lastUsage) : usageDelta;
			if (!usage?.inputTokens) return;
			const isNew = !recordedUsages.some(earlierUsage => getUsageKey(earlierUsage) === getUsageKey(usage));
			const accountedTokens = recordedUsages.reduce(
				(tokenSum, {inputTokens}) => tokenSum + inputTokens,
				isNew ? usage.inputTokens : 0,
			);
			if (usageDelta && !isInherited && !isDuplicateRollout && !isEarly(now_s))
				warnings.add('uncounted', usageDelta.inputTokens - accountedTokens);
			recordedUsages = [];
			if (isNew) addRequest(usage, now_s);
		}

		function readEntry({type, payload, ordinal: entryOrdinal}: TraceEntry, now_s: number): void {
			ordinal = Number.isInteger(entryOrdinal) ? entryOrdinal : ordinal;
			if (type === 'compacted') handleCompaction(payload ?? {});
			if (!payload) return;
			if (type === 'token_usage_record' && payload.usage?.input_tokens) {
				lastResponse = {id: payload.response_id, usage: parseUsage(payload.usage)};
				recordedUsages.push(lastResponse.usage);
				addRequest(lastResponse.usage, now_s);
			}
			if (payload.type === 'token_count' && payload.info) handleTokenCount(payload.info, now_s);
			if (payload.type === 'thread_rolled_back') isRolledBack = true;
			if (payload.name === 'spawn_agent' && !isDuplicateRollout && !isEarly(now_s)) session.spawnedCount++;
			if (payload.type === 'task_complete' || payload.type === 'turn_aborted') endTurn(now_s);
			if (startsTurn(payload)) responseTimes = undefined;
			if (startsTurn(payload) || isInput(payload)) input_s = now_s;
			if (type === 'response_item' && isModelItem(payload))
				responseTimes = {start_s: responseTimes ? responseTimes.start_s : input_s, end_s: now_s};
		}

		/** The compaction request has its own prompt prefix. A provider-side compaction logs neither text nor usage. */
		function handleCompaction({compaction_response_id: id, message}: TraceEntry): void {
			if (previousRequest?.prefixTokens === null && id && lastResponse && lastResponse.id === id)
				limitRewrittenPrefix(
					previousRequest,
					{cachedTokens: lastResponse.usage.cachedTokens, isRewriteMarked: true},
					warnings,
				);
			if (previousRequest && !id && !message) warnings.add('unrecordedSummary');
			previousRequest = null;
			segment.prefixByOrdinal.set(ordinal, null);
		}

		/** A response that was aborted, or whose server sent no usage, has no token counts and produces a warning. */
		function endTurn(now_s: number): void {
			if (responseTimes && !isDuplicateRollout && !isEarly(now_s)) warnings.add('withoutSize');
			responseTimes = undefined;
		}

		/** Whether a further `session_meta` entry belongs to this rollout, rather than starting a concatenated one. */
		function isSameRollout(nextMeta: TraceEntry, now_s: number): boolean {
			if (getStartOrdinal(nextMeta) !== startOrdinal) return false;
			if (nextMeta.id === meta.id && now_s !== opened_s) return true;
			const isCopy = isEarly(now_s) && !previousRequest;
			hasCopiedHistory ||= isCopy;
			return isCopy;
		}

		return {readEntry, isSameRollout};
	}

	function createFileReader(): (entry: TraceEntry) => void {
		let rollout: ReturnType<typeof openRollout> | undefined;
		let now_s = 0;
		return entry => {
			now_s = parseTimestampSeconds(entry.timestamp) ?? now_s;
			const meta = entry.type === 'session_meta' ? entry.payload : undefined;
			if (!rollout || (meta && !rollout.isSameRollout(meta, now_s))) rollout = openRollout(meta ?? {}, now_s);
			rollout.readEntry(entry, now_s);
		};
	}

	/**
	 * On a fast server a subagent's first real request can also end early, so copies are identified by matching the
	 * origin's requests.
	 */
	function finishReading(): void {
		for (const {segment, request, cachedTokens} of continuations) {
			const parent = findRetainedRequest(segment);
			if (parent === undefined) warnings.add('missingRollout');
			request.parent = parent ?? null;
			limitRewrittenPrefix(request, {cachedTokens, isRewriteMarked: false}, warnings);
		}
		// Scheduling keeps the order of a thread's requests, and its files may have been read in any order.
		recording.sortByTime(new Set(continuations.map(({request}) => request.thread)));
		const copiedRequests = earlyRequests.filter(
			({origin, usageKey}) => origin.timestampsByUsageKey.size === 0 || origin.timestampsByUsageKey.has(usageKey),
		);
		recording.remove(new Set(copiedRequests.map(({request}) => request)));
		warnings.add('copied', copiedRequests.filter(({origin}) => origin.timestampsByUsageKey.size === 0).length);
		for (const {parent, timestampsByUsageKey} of sessions.values())
			if (parent && timestampsByUsageKey.size > 0) (parent as CodexSession).spawnedCount--;
		for (const {spawnedCount} of sessions.values()) warnings.add('missingSubagent', spawnedCount);
	}

	return {createFileReader, finishReading};
}

/** Cumulative totals reset when an older Codex release resumes a session. */
function computeUsageDelta(previous: CodexUsage, current: CodexUsage): CodexUsage {
	if (current.inputTokens < previous.inputTokens || current.outputTokens < previous.outputTokens) return current;
	return {
		inputTokens: current.inputTokens - previous.inputTokens,
		cachedTokens: Math.max(0, current.cachedTokens - previous.cachedTokens),
		outputTokens: current.outputTokens - previous.outputTokens,
	};
}

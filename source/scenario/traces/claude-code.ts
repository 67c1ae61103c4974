import {getArrayByPath, isObject} from '../../base/json.ts';
import {type SubagentLog, SubagentTracker} from './claude-subagents.ts';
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

// A response that uses a server-side tool or compaction runs the model several times. Its top-level usage is a sum,
// and `usage.iterations` has the counts of each run.

/** The usage of each iteration of the main model, or the top-level usage if there are fewer than two. */
function getIterationUsages({usage, model}: TraceEntry): TraceEntry[] {
	const iterations = getArrayByPath(usage?.iterations)
		.filter(isObject)
		.filter(iteration => iteration.type !== 'advisor_message' && (iteration.model ?? model) === model);
	return iterations.length > 1 ? iterations : [usage ?? {}];
}

/** Divides the duration of a response equally among its iterations, which have no timestamps. */
function divideDuration(iterations: RecordedRequest[]): void {
	const start_s = iterations[0]?.start_s ?? 0;
	const duration_s = (iterations.at(-1)?.end_s ?? 0) - start_s;
	for (const [index, request] of iterations.entries()) {
		request.start_s = start_s + (duration_s * index) / iterations.length;
		request.end_s = start_s + (duration_s * (index + 1)) / iterations.length;
	}
}

type ClaudeCodeConversation = ConversationThread & {
	latestLink: TranscriptLink | null;
	lastInput_s: number | null;
	compacted_s: number;
	/** True if old tool results have been cleared (microcompaction) since the last request. */
	isRewritten: boolean;
};

/** Position of a transcript line: its conversation, and the most recent request among its ancestor lines. */
type TranscriptLink = {conversation: ClaudeCodeConversation; request: RecordedRequest | null};

type ClaudeCodeSession = {main: ClaudeCodeConversation; subagents: Map<unknown, ClaudeCodeConversation>};

/** Bounds memory: a parent line older than this many lines resolves to its conversation's latest link. */
const maxTrackedLines = 50_000;

/** Minimum TTL of the provider's prompt cache; a miss within it is not due to expiry. */
const cacheTtl_s = 300;

/** Upper bound on the average characters per token of a real response, for any tokenizer. */
const maxCharactersPerToken = 12;

const createConversation = (parent: ConversationThread | null): ClaudeCodeConversation => ({
	parent,
	latestLink: null,
	lastInput_s: null,
	compacted_s: 0,
	isRewritten: false,
});

const sumPromptTokens = (usage: TraceEntry) =>
	readTokenCount(usage, 'input_tokens', 0) +
	readTokenCount(usage, 'cache_creation_input_tokens', 0) +
	readTokenCount(usage, 'cache_read_input_tokens', 0);

/** Lower bound on the output tokens of a message, from the length of its text and tool arguments. */
function estimateMinOutputTokens(message: TraceEntry): number {
	let characters = 0;
	for (const block of getArrayByPath(message.content) as (TraceEntry | null)[]) {
		for (const text of [block?.text, block?.thinking, ...Object.values(block?.input ?? {})])
			if (typeof text === 'string') characters += text.length;
	}
	return Math.max(2, characters / maxCharactersPerToken);
}

/**
 * Duplicated lines can link to a request before a compaction, or to parent history that a subagent never received;
 * neither is a prefix.
 */
const canBePrefix = (conversation: ClaudeCodeConversation, contextTokens: number, earlierRequest: RecordedRequest) =>
	earlierRequest.end_s >= conversation.compacted_s &&
	(earlierRequest.thread === conversation || earlierRequest.contextTokens <= contextTokens);

/** One reader handles all files, because subagent files and resumed sessions duplicate messages from other files. */
export function createClaudeCodeReader(recording: Recording) {
	const sessions = new Map<unknown, ClaudeCodeSession>();
	const requestsByMessageId = new Map<unknown, RecordedRequest>();
	let [links, olderLinks] = [new Map<unknown, TranscriptLink>(), new Map<unknown, TranscriptLink>()];
	let now_s = 0;
	const {warnings} = recording;
	const subagentTracker = new SubagentTracker();
	const subagentIds = new Map<ConversationThread, unknown>();
	const compactions = new Set<unknown>();
	const idsWithoutUsage = new Set<unknown>();
	const minOutputTokensByRequest = new Map<RecordedRequest, number>();
	/** The requests of each response that has several iterations, by the last of them. */
	const iterationsByLast = new Map<RecordedRequest, RecordedRequest[]>();

	function resolveConversation(entry: TraceEntry, parentLink: TranscriptLink | undefined): ClaudeCodeConversation {
		const session = sessions.get(entry.sessionId) ?? {main: createConversation(null), subagents: new Map()};
		sessions.set(entry.sessionId, session);
		if (!entry.isSidechain && !entry.agentId) return session.main;
		// Inline sidechains without an agentId are distinguished by their parentUuid chains.
		if (!entry.agentId && parentLink?.conversation.parent) return parentLink.conversation;
		const isRoot = !entry.agentId && entry.type === 'user' && entry.parentUuid === null;
		if (isRoot || !session.subagents.has(entry.agentId))
			session.subagents.set(entry.agentId, createConversation(session.main));
		return session.subagents.get(entry.agentId);
	}

	function addRequest(
		{agentId, message}: TraceEntry,
		conversation: ClaudeCodeConversation,
		parent: RecordedRequest | null,
	): RecordedRequest {
		const [usage = {}] = getIterationUsages(message);
		const contextTokens = sumPromptTokens(usage);
		const outputTokens = readTokenCount(usage, 'output_tokens', 0);
		const start_s = conversation.lastInput_s ?? now_s;
		const request = createRecordedRequest({
			thread: conversation,
			contextTokens,
			outputTokens,
			start_s,
			end_s: now_s,
			parent,
		});
		const cachedTokens = readTokenCount(usage, 'cache_read_input_tokens', 0);
		const isRewriteMarked =
			conversation.isRewritten || getArrayByPath(message.context_management?.applied_edits).length > 0;
		limitRewrittenPrefix(request, {cachedTokens, isRewriteMarked}, warnings);

		const isWithinCacheTtl = parent && request.prefixTokens === null && start_s - parent.start_s < cacheTtl_s;
		if (isWithinCacheTtl && usage.cache_creation_input_tokens > 0 && cachedTokens < parent.contextTokens / 2)
			warnings.add('unexplainedMiss');
		if (now_s === 0) warnings.add('withoutTime');
		else if (parent && conversation.lastInput_s === null) warnings.add('withoutStart');
		if (conversation.parent) subagentIds.set(conversation, agentId);
		return recording.add('Claude Code', request);
	}

	/** Resizes `first` to the first of `usages`, adds a request for each of the others, and returns the last request. */
	function splitIterations(first: RecordedRequest, usages: TraceEntry[]): RecordedRequest {
		const iterations: RecordedRequest[] = [];
		let last = first;
		for (const [index, usage] of usages.entries()) {
			const sizes = {contextTokens: sumPromptTokens(usage), outputTokens: readTokenCount(usage, 'output_tokens', 0)};
			if (index === 0) Object.assign(first, sizes);
			else {
				const parent = usages[index - 1]?.type === 'compaction' ? null : last;
				last = recording.add('Claude Code', createRecordedRequest({...first, ...sizes, parent}));
				limitRewrittenPrefix(
					last,
					{cachedTokens: readTokenCount(usage, 'cache_read_input_tokens', 0), isRewriteMarked: false},
					warnings,
				);
			}
			iterations.push(last);
		}
		minOutputTokensByRequest.delete(first);
		iterationsByLast.set(last, iterations);
		return last;
	}

	/**
	 * Some gateways return the same id for every response. A different prompt size after new input indicates a new
	 * request.
	 */
	const isReusedId = (existingRequest: RecordedRequest, conversation: ClaudeCodeConversation, contextTokens: number) =>
		existingRequest.thread === conversation &&
		contextTokens > 0 &&
		contextTokens !== existingRequest.contextTokens &&
		(conversation.lastInput_s ?? 0) > existingRequest.end_s;

	function resolveRequest(
		entry: TraceEntry,
		{conversation, request: ancestorRequest}: TranscriptLink,
	): RecordedRequest | undefined {
		const {message} = entry;
		if (!message || message.model === '<synthetic>') return;
		const id = message.id ?? entry.requestId;
		const usages = getIterationUsages(message);
		const contextTokens = sumPromptTokens(usages[0] ?? {});
		const parent =
			ancestorRequest && canBePrefix(conversation, contextTokens, ancestorRequest) ? ancestorRequest : null;
		let request = requestsByMessageId.get(id);
		const iterations = request && iterationsByLast.get(request);
		if (request && !isReusedId(iterations?.[0] ?? request, conversation, contextTokens)) {
			if (!iterations) {
				// Each content block is a separate line that repeats `usage`, and early lines contain placeholder counts.
				request.contextTokens = Math.max(request.contextTokens, contextTokens);
				request.outputTokens = Math.max(request.outputTokens, readTokenCount(message.usage ?? {}, 'output_tokens', 0));
				if (request.thread.parent === conversation)
					Object.assign(request, {
						thread: conversation,
						parent,
						start_s: conversation.lastInput_s ?? now_s,
						end_s: now_s,
					});
			}
			if (request.thread === conversation && request === conversation.latestLink?.request)
				request.end_s = Math.max(request.end_s, now_s);
		} else if (contextTokens > 0) {
			request = addRequest(entry, conversation, parent);
			idsWithoutUsage.delete(id);
		} else {
			idsWithoutUsage.add(id ?? entry.uuid);
			return;
		}
		conversation.isRewritten = false;
		if (usages.length > 1 && !iterationsByLast.has(request)) request = splitIterations(request, usages);
		if (id) requestsByMessageId.set(id, request);
		if (iterationsByLast.has(request)) return request;
		const minOutputTokens = Math.max(estimateMinOutputTokens(message), minOutputTokensByRequest.get(request) ?? 0);
		if (request.outputTokens < minOutputTokens) minOutputTokensByRequest.set(request, minOutputTokens);
		else minOutputTokensByRequest.delete(request);
		return request;
	}

	function readLine(entry: TraceEntry): void {
		if (!entry.uuid && !['user', 'assistant', 'system'].includes(entry.type)) return;
		now_s = parseTimestampSeconds(entry.timestamp) ?? now_s;
		// After a rewind, the parent line is older than the conversation's latest line.
		const parentLink = links.get(entry.parentUuid) ?? olderLinks.get(entry.parentUuid);
		const conversation = resolveConversation(entry, parentLink);
		let link = (parentLink?.conversation === conversation ? parentLink : conversation.latestLink) ?? {
			conversation,
			request: null,
		};

		if (entry.subtype === 'compact_boundary' || entry.isCompactSummary) {
			link = {conversation, request: null};
			conversation.compacted_s = now_s;
		}
		if (entry.subtype === 'compact_boundary') compactions.add(entry.uuid ?? now_s);
		if (entry.subtype === 'microcompact_boundary') conversation.isRewritten = true;
		if (entry.type === 'user') conversation.lastInput_s = now_s;
		const request = entry.type === 'assistant' ? resolveRequest(entry, link) : undefined;
		if (request && request !== link.request) link = {conversation, request};
		if (request || link.request === null || !conversation.latestLink) conversation.latestLink = link;

		if (links.size === maxTrackedLines) [links, olderLinks] = [new Map(), links];
		if (entry.uuid) links.set(entry.uuid, link);
	}

	function readEntry(entry: TraceEntry): void {
		// `claude --output-format stream-json` uses different field names.
		entry.sessionId ??= entry.session_id;
		entry.agentId ??= entry.parent_tool_use_id;
		subagentTracker.readEntry(entry);
		readLine(entry);
	}

	/** Progress lines omit a subagent's last response, but the tool result contains that request's usage. */
	function recoverSubagent({lines, lastRequest}: SubagentLog): boolean {
		const initialRequestCount = recording.requests.length;
		for (const line of lines) readLine(line);
		const latestRequest = recording.requests.length > initialRequestCount ? recording.requests.at(-1) : undefined;
		if (
			latestRequest &&
			lastRequest &&
			sumPromptTokens(getIterationUsages(lastRequest.message).at(-1) ?? {}) > latestRequest.contextTokens
		)
			readLine(lastRequest);
		return latestRequest !== undefined;
	}

	function finishReading(): void {
		const subagentIdsWithFile = [...subagentIds.values()];
		// Some Claude Code releases store the compaction request in a subagent file.
		const nonCompactionIds = subagentIdsWithFile.filter(id => !String(id).startsWith('acompact'));
		subagentTracker.recoverMissingFiles(nonCompactionIds, recoverSubagent, warnings);
		for (const iterations of iterationsByLast.values()) divideDuration(iterations);
		warnings.add('unrecordedSummary', compactions.size - (subagentIdsWithFile.length - nonCompactionIds.length));
		warnings.add('withoutSize', idsWithoutUsage.size);
		warnings.add('placeholder', minOutputTokensByRequest.size);
	}

	return {readEntry, finishReading, hasSession: (id: unknown) => sessions.has(id)};
}

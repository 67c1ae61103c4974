import type {AgentRequest} from '../../agents/session.ts';
import type {Completion} from '../../api/protocols/completion.ts';
import type {JsonFields} from '../../api/protocols/conversation.ts';
import {classifyFailure, getErrorText} from '../../api/protocols/error-classification.ts';
import {writeRequest} from '../../api/protocols/protocol.ts';
import {computeCacheLookups, matchesPromptTokens} from '../../server/analysis/counters.ts';
import {confirmFailureCause, isSameFailure} from '../../server/audit/confirm-cause.ts';
import {isToolCallParseError} from '../completion-text.ts';
import type {RunningLevel, StepContext} from '../workload.ts';

/**
 * A sent request and its response. `cachedTokens` comes from the response usage, or else from the server's counters.
 */
export type AgentExchange = {
	request: AgentRequest;
	reply: Completion;
	isAccepted: boolean;
	cachedTokens: number | null;
};

/** The minimum output limit that OpenAI's Responses API accepts. */
const minSafeOutputLimit = 16;

/**
 * Seconds between HTTP status 200 and aborting a request that only tests acceptance, during which a rejection can still
 * arrive inside the stream. A server may buffer output until the response ends, which can take many minutes with an
 * agent's real output limit.
 */
const acceptanceDelays = {outputLimit_s: 3, size_s: 0.25};

/**
 * Ollama ignores `max_completion_tokens`, so a response that should end immediately is aborted this many seconds after
 * its first output.
 */
const maxOverrun_s = 30;

/** Whether the failure may disappear on retry and is unrelated to the request content. */
export function isTransientFailure(reply: Completion): boolean {
	const errorCode = classifyFailure(reply);
	if (errorCode === 'server_error') return reply.status !== 500 && reply.status !== 501;
	// An in-stream error usually concerns the response, such as a parser failure, but SGLang also rejects requests this
	// way.
	if (errorCode === 'bad_reply') return !/\bcode (400|422)\b/.test(getErrorText(reply));
	return errorCode !== 'rejected' && errorCode !== 'over_window';
}

export function withOutputLimit(request: AgentRequest, maxTokens: number): AgentRequest {
	const {fields = {}} = request.settings;
	const newName = request.protocol.renamedField?.newName ?? '';
	return {
		...request,
		settings: {...request.settings, maxTokens, fields: newName in fields ? {...fields, [newName]: maxTokens} : fields},
	};
}

export const buildAgentRequestBody = ({protocol, conversation, settings}: AgentRequest): JsonFields =>
	writeRequest(protocol, conversation, settings);

/** Returns the agent's own body fields, plus null for each default field that the agent does not send. */
function buildFieldOverrides({protocol, settings}: AgentRequest): JsonFields {
	const sentFields = writeRequest(protocol, {messages: []}, settings);
	const omittedNames = Object.keys(protocol.writeSettings({...settings, maxTokens: 1})).filter(
		name => !(name in sentFields),
	);
	return {...settings.fields, ...Object.fromEntries(omittedNames.map(name => [name, null]))};
}

/** Seconds until turnscope aborts a request, from each event. A request without any is awaited in full. */
type AbortDelays = {afterSend_s?: number | null; afterAccepted_s?: number; afterFirstOutput_s?: number};

/**
 * Creates a sender of unmodified agent requests. Only successful requests inside a level are measured. A failed request
 * counts against the server unless it is marked as expected.
 */
export function createAgentRequestSender(context: StepContext, level: RunningLevel | null, timeout_s?: number) {
	const {session, monitor} = context;
	const {signal} = level ?? context;
	const failures: Completion[] = [];
	let shortOutputLimit = 1;

	async function sendOnce(request: AgentRequest, abortDelays: AbortDelays): Promise<AgentExchange> {
		const {protocol, path, headers, conversation, settings} = request;
		const abortController = new AbortController();
		const cancelTimers: (() => void)[] = [];
		function scheduleAbort(delay_s: number | null = null): void {
			if (delay_s === 0) abortController.abort();
			else if (delay_s !== null)
				cancelTimers.push(context.clock.scheduleTimeout(delay_s, () => abortController.abort()));
		}
		const sampleBefore = monitor.latest;
		scheduleAbort(abortDelays.afterSend_s);
		const reply = await session.sendRequest(conversation, {
			protocol,
			headers,
			query: path.slice(protocol.path.length),
			fields: buildFieldOverrides(request),
			maxTokens: settings.maxTokens ?? 1,
			idleTimeout_s: timeout_s,
			verbatim: true,
			keepText: true,
			allowEmpty: true,
			signal: AbortSignal.any([signal, abortController.signal]),
			onAccepted: () => scheduleAbort(abortDelays.afterAccepted_s),
			onFirstOutput: () => scheduleAbort(abortDelays.afterFirstOutput_s),
		});
		for (const cancelTimer of cancelTimers) cancelTimer();
		const isMeasured = level !== null && reply.outcome === 'ok';
		if (isMeasured) await level.measure({}, async () => reply);
		else await context.warmUp(Promise.resolve(reply), level ? null : 'checking clients');

		const cacheLookups =
			isMeasured && sampleBefore && monitor.latest && computeCacheLookups(sampleBefore, monitor.latest);
		const cachedTokensFromCounters =
			cacheLookups && matchesPromptTokens(cacheLookups, reply.usage.prompt ?? 0) ? cacheLookups.cachedTokens : null;
		const isAccepted = reply.outcome === 'ok' || (abortController.signal.aborted && reply.status === 200);
		if (isToolCallParseError(reply)) session.audit.markExpected([reply]);
		if (!isAccepted) failures.push(reply);
		return {request, reply, isAccepted, cachedTokens: reply.usage.cached ?? cachedTokensFromCounters};
	}

	/** Retries once after a server-side error, which may be transient. */
	async function sendWithRetry(request: AgentRequest, abortDelays: AbortDelays): Promise<AgentExchange> {
		const firstAttempt = await sendOnce(request, abortDelays);
		const errorCode = firstAttempt.isAccepted ? null : classifyFailure(firstAttempt.reply);
		return errorCode === 'server_error' || errorCode === 'bad_reply' ? sendOnce(request, abortDelays) : firstAttempt;
	}

	/** Marks this sender's failures that ended like `failure` as expected. */
	const markExpected = (failure: Completion) =>
		session.audit.markExpected(failures.filter(other => isSameFailure(failure, other)));

	/**
	 * Tests whether the difference between the failed request and `controlRequest`, which is sent with a short output
	 * limit, causes the failure. If so, the failure is expected.
	 */
	async function confirmCause({request, reply}: AgentExchange, controlRequest: AgentRequest): Promise<boolean> {
		const abortDelays = {afterAccepted_s: acceptanceDelays.outputLimit_s, afterFirstOutput_s: 0};
		const isConfirmed = await confirmFailureCause(
			reply,
			async () => (await sendOnce(request, abortDelays)).reply,
			async () => (await sendOnce(withOutputLimit(controlRequest, minSafeOutputLimit), abortDelays)).reply,
		);
		if (isConfirmed) markExpected(reply);
		return isConfirmed;
	}

	return {
		markExpected,
		confirmCause,

		/** Waits for the complete response. */
		requestCompletion: (request: AgentRequest, maxTokens: number) =>
			sendWithRetry(withOutputLimit(request, maxTokens), {}),

		/** Sends `request` with its own output limit. Aborts at the first output, or soon after it is accepted. */
		probeAcceptance: (request: AgentRequest) =>
			sendWithRetry(request, {afterAccepted_s: acceptanceDelays.outputLimit_s, afterFirstOutput_s: 0}),

		/** Tests whether a large request is accepted, without waiting for its prefill or for longer than `maxWait_s`. */
		probeSize: (request: AgentRequest, maxWait_s: number | null) =>
			sendWithRetry(withOutputLimit(request, shortOutputLimit), {
				afterSend_s: maxWait_s,
				afterAccepted_s: acceptanceDelays.size_s,
			}),

		/**
		 * Gets the server's token counts, using the smallest output limit that it accepts. An `afterFirstOutput_s` of 0 only
		 * tests acceptance.
		 */
		async countTokens(request: AgentRequest, afterFirstOutput_s = maxOverrun_s): Promise<AgentExchange> {
			const minLimitExchange = await sendWithRetry(withOutputLimit(request, shortOutputLimit), {afterFirstOutput_s});
			if (
				minLimitExchange.isAccepted ||
				shortOutputLimit === minSafeOutputLimit ||
				isTransientFailure(minLimitExchange.reply)
			)
				return minLimitExchange;
			const safeLimitExchange = await sendOnce(withOutputLimit(request, minSafeOutputLimit), {afterFirstOutput_s});
			if (!safeLimitExchange.isAccepted) return minLimitExchange;
			if (await confirmCause(minLimitExchange, request)) shortOutputLimit = minSafeOutputLimit;
			return safeLimitExchange;
		},
	};
}

export type AgentRequestSender = ReturnType<typeof createAgentRequestSender>;

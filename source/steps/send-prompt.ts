import {BodyWriter, getRequestTemplate} from '../api/protocols/body-writer.ts';
import type {Completion} from '../api/protocols/completion.ts';
import type {ToolDefinition} from '../api/protocols/conversation.ts';
import {findLongestPrefix, type PromptBuilder, type PromptSegment} from '../prompts/prompt-builder.ts';
import type {GenerationOptions, ServerSession} from '../server/session.ts';
import {TruncationDetector} from './truncation-detector.ts';
import type {MeasuredRequest, RequestIntent, RunningLevel, StepContext} from './workload.ts';

export type SendPromptOptions = Omit<RequestIntent, 'sentTokens' | 'outputTokens'> &
	Omit<GenerationOptions, 'signal'> & {
		prompt: PromptSegment;
		writer: BodyWriter;
		/** Changes the first tokens of the prompt so that none of it can be cached. */
		cold?: boolean;
		tools?: ToolDefinition[] | undefined;
	};

/** No server has a shorter context length, so a lower count cannot result from truncation. */
const minContextLength = 256;

/** Returns the target prompt size, kept a few tokens below the context length because prompt sizing is never exact. */
export function clampToContextLength(
	{server: {window: contextLength}}: ServerSession,
	promptTokens: number,
	outputTokens: number,
): number {
	if (contextLength === null || promptTokens + outputTokens > contextLength) return promptTokens;
	return Math.min(promptTokens, contextLength - outputTokens - Math.max(6, Math.round(promptTokens * 0.005)));
}

/** Tracks which requests ran with no concurrent request, since only their cache hits are guaranteed. */
class ExclusiveRequestTracker {
	#inFlightCount = 0;
	#startedCount = 0;
	/** The prompt of the latest request, if it ran exclusively and succeeded. */
	#lastExclusivePrompt: PromptSegment | null = null;

	/** Resolves to the response and the number of its prompt tokens that cannot have been evicted. */
	async track(
		prompt: PromptSegment | null,
		sendRequest: () => Promise<Completion>,
	): Promise<{reply: Completion; guaranteedCachedTokens: number}> {
		const previousPrompt = this.#lastExclusivePrompt;
		const startedExclusive = this.#inFlightCount++ === 0;
		const sequenceNumber = ++this.#startedCount;
		const reply = await sendRequest();
		this.#inFlightCount--;
		const ranExclusive = startedExclusive && sequenceNumber === this.#startedCount && reply.outcome === 'ok';
		this.#lastExclusivePrompt = ranExclusive ? prompt : null;
		const extendedPrefix = ranExclusive ? findLongestPrefix(prompt, segment => segment === previousPrompt) : null;
		return {reply, guaranteedCachedTokens: extendedPrefix?.tokens ?? 0};
	}
}

/**
 * Creates a function that sends a prompt as one measured request and updates the prompt's token count from the response
 * usage.
 */
export function createPromptSender(
	{session, warmUp}: Pick<StepContext, 'session' | 'warmUp'>,
	{corpus}: PromptBuilder,
	level: RunningLevel,
) {
	const truncationDetector = new TruncationDetector();
	const exclusiveTracker = new ExclusiveRequestTracker();
	return async (options: SendPromptOptions): Promise<MeasuredRequest> => {
		const {
			prompt,
			writer,
			cold = false,
			tools,
			agent,
			turn,
			userTurn,
			due_s,
			promptTokens,
			toleranceTokens = 0,
			...generationOptions
		} = options;
		const sentPrefix = cold ? null : findLongestPrefix(prompt, segment => segment.sent);
		const markSent = (isSent: boolean) => {
			for (let segment: PromptSegment | null = prompt; segment && segment !== sentPrefix; segment = segment.previous)
				segment.sent = isSent && !cold;
		};
		const targetTokens = promptTokens ?? Math.round(prompt.tokens);
		const sentTokens = sentPrefix?.tokens ?? 0;
		const sizingTolerance = targetTokens * (corpus.calibrated ? 0.03 : 0.5) + 24;
		const intent: RequestIntent = {
			agent,
			turn,
			userTurn,
			due_s,
			promptTokens: targetTokens,
			toleranceTokens: toleranceTokens + Math.max(0, targetTokens - prompt.tokens) + sizingTolerance,
			outputTokens: generationOptions.forced ? generationOptions.maxTokens : undefined,
			sentTokens,
		};

		markSent(true);
		const measured = await level.measure(intent, async hooks => {
			const sendRequest = () =>
				session.sendRequest({passage: prompt, writer, cold, tools}, {...generationOptions, ...hooks});
			const {reply, guaranteedCachedTokens} = await exclusiveTracker.track(cold ? null : prompt, sendRequest);
			if (reply.outcome !== 'ok') return reply;
			const {thinking, headers, query} = generationOptions;
			const protocol = getRequestTemplate(prompt)?.protocol ?? generationOptions.protocol;
			if (reply.usage.prompt !== null && reply.usage.cached === null)
				session.recordUnreportedHit(guaranteedCachedTokens, protocol);
			const oneTokenOptions = {
				protocol,
				thinking,
				headers,
				query,
				maxTokens: 1,
				allowEmpty: true,
				signal: hooks.signal,
			};
			const sendColdRequest = () =>
				session.sendRequest({passage: prompt, writer: new BodyWriter(), cold: true, tools}, oneTokenOptions);
			const semantics = session.getUsageSemantics(protocol);
			// The model's own response is also cached; the caller's `toleranceTokens` accounts for it.
			const cacheableTokens = sentPrefix ? sentTokens + toleranceTokens : 0;
			const minTokens = prompt.tokens - cacheableTokens - toleranceTokens - sizingTolerance;
			const countedTokens = reply.usage.prompt ?? Number.POSITIVE_INFINITY;
			const mayOmitHits = semantics.excludesCachedTokens && reply.usage.cached === null;
			const isTooLow = countedTokens < Math.min(minTokens, minContextLength) && !mayOmitHits;
			// A count that neither the cache nor truncation explains is false, so the request's size becomes an estimate.
			if (isTooLow || session.audit.tokenCounts.isConstant(semantics, countedTokens))
				return {...reply, usage: {...reply.usage, prompt: null, cached: null}};
			const usage = await truncationDetector.correctUsage(semantics, reply.usage, {
				tokens: prompt.tokens,
				cacheableTokens,
				toleranceTokens: toleranceTokens + sizingTolerance,
				sendUncached: () => warmUp(sendColdRequest(), null),
			});
			return {...reply, usage};
		});
		const {reply, record} = measured;
		if (reply.outcome !== 'ok') {
			// Any output proves that the prompt was prefilled, even if the request then failed.
			if (reply.first_s === null) markSent(false);
			session.recordContextOverflow(reply, targetTokens + generationOptions.maxTokens);
		} else if (reply.usage.prompt !== null && !record.truncated) prompt.tokens = reply.usage.prompt;
		return measured;
	};
}

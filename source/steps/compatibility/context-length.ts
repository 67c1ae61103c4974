import type {AgentRequest} from '../../agents/session.ts';
import {isOverContextLength} from '../../api/protocols/error-classification.ts';
import {writeConversation} from '../../api/protocols/protocol.ts';
import {formatCount, formatDuration, formatTokens} from '../../base/format.ts';
import {typicalCharactersPerToken} from '../../prompts/token-estimate.ts';
import type {AgentCheckContext} from './check-context.ts';
import {combineFixes} from './fixes.ts';
import {type AgentCheckOutcome, createFailedOutcome, createPassedOutcome, createUndecidedOutcome} from './outcome.ts';
import type {AgentExchange} from './sender.ts';

/** Tokens of the context length that must remain after the first prompt for the agent's task. */
const minFreeTokens = 8192;

/** Maximum relative error of the size estimate for a prompt that was not sent in full. */
const estimateErrorRatio = 0.1;

export type FirstPromptMeasurement = {
	tokens: number;
	isEstimate: boolean;
	hasCredibleCount: boolean;
	/** The server rejected the prompt, or a truncated form of it, for exceeding the context length. */
	wasRejected: boolean;
	/** Uncached TTFT of the prompt at the measured prefill rate; null if no rate was measured. */
	coldTtft_s: number | null;
};

const serializeConversation = ({protocol, conversation}: AgentRequest) =>
	JSON.stringify(writeConversation(protocol, conversation));

function withFunctionsOnly(request: AgentRequest): AgentRequest {
	const {messages, tools} = request.conversation;
	return {...request, conversation: {messages, tools: tools?.filter(tool => tool.type === 'function')}};
}

/**
 * Estimates the token count of `fullRequest` from the server's count for `shortRequest`, and from the server's
 * tokenizer if available.
 */
async function estimateTokens(
	{session, sender}: AgentCheckContext,
	fullRequest: AgentRequest,
	shortRequest: AgentRequest,
	reportedTokens: number | null,
) {
	if (!reportedTokens) return Math.round(serializeConversation(fullRequest).length / typicalCharactersPerToken);
	const hasOtherTools = shortRequest.conversation.tools?.some(tool => tool.type !== 'function');
	const dropsOtherTools =
		hasOtherTools && (await sender.countTokens(withFunctionsOnly(shortRequest))).reply.usage.prompt === reportedTokens;
	const fullText = serializeConversation(dropsOtherTools ? withFunctionsOnly(fullRequest) : fullRequest);
	const shortText = serializeConversation(dropsOtherTools ? withFunctionsOnly(shortRequest) : shortRequest);
	const shortTokens = await session.tokenize(shortText);
	const fullTokens = shortTokens && (await session.tokenize(fullText));
	if (shortTokens && fullTokens) return reportedTokens + fullTokens.count - shortTokens.count;
	return Math.round((reportedTokens * fullText.length) / shortText.length);
}

/** Returns the TTFT of an uncached prompt, scaled to `promptTokens` tokens. */
function estimateColdTtft(
	{session}: AgentCheckContext,
	{reply, isAccepted, cachedTokens}: AgentExchange,
	promptTokens: number,
): number | null {
	const uncachedTokens = (reply.usage.prompt ?? 0) - (cachedTokens ?? 0);
	if (!isAccepted || uncachedTokens <= 0) return null;
	const ttft_s = (reply.first_s ?? reply.last_s) - reply.sent_s;
	const baseTtft_s = Math.min(session.server.base_ttft_s ?? 0, ttft_s);
	return baseTtft_s + ((ttft_s - baseTtft_s) * promptTokens) / uncachedTokens;
}

/** `firstExchange` is a first request that was sent uncached; `buildFirstRequest` builds another uncached one. */
export async function measureFirstPrompt(
	context: AgentCheckContext,
	firstExchange: AgentExchange,
	{isFull, hasCredibleCount}: {isFull: boolean; hasCredibleCount: boolean},
	buildFirstRequest: (isFull: boolean) => AgentRequest,
): Promise<FirstPromptMeasurement> {
	const reportedTokens = firstExchange.isAccepted && hasCredibleCount ? firstExchange.reply.usage.prompt : null;
	const promptTokens =
		reportedTokens && isFull
			? reportedTokens
			: await estimateTokens(context, buildFirstRequest(true), firstExchange.request, reportedTokens);

	// If the estimate is within its error margin of the limit, measure the full prompt instead of failing the agent.
	const maxPromptTokens = (context.session.server.window ?? Number.POSITIVE_INFINITY) - minFreeTokens;
	if (
		reportedTokens &&
		!isFull &&
		promptTokens > maxPromptTokens &&
		promptTokens * (1 - estimateErrorRatio) <= maxPromptTokens
	)
		return measureFirstPrompt(
			context,
			await context.sender.countTokens(buildFirstRequest(true)),
			{isFull: true, hasCredibleCount},
			buildFirstRequest,
		);

	let coldTtft_s = hasCredibleCount ? estimateColdTtft(context, firstExchange, promptTokens) : null;
	// Retry once: a single slow request may have been queued, for example behind another user's prompt.
	if (coldTtft_s !== null && coldTtft_s > context.agent.timeoutS) {
		const retryExchange = await context.sender.countTokens(buildFirstRequest(false));
		coldTtft_s = Math.min(coldTtft_s, estimateColdTtft(context, retryExchange, promptTokens) ?? coldTtft_s);
	}
	return {
		tokens: promptTokens,
		isEstimate: !(reportedTokens && isFull),
		hasCredibleCount: reportedTokens !== null,
		wasRejected: isOverContextLength(firstExchange.reply),
		coldTtft_s,
	};
}

export function checkContextLength(
	{agent, session, advice}: AgentCheckContext,
	prompt: FirstPromptMeasurement,
): AgentCheckOutcome {
	const {window} = session.server;
	const sizeText = `${prompt.isEstimate ? 'about ' : ''}${formatTokens(prompt.tokens)} tokens`;
	const contextLengthFix = `${advice.growWindow}.`;
	if (prompt.wasRejected)
		return createFailedOutcome(`its first prompt (${sizeText}) does not fit the context length`, contextLengthFix);
	const remainingTokens = (window ?? Number.POSITIVE_INFINITY) - prompt.tokens;
	const uncertaintyTokens = prompt.isEstimate ? prompt.tokens * estimateErrorRatio : 0;
	if (remainingTokens + uncertaintyTokens < minFreeTokens)
		return createFailedOutcome(
			`its first prompt (${sizeText}) leaves under ${formatTokens(minFreeTokens)} of the context length`,
			contextLengthFix,
		);
	if (prompt.coldTtft_s !== null && prompt.coldTtft_s > agent.timeoutS) {
		return createFailedOutcome(
			`its first prompt would take ${formatDuration(prompt.coldTtft_s)}, and its timeout is ${formatDuration(agent.timeoutS)}`,
			combineFixes('Speed up the prefill.', agent.remediations.timeout),
		);
	}
	if (window === null) return createUndecidedOutcome('the server states no context length');
	if (remainingTokens - uncertaintyTokens < minFreeTokens)
		return createUndecidedOutcome(
			`its first prompt (${sizeText}) leaves close to ${formatTokens(minFreeTokens)} of the context length`,
		);
	if (prompt.coldTtft_s === null) return createUndecidedOutcome('no prefill rate was measured');
	return createPassedOutcome(
		`its first prompt (${sizeText}) leaves ${formatCount(remainingTokens)}, and takes ${formatDuration(prompt.coldTtft_s)} cold`,
	);
}

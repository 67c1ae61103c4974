import type {Completion} from '../../api/protocols/completion.ts';
import type {ServerSession} from '../../server/session.ts';
import {getAnswerText, hasReasoning} from '../completion-text.ts';

/**
 * Output limits that are ample for any check yet end quickly if a broken model never stops. A reasoning model gets
 * `reasoning`.
 */
const outputLimits = {answer: 300, reasoning: 4096};

/** Approximate token count of a check's prompt. */
export const checkPromptTokens = 400;

export function summarizeResponse(reply: Completion): string {
	const calls = reply.toolCalls.map(call => `${call.name}(${call.arguments})`).join(', ');
	return calls || (getAnswerText(reply) ? `"${getAnswerText(reply)}"` : 'nothing');
}

const isCutOffInReasoning = (reply: Completion) =>
	reply.finishReason === 'length' && (hasReasoning(reply) || summarizeResponse(reply) === 'nothing');

/**
 * Sends a request with the small output limit, or with the reasoning limit if the model reasons or runs out of tokens
 * while reasoning.
 */
export async function sendWithOutputLimit(
	session: ServerSession,
	sendRequest: (maxTokens: number) => Promise<Completion>,
): Promise<Completion> {
	const reasoningLimit = Math.max(
		outputLimits.answer,
		Math.min(outputLimits.reasoning, (session.server.window ?? Number.POSITIVE_INFINITY) - checkPromptTokens * 2),
	);
	if (session.isReasoningModel) return sendRequest(reasoningLimit);
	const reply = await sendRequest(outputLimits.answer);
	return isCutOffInReasoning(reply) ? sendRequest(reasoningLimit) : reply;
}

import {formatCount} from '../../base/format.ts';
import type {ScriptExchanges} from './cache.ts';
import type {AgentCheckContext} from './check-context.ts';
import {buildMinimalRequest} from './control-requests.ts';
import {type AgentCheckOutcome, createFailedOutcome} from './outcome.ts';

export const createTruncationOutcome = ({advice}: AgentCheckContext, countedTokens: number): AgentCheckOutcome =>
	createFailedOutcome(
		`the server truncates its prompt to ${formatCount(countedTokens)} tokens`,
		`${advice.growWindow}.`,
	);

/**
 * Explains a prompt token count that stays the same although the prompt grows. A truncating server counts a minimal
 * prompt correctly, whereas a false count is the same for it too. Returns null if the count changes.
 */
export async function diagnoseConstantCount(
	context: AgentCheckContext,
	{first, toolTurn, userTurn}: ScriptExchanges,
): Promise<{usage: AgentCheckOutcome} | {window: AgentCheckOutcome} | null> {
	const countedTokens = first.reply.usage.prompt;
	if (!countedTokens || [toolTurn, userTurn].some(({reply}) => reply.usage.prompt !== countedTokens)) return null;
	const minimalTokens = (await context.sender.countTokens(buildMinimalRequest(first.request))).reply.usage.prompt;
	if (minimalTokens === null) return null;
	if (minimalTokens < countedTokens) return {window: createTruncationOutcome(context, countedTokens)};
	return {
		usage: createFailedOutcome(
			`the server reports ${formatCount(countedTokens)} prompt tokens for every request, so it cannot tell when to compact`,
			'Upgrade the server or the API adapter, so that a streamed response has the true prompt token count.',
		),
	};
}

import {getCacheTraits} from '../../engines/cache-traits.ts';
import {checkCache, hasGrowingPromptCounts, type ScriptExchanges} from './cache.ts';
import type {AgentCheckContext} from './check-context.ts';
import {checkContextLength, type FirstPromptMeasurement, measureFirstPrompt} from './context-length.ts';
import {checkDroppedParts} from './dropped-parts.ts';
import {checkFullSizeRequest} from './full-size.ts';
import {
	type AgentCheckName,
	type AgentCheckOutcome,
	agentCheckNames,
	conditionalChecks,
	createPassedOutcome,
	createUndecidedOutcome,
	getCompatibilityStatus,
} from './outcome.ts';
import {diagnoseConstantCount} from './prompt-counts.ts';
import {checkOutputLimit, diagnoseRejection} from './rejection.ts';
import type {CompatibilityRecords} from './schema.ts';
import {buildCompatibilityScript, type CompatibilityScript} from './script.ts';
import {checkToolCall} from './tool-call.ts';

/** Token count of a truncated prompt prefix. It exceeds the minimum cacheable length of every known server. */
export const shortPrefixTokens = 1800;

const turnOrder = ['first', 'toolTurn', 'userTurn', 'head', 'newSession'] as const;

export const scriptRequestCount = turnOrder.length;

function buildAgentScript(
	{agent, session}: AgentCheckContext,
	isAfterRejection: boolean,
	tokens: number,
): CompatibilityScript {
	const reasoningField = getCacheTraits(session.engine.id).reasoningField ?? 'reasoning_content';
	return buildCompatibilityScript(agent, {
		model: session.model,
		reasoningField,
		afterRefusal: isAfterRejection,
		tokens,
	});
}

const fullPrefixTokens = Number.POSITIVE_INFINITY;

const getPrefixTokenLimit = ({named}: AgentCheckContext) => (named ? fullPrefixTokens : shortPrefixTokens);

/** Results for one agent from the requests that must run sequentially. */
export type AgentProbeResult = {
	script: CompatibilityScript;
	/** Null if any scripted request was not accepted. */
	exchanges: ScriptExchanges | null;
	/** The rejection for which the agent has a workaround, if one occurred. */
	workaround: AgentCheckOutcome | null;
	firstPrompt: FirstPromptMeasurement;
	outcomes: Partial<Record<AgentCheckName, AgentCheckOutcome>>;
};

/** Sends the requests whose cached tokens and latencies are measured. No other request may run concurrently. */
export async function probeSequentially(
	context: AgentCheckContext,
	workaround: AgentCheckOutcome | null = null,
): Promise<AgentProbeResult> {
	const isAfterRejection = workaround !== null;
	const script = buildAgentScript(context, isAfterRejection, getPrefixTokenLimit(context));
	const first = await context.sender.countTokens(script.first);
	const sentExchanges: Partial<ScriptExchanges> = {first};
	let latestExchange = first;
	for (const name of turnOrder.slice(1)) {
		if (!latestExchange.isAccepted) break;
		latestExchange = await context.sender.countTokens(script[name]);
		sentExchanges[name] = latestExchange;
	}
	const buildFirstRequest = (isFull: boolean) =>
		buildAgentScript(context, isAfterRejection, isFull ? fullPrefixTokens : shortPrefixTokens).first;
	const buildCommonFields = async (hasCredibleCount = true) => ({
		script,
		workaround,
		firstPrompt: await measureFirstPrompt(context, first, {isFull: context.named, hasCredibleCount}, buildFirstRequest),
	});
	if (latestExchange.isAccepted) {
		const exchanges = sentExchanges as ScriptExchanges;
		const countOutcomes = await diagnoseConstantCount(context, exchanges);
		const commonFields = await buildCommonFields(countOutcomes === null);
		return {...commonFields, exchanges, outcomes: {...(await checkCache(context, exchanges)), ...countOutcomes}};
	}

	const {outcome, rejectedPart} = await diagnoseRejection(context, latestExchange);
	const isLaterSystemMessage = rejectedPart?.kind === 'message' && rejectedPart.index !== 0;
	if (isLaterSystemMessage && context.agent.hasRejectionWorkaround && !workaround)
		return probeSequentially(context, outcome);
	return {...(await buildCommonFields()), exchanges: null, outcomes: {accepted: outcome}};
}

/** Tests the full size of a client's first request, if only shortened ones were accepted and nothing excludes it yet. */
export async function probeFullSize(
	context: AgentCheckContext,
	probeResult: AgentProbeResult,
): Promise<AgentProbeResult> {
	const {exchanges, firstPrompt, workaround, outcomes} = probeResult;
	const isExcluded = (outcomes.window ?? checkContextLength(context, firstPrompt)).pass === false;
	if (!exchanges || context.named || !firstPrompt.isEstimate || isExcluded) return probeResult;
	const {first} = buildAgentScript(context, workaround !== null, fullPrefixTokens);
	const outcome = await checkFullSizeRequest(context, first, exchanges.userTurn.request, firstPrompt);
	if (!outcome) return probeResult;
	return {...probeResult, outcomes: {...outcomes, [outcome.pass === null ? 'accepted' : 'window']: outcome}};
}

/** Runs the checks that other requests cannot affect, concurrently if `isConcurrent` is true. */
async function runRemainingChecks(
	context: AgentCheckContext,
	{script, workaround, firstPrompt}: AgentProbeResult,
	exchanges: ScriptExchanges,
	isConcurrent: boolean,
) {
	const firstPromptTokens =
		exchanges.first.reply.usage.prompt ?? Math.min(firstPrompt.tokens, getPrefixTokenLimit(context));
	const tokenCounts = {
		promptTokens: exchanges.userTurn.reply.usage.prompt ?? firstPromptTokens,
		truncatedTokens: firstPrompt.tokens - firstPromptTokens,
	};
	const toolCallPromise = checkToolCall(context, script, firstPromptTokens);
	if (!isConcurrent) await toolCallPromise;
	const limitRejection = await checkOutputLimit(context, script.userTurn, tokenCounts);
	const {lacksAllTools, ...nothing_dropped} = hasGrowingPromptCounts(exchanges)
		? await checkDroppedParts(context, buildAgentScript(context, workaround !== null, 0).first, {
				isConcurrent,
				testsEachTool: context.named,
			})
		: {...createUndecidedOutcome("the server's token counts do not follow the prompt"), lacksAllTools: false};
	const toolCallOutcome = await toolCallPromise;
	// If the server drops all tools, the model cannot call one, so a missing tool call is attributed to the server.
	return {
		limitRejection,
		nothing_dropped,
		tool_call: lacksAllTools && toolCallOutcome.pass === null ? nothing_dropped : toolCallOutcome,
	};
}

export async function finishAgentChecks(
	context: AgentCheckContext,
	probeResult: AgentProbeResult,
	isConcurrent: boolean,
): Promise<CompatibilityRecords['row']> {
	const {agent, session} = context;
	const {exchanges, workaround, firstPrompt} = probeResult;
	const outcomes = {window: checkContextLength(context, firstPrompt), ...probeResult.outcomes};
	let hasWorkaround = false;
	if (exchanges) {
		const {limitRejection, ...otherOutcomes} = await runRemainingChecks(context, probeResult, exchanges, isConcurrent);
		const recoveryOutcome = workaround && {...workaround, detail: `it recovers after ${workaround.detail}`};
		const accepted =
			limitRejection ??
			recoveryOutcome ??
			outcomes.accepted ??
			createPassedOutcome('its first and later requests were accepted');
		Object.assign(outcomes, otherOutcomes, {accepted});
		hasWorkaround = accepted === recoveryOutcome;
	}
	const checkNames = agentCheckNames.filter(name => name in outcomes || !conditionalChecks.includes(name));
	const checks = checkNames.map(name => {
		const outcome = outcomes[name] ?? createUndecidedOutcome('not tried');
		return {name, ...outcome, detail: session.http.redactText(outcome.detail, 240)};
	});
	return {
		agent: agent.id,
		api: agent.api,
		named: context.named,
		status: getCompatibilityStatus(checks, hasWorkaround),
		first_prompt_tokens: firstPrompt.tokens,
		checks,
	};
}

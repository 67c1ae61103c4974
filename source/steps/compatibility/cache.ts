import {formatCount} from '../../base/format.ts';
import {getCacheTraits, getKeepReasoningAdvice} from '../../engines/cache-traits.ts';
import {createPromptRenderFunction, findPromptDivergence} from '../../server/render.ts';
import type {AgentCheckContext} from './check-context.ts';
import {type AgentCheckOutcome, createFailedOutcome, createPassedOutcome, createUndecidedOutcome} from './outcome.ts';
import type {CompatibilityScript} from './script.ts';
import {type AgentExchange, buildAgentRequestBody} from './sender.ts';

export type ScriptExchanges = Record<keyof Omit<CompatibilityScript, 'session' | 'initialMessages'>, AgentExchange>;

/** Tolerance for the generation prompt at the end of a prompt, which the next prompt may render differently. */
const generationPromptTokens = 32;

/** Cached tokens come in whole blocks. This is the largest common block size, used if the server reports none. */
const defaultBlockTokens = 128;

const getPromptTokens = ({reply}: AgentExchange) => reply.usage.prompt ?? 0;

/** Whether the reported prompt token counts cover whole prompts: a longer prompt must report more tokens. */
export const hasGrowingPromptCounts = ({first, toolTurn}: ScriptExchanges): boolean =>
	getPromptTokens(first) > 0 && getPromptTokens(toolTurn) > getPromptTokens(first);

export async function checkCache(context: AgentCheckContext, exchanges: ScriptExchanges) {
	const {agent, session, advice} = context;
	const {first, toolTurn, userTurn, head, newSession} = exchanges;
	const {server, engine} = session;
	const renderPrompt = createPromptRenderFunction(session.http, server);
	const toleranceTokens = generationPromptTokens + (server.block_size ?? defaultBlockTokens);
	// Some servers omit a cached-token count of 0, and others always report 0 regardless of reuse.
	const isUsagePlausible = Object.values(exchanges).every(exchange => !exchange.reply.usage.cachedExceedsPrompt);
	const reportsCachedTokens = isUsagePlausible && Object.values(exchanges).some(exchange => exchange.cachedTokens);
	const isCacheDisabled = server.prefix_caching === false;

	/** Whether the whole prompt of `earlier` was cached for `later`; null if unknown. */
	function isCacheHit(earlier: AgentExchange, later: AgentExchange): boolean | null {
		const minCachedTokens = getPromptTokens(earlier) - toleranceTokens;
		if (isCacheDisabled) return false;
		return reportsCachedTokens && minCachedTokens > 0 && hasGrowingPromptCounts(exchanges)
			? (later.cachedTokens ?? 0) >= minCachedTokens
			: null;
	}

	const formatCachedTokens = (earlier: AgentExchange, later: AgentExchange) =>
		`${formatCount(Math.min(later.cachedTokens ?? 0, getPromptTokens(earlier)))} of ${formatCount(getPromptTokens(earlier))} tokens cached`;

	/**
	 * Finds where the two rendered prompts diverge. Null if the engine cannot render prompts, or if `earlier` is a prefix
	 * of `later`.
	 */
	async function findRenderedDivergence(earlier: AgentExchange, later: AgentExchange) {
		const renderExchange = ({request, reply}: AgentExchange) =>
			renderPrompt({
				api: agent.api,
				body: {...buildAgentRequestBody(request), ...session.options.extraBody},
				promptTokens: reply.usage.prompt,
			});
		const before = await renderExchange(earlier);
		const after = before && (await renderExchange(later));
		const divergence = before && after && findPromptDivergence(before, after);
		if (!divergence?.excerpt || (1 - divergence.sharedFraction) * getPromptTokens(earlier) <= generationPromptTokens)
			return null;
		const {redactText} = session.http;
		const {shared, before: earlierText, after: laterText} = divergence.excerpt;
		return {shared: redactText(shared), before: redactText(earlierText), after: redactText(laterText)};
	}

	const unreportedOutcome = !isUsagePlausible
		? createUndecidedOutcome('the server reported more cached tokens than prompt tokens')
		: createUndecidedOutcome(
				'the server reported no cached tokens on this API',
				getCacheTraits(engine.id).constantZeroOn === agent.api || first.cachedTokens !== null
					? null
					: advice.reportCache,
			);

	async function evaluateTurn(
		earlier: AgentExchange,
		later: AgentExchange,
		trigger: string,
	): Promise<AgentCheckOutcome> {
		if (isCacheDisabled) return createFailedOutcome('the cache is off', advice.enableCache);
		// A shorter prompt proves a cache miss even if the server reports no cached tokens.
		const hasShrunk = hasGrowingPromptCounts(exchanges) && getPromptTokens(later) < getPromptTokens(earlier);
		const isHit = hasShrunk ? false : isCacheHit(earlier, later);
		if (isHit) return createPassedOutcome(formatCachedTokens(earlier, later));
		const divergence = await findRenderedDivergence(earlier, later);
		if (hasShrunk)
			return {
				...createFailedOutcome(
					`the template drops earlier reasoning at ${trigger}, so the cache misses`,
					getKeepReasoningAdvice(engine.id),
				),
				parting: divergence,
			};
		if (divergence) {
			const fix = 'Use a chat template that renders earlier messages the same way on every turn.';
			return {
				...createFailedOutcome(`the template rewrites the prompt at ${trigger}, so the cache misses`, fix),
				parting: divergence,
			};
		}
		if (isHit === null) return unreportedOutcome;
		return createFailedOutcome(
			`${trigger} misses the cache (${formatCachedTokens(earlier, later)})`,
			advice.enableCache,
		);
	}

	async function evaluateNewSession(): Promise<AgentCheckOutcome> {
		if (isCacheDisabled) return createFailedOutcome('the cache is off', advice.enableCache);
		const isHit = isCacheHit(head, newSession);
		const isSameSessionHit = isCacheHit(head, head);
		if (isHit && isSameSessionHit) return createPassedOutcome(formatCachedTokens(head, newSession));
		const divergence = await findRenderedDivergence(head, newSession);
		if (agent.buildBillingLine && (divergence || isSameSessionHit))
			return {
				...createUndecidedOutcome(
					'its billing line, unless turned off, makes a new session miss the cache',
					agent.remediations.billing_line ?? null,
				),
				tip: true,
				parting: divergence,
			};
		if (isHit === null) return unreportedOutcome;
		const detail = `a new session misses the cache (${formatCachedTokens(head, isHit ? head : newSession)})`;
		const fix = isSameSessionHit ? null : (getCacheTraits(engine.id, server.version).checkpointTuningAdvice ?? null);
		return {...createFailedOutcome(detail, fix), parting: divergence};
	}

	return {
		cache_tool_turn: await evaluateTurn(first, toolTurn, "a tool's result"),
		cache_user_turn: await evaluateTurn(toolTurn, userTurn, 'each user message'),
		cache_new_session: await evaluateNewSession(),
	};
}

import {computeMin, computeRatio} from '../../../base/statistics.ts';
import {getCacheTraits} from '../../../engines/cache-traits.ts';
import type {Server} from '../../../schema/server.ts';
import type {Capacity, CapacitySearchResult, LoopLevel, LoopParams, LoopRow} from '../schema.ts';
import {computeResidentTokens, countAgentsThatFit} from './fit.ts';

const typicalContextSizes = [8192, 32_768, 65_536, 131_072];

const emptySearchResult: CapacitySearchResult = {
	cached_agents: null,
	measured_agents: null,
	limit: null,
	ttft_s: null,
	decode_tok_s: null,
};

/**
 * Returns the KV cache capacity and agent cap used to extrapolate to other context sizes. Measured values take
 * precedence over reported ones.
 */
function getExtrapolationBasis(
	searchResult: CapacitySearchResult,
	wasCacheFilled: boolean,
	server: Server,
	contextTokens: number,
	sharedTokens: number,
) {
	const {cached_agents: cachedAgents, measured_agents: measuredAgents, limit} = searchResult;
	const reportedTokens = server.pool_tokens;
	if (cachedAgents === null || measuredAgents === null)
		return {kvCacheTokens: reportedTokens, maxAgents: server.slots, isLowerBound: false};
	const agents = limit === 'kv_pool' ? measuredAgents : cachedAgents;
	const reportedAgents = countAgentsThatFit(reportedTokens, contextTokens, sharedTokens, null);
	// The reported KV cache capacity is more precise than the search, so it is kept if the search confirms it or could
	// not reach it.
	const isCapacityUnreached = !wasCacheFilled || measuredAgents === server.slots;
	const isConfirmed =
		reportedAgents !== null && (isCapacityUnreached ? reportedAgents >= agents : reportedAgents === agents);
	return {
		kvCacheTokens: isConfirmed ? reportedTokens : computeResidentTokens(agents, contextTokens, sharedTokens),
		maxAgents: computeMin([
			server.slots && Math.max(server.slots, measuredAgents),
			limit === 'kv_pool' ? null : measuredAgents,
		]),
		isLowerBound: isCapacityUnreached && !isConfirmed,
	};
}

/**
 * `wasCacheFilled` means that the search saw an agent evicted. `isKvCacheBound` means that the agent count follows from
 * token sizes alone.
 */
function computeFits(
	searchResult: CapacitySearchResult,
	wasCacheFilled: boolean,
	server: Server,
	contextTokens: number,
	sharedTokens: number,
	isKvCacheBound: boolean,
): Capacity['fits'] {
	const {kvCacheTokens, maxAgents, isLowerBound} = getExtrapolationBasis(
		searchResult,
		wasCacheFilled,
		server,
		contextTokens,
		sharedTokens,
	);
	const measuredAgents = searchResult.measured_agents;
	return [...new Set([...typicalContextSizes, contextTokens])]
		.sort((a, b) => a - b)
		.map(context_tokens => {
			if (context_tokens > (server.window ?? context_tokens))
				return {context_tokens, agents: null, basis: 'over_window'};
			if (context_tokens === contextTokens && measuredAgents !== null)
				return {context_tokens, agents: measuredAgents, basis: 'measured'};
			if (!isKvCacheBound) return {context_tokens, agents: null, basis: 'unknown'};
			const agents = countAgentsThatFit(kvCacheTokens, context_tokens, sharedTokens, maxAgents);
			if (measuredAgents === null) return {context_tokens, agents, basis: 'predicted'};
			const couldBeMore = agents === maxAgents ? searchResult.limit === 'max_agents' : isLowerBound;
			return {context_tokens, agents, basis: couldBeMore ? 'at_least' : 'derived'};
		});
}

/**
 * To confirm an agent count, the loop must reach this fraction of the single-agent hit rate, and of turns within the
 * SLO.
 */
const minConfirmedRatio = 0.9;

/** Whether the full loop, run with the agent count from the search, performed worse than the search predicted. */
function isRefuted(agents: number | null, levels: LoopLevel[]): boolean {
	const warmLevels = levels.filter(level => level.mode === 'warm' && level.status !== 'running');
	const singleAgentLevel = warmLevels.find(level => level.agents === 1);
	const concurrentLevel = warmLevels.find(level => level.agents === agents);
	if (!singleAgentLevel || !concurrentLevel || !['ok', 'partial', 'failed'].includes(concurrentLevel.status))
		return false;
	const getRelativeHitRate = (level: LoopLevel) =>
		computeRatio(level.prefix_cache_hit_rate, level.prefix_cache_expected_hit_rate);
	const getSuccessRate = (level: LoopLevel) => computeRatio(level.turns_ok, level.turns_ok + level.turns_failed);
	const ratios = [
		computeRatio(getRelativeHitRate(concurrentLevel), getRelativeHitRate(singleAgentLevel)),
		concurrentLevel.slo_attainment,
		concurrentLevel.turns_failed > concurrentLevel.agents
			? computeRatio(getSuccessRate(concurrentLevel), getSuccessRate(singleAgentLevel))
			: null,
	];
	return (computeMin(ratios) ?? 1) < minConfirmedRatio;
}

export function summarizeCapacity(
	{context_tokens, shared_tokens, slo, capacity_as}: LoopParams,
	rows: LoopRow[],
	server: Server,
	levels: LoopLevel[],
): Capacity {
	const recordedResult = rows.flatMap(row => ('found' in row ? [row.found] : []))[0];
	const refuted_agents =
		recordedResult && isRefuted(recordedResult.measured_agents, levels) ? recordedResult.measured_agents : null;
	const searchResult = refuted_agents === null ? (recordedResult ?? emptySearchResult) : emptySearchResult;
	const hasTokenCapacity = !getCacheTraits(server.engine).countsPrompts;
	// An SLO constrains each context size differently, and a search without a count shows that KV cache capacity is not
	// the only limit.
	const isKvCacheBound = !recordedResult || (hasTokenCapacity && slo === null && Boolean(searchResult.measured_agents));
	const probes = rows.flatMap(row => ('probe' in row ? [row.probe] : []));
	const wasCacheFilled = probes.some(probe => probe.test === 'cache' && !probe.pass);
	const residentTokens =
		hasTokenCapacity && searchResult.cached_agents && context_tokens
			? computeResidentTokens(searchResult.cached_agents, context_tokens, shared_tokens)
			: null;
	return {
		pool_tokens: server.pool_tokens ?? (wasCacheFilled ? residentTokens : null),
		pool_source:
			server.pool_tokens === null && wasCacheFilled && residentTokens !== null ? 'measured' : server.pool_source,
		measured_pool_tokens: residentTokens,
		context_tokens,
		...(capacity_as && {as: capacity_as}),
		predicted_agents: countAgentsThatFit(server.pool_tokens, context_tokens, shared_tokens, server.slots),
		...searchResult,
		refuted_agents,
		slo,
		probes,
		fits:
			context_tokens === null
				? []
				: computeFits(searchResult, wasCacheFilled, server, context_tokens, shared_tokens, isKvCacheBound),
	};
}

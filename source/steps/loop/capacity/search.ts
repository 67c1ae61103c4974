import type {PromptBuilder} from '../../../prompts/prompt-builder.ts';
import type {CacheTestRow} from '../../shared/cache-test/schema.ts';
import type {StepKindContext} from '../../workload.ts';
import type {CapacityProbe, CapacitySearchResult, LoopRecords} from '../schema.ts';
import {findMaxCachedAgents, probeSingleAgent} from './cached.ts';
import {findMaxRunningAgents, probeConcurrentLastTurn} from './concurrent.ts';
import {countAgentsThatFit} from './fit.ts';
import {CapacityProber, type CapacitySearchSizes, SearchAbortedError} from './prober.ts';

/**
 * Bisects for the largest agent count up to `maxAgents` whose last turn meets the SLO. Also returns the probe that
 * ruled out a higher count.
 */
async function findMaxServedAgents(
	prober: CapacityProber,
	maxAgents: number,
): Promise<{passingProbe: CapacityProbe | null; failingProbe: CapacityProbe | null}> {
	let passingProbe: CapacityProbe | null = null;
	let failingProbe: CapacityProbe | null = null;
	for (let agentCount = maxAgents; agentCount > (passingProbe?.agents ?? 0);) {
		let probe = await probeConcurrentLastTurn(prober, agentCount);
		// Retry once, because a request failure may be random.
		if (!probe.pass && probe.slo_met !== false) probe = await probeConcurrentLastTurn(prober, agentCount);
		if (!probe.pass && probe.slo_met !== false && prober.isRateLimited) throw new SearchAbortedError();
		if (probe.pass) passingProbe = probe;
		else failingProbe = probe;
		agentCount = Math.floor(((passingProbe?.agents ?? 0) + (failingProbe?.agents ?? 0)) / 2);
	}
	return {passingProbe, failingProbe};
}

function identifyBottleneck(
	prober: CapacityProber,
	cachedAgents: number,
	runningAgents: number,
	failingProbe: CapacityProbe | null,
): CapacitySearchResult['limit'] {
	const {context, sizes, rejectsConcurrentRequests} = prober;
	const {slots, pool_tokens} = context.session.server;
	if (failingProbe?.slo_met === false) return 'slo';
	if (failingProbe) return rejectsConcurrentRequests ? 'admission' : 'kv_pool';
	if (runningAgents === slots) return 'slots';
	if (runningAgents === cachedAgents) return cachedAgents === sizes.step.max_agents ? 'max_agents' : 'kv_pool';
	// With KV cache offloading to host memory, more agents stay cached than the GPU KV cache can run.
	const agentsInKvCache = countAgentsThatFit(pool_tokens, sizes.context, sizes.step.shared_tokens, null);
	return agentsInKvCache !== null && agentsInKvCache < cachedAgents && Math.abs(runningAgents - agentsInKvCache) <= 1
		? 'kv_pool'
		: 'slots';
}

/** Builds the result for the case where even a single agent gets no cache hits, with the reason if known. */
function createNoCountResult(cacheTest: CacheTestRow | null): CapacitySearchResult {
	const outcome = cacheTest?.outcome;
	const agents = outcome === 'off' || outcome === 'coarse' ? 0 : null;
	const limit = outcome === 'routing' ? 'routing' : null;
	return {cached_agents: agents, measured_agents: agents, limit, ttft_s: null, decode_tok_s: null};
}

async function searchCapacity(prober: CapacityProber, cacheTest: CacheTestRow | null): Promise<CapacitySearchResult> {
	const baseline = await probeSingleAgent(prober, cacheTest).finally(() => {
		if (cacheTest) prober.context.recordRow({cacheTest});
	});
	if (!baseline) return createNoCountResult(cacheTest);
	const cachedAgents = await findMaxCachedAgents(prober, baseline);
	const runningAgents = await findMaxRunningAgents(prober, cachedAgents);
	const {passingProbe, failingProbe} = await findMaxServedAgents(prober, runningAgents);
	return {
		cached_agents: cachedAgents,
		measured_agents: passingProbe?.agents ?? 0,
		limit: identifyBottleneck(prober, cachedAgents, runningAgents, failingProbe),
		ttft_s: passingProbe?.ttft_s ?? null,
		decode_tok_s: passingProbe?.decode_tok_s ?? null,
	};
}

/** Finds how many agents the server holds at their final context; null if the search was aborted. */
export async function findCapacity(
	context: StepKindContext<LoopRecords>,
	promptBuilder: PromptBuilder,
	cacheTest: CacheTestRow | null,
	sizes: CapacitySearchSizes,
): Promise<number | null> {
	const prober = new CapacityProber(context, promptBuilder, sizes);
	try {
		const searchResult = await searchCapacity(prober, cacheTest);
		context.recordRow({found: searchResult});
		return searchResult.measured_agents;
	} catch (error) {
		if (!(error instanceof SearchAbortedError)) throw error;
		if (prober.isRateLimited) context.recordRow({found: {...createNoCountResult(null), limit: 'rate_limit'}});
		return null;
	}
}

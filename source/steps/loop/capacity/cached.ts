import {computeMax} from '../../../base/statistics.ts';
import {type CacheHitSample, minHitRate} from '../../shared/cache-test/evaluate.ts';
import {buildFollowUp, measureCacheHit} from '../../shared/cache-test/sampling.ts';
import type {CacheTestRow} from '../../shared/cache-test/schema.ts';
import type {CapacityProbe} from '../schema.ts';
import {type CapacityProber, type ProbeAgent, SearchAbortedError, type SendProbe} from './prober.ts';

/** Minimum hit rate of each agent, relative to the single-agent baseline. */
const minRelativeHitRate = 0.9;
const maxAttempts = 4;
/**
 * If the server reports no cached tokens, a follow-up counts as a hit when its TTFT is below this fraction of the cold
 * TTFT.
 */
const maxWarmTtftRatio = 0.8;
/** A timing-based relative hit rate above this value may be caused by one slow response rather than a miss. */
const uncertainHitRatio = 0.3;

/** `isRetry` means that a failed attempt came first and may have filled the cache. */
type CacheProbeAttempt = CacheHitSample & {isRetry: boolean};

/**
 * Sends an agent's final context with no concurrent request: either from the start, or as a follow-up to its previous
 * request.
 */
async function sendAgentContext(
	prober: CapacityProber,
	sendProbe: SendProbe,
	agent: ProbeAgent,
	mode: 'start' | 'follow-up',
): Promise<CacheProbeAttempt> {
	const prompt = (mode === 'follow-up' && agent.nextPrompt) || prober.appendNonce(agent.fullContextPrompt);
	let isRetry = false;
	for (let attempt = 0; attempt < maxAttempts; attempt++) {
		const {reply, sample} = await measureCacheHit(
			prober.context,
			async () => (await sendProbe(agent, prompt, 1)).reply,
		);
		if (reply.outcome === 'ok') {
			agent.nextPrompt = buildFollowUp(prober.promptBuilder, prompt, reply);
			return {...sample, isRetry};
		}
		isRetry ||= (reply.status ?? 200) === 200;
	}
	throw new SearchAbortedError();
}

/** Single-agent measurements, the baseline for all other agents. */
class SingleAgentBaseline {
	constructor(
		/** Minimum TTFT over all agents' first requests so far, so that one slow response does not set the baseline. */
		public coldTtft_s: number,
		readonly warmSample: CacheHitSample,
	) {}

	/** Returns a request's hit rate relative to the single-agent baseline. */
	getRelativeHitRate({rate, ttft_s}: CacheHitSample): number {
		const {coldTtft_s, warmSample} = this;
		if (rate !== null && warmSample.rate) return rate / warmSample.rate;
		return coldTtft_s > warmSample.ttft_s
			? Math.max(0, Math.min(1, (coldTtft_s - ttft_s) / (coldTtft_s - warmSample.ttft_s)))
			: 0;
	}

	buildProbe(agentCount: number, pass: boolean, samples: CacheHitSample[]): CapacityProbe {
		const worstSample =
			samples.toSorted((a, b) => this.getRelativeHitRate(a) - this.getRelativeHitRate(b))[0] ?? this.warmSample;
		return {
			agents: agentCount,
			test: 'cache',
			pass,
			hit_rate: worstSample.rate ?? (agentCount > 1 ? this.getRelativeHitRate(worstSample) : null),
			hit_source: worstSample.source,
			ttft_s: computeMax(samples.map(sample => sample.ttft_s)),
			decode_tok_s: null,
			peak_running: null,
			slo_met: null,
		};
	}
}

/** Resolves to null if even a single agent gets no cache hits. */
export async function probeSingleAgent(
	prober: CapacityProber,
	cacheTest: CacheTestRow | null,
): Promise<SingleAgentBaseline | null> {
	const [agent] = prober.getMostRecentAgents(1) as [ProbeAgent];
	let baseline!: SingleAgentBaseline;
	const {pass} = await prober.runProbe('1', {concurrency: 1, requests: 4, output: 1}, async sendProbe => {
		const coldSample = await sendAgentContext(prober, sendProbe, agent, 'start');
		const firstFollowUp = await sendAgentContext(prober, sendProbe, agent, 'follow-up');
		await sendAgentContext(prober, sendProbe, agent, 'start');
		const secondFollowUp = await sendAgentContext(prober, sendProbe, agent, 'follow-up');
		const warmSample = firstFollowUp.ttft_s < secondFollowUp.ttft_s ? firstFollowUp : secondFollowUp;
		baseline = new SingleAgentBaseline(coldSample.ttft_s, warmSample);
		const isCacheWorking = cacheTest?.outcome === 'works' || cacheTest?.outcome === 'coarse';
		const hasCacheHits =
			warmSample.rate === null
				? isCacheWorking && warmSample.ttft_s < coldSample.ttft_s * maxWarmTtftRatio
				: warmSample.rate >= minHitRate && (isCacheWorking || cacheTest === null);
		return baseline.buildProbe(1, hasCacheHits, [warmSample]);
	});
	return pass ? baseline : null;
}

/**
 * Probes whether `agentCount` agents all stay cached. Each sends once, cached agents first so that only the others need
 * a prefill. Each then sends a follow-up in the same round-robin order, until one misses.
 */
function probeAgents(
	prober: CapacityProber,
	baseline: SingleAgentBaseline,
	agentCount: number,
): Promise<CapacityProbe> {
	const agents = prober.getMostRecentAgents(agentCount);
	return prober.runProbe(String(agentCount), {concurrency: 1, requests: agentCount * 2, output: 1}, async sendProbe => {
		for (const agent of agents) {
			const isNew = agent.nextPrompt === null;
			const {ttft_s, isRetry} = await sendAgentContext(prober, sendProbe, agent, 'start');
			if (isNew && !isRetry) baseline.coldTtft_s = Math.min(baseline.coldTtft_s, ttft_s);
		}
		const samples: CacheHitSample[] = [];
		for (const agent of agents) {
			const sample = await sendAgentContext(prober, sendProbe, agent, 'follow-up');
			if (sample.isRetry) continue;
			samples.push(sample);
			if (baseline.getRelativeHitRate(sample) < minRelativeHitRate)
				return baseline.buildProbe(agentCount, false, samples);
		}
		return baseline.buildProbe(agentCount, true, samples);
	});
}

/**
 * Doubles up to `predictedCount`, then passes it in small steps, because the reported KV cache capacity is usually but
 * not always accurate. Bisects after a failure.
 */
function getNextAgentCount(maxPassing: number, minFailing: number | null, predictedCount: number | null): number {
	if (minFailing !== null) return Math.floor((maxPassing + minFailing) / 2);
	if (!predictedCount) return maxPassing * 2;
	return maxPassing < predictedCount
		? Math.min(maxPassing * 2, predictedCount)
		: maxPassing + Math.max(1, maxPassing - predictedCount);
}

/** Finds the maximum number of agents that all stay cached at their final context. */
export async function findMaxCachedAgents(prober: CapacityProber, baseline: SingleAgentBaseline): Promise<number> {
	const {predicted, step} = prober.sizes;
	let maxPassing = 1;
	let minFailing: number | null = null;
	while (maxPassing < step.max_agents && minFailing !== maxPassing + 1) {
		const agentCount = Math.min(getNextAgentCount(maxPassing, minFailing, predicted), step.max_agents);
		let probe = await probeAgents(prober, baseline, agentCount);
		// Repeat a timing-based failure: one slow response may be noise, while a real miss is reproducible.
		for (let retry = 0; retry < 2 && !probe.pass && probe.hit_source === 'timing'; retry++) {
			if (retry === 0 || (probe.hit_rate ?? 0) > uncertainHitRatio)
				probe = await probeAgents(prober, baseline, agentCount);
		}
		if (probe.pass) maxPassing = agentCount;
		else minFailing = agentCount;
	}
	return maxPassing;
}

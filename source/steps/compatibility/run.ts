import type {AgentProfile} from '../../agents/agent.ts';
import {agentsById, allAgents} from '../../agents/all-agents.ts';
import {computeMax} from '../../base/statistics.ts';
import type {PlannedLevel} from '../../schema/level.ts';
import {toUniqueList} from '../fields.ts';
import {countFreeSlots} from '../slots.ts';
import type {RunningLevel, StepWorkload} from '../workload.ts';
import type {AgentCheckContext} from './check-context.ts';
import {
	type AgentProbeResult,
	finishAgentChecks,
	probeFullSize,
	probeSequentially,
	scriptRequestCount,
	shortPrefixTokens,
} from './probe-agent.ts';
import type {CompatibilityRecords} from './schema.ts';
import {createAgentRequestSender} from './sender.ts';
import {type CompatibilityStep, compatibilitySettings} from './settings.ts';

/** Approximate first-prompt size of an average agent; used only for the plan. */
const typicalFullPromptTokens = 12_000;

const getStepAgents = (step: CompatibilityStep): AgentProfile[] =>
	step.as ? toUniqueList(step.as).map(id => agentsById[id]) : allAgents;

function planLevel(step: CompatibilityStep): PlannedLevel {
	const agentCount = getStepAgents(step).length;
	const requests = agentCount * scriptRequestCount;
	const tokens = step.as ? typicalFullPromptTokens : shortPrefixTokens;
	return {
		name: 'agents',
		role: 'load',
		concurrency: 1,
		requests,
		prompt_tokens: requests * tokens,
		uncached_tokens: agentCount * tokens,
		output_tokens: requests,
	};
}

/** Timeout for an unresponsive API: `factor` times the slowest short prompt so far, and at least `min_s` seconds. */
const timeoutPolicy = {factor: 10, min_s: 30};

function computeTimeout(probeResults: AgentProbeResult[]): number | undefined {
	const slowest_s = computeMax(
		probeResults.map(({exchanges}) => exchanges && exchanges.first.reply.last_s - exchanges.first.reply.sent_s),
	);
	return slowest_s === null ? undefined : Math.max(timeoutPolicy.min_s, Math.ceil(slowest_s * timeoutPolicy.factor));
}

export const compatibilityWorkload: StepWorkload<typeof compatibilitySettings.schema, CompatibilityRecords> = {
	...compatibilitySettings,
	ignoresSeed: "the clients' requests are fixed.",
	plan: step => ({levels: [planLevel(step)]}),

	async run(step, context) {
		const {session, monitor, signal} = context;
		const named = step.as !== undefined;
		const createCheckContext = (
			agent: AgentProfile,
			level: RunningLevel | null,
			timeout_s?: number,
		): AgentCheckContext => ({
			agent,
			named,
			session,
			advice: monitor.advice,
			sender: createAgentRequestSender(context, level, timeout_s),
		});

		const probeResults = new Map<AgentProfile, AgentProbeResult>();
		const isCompleted = await context.runLevel(planLevel(step), null, async level => {
			// Chat Completions is known to respond, so its agents run first and establish the latency of a short prompt.
			const orderedAgents = getStepAgents(step).toSorted((a, b) => Number(b.api === 'chat') - Number(a.api === 'chat'));
			for (const agent of orderedAgents) {
				const timeout_s = named ? undefined : computeTimeout([...probeResults.values()]);
				probeResults.set(agent, await probeSequentially(createCheckContext(agent, level, timeout_s)));
			}
		});
		if (!isCompleted) return;

		for (const [agent, probeResult] of probeResults)
			probeResults.set(agent, await probeFullSize(createCheckContext(agent, null), probeResult));

		// Concurrent full-size prompts could fill the KV cache, and with few slots they would evict each other.
		const isConcurrent = !named && (await countFreeSlots(context, probeResults.size)) === probeResults.size;
		const rowPromises: Promise<CompatibilityRecords['row']>[] = [];
		for (const agent of getStepAgents(step)) {
			rowPromises.push(
				finishAgentChecks(createCheckContext(agent, null), probeResults.get(agent) as AgentProbeResult, isConcurrent),
			);
			if (!isConcurrent) await rowPromises.at(-1);
		}
		for (const rowPromise of rowPromises) {
			const row = await rowPromise;
			if (!signal.aborted) context.recordRow(row);
		}
	},
};

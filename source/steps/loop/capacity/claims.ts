import {formatDuration, formatPlural, formatTokenRate, formatTokens} from '../../../base/format.ts';
import {computeMax, computeMin} from '../../../base/statistics.ts';
import {type Claim, createClaim, createUnknownClaim} from '../../../schema/claims.ts';
import {formatSentence} from '../../../schema/rule.ts';
import {isProbe} from '../../../schema/run-log.ts';
import {describeCacheProblem} from '../level-status.ts';
import type {Capacity, CapacityBottleneck, LoopResult} from '../schema.ts';
import {formatAgentCount, getWarmLevels} from '../warm-levels.ts';

const limitNames: Record<CapacityBottleneck, string> = {
	kv_pool: 'the KV cache is the limit',
	slots: "the server's slots are the limit",
	admission: 'admission control is the limit',
	slo: 'the SLO is the limit',
	max_agents: 'the search stopped at max_agents',
};

/** Describes the agent count from the search; null if there is no valid count. */
function describeAgentCount({measured_agents: agents, limit, as, context_tokens, ttft_s, decode_tok_s}: Capacity) {
	if (!agents || !limit || limit === 'routing' || limit === 'rate_limit') return null;
	const speeds = [
		decode_tok_s !== null && `${formatTokenRate(decode_tok_s)} each`,
		ttft_s !== null && `${formatDuration(ttft_s)} TTFT`,
	];
	return {
		agents: `${limit === 'max_agents' ? 'at least ' : ''}${formatAgentCount({agents, as})}`,
		context: `at ${formatTokens(context_tokens)} tokens of context`,
		speed: speeds.filter(Boolean).join(' and '),
		limit: limitNames[limit],
	};
}

function explainMissingCount(result: LoopResult): string {
	const {measured_agents, refuted_agents, context_tokens, limit} = result.capacity;
	if (refuted_agents !== null)
		return `the search found capacity for ${formatPlural(refuted_agents, 'agent')}, but the loop with that many did not confirm it`;
	if (measured_agents === 0 && limit === 'slo') return 'even one agent misses the SLO';
	if (limit === 'rate_limit') return 'the search was rate-limited, so it gives no count of agents';
	const cacheProblem = describeCacheProblem(result);
	if (cacheProblem)
		return getWarmLevels(result).length > 0
			? 'the search gives no count of agents'
			: `${cacheProblem}, so the search gives no count of agents`;
	if (measured_agents === 0) return `no agent keeps its cache at ${formatTokens(context_tokens)} tokens of context`;
	return 'the search ended without a count of agents';
}

/** Describes the bounds established by the probes so far. */
function formatSearchProgress({probes, context_tokens}: Capacity): string {
	const minFailing = computeMin(probes.map(probe => (probe.pass ? null : probe.agents)));
	const maxPassing = computeMax(
		probes.map(probe => (probe.pass && probe.agents < (minFailing ?? Infinity) ? probe.agents : null)),
	);
	const boundTexts = [
		maxPassing && `${maxPassing} held`,
		minFailing && `${minFailing} did not${maxPassing ? '' : ' hold'}`,
	].filter(Boolean);
	return `counting the agents that fit at ${formatTokens(context_tokens)} tokens${boundTexts.length > 0 ? `: so far ${boundTexts.join(', ')}` : ''}`;
}

/** Returns no claim if the scenario has no capacity search. */
export function buildCapacityClaims(result: LoopResult): Claim[] {
	const {capacity, status, levels} = result;
	if (capacity.probes.length === 0 && !levels.some(level => level.kind === 'loop' && isProbe(level))) return [];
	const total = capacity.probes.length;
	const description = describeAgentCount(capacity);
	if (description) {
		const {agents, context, speed, limit} = description;
		const clause = `the server holds ${agents} ${context}${speed && `, with ${speed} when all send at once`}; ${limit}`;
		return [createClaim('capacity', 'pass', formatSentence(clause), {observed: 0, total})];
	}
	const hasEnded = capacity.limit !== null || capacity.refuted_agents !== null || capacity.measured_agents !== null;
	const latestLevel = levels.findLast(level => level.status !== 'pending');
	if (status === 'running' && !hasEnded && (!latestLevel || isProbe(latestLevel)))
		return [createUnknownClaim('capacity', formatSentence(formatSearchProgress(capacity)))];
	const counts = {observed: capacity.probes.filter(probe => !probe.pass).length, total};
	const claimStatus = capacity.measured_agents === 0 ? 'fail' : 'warning';
	return [createClaim('capacity', claimStatus, formatSentence(explainMissingCount(result)), counts)];
}

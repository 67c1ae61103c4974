import {formatCount, formatDuration, formatPercent, formatPlural, formatTokens} from '../../../base/format.ts';
import {stripTrailingPeriod} from '../../../base/text.ts';
import {type FindingRule, formatSentence} from '../../../schema/rule.ts';
import {buildAdmissionAdvice, describeAdmissionLimits} from '../../admission.ts';
import type {CapacityBottleneck, LoopResult} from '../schema.ts';
import {getWarmLevels} from '../warm-levels.ts';

/** If the search finds fewer agents than this fraction of the prediction, the reported KV cache capacity is wrong. */
const minConfirmedRatio = 0.8;

/** Reports the bottleneck that the search reached, and the setting that raises it. */
const detectCapacityLimit: FindingRule<LoopResult> = ({result, advice}) => {
	const {measured_agents: agents, predicted_agents, limit} = result.capacity;
	if (agents === null || limit === null || limit === 'routing' || limit === 'rate_limit') return null;
	const nextAgentLabel = `Agent ${formatCount(agents + 1)}`;
	const isOverstated = predicted_agents !== null && agents + 1 < predicted_agents * minConfirmedRatio;
	const reportedCapacityText = isOverstated
		? `, though the ${formatTokens(result.server.pool_tokens)}-token KV cache that the server states would hold ${formatCount(predicted_agents)}`
		: '';
	const messagesByLimit: Record<CapacityBottleneck, [message: string, advice: string]> = {
		kv_pool: [`${nextAgentLabel} does not fit in the cache${reportedCapacityText}.`, `for more, ${advice.growPool}`],
		slots: [`${nextAgentLabel} finds no free slot.`, `for more, ${advice.growSlots}`],
		admission: [
			`${nextAgentLabel} is rejected by admission control (${describeAdmissionLimits(result.requests) || 'HTTP 503'}).`,
			stripTrailingPeriod(buildAdmissionAdvice(result.requests, advice)),
		],
		slo: [
			`${nextAgentLabel} fits in the cache, but the SLO is then missed.`,
			'for more, loosen the SLO or use a faster model',
		],
		max_agents: ['The search stopped before it found a limit.', `to continue, add --set max_agents=${agents * 2}`],
	};
	const [message, fix] = messagesByLimit[limit];
	return {code: 'capacity_limit', severity: 'info', message, advice: formatSentence(fix)};
};

const detectRefutedCapacity: FindingRule<LoopResult> = ({result}) => {
	const {refuted_agents: agents} = result.capacity;
	const warmLevel = getWarmLevels(result).findLast(({level}) => level.agents === agents);
	if (agents === null || !warmLevel) return null;
	const {level, summary, singleAgentLevel} = warmLevel;
	const metricTexts = [
		level.prefix_cache_hit_rate !== null &&
			`${formatPercent(level.prefix_cache_hit_rate)} cache hits, against ${formatPercent(singleAgentLevel?.prefix_cache_hit_rate)} alone`,
		level.slo_attainment !== null && `${formatPercent(level.slo_attainment)} of its turns within the SLO`,
		level.turns_failed > 0 && formatPlural(level.turns_failed, 'failed turn'),
	];
	return {
		code: 'capacity_refuted',
		severity: 'warning',
		at: summary,
		message: `The search found capacity for ${formatPlural(agents, 'agent')}, but the full loop with that many got ${metricTexts.filter(Boolean).join(', and ')}.`,
		advice: `Run the loop with fewer, such as --agents ${Math.max(1, Math.floor(agents / 2))}, and take the most that do well.`,
	};
};

const detectIgnoredPauses: FindingRule<LoopResult> = ({result}) => {
	const step = result.levels.findLast(level => level.role === 'probe')?.step;
	const think_s = step === undefined ? null : result.scenario.steps[step]?.think_s;
	if (step === undefined || typeof think_s !== 'number' || think_s === 0) return null;
	return {
		code: 'pauses_ignored',
		severity: 'info',
		at: {step, name: null},
		message: `The search counts agents who all send at once, so think_s (${formatDuration(think_s)}) does not apply to it. Agents who pause need as much cache, but fewer slots and less speed.`,
		advice: 'To measure agents who pause, run the loop with counts of your own, such as --agents 4,8.',
	};
};

export const capacityRules = [detectRefutedCapacity, detectCapacityLimit, detectIgnoredPauses];

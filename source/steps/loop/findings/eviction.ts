import {formatDuration, formatPercent, formatPlural, formatTokens} from '../../../base/format.ts';
import {computeWeightedHitRate} from '../../../base/means.ts';
import {computeRatio} from '../../../base/statistics.ts';
import {kvCacheThresholds} from '../../../schema/kv-cache-thresholds.ts';
import type {Observation, RuleContext} from '../../../schema/rule.ts';
import type {StepPlan} from '../../kind.ts';
import {computeTurnsHitRate, omitUserTurns} from '../as/user-turns.ts';
import {minExpectedHitRate} from '../level-status.ts';
import type {LoopLevel, LoopParams, LoopResult, LoopTurn} from '../schema.ts';
import type {WarmLevel} from '../warm-levels.ts';
import {formatAgentCount, getWarmLevels} from '../warm-levels.ts';

/**
 * Without a single-agent baseline, this fraction of the perfect hit rate is assumed, because hybrid models use large
 * blocks.
 */
const noBaselineHitRatio = 0.8;

/**
 * Fractions of the single-agent hit rate below which a turn, all turns from it onward, and a whole level count as
 * having lost hits.
 */
const minHitRatio = {turn: 0.85, remainingTurns: 0.9, level: 0.95};

/**
 * Timing-based detection requires one agent to save this fraction of the prefill time, and several agents to save less
 * than half as much.
 */
const minClearSavingRatio = 0.4;

const computeWeightedRate = (turns: LoopTurn[], getRate: (turn: LoopTurn) => number | null) =>
	computeWeightedHitRate(turns.map(turn => ({rate: getRate(turn), tokens: turn.context_tokens})));

/** Whether a single agent is known to get its cache hits, so that losses with several agents are due to contention. */
function hasSingleAgentHits(result: LoopResult, {summary, singleAgentLevel}: WarmLevel): boolean {
	const outcome = result.cache_tests.find(test => test.step === summary.step)?.outcome;
	if (outcome === 'coarse') return singleAgentLevel !== undefined;
	if (outcome && outcome !== 'unknown') return outcome === 'works' || outcome === 'no_gain';
	if (singleAgentLevel?.as) {
		const turns = omitUserTurns(singleAgentLevel.per_turn);
		return (
			(computeRatio(computeTurnsHitRate(turns), computeTurnsHitRate(turns, 'prefix_cache_expected_hit_rate')) ?? 0) >=
			minHitRatio.turn
		);
	}
	return (
		(computeRatio(singleAgentLevel?.prefix_cache_hit_rate, singleAgentLevel?.prefix_cache_expected_hit_rate) ?? 0) >=
		minHitRatio.turn
	);
}

/** Describes from which turn, and by how much, a level's hit rate fell below the single-agent baseline. */
function describeHitRateLoss({level, singleAgentLevel}: WarmLevel): string | null {
	const baselineRates = new Map(singleAgentLevel?.per_turn.map(turn => [turn.turn, turn.prefix_cache_hit_rate]));
	// Capped at the expected rate: after a failed turn an agent has sent less of its prefix than the baseline agent had.
	const getBaselineRate = ({turn, prefix_cache_expected_hit_rate: expected}: LoopTurn) =>
		Math.min(baselineRates.get(turn) ?? (expected ?? 0) * noBaselineHitRatio, expected ?? 1);
	const getRelativeHitRate = (turns: LoopTurn[]) =>
		computeRatio(
			computeWeightedRate(turns, turn => turn.prefix_cache_hit_rate),
			computeWeightedRate(turns, getBaselineRate),
		) ?? 1;

	// Misses caused by the chat template at user turns also occur in the single-agent baseline.
	const turnsWithRate = (singleAgentLevel ? level.per_turn : omitUserTurns(level.per_turn)).filter(
		turn => turn.prefix_cache_hit_rate !== null,
	);
	const hasLostHits = (turn: LoopTurn) =>
		getBaselineRate(turn) > minExpectedHitRate && getRelativeHitRate([turn]) < minHitRatio.turn;
	// An approximate rate is shared with adjacent turns, so the second turn may include the first turn's misses.
	const firstLossIndex = turnsWithRate.findIndex(
		(turn, index) => hasLostHits(turn) && !(index <= 1 && turn.prefix_cache_hit_approximate),
	);
	if (firstLossIndex < 0) return null;
	const remainingTurns = turnsWithRate.slice(firstLossIndex);
	const isApproximate = turnsWithRate.some(turn => turn.prefix_cache_hit_approximate);
	const overallHitRatio =
		computeRatio(level.prefix_cache_hit_rate, computeWeightedRate(turnsWithRate, getBaselineRate)) ?? 1;
	if (
		getRelativeHitRate(remainingTurns) >= minHitRatio.remainingTurns ||
		(isApproximate && overallHitRatio >= minHitRatio.level)
	)
		return null;

	const baselineText =
		baselineRates.size > 0
			? `${formatPercent(computeWeightedRate(remainingTurns, getBaselineRate))} for one agent alone`
			: `${formatPercent(computeWeightedRate(remainingTurns, turn => turn.prefix_cache_expected_hit_rate))} expected`;
	return ` from turn ${remainingTurns[0]?.turn}: ${formatPercent(computeWeightedRate(remainingTurns, turn => turn.prefix_cache_hit_rate))} cache hits, against ${baselineText}`;
}

function describeTimingLoss({level, singleAgentLevel}: WarmLevel): string | null {
	const baselineSaving = singleAgentLevel?.prefix_cache_hit_range?.low ?? 0;
	const savedRatio = level.prefill_time_saved;
	if (savedRatio === null || baselineSaving < minClearSavingRatio || savedRatio >= baselineSaving / 2) return null;
	return `, judging by their latency: the cache saves them ${formatPercent(savedRatio)} of the prefill time, against ${formatPercent(singleAgentLevel?.prefill_time_saved)} for one agent alone`;
}

/** Eviction itself invalidates the counters that would show the loss, which is sufficient evidence. */
function describeLossWithoutCounters({level, singleAgentLevel}: WarmLevel): string {
	const firstUnknownTurn = level.per_turn.find(turn => turn.prefix_cache_hit_rate === null)?.turn;
	const baselineTurn = singleAgentLevel?.per_turn.find(({turn}) => turn === level.per_turn.at(-1)?.turn);
	const baselineText = baselineTurn ? `, against ${formatDuration(baselineTurn.ttft_p50_s)} alone` : '';
	return `${firstUnknownTurn ? ` from turn ${firstUnknownTurn}` : ''}: TTFT reaches ${formatDuration(level.ttft_last_turn_s)}${baselineText}`;
}

/**
 * A running level is evaluated only if its remaining turns cannot change the result: its hit counts are exact, and its
 * agents already exceed the KV cache capacity and only grow further.
 */
const isConclusive = ({status, overflow_turn, prefix_cache_hit_source, per_turn}: LoopLevel) =>
	status !== 'running' ||
	(prefix_cache_hit_source === 'usage' && overflow_turn !== null && (per_turn.at(-1)?.turn ?? 0) > overflow_turn);

function describeCacheLoss(result: LoopResult, warmLevel: WarmLevel): string | null {
	const {level, summary} = warmLevel;
	if (level.agents === 1 || level.status === 'truncated' || !isConclusive(level)) return null;
	if (summary.hits_recounted && level.prefix_cache_hit_rate === null) return describeLossWithoutCounters(warmLevel);
	if ((level.prefix_cache_expected_hit_rate ?? 0) < minExpectedHitRate || !hasSingleAgentHits(result, warmLevel))
		return null;
	return level.prefix_cache_hit_rate === null ? describeTimingLoss(warmLevel) : describeHitRateLoss(warmLevel);
}

function formatCapacityAdvice({result, advice}: RuleContext<LoopResult>, agentCount: number): string {
	const {measured_agents, predicted_agents, refuted_agents} = result.capacity;
	const fittingAgents = refuted_agents === null ? (measured_agents ?? predicted_agents) : null;
	if (fittingAgents && fittingAgents < agentCount)
		return `Run ${formatPlural(fittingAgents, 'agent')}, or ${advice.growPool}.`;
	return `Run fewer agents, or ${advice.growPool}.${refuted_agents === null ? ' --agents auto finds how many fit now.' : ''}`;
}

const minPlausibleCapacityRatio = 0.01;

function detectLevelThrashing(context: RuleContext<LoopResult>, warmLevel: WarmLevel): Observation[] {
	const {level, summary} = warmLevel;
	const lossText = describeCacheLoss(context.result, warmLevel);
	if (lossText === null) return [];
	const {pool_tokens, slots} = context.result.server;
	const kvCacheText = `${formatTokens(pool_tokens)}-token KV cache`;
	const overflowText = level.overflow_turn === null ? '' : ` exceed the ${kvCacheText} and`;
	const requiredTokens = level.agents * (level.context_tokens_last ?? 0);
	const isOverstated =
		pool_tokens !== null &&
		requiredTokens < pool_tokens * kvCacheThresholds.expectedToFit &&
		level.agents <= (slots ?? level.agents);
	// A KV cache cannot plausibly be overstated by this much, so the cause of the misses is unknown.
	if (isOverstated && requiredTokens < pool_tokens * minPlausibleCapacityRatio) return [];
	const overstatedText = isOverstated
		? ` The ${kvCacheText} that the server states should have held them, so it holds less.`
		: '';
	return [
		{
			code: 'cache_thrash',
			severity: 'warning',
			at: summary,
			message: `${formatAgentCount(level)}${overflowText} evict each other${lossText}.${overstatedText}`,
			advice: formatCapacityAdvice(context, level.agents),
		},
	];
}

/** Reports the first thrashing level of each step and coding agent. */
export const detectThrashing = (context: RuleContext<LoopResult>): Observation[] =>
	[...Map.groupBy(getWarmLevels(context.result), ({level, summary}) => `${summary.step} ${level.as}`).values()].flatMap(
		levels => levels.flatMap(warmLevel => detectLevelThrashing(context, warmLevel)).slice(0, 1),
	);

/** Predicts a KV cache overflow. The finding applies only until the level has run. */
export function predictKvCacheOverflow(
	context: RuleContext<LoopResult>,
	plans: StepPlan<LoopParams>[],
): Observation | null {
	const {result} = context;
	const overflows = plans.flatMap(({step, params}) => params.overflows.map(overflow => ({...overflow, step})));
	const pendingOverflow = overflows.find(({step, name}) =>
		result.levels.some(
			level => level.step === step && level.name === name && ['pending', 'running'].includes(level.status),
		),
	);
	if (!pendingOverflow || result.server.prefix_caching === false) return null;
	if (detectThrashing(context).some(({at}) => at?.step === pendingOverflow.step)) return null;
	return {
		code: 'pool_overflow',
		severity: 'info',
		at: pendingOverflow,
		message: `${formatPlural(pendingOverflow.agents, 'agent')} should exceed the ${formatTokens(result.server.pool_tokens)}-token KV cache at turn ${pendingOverflow.turn}. The level runs anyway, to show what that costs.`,
		advice: formatCapacityAdvice(context, pendingOverflow.agents),
	};
}

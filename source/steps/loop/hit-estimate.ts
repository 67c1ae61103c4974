import {computeMean, computeRatio, computeSum} from '../../base/statistics.ts';
import type {LoopLevel, LoopTurn} from './schema.ts';

export type HitEstimate = Pick<
	LoopLevel,
	'prefix_cache_hit_estimate' | 'prefix_cache_hit_range' | 'prefill_time_saved'
>;

export const noEstimate: HitEstimate = {
	prefix_cache_hit_estimate: null,
	prefix_cache_hit_range: null,
	prefill_time_saved: null,
};

/** Minimum prefill time beyond a short prompt's TTFT for a skipped prefill to be distinguishable from noise. */
const minPrefill_s = 0.005;

const minTimedTurns = 3;

/** A wider hit-rate range gets no point estimate. */
const maxRangeWidth = 0.15;

/**
 * A turn's fraction of the level's tokens (`weight`), its maximum possible hit rate, and the minimum hit rate implied
 * by its TTFT.
 */
type TurnHitBounds = {weight: number; maxRate: number; minRate: number; isTimed: boolean};

function computeLevelHitBounds(warm: LoopLevel, cold: LoopLevel, baseTtft_s: number): TurnHitBounds[] | null {
	const coldTtftByTurn = new Map(cold.per_turn.map(turn => [turn.turn, turn.ttft_p50_s]));
	const totalTokens = computeSum(warm.per_turn.map(turn => turn.context_tokens));
	const computeTurnHitBounds = (turn: LoopTurn): TurnHitBounds => {
		const weight = computeRatio(turn.context_tokens, totalTokens) ?? 0;
		const reportedRate = turn.prefix_cache_hit_rate;
		if (reportedRate !== null) return {weight, maxRate: reportedRate, minRate: reportedRate, isTimed: false};
		const maxRate = turn.prefix_cache_expected_hit_rate ?? 1;
		const coldTtft_s = coldTtftByTurn.get(turn.turn) ?? baseTtft_s;
		const prefill_s = coldTtft_s - baseTtft_s;
		const isTimed = maxRate > 0 && turn.ttft_p50_s !== null && prefill_s > Math.max(minPrefill_s, baseTtft_s / 2);
		const savedRatio = isTimed ? (coldTtft_s - (turn.ttft_p50_s ?? 0)) / prefill_s : 0;
		return {weight, maxRate, minRate: Math.max(0, Math.min(savedRatio, maxRate)), isTimed};
	};
	const turnBounds = warm.per_turn.map(computeTurnHitBounds);
	return turnBounds.filter(bounds => bounds.isTimed).length >= minTimedTurns ? turnBounds : null;
}

const computeWeightedRate = (turnBounds: TurnHitBounds[], key: 'maxRate' | 'minRate') =>
	computeSum(turnBounds.map(bounds => bounds.weight * bounds[key])) ?? 0;

/** Two standard errors of the timed turns' contribution to the hit rate, from their residuals. */
function computeErrorMargin(turnBounds: TurnHitBounds[]): number {
	const timedBounds = turnBounds.filter(bounds => bounds.isTimed);
	const meanRatio = computeMean(timedBounds.map(bounds => bounds.minRate / bounds.maxRate)) ?? 0;
	const squaredResiduals = timedBounds.map(
		({weight, minRate, maxRate}) => (weight * (minRate - meanRatio * maxRate)) ** 2,
	);
	return 2 * Math.sqrt(computeSum(squaredResiduals) ?? 0);
}

/** When agents queue, TTFT is mostly queue time, so the wall time saved over the whole level is the better measure. */
function computeSavedWallTimeRatio(
	warm: LoopLevel,
	cold: LoopLevel,
	singleAgentColdLevel: LoopLevel | undefined,
	baseTtft_s: number,
): number {
	if (warm.agents === 1 || ![warm, cold, singleAgentColdLevel].every(level => level?.status === 'ok')) return 0;
	const prefill_s = ((singleAgentColdLevel?.ttft_mean_s ?? 0) - baseTtft_s) * warm.turns_ok;
	return computeRatio((cold.wall_s ?? 0) - (warm.wall_s ?? 0), prefill_s) ?? 0;
}

/**
 * Estimates the hit rate from warm and cold latencies. New tokens cost more after a long prefix, so a cache saves a
 * smaller fraction of time than of tokens: timing gives a lower bound, and only the expected rate gives an upper bound.
 */
export function estimateHitRate(warm: LoopLevel, levels: LoopLevel[], baseTtft_s: number | null): HitEstimate {
	const findColdLevel = (agentCount: number) =>
		levels.find(level => level.mode === 'cold' && level.agents === agentCount && level.status !== 'running');
	const cold = findColdLevel(warm.agents);
	const baseline_s = baseTtft_s ?? 0;
	const turnBounds = cold && warm.status !== 'truncated' ? computeLevelHitBounds(warm, cold, baseline_s) : null;
	if (!cold || !turnBounds) return noEstimate;

	const high = computeWeightedRate(turnBounds, 'maxRate');
	const rateFromTtft = computeWeightedRate(turnBounds, 'minRate');
	const low = Math.max(0, rateFromTtft - computeErrorMargin(turnBounds));
	return {
		prefix_cache_hit_estimate: high - low <= maxRangeWidth ? rateFromTtft : null,
		prefix_cache_hit_range: {low, high},
		prefill_time_saved: Math.min(
			high,
			Math.max(rateFromTtft, computeSavedWallTimeRatio(warm, cold, findColdLevel(1), baseline_s)),
		),
	};
}

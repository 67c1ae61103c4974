import {computeWeightedHitRate} from '../../../base/means.ts';
import type {LoopLevel, LoopTurn} from '../schema.ts';

/**
 * Keeps the turns whose misses are attributable to the cache. A chat template may rewrite the prompt at a user message
 * that follows tool calls, which no cache can hit.
 */
export function omitUserTurns<Item extends {user_turn?: boolean | undefined}>(turns: Item[]): Item[] {
	const toolTurns = turns.filter(turn => !turn.user_turn);
	return toolTurns.length > 0 ? toolTurns : turns;
}

/** Returns the user turns after a conversation's first. */
export const getLaterUserTurns = ({per_turn}: LoopLevel): LoopTurn[] =>
	per_turn.filter(turn => turn.user_turn && turn.prefix_cache_expected_hit_rate);

/** Hit rate weighted by context size, over the turns with a known rate. */
export function computeTurnsHitRate(
	turns: LoopTurn[],
	key: 'prefix_cache_hit_rate' | 'prefix_cache_expected_hit_rate' = 'prefix_cache_hit_rate',
): number | null {
	const turnsWithRate = turns.filter(turn => turn[key] !== null);
	return computeWeightedHitRate(turnsWithRate.map(turn => ({rate: turn[key], tokens: turn.context_tokens})));
}

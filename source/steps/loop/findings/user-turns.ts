import {agentNames} from '../../../agents/names.ts';
import {formatDuration, formatPercent, formatTokens} from '../../../base/format.ts';
import {computeMax, computeMedian} from '../../../base/statistics.ts';
import {getCacheTraits, getKeepReasoningAdvice} from '../../../engines/cache-traits.ts';
import type {FindingRule, Observation} from '../../../schema/rule.ts';
import {computeTurnsHitRate, getLaterUserTurns} from '../as/user-turns.ts';
import type {LoopResult, LoopTurn} from '../schema.ts';
import {getWarmLevels, type WarmLevel} from '../warm-levels.ts';

/** A user turn must miss more than tool turns do by both `tokens` tokens and `promptRatio` of its prompt. */
const minLoss = {tokens: 64, promptRatio: 0.02};

/** Minimum fraction of its expected hit rate that a tool turn reaches while the conversation is cached. */
const minHitRatio = 0.85;

const getMissedTokens = (turn: LoopTurn) =>
	((turn.prefix_cache_expected_hit_rate ?? 0) - (turn.prefix_cache_hit_rate ?? 0)) * (turn.context_tokens ?? 0);

const hasExpectedHits = (turn: LoopTurn) =>
	(turn.prefix_cache_hit_rate ?? 0) >= (turn.prefix_cache_expected_hit_rate ?? 0) * minHitRatio;

/** Describes user turns that miss the cache while tool turns hit it; null if the level shows none. */
function describeUserTurnLoss({level}: WarmLevel, dropsReasoning: boolean): string | null {
	const userTurns = getLaterUserTurns(level);
	const toolTurns = level.per_turn.filter(turn => !turn.user_turn && turn.prefix_cache_expected_hit_rate);
	if (userTurns.length === 0 || toolTurns.length === 0) return null;
	const formatMedianTtft = (turns: LoopTurn[]) => formatDuration(computeMedian(turns.map(turn => turn.ttft_p50_s)));
	const ttftText = `have a TTFT of ${formatMedianTtft(userTurns)}, against ${formatMedianTtft(toolTurns)} after a tool's result`;
	if (userTurns.some(turn => turn.prefix_cache_hit_rate === null)) {
		return dropsReasoning ? `The server reports no cached tokens, but those turns ${ttftText}.` : null;
	}

	// Unless the chat template is known to drop reasoning, eviction is ruled out only by a single agent whose tool turns
	// all hit.
	const hitTurnCount = toolTurns.filter(hasExpectedHits).length;
	if (dropsReasoning ? hitTurnCount * 2 < toolTurns.length : hitTurnCount < toolTurns.length || level.agents > 1)
		return null;
	const typicalMissedTokens = (dropsReasoning ? computeMedian : computeMax)(toolTurns.map(getMissedTokens)) ?? 0;
	const hasLostHits = (turn: LoopTurn) =>
		getMissedTokens(turn) - typicalMissedTokens >
		Math.max(minLoss.tokens, (turn.context_tokens ?? 0) * minLoss.promptRatio);
	if (!(dropsReasoning ? userTurns.some(hasLostHits) : userTurns.every(hasLostHits))) return null;
	const expected = computeTurnsHitRate(userTurns, 'prefix_cache_expected_hit_rate');
	return `Those turns hit ${formatPercent(computeTurnsHitRate(userTurns))} of ${formatPercent(expected)} expected, recompute ${formatTokens(computeMedian(userTurns.map(getMissedTokens)))} tokens, and ${ttftText}.`;
}

function detectLevelUserTurnMiss(result: LoopResult, warmLevel: WarmLevel): Observation[] {
	const {level, summary} = warmLevel;
	const emulation = result.loops
		.find(({step}) => step === summary.step)
		?.imitations?.find(({agent}) => agent === level.as);
	const isCacheOff = result.server.prefix_caching === false || result.cache_tests.some(test => test.outcome === 'off');
	const lossText = emulation && !isCacheOff && describeUserTurnLoss(warmLevel, emulation.drops_reasoning);
	if (!lossText) return [];
	const {engine, version} = result.server;
	const cause = emulation.drops_reasoning ? 'the chat template drops earlier reasoning' : "a tool's result keeps it";
	return [
		{
			code: 'user_turn_miss',
			severity: 'warning',
			at: summary,
			message: `${agentNames[emulation.agent]} loses the cache at each new user message, ${emulation.drops_reasoning ? 'because' : 'though'} ${cause}. ${lossText} More memory would not help.`,
			advice: emulation.drops_reasoning
				? getKeepReasoningAdvice(engine)
				: `Use a chat template that renders earlier messages the same way after a new user message. ${getCacheTraits(engine, version).checkpointTuningAdvice ?? ''}`.trim(),
		},
	];
}

/** For each coding agent, reports the affected level with the lowest agent count. */
export const detectUserTurnMisses: FindingRule<LoopResult> = ({result}) =>
	[...Map.groupBy(getWarmLevels(result), ({level, summary}) => `${summary.step} ${level.as}`).values()].flatMap(
		levels =>
			levels
				.toSorted((a, b) => a.level.agents - b.level.agents)
				.flatMap(warmLevel => detectLevelUserTurnMiss(result, warmLevel))
				.slice(0, 1),
	);

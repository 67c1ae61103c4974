import {createLevelScores, findLevelDefect, type Score} from '../shared/comparison/scores.ts';
import {ignoredWorkloadKeyPattern} from './compare.ts';
import type {Loop, LoopLevel, LoopResult} from './schema.ts';

function computeCapacityScores({capacity}: LoopResult): Score[] {
	// Round the context size, because the server's count varies by a few tokens between runs.
	const workloadKey = [capacity.as, capacity.slo, Number(capacity.context_tokens?.toPrecision(2))];
	return createLevelScores({level: 'capacity', workloadKey}, [
		{name: 'agents', title: 'agents at once', metric: 'agents at once', unit: 'count', value: capacity.measured_agents},
		{name: 'agents', title: 'agents cached', metric: 'agents cached', unit: 'count', value: capacity.cached_agents},
	]);
}

function computeLevelScores(result: LoopResult, loop: Loop, level: LoopLevel): Score[] {
	const sizes = Object.entries(loop.workload).filter(([key]) => !ignoredWorkloadKeyPattern.test(key));
	const levelSummaries = result.levels.filter(({step, index}) => step === loop.step && index === level.index);
	const defect =
		findLevelDefect(levelSummaries) ?? (level.turns_over_window > 0 ? 'turns did not fit the context length' : null);
	const hitRate = level.mode === 'warm' ? level.prefix_cache_hit_rate : null;
	return createLevelScores(
		{level: level.name, workloadKey: [sizes, loop.workload.turns, loop.workload.profile], defect},
		[
			{name: 'turn', title: 'time per turn', metric: 'whole turn', unit: 's', value: level.turn_mean_s},
			{name: 'ttft', title: 'mean TTFT', metric: 'TTFT', unit: 's', value: level.ttft_mean_s},
			{name: 'decode', title: 'decode tok/s', metric: 'decode', unit: 'tok/s', value: level.decode_tok_s_per_stream},
			{name: 'hits', title: 'cache hits', metric: 'cache hits', unit: 'share', value: hitRate},
			{name: 'throughput', title: 'turns/min', metric: 'throughput', unit: 'turns/min', value: level.turns_per_minute},
		],
	);
}

/**
 * Sorts warm levels first, since real agents use a warm cache, then by descending agent count, which discriminates best
 * between configurations.
 */
const compareBusiestWarmFirst = (first: LoopLevel, second: LoopLevel) =>
	Number(second.mode === 'warm') - Number(first.mode === 'warm') || second.agents - first.agents;

export const computeLoopScores = (result: LoopResult): Score[] => [
	...computeCapacityScores(result),
	...result.loops.flatMap(loop =>
		loop.levels.toSorted(compareBusiestWarmFirst).flatMap(level => computeLevelScores(result, loop, level)),
	),
];

import {computeMedian} from '../../base/statistics.ts';
import {createSucceededRequestLookup} from '../shared/comparison/batches.ts';
import {diffSettings, isKnownInBothRuns} from '../shared/comparison/configuration-diff.ts';
import {
	createRowLocation,
	createSpeedEntries,
	createUnmatchedEntries,
	createUnmatchedEntry,
	getConfigurationName,
	matchByKey,
	matchSections,
} from '../shared/comparison/entries.ts';
import {createTailEntries} from '../shared/comparison/tail-latency.ts';
import type {ComparisonEntry, RowLocation} from '../shared/comparison/types.ts';
import {describeWorkloadChanges} from '../shared/comparison/workload-labels.ts';
import {compareLoopLevels, type MeasuredLoopLevel} from './compare-level.ts';
import type {Loop, LoopLevel, LoopResult} from './schema.ts';

/** Workload keys that do not affect the work per turn, or whose effect is visible in the turn sizes. */
export const ignoredWorkloadKeyPattern =
	/^(agents|mode|turns|turns_in_window|max_agents|search_only|slo|profile|ignore_eos)$/;

/**
 * Pools the warm and cold levels, because one short level has too few turns to detect a small change common to both.
 */
function comparePooledModes(location: RowLocation, entries: ComparisonEntry[]): ComparisonEntry[] {
	const speeds = entries.flatMap(entry => ('speed' in entry && entry.speed.axis ? [entry.speed] : []));
	return [...Map.groupBy(speeds, comparison => comparison.metric)].flatMap(([metric, group]) => {
		if (!group[0] || group.length < 2) return [];
		const span_s = computeMedian(group.map(comparison => comparison.span_s));
		return createSpeedEntries(
			{...location, metric, unit: group[0].unit, span_s, pooled: true},
			group.flatMap(comparison => comparison.pairs),
		);
	});
}

function createMeasuredLevelGetter(result: LoopResult): (loop: Loop, level: LoopLevel) => MeasuredLoopLevel {
	const getLevelRequests = createSucceededRequestLookup(result);
	return (loop, level) => {
		const levelSummary = result.levels.find(
			candidateLevel => candidateLevel.step === loop.step && candidateLevel.index === level.index,
		);
		return {
			loop,
			level,
			requests: getLevelRequests({step: loop.step, index: level.index}),
			truncatedCount: levelSummary?.requests_truncated || (level.status === 'truncated' ? level.turns_ok : 0),
			isBuffered: Boolean(levelSummary?.requests_buffered),
			hasOtherTraffic: Boolean(levelSummary?.other_traffic),
		};
	};
}

/** Compares the warm and cold levels of one agent count. */
function compareModes(
	configuration: string,
	levels: [MeasuredLoopLevel, MeasuredLoopLevel][],
	threshold: number,
): ComparisonEntry[] {
	const levelComparisons = levels.map(sides =>
		compareLoopLevels(createRowLocation(sides[0].level.name, configuration), sides, threshold),
	);
	const entries = levelComparisons.flatMap(level => level.entries);
	const batches = levelComparisons.flatMap(level => level.batches);
	const modes = levels.map(([{level}]) => level.mode).join('+');
	const [
		{
			level: {agents, as},
			loop,
		},
	] = levels[0] as [MeasuredLoopLevel, MeasuredLoopLevel];
	const agentPrefix = (loop.imitations?.length ?? 0) > 1 ? `${as} ` : '';
	const location = createRowLocation(`${agentPrefix}${agents} ${modes}`, configuration);
	return [
		...entries,
		...(agents === 1 ? comparePooledModes(location, entries) : []),
		...createTailEntries({...location, pooled: levels.length > 1}, batches),
	];
}

function getComparableWorkload({scenario}: LoopResult, loop: Loop): Loop['workload'] {
	const step = scenario.steps[loop.step];
	return {as: 'no agent', ...(step?.trace ? {speed: step.speed, max_pause_s: step.max_pause_s} : {}), ...loop.workload};
}

export function compareLoops(before: LoopResult, after: LoopResult, threshold: number): ComparisonEntry[] {
	const getLoopsWithLevels = (result: LoopResult) => result.loops.filter(loop => loop.levels.length > 0);
	const loopsBefore = getLoopsWithLevels(before);
	const loopsAfter = getLoopsWithLevels(after);
	const getBeforeLevel = createMeasuredLevelGetter(before);
	const getAfterLevel = createMeasuredLevelGetter(after);
	const getLoopConfigurationName = (loop: Loop) => getConfigurationName(loop, loopsBefore, loopsAfter);
	const loops = matchSections(loopsBefore, loopsAfter, loop =>
		Object.entries(loop.workload).filter(([key]) => !ignoredWorkloadKeyPattern.test(key)),
	);
	const loopEntries = loops.matched.flatMap(([baseline, candidate]) => {
		const configuration = getLoopConfigurationName(baseline) || getLoopConfigurationName(candidate);
		const changes = diffSettings(
			getComparableWorkload(before, baseline),
			getComparableWorkload(after, candidate),
		).filter(change => isKnownInBothRuns(change) && !ignoredWorkloadKeyPattern.test(change.name));
		if (changes.length > 0)
			return [
				createUnmatchedEntry(
					createRowLocation('loop', configuration),
					`the workloads differ: ${describeWorkloadChanges(changes)}`,
				),
			];
		const levels = matchByKey(baseline.levels, candidate.levels, level => `${level.as} ${level.agents} ${level.mode}`);
		const sides = levels.matched.map(([beforeLevel, afterLevel]): [MeasuredLoopLevel, MeasuredLoopLevel] => [
			getBeforeLevel(baseline, beforeLevel),
			getAfterLevel(candidate, afterLevel),
		]);
		return [
			...[...Map.groupBy(sides, ([{level}]) => `${level.as} ${level.agents}`).values()].flatMap(modes =>
				compareModes(configuration, modes, threshold),
			),
			...createUnmatchedEntries(levels, level => createRowLocation(level.name, configuration)),
		];
	});
	return [
		...loopEntries,
		...createUnmatchedEntries(loops, loop => createRowLocation('loop', getLoopConfigurationName(loop))),
	];
}

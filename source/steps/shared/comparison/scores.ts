import type {OptionalNumber} from '../../../base/format.ts';
import {computeGeometricMean} from '../../../base/means.ts';
import type {Level} from '../../../schema/level.ts';
import {isPositiveNumber} from './entries.ts';
import type {ComparisonRow} from './types.ts';

/** Valid values of `--by`. Without the flag, runs are ranked by the first of these scores that they have. */
export const scoreNames = [
	'developers',
	'agents',
	'turn',
	'throughput',
	'transfer',
	'ttft',
	'decode',
	'hits',
	'checks',
] as const;
export type ScoreName = (typeof scoreNames)[number];

/** One metric of one run, used for rankings and history. Lower is better only if the unit is seconds. */
export type Score = Pick<ComparisonRow, 'level' | 'metric' | 'unit'> & {
	name: ScoreName;
	/** Table column header, such as `time per turn`. */
	title: string;
	value: number;
	/** Two scores measure the same workload only if this key is equal. */
	workloadKey: string;
	/** Why the value is optimistically biased, for example a latency that excludes failed requests. */
	defect: string | null;
};

/** A score's `level` and `metric` equal those of the comparison row that evaluates it. */
type ScoreInput = Pick<Score, 'name' | 'title' | 'metric' | 'unit'> & {value: OptionalNumber};

/** Creates the scores of one level, skipping inputs whose value is unknown. */
export function createLevelScores(
	{level, workloadKey: workload, defect = null}: {level: string; workloadKey: unknown; defect?: string | null},
	inputs: ScoreInput[],
): Score[] {
	const workloadKey = JSON.stringify(workload);
	return inputs.flatMap(({name, title, metric, unit, value}) =>
		typeof value === 'number' ? {name, title, metric, unit, value, level, workloadKey, defect} : [],
	);
}

/** Returns why these levels completed less work than requested, which biases their speeds, or null. */
export function findLevelDefect(levels: Level[]): string | null {
	if (levels.some(level => level.requests_failed > 0)) return 'requests failed';
	if (levels.some(level => level.requests_truncated > 0)) return 'the server truncated prompts';
	if (levels.some(level => level.status === 'interrupted')) return 'it was stopped early';
	return null;
}

/** Returns a key that is equal for scores of the same level and metric in different runs. */
export const getScoreKey = ({level, metric}: Pick<ComparisonRow, 'level' | 'metric'>): string => `${level}\n${metric}`;

/** Positive if `value` is better than `otherValue`. */
export const computeAdvantage = (unit: ComparisonRow['unit'], value: number, otherValue: number): number =>
	unit === 's' ? otherValue - value : value - otherValue;

/** Geometric mean of the known values, so that each case has equal weight regardless of its magnitude. */
export function computeTypicalValue(optionalValues: OptionalNumber[]): number | null {
	const values = optionalValues.filter(isPositiveNumber);
	return values.length > 0 ? computeGeometricMean(values) : null;
}

/** Speeds are compared as ratios. Counts and fractions are not, and may be 0. */
export const isSpeed = ({unit}: Pick<ComparisonRow, 'unit'>): boolean =>
	unit !== 'count' && unit !== 'share' && unit !== 'switch';

/** Finds the score with the same level and metric as `reference`. */
export const findMatchingScore = <ScoreType extends Score>(
	reference: Score,
	scores: ScoreType[],
): ScoreType | undefined => scores.find(({level, metric}) => level === reference.level && metric === reference.metric);

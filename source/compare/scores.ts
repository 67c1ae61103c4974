import type {Result} from '../results/schema.ts';
import {savedKinds} from '../steps/all-saved.ts';
import {type Score, type ScoreName, scoreNames} from '../steps/shared/comparison/scores.ts';

const defectByStatus = {
	complete: null,
	failed: 'the run failed',
	interrupted: 'it was stopped early',
	running: 'it is still going',
};

export const getRunDefect = ({status}: Result): string | null => defectByStatus[status];

/** Returns every score by which the run can be ranked or tracked over time. */
export function computeRunScores(result: Result): Score[] {
	const scores = savedKinds.flatMap(kind => kind.computeScores?.(result) ?? []);
	const defect = getRunDefect(result);
	return defect ? scores.map(score => ({...score, defect})) : scores;
}

/** Returns the highest-priority score, or the first score named `by`. */
export const selectPrimaryScore = <ScoreType extends Score>(
	scores: ScoreType[],
	by?: ScoreName,
): ScoreType | undefined =>
	(by ? [by] : scoreNames).flatMap(name => scores.find(score => score.name === name) ?? [])[0];

/** Decides each condition's status from its trials. The workload uses it too, to decide whether to repeat a trial. */

import {computeMax} from '../../base/statistics.ts';
import {isModelDefect} from '../../schema/text-defects.ts';
import {type Condition, conditions} from './conditions.ts';
import type {ConditionResult, Trial} from './schema.ts';

export type Evaluation = Omit<ConditionResult, 'step'>;
type IntegrityScore = Pick<Trial, 'correct' | 'total'>;

const significanceLevel = 0.01;
/** Below this accuracy in `control`, the model is too weak for incorrect answers to be evidence about the server. */
const minControlAccuracy = 0.85;
/** A condition whose accuracy is at least this fraction of that of `control` passes, unless it is significantly worse. */
const minPassingRatio = 0.9;
/** `depth` fails only after this many prompts, because a weak model misses the most distant value in some. */
export const minDepthFailureTrials = 3;

const sumScores = (trials: Trial[]): IntegrityScore => ({
	correct: trials.reduce((sum, trial) => sum + trial.correct, 0),
	total: trials.reduce((sum, trial) => sum + trial.total, 0),
});
const getAccuracy = ({correct, total}: IntegrityScore) => (total === 0 ? 0 : correct / total);
export const hasMisses = ({correct, total}: IntegrityScore): boolean => correct < total;

function computeLogBinomial(size: number, count: number): number {
	let logarithm = 0;
	for (let index = 0; index < count; index++) logarithm += Math.log((size - index) / (index + 1));
	return logarithm;
}

/** Fisher's exact test, one-sided: the probability that `sample` has at least its share of all misses by chance. */
export function computeFisherPValue(sample: IntegrityScore, reference: IntegrityScore): number {
	const sampleMisses = sample.total - sample.correct;
	const allMisses = sampleMisses + reference.total - reference.correct;
	const logDenominator = computeLogBinomial(sample.total + reference.total, allMisses);
	let probability = 0;
	for (let misses = sampleMisses; misses <= Math.min(allMisses, sample.total); misses++) {
		probability += Math.exp(
			computeLogBinomial(sample.total, misses) +
				computeLogBinomial(reference.total, allMisses - misses) -
				logDenominator,
		);
	}
	return probability;
}

/** The misses within one response are correlated, so they must occur in at least two responses. */
const isSignificantlyWorse = (trials: Trial[], reference: IntegrityScore) =>
	trials.filter(hasMisses).length >= 2 && computeFisherPValue(sumScores(trials), reference) < significanceLevel;

export const filterTrials = (allTrials: Trial[], condition: Condition): Trial[] =>
	allTrials.filter(trial => trial.condition === condition);

export const isModelCapable = (allTrials: Trial[]): boolean =>
	getAccuracy(sumScores(filterTrials(allTrials, 'control'))) >= minControlAccuracy;

/**
 * Returns the defects that count against `condition`. A request error must recur, because one may be transient. A defect
 * that a weak model can produce must recur too, and counts only if the model passed `control`.
 */
function listDefects(condition: Condition, allTrials: Trial[]): string[] {
	const trials = filterTrials(allTrials, condition);
	const countTrials = (defect: string) => trials.filter(({defects}) => defects.includes(defect)).length;
	const isAlwaysPresent = (defect: string) => countTrials(defect) >= Math.max(2, trials.length);
	return [...new Set(trials.flatMap(trial => trial.defects))].filter(defect => {
		if (defect === 'request_failed') return isAlwaysPresent(defect);
		if (!isModelDefect(defect)) return true;
		if (condition === 'control') return defect === 'empty' && isAlwaysPresent(defect);
		return countTrials(defect) >= 2 && isModelCapable(allTrials);
	});
}

function decideStatus(condition: Condition, allTrials: Trial[]): Pick<Evaluation, 'status' | 'reason'> {
	const getTrials = (name: Condition) => filterTrials(allTrials, name);
	const trials = getTrials(condition);
	const score = sumScores(trials);
	const control = sumScores(getTrials('control'));
	const reason = trials.find(trial => trial.reason !== null)?.reason ?? null;

	// A condition is named only if the simpler condition that it extends is not already broken.
	const baseCondition = condition === 'cached' ? 'depth' : 'control';
	const baseStatus = condition === 'control' ? 'pass' : decideStatus(baseCondition, allTrials).status;
	if (baseStatus === 'fail') return {status: 'unknown', reason: `${baseCondition} already fails`};
	if (listDefects(condition, allTrials).length > 0) return {status: 'fail', reason};
	if (score.total === 0) return {status: 'unknown', reason};
	if (control.total === 0) return {status: 'unknown', reason: 'control has no answer to compare with'};
	if (!isModelCapable(allTrials)) return {status: 'unknown', reason: 'the model is too weak for the task'};

	if (isSignificantlyWorse(trials, control)) {
		// A model that can copy the most distant value attends to the entire context, so its misses may be its own.
		if (condition === 'depth' && trials.some(trial => trial.has_first_value)) return {status: 'warning', reason: null};
		const isConfirmed =
			condition === 'depth'
				? trials.length >= minDepthFailureTrials
				: baseStatus === 'pass' || isSignificantlyWorse(trials, sumScores(getTrials(baseCondition)));
		if (isConfirmed) return {status: 'fail', reason: null};
	}
	return getAccuracy(score) >= getAccuracy(control) * minPassingRatio
		? {status: 'pass', reason: null}
		: {status: 'unknown', reason: `the difference from ${baseCondition} may be chance`};
}

/** Returns one evaluation for each condition that has a trial. */
export const evaluateConditions = (allTrials: Trial[]): Evaluation[] =>
	conditions.flatMap(condition => {
		const trials = filterTrials(allTrials, condition);
		if (trials.length === 0) return [];
		const defects = listDefects(condition, allTrials);
		const defectiveTrials = trials.filter(trial => trial.defects.some(defect => defects.includes(defect)));
		return {
			condition,
			context_tokens: computeMax(trials.map(trial => trial.context_tokens)),
			limited_by: trials.at(-1)?.limited_by ?? null,
			...decideStatus(condition, allTrials),
			...sumScores(trials),
			requests: trials.length,
			defective_requests: defectiveTrials.length,
			defects,
			example: (defectiveTrials[0] ?? trials.find(hasMisses))?.example ?? null,
		};
	});

/** Estimates the KL divergence between two servers' output distributions from their top logprobs. */
import {computeSum} from '../../base/statistics.ts';
import {computeStudentQuantile} from '../shared/comparison/student-t.ts';
import type {TokenPosition} from './fingerprint-encoding.ts';
import {getTotalProbability, hasProbabilities} from './fingerprint-logprobs.ts';

type Probabilities = TokenPosition['probabilities'];

/**
 * Returns a lower bound of KL(before ‖ after) in nats. The divergence is the sum of p·ln(p/q) − p + q over the
 * vocabulary, and no term is negative, so tokens in neither list can be omitted. A token that is missing from one list
 * is at most as likely as that list's last entry, and gets the value within that bound that minimizes its term.
 */
export function computeKlLowerBound(before: Probabilities, after: Probabilities): number {
	const beforeBound = Math.min(...before.values());
	const afterBound = Math.min(...after.values());
	let divergence = 0;
	for (const token of new Set([...before.keys(), ...after.keys()])) {
		const p = before.get(token) ?? Math.min(beforeBound, after.get(token) ?? 0);
		const q = after.get(token) ?? Math.min(afterBound, p);
		divergence += Math.max(0, p * Math.log(p / q) - p + q);
	}
	return divergence;
}

/** A near-certain position hardly responds to a change, and neither does the top of a flat distribution. */
const isInformative = (position: TokenPosition) =>
	Math.max(...position.probabilities.values()) < 0.95 && getTotalProbability(position) > 0.3;

type ResponseScore = {divergence: number; positionCount: number; informativeCount: number};

/** Scores the positions that have the same prefix in both responses: up to and including the first differing token. */
function scoreResponses(before: TokenPosition[], after: TokenPosition[]): ResponseScore {
	const score = {divergence: 0, positionCount: 0, informativeCount: 0};
	for (const [index, beforePosition] of before.entries()) {
		const afterPosition = after[index];
		if (!afterPosition) break;
		if (hasProbabilities(beforePosition) && hasProbabilities(afterPosition)) {
			score.divergence += computeKlLowerBound(beforePosition.probabilities, afterPosition.probabilities);
			score.positionCount++;
			if (isInformative(beforePosition)) score.informativeCount++;
		}
		if (beforePosition.token !== afterPosition.token) break;
	}
	return score;
}

export type DivergenceEstimate = {
	/** Mean per scored position. */
	kl: number;
	/** 95% confidence interval of `kl`. */
	interval: [low: number, high: number];
	positionCount: number;
	informativeCount: number;
};

const minPromptCount = 6;

/**
 * Takes the positions of each prompt's response. Returns null if fewer than `minPromptCount` prompts can be scored.
 * Positions of one response are correlated, so the standard error is clustered by prompt. The interval is symmetric on
 * a log scale, because divergences are positive and skewed.
 */
export function estimateDivergence(before: TokenPosition[][], after: TokenPosition[][]): DivergenceEstimate | null {
	const scores = before
		.map((positions, index) => scoreResponses(positions, after[index] ?? []))
		.filter(score => score.positionCount > 0);
	if (scores.length < minPromptCount) return null;
	const sumScores = (getValue: (score: ResponseScore) => number) => computeSum(scores.map(getValue)) ?? 0;
	const positionCount = sumScores(score => score.positionCount);
	const kl = sumScores(score => score.divergence) / positionCount;
	const squaredResiduals = sumScores(score => (score.divergence - kl * score.positionCount) ** 2);
	const standardError = Math.sqrt((squaredResiduals * scores.length) / (scores.length - 1)) / positionCount;
	const factor = kl === 0 ? 1 : Math.exp((computeStudentQuantile(0.025, scores.length - 1) * standardError) / kl);
	const informativeCount = sumScores(score => score.informativeCount);
	return {kl, interval: [kl / factor, kl * factor], positionCount, informativeCount};
}

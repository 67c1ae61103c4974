/** Tests the latest runs directly, because change-point detection misses a slowdown in a short or bimodal series. */
import {computeMedian} from '../../base/statistics.ts';
import {computeAdvantage, isSpeed, type Score} from '../../steps/shared/comparison/scores.ts';
import type {PastRun} from './runs.ts';

export type RunScoreSample = {run: PastRun; value: number};

/** The number of latest runs that describe the server's current state. */
export const recentRunCount = 3;

/** Recent runs that are slower than earlier runs of the same segment. */
export type RecentSlowdown = {score: Score; runs: PastRun[]; referenceRun: PastRun; before: number; after: number};

const minSlowdownFactor = 1.5;

/** A smaller difference in latency can be timing error. */
const minSlowdown_s = 0.02;

function isSlower({unit}: Score, value: number, referenceValue: number): boolean {
	if (unit !== 's') return value * minSlowdownFactor <= referenceValue;
	return value >= referenceValue * minSlowdownFactor && value - referenceValue >= minSlowdown_s;
}

/**
 * Compares each recent sample with the best quartile of the samples before it, which stays fast while up to three
 * quarters of them are slow. `samples` are those since the last change point.
 */
export function findRecentSlowdown(score: Score, samples: RunScoreSample[]): RecentSlowdown | null {
	if (!isSpeed(score)) return null;
	const slowSamples = samples.slice(-recentRunCount).flatMap(sample => {
		const earlierSamples = samples
			.slice(0, samples.indexOf(sample))
			.sort((left, right) => computeAdvantage(score.unit, right.value, left.value));
		const reference = earlierSamples[Math.floor((earlierSamples.length - 1) / 4)];
		return reference && isSlower(score, sample.value, reference.value) ? [{...sample, reference}] : [];
	});
	const reference = slowSamples[0]?.reference;
	if (!reference) return null;
	return {
		score,
		runs: slowSamples.map(sample => sample.run),
		referenceRun: reference.run,
		before: reference.value,
		after: computeMedian(slowSamples.map(sample => sample.value)) ?? 0,
	};
}

/** Selects the next developer count to test. The model only proposes counts; measured levels determine the result. */
import {clampToRange} from '../../base/statistics.ts';

/**
 * A tested developer count and the capacity predicted before it. `estimatedCapacity` and `capacityUpperBound` are
 * extrapolated from its requests.
 */
export type TestedLevel = {
	developers: number;
	meetsSlo: boolean;
	predicted: number;
	estimatedCapacity?: number;
	capacityUpperBound?: number;
};

/**
 * The search ends when the lowest failing count is within this fraction, or one developer, of the highest passing
 * count.
 */
const resolution = 0.1;

/** Proposes slightly below the prediction, so that the two final counts bracket it and each has a likely outcome. */
const predictionDiscount = 0.97;

export const getStepAbove = (developerCount: number) => Math.max(1, Math.floor(developerCount * resolution));
const getStepBelow = (developerCount: number) =>
	Math.max(1, Math.floor((developerCount * resolution) / (1 + resolution)));

/** Whether the outcome contradicts the prediction by more than one step. */
const isMispredicted = ({developers, meetsSlo, predicted}: TestedLevel) =>
	meetsSlo ? developers > predicted + getStepAbove(predicted) : developers < predicted - getStepBelow(predicted);

/** Returns null when the search is complete. */
export function selectNextLevel(testedLevels: TestedLevel[], predicted: number, maxDevelopers: number): number | null {
	const maxPassing = Math.max(0, ...testedLevels.filter(level => level.meetsSlo).map(level => level.developers));
	const minFailing = Math.min(...testedLevels.filter(level => !level.meetsSlo).map(level => level.developers));
	if (maxPassing >= maxDevelopers || minFailing - maxPassing <= getStepAbove(maxPassing)) return null;
	const proposedCount =
		predicted >= maxDevelopers ? maxDevelopers : Math.max(1, Math.round(predicted * predictionDiscount));
	const nextAbove = maxPassing + getStepAbove(maxPassing);
	if (testedLevels.length === 0) return proposedCount;

	// The step size doubles with each misprediction.
	const stride = 2 ** testedLevels.filter(isMispredicted).length;
	if (minFailing === Number.POSITIVE_INFINITY) {
		// Limit the step, because a count far above the capacity flushes the cache and costs minutes.
		const steppedCount = Math.min(
			maxPassing + getStepAbove(maxPassing) * stride,
			testedLevels.at(-1)?.estimatedCapacity ?? maxDevelopers,
		);
		return Math.min(maxDevelopers, Math.max(proposedCount, nextAbove, steppedCount));
	}
	const nextBelow = minFailing - getStepBelow(minFailing);
	if (maxPassing === 0) {
		const steppedCount = Math.max(Math.floor(minFailing / 2), minFailing - getStepBelow(minFailing) * stride);
		return Math.max(
			1,
			Math.min(proposedCount, steppedCount, ...testedLevels.map(level => level.capacityUpperBound ?? minFailing)),
		);
	}

	const isTrusted = stride === 1 && predicted >= maxPassing && predicted < minFailing;
	const targetCount = isTrusted ? proposedCount : Math.round((maxPassing + minFailing) / 2);
	// If the two steps overlap, any count between them ends the search regardless of its outcome.
	return clampToRange(targetCount, Math.min(nextAbove, nextBelow), Math.max(nextAbove, nextBelow));
}

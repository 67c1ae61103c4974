import {computeMax, computeMean, computeMin} from '../../../base/statistics.ts';
import type {BaseResult} from '../../../schema/base-result.ts';
import {computeLogRatio, computeRobustDeviation} from './estimate.ts';
import type {SpeedComparison} from './types.ts';

/**
 * Standard deviation between two runs that each drift by about 2%. Drift affects an entire run, so more requests do not
 * average it out.
 */
export const baselineDrift = 0.03;

/** Pair-to-pair standard deviation up to this value is the normal jitter of a stable server. */
const baselineJitter = 0.08;

/** Additional drift per unit of jitter above the baseline, measured on llama.cpp with a shared CPU. */
const driftPerJitter = 3;

const minDifferenceCount = 5;

/**
 * Standard deviation of the runs' log ratio between consecutive pairs. Insensitive to trends (such as a lost cache) and
 * to a few slow requests.
 */
function computeJitter(speeds: SpeedComparison[]): number | null {
	const differences = speeds.flatMap(({pairs}) => {
		const ratios = pairs.map(computeLogRatio);
		return ratios.slice(1).map((ratio, index) => ratio - (ratios[index] ?? ratio));
	});
	return differences.length < minDifferenceCount ? null : computeRobustDeviation(differences) / Math.SQRT2;
}

/**
 * Expected standard deviation between two runs. Intermittent CPU contention adds jitter to every metric within a run
 * and also shifts entire runs, whereas queueing alone leaves at least one metric stable.
 */
function estimateDrift(speeds: SpeedComparison[]): number {
	const byMetric = Map.groupBy(
		speeds.filter(speed => !speed.derived && !speed.pooled),
		speed => speed.metric,
	);
	const jitter = computeMin([...byMetric.values()].map(computeJitter)) ?? 0;
	return baselineDrift + driftPerJitter * Math.max(0, jitter - baselineJitter);
}

/** 99th percentile of the client's timing error on an idle machine. */
export const timingFloor_s = 0.003;

/** Maximum change attributed to client timer delay, regardless of client load. */
const maxTimingError_s = 0.02;

/** A token that arrives while the event loop is blocked waits for half of the event-loop delay on average. */
function estimateTimingError(results: BaseResult[]): number {
	const delay_s = (computeMax(results.map(({client}) => client.event_loop_delay_p99_ms)) ?? 0) / 1000;
	return Math.min(Math.max(timingFloor_s, delay_s / 2), maxTimingError_s);
}

/** Noise common to all rows of a comparison of two configurations. */
export type NoiseModel = {
	drift: number;
	/** The component of `drift` that more runs do not average out. */
	persistentDrift: number;
	timingError_s: number;
	/** Run count of the configuration with fewer runs. */
	runs: number;
};

/**
 * Fraction of an unstable server's drift that persists across repeats, measured on llama.cpp with a shared CPU.
 * Consecutive repeats share the machine's background load, so their variance does not include it.
 */
const persistentDriftRatio = 0.75;

export function estimateNoise(results: BaseResult[], speeds: SpeedComparison[]): NoiseModel {
	const drift = estimateDrift(speeds);
	return {
		drift,
		persistentDrift: persistentDriftRatio * (drift - baselineDrift),
		timingError_s: estimateTimingError(results),
		runs: 1,
	};
}

/**
 * The variance between repeats already includes a stable server's drift, so only this fraction of it is added again.
 */
const residualDriftRatio = 0.6;

/** Estimates the noise not visible in the variance between repeats, from the noise of each pair of runs. */
export function estimateRepeatNoise(pairs: NoiseModel[], runs: number): NoiseModel {
	const persistentDrift = computeMean(pairs.map(noise => noise.persistentDrift)) ?? 0;
	return {
		drift: persistentDrift + (residualDriftRatio * baselineDrift) / Math.sqrt(runs),
		persistentDrift,
		timingError_s: computeMean(pairs.map(noise => noise.timingError_s)) ?? timingFloor_s,
		runs,
	};
}

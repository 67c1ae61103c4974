/**
 * Selects a representative short sample of the workload. Two minutes can contain zero compactions or three, which would
 * make the result depend on chance.
 */

import {clampToRange} from '../../../base/statistics.ts';
import type {Slo} from '../../../schema/fields.ts';
import {kvCacheThresholds} from '../../../schema/kv-cache-thresholds.ts';
import {
	allowedViolationRatios,
	computeP25DecodeRate,
	computeP95,
	evaluateSlo,
	type RequestTiming,
} from '../evaluate-slo.ts';
import type {CapacityPredictor, TeamTrial} from './predictor.ts';
import {scaleModelDown, scaleModelLatency} from './server-model.ts';

/**
 * All candidates together simulate about `calls` requests. A longer trial needs fewer candidates because it is already
 * closer to a long run.
 */
const candidateLimits = {calls: 40_000, min: 16, max: 128};

/** The server that just sustains a developer count is searched for within this factor of the model's performance. */
const maxThresholdFactor = 1.4;
const bisectionSteps = 5;

/**
 * A trial must meet the SLO on servers stronger than the threshold server by these margins, and violate it on equally
 * weaker ones. The narrowest margin comes first because it eliminates the most candidates.
 */
const margins = [0.02, 0.04, 0.06, 0.1];

/** The penalty for a wrong verdict is its margin times this weight, which dominates any difference in metrics. */
const wrongVerdictWeight = 1000;

/**
 * The real server never matches its model exactly, so a trial's metrics must be representative at both of these speed
 * factors.
 */
const speedPerturbations = [0.97, 1.03];

/**
 * The KV cache overflows in periods when the contexts happen to be long, so candidates start with a context surplus in
 * this range.
 */
const surplusRange = {min: -0.5, max: 2};

type TrialPenalty = (trial: TeamTrial) => number;

/**
 * Returns the features by which two sets of requests are compared, each weighted so that a difference of 1 is about
 * equally important.
 */
function computeFeatureVector(calls: RequestTiming[], slo: Slo): number[] {
	const {late, slow} = evaluateSlo(calls, slo).violations;
	return [
		Math.sqrt((late?.share ?? 0) / allowedViolationRatios.late) * 3,
		Math.sqrt((slow?.share ?? 0) / allowedViolationRatios.slow) * 3,
		Math.log(computeP95(calls, 'ttft_s') || 1),
		Math.log(computeP25DecodeRate(calls) || 1) * 10,
	];
}

function buildMetricPenalties(predictor: CapacityPredictor, developers: number): TrialPenalty[] {
	const expectedFeatures = computeFeatureVector(predictor.getLongRun(developers).calls, predictor.slo);
	return speedPerturbations.map(factor => {
		const perturbedPredictor = predictor.withModel(
			scaleModelLatency(predictor.model, {prefill: factor, decode: factor}),
		);
		return trial =>
			computeFeatureVector(perturbedPredictor.replay(trial), predictor.slo).reduce(
				(total, feature, index) => total + (feature - (expectedFeatures[index] ?? 0)) ** 2,
				0,
			);
	});
}

/**
 * Bisects for the factor by which a server can be weaker than the model and still sustain `developers` in a long run.
 * Null if out of range.
 */
function findThresholdFactor(predictor: CapacityPredictor, developers: number): number | null {
	const meetsSloAtFactor = (factor: number) =>
		predictor.withModel(scaleModelDown(predictor.model, factor)).canSustain(developers);
	let passingFactor = 1 / maxThresholdFactor;
	let failingFactor = maxThresholdFactor;
	for (let iteration = 0; iteration < bisectionSteps; iteration++) {
		const midpoint = Math.sqrt(passingFactor * failingFactor);
		if (meetsSloAtFactor(midpoint)) passingFactor = midpoint;
		else failingFactor = midpoint;
	}
	const isBracketed = passingFactor > 1 / maxThresholdFactor && failingFactor < maxThresholdFactor;
	return isBracketed ? Math.sqrt(passingFactor * failingFactor) : null;
}

/**
 * These penalties do not depend on the model's own verdict, so they stay unbiased if the model is optimistic or
 * pessimistic.
 */
function buildVerdictPenalties(predictor: CapacityPredictor, developers: number): TrialPenalty[] {
	const thresholdFactor = findThresholdFactor(predictor, developers);
	if (thresholdFactor === null) return [];
	return margins
		.flatMap(margin => [margin, -margin])
		.map(signedMargin => {
			const scaledPredictor = predictor.withModel(
				scaleModelDown(predictor.model, thresholdFactor * (1 + signedMargin)),
			);
			const isVerdictCorrect = (trial: TeamTrial) =>
				evaluateSlo(scaledPredictor.replay(trial), scaledPredictor.slo).isMet === signedMargin < 0;
			return trial => (isVerdictCorrect(trial) ? 0 : Math.abs(signedMargin) * wrongVerdictWeight);
		});
}

function generateCandidates(trial: TeamTrial, predictor: CapacityPredictor): TeamTrial[] {
	const {model, traffic} = predictor;
	const requestsPerTrial =
		(trial.settle_s + trial.measured_s) * predictor.estimatePace(trial.developers).requestsPerSecond;
	const length = clampToRange(
		Math.round(candidateLimits.calls / requestsPerTrial),
		candidateLimits.min,
		candidateLimits.max,
	);
	const isNearCapacity =
		trial.developers * traffic.description.mean_context_tokens > model.kvCacheTokens * kvCacheThresholds.seedSelection;
	return Array.from({length}, (_, index) => ({
		...trial,
		seed: trial.seed * candidateLimits.max + index,
		surplus: isNearCapacity ? surplusRange.min + ((surplusRange.max - surplusRange.min) * index) / length : 0,
	}));
}

/**
 * Selects, among many seeds for `trial`, one that passes and fails on the same servers as a long run. Ties are broken
 * by similarity to the long run's metrics.
 */
export function selectRepresentativeSeed(predictor: CapacityPredictor, trial: TeamTrial): TeamTrial {
	const penalties = [buildVerdictPenalties, buildMetricPenalties].flatMap(buildPenalties =>
		buildPenalties(predictor, trial.developers),
	);
	let best = {trial, total: Number.POSITIVE_INFINITY};
	for (const candidate of generateCandidates(trial, predictor)) {
		let total = 0;
		for (const penalty of penalties) if (total < best.total) total += penalty(candidate);
		if (total < best.total) best = {trial: candidate, total};
	}
	return best.trial;
}

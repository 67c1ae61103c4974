/** Corrects a model's speeds using the measurements of a level under load. */
import {clampToRange, computeMedian, computePercentile, computeRatio, filterNonNull} from '../../../base/statistics.ts';
import {evaluateSlo, type RequestTiming} from '../evaluate-slo.ts';
import type {CapacityPredictor, TeamTrial} from './predictor.ts';
import {scaleModelLatency} from './server-model.ts';

/**
 * On a busy server a slight speed change reorders the requests. Replays at these speed factors give the range of random
 * variation.
 */
const speedPerturbations = [0.97, 0.98, 0.99, 1, 1.01, 1.02, 1.03];

/** One fitting round changes a speed by at most this factor. */
const maxCorrectionFactor = 1.25;
const fittingRounds = 4;

/** A server is overloaded if more than this fraction of requests is late. */
const overloadViolationRatio = 0.15;

/** Measurements made before a level have the weight of this many of its requests. */
const calibrationWeight = 50;

/**
 * Corrects only a value outside the range of all replays, and only halfway (square root), because a slower server also
 * has more concurrent load.
 */
function computeCorrection(observed: number | null, replayed: (number | null)[]): number {
	const times = filterNonNull(replayed);
	if (!observed || times.length === 0) return 1;
	const nearest = clampToRange(observed, Math.min(...times), Math.max(...times));
	return clampToRange(Math.sqrt(observed / nearest), 1 / maxCorrectionFactor, maxCorrectionFactor);
}

function computeTypicalTimes(requests: RequestTiming[]) {
	const ttfts_s = requests.map(request => request.ttft_s);
	// Use the 25th percentile: the faster requests were not queued, and queueing would magnify a small speed error.
	return {
		ttft_s: computePercentile(ttfts_s, 0.25),
		token_s: computeRatio(1, computeMedian(requests.map(request => request.decode_tok_s))),
	};
}

/** Returns a predictor whose model reproduces the typical TTFT and decode rate measured for `trial`. */
export function refitModel(
	predictor: CapacityPredictor,
	trial: TeamTrial,
	measuredRequests: RequestTiming[],
): CapacityPredictor {
	const createSlowedPredictor = (prefillFactor: number, decodeFactor: number) =>
		predictor.withModel(scaleModelLatency(predictor.model, {prefill: prefillFactor, decode: decodeFactor}));
	// Under overload, latencies reflect the random backlog rather than the server's speed.
	const isOverloaded = (requests: RequestTiming[]) =>
		(evaluateSlo(requests, predictor.slo).violations.late?.share ?? 1) > overloadViolationRatio;
	if (isOverloaded(measuredRequests) || isOverloaded(predictor.replay(trial))) return predictor;
	const observed = computeTypicalTimes(measuredRequests);
	let prefillFactor = 1;
	let decodeFactor = 1;
	for (let round = 0; round < fittingRounds; round++) {
		const replays = speedPerturbations.map(speed =>
			computeTypicalTimes(createSlowedPredictor(prefillFactor * speed, decodeFactor * speed).replay(trial)),
		);
		const getCorrection = (key: keyof typeof observed) =>
			computeCorrection(
				observed[key],
				replays.map(replay => replay[key]),
			);
		decodeFactor *= getCorrection('token_s');
		prefillFactor *= getCorrection('ttft_s');
	}
	const measurementWeight = measuredRequests.length / (measuredRequests.length + calibrationWeight);
	return createSlowedPredictor(prefillFactor ** measurementWeight, decodeFactor ** measurementWeight);
}

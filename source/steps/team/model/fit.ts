import {linearRegression} from 'simple-statistics';
import {computeMean, computeMin} from '../../../base/statistics.ts';
import type {ServerCalibration} from '../schema.ts';
import {computeCostSeconds, type LinearCost, type ServerModel} from './server-model.ts';

/** TTFT of an exclusive request that prefilled its prompt tokens from offset `from` to `to`. */
export type PrefillSample = {from: number; to: number; ttft_s: number};

export type CalibrationSamples = Pick<ServerCalibration, 'decode' | 'slots' | 'stall'> & {prefill: PrefillSample[]};

type FittedSpeeds = Pick<ServerModel, 'request' | 'prefill' | 'step_s' | 'stream' | 'chunkTokens' | 'hitsSaveTime'>;

/** The default prefill chunk size of vLLM and llama.cpp, used if the stall could not be measured. */
const defaultChunkTokens = 2048;

/** A request that computes less than this fraction of the largest prefill mostly measures per-request overhead. */
const smallPrefillRatio = 0.15;

/** For a large prefill, at least this fraction of the TTFT is attributed to prefill. */
const minPrefillRatio = 0.1;

/** Linear regression over `points`, constrained to a non-negative slope and intercept. */
function fitLinearCost(points: [x: number, seconds: number][]): LinearCost {
	const meanSeconds = computeMean(points.map(([, seconds]) => seconds)) ?? 0;
	const {b: intercept, m: slope} = points.length > 1 ? linearRegression(points) : {b: 0, m: 0};
	if (!(slope > 0 && Number.isFinite(slope))) return {fixed_s: meanSeconds, perContextToken_s: 0};
	if (intercept >= 0) return {fixed_s: intercept, perContextToken_s: slope};
	return {fixed_s: 0, perContextToken_s: meanSeconds / (computeMean(points.map(([x]) => x)) ?? 1)};
}

const getComputedTokens = ({from, to}: PrefillSample) => to - from;
const getMeanPosition = ({from, to}: PrefillSample) => (from + to) / 2;

/** Noise only adds time, so each request's overhead is capped at that of any later, longer request. */
const removeSpikes = (points: [x: number, seconds: number][]): typeof points =>
	points.map(([x], index) => [x, Math.min(...points.slice(index).map(([, seconds]) => seconds))]);

/** Alternating fit: each of the two costs is fitted to the residual of the other. */
function fitPrefill(samples: PrefillSample[], baseTtft_s: number) {
	const maxComputedTokens = Math.max(...samples.map(getComputedTokens));
	const smallSamples = samples.filter(sample => getComputedTokens(sample) < maxComputedTokens * smallPrefillRatio);
	const largeSamples = samples.filter(sample => !smallSamples.includes(sample));
	let request: LinearCost = {
		fixed_s: Math.min(baseTtft_s, (computeMin(samples.map(sample => sample.ttft_s)) ?? 0) / 2),
		perContextToken_s: 0,
	};
	let prefill: LinearCost = {fixed_s: 0, perContextToken_s: 0};
	const getTimePerToken = (sample: PrefillSample) =>
		Math.max(sample.ttft_s * minPrefillRatio, sample.ttft_s - computeCostSeconds(request, 1, sample.to)) /
		getComputedTokens(sample);
	const getRequestOverhead = (sample: PrefillSample) =>
		Math.max(0, sample.ttft_s - getComputedTokens(sample) * computeCostSeconds(prefill, 1, getMeanPosition(sample)));
	for (let round = 0; round < 3; round++) {
		prefill = fitLinearCost(largeSamples.map(sample => [getMeanPosition(sample), getTimePerToken(sample)]));
		if (smallSamples.length > 0)
			request = fitLinearCost(removeSpikes(smallSamples.map(sample => [sample.to, getRequestOverhead(sample)])));
	}
	const curve = largeSamples.map(sample => ({
		from_tokens: Math.round(sample.from),
		context_tokens: Math.round(sample.to),
		tok_s: 1 / computeCostSeconds(prefill, 1, getMeanPosition(sample)),
	}));
	return {request, prefill, curve};
}

/**
 * If a cache hit takes more than this fraction of a cold prompt's time, the server effectively recomputes the prompt.
 */
const maxHitTimeRatio = 0.6;

function fitWithHits(samples: PrefillSample[], baseTtft_s: number) {
	const fitted = fitPrefill(samples, baseTtft_s);
	const maxPromptTokens = Math.max(...samples.map(sample => sample.to));
	const hit_s = fitted.request.perContextToken_s * maxPromptTokens;
	const cold_s = hit_s + computeCostSeconds(fitted.prefill, maxPromptTokens, maxPromptTokens ** 2 / 2);
	if (hit_s < cold_s * maxHitTimeRatio) return {...fitted, hitsSaveTime: true};
	const uncachedSamples = samples.map(sample => ({...sample, from: 0}));
	return {...fitPrefill(uncachedSamples, baseTtft_s), hitsSaveTime: false};
}

export function fitSpeeds(samples: CalibrationSamples, {replicas, baseTtft_s}: {replicas: number; baseTtft_s: number}) {
	const {curve, ...costs} = fitWithHits(samples.prefill, baseTtft_s);
	const {decode, stall} = samples;
	const shortContextSamples = decode.filter(batch => batch.context_tokens === 0);
	const batchCost = fitLinearCost(
		shortContextSamples.map(({streams, tok_s}) => [Math.ceil(streams / replicas), 1 / tok_s]),
	);
	const longContextSample = decode.find(sample => sample.context_tokens > 0);
	const extraStep_s = longContextSample
		? 1 / longContextSample.tok_s - 1 / (shortContextSamples[0]?.tok_s ?? longContextSample.tok_s)
		: 0;
	const speeds: FittedSpeeds = {
		...costs,
		step_s: batchCost.fixed_s,
		stream: {
			fixed_s: batchCost.perContextToken_s,
			perContextToken_s: Math.max(0, extraStep_s / (longContextSample?.context_tokens ?? 1)),
		},
		chunkTokens: defaultChunkTokens,
	};
	if (stall) {
		// The longest stall is one decode step plus the costliest prefill chunk.
		const chunk_s = stall.stall_s - computeCostSeconds(batchCost, 1, 1);
		const tokens = chunk_s / computeCostSeconds(costs.prefill, 1, stall.prompt_tokens);
		if (tokens >= 1) speeds.chunkTokens = Math.round(tokens);
	}
	return {speeds, curve};
}

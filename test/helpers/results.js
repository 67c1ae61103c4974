import {writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {uniformFloat64} from 'pure-rand/distribution/uniformFloat64';
import {xoroshiro128plus} from 'pure-rand/generator/xoroshiro128plus';
import {computeMax, computeMean, computeMedian, computeSum} from '../../source/base/statistics.ts';
import {createEmptyResult} from '../../source/results/empty.ts';
import {resultSchema} from '../../source/results/schema.ts';
import {migrateResult} from '../../source/results/store/migrate.ts';
import {emptyRequestRecord} from '../../source/schema/empty.ts';
import {applyDefaultsAndValidate} from '../../source/schema/validate.ts';
import {createTempDirectory} from './cli.js';

/** Creates a complete result from the given `fields` and defaults. */
export const createResult = fields =>
	applyDefaultsAndValidate(resultSchema, migrateResult({...createEmptyResult(), status: 'complete', ...fields}));

/** Writes `content` to a temporary file, strings verbatim and other values as JSON. Returns the path. */
export function writeTempFile(content, name = 'result.json') {
	const path = join(createTempDirectory(), name);
	writeFileSync(path, typeof content === 'string' ? content : JSON.stringify(content, null, 1));
	return path;
}

/** Log-normal standard deviations. A stall makes one request's TTFT 2 to 5 times as long, or halves its decode rate. */
export const realisticNoise = {run: 0.02, level: 0.01, ttft: 0.05, decode: 0.02, stalls: 0.03};

/**
 * Adds latency spikes: 10% of requests have one before the first token, and 10% mid-stream. A spike lasts at least 30
 * ms and is Pareto-distributed with no finite mean: p90 is 0.3 s and p99 is 3 s.
 */
export const heavyTailedNoise = {...realisticNoise, stalls: 0, spikeProbability: 0.1};

/** CPU contention: runs drift by 15%, and each request by a further 20%. */
export const cpuContentionNoise = {run: 0.15, level: 0.05, ttft: 0.2, decode: 0.2, stalls: 0.03};

const noNoise = {run: 0, level: 0, ttft: 0, decode: 0, stalls: 0};

export const workloadShapes = {
	agents: {agents: [1, 4], modes: ['warm', 'cold'], turns: 16, outputTokens: 128},
	single: {agents: [1], modes: ['warm'], turns: 16, outputTokens: 128},
	quick: {agents: [1], modes: ['warm', 'cold'], turns: 6, outputTokens: 16},
};

export function createRandomSource(seed) {
	const generator = xoroshiro128plus(seed);
	generator.jump();
	const sampleUniform = () => uniformFloat64(generator);
	const sampleNormal = () => Math.sqrt(-2 * Math.log(1 - sampleUniform())) * Math.cos(2 * Math.PI * sampleUniform());
	return {uniform: sampleUniform, jitter: deviation => Math.exp(deviation * sampleNormal())};
}

function summarizeLevel(requests, {name, agents, mode, turns}) {
	const byAgent = [...Map.groupBy(requests, request => request.agent).values()];
	const wall_s = computeMax(byAgent.map(groupRequests => computeSum(groupRequests.map(request => request.e2e_s))));
	const computeHitRate = selectedRequests =>
		computeSum(selectedRequests.map(request => request.cached_tokens)) /
		computeSum(selectedRequests.map(request => request.prompt_tokens));
	const per_turn = [...Map.groupBy(requests, request => request.turn)].map(([turn, groupRequests]) => ({
		turn,
		context_tokens: groupRequests[0].prompt_tokens,
		output_tokens: groupRequests[0].output_tokens,
		ttft_p50_s: computeMedian(groupRequests.map(request => request.ttft_s)),
		ttft_max_s: computeMax(groupRequests.map(request => request.ttft_s)),
		decode_tok_s_per_stream: computeMedian(groupRequests.map(request => request.decode_tok_s)),
		prefix_cache_hit_rate: computeHitRate(groupRequests),
	}));
	const requestCount = agents * turns;
	const commonFields = {name, status: 'ok', wall_s};
	return {
		level: {
			...commonFields,
			step: 0,
			kind: 'loop',
			concurrency: agents,
			requests_planned: requestCount,
			requests_ok: requestCount,
			requests_failed: 0,
			requests_over_window: 0,
			requests_truncated: 0,
			requests_buffered: 0,
			requests_short: 0,
			output_tok_s: computeSum(requests.map(request => request.output_tokens)) / wall_s,
		},
		loopLevel: {
			...commonFields,
			agents,
			mode,
			turns_requested: requestCount,
			turns_ok: requestCount,
			turns_failed: 0,
			turns_over_window: 0,
			ttft_mean_s: computeMean(requests.map(request => request.ttft_s)),
			turn_mean_s: computeMean(requests.map(request => request.e2e_s)),
			turns_per_minute: (60 * requestCount) / wall_s,
			prefix_cache_hit_rate: computeHitRate(requests),
			per_turn,
		},
	};
}

/**
 * Creates a loop result for a server with 7,000 tok/s prefill and 60 tok/s decode. `ttft` and `decode` scale each
 * duration, as a number or a function of the turn. Prefill and decode drift independently. `late` and `stall` are
 * `{every, seconds}`: every Nth request is delayed by `seconds` before the first token or mid-stream, respectively.
 */
export function createLoopResult({
	shape = workloadShapes.agents,
	noise = noNoise,
	random = createRandomSource(1),
	...options
} = {}) {
	const {ttft = 1, decode = 1, firstTurnTokens = 2306, late, stall} = options;
	const resolveFactor = (factor, turn) => (typeof factor === 'function' ? factor(turn) : factor);
	const sampleStall = () => random.uniform() < noise.stalls;
	const sampleLatencySpike_s = () =>
		noise.spikeProbability && random.uniform() < noise.spikeProbability ? 0.03 / (1 - random.uniform()) : 0;
	const computeDelay_s = (periodicDelay, requestNumber) =>
		sampleLatencySpike_s() + (periodicDelay && requestNumber % periodicDelay.every === 0 ? periodicDelay.seconds : 0);
	const drift = [random.jitter(noise.run), random.jitter(noise.run)];
	const requests = [];
	const levels = shape.agents.flatMap(agents =>
		shape.modes.map(mode => {
			const name = `${agents} ${mode}`;
			const [prefillDrift, decodeDrift] = drift.map(factor => factor * random.jitter(noise.level));
			const levelRequests = Array.from({length: agents * shape.turns}, (_, index) => {
				const turn = Math.floor(index / agents) + 1;
				const prompt_tokens = firstTurnTokens + 1222 * (turn - 1);
				const cached_tokens = mode === 'warm' && turn > 1 ? prompt_tokens - 1222 : 0;
				const prefill_s =
					(0.05 + (prompt_tokens - cached_tokens) / 7000) * Math.sqrt(agents) * resolveFactor(ttft, turn);
				const requestNumber = requests.length + index + 1;
				const ttft_s =
					prefill_s * prefillDrift * random.jitter(noise.ttft) * (sampleStall() ? 2 + 3 * random.uniform() : 1) +
					computeDelay_s(late, requestNumber);
				const perToken_s =
					(resolveFactor(decode, turn) * decodeDrift * random.jitter(noise.decode) * (sampleStall() ? 2 : 1)) / 60;
				const pause_s = computeDelay_s(stall, requestNumber);
				const decode_s = (shape.outputTokens - 1) * perToken_s + pause_s;
				return {
					...emptyRequestRecord,
					level_index: undefined,
					level: name,
					agent: (index % agents) + 1,
					turn,
					sent_s: index,
					prompt_tokens,
					cached_tokens,
					output_tokens: shape.outputTokens,
					ttft_s,
					decode_tok_s: (shape.outputTokens - 1) / decode_s,
					stall_s: perToken_s + pause_s,
					e2e_s: ttft_s + decode_s,
				};
			});
			for (const request of levelRequests) requests.push(request);
			return summarizeLevel(levelRequests, {name, agents, mode, turns: shape.turns});
		}),
	);
	const workload = {turns: shape.turns, first_turn_tokens: firstTurnTokens, output_tokens: shape.outputTokens};
	return createResult({
		generated: '2026-03-04T05:06:07.000Z',
		scenario: {name: 'agents', steps: [{kind: 'loop', ...workload}]},
		server: {...createEmptyResult().server, model: 'small', engine_name: 'vLLM', version: '1.0', window: 32_768},
		levels: levels.map(({level}) => level),
		loops: [{step: 0, model: 'small', workload, levels: levels.map(({loopLevel}) => loopLevel)}],
		requests,
	});
}

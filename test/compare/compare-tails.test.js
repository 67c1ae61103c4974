import {describe, expect, test} from 'vitest';
import {compareResults} from '../../source/compare/compare.ts';
import {emptyRequestRecord} from '../../source/schema/empty.ts';
import {summarizeTransfers} from '../../source/steps/kv-transfer/size-summaries.ts';
import {summarizeRounds} from '../../source/steps/matrix/rounds.ts';
import {summarizeSweep} from '../../source/steps/sweep/cases.ts';
import {createLoopResult, createRandomSource, createResult, workloadShapes} from '../helpers/results.js';

const comparePair = (before, after) => compareResults([before, after].map(result => ({name: '', result})));
const getWorseMetrics = ({rows}) => rows.filter(row => row.verdict === 'worse').map(row => row.metric);
const createRange = length => Array.from({length}, (_, index) => index);

describe('loops', () => {
	const noise = {run: 0, level: 0, ttft: 0.01, decode: 0.01, stalls: 0};
	const createSeededResult = (seed, options) =>
		createLoopResult({shape: workloadShapes.quick, noise, random: createRandomSource(seed), ...options});
	const removeStallTimes = result => ({
		...result,
		requests: result.requests.map(requestRecord => ({...requestRecord, stall_s: null})),
	});
	const periodicDelays = [
		{every: 12, seconds: 8},
		{every: 6, seconds: 5},
		{every: 6, seconds: 2},
		{every: 4, seconds: 2},
		{every: 3, seconds: 1},
		{every: 2, seconds: 1},
	];

	describe.each(periodicDelays)('one request in $every that waits $seconds s', periodicDelay => {
		test.each([1, 4, 8])('is worse with %d agents', agents => {
			const shape = {...workloadShapes.quick, agents: [agents], modes: agents === 1 ? ['warm', 'cold'] : ['warm']};
			expect(
				comparePair(createSeededResult(1, {shape}), createSeededResult(2, {shape, late: periodicDelay})).verdict,
			).toBe('worse');
			expect(
				getWorseMetrics(
					comparePair(createSeededResult(1, {shape}), createSeededResult(2, {shape, stall: periodicDelay})),
				),
			).toContain('worst stall');
		});

		test('is caught by a baseline that has no stall_s', () => {
			expect(
				getWorseMetrics(
					comparePair(removeStallTimes(createSeededResult(1)), createSeededResult(2, {stall: periodicDelay})),
				),
			).toContain('worst reply');
		});

		test('is the same where both runs have it, and better where it has gone', () => {
			expect(
				comparePair(createSeededResult(1, {late: periodicDelay}), createSeededResult(2, {late: periodicDelay})).verdict,
			).toBe('same');
			expect(comparePair(createSeededResult(1, {late: periodicDelay}), createSeededResult(2)).verdict).toBe('better');
		});
	});

	test('a baseline that has no stall_s is the same as an equal server', () => {
		expect(comparePair(removeStallTimes(createSeededResult(1)), createSeededResult(2)).verdict).toBe('same');
	});

	test('tail latency under the threshold is not worse', () => {
		const files = [createSeededResult(1), createSeededResult(2, {late: {every: 4, seconds: 2}})].map(result => ({
			name: '',
			result,
		}));
		expect(compareResults(files, {threshold: 2000}).verdict).toBe('inconclusive');
	});

	test('higher tail latency is worse', () => {
		const createDelayOptions = seconds => ({late: {every: 6, seconds}});
		expect(
			comparePair(createSeededResult(1, createDelayOptions(1)), createSeededResult(2, createDelayOptions(10))).verdict,
		).toBe('worse');
	});

	test('mean turn latency includes the outliers that the typical value excludes', () => {
		const {rows} = comparePair(createSeededResult(1), createSeededResult(1, {late: {every: 6, seconds: 6}}));
		const [ttft, turnLatencyRow] = ['TTFT', 'whole turn'].map(metric => rows.find(row => row.metric === metric));
		expect(ttft).toMatchObject({change: 0, outliers: 1});
		expect(turnLatencyRow.after - turnLatencyRow.before).toBeCloseTo(1);
	});
});

const createRequest = (level_index, index, {ttft_s = 0.1, decode_s = 0.5, ...fields} = {}) => ({
	...emptyRequestRecord,
	level_index,
	sent_s: index,
	ttft_s,
	e2e_s: ttft_s + decode_s,
	decode_tok_s: 32 / decode_s,
	prompt_tokens: 1000,
	output_tokens: 33,
	...fields,
});

function createLevel(index, fields) {
	const [templateLevel] = createLoopResult({shape: {...workloadShapes.single, turns: 1}}).levels;
	return {...templateLevel, index, ...fields};
}

/** Creates a capacity search that finds 4 agents. `wait` returns the delay of each request in its two bursts. */
function createCapacityResult({wait: getDelay_s = () => 0, slow: slowdownFactor = 1, hit_source = 'usage'}) {
	const sequentialRequests = createRange(4).map(sampleIndex =>
		createRequest(0, sampleIndex, {
			agent: sampleIndex + 1,
			ttft_s: 2 * slowdownFactor,
			decode_s: 1e-6,
			output_tokens: 1,
		}),
	);
	const burstRequests = createRange(8).map(sampleIndex =>
		createRequest(1 + (sampleIndex >> 2), sampleIndex, {
			ttft_s: 0.1 * slowdownFactor + getDelay_s(sampleIndex),
			decode_s: 0.5 * slowdownFactor,
		}),
	);
	return createResult({
		levels: [1, 4, 4].map((concurrency, index) => createLevel(index, {role: 'probe', concurrency})),
		requests: [...sequentialRequests, ...burstRequests],
		capacity: {
			context_tokens: 1000,
			cached_agents: 4,
			measured_agents: 4,
			probes: [{agents: 4, test: 'cache', pass: true, hit_source}],
		},
	});
}

/** Result factory for each step kind; `getDelay_s` returns the delay of each request. */
const resultFactories = {
	capacity: getDelay_s => createCapacityResult({wait: getDelay_s}),
	toolcalls(getDelay_s) {
		const checks = createRange(12).map(sampleIndex => ({
			name: `check ${sampleIndex % 6}`,
			pass: true,
			latency_s: 0.2 + getDelay_s(sampleIndex),
		}));
		return createResult({toolcalls: [{step: 0, passed: 12, total: 12, checks}]});
	},
	matrix(getDelay_s) {
		const shape = {case: 'a', input_tokens: 1000, output_tokens: 33, concurrency: 4, num_prompts: 8};
		const rounds = [1, 2].map(repeat => ({
			...shape,
			repeat,
			level_index: repeat - 1,
			completed: 8,
			failed: 0,
			median_ttft_ms: 100,
		}));
		return createResult({
			levels: createRange(2).map(index => createLevel(index, {kind: 'matrix'})),
			requests: createRange(16).map(sampleIndex =>
				createRequest(sampleIndex >> 3, sampleIndex, {ttft_s: 0.1 + getDelay_s(sampleIndex)}),
			),
			matrices: [{step: 0, core: [{...shape, ...summarizeRounds(rounds)}], core_round_data: rounds}],
		});
	},
	needle(getDelay_s) {
		const getTimings = sampleIndex => ({ttft_s: 0.5 + getDelay_s(sampleIndex), elapsed_s: 1 + getDelay_s(sampleIndex)});
		return createResult({
			long_context: createRange(8).map(sampleIndex => ({
				step: 0,
				target_context: 4096,
				status: 'PASS',
				...getTimings(sampleIndex),
			})),
		});
	},
	sweep(getDelay_s) {
		const shape = {case_idx: 1, n_prompts: 1, n_samples: 1, prompt_logprobs: 0, prompt_reuse: 'same_prompt'};
		const getTimings = sampleIndex => ({
			batch_wall_s: 0.5 + getDelay_s(sampleIndex),
			client_total_s: 0.5 + getDelay_s(sampleIndex),
		});
		const records = createRange(8).map(sampleIndex => ({
			kind: 'request',
			...shape,
			repeat: sampleIndex,
			ok: true,
			output_tokens: 9,
			...getTimings(sampleIndex),
		}));
		return createResult({
			sweeps: [{step: 0, api: 'openai', prompt_len: 100, gen_max_tokens: 9, records, ...summarizeSweep(records)}],
		});
	},
	'kv-transfer'(getDelay_s) {
		const raw = createRange(8).map(sampleIndex => ({
			input_tokens: 512,
			t_prefill_s: 1,
			t_transfer_s: 0.1 + getDelay_s(sampleIndex),
			ok: true,
		}));
		return createResult({
			kv_transfers: [{step: 0, src_port: 1, dst_port: 2, raw, summary: summarizeTransfers(raw, null)}],
		});
	},
	other: getDelay_s =>
		createResult({
			levels: [createLevel(0, {kind: 'other'})],
			requests: createRange(8).map(sampleIndex =>
				createRequest(0, sampleIndex, {ttft_s: 0.1 + getDelay_s(sampleIndex)}),
			),
		}),
};

test.each(Object.keys(resultFactories))('in a step of kind %s, one request in four that waits 3 s is worse', kind => {
	const healthy = resultFactories[kind](() => 0);
	const jittery = resultFactories[kind](sampleIndex => (sampleIndex % 2) / 1000);
	const hanging = resultFactories[kind](sampleIndex => (sampleIndex % 4 === 3 ? 3 : 0));
	expect(comparePair(healthy, jittery).verdict).toBe('same');
	expect(getWorseMetrics(comparePair(healthy, hanging))).toContainEqual(expect.stringMatching(/^worst/));
});

test('a capacity search that finds as many agents on a slower server is worse', () => {
	expect(getWorseMetrics(comparePair(createCapacityResult({}), createCapacityResult({slow: 4})))).toEqual(
		expect.arrayContaining(['cold TTFT', 'decode', 'whole turn']),
	);
});

test('agent counts estimated from timing are never reported as the same', () => {
	expect(
		comparePair(createCapacityResult({hit_source: 'timing'}), createCapacityResult({hit_source: 'timing'})).verdict,
	).toBe('inconclusive');
});

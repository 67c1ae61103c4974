import {describe, expect, test} from 'vitest';
import {ollama} from '../../source/engines/ollama.ts';
import {vllm} from '../../source/engines/vllm.ts';
import {getDeterministicFindings, getFindingCodes, runLoop, startTestServer} from '../helpers/loop.js';
import {createRecordBuilder} from '../helpers/records.js';
import {startTestSimulator} from '../helpers/simulator.js';

const step = {agents: [1, 4], turns: 8, first_turn_tokens: 1000, growth_tokens: 500, output_tokens: 32};
const speedSettings = {speed: 1, prefill_tok_s: 1e6, decode_tok_s: 1000};
const findByCode = (result, code) => result.findings.find(finding => finding.code === code);

async function runSimulatedLoop(settings, stepOverrides) {
	return runLoop(await startTestSimulator({...speedSettings, ...settings}), {step: {...step, ...stepOverrides}});
}

test.each([true, false])('a healthy run has no finding, with cached tokens in usage: %s', async report_cached => {
	const {result, status} = await runSimulatedLoop({report_cached}, {mode: ['warm', 'cold']});
	expect(getDeterministicFindings(result)).toEqual([]);
	expect(status).toBe(0);
});

test.each([true, false])(
	'agents that exceed the KV cache capacity cause thrashing, with cached tokens in usage: %s',
	async report_cached => {
		const {result, status} = await runSimulatedLoop({pool_tokens: 10_000, report_cached});
		// At turn 4, four agents of 2,500 + 32 tokens first exceed the capacity of 10,000.
		expect(result.loops[0].levels.map(level => level.overflow_turn)).toEqual([null, 4]);
		expect(findByCode(result, 'cache_thrash')).toMatchObject({
			severity: 'warning',
			message: expect.stringMatching(/^4 agents exceed the 10K-token KV cache/),
			advice: expect.stringMatching(/^Run 2 agents, or try --kv-cache-dtype fp8 \(check shows the drift\)/),
		});
		expect(getFindingCodes(result)).not.toContain('cache_off');
		expect(getFindingCodes(result)).not.toContain('pool_overflow');
		expect(status).toBe(0);
	},
);

test('thrashing is detected without a single-agent baseline', async () => {
	const {result} = await runSimulatedLoop({pool_tokens: 6000}, {agents: 4});
	expect(getFindingCodes(result)).toContain('cache_thrash');
});

test('an overflow is announced before the level runs', async () => {
	const server = await startTestSimulator({...speedSettings, pool_tokens: 10_000, decode_tok_s: 200});
	const {stdout} = await runLoop(server, {step: {...step, output_tokens: 16}});
	expect(stdout).toMatch(/4 agents should exceed the 10K-token KV cache at turn 4[\s\S]*4 warm: done/);
});

test.each([true, false])(
	'a disabled cache is distinguished from a thrashing one, with usage: %s',
	async report_cached => {
		const {result} = await runSimulatedLoop({prefix_caching: false, report_cached}, {turns: 3});
		expect(getDeterministicFindings(result)).toMatchObject([
			{code: 'cache_off', advice: expect.stringContaining('--enable-prefix-caching')},
		]);
	},
);

const unreportedCacheSettings = {report_cached: false, metrics: false, prefill_tok_s: 6000};
const shortLoop = {
	agents: 1,
	mode: ['warm', 'cold'],
	turns: 4,
	first_turn_tokens: 2000,
	growth_tokens: 100,
	output_tokens: 8,
};

test('a cache that works but is not reported gets an estimate from timing, and no warning', async () => {
	const {result} = await runSimulatedLoop(unreportedCacheSettings, shortLoop);
	const [warm] = result.loops[0].levels;
	expect(warm.prefix_cache_hit_rate).toBeNull();
	expect(warm.prefix_cache_hit_estimate).toBeGreaterThan(0.4);
	expect(getDeterministicFindings(result)).toMatchObject([{code: 'cache_unreported', severity: 'info'}]);
});

test('a cache that is off and not reported shows in the timing', async () => {
	const {result} = await runSimulatedLoop({...unreportedCacheSettings, prefix_caching: false}, shortLoop);
	expect(findByCode(result, 'cache_off').message).toContain('judging by latency');
});

test.each([true, false])('too few slots show as queueing, with metrics: %s', async metrics => {
	const {result} = await runSimulatedLoop(
		{slots: 2, metrics, decode_tok_s: 200},
		{agents: 6, turns: 3, output_tokens: 60},
	);
	expect(findByCode(result, 'queueing').advice).toContain('--max-num-seqs');
});

test('requests that exceed the KV cache capacity while decoding are preempted', async () => {
	const {result} = await runSimulatedLoop({pool_tokens: 2400}, {agents: 2, turns: 1, output_tokens: 400});
	expect(findByCode(result, 'preemptions').message).toMatch(/preempted running requests \d+ time/);
});

test("another client's requests are detected", async () => {
	const server = await startTestSimulator({...speedSettings, decode_tok_s: 300});
	const pendingRun = runLoop(server, {step: {...step, agents: 1}});
	const backgroundRequests = [];
	const backgroundTimer = setInterval(
		() => backgroundRequests.push(server.chat('word '.repeat(500), {max_tokens: 2})),
		30,
	);
	const {result} = await pendingRun.finally(() => clearInterval(backgroundTimer));
	await Promise.all(backgroundRequests);
	expect(getFindingCodes(result)).toContain('other_traffic');
});

test('turns over the context length are skipped and counted', async () => {
	const {result, status} = await runSimulatedLoop({window: 2100}, {agents: 2});
	expect(result.loops[0].levels[0]).toMatchObject({turns_requested: 16, turns_ok: 6, turns_over_window: 10});
	expect(findByCode(result, 'over_window').advice).toContain('--max-model-len');
	expect(status).toBe(0);
});

test('responses that stop early are reported, with their fraction of the target length', async () => {
	const server = await startTestServer({reply: call => call.stream({tokens: 10, reason: 'stop'})});
	const {result} = await runLoop(server, {step: {output_tokens: 100}});
	expect(findByCode(result, 'output_not_forced')).toMatchObject({
		severity: 'warning',
		message: expect.stringContaining('10%'),
	});
});

const gpu = {
	index: 0,
	name: 'GPU',
	utilization: 1,
	vram_used_mib: 1,
	vram_total_mib: 2,
	power_w: 200,
	power_limit_w: 200,
};

function createResultWithThrottle(throttle) {
	const builder = createRecordBuilder().level();
	for (let t_s = 1; t_s <= 4; t_s++) {
		builder.add({type: 'gpu_sample', sample: {t_s, gpus: [{...gpu, temperature_c: 91, throttle}]}});
	}
	return builder.turn(1, {prompt_tokens: 100, output_tokens: 50}).end().result();
}

test('thermal throttling is a warning, and power throttling is only info', () => {
	expect(createResultWithThrottle(['thermal']).findings).toMatchObject([
		{code: 'gpu_throttled', severity: 'warning', message: expect.stringContaining('91 °C')},
	]);
	expect(createResultWithThrottle(['power']).findings).toMatchObject([{code: 'gpu_throttled', severity: 'info'}]);
	expect(createResultWithThrottle([]).findings).toEqual([]);
});

test('tokens per joule are output over power', () => {
	// 50 tokens in 0.5 s at 200 W.
	expect(createResultWithThrottle([]).levels[0].tokens_per_joule).toBeCloseTo(0.5);
});

test('a continuously busy measurement thread is saturated; one busy second is not', () => {
	const getCodesForUtilization = (...utilizations) => {
		const builder = createRecordBuilder().level();
		for (const [t_s, utilization] of utilizations.entries()) {
			builder.add({type: 'client_sample', sample: {t_s, cpu_s: t_s, rss_mib: 90, utilization, delay_max_ms: 2}});
		}
		return getFindingCodes(builder.end().result());
	};
	expect(getCodesForUtilization(0.95, 0.9, 0.2)).toEqual(['client_saturated']);
	expect(getCodesForUtilization(0.95, 0.2, 0.2)).toEqual([]);
});

describe('an event loop delay', () => {
	/** Turn n is in flight from n - 0.9 s to n - 0.4 s. */
	function createResultWithPauses(pauses) {
		const builder = createRecordBuilder().level(2);
		for (let turn = 1; turn <= 5; turn++) {
			const [t_s, delay_max_ms] = pauses[turn] ?? [turn, 2];
			builder.add({type: 'client_sample', sample: {t_s, cpu_s: 0, rss_mib: 90, utilization: 0.1, delay_max_ms}});
			const request = {prompt_tokens: 1000, cached_tokens: 900, expected_cached_tokens: 900};
			builder.turn(turn, request, request);
		}
		return builder.end().result();
	}

	test('flags only the requests in flight', () => {
		const result = createResultWithPauses({3: [2.6, 400]});
		expect(result.findings).toMatchObject([{code: 'client_paused', severity: 'info', level: '2 warm'}]);
		expect(result.findings[0].message).toMatch(/400 ms at 0:02.* 2 of 10 requests/);
		expect(result.verdict).not.toContain('unreliable');
	});

	test('between requests is no finding', () => {
		expect(createResultWithPauses({3: [2.05, 400]}).findings).toEqual([]);
	});

	test('of seconds warns about its level, but not about the whole run', () => {
		const result = createResultWithPauses({4: [3.5, 2400]});
		expect(result.findings).toMatchObject([{code: 'client_paused', severity: 'warning', level: '2 warm'}]);
		expect(result.verdict).not.toContain('unreliable');
	});

	test('that recurs is saturation', () => {
		const result = createResultWithPauses({2: [1.5, 150], 3: [2.5, 120], 5: [4.5, 300]});
		expect(getFindingCodes(result)).toEqual(['client_saturated']);
		expect(result.claims).toContainEqual(expect.objectContaining({id: 'measurement', status: 'warning'}));
		expect(result.verdict).toMatch(/^turnscope's own measuring thread lag/);
	});
});

test('misses that follow failed turns are not reported as evictions', () => {
	const createTurn = (prompt_tokens, cached_tokens) => ({
		prompt_tokens,
		cached_tokens,
		expected_cached_tokens: cached_tokens,
	});
	const failure = {outcome: 'error', error: 'HTTP 503: busy'};
	const builder = createRecordBuilder({cached_reporting: 'always'});
	builder.level(1).turn(1, createTurn(1000, 0)).turn(2, createTurn(2000, 1000)).turn(3, createTurn(3000, 2000)).end();
	builder.level(2).turn(1, createTurn(1000, 0), createTurn(1000, 0)).turn(2, failure, failure);
	builder.turn(3, createTurn(3000, 1000), createTurn(3000, 1000)).end();
	expect(getFindingCodes(builder.result())).toEqual(['requests_failed']);
});

test('a level whose responses were mostly buffered has no decode rate', () => {
	const builder = createRecordBuilder().level();
	builder.turn(1, {buffered: true}).turn(2, {decode_tok_s: 24_000}).turn(3, {buffered: true}).end();
	const {loops, requests} = builder.result();
	expect(loops[0].levels[0].decode_tok_s_per_stream).toBeNull();
	expect(requests.map(request => request.decode_tok_s)).toEqual([null, null, null]);
});

test.each([
	['vLLM', vllm, [], true],
	['vLLM behind a proxy that rejects it', vllm, ['ignore_eos'], false],
	['Ollama', ollama, [], false],
])(
	'after a mid-stream error, omitting ignore_eos is advised only if it is sent: %s',
	(_, engine, dropped_fields, isAdvised) => {
		const failure = {outcome: 'error', error: 'boom', http_status: 200, target_output_tokens: 10};
		const builder = createRecordBuilder({dropped_fields})
			.add({type: 'learned', advice: engine.advice})
			.level()
			.turn(1, failure)
			.end();
		expect(findByCode(builder.result(), 'requests_failed').advice.includes('ignore_eos')).toBe(isAdvised);
	},
);

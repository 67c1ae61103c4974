import {expect, test} from 'vitest';
import {createRandom} from '../../source/base/random.ts';
import {generatePoissonArrivals} from '../../source/steps/matrix/arrivals.ts';
import {startTestServer} from '../helpers/loop.js';
import {sleepMilliseconds} from '../helpers/mock-server.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {getWarningCodes, interruptStep, runStep} from '../helpers/step.js';

const defaultCase = {name: 'a', input_tokens: 200, output_tokens: 8, num_prompts: 4};
const createMatrixStep = (cases, overrides) => ({
	kind: 'matrix',
	rounds: 1,
	cases: cases.map(item => ({...defaultCase, ...item})),
	...overrides,
});

test('each case runs at its size and concurrency, and no prompt hits the cache', async () => {
	let pendingCalls = [];
	const mock = await startTestServer({
		cache: true,
		blockSize: 16,
		// Responses for the second case are released only in batches of three.
		reply(call) {
			if (call.maxTokens === 8) return call.stream();
			if (pendingCalls.push(call) < 3) return;
			for (const pendingCall of pendingCalls) pendingCall.stream();
			pendingCalls = [];
		},
	});
	const secondCase = {name: 'b', input_tokens: 3000, output_tokens: 12, concurrency: 3, num_prompts: 6};
	const {status, result} = await runStep(mock, createMatrixStep([{}, secondCase], {rounds: 3}));
	expect(status).toBe(0);
	expect(mock.measured).toHaveLength(30);
	for (const {promptTokens, maxTokens, cachedTokens} of mock.measured) {
		const target = maxTokens === 8 ? 200 : 3000;
		expect(Math.abs(promptTokens - target)).toBeLessThanOrEqual(Math.max(8, target / 100));
		expect(cachedTokens).toBe(0);
	}
	expect(new Set(mock.measured.map(call => call.body.messages[0].content)).size).toBe(30);

	const [{core, core_round_data: rounds}] = result.matrices;
	expect(core).toMatchObject([
		{case: 'a', concurrency: 1, rounds: 3, failed: 0},
		{case: 'b', concurrency: 3, rounds: 3, failed: 0},
	]);
	const [min, median, max] = rounds
		.filter(round => round.case === 'b')
		.map(round => 72 / round.duration)
		.sort((a, b) => a - b);
	expect(core[1].output_throughput).toEqual({min, median, max});
	expect(result.verdict).toMatch(/Output peaks at/);
});

test("a round's metrics cover only its successful requests", async () => {
	const mock = await startTestServer({
		reply: call =>
			call.index === 1 ? call.json(503, {error: 'busy'}) : call.stream({ttft_ms: call.index * 20, gap_ms: 10}),
	});
	const {status, result} = await runStep(mock, createMatrixStep([{}], {slo: {e2e_s: 600}}));
	expect(status).toBe(1);
	const successfulRequests = result.requests.filter(request => request.outcome === 'ok');
	const sortMetricValues = getMetric => successfulRequests.map(getMetric).sort((a, b) => a - b);
	const computeP95_ms = ([, second, third]) => (second + 0.9 * (third - second)) * 1000;
	const [round] = result.matrices[0].core_round_data;
	expect(round).toMatchObject({completed: 3, failed: 1, total_output_tokens: 24, p95_schedule_delay_ms: null});
	expect(round.median_ttft_ms).toBeCloseTo(sortMetricValues(request => request.ttft_s)[1] * 1000);
	expect(round.p95_e2el_ms).toBeCloseTo(computeP95_ms(sortMetricValues(request => request.e2e_s)));
	expect(round.p95_tpot_ms).toBeCloseTo(
		computeP95_ms(sortMetricValues(request => (request.e2e_s - request.ttft_s) / 7)),
	);
	expect(round.request_goodput).toBeCloseTo(3 / round.duration);
});

test('with a rate, requests go out whether or not earlier ones have ended', async () => {
	const pendingCalls = [];
	const mock = await startTestServer({
		reply: call => pendingCalls.push(call) === 10 && pendingCalls.map(pendingCall => pendingCall.stream()),
	});
	const {result} = await runStep(mock, createMatrixStep([{rate: 50, num_prompts: 10}]));
	const dueTimes_s = result.requests.map(request => request.sent_s - request.schedule_delay_s);
	expect(Math.max(...dueTimes_s) - Math.min(...dueTimes_s)).toBeCloseTo(9 / 50, 3);
	expect(result.matrices[0].core[0]).toMatchObject({concurrency: null, rate: 50, rounds: 1});
});

test('the delay behind schedule counts in the latency and the goodput, apart from TTFT', async () => {
	const mock = await startTestServer({reply: call => call.stream({ttft_ms: 250, gap_ms: 2})});
	const {result} = await runStep(
		mock,
		createMatrixStep([{rate: 100, concurrency: 1, num_prompts: 6}], {slo: {e2e_s: 1.1}}),
	);
	const [round] = result.matrices[0].core_round_data;
	expect(round.p95_schedule_delay_ms).toBeGreaterThan(1100);
	expect(round.p95_e2el_ms - round.p95_schedule_delay_ms).toBeCloseTo(250 + 7 * 2, 0);
	expect(round.median_ttft_ms).toBeCloseTo(250, 0);
	expect(round.request_goodput * round.duration).toBeCloseTo(4);
	expect(getWarningCodes(result)).toEqual(['behind_schedule']);
});

test('arrivals have exponential gaps with the mean of the rate', () => {
	const times = generatePoissonArrivals(20_001, 4, createRandom(1));
	const gaps = times.slice(1).map((time, index) => time - times[index]);
	expect(times.at(-1)).toBeCloseTo(5000);
	expect(gaps.filter(gap => gap > 0.25).length / gaps.length).toBeCloseTo(Math.exp(-1), 1);
	expect(gaps.filter(gap => gap > 0.75).length / gaps.length).toBeCloseTo(Math.exp(-3), 2);
	expect(generatePoissonArrivals(1, 4, createRandom(1))).toEqual([0]);
});

test('no metrics are scraped between the requests of a round, and cases over the context length are counted', async () => {
	const server = await startTestSimulator({report_cached: false, window: 4096, speed: 5});
	const {result} = await runStep(server, createMatrixStep([{num_prompts: 200}, {name: 'big', input_tokens: 5000}]));
	expect(result.telemetry.server.length).toBeLessThan(100);
	expect(result.levels).toMatchObject([
		{status: 'ok', hit_rate: 0, hit_source: 'metrics'},
		{status: 'skipped', requests_over_window: 4},
	]);
	expect(result.matrices[0].core[1]).toMatchObject({over_window: true, rounds: 0});
	expect(getWarningCodes(result)).toEqual(['over_window']);
});

test.each(['SIGINT', 'SIGKILL'])('%s in a round keeps its requests, but not in the medians', async signal => {
	const mock = await startTestServer({reply: call => (call.index < 6 ? call.stream() : sleepMilliseconds(0))});
	const result = await interruptStep(mock, createMatrixStep([{}], {rounds: 2}), {signal, records: 6});
	const [{core, core_round_data: rounds}] = result.matrices;
	expect(rounds).toMatchObject([{completed: 4}, {completed: 2, output_throughput: null}]);
	expect(rounds[1].median_ttft_ms).toBeGreaterThan(0);
	expect(core[0]).toMatchObject({rounds: 1, median_ttft_ms: {max: rounds[0].median_ttft_ms}});
});

test('two cases with the same name are rejected', async () => {
	const {status, stderr} = await runStep(await startTestServer(), createMatrixStep([{}, {}]));
	expect([status, stderr]).toEqual([2, expect.stringContaining('a name of its own')]);
});

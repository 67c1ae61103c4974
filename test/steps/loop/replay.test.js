import {expect, test} from 'vitest';
import {runCli} from '../../helpers/cli.js';
import {runLoop, startTestServer} from '../../helpers/loop.js';
import {startTestSimulator} from '../../helpers/simulator.js';

const createTraceRequest = (context_tokens, extraFields) => ({context_tokens, output_tokens: 8, ...extraFields});
const replayTrace = (server, trace, step) =>
	runLoop(server, {steps: [{kind: 'loop', agents: 1, mode: 'warm', trace, ...step}]});

function expectOnTarget(requests) {
	for (const {prompt_tokens, target_prompt_tokens: target, cached_tokens, expected_cached_tokens} of requests) {
		expect(Math.abs(prompt_tokens - target)).toBeLessThanOrEqual(Math.max(8, target / 100));
		expect(Math.abs(cached_tokens - expected_cached_tokens)).toBeLessThanOrEqual(Math.max(32, target / 100));
	}
}

test('the typical session is replayed at its recorded sizes, each thread on its own prefix', async () => {
	const server = await startTestSimulator({window: 131_072, pool_tokens: 1_000_000, speed: 2000});
	const {stdout} = await runCli(['run', 'typical', '--agents', '1', '--url', server.url, '--json']);
	const {requests, loops} = JSON.parse(stdout);
	expect(requests).toHaveLength(35);
	expectOnTarget(requests);
	expect(requests.map(requestRecord => requestRecord.output_tokens)).toEqual(
		requests.map(requestRecord => requestRecord.target_output_tokens),
	);
	expect(loops[0].levels[0].per_turn[8]).toMatchObject({turn: 9, target_context: 974, prefix_cache_hit_rate: 0});
});

test('a context that drops is sent small, and its misses are expected', async () => {
	const server = await startTestSimulator({window: 65_536, pool_tokens: 200_000, speed: 1});
	const {result} = await replayTrace(server, [
		createTraceRequest(63_000),
		createTraceRequest(1000, {prefix_tokens: 0}),
		createTraceRequest(1500),
	]);
	expectOnTarget(result.requests);
	expect(result.requests[1].cached_tokens).toBeLessThanOrEqual(32);
	expect(result.findings).toEqual([]);
});

test('prompts that branch off an earlier one share just the stated prefix', async () => {
	const server = await startTestSimulator({speed: 200});
	const trace = [
		createTraceRequest(6000),
		createTraceRequest(4000, {thread: 1, after: 1, parent: 1, prefix_tokens: 2048}),
		createTraceRequest(5000, {thread: 2, after: 2, parent: 2, prefix_tokens: 3072}),
		createTraceRequest(3000, {thread: 3, after: 3, parent: 3, prefix_tokens: 1024}),
	];
	const {result} = await replayTrace(server, trace);
	expectOnTarget(result.requests);
	for (const [index, prefix] of [0, 2048, 3072, 1024].entries()) {
		expect(Math.abs(result.requests[index].cached_tokens - prefix)).toBeLessThanOrEqual(32);
	}
});

test('open-loop requests are sent at their times relative to the first, without waiting for each other', async () => {
	// The server responds only once both requests are open.
	const server = await startTestServer({
		reply: () => server.measured.length === 2 && server.measured.map(call => call.stream()),
	});
	const {result} = await replayTrace(server, [
		createTraceRequest(100, {at_s: 1_790_000_000}),
		createTraceRequest(200, {at_s: 1_790_000_001}),
	]);
	const [firstDue_s, secondDue_s] = result.requests
		.toSorted((a, b) => a.turn - b.turn)
		.map(requestRecord => requestRecord.sent_s - requestRecord.schedule_delay_s);
	expect(secondDue_s - firstDue_s).toBeCloseTo(1, 3);
});

test('speed shortens pauses, and max_pause_s caps them', async () => {
	const server = await startTestServer();
	await replayTrace(
		server,
		[createTraceRequest(100), createTraceRequest(200, {pause_s: 3}), createTraceRequest(300, {pause_s: 9000})],
		{
			speed: 10,
			max_pause_s: 0.5,
		},
	);
	const pauses = [1, 2].map(index => server.measured[index].received_ms - server.measured[index - 1].last_ms);
	expect(pauses.map(Math.round)).toEqual([300, 500]);
});

test('agents share the stated prefix, and nothing more', async () => {
	const server = await startTestSimulator({speed: 200, slots: 1});
	const {result} = await runLoop(server, {step: {agents: 3, turns: 1, first_turn_tokens: 3000, shared_tokens: 2000}});
	const cachedTokens = result.requests.map(requestRecord => requestRecord.cached_tokens).sort((a, b) => a - b);
	expect(cachedTokens[0]).toBe(0);
	for (const tokens of cachedTokens.slice(1)) expect(Math.abs(tokens - 2000)).toBeLessThanOrEqual(24);
});

test('an override of the output size applies to recorded requests, and one of the growth is rejected', async () => {
	const server = await startTestServer();
	const steps = [{kind: 'loop', agents: 1, mode: 'warm', trace: [createTraceRequest(100), createTraceRequest(200)]}];
	const {result} = await runLoop(server, {steps, args: ['--set', 'output_tokens=5']});
	expect(result.requests.map(requestRecord => requestRecord.output_tokens)).toEqual([5, 5]);
	expect((await runLoop(server, {steps, args: ['--set', 'growth_tokens=5']})).status).toBe(2);
});

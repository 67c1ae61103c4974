import {expect, test} from 'vitest';
import {createProgressFormatter} from '../../source/report/progress.ts';
import {createEmptyResult} from '../../source/results/empty.ts';
import {runCli, startCli} from '../helpers/cli.js';
import {respondWithFixture} from '../helpers/engines.js';
import {getFindingCodes, runLoop, startTestServer} from '../helpers/loop.js';
import {createRecordBuilder} from '../helpers/records.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {waitUntil} from '../helpers/virtual-clock.js';
import {buildMetricsPage, startServerWithMetrics} from '../helpers/workers.js';

const buildMetricsText = (queriedTokens, cachedTokens) =>
	`vllm:prefix_cache_queries_total ${queriedTokens}\nvllm:prefix_cache_hits_total ${cachedTokens}\nvllm:num_requests_running 1\n`;

test('it sends no load, and survives a server restart with new counters', async () => {
	const startServerWithSamples = (samples, port) => {
		const handleMetrics = call =>
			call.text(200, buildMetricsText(...(samples.length > 1 ? samples.shift() : samples[0])));
		return startTestServer({port, entry: {owned_by: 'vllm'}, routes: {'/metrics': handleMetrics}});
	};
	const countScrapes = server => server.calls.filter(call => call.path === '/metrics').length;
	const firstServer = await startServerWithSamples([
		[90_000, 0],
		[91_000, 900],
	]);
	const watchCommand = startCli(['watch', '--url', firstServer.url, '--json']);
	await waitUntil(() => countScrapes(firstServer) > 2);
	await firstServer.close();
	const secondServer = await startServerWithSamples(
		[
			[500, 0],
			[3500, 300],
		],
		firstServer.port,
	);
	await waitUntil(() => countScrapes(secondServer) > 2);
	watchCommand.signal('SIGTERM');

	const result = JSON.parse((await watchCommand.done).stdout);
	expect(result.watch.prefix_cache_hit_rate).toBe((900 + 300) / (1000 + 3000));
	expect(result.watch.events.map(({code}) => code)).toEqual(['server_restarted']);
	expect(result.telemetry.server.length).toBeGreaterThan(3);
	expect([...firstServer.calls, ...secondServer.calls].filter(call => call.request.method !== 'GET')).toEqual([]);
});

test('without metrics, each panel says why it is empty', async () => {
	const server = await startTestServer({entry: {owned_by: 'sglang'}});
	const {stdout, status} = await runCli(['watch', '--url', server.url, '--duration', '0.2', '--json']);
	const {watch} = JSON.parse(stdout);
	expect(Object.values(watch.unavailable)).toEqual(Array(4).fill(expect.stringContaining('--enable-metrics')));
	expect(watch.prefix_cache_hit_rate).toBeNull();
	expect(status).toBe(0);
});

test('a server without metrics has an outage while its list of models does not answer', async () => {
	const firstServer = await startTestServer();
	const watchCommand = startCli(['watch', '--url', firstServer.url, '--plain', '--out', 'watch.json']);
	await waitUntil(() => watchCommand.output.stdout.includes('--metrics-url'));
	await firstServer.close();
	await waitUntil(() => watchCommand.output.stdout.includes('OUTAGE since'));
	await startTestServer({port: firstServer.port});
	await waitUntil(() => watchCommand.output.stdout.includes('Over: outage'));
	watchCommand.signal('SIGTERM');
	expect((await watchCommand.done).stdout).toMatch(/^✘ Outage from \S+ to \S+: The server was unreachable\.$/m);
});

test.each([
	[0.01, 0.5],
	[0.9, null],
])('lookups that exceed the prompt tokens at a KV cache usage of %d give a hit rate of %s', (kv_usage, rate) => {
	const builder = createRecordBuilder({}, []);
	const sample = {waiting: 1, kv_usage, queried_tokens_total: 0, hit_tokens_total: 0, prompt_tokens_total: 0};
	builder
		.sample(sample)
		.sample({...sample, queried_tokens_total: 2000, hit_tokens_total: 1000, prompt_tokens_total: 1000});
	expect(builder.result().watch.prefix_cache_hit_rate).toBe(rate);
});

/** Each sample is `[queried tokens, cached tokens, prompt tokens]`. */
function aggregateWatch(samples) {
	const builder = createRecordBuilder({}, []);
	for (const [queried_tokens_total, hit_tokens_total, prompt_tokens_total] of samples)
		builder.sample({queried_tokens_total, hit_tokens_total, prompt_tokens_total});
	return builder.result().watch;
}

test('a prompt that is looked up in one sample and counted in the next is not a miss', () => {
	const watch = aggregateWatch([
		[0, 0, 0],
		[1000, 900, 0],
		[1000, 900, 1000],
	]);
	expect(watch.prefix_cache_hit_rate).toBe(0.9);
	expect(watch.intervals.map(interval => interval.prefix_cache_hit_rate)).toEqual([0.9, null]);
});

test('a server that takes prompts and never looks one up gets no hits', () => {
	const watch = aggregateWatch([
		[0, 0, 0],
		[0, 0, 1000],
	]);
	expect(watch.prefix_cache_hit_rate).toBe(0);
});

test.each([
	['with new counters', {requests: 0}],
	['whose counters go on', {requests: 500}],
])('it follows a server that is replaced by another model %s, and marks the change', async (_, counters) => {
	let serverState = {model: 'old', pool: 4096, window: 2048, requests: 100};
	const handleModels = call =>
		call.json(200, {data: [{id: serverState.model, owned_by: 'vllm', max_model_len: serverState.window}]});
	const handleMetrics = call =>
		call.text(
			200,
			buildMetricsPage({
				...serverState,
				requests: serverState.model === 'old' ? serverState.requests++ : serverState.requests,
			}),
		);
	const server = await startServerWithMetrics(handleMetrics, {routes: {'/v1/models': handleModels}});
	const watchCommand = startCli(['watch', '--url', server.url, '--plain', '--out', 'watch.json']);
	await waitUntil(() => watchCommand.output.stdout.includes('old · vLLM'));
	serverState = {model: 'new', pool: 65_536, window: 32_768, ...counters};
	await waitUntil(() => watchCommand.output.stdout.includes('new · vLLM'));
	watchCommand.signal('SIGTERM');
	const {cwd, stdout} = await watchCommand.done;
	expect(stdout).toMatch(
		/SWAP at \d\d:\d\d:\d\d: The server was replaced: model old → new, context length 2,048 → 32,768/,
	);

	const result = JSON.parse((await runCli(['show', 'watch.json', '--json'], {cwd})).stdout);
	expect(result).toMatchObject({label: 'new', server: {model: 'new', window: 32_768, pool_tokens: 65_536}});
	expect(result.watch).toMatchObject({requests: 0, prefix_cache_hit_rate: null});
	expect(result.watch.changes).toMatchObject([
		{from: {model: 'old', pool_tokens: 4096}, to: {model: 'new'}, before: {prefix_cache_hit_rate: 0.5}},
	]);
	expect(getFindingCodes(result)).toEqual(['server_changed']);
});

test('it follows a swap to an engine without metrics, and keeps no state of the old one', async () => {
	const firstServer = await startServerWithMetrics(call => call.text(200, buildMetricsPage({requests: 5})));
	const watchCommand = startCli(['watch', '--url', firstServer.url, '--plain', '--out', 'watch.json']);
	await waitUntil(() => watchCommand.output.stdout.includes('vLLM'));
	await firstServer.close();
	await startTestServer({port: firstServer.port, entry: {owned_by: 'sglang'}});
	await waitUntil(() => watchCommand.output.stdout.includes('--enable-metrics'));
	watchCommand.signal('SIGTERM');
	const {cwd} = await watchCommand.done;
	const result = JSON.parse((await runCli(['show', 'watch.json', '--json'], {cwd})).stdout);
	expect(result.server).toMatchObject({engine: 'sglang', pool_tokens: null, block_size: null, metrics: false});
	expect(result.software).not.toHaveProperty('vllm');
	expect(result.watch).toMatchObject({unreachable_since_s: null, intervals: []});
	expect(result.watch.former_intervals.length).toBeGreaterThan(0);
});

test('the list of restarts is bounded, and the rest are counted', () => {
	const builder = createRecordBuilder({}, []);
	for (let sampleIndex = 0; sampleIndex <= 3000; sampleIndex++)
		builder.sample({prompt_tokens_total: 1 - (sampleIndex % 2)});
	const {restarts_s, restarts_left_out} = builder.result().telemetry;
	expect([restarts_s.length, restarts_s[0], restarts_s.at(-1), restarts_left_out]).toEqual([1000, 2, 3000, 500]);
});

test('plain output defers a finding until its level ends, and prints two findings that share a code', () => {
	const createFinding = (level, message) => ({
		code: 'queueing',
		severity: 'warning',
		step: 0,
		level,
		message,
		advice: '',
	});
	const [level] = createRecordBuilder().level().turn(1, {prompt_tokens: 10}).end().result().levels;
	const getNewLines = createProgressFormatter();
	const getWarningLines = (findings, levels) =>
		getNewLines({result: {...createEmptyResult(), findings, levels}, live: null}).filter(line =>
			line.includes('warning'),
		);
	expect(getWarningLines([createFinding('1 warm', 'Early.')], [{...level, status: 'running'}])).toEqual([]);
	const finalFindings = [createFinding('1 warm', 'Final.'), createFinding('2 warm', 'Another.')];
	expect(getWarningLines(finalFindings, [level, {...level, name: '2 warm'}])).toEqual([
		expect.stringContaining('Final.'),
		expect.stringContaining('Another.'),
	]);
});

test('where models are loaded on request, it follows the one that is loaded', async () => {
	let loadedModel = 'first';
	const createModelEntry = id => ({id, status: {value: id === loadedModel ? 'loaded' : 'unloaded'}});
	const handleModels = call => call.json(200, {data: [createModelEntry('first'), createModelEntry('second')]});
	const handleMetrics = call => call.text(200, buildMetricsPage({requests: 1, model: loadedModel}));
	const server = await startServerWithMetrics(handleMetrics, {routes: {'/v1/models': handleModels}});
	const watchCommand = startCli(['watch', '--url', server.url, '--plain']);
	await waitUntil(() => watchCommand.output.stdout.includes('first'));
	loadedModel = 'second';
	await waitUntil(() => watchCommand.output.stdout.includes('replaced: model first → second'));
	watchCommand.signal('SIGTERM');
	await watchCommand.done;
	expect(server.calls.filter(call => call.request.method !== 'GET')).toEqual([]);
});

test.each([
	['is met', 'window=2048', 0, /Requirement met: a context length of at least 2,048 tokens/],
	['is missed', 'window=64K', 1, /ALERT since \d\d:\d\d:\d\d: The context length is 2,048 tokens\. Required: /],
	['has no metric', 'decode_tok_s=20', 1, /NOT MEASURED since .* have no decode time/],
	['has no traffic', 'hit_rate=60%', 1, /No traffic to judge by: cache hits at least 60%/],
])('a requirement that %s shows in the output and the exit status', async (_, requirement, exitStatus, line) => {
	const entry = {owned_by: 'vllm', max_model_len: 2048};
	const server = await startServerWithMetrics(call => call.text(200, buildMetricsPage({requests: 5, start: 1})), {
		entry,
	});
	const {stdout, status} = await runCli(['watch', '--url', server.url, '--duration', '7', '--require', requirement]);
	expect(stdout).toMatch(line);
	expect(status).toBe(exitStatus);
});

test("vLLM's histograms, as recorded, give the bucket of the median and the times of the phases", async () => {
	const handleScrape = (call, index) => respondWithFixture(`vllm/metrics-${index === 0 ? 'before' : 'after'}`)(call);
	const server = await startServerWithMetrics(handleScrape);
	const {stdout} = await runCli(['watch', '--url', server.url, '--duration', '0.1', '--json']);
	expect(JSON.parse(stdout).watch.periods.overall).toMatchObject({
		ttft_p50: {above_s: 0.005, up_to_s: 0.01},
		time_split: {requests: 2, prefill_s: expect.closeTo(0.0075, 4), decode_s: expect.closeTo(0.0239, 4)},
	});
});

test("the simulator's histograms hold its TTFT, which its queue and its prefill add up to", async () => {
	const server = await startTestSimulator();
	const watchCommand = startCli(['watch', '--url', server.url, '--plain', '--out', 'watch.json']);
	await waitUntil(() => watchCommand.output.stdout.includes('SIMULATED'));
	await runLoop(server, {step: {turns: 2}});
	const outputOffset = watchCommand.output.stdout.length;
	await waitUntil(() => watchCommand.output.stdout.slice(outputOffset).includes('0 running'));
	watchCommand.signal('SIGTERM');
	const {cwd} = await watchCommand.done;
	const {watch} = JSON.parse((await runCli(['show', 'watch.json', '--json'], {cwd})).stdout);
	const {requests, ttft_mean_s, ttft_p50, time_split} = watch.periods.overall;
	expect(time_split.requests).toBe(requests);
	expect((time_split.queue_s + time_split.prefill_s) / requests).toBeCloseTo(ttft_mean_s, 4);
	expect(ttft_p50.up_to_s).toBeGreaterThan(ttft_p50.above_s);
});

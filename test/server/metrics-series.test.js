import * as fc from 'fast-check';
import {expect, test} from 'vitest';
import {emptyServerMetrics} from '../../source/schema/empty.ts';
import {MixedWorkerDetector} from '../../source/server/mixed-worker-detector.ts';
import {runCli} from '../helpers/cli.js';
import {getFindingCodes, runLoop} from '../helpers/loop.js';
import {buildMetricsPage, startServerWithMetrics} from '../helpers/workers.js';

const runWatch = async (server, duration = '0.2') =>
	JSON.parse((await runCli(['watch', '--url', server.url, '--duration', duration, '--json'])).stdout);

const routeRoundRobin = workers => (call, index) => call.text(200, buildMetricsPage(workers[index % workers.length]));

function routeByConnection(workers) {
	const sockets = [];
	return call => {
		if (!sockets.includes(call.request.socket)) sockets.push(call.request.socket);
		call.text(200, buildMetricsPage(workers[sockets.indexOf(call.request.socket) % workers.length]));
	};
}

test.each([
	['two with different counters', routeRoundRobin([{requests: 3}, {requests: 54}])],
	['five with different counters', routeRoundRobin([1, 2, 3, 4, 5].map(requests => ({requests})))],
	['two idle ones that state their start', routeRoundRobin([100, 101].map(start => ({requests: 0, start})))],
	['one for each connection', routeByConnection([{requests: 3}, {requests: 54}])],
])('watch reports no metrics from load-balanced workers: %s', async (_, handleScrape) => {
	const result = await runWatch(await startServerWithMetrics(handleScrape));
	expect(result.server).toMatchObject({metrics_mixed: true, pool_tokens: null});
	expect(result.watch).toMatchObject({requests: null, prefix_cache_hit_rate: null, intervals: []});
	expect(result.telemetry).toMatchObject({server: [], restarts_s: []});
	expect(result.findings).toMatchObject([
		{code: 'metrics_mixed', severity: 'info', advice: expect.stringContaining('--metrics-url')},
	]);
});

test('a run behind workers with identical idle metrics reports no other traffic or restart, and none of their metrics', async () => {
	const workers = [{requests: 0}, {requests: 0}];
	const server = await startServerWithMetrics(routeRoundRobin(workers), {
		reply(call) {
			workers[0].requests += 7;
			return call.stream();
		},
	});
	const {result} = await runLoop(server, {step: {agents: 1, turns: 4}});
	expect(result.server).toMatchObject({metrics_mixed: true, pool_tokens: null});
	expect(result.levels[0]).toMatchObject({hit_rate: null, other_traffic: false, requests_ok: 4});
	expect(result.telemetry).toMatchObject({server: [], restarts_s: []});
	expect(getFindingCodes(result)).toContain('metrics_mixed');
});

test('metrics that fail at first are read later, with no advice in between', async () => {
	const handleScrape = (call, index) =>
		index < 5 ? call.text(503, 'busy') : call.text(200, buildMetricsPage({requests: index}));
	const server = await startServerWithMetrics(handleScrape);
	const {stdout, cwd} = await runCli(['watch', '--url', server.url, '--plain', '--duration', '3', '--out', 'w.json']);
	expect(stdout).not.toContain('--disable-log-stats');
	const result = JSON.parse((await runCli(['show', 'w.json', '--json'], {cwd})).stdout);
	expect(result.server).toMatchObject({metrics: true, pool_tokens: 4096});
	expect(result.watch.prefix_cache_hit_rate).toBe(0.5);
});

test('a run reads metrics that failed while it connected', async () => {
	const server = await startServerWithMetrics((call, index) =>
		index < 4 ? call.text(502, '') : call.text(200, buildMetricsPage({requests: 0})),
	);
	const {result} = await runLoop(server, {step: {agents: 1, turns: 2}});
	expect(result.telemetry.server[0].t_s).toBeLessThan(result.requests[0].sent_s);
});

test('a server that returns 404 for metrics is scraped once', async () => {
	const server = await startServerWithMetrics(call => call.text(404, ''));
	await runWatch(server, '2.2');
	expect(server.scrapes.count).toBe(1);
});

/** Adds samples of `[tokens, afterOutage]` to a new series. */
function buildSeries(samples) {
	const series = new MixedWorkerDetector();
	for (const [t_s, [prompt_tokens_total, afterOutage = false]] of samples.entries()) {
		series.add({sample: {...emptyServerMetrics, asked_s: t_s, t_s, prompt_tokens_total}, created: null}, afterOutage);
	}
	return series;
}

const repeatSample = (tokens, sampleCount) => Array(sampleCount).fill([tokens]);

test('a server that restarts, however often and with whatever traffic, is one series', async () => {
	const processCounters = fc.array(fc.nat(10_000), {minLength: 1, maxLength: 40});
	await fc.assert(
		fc.property(fc.array(processCounters, {maxLength: 8}), processLifetimes => {
			const samples = processLifetimes.flatMap(counts =>
				counts.toSorted((a, b) => a - b).map((tokens, index) => [tokens, index === 0]),
			);
			expect(buildSeries(samples).mixedSince_s).toBeNull();
		}),
		{seed: 1},
	);
});

test('a sticky load balancer is detected when the counters decrease a second time', () => {
	const samples = [9000, 2000, 9500, 2100].flatMap(tokens => repeatSample(tokens, 30));
	expect(buildSeries(samples).mixedSince_s).toBe(30);
});

test('when one worker remains after a rolling update, its samples count again', () => {
	const mixedSamples = [[9000], [10], [9000], [10]];
	expect(buildSeries([...mixedSamples, ...repeatSample(10, 100)]).mixedSince_s).not.toBeNull();
	expect(buildSeries([...mixedSamples, ...repeatSample(10, 120)]).mixedSince_s).toBeNull();
});

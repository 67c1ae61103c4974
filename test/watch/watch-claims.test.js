import {describe, expect, test} from 'vitest';
import {formatSummaryReport} from '../../source/report/summary.ts';
import {computeResultVerdict} from '../../source/results/verdict.ts';
import {runCli, startCli} from '../helpers/cli.js';
import {respondWithFixture} from '../helpers/engines.js';
import {startTestServer} from '../helpers/loop.js';
import {waitUntil} from '../helpers/virtual-clock.js';
import {createWatchFixture} from '../helpers/watched-server.js';
import {buildMetricsPage, startServerWithMetrics} from '../helpers/workers.js';

const findClaim = ({claims}, id) => claims.find(claim => claim.id === id);
const listUnpassedClaims = ({claims}) =>
	claims.filter(({status}) => status !== 'pass').map(({id, status}) => `${id} ${status}`);
const listEventCodes = ({watch}) => watch.events.map(({code}) => code);
const formatReport = result => formatSummaryReport(result, {columns: 160, color: false});
const idle = {requests: 0, running: 0};

describe('the verdict', () => {
	test('passes only with evidence for every claim', () => {
		const result = createWatchFixture().serve(120).result();
		expect(result.claims.map(({id}) => id).join(' ')).toBe('server requests latency cache outputs usage measurement');
		expect(computeResultVerdict(result)).toMatchObject({
			status: 'pass',
			headline: expect.stringMatching(/^The server stayed up for 2 min: 120 requests got 90% cache hits/),
			details: [],
		});
	});

	test('is unknown for an idle server, with one sentence for all claims about traffic', () => {
		expect(computeResultVerdict(createWatchFixture().serve(60, idle).result())).toMatchObject({
			status: 'unknown',
			details: ['No request finished during the watch.'],
		});
	});

	test('covers the last five minutes while the watch runs, and the entire watch at its end', () => {
		const server = createWatchFixture().serve(60).serve(60, {waiting: 6}).serve(400);
		expect(computeResultVerdict(server.snapshot().result)).toMatchObject({
			status: 'pass',
			headline: expect.stringContaining('the last 5 min'),
		});
		expect(listUnpassedClaims(server.result())).toEqual(['latency warning']);
	});

	test('leads with an active event, even if one that has ended is more severe', () => {
		const server = createWatchFixture().serve(30).serve(5, {failed: 1}).serve(60).serve(40, {requests: 0});
		expect(computeResultVerdict(server.snapshot().result).headline).toMatch(/^Stall since/);
	});

	test('is not passed by two hours without scrapes, and neither is a requirement', () => {
		const result = createWatchFixture({requirements: {ttft_s: 1}})
			.serve(60)
			.sleep(7200)
			.serve(60)
			.result();
		expect(listUnpassedClaims(result)).toEqual(['requirement fail', 'server unknown', 'measurement warning']);
		expect(result.watch.periods.now.coverage).toBe(1);
		expect(result.watch.periods.overall.coverage).toBeCloseTo(116 / 7320);
		expect(formatReport(result)).toMatch(/watched .*\nnow +30 +100% .*\n.*\noverall +115 +1\.6% /);
	});
});

describe('requests', () => {
	test('the error rate is read from the HTTP counters of inference requests only', async () => {
		const formatSeries = (handler, method, status, count) =>
			`http_requests_total{handler="${handler}",method="${method}",status="${status}"} ${count}\n`;
		const buildPage = isLater =>
			`${buildMetricsPage({requests: isLater ? 25 : 5, start: 1})}\n` +
			formatSeries('/v1/chat/completions', 'POST', '2xx', isLater ? 25 : 5) +
			(isLater ? formatSeries('/v1/chat/completions', 'POST', '4xx', 60) : '') +
			formatSeries('/tokenize', 'POST', '4xx', isLater ? 9 : 0) +
			formatSeries('/v1/models', 'GET', '2xx', isLater ? 9 : 0);
		const server = await startServerWithMetrics((call, index) => call.text(200, buildPage(index > 20)));
		const {stdout, status} = await runCli(['watch', '--url', server.url, '--duration', '30', '--json']);
		expect(findClaim(JSON.parse(stdout), 'requests')).toMatchObject({
			status: 'warning',
			observed: 60,
			total: 80,
			detail: expect.stringContaining('60 of 80 requests (75%) got HTTP 4xx, most recently at'),
		});
		expect(status).toBe(0);
	});

	test('a server error fails the claim after its event has ended', () => {
		const result = createWatchFixture().serve(30).serve(5, {failed: 0.2}).serve(64).result();
		expect(result.watch.events).toMatchObject([{code: 'requests_failed', began_s: 30, ended_s: 35}]);
		expect(findClaim(result, 'requests')).toMatchObject({status: 'fail', observed: 1, total: 101});
	});

	test('llama.cpp counts no rejections, so the claim is unknown', async () => {
		const handleScrape = call => respondWithFixture('llama.cpp/metrics-after')(call);
		const server = await startTestServer({entry: {owned_by: 'llamacpp'}, routes: {'/metrics': handleScrape}});
		const {stdout} = await runCli(['watch', '--url', server.url, '--duration', '3', '--json']);
		expect(findClaim(JSON.parse(stdout), 'requests').status).toBe('unknown');
	});
});

describe('latency', () => {
	test('35 s without a token is a stall, and no requirement is met', () => {
		const server = createWatchFixture({requirements: {ttft_s: 2.5, decode_tok_s: 20}, step_s: 1});
		const result = server.serve(5).serve(35, {requests: 0, running: 4, waiting: 50}).result();
		expect(computeResultVerdict(result).blockingClaims).toHaveLength(2);
		expect(listEventCodes(result)).toEqual(['server_stalled']);
		expect(findClaim(result, 'latency')).toMatchObject({
			status: 'fail',
			detail: expect.stringContaining('54 requests'),
		});
	});

	test('a long prefill, which allocates KV cache blocks, is not a stall', () => {
		const server = createWatchFixture({step_s: 1}).serve(10);
		for (let chunk = 1; chunk <= 60; chunk++) server.serve(1, {requests: 0, running: 1, kv_usage: chunk / 100});
		expect(listEventCodes(server.result())).toEqual([]);
	});

	test.each([
		[1, []],
		[3, ['server_stalled']],
	])('%d requests that end while an engine with gauges of zero does no work give %j', (count, codes) => {
		const server = createWatchFixture({step_s: 1}).serve(10).serve(20, idle);
		expect(listEventCodes(server.serve(count, {...idle, cancelled: 1}).result())).toEqual(codes);
	});

	test('a lasting slowdown at the same load is an event with both rates', () => {
		const result = createWatchFixture().serve(120).serve(600, {tok_s: 10}).result();
		expect(result.watch.events).toMatchObject([
			{code: 'server_slowdown', began_s: 120, ended_s: null, message: expect.stringMatching(/from 50\S* tok.s to 10/)},
		]);
	});

	test.each([
		['at the same load is', {}, ['The mean TTFT rose from 300 ms to 3.00 s.']],
		['with ten times the prompt tokens is not', {prompt: 100_000, hitRate: 0.95}, []],
	])('a tenfold TTFT %s a slowdown', (_, load, messages) => {
		const {watch} = createWatchFixture()
			.serve(120)
			.serve(300, {ttft_s: 3, ...load})
			.result();
		expect(watch.events.map(({message}) => message)).toEqual(messages);
	});

	test('a slowdown that concurrency explains is not an event', () => {
		const result = createWatchFixture().serve(120).serve(600, {tok_s: 10, reply_s: 16, running: 16}).result();
		expect(listEventCodes(result)).toEqual([]);
	});

	test('a brief slowdown withholds the pass without a warning', () => {
		const result = createWatchFixture({step_s: 1}).serve(30).serve(3, {tok_s: 5}).serve(30).result();
		expect(listUnpassedClaims(result)).toEqual(['latency unknown']);
	});

	test('the part of the TTFT that is neither queueing nor prefill has a column', () => {
		const result = createWatchFixture().serve(60, {ttft_s: 0.8, queue_s: 0}).result();
		expect(formatReport(result)).toMatch(/prefill +other +decode .*\nnow .* 600 ms +200 ms +2\.00 s/);
		expect(formatReport(createWatchFixture().serve(60).result())).not.toContain(' other ');
	});
});

describe('cache', () => {
	test('85% hits are low for contexts of 100K tokens, and normal for 10K', () => {
		const watchAt = prompt => createWatchFixture().serve(200, {prompt, hitRate: 0.85}).result();
		expect(listUnpassedClaims(watchAt(100_000))).toEqual(['cache warning']);
		expect(listUnpassedClaims(watchAt(10_000))).toEqual([]);
	});

	test.each([
		[5000, 'unknown'],
		[30_000, 'warning'],
	])('22 misses in 59 turns of %d tokens give %s', (prompt, status) => {
		const server = createWatchFixture({step_s: 2});
		for (let turn = 0; turn < 59; turn++)
			server.serve(2, {requests: 0.5, prompt, hitRate: (turn * 22) % 59 < 22 ? 0 : 0.95});
		expect(findClaim(server.result(), 'cache').status).toBe(status);
	});

	test('agents that start together with long contexts cause no event', () => {
		const load = {requests: 0.2, prompt: 100_000};
		const server = createWatchFixture().serve(20, {...load, hitRate: 0});
		expect(listEventCodes(server.serve(600, {...load, hitRate: 0.98}).result())).toEqual([]);
	});
});

test("a failing scrape of a responsive server is reported with the scrape's error, not as an outage", async () => {
	let isForbidden = false;
	const server = await startServerWithMetrics(call =>
		isForbidden ? call.json(403, {error: 'scrapes are forbidden'}) : call.text(200, buildMetricsPage({requests: 5})),
	);
	const watchCommand = startCli(['watch', '--url', server.url, '--plain']);
	await waitUntil(() => watchCommand.output.stdout.includes('vLLM'));
	isForbidden = true;
	await waitUntil(() => watchCommand.output.stdout.includes('NO METRICS since'));
	watchCommand.signal('SIGTERM');
	const {stdout} = await watchCommand.done;
	expect(stdout).toMatch(/^⚠ No metrics since .*HTTP 403: scrapes are forbidden/m);
	expect(stdout).not.toMatch(/outage/i);
});

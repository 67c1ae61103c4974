import {readdirSync} from 'node:fs';
import {join} from 'node:path';
import {expect, test} from 'vitest';
import {buildRunOptions, createScenarioJob} from '../../source/cli/run-options.ts';
import {resultSchema} from '../../source/results/schema.ts';
import {startRun} from '../../source/run/start-run.ts';
import {createTempDirectory} from '../helpers/cli.js';
import {prepareLoopArguments, readResult, startTestServer} from '../helpers/loop.js';
import {getTestClock, waitUntil} from '../helpers/virtual-clock.js';

const interruption = {status: 'interrupted', reason: 'asked to'};

function startTestRun(server, step, directory = createTempDirectory()) {
	const flags = {url: server.url, out: join(directory, 'result.json')};
	const job = createScenarioJob(join(directory, prepareLoopArguments(directory, step)[1]), flags);
	return startRun(buildRunOptions(job, flags, {environment: {}}), {clock: getTestClock()});
}

/** Starts a server whose TTFT is `ttft_ms` on every turn. */
const startFixedLatencyServer = (model, ttft_ms = 1000) =>
	startTestServer({model, reply: call => call.stream({ttft_ms})});
const countCompletedTurns = run => run.getSnapshot().live?.level?.requests_ok ?? 0;
const waitForResult = async run => (await run.done).saved.result;
const getRequestMetrics = ({requests}) =>
	requests.map(request => [request.prompt_tokens, request.output_tokens, request.ttft_s.toFixed(3)]);

test('done gives the result that was saved', async () => {
	const directory = createTempDirectory();
	const {saved, fault} = await startTestRun(await startFixedLatencyServer(), {}, directory).done;
	expect([fault, saved.path, saved.saveWarning]).toEqual([null, join(directory, 'result.json'), null]);
	expect(resultSchema.parse(readResult(saved.path))).toEqual(saved.result);
	expect(saved.result).toMatchObject({status: 'complete', levels: [{requests_ok: 3}]});
	expect(readdirSync(directory).sort()).toEqual(['result.json', 'small.json']);
});

test('a second run keeps nothing of the first, and counts its time from its own start', async () => {
	const server = await startFixedLatencyServer();
	const firstResult = await waitForResult(startTestRun(server));
	const secondResult = await waitForResult(startTestRun(server));
	expect(getRequestMetrics(secondResult)).toEqual(getRequestMetrics(firstResult));
	expect(secondResult.requests).toHaveLength(3);
	expect(secondResult.requests[0].sent_s).toBeCloseTo(firstResult.requests[0].sent_s, 2);
	expect(Date.parse(secondResult.generated) - Date.parse(firstResult.generated)).toBeGreaterThan(3000);
});

test('two runs at once measure what each would alone', async () => {
	const servers = [await startFixedLatencyServer('quick', 1000), await startFixedLatencyServer('slow', 1500)];
	const steps = [{turns: 4}, {turns: 2, agents: 2}];
	const concurrentResults = await Promise.all(
		servers.map((server, index) => waitForResult(startTestRun(server, steps[index]))),
	);
	expect(servers[1].measured[0].received_ms).toBeLessThan(servers[0].measured[0].last_ms);
	expect(concurrentResults.map(({server, requests}) => [server.model, requests.length])).toEqual([
		['quick', 4],
		['slow', 4],
	]);
	for (const [index, server] of servers.entries()) {
		expect(getRequestMetrics(concurrentResults[index])).toEqual(
			getRequestMetrics(await waitForResult(startTestRun(server, steps[index]))),
		);
	}
});

test('a snapshot shows the current state, and does not change afterwards', async () => {
	const run = startTestRun(await startFixedLatencyServer('mine'));
	expect(run.getSnapshot()).toMatchObject({result: {requests: []}, live: {phase: 'connecting', level: null}});
	await waitUntil(() => countCompletedTurns(run) === 1);
	const earlySnapshot = run.getSnapshot();
	expect(earlySnapshot.result).toMatchObject({server: {model: 'mine'}, levels: [{status: 'running'}]});
	expect(earlySnapshot.live).toMatchObject({level: {name: '1 warm', requests_ok: 1}, planned: {requests: 3}});
	const {levels} = await waitForResult(run);
	expect(run.getSnapshot().result.levels).toEqual(levels);
	expect([earlySnapshot.live.level.requests_ok, levels[0].requests_ok]).toEqual([1, 3]);
});

test('skip advances one run to its next level, and does not affect the other', async () => {
	const step = {agents: [1, 2]};
	const [skippedRun, otherRun] = [
		startTestRun(await startFixedLatencyServer(), step),
		startTestRun(await startFixedLatencyServer(), step),
	];
	await waitUntil(() => countCompletedTurns(skippedRun) === 1);
	skippedRun.skipLevel();
	expect(await waitForResult(skippedRun)).toMatchObject({
		status: 'complete',
		levels: [
			{requests_ok: 1, requests_failed: 0},
			{status: 'ok', requests_ok: 6},
		],
	});
	expect((await waitForResult(otherRun)).levels).toMatchObject([{requests_ok: 3}, {requests_ok: 6}]);
});

test('stop ends one run with its finished turns, takes effect only once, and does not affect the other', async () => {
	const server = await startFixedLatencyServer();
	const [stoppedRun, otherRun] = [startTestRun(server), startTestRun(await startFixedLatencyServer())];
	await waitUntil(() => countCompletedTurns(stoppedRun) === 1);
	expect([stoppedRun.stop(interruption), stoppedRun.stop({status: 'failed', reason: 'too late'})]).toEqual([
		true,
		false,
	]);
	expect(await waitForResult(stoppedRun)).toMatchObject({
		status: 'interrupted',
		status_reason: 'asked to',
		levels: [{requests_ok: 1, requests_failed: 0}],
	});
	expect(await waitForResult(otherRun)).toMatchObject({status: 'complete', levels: [{requests_ok: 3}]});
	expect(server.measured.map(call => call.outputTokens)).toEqual([8, 0]);
	expect([server.open, otherRun.stop(interruption)]).toEqual([0, false]);
});

test('a run that is stopped before it has found the server saves nothing', async () => {
	const [unresponsiveServer, directory] = [await startTestServer({before: () => true}), createTempDirectory()];
	const run = startTestRun(unresponsiveServer, {}, directory);
	await waitUntil(() => unresponsiveServer.calls.length > 0);
	run.stop(interruption);
	expect(await run.done).toEqual({saved: null, fault: null});
	expect(readdirSync(directory)).toEqual(['small.json']);
});

test('invalid input rejects done, and does not affect the next run', async () => {
	const server = await startFixedLatencyServer();
	await expect(startTestRun(server, {trns: 2}).done).rejects.toMatchObject({
		errorKind: 'input',
		message: expect.stringContaining('turns'),
	});
	expect(server.calls).toEqual([]);
	expect((await waitForResult(startTestRun(server))).status).toBe('complete');
});

import {writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {describe, expect, test} from 'vitest';
import {resultSchema} from '../../source/results/schema.ts';
import {createTempDirectory} from '../helpers/cli.js';
import {getFindingCodes, runLoop, startLoop, startTestServer} from '../helpers/loop.js';
import {sleepMilliseconds} from '../helpers/mock-server.js';

test('each failure is counted under its reason, is not retried, and is excluded from the metrics', async () => {
	const failures = {
		1: call => call.json(503, {error: {message: 'busy'}}),
		3: call => call.text(429, 'slow down', {'retry-after': '0'}),
		5: call => {
			call.token(undefined, 500);
			call.send({error: {message: 'boom'}, usage: call.usage()});
		},
		7: call => call.stream({tokens: 0}),
	};
	const mock = await startTestServer({reply: call => (failures[call.index] ?? call.stream)(call)});
	const {status, stdout, result} = await runLoop(mock, {step: {turns: 9}});
	expect([status, result.status, mock.measured.length]).toEqual([1, 'complete', 9]);
	expect(result.levels[0]).toMatchObject({
		status: 'partial',
		requests_ok: 5,
		output_tokens: 5 * 8,
		errors: {'HTTP 503: busy': 1, 'HTTP 429: slow down': 1, boom: 1, 'empty response': 1},
	});
	for (const index of Object.keys(failures)) {
		expect(result.requests[index]).toMatchObject({outcome: 'error', ttft_s: null, e2e_s: null, output_tokens: null});
	}
	expect(stdout).toContain('boom');
});

test('a run in which every request fails has a valid result, with null metrics', async () => {
	const respondWithError = call => call.text(500, 'out of memory');
	const {status, stdout, result} = await runLoop(
		await startTestServer({reply: respondWithError, chat: respondWithError}),
	);
	expect(status).toBe(1);
	expect(resultSchema.parse(result).loops[0].levels[0]).toMatchObject({turns_failed: 3, ttft_mean_s: null});
	expect(stdout).not.toMatch(/NaN|undefined|Infinity/);
});

describe('unreliable metrics are flagged', () => {
	test('no usage', async () => {
		const streamWithoutUsage = call => call.stream({usage: null});
		const {status, stdout, result} = await runLoop(
			await startTestServer({reply: streamWithoutUsage, chat: streamWithoutUsage}),
		);
		expect([status, result.loops[0].levels[0].estimated]).toEqual([0, true]);
		expect(result.requests[0]).toMatchObject({estimated: true, output_tokens: 8, decode_tok_s: null});
		expect(stdout).toMatch(/estimate/);
	});

	test('10 tokens of 1,024', async () => {
		const mock = await startTestServer({reply: call => call.stream({tokens: 10, reason: 'stop'})});
		const {result} = await runLoop(mock, {step: {output_tokens: 1024}});
		expect(result.requests[0]).toMatchObject({output_tokens: 10, target_output_tokens: 1024});
		expect(getFindingCodes(result)).toContain('output_not_forced');
	});

	test('a buffered stream', async () => {
		const mock = await startTestServer({reply: call => call.stream({gap_ms: 0})});
		const {result} = await runLoop(mock, {step: {output_tokens: 32}});
		expect(result.verdict).toMatch(/^3 of 3 streams in "1 warm" were buffered/);
		expect(result.loops[0].levels[0].decode_tok_s_per_stream).toBeNull();
	});

	test('a client that stalls for 500 ms', async () => {
		const mock = await startTestServer({
			async reply(call) {
				call.token();
				cliProcess.child.kill('SIGSTOP');
				await sleepMilliseconds(500);
				cliProcess.child.kill('SIGCONT');
				call.stream({ttft_ms: 100});
			},
		});
		const cliProcess = startLoop(mock, {step: {turns: 1}});
		expect(getFindingCodes((await cliProcess.done).result)).toContain('client_paused');
	});
});

describe('the run ends by itself', () => {
	test('and saves, when the server becomes unreachable', async () => {
		const mock = await startTestServer({reply: call => (call.index < 2 ? call.stream() : mock.close())});
		const {status, stderr, result} = await runLoop(mock, {step: {turns: 50}});
		expect([status, result.status]).toEqual([3, 'failed']);
		expect(result.requests.map(request => request.outcome)).toEqual(['ok', 'ok', 'error']);
		expect(stderr).toMatch(/server was lost/);
	});

	test('and continues, when the server recovers quickly', async () => {
		const firstServer = await startTestServer({
			async reply(call) {
				if (call.index < 2) return call.stream();
				await firstServer.close();
				await sleepMilliseconds(700);
				await startTestServer({port: firstServer.port});
			},
		});
		const {status, result} = await runLoop(firstServer, {step: {turns: 5}});
		expect([status, result.status]).toEqual([1, 'complete']);
		expect(result.requests.map(request => request.outcome)).toEqual(['ok', 'ok', 'error', 'ok', 'ok']);
	});

	test('when the engine hangs behind a responsive HTTP server', async () => {
		const mock = await startTestServer({reply() {}});
		const {status, result} = await runLoop(mock, {step: {agents: 4, turns: 1000}, args: ['--timeout', '0.3']});
		expect([status, result.status_reason]).toEqual([3, expect.stringMatching(/finished no request/)]);
		expect(result.levels[0].requests_ok).toBe(0);
		await Promise.all(mock.measured.map(call => call.closed));
	});
});

describe('bad input gets one short message before any load', () => {
	const createRejectingSettings = status => ({chat: call => call.json(status, {error: {message: 'No.'}})});

	test.each([
		['an unknown flag', {}, ['--agnets', '2'], 2, /no flag --agnets.*--agents/],
		['an unknown key', {}, ['--set', 'trns=2'], 2, /trns.*turns/s],
		['a wrong model', {}, ['--model', 'mokc'], 2, /no model "mokc".*Did you mean mock/],
		['a refused key', createRejectingSettings(401), [], 3, /401.*--api-key/s],
		['a path that is no API', createRejectingSettings(404), [], 3, /404.*--url/s],
		['an address without --url', {}, ['http://localhost:1'], 2, /with --url/],
		['a body that is no JSON', {}, ['--extra-body', '{top_p: 1}'], 2, /--extra-body is not valid JSON/],
	])('%s', async (_, settings, args, status, message) => {
		const mock = await startTestServer(settings);
		const outcome = await runLoop(mock, {args});
		expect(outcome).toMatchObject({status, stderr: expect.stringMatching(message), result: null});
		expect(outcome.stderr.trim().split('\n').length).toBeLessThan(3);
		expect(mock.measured).toEqual([]);
	});

	test('a closed port', async () => {
		const mock = await startTestServer();
		await mock.close();
		expect(await runLoop(mock)).toMatchObject({status: 3, stderr: expect.stringMatching(/refused.*demo/s)});
	});

	test('an --out that exists', async () => {
		const [mock, cwd] = [await startTestServer(), createTempDirectory()];
		writeFileSync(join(cwd, 'result.json'), '"mine"');
		expect(await runLoop(mock, {cwd})).toMatchObject({
			status: 2,
			stderr: expect.stringMatching(/--force/),
			result: 'mine',
		});
		expect(mock.calls).toEqual([]);
	});
});

test('an API key that is rejected mid-run ends the run, which is saved', async () => {
	const handleRequest = call => (call.index < 2 ? call.stream() : call.json(401, {error: {message: 'expired'}}));
	const mock = await startTestServer({reply: handleRequest});
	const {status, stderr, result} = await runLoop(mock, {step: {turns: 12}});
	expect([status, result.status, mock.measured.length]).toEqual([3, 'failed', 5]);
	expect(stderr).toMatch(/rejects the key/);
	expect(result.loops[0].levels[0].turns_ok).toBe(2);
});

test('a prompt counts as sent once its response has begun, even if the response then fails', async () => {
	function handleRequest(call) {
		if (call.index !== 1) return call.stream();
		call.token();
		call.response.end();
	}
	const {result} = await runLoop(await startTestServer({cache: true, reply: handleRequest}));
	const {cached_tokens, expected_cached_tokens} = result.requests[2];
	expect(Math.abs(cached_tokens - expected_cached_tokens)).toBeLessThan(10);
});

import {expect, test} from 'vitest';
import {startTestServer} from '../helpers/loop.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {getWarningCodes, interruptStep, runStep} from '../helpers/step.js';

const createTransferStep = overrides => ({kind: 'kv-transfer', input_tokens: [512, 2048], repeats: 2, ...overrides});
const runTransfer = (source, destination, overrides) =>
	runStep(source, createTransferStep(overrides), {args: ['--dst-url', destination.url]});
const getOkValues = result => result.kv_transfers[0].raw.map(row => row.ok);

test.each(['nixl', 'mooncake'])('%s transfers are verified, timed and summarised', async connector => {
	const [source, destination] = [await startTestSimulator(), await startTestSimulator({window: 4096})];
	const bootstrap_port = Number(new URL(source.url).port);
	const settings = {connector, bootstrap_port, kv_bytes_per_token: 1e6, input_tokens: [512, 2048, 8192]};
	const {status, stderr, result} = await runTransfer(source, destination, settings);
	expect([status, getWarningCodes(result)]).toEqual([0, ['over_window']]);
	expect(stderr).not.toContain('--dst-url has no effect');
	const [{raw, summary, src_port}] = result.kv_transfers;
	expect(src_port).toBe(bootstrap_port);
	expect(getOkValues(result)).toEqual([true, true, true, true]);
	expect(raw[2]).toMatchObject({input_tokens: 2048, cached_followup: 2032, pull_completion_tokens: 1, error: null});
	expect(raw[2].gb_per_s).toBeCloseTo(2.048 / raw[2].t_transfer_s);
	expect(raw[2].t_step2_end_unix - raw[2].t_step2_client_unix).toBeCloseTo(raw[2].t_transfer_s, 4);
	expect(summary).toMatchObject([
		{input_tokens: 512, n_ok: 2},
		{input_tokens: 2048, n_ok: 2},
	]);
	// The warm-up is a transfer too.
	expect(await destination.metric('external_prefix_cache_hits_total')).toBeGreaterThan(3 * 500 + 2 * 2000);
	expect(result.levels[2].requests_over_window).toBe(6);
});

test.each([
	['counters alone', {}, {report_cached: false}, true, []],
	['cached tokens alone', {}, {metrics: false}, true, []],
	['neither', {}, {metrics: false, report_cached: false}, null, ['transfer_unproven']],
	['no connector on the second', {}, {kv_connector: false}, false, ['transfer_failed']],
	['no connector and no counters on the second', {}, {kv_connector: false, metrics: false}, false, ['transfer_failed']],
	[
		'no connector on the first',
		{kv_connector: false},
		{metrics: false, report_cached: false},
		false,
		['transfer_failed'],
	],
])('%s', async (_, sourceSettings, destinationSettings, ok, codes) => {
	const {result} = await runTransfer(
		await startTestSimulator(sourceSettings),
		await startTestSimulator(destinationSettings),
	);
	expect(getOkValues(result)).toEqual([ok, ok, ok, ok]);
	expect(result.kv_transfers[0].summary[0].transfer_s_p50 === null).toBe(ok === false);
	expect(result.findings.map(({code}) => code)).toEqual(codes);
});

const isTransfer = call => call.path === '/v1/completions';

/** Starts a source instance that returns `transferParams` as its `kv_transfer_params`. */
const startSourceServer = transferParams =>
	startTestServer({
		chat: call =>
			isTransfer(call)
				? call.json(200, {
						choices: [{text: 'x', finish_reason: 'length'}],
						usage: call.usage(),
						kv_transfer_params: transferParams,
					})
				: call.stream(),
	});
const transferParams = {do_remote_prefill: true, remote_block_ids: [[1, 2]], remote_port: 5600, unknown_field: 'kept'};

test('kv_transfer_params are forwarded unchanged, and a cached follow-up does not verify the transfer', async () => {
	const destination = await startTestServer({cache: true, blockSize: 16});
	const {result} = await runTransfer(await startSourceServer(transferParams), destination, {
		input_tokens: 512,
		repeats: 1,
	});
	const [pullCall, followUpCall] = destination.calls.filter(isTransfer).slice(-2);
	expect([pullCall.body.kv_transfer_params, followUpCall.body.kv_transfer_params]).toEqual([transferParams, undefined]);
	expect(result.kv_transfers[0].raw).toMatchObject([
		{ok: false, cached_followup: followUpCall.cachedTokens, gb_per_s: null},
	]);
	expect(followUpCall.cachedTokens).toBeGreaterThan(450);
});

test("a pull whose usage repeats the source's cached tokens is inconclusive", async () => {
	const source = await startSourceServer({...transferParams, remote_prefill_cached_tokens: 0});
	const {result} = await runTransfer(source, await startTestServer({cache: true}), {input_tokens: 512});
	expect(getOkValues(result)).toEqual([null, null]);
});

test('a destination that is missing, identical, unreachable or unauthorized is rejected before any load', async () => {
	const source = await startTestServer();
	const closedServer = await startTestServer();
	await closedServer.close();
	const authenticatedServer = await startTestSimulator({api_key: 'sk-0123456789'});
	for (const [url, status, hint] of [
		[null, 2, '--dst-url'],
		[source.url, 2, 'same server'],
		[closedServer.url, 3, 'Check --dst-url.'],
		[authenticatedServer.url, 3, '--dst-api-key'],
	]) {
		const outcome = await runStep(source, createTransferStep(), {args: url ? ['--dst-url', url] : []});
		expect([outcome.status, outcome.stderr]).toEqual([status, expect.stringContaining(hint)]);
	}
	expect(source.calls.filter(call => call.body)).toEqual([]);
});

test('Mooncake without its bootstrap server sends no handshake', async () => {
	const [source, destination] = [await startTestServer(), await startTestServer()];
	const {status, stderr} = await runTransfer(source, destination, {connector: 'mooncake', bootstrap_port: source.port});
	expect([status, stderr]).toEqual([3, expect.stringContaining('bootstrap_port')]);
	expect([...source.calls, ...destination.calls].filter(isTransfer)).toEqual([]);
});

test('losing the destination ends the run, which keeps its rows', async () => {
	let requestCount = 0;
	const destination = await startTestServer({
		before: call => isTransfer(call) && ++requestCount === 5 && destination.close().then(() => true),
	});
	const {status, result} = await runTransfer(await startSourceServer(transferParams), destination);
	expect([status, result.status]).toEqual([3, 'failed']);
	expect(result.status_reason).toContain('--dst-url');
	expect(result.kv_transfers[0].raw).toMatchObject([{ok: null}, {ok: false, error: expect.stringMatching(/^pull: /)}]);
});

test('a run that is stopped during a pull keeps the transfers before it', async () => {
	let requestCount = 0;
	const destination = await startTestServer({before: call => isTransfer(call) && ++requestCount === 5});
	const options = {signal: 'SIGTERM', records: 4, args: ['--dst-url', destination.url]};
	const result = await interruptStep(await startSourceServer(transferParams), createTransferStep(), options);
	expect(result.kv_transfers[0].summary).toMatchObject([{input_tokens: 512, n_unknown: 1, n_failed: 0}]);
});

test('a size rejected as over the context length is skipped, and is not a failed transfer', async () => {
	const error = "This model's maximum context length is 1024 tokens.";
	const isLong = call => isTransfer(call) && call.body.prompt.length > 4096;
	const destination = await startTestServer({before: call => isLong(call) && call.json(400, {error})});
	const {result} = await runTransfer(await startSourceServer(transferParams), destination);
	expect(result.kv_transfers[0].summary).toMatchObject([{input_tokens: 512, n_unknown: 2, n_failed: 0}]);
	// The rejected pull, and the three requests of the second repeat.
	expect(result.levels[1]).toMatchObject({requests_failed: 0, requests_over_window: 4});
	expect(getWarningCodes(result)).toContain('over_window');
	expect(getWarningCodes(result)).not.toContain('transfer_failed');
});

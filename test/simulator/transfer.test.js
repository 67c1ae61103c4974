import {expect, test} from 'vitest';
import {createTokenIds, startTestSimulator} from '../helpers/simulator.js';

const prompt = createTokenIds(1, 1000);
const requestRemotePrefill = async source =>
	(await source.complete(prompt, {kv_transfer_params: {do_remote_decode: true}})).kv_transfer_params;

test('a NIXL pull skips the prefill, and shows in the usage and the counters', async () => {
	const [source, target] = [await startTestSimulator(), await startTestSimulator({kv_bytes_per_token: 50})];
	const pullResponse = await target.complete(prompt, {kv_transfer_params: await requestRemotePrefill(source)});
	expect(pullResponse.usage.prompt_tokens_details.cached_tokens).toBe(999);
	expect(await target.metric('external_prefix_cache_hits_total')).toBe(999);
	expect(await target.metric('prompt_tokens_by_source_total', 'external_kv_transfer')).toBe(999);
	expect(await target.metric('prefix_cache_hits_total')).toBe(0);
	expect(await target.metric('nixl_bytes_transferred_sum')).toBe(50_000);

	await target.complete(prompt);
	expect(target.log).toMatchObject([
		{transferred_tokens: 999, computed_tokens: 1},
		{transferred_tokens: 0, cached_tokens: 992},
	]);
});

test('a Mooncake pull waits for a prefill that comes later', async () => {
	const [source, target] = [await startTestSimulator(), await startTestSimulator()];
	const [{engine_id}] = Object.values(await (await fetch(`${source.url}/query`)).json());
	const remoteParams = {remote_engine_id: engine_id, remote_bootstrap_addr: source.url};
	const pendingPull = target.complete(prompt, {
		kv_transfer_params: {do_remote_prefill: true, transfer_id: 'one', ...remoteParams},
	});
	await expect.poll(() => target.log.length, {timeout: 60_000}).toBe(1);
	const prefillResponse = await source.complete(prompt, {
		kv_transfer_params: {do_remote_decode: true, transfer_id: 'one'},
	});
	expect(prefillResponse.kv_transfer_params).toBeNull();
	expect((await pendingPull).usage.prompt_tokens_details.cached_tokens).toBe(999);
	expect(await target.metric('nixl_xfer_time_seconds_count')).toBe(0);
});

test('without a connector, the handshake is ignored and the prompt computed', async () => {
	const [connectorServer, serverWithoutConnector] = [
		await startTestSimulator(),
		await startTestSimulator({kv_connector: false}),
	];
	await serverWithoutConnector.complete(prompt, {kv_transfer_params: await requestRemotePrefill(connectorServer)});
	expect(serverWithoutConnector.log).toMatchObject([{outcome: 'ok', cached_tokens: 0, computed_tokens: 1000}]);
	expect(await requestRemotePrefill(serverWithoutConnector)).toBeNull();
});

test('a pull fails for another prompt, and for blocks already taken', async () => {
	const [source, target] = [await startTestSimulator(), await startTestSimulator()];
	const transferParams = await requestRemotePrefill(source);
	const getPullError = async (tokens, kv_transfer_params) =>
		(await target.complete(tokens, {kv_transfer_params})).error?.message;
	expect(await getPullError(prompt.with(999, 5), transferParams)).toContain('different prompts');
	expect(await getPullError(prompt, transferParams)).toBeUndefined();
	expect(await getPullError(prompt, transferParams)).toContain('taken already');
	expect(await target.metric('nixl_num_failed_transfers_total')).toBe(2);
});

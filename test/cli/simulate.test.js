import {once} from 'node:events';
import {expect, test} from 'vitest';
import {runCli, spawnCli} from '../helpers/cli.js';
import {createSimulatorClient, createTokenIds, startTestSimulator} from '../helpers/simulator.js';

async function spawnSimulator(...settings) {
	const cliProcess = spawnCli(['simulate', '--port', '0', ...settings.flatMap(setting => ['--set', setting])]);
	await once(cliProcess.child.stdout, 'data');
	const [url] = cliProcess.output.stdout.split('\n');
	return {...cliProcess, url, ...createSimulatorClient(url)};
}

test.each([
	['SIGINT', 130],
	['SIGTERM', 143],
])('prints its URL, takes settings, and ends on %s in the middle of a request', async (signal, status) => {
	const server = await spawnSimulator('model=007', 'metrics=off', 'decode_tok_s=0.001');
	expect(server.url).toMatch(/^http:\/\/127\.0\.0\.1:\d+$/);
	expect((await fetch(`${server.url}/metrics`)).status).toBe(404);
	const response = await server.send('/v1/completions', {model: '007', prompt: 'Hi', stream: true});
	expect(response.status).toBe(200);
	server.child.kill(signal);
	expect(await server.done).toMatchObject({status, stdout: `${server.url}\n`});
});

test('takes sizes as a scenario does', async () => {
	const {url} = await spawnSimulator('window=32Ki', 'pool_tokens=200K');
	expect((await (await fetch(`${url}/v1/models`)).json()).data[0].max_model_len).toBe(32_768);
	expect(await (await fetch(`${url}/metrics`)).text()).toContain('kv_cache_size_tokens="200000"');
});

test('two processes transfer a prompt', async () => {
	const [source, target] = await Promise.all([spawnSimulator(), spawnSimulator()]);
	const {kv_transfer_params} = await source.complete(createTokenIds(1, 100), {
		kv_transfer_params: {do_remote_decode: true},
	});
	const {usage} = await target.complete(createTokenIds(1, 100), {kv_transfer_params});
	expect(usage.prompt_tokens_details.cached_tokens).toBe(99);
});

test.each([
	['pool_token=5', 'Did you mean pool_tokens?'],
	['slots=many', 'slots: Invalid input: expected number'],
	['tool_parser=off', '"on"|"text"|"reject"'],
	['pool_tokens=8', 'at least one block'],
	['pool_tokens=49.000', 'pool_tokens takes a whole number, such as 32000 or 32K, not "49.000".'],
])('rejects --set %s', async (setting, message) => {
	const {status, stdout, stderr} = await runCli(['simulate', '--port', '0', '--set', setting]);
	expect([status, stdout, stderr]).toEqual([2, '', expect.stringContaining(message)]);
});

test('reports a port that is in use, and the option that selects another', async () => {
	const {port} = new URL((await startTestSimulator()).url);
	const [mainPortOutcome, bootstrapPortOutcome] = await Promise.all([
		runCli(['simulate', '--port', port]),
		runCli(['simulate', '--port', '0', '--set', `bootstrap_port=${port}`]),
	]);
	expect([mainPortOutcome.status, bootstrapPortOutcome.status]).toEqual([2, 2]);
	expect(mainPortOutcome.stderr).toContain(`Port ${port} is in use. Choose another with --port`);
	expect(bootstrapPortOutcome.stderr).toContain('--set bootstrap_port');
});

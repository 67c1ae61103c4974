import {readFileSync} from 'node:fs';
import {join} from 'node:path';
import {expect, test} from 'vitest';
import {parseAddress} from '../../source/api/http/address.ts';
import {runCli, startCli} from '../helpers/cli.js';
import {startTestServer} from '../helpers/loop.js';
import {waitUntil} from '../helpers/virtual-clock.js';

const key = 'sk-Example0Key1For2Tests3';
const getShownUrl = path => parseAddress(`http://gateway${path}/v1`, '--url').displayUrl;

test.each([
	['/', key],
	['/', 'sk-1234'],
	['/', 'hf_abcdefghijklmnopqrst'],
	['/proxy/', '0123456789abcdef0123456789abcdef'],
	['/', '123e4567-e89b-42d3-a456-426614174000'],
	['/', 'qWeRtYuIoPaSdFgHjKlZxC'],
	['/', 'qwertyuiopasdfghjklzxcvbnmqwerty'],
	['/', 'Zx8-1mQ0p_Lw7Ke-4Rt9V_b2Nc6Hy'],
	['/', 'Zx81mQ%2F0pLw7K%2Be4Rt9Vb%3D'],
	['/token/', 'hunter2'],
	['/', 'api_key=hunter2'],
])('the path %s%s is sent unchanged and shown redacted', (prefix, secret) => {
	expect(parseAddress(`http://gateway${prefix}${secret}/v1`, '--url').api).toBe(`${prefix}${secret}/v1`);
	expect(getShownUrl(prefix + secret).replace(/-\w{4}]$/, ']')).toBe(`http://gateway${prefix}[hidden]`);
});

test.each([
	'/team/llm',
	'/openai/deployments/gpt-4o-2024-08-06',
	'/upstream/Qwen3-Coder-480B-A35B-Instruct-FP8',
	'/upstream/Meta-Llama-3.1-8B-Instruct-Q4_K_M.gguf',
	'/upstream/DeepSeek-R1-Distill-Qwen-32B',
	'/Qwen3Coder30BInstruct',
	'/serving/namespaces/inference-production-eu-west-1',
])('the path %s is shown unchanged', path => {
	expect(getShownUrl(path)).toBe(`http://gateway${path}`);
});

test('two URLs that differ only in a redacted segment remain two servers', () => {
	expect(getShownUrl(`/${key}a`)).not.toBe(getShownUrl(`/${key}b`));
});

test('a redacted URL copied from a result is rejected', () => {
	expect(() => parseAddress(getShownUrl(`/${key}`), '--url')).toThrow(/^--url contains .*original/);
});

test('a key in the path reaches the server, and no output, file or error body', async () => {
	const server = await startTestServer({
		routes: {
			[`/${key}/v1/models`]: call => call.json(200, {data: [{id: 'model'}]}),
			[`/${key}/v1/chat/completions`]: call => call.json(400, {error: {message: `Cannot POST /${key}/v1`}}),
		},
	});
	const tap = startCli(['tap', '--url', `${server.url}/${key}/v1`, '--port', '0', '--out', 'tap.json']);
	await waitUntil(() => tap.output.stdout.includes('\n'));
	const body = JSON.stringify({model: 'model', messages: [{role: 'user', content: 'Hello'}]});
	const sendRequest = () => fetch(`${tap.output.stdout.split('\n')[0]}/v1/chat/completions`, {method: 'POST', body});
	expect((await sendRequest()).status).toBe(400);
	await server.close();
	const gatewayError = await sendRequest();
	expect(gatewayError.status).toBe(502);
	const outputs = [await gatewayError.text(), readFileSync(join(tap.cwd, 'tap.json.journal'), 'utf8')];
	tap.signal('SIGINT');
	const {stdout, stderr, cwd} = await tap.done;
	const result = readFileSync(join(cwd, 'tap.json'), 'utf8');
	const markdown = await runCli(['export', 'tap.json', '--format', 'md'], {cwd});
	expect([...outputs, stdout, stderr, result, markdown.stdout].join()).not.toContain(key);
});

test('a key in the path is redacted from an error message that echoes it', async () => {
	const routes = {[`/${key}/v1/models`]: call => call.text(500, `Cannot GET /${key}/v1/models`)};
	const server = await startTestServer({routes});
	const {stdout, stderr} = await runCli(['check', '--url', `${server.url}/${key}/v1`]);
	expect(stderr).toContain('Cannot GET /[hidden]/v1/models');
	expect(stdout + stderr).not.toContain(key);
});

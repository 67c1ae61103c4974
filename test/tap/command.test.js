import {existsSync, readdirSync, readFileSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {describe, expect, onTestFinished, test} from 'vitest';
import {resultSchema} from '../../source/results/schema.ts';
import {startSimulator} from '../../source/simulator/server.ts';
import {createTempDirectory, runCli, runCliProcess, spawnCli, startCli} from '../helpers/cli.js';
import {findFreePort} from '../helpers/free-port.js';
import {getTestClock, waitUntil} from '../helpers/virtual-clock.js';

const secret = 'quokka';

async function startServer(settings = {}, port = 0) {
	const server = await startSimulator(settings, port, getTestClock());
	onTestFinished(server.close);
	return server;
}

async function startTap(url, args = [], launchCli = startCli) {
	const tap = launchCli(['tap', '--url', url, '--port', '0', '--out', 'tap.json', ...args]);
	await waitUntil(() => tap.output.stdout.includes('\n'));
	const readOutputFile = name => readFileSync(join(tap.cwd, name), 'utf8');
	async function stopTap() {
		tap.signal('SIGINT');
		return {
			...(await tap.done),
			text: readOutputFile('tap.json'),
			result: resultSchema.parse(JSON.parse(readOutputFile('tap.json'))),
		};
	}
	return {...tap, url: tap.output.stdout.split('\n')[0], read: readOutputFile, end: stopTap};
}

const postJson = (url, body, path = '/v1/chat/completions') =>
	fetch(url + path, {
		method: 'POST',
		headers: {authorization: `Bearer sk-${secret}`, 'x-session-id': `id-${secret}`, 'user-agent': 'opencode/1'},
		body: JSON.stringify(body),
	});

/** `getSystemPrefix` returns the start of each turn's system prompt. */
async function runConversation(url, serverUrl, turns, getSystemPrefix = () => '') {
	const {data} = await (await fetch(`${serverUrl}/v1/models`)).json();
	const history = [];
	for (let turn = 0; turn < turns; turn++) {
		history.push({role: 'user', content: `Step ${turn} of ${secret}.`});
		const system = {
			role: 'system',
			content: getSystemPrefix(turn) + `Mind the ${secret} and its habits. `.repeat(1000),
		};
		const settings = {model: data[0].id, stream: true, stream_options: {include_usage: true}, max_tokens: 8};
		const response = await postJson(url, {...settings, messages: [system, ...history]});
		expect(response.status).toBe(200);
		await response.text();
		history.push({role: 'assistant', content: 'Done.'});
	}
}

const formatTimePrefix = turn => `The time is 10:0${turn}:00. `;

describe('tap', () => {
	test('finds no miss in a conversation that only grows', async () => {
		const server = await startServer();
		const tap = await startTap(server.url);
		await runConversation(tap.url, server.url, 4);
		const {result, status} = await tap.end();
		expect(status).toBe(130);
		expect(result.requests.map(({conversation, turn, api, miss}) => [conversation, turn, api, miss])).toEqual(
			[1, 2, 3, 4].map(turn => [1, turn, 'chat', null]),
		);
		expect(result.tap.conversations).toMatchObject([
			{agent: 'opencode', requests: 4, context_tokens: result.requests[3].prompt_tokens},
		]);
		expect(result.tap.hit_rate).toBeGreaterThan(0.6);
		expect(result).toMatchObject({findings: [], watch: null, server: {engine: 'simulator'}});
		expect(new Set(result.requests.map(request => request.concurrency))).toEqual(new Set([1]));
	});

	test('reports a miss with its location, cost and fix, and writes no text, key or session id', async () => {
		const server = await startServer();
		const tap = await startTap(server.url);
		await runConversation(tap.url, server.url, 4, formatTimePrefix);
		await waitUntil(() => tap.read('tap.json.journal').split('tap_request').length > 4);
		const journal = tap.read('tap.json.journal');
		const {result, text} = await tap.end();
		expect(result.tap.causes).toMatchObject([{cause: 'system_changed', where: 'system[0]', misses: 3}]);
		expect(result.tap.lost_s).toBeGreaterThan(1);
		expect(result.findings).toMatchObject([{code: 'cache_miss', advice: expect.stringContaining('the time')}]);
		expect(result.verdict).toMatch(/^3 of 4 turns were recomputed/);
		expect(journal + text).not.toMatch(/quokka|time is/);
	});

	test('marks losses as estimates where the server reports no hits', async () => {
		const server = await startServer({report_cached: false});
		const tap = await startTap(server.url);
		await runConversation(tap.url, server.url, 3, formatTimePrefix);
		const {result} = await tap.end();
		expect(result.tap).toMatchObject({hit_rate: null, cached_tokens: null, estimated: true, misses: 2});
		expect(result.findings.map(({code}) => code)).toEqual(['cache_miss', 'hits_unknown']);
	});

	test('starts while the server is down, returns 502, and finds the server later', async () => {
		const port = await findFreePort();
		const tap = await startTap(`localhost:${port}`);
		const rejectedResponse = await postJson(tap.url, {model: 'm', max_tokens: 1, messages: []}, '/v1/messages');
		expect([rejectedResponse.status, (await rejectedResponse.json()).type]).toEqual([502, 'error']);
		const server = await startServer({}, port);
		await runConversation(tap.url, server.url, 2);
		const {result, stderr} = await tap.end();
		expect(stderr).toMatch(/^Cannot reach .*\. The tap still forwards requests, and keeps retrying\.$/m);
		expect(stderr).not.toContain('turnscope demo');
		expect(result).toMatchObject({server: {engine: 'simulator'}, tap: {requests_failed: 1, server_replaced_s: null}});
	});

	test('reports a request over the context length, with its fix and none of its text', async () => {
		const server = await startServer({window: 4096});
		const tap = await startTap(server.url);
		const {data} = await (await fetch(`${server.url}/v1/models`)).json();
		const messages = [{role: 'user', content: `Hello, ${secret}.`}];
		expect((await postJson(tap.url, {model: data[0].id, max_tokens: 32_000, messages})).status).toBe(400);
		const {result, text} = await tap.end();
		const {message, advice} = result.findings.find(({code}) => code === 'requests_failed');
		expect(message).toContain('1 × HTTP 400 (over the context length)');
		expect(advice).toContain('Raise --max-model-len');
		expect(text).not.toContain(secret);
	});

	test('follows a server that is replaced, and attributes no miss to the change', async () => {
		const firstServer = await startServer();
		const tap = await startTap(firstServer.url);
		await runConversation(tap.url, firstServer.url, 2);
		await firstServer.close();
		const secondServer = await startServer({window: 65_536}, Number(new URL(firstServer.url).port));
		await waitUntil(() => tap.read('tap.json.journal').split('"replaced"').length > 2);
		await runConversation(tap.url, secondServer.url, 3);
		const {result} = await tap.end();
		expect(result).toMatchObject({server: {window: 65_536}, tap: {requests: 5, misses: 0}});
		expect(result.findings.map(({code}) => code)).toEqual(['server_changed']);
	});

	test.each([
		[['--listen', '8001'], '--listen takes HOST:PORT'],
		[['--listen', '127.0.0.1:1', '--port', '2'], 'not both'],
		[['--port', '9'], 'forward to itself'],
		[['claude'], 'Usage: turnscope tap [-- COMMAND]'],
	])('rejects %j', async (args, message) => {
		const {status, stderr, cwd} = await runCli(['tap', '--url', 'localhost:9', ...args]);
		expect([status, readdirSync(cwd)]).toEqual([2, []]);
		expect(stderr).toContain(message);
	});
});

describe('tap as a process', () => {
	const buildTapArguments = (url, code, ...args) => [
		'tap',
		'--url',
		url,
		'--out',
		'tap.json',
		'--',
		'node',
		'-e',
		code,
		...args,
	];

	test("configures a program to use the tap, forwards its arguments, and exits with the program's status", async () => {
		const {url} = await startServer({speed: 1000});
		const code = `
			const base = process.env.OPENAI_BASE_URL;
			const {data} = await (await fetch(base + '/models')).json();
			const body = JSON.stringify({model: data[0].id, max_tokens: 2, messages: [{role: 'user', content: 'Hi'}]});
			await (await fetch(base + '/chat/completions', {method: 'POST', body})).text();
			console.log(process.argv.slice(1).join());
			process.exit(7);`;
		const {status, stdout, stderr, cwd} = await runCliProcess(
			buildTapArguments(url, `(async () => {${code}})()`, '--', '--help', '007'),
		);
		expect(status).toBe(7);
		expect(stdout).toBe('--help,007\n');
		expect(stderr).toMatch(/^http:\/\/127.0.0.1:\d+\n.*Saved tap.json\n$/s);
		expect(JSON.parse(readFileSync(join(cwd, 'tap.json')))).toMatchObject({status: 'complete', tap: {requests: 1}});
	});

	test('forwards a signal to the program, and exits after it', async () => {
		const {url} = await startServer();
		const code = "process.on('SIGTERM', () => process.exit(5)); console.log('ready'); setTimeout(() => {}, 60000)";
		const tap = spawnCli(buildTapArguments(url, code));
		await waitUntil(() => tap.output.stdout.includes('ready'));
		tap.signal('SIGTERM');
		expect(await tap.done).toMatchObject({status: 5, stderr: expect.stringContaining('Saved')});
	});

	test('reports a missing command, and keeps the file that it would have replaced', async () => {
		const {url} = await startServer();
		const cwd = createTempDirectory();
		writeFileSync(join(cwd, 'old.json'), 'kept');
		const args = ['tap', '--url', url, '--out', 'old.json', '--force', '--', 'no-such-agent'];
		const {status, stderr} = await runCliProcess(args, {cwd});
		expect([status, readFileSync(join(cwd, 'old.json'), 'utf8')]).toEqual([2, 'kept']);
		expect(stderr).toContain('Cannot start "no-such-agent": there is no such command');
		expect(existsSync(join(cwd, 'old.json.journal'))).toBe(false);
	});

	test('keeps forwarding after its standard output is closed', async () => {
		const server = await startServer({speed: 1000});
		const tap = await startTap(server.url, [], spawnCli);
		tap.child.stdout.destroy();
		await runConversation(tap.url, server.url, 3, formatTimePrefix);
		await waitUntil(() => tap.read('tap.json.journal').split('client_sample').length > 1);
		await runConversation(tap.url, server.url, 1);
		expect((await tap.end()).result.tap.requests).toBe(4);
	});
});

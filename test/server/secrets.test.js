import {readdirSync, readFileSync} from 'node:fs';
import {join} from 'node:path';
import * as fc from 'fast-check';
import {describe, expect, test} from 'vitest';
import {createRedactor} from '../../source/api/http/secrets.ts';
import {redactSavedSecrets} from '../../source/results/store/migrate.ts';
import {createTempDirectory} from '../helpers/cli.js';
import {openTestTarget, sendChatRequest} from '../helpers/client.js';
import {runLoop, startTestServer} from '../helpers/loop.js';

const key = 'sk-Example0Key1For2Tests3/Only+4';
const header = 'Example5Header6Value';
const password = 'Example7Pass8word';
const secretPattern = /Example\d|Key1For|Tests3|Header6|Pass8/i;
const escapeSequences = '\u001B]0;title\u0007\u001B[2J\u009B31m\u202E';

describe('the redactor', () => {
	const redactText = createRedactor([key, 'abc', '3']);

	test.each([
		['whole', key],
		['in capitals', key.toUpperCase()],
		['in a URL', encodeURIComponent(key)],
		['in base64', btoa(key)],
		['cut by the server', key.slice(0, 20)],
		['after an escape that swallows its first letter', `\u001B[${key}`],
		['parted by control characters', [...key].join('\u0000')],
	])('redacts a key that is echoed %s', (_, echo) => {
		expect(redactText(`Bad key: ${echo}.`)).toMatch(/^Bad key: (\[hidden\]|hidden\]|idden\])\.$/);
	});

	test('redacts a key at any truncation point', async () => {
		await fc.assert(
			fc.property(fc.nat(400), fc.string({unit: 'binary'}), (padding, noise) => {
				expect(redactText(`${'x'.repeat(padding)}${noise}${key}${noise}`)).not.toMatch(/sk-E|Example|\p{Cc}/u);
			}),
			{seed: 1, numRuns: 500},
		);
	});

	test('redacts a short value only as a whole word', () => {
		expect(redactText('abc in abcdef of llama-3')).toBe('[hidden] in abcdef of llama-3');
	});
});

test('nothing that the server echoes reaches the screen, the journal or the result', async () => {
	const echo = `${escapeSequences}${key} ${header} ${password}`;
	const cwd = createTempDirectory();
	let journal;
	const toolCall = {index: 0, id: echo, function: {name: echo, arguments: JSON.stringify({[echo]: echo})}};
	const responseHandlers = [
		call => call.json(500, {error: {message: `${JSON.stringify(call.headers)} ${echo}`}}),
		call => call.send({error: {message: `${'x'.repeat(280)}${key}`}}),
		call => call.write(`data: ${echo}\n\n`),
		call => call.text(307, '', {location: `/login?key=${encodeURIComponent(key)}`}),
		call => call.stream({reason: echo}),
	];
	const mock = await startTestServer({
		model: `model ${echo}`,
		entry: {owned_by: 'vllm', root: echo},
		routes: {'/version': call => call.json(200, {version: echo})},
		reply(call) {
			journal = readFileSync(join(cwd, 'result.json.journal'), 'utf8');
			const delta = call.index % 2 === 0 ? {content: echo} : {tool_calls: [toolCall]};
			return (
				responseHandlers[call.index]?.(call) ??
				(call.index < responseHandlers.length || call.stream({tokens: 1, delta}))
			);
		},
	});
	const loopStep = {
		kind: 'loop',
		agents: 1,
		mode: 'warm',
		turns: 6,
		first_turn_tokens: 100,
		growth_tokens: 50,
		output_tokens: 8,
	};
	const {stdout, stderr, result} = await runLoop(mock.url.replace('//', `//me:${password}@`), {
		cwd,
		steps: [loopStep, {kind: 'toolcalls', plain_reply: true}],
		args: ['--header', `X-Token: ${header}`, '--notes', `ran with --api-key ${key}`],
		env: {TURNSCOPE_API_KEY: key},
	});
	expect(mock.measured[0].headers).toMatchObject({authorization: `Bearer ${key}`, 'x-token': header});
	expect(result.toolcalls[0].checks.length).toBeGreaterThan(0);
	for (const text of [stdout, stderr, journal, JSON.stringify(result)]) {
		expect(text).not.toMatch(secretPattern);
		expect(text.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\u202E]|\\u001b/u);
	}
});

test.each([
	['a 401 that repeats the key', ['--api-key', key], 3],
	['a key that starts with a dash', ['--api-key', `-${header}`], 2],
	['a header without quotes', ['--header', 'X-Token:', header], 2],
	['a key with a line break', ['--api-key', `${key}\n${key}`], 2],
	['an address in the wrong place', [`http://me:${password}@localhost:1`], 2],
])('%s is rejected without leaking the secret', async (_, args, status) => {
	const mock = await startTestServer({chat: call => call.text(401, `Wrong: ${call.headers.authorization}`)});
	const outcome = await runLoop(mock, {args});
	expect([outcome.status, readdirSync(outcome.cwd)]).toEqual([status, ['small.json']]);
	expect(outcome.stdout + outcome.stderr).not.toMatch(secretPattern);
});

describe('--extra-body', () => {
	const settings = {top_p: 0.9, ignore_eos: true, reasoning_effort: 'high', stop: ['</answer>']};
	const extraBody = {...settings, hf: key, a: {b: [[{c: header}], password]}, vault: {stop: 'Example9Stop'}};
	const redactedBody = {
		...settings,
		hf: '[hidden]',
		a: {b: [[{c: '[hidden]'}], '[hidden]']},
		vault: {stop: '[hidden]'},
	};

	test('keeps its settings, and no other string is saved or shown, though the server echoes it', async () => {
		const cwd = createTempDirectory();
		let journal;
		const mock = await startTestServer({
			reply(call) {
				journal = readFileSync(join(cwd, 'result.json.journal'), 'utf8');
				return call.json(500, {error: {message: JSON.stringify({...call.body, messages: 0}).slice(-250)}});
			},
		});
		const {stdout, stderr, result} = await runLoop(mock, {cwd, args: ['--extra-body', JSON.stringify(extraBody)]});
		expect(mock.measured[0].body).toMatchObject(extraBody);
		expect(JSON.parse(result.method.extra_body)).toEqual(redactedBody);
		expect(result.requests[0].error).toContain('"hf":"[hidden]"');
		expect(stdout + stderr + journal + JSON.stringify(result)).not.toMatch(secretPattern);
	});

	test.each([
		['whole', JSON.stringify(extraBody), JSON.stringify(redactedBody)],
		['cut short', JSON.stringify(extraBody).slice(0, -5), '[hidden]'],
	])('that was saved in plaintext, %s, is redacted along with its echoes', (_, text, expected) => {
		const result = redactSavedSecrets({
			status: 'complete',
			method: {extra_body: text},
			levels: [{errors: {[`bad ${key}`]: 1, [`bad ${header}`]: 2}}],
			requests: [{error: `bad ${password}`}],
		});
		expect(result).toEqual({
			status: 'complete',
			method: {extra_body: expected},
			levels: [{errors: {'bad [hidden]': 3}}],
			requests: [{error: 'bad [hidden]'}],
		});
	});

	test('that is nested too deeply is rejected', async () => {
		const text = `{"a":${'['.repeat(20_000)}${']'.repeat(20_000)}}`;
		await expect(openTestTarget({url: '1', 'extra-body': text})).rejects.toThrow(/nested more than 64/);
	});
});

test.each([
	['one cookie of several', {header: ['Cookie: theme=dark; id=Example1']}, 'Example1'],
	['the password of a Basic header', {header: [`Authorization: Basic ${btoa('me:Example2')}`]}, 'Example2'],
	['a key that stands as the user name', {url: `http://${header}:x@localhost:1`}, header],
	['a query that is only a key', {url: `localhost:1/v1?${header}`}, header],
	['a query value with a plus', {url: 'localhost:1/v1?sig=Example+3'}, 'Example+3'],
	['a token after its scheme in the body', {'extra-body': '{"h":"Bearer Example4"}'}, 'Example4'],
	['a string as Python escapes it', {'extra-body': '{"h":"Pass8wört"}'}, 'Pass8w\\u00f6rt'],
	['the end of a long string', {'extra-body': JSON.stringify({h: `${'abcd'.repeat(25_000)}${key}`})}, key],
])('%s is redacted', async (_, flags, echo) => {
	const {server} = await openTestTarget({url: '1', ...flags});
	expect(server.redactText(`Wrong: ${echo}!`)).toBe('Wrong: [hidden]!');
});

describe("the model's name", () => {
	const model = 'Qwen/Qwen3-Coder:30b-a3b-instruct';

	test.each([
		['a header', '', ['--header', `x-ai-eg-model: ${model}`]],
		['a header, within a route', '', ['--header', `x-route: pool/${model}`]],
		['a header, without its owner', '', ['--header', 'x-deployment: Qwen3-Coder:30b-a3b-instruct']],
		['the query', `/v1?model=${encodeURIComponent(model)}`, []],
		['the body', '', ['--extra-body', JSON.stringify({metadata: {model, maker: 'Qwen'}})]],
	])('stays visible when %s repeats it, and a key beside it does not', async (_, path, args) => {
		const mock = await startTestServer({model, reply: call => call.text(500, `${model} refuses ${header}`)});
		const {result} = await runLoop(mock.url + path, {args: [...args, '--header', `x-tenant: ${header}`]});
		expect([result.server.model, result.label]).toEqual([model, model]);
		expect(result.requests[0].error).toBe(`HTTP 500: ${model} refuses [hidden]`);
	});

	test('is redacted if it equals the key', async () => {
		const {result} = await runLoop(await startTestServer({model: header}), {
			args: ['--header', `x-api-key: ${header}`],
		});
		expect(result.server.model).toBe('[hidden]');
	});
});

describe('credentials', () => {
	const flags = {'api-key': key, header: [`X-Token: ${header}`]};

	test('do not follow a redirect', async () => {
		const otherServer = await startTestServer();
		const {url} = await startTestServer({reply: call => call.text(308, '', {location: otherServer.url + call.path})});
		expect((await sendChatRequest((await openTestTarget({url, ...flags})).server)).error).toMatch(/redirects to/);
		expect(otherServer.calls).toEqual([]);
	});

	test("go to --metrics-url only on the server's own origin", async () => {
		const [mock, otherServer] = [await startTestServer(), await startTestServer()];
		for (const {url} of [mock, otherServer]) {
			await (await openTestTarget({url: mock.url, 'metrics-url': [url], ...flags})).metrics.explicitClients[0].get(
				'/metrics',
			);
		}
		expect(mock.calls[0].headers['x-token']).toBe(header);
		expect(JSON.stringify(otherServer.calls[0].headers)).not.toMatch(secretPattern);
	});

	test('in OPENAI_API_KEY go only to OPENAI_BASE_URL', async () => {
		const [mock, otherServer] = [await startTestServer(), await startTestServer()];
		const environment = {OPENAI_API_KEY: key, OPENAI_BASE_URL: `${mock.url}/v1`};
		for (const url of [undefined, mock.url, otherServer.url])
			await sendChatRequest((await openTestTarget({url}, environment)).server);
		await sendChatRequest((await openTestTarget({url: otherServer.url}, {OPENAI_API_KEY: key})).server);
		const keys = [...mock.calls, ...otherServer.calls].map(({headers}) => headers.authorization);
		expect(keys).toEqual([`Bearer ${key}`, `Bearer ${key}`, undefined, undefined]);
	});
});

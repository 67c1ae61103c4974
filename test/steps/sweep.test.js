import * as fc from 'fast-check';
import {expect, test} from 'vitest';
import {createBodyCollector} from '../../source/api/http/http.ts';
import {createArrayCountingReader} from '../../source/api/http/json-array-counter.ts';
import {startTestServer} from '../helpers/loop.js';
import {sleepMilliseconds} from '../helpers/mock-server.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {getWarningCodes, interruptStep, runStep} from '../helpers/step.js';

const singleCaseAxes = {n_prompts: 1, n_samples: 1, prompt_logprobs: 0, prompt_reuse: 'unique_prompts'};
const createSweepStep = overrides => ({
	kind: 'sweep',
	prompt_len: 400,
	gen_max_tokens: 8,
	...singleCaseAxes,
	...overrides,
});
const getRequestRows = result => result.sweeps[0].records.filter(row => row.kind === 'request');

test.each(['openai', 'tinker'])('%s: prompts are exact, and only a batch of the same prompt shares any', async api => {
	const server = await startTestSimulator();
	const axes = {n_prompts: [1, 3], n_samples: [1, 2], prompt_logprobs: [0, 1]};
	const step = createSweepStep({api, ...axes, prompt_reuse: ['same_prompt', 'unique_prompts'], repeats: 2});
	const {status, result} = await runStep(server, step);
	expect([status, getWarningCodes(result)]).toEqual([0, []]);
	const [{cases, records}] = result.sweeps;
	expect(records[0]).toMatchObject({kind: 'meta', prompt_len: 400, ...axes});
	expect(cases).toHaveLength(16);
	for (const item of cases) {
		const output_tokens = item.n_prompts * item.n_samples * 8;
		expect(item).toMatchObject({repeats: 2, requests_ok: item.n_prompts * 2, output_tokens});
	}
	for (const row of getRequestRows(result)) expect(row.batch_wall_s).toBeGreaterThanOrEqual(row.client_total_s - 1e-5);
	expect(new Set(result.requests.map(request => request.prompt_tokens))).toEqual(new Set([400]));
	const getCacheMisses = name =>
		result.requests.filter(({level, cached_tokens}) => level === name && cached_tokens === 0);
	expect(
		['1×1 same r2', '3×1 same r1', '3×1 same r2', '3×1 unique r2'].map(name => getCacheMisses(name).length),
	).toEqual([1, 1, 1, 3]);
});

test('a server without token ids gets text, and fields that it ignores leave their cases without a time', async () => {
	const mock = await startTestServer({tokenize: true});
	const {status, result} = await runStep(mock, createSweepStep({n_samples: [1, 2], prompt_logprobs: [0, 1]}));
	expect(status).toBe(0);
	expect(getRequestRows(result).map(row => row.ignored)).toEqual([null, 'prompt_logprobs', 'n_samples', 'n_samples']);
	expect(getRequestRows(result)).toMatchObject(Array(4).fill({ok: true, prompt_token0: null}));
	expect(mock.measured.map(({body}) => [typeof body.prompt, body.n, body.prompt_logprobs, body.temperature])).toEqual([
		['string', 1, undefined, 1],
		['string', 1, 1, 1],
		['string', 2, undefined, 1],
		['string', 2, 1, 1],
	]);
	for (const call of mock.measured) expect(Math.abs(call.promptTokens - 400)).toBeLessThanOrEqual(8);
	expect(result.sweeps[0].cases.map(item => item.batch_wall_s !== null)).toEqual([true, false, false, false]);
	expect(result.findings.find(({code}) => code === 'field_ignored').advice).toContain('n_samples=1');
});

test('usage that counts only the first sample is multiplied out', async () => {
	const choices = [0, 1, 2].map(index => ({index, text: 'x', finish_reason: 'length'}));
	const mock = await startTestServer({
		reply: call => call.json(200, {choices, usage: {...call.usage(), completion_tokens: 8}}),
	});
	const {result} = await runStep(mock, createSweepStep({n_samples: 3}));
	expect(getRequestRows(result)).toMatchObject([{ok: true, sequences: 3, output_tokens: 24}]);
});

test('an adapter is requested by its served name', async () => {
	const mock = await startTestServer();
	await runStep(mock, createSweepStep({model_path: 'my-lora'}));
	expect(mock.measured.map(call => call.body.model)).toEqual(['my-lora']);
});

test('a stopped batch keeps its rows, and gives no time', async () => {
	const mock = await startTestServer({reply: call => call.index < 2 && call.stream()});
	const result = await interruptStep(mock, createSweepStep({n_prompts: [1, 2]}), {
		signal: 'SIGINT',
		type: 'row',
		records: 2,
	});
	expect(result.sweeps[0].cases).toMatchObject([
		{requests_ok: 1},
		{requests_ok: 1, requests_failed: 0, batch_wall_s: null},
	]);
	expect(result.sweeps[0].cases[0].batch_wall_s).toBeGreaterThan(0);
});

/** Starts a Tinker server without a model list. A sample is ready after `ready_ms`, and polls return immediately. */
async function startTinkerServer({ready_ms = 0, before: interceptRequest} = {}) {
	const samples = [];
	const routes = {
		'/v1/models': call => call.json(404, {}),
		'/api/v1/create_session': call => call.json(200, {session_id: 's'}),
		'/api/v1/create_sampling_session': call => call.json(200, {sampling_session_id: 'ss'}),
		'/api/v1/asample': call => call.json(200, {request_id: String(samples.push(call) - 1)}),
		'/api/v1/retrieve_future'(call) {
			const sample = samples[call.body.request_id];
			sample.polls_ms = [...(sample.polls_ms ?? []), call.received_ms - sample.received_ms];
			if (sample.polls_ms.at(-1) < ready_ms)
				return call.json(sample.polls_ms.length % 2 ? 408 : 200, {type: 'try_again'});
			const tokens = Array(sample.body.sampling_params.max_tokens).fill(5);
			const prompt_logprobs = sample.body.prompt.chunks[0].tokens.map((_, index) => (index ? -1.5 : null));
			call.json(200, {sequences: [{tokens, stop_reason: 'length'}], prompt_logprobs});
		},
	};
	return Object.assign(await startTestServer({routes, before: interceptRequest}), {samples});
}

const modelOptions = {args: ['--model', 'base']};

test("Tinker requests have the official SDK's fields, and polling does not round the time", async () => {
	const server = await startTinkerServer({ready_ms: 330});
	const step = createSweepStep({api: 'tinker', model_path: 'tinker://run/a', prompt_logprobs: 1});
	const {status, result} = await runStep(server, step, {...modelOptions, env: {TINKER_API_KEY: 'tml-0123456789'}});
	expect(status).toBe(0);
	const calls = server.calls.filter(call => call.path.startsWith('/api/'));
	expect(new Set(calls.map(call => call.headers['x-api-key']))).toEqual(new Set(['tml-0123456789']));
	expect(calls.slice(0, 2).map(call => call.body)).toEqual([
		{tags: [], user_metadata: {}, sdk_version: expect.any(String), type: 'create_session'},
		{session_id: 's', sampling_session_seq_id: 0, model_path: 'tinker://run/a', type: 'create_sampling_session'},
	]);
	const [, {body, polls_ms}] = server.samples;
	expect(body).toEqual({
		num_samples: 1,
		prompt: {chunks: [{tokens: expect.objectContaining({length: 400}), type: 'encoded_text'}]},
		sampling_params: {max_tokens: 8, stop: [], temperature: 1, top_k: -1, top_p: 1},
		sampling_session_id: 'ss',
		seq_id: 1,
		prompt_logprobs: true,
		topk_prompt_logprobs: 0,
		type: 'sample',
	});
	// A 50 ms polling interval would give at most 8 polls.
	expect(polls_ms.length).toBeGreaterThan(8);
	expect(getRequestRows(result)[0].client_total_s).toBeGreaterThan(0.33);
	expect(getRequestRows(result)[0].client_total_s).toBeLessThan(0.34);
});

test('a 429 is counted and not retried, and an echoed key is redacted', async () => {
	const interceptRequest = call =>
		call.body?.seq_id === 1 && call.json(429, {detail: `slow down, ${call.headers['x-api-key']}`});
	const server = await startTinkerServer({before: interceptRequest});
	const options = {...modelOptions, env: {TINKER_API_KEY: 'tml-0123456789'}};
	const {status, result, stdout, stderr} = await runStep(
		server,
		createSweepStep({api: 'tinker', n_prompts: 2}),
		options,
	);
	expect(status).toBe(1);
	expect(server.calls.filter(call => call.path.endsWith('asample'))).toHaveLength(3);
	expect(result.levels[0].errors).toEqual({'HTTP 429: slow down, [hidden]': 1});
	expect(JSON.stringify(result) + stdout + stderr).not.toContain('0123456789');
});

test('a sample that stays pending times out', async () => {
	const server = await startTinkerServer({
		before: call => call.body?.request_id === '1' && sleepMilliseconds(20).then(() => call.json(408, {})),
	});
	const {result} = await runStep(server, createSweepStep({api: 'tinker'}), {
		args: [...modelOptions.args, '--timeout', '1'],
	});
	expect(result.requests).toMatchObject([{outcome: 'timeout', error: expect.stringContaining('--timeout')}]);
});

test('a server without the Tinker API, or one that rejects the key, ends the run with a message', async () => {
	const step = createSweepStep({api: 'tinker'});
	const nonTinkerRun = await runStep(await startTestServer(), step);
	expect([nonTinkerRun.status, nonTinkerRun.stderr]).toEqual([3, expect.stringContaining('api=openai')]);
	const authenticatedServer = await startTestSimulator({api_key: 'tml-0123456789'});
	const args = ['--model', 'simulated-27b'];
	expect((await runStep(authenticatedServer, step, {args})).stderr).toContain('valid key');
	const {status, result} = await runStep(authenticatedServer, step, {args, env: {TINKER_API_KEY: 'tml-0123456789'}});
	expect([status, result.simulated]).toEqual([0, true]);
});

test('the streaming JSON array counter counts array entries and keeps the other fields, for any chunking', async () => {
	const text = fc.oneof(fc.string({unit: 'grapheme'}), fc.constantFrom('}],', '\\', '"', '"big":[1]', '\\"]'));
	const value = fc.oneof(fc.jsonValue({maxDepth: 3}), text, fc.record({decoded: text}));
	const property = fc.property(
		fc.array(value),
		value,
		fc.integer({min: 1, max: 50}),
		fc.nat(2),
		(list, otherValue, chunkSize, indent) => {
			const buildBody = largeArray => ({
				before: otherValue,
				choices: [{big: largeArray, none: {big: null}}, {big: largeArray}],
				after: [otherValue],
			});
			const bytes = Buffer.from(JSON.stringify(buildBody(list), null, indent));
			const reader = createArrayCountingReader(createBodyCollector(1e9), 'big');
			for (let offset = 0; offset < bytes.length; offset += chunkSize)
				reader.read(bytes.subarray(offset, offset + chunkSize), 0);
			expect(JSON.stringify(JSON.parse(reader.text()))).toBe(
				JSON.stringify(buildBody(list.filter(item => item !== null).length)),
			);
		},
	);
	await fc.assert(property, {seed: 5, numRuns: 300});
});

test('a request rejected as over the context length is skipped, not failed', async () => {
	const error = "This model's maximum context length is 405 tokens.";
	const {result} = await runStep(
		await startTestServer({reply: call => call.json(400, {error})}),
		createSweepStep({n_prompts: 2}),
	);
	expect(result.levels).toMatchObject([{requests_failed: 0, requests_over_window: 2}]);
	expect(result.sweeps[0].cases).toMatchObject([{requests_ok: 0, requests_failed: 0, batch_wall_s: null}]);
});

import {describe, expect, test} from 'vitest';
import {createTokenIds, parseEvents, startTestSimulator} from '../helpers/simulator.js';

const tools = ['get_weather', 'read_file'].map(name => ({type: 'function', function: {name}}));
const getStreamedText = events => events.map(event => event.choices?.[0]?.delta.content ?? '').join('');
const getToolCalls = ({choices}) =>
	choices[0].message.tool_calls.map(call => [call.function.name, JSON.parse(call.function.arguments)]);

describe('the API', () => {
	test('marks every response as simulated', async () => {
		const {url} = await startTestSimulator({model: 'mine', window: 4096, metrics: false});
		const responses = await Promise.all(
			['/v1/models', '/health', '/version', '/metrics'].map(path => fetch(url + path)),
		);
		expect(responses.map(response => response.status)).toEqual([200, 200, 200, 404]);
		for (const response of responses) expect(response.headers.get('x-turnscope-simulated')).toBe('1');
		expect((await responses[0].json()).data).toMatchObject([{id: 'mine', owned_by: 'turnscope', max_model_len: 4096}]);
	});

	test('streams a role, a chunk for each token, the usage and an end', async () => {
		const server = await startTestSimulator();
		const stream_options = {include_usage: true, continuous_usage_stats: true};
		const events = await server.stream('Hi', {max_tokens: 3, stream_options});
		const {count, tokens} = await server.post('/tokenize', {messages: [{role: 'user', content: 'Hi'}]});
		expect(tokens).toHaveLength(count);
		expect(events).toMatchObject([
			{choices: [{delta: {role: 'assistant', content: ''}}], usage: {completion_tokens: 0}},
			{choices: [{finish_reason: null}], usage: {completion_tokens: 1}},
			{choices: [{finish_reason: null}], usage: {completion_tokens: 2}},
			{choices: [{finish_reason: 'length'}], usage: {completion_tokens: 3}},
			{choices: [], usage: {prompt_tokens: count, completion_tokens: 3}},
			'[DONE]',
		]);
		expect(getStreamedText(events)).toBe((await server.chat('Hi', {max_tokens: 3})).choices[0].message.content);
	});

	test('streams each sample of a plain completion, and counts the prompt once', async () => {
		const server = await startTestSimulator();
		const body = {prompt: createTokenIds(1, 20), n: 2, stream: true, stream_options: {include_usage: true}};
		const events = parseEvents(await (await server.send('/v1/completions', body)).text());
		const choices = events.flatMap(event => event.choices ?? []);
		expect(choices.filter(choice => choice.index === 1 && choice.text)).toHaveLength(16);
		expect(events.at(-2).usage).toMatchObject({prompt_tokens: 20, completion_tokens: 32});
	});

	test.each([
		[{prompt: createTokenIds(1, 91), max_tokens: 10}, 400, 'maximum context length is 100 tokens'],
		[{model: 'absent'}, 404, '`absent` does not exist'],
		[{n: 2, temperature: 0}, 400, 'n must be 1'],
		[{max_tokens: 0}, 400, 'max_tokens'],
		[{prompt: [1.5]}, 400, 'prompt'],
		[{stream: true, prompt_logprobs: 1}, 400, 'prompt_logprobs'],
	])('rejects bad request %#', async (fields, status, message) => {
		const server = await startTestSimulator({window: 100});
		const response = await server.send('/v1/completions', {prompt: 'Hi', ...fields});
		expect([response.status, (await response.json()).error.message]).toEqual([
			status,
			expect.stringContaining(message),
		]);
		expect((await server.complete(createTokenIds(1, 90), {max_tokens: 10})).usage.total_tokens).toBe(100);
	});

	test('requires the API key on the API but not on the metrics', async () => {
		const server = await startTestSimulator({api_key: 'secret'});
		const getStatusForKey = async key =>
			(await fetch(`${server.url}/v1/models`, {headers: {authorization: `Bearer ${key}`}})).status;
		expect([await getStatusForKey('wrong'), await getStatusForKey('secret')]).toEqual([401, 200]);
		expect(await server.metric('num_requests_running')).toBe(0);
	});

	test('never responds faster than its rates allow, however short a step is', async () => {
		const server = await startTestSimulator({speed: 10, prefill_tok_s: 2000, decode_tok_s: 2000});
		await server.complete(createTokenIds(1, 1000), {max_tokens: 1001});
		expect(server.log[0].ttft_s).toBeGreaterThanOrEqual(0.05);
		expect(server.log[0].e2e_s).toBeGreaterThanOrEqual(0.0999);
		expect(await server.metric('inter_token_latency_seconds_sum')).toBeCloseTo(0.05, 6);
	});

	test('logs only the latest requests', async () => {
		const server = await startTestSimulator({log_entries: 2});
		for (const id of 'abc') await server.post('/v1/completions', {prompt: id}, {headers: {'x-request-id': id}});
		expect(server.log).toMatchObject([
			{index: 1, request_id: 'b', outcome: 'ok'},
			{index: 2, request_id: 'c', outcome: 'ok'},
		]);
		expect(await (await fetch(`${server.url}/log`)).json()).toEqual(server.log);
	});
});

describe('the model', () => {
	test('stops at EOS unless generation is forced', async () => {
		const server = await startTestSimulator();
		const getFirstChoice = async fields =>
			(await server.chat('Explain the build.', {max_tokens: 500, ...fields})).choices[0];
		expect(await getFirstChoice()).toMatchObject({
			finish_reason: 'stop',
			message: {content: expect.stringMatching(/^[A-Z].+\.$/)},
		});
		expect((await getFirstChoice({ignore_eos: true})).finish_reason).toBe('length');
		expect((await getFirstChoice({min_tokens: 300})).finish_reason).toBe('stop');
		const [unforcedTokens, ignoreEosTokens, minTokensOutput] = server.log.map(entry => entry.output_tokens);
		expect([unforcedTokens < 100, ignoreEosTokens, minTokensOutput > 300]).toEqual([true, 500, true]);
	});

	test.each([
		['What is the weather in Helsinki?', [['get_weather', {city: 'Helsinki'}]]],
		['Weather for New York, in Celsius', [['get_weather', {city: 'New York', unit: 'celsius'}]]],
		['Get the weather in both Helsinki and Oslo.', ['Helsinki', 'Oslo'].map(city => ['get_weather', {city}])],
		['Read the file `src/a-b/c_d.test.ts`.', [['read_file', {path: 'src/a-b/c_d.test.ts'}]]],
		['Reply with the single word hello.', []],
	])('calls the tools that fit "%s"', async (question, calls) => {
		expect(getToolCalls(await (await startTestSimulator()).chat(question, {tools}))).toEqual(calls);
	});

	test('streams calls as deltas that merge by index', async () => {
		const events = await (await startTestSimulator()).stream('Weather in Helsinki and Oslo?', {tools});
		const deltas = events.flatMap(event => event.choices?.[0].delta.tool_calls ?? []);
		const secondCallDeltas = deltas.filter(delta => delta.index === 1);
		expect(secondCallDeltas[0]).toMatchObject({id: expect.any(String), function: {name: 'get_weather'}});
		expect(secondCallDeltas.map(delta => delta.function.arguments).join('')).toBe('{"city":"Oslo"}');
		expect([getStreamedText(events), events.at(-2).choices[0].finish_reason]).toEqual(['', 'tool_calls']);
	});

	test("returns the requested word, and uses a tool's result", async () => {
		const server = await startTestSimulator();
		expect(getStreamedText(await server.stream('Reply with the single word "pong".'))).toBe('pong');
		const {message} = (await server.chat('Weather in Oslo?', {tools})).choices[0];
		const messages = [{role: 'user', content: 'Weather in Oslo?'}, message, {role: 'tool', content: '{"sky":"sleet"}'}];
		expect(getStreamedText(await server.stream('', {messages, tools}))).toContain('sleet');
	});

	test('without a tool parser, calls come as text or the request is rejected', async () => {
		const sendWithToolParser = async tool_parser =>
			(await startTestSimulator({tool_parser})).chat('Weather in Oslo?', {tools});
		const {message, finish_reason} = (await sendWithToolParser('text')).choices[0];
		expect([message.tool_calls, finish_reason]).toEqual([[], 'stop']);
		expect(message.content).toBe('<tool_call>\n{"name": "get_weather", "arguments": {"city":"Oslo"}}\n</tool_call>');
		expect((await sendWithToolParser('reject')).error.message).toContain('--tool-call-parser');
	});

	test('finds codes in a prompt of a million tokens', async () => {
		const server = await startTestSimulator({window: 1_100_000, pool_tokens: 1_100_000});
		const filler = ' word'.repeat(333_334);
		const prompt = `${filler} KQZT-481902${filler} ABCD-000001${filler}\nList every code above.`;
		const {choices, usage} = await server.chat(prompt, {max_tokens: 50});
		expect(choices[0].message.content).toBe('KQZT-481902, ABCD-000001');
		expect(usage.prompt_tokens).toBeGreaterThan(1_000_000);
	});
});

describe('faults', () => {
	const body = {messages: [{role: 'user', content: 'Hi'}], max_tokens: 10, stream: true};
	async function injectFault(fault, fields) {
		const server = await startTestSimulator({fault_rate: 1, faults: [fault]});
		return {server, response: await server.send('/v1/chat/completions', {...body, ...fields})};
	}

	test.each([429, 503])('%i rejects the request before any computation', async status => {
		const {server, response} = await injectFault(String(status));
		expect(response.status).toBe(status);
		expect(server.log).toMatchObject([{outcome: 'fault', fault: String(status), computed_tokens: 0}]);
	});

	test('an error comes halfway through a stream, or as a 500 without one', async () => {
		const events = parseEvents(await (await injectFault('stream_error')).response.text());
		expect(events).toHaveLength(8);
		expect(events.slice(-3)).toMatchObject([{choices: [{finish_reason: null}]}, {error: {code: 500}}, '[DONE]']);
		expect((await injectFault('stream_error', {stream: false})).response.status).toBe(500);
	});

	test('a cut stream loses its connection', async () => {
		const {server, response} = await injectFault('cut');
		await expect(response.text()).rejects.toThrow('terminated');
		expect(server.log).toMatchObject([{outcome: 'fault', output_tokens: 5}]);
	});

	test('an empty reply ends normally with no text', async () => {
		const events = parseEvents(await (await injectFault('empty')).response.text());
		expect([getStreamedText(events), events.at(-2).choices[0].finish_reason]).toEqual(['', 'stop']);
	});

	test('a stalled stream stays open until the server closes', async () => {
		const {server, response} = await injectFault('stall');
		const text = response.text().catch(() => 'broken');
		await expect.poll(() => server.log[0].outcome, {timeout: 60_000}).toBe('fault');
		expect(await Promise.race([text, server.metric('num_requests_running')])).toBe(0);
		await server.close();
		expect(await text).toBe('broken');
	});

	test('the seed decides which requests fail, at about the given rate', async () => {
		async function collectFaults(seed) {
			const server = await startTestSimulator({fault_rate: 0.3, faults: ['429', 'empty'], seed});
			for (let count = 0; count < 100; count++) await server.complete('Hi');
			return server.log.map(entry => entry.fault);
		}
		const [firstFaults, sameSeedFaults, otherSeedFaults] = await Promise.all([1, 1, 2].map(collectFaults));
		expect(sameSeedFaults).toEqual(firstFaults);
		expect(otherSeedFaults).not.toEqual(firstFaults);
		expect(new Set(firstFaults)).toEqual(new Set([null, '429', 'empty']));
		expect(Math.abs(firstFaults.filter(Boolean).length - 30)).toBeLessThan(14);
	});
});

describe('the Tinker API', () => {
	const sample = {
		prompt: {chunks: [{type: 'encoded_text', tokens: createTokenIds(1, 100)}]},
		sampling_params: {max_tokens: 8},
	};
	const baseModelRequest = {...sample, base_model: 'simulated-27b'};
	const retrieveSample = async (server, request) =>
		server.post('/api/v1/retrieve_future', await server.post('/api/v1/asample', request));

	test('holds a poll until the samples are ready', async () => {
		const server = await startTestSimulator({speed: 1});
		const result = await retrieveSample(server, {...baseModelRequest, num_samples: 2, prompt_logprobs: true});
		const lengths = result.sequences.map(({tokens, logprobs, stop_reason}) => [
			tokens.length,
			logprobs.length,
			stop_reason,
		]);
		expect(lengths).toEqual(Array(2).fill([8, 8, 'length']));
		expect(result.prompt_logprobs).toEqual([null, ...Array(99).fill(expect.any(Number))]);
	});

	test("keeps an adapter's cache apart from the base model's", async () => {
		const server = await startTestSimulator();
		const {session_id} = await server.post('/api/v1/create_session', {tags: [], sdk_version: '0'});
		const adapter = {session_id, sampling_session_seq_id: 0, model_path: 'tinker://run/weights'};
		const {sampling_session_id} = await server.post('/api/v1/create_sampling_session', adapter);
		const cachedTokens = [];
		for (const request of [baseModelRequest, baseModelRequest, {...sample, sampling_session_id, seq_id: 0}]) {
			cachedTokens.push((await retrieveSample(server, request)).prompt_cache_hit_tokens);
		}
		expect(cachedTokens).toEqual([0, 96, 0]);
	});

	test('rejects a wrong key and an unknown request, and reports a failed sample', async () => {
		const authenticatedServer = await startTestSimulator({api_key: 'tml-secret'});
		const getStatusForKey = async key =>
			(await authenticatedServer.send('/api/v1/retrieve_future', {request_id: 'none'}, {headers: {'x-api-key': key}}))
				.status;
		expect([await getStatusForKey('wrong'), await getStatusForKey('tml-secret')]).toEqual([401, 404]);
		const failingServer = await startTestSimulator({fault_rate: 1, faults: ['stream_error']});
		expect(await retrieveSample(failingServer, baseModelRequest)).toEqual({
			error: expect.any(String),
			category: 'server',
		});
	});
});

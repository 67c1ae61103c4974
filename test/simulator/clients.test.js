import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';
import {describe, expect, test} from 'vitest';
import {startTestSimulator} from '../helpers/simulator.js';

const model = 'simulated-27b';
const instructions = 'You work in a repository. '.repeat(20);
const parameters = {type: 'object', properties: {path: {type: 'string'}}, required: ['path']};
const toolNames = ['bash', 'read_file', 'edit'];
const createUserMessage = content => ({role: 'user', content});
const question = createUserMessage('Read the file src/a.ts and tell me what it does.');

const createOpenaiClient = (url, apiKey) => new OpenAI({baseURL: `${url}/v1`, apiKey, maxRetries: 0});
const createAnthropicClient = (url, authToken) => new Anthropic({baseURL: url, authToken, apiKey: null, maxRetries: 0});
const buildMessagesBody = messages => ({
	model,
	system: instructions,
	messages,
	tools: toolNames.map(name => ({name, input_schema: parameters})),
});

/** Each function sends a request through the vendor SDK and returns the response in a common format. */
const requestSenders = {
	async chat(url, history, {stream, key = 'key', limit = 500, ...fields} = {}) {
		const {completions} = createOpenaiClient(url, key).chat;
		const tools = toolNames.map(name => ({type: 'function', function: {name, parameters}}));
		const messages = [{role: 'system', content: instructions}, ...history];
		const body = {model, messages, tools, max_tokens: limit, ...fields};
		// The SDK keeps only the last delta of an unknown field.
		let reasoning = '';
		const {choices, usage} = stream
			? await completions
					.stream({...body, stream_options: {include_usage: true}})
					.on('chunk', chunk => {
						reasoning += chunk.choices[0]?.delta.reasoning ?? '';
					})
					.finalChatCompletion()
			: await completions.create(body);
		const {message, finish_reason} = choices[0];
		reasoning ||= message.reasoning ?? '';
		const calls = message.tool_calls ?? [];
		return {
			text: message.content ?? '',
			reasoning,
			calls: calls.map(call => [call.function.name, JSON.parse(call.function.arguments)]),
			isCut: finish_reason === 'length',
			usage: [usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens],
			withResult: content => [
				{...message, reasoning},
				{role: 'tool', tool_call_id: calls[0].id, content},
			],
		};
	},
	async messages(url, history, {stream, key = 'key', limit = 500, ...fields} = {}) {
		const {messages} = createAnthropicClient(url, key);
		const body = {...buildMessagesBody(history), max_tokens: limit, ...fields};
		const {content, usage, stop_reason} = await (stream ? messages.stream(body).finalMessage() : messages.create(body));
		const calls = content.filter(block => block.type === 'tool_use');
		return {
			text: content.map(block => block.text ?? '').join(''),
			reasoning: content.map(block => block.thinking ?? '').join(''),
			calls: calls.map(call => [call.name, call.input]),
			isCut: stop_reason === 'max_tokens',
			usage: [usage.input_tokens + usage.cache_read_input_tokens, usage.cache_read_input_tokens, usage.output_tokens],
			withResult: result => [
				{role: 'assistant', content},
				createUserMessage([{type: 'tool_result', tool_use_id: calls[0].id, content: result}]),
			],
		};
	},
	async responses(url, input, {stream, key = 'key', limit = 500, ...fields} = {}) {
		const {responses} = createOpenaiClient(url, key);
		const tools = toolNames.map(name => ({type: 'function', name, parameters}));
		const body = {model, instructions, input, tools, max_output_tokens: limit, ...fields};
		const {output, usage, status, error} = await (stream
			? responses.stream(body).finalResponse()
			: responses.create(body));
		if (status === 'failed') throw new Error(error.message);
		const getItemText = type => output.find(item => item.type === type)?.content[0].text ?? '';
		const calls = output.filter(item => item.type === 'function_call');
		return {
			text: getItemText('message'),
			reasoning: getItemText('reasoning'),
			calls: calls.map(call => [call.name, JSON.parse(call.arguments)]),
			isCut: status === 'incomplete',
			usage: [usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens],
			withResult: result => [...output, {type: 'function_call_output', call_id: calls[0].call_id, output: result}],
		};
	},
};

describe.each(Object.keys(requestSenders))('the vendor SDK for %s', api => {
	const sendRequest = requestSenders[api];

	describe.each([
		['whole', false],
		['streamed', true],
	])('%s', (_, stream) => {
		test('reads reasoning and a call, and its next request hits both', async () => {
			const {url, log} = await startTestSimulator({reasoning: true, block_size: 1});
			const firstCompletion = await sendRequest(url, [question], {stream});
			expect(firstCompletion).toMatchObject({text: '', calls: [['read_file', {path: 'src/a.ts'}]], isCut: false});
			expect(firstCompletion.reasoning).toMatch(/^[A-Z][\w .]+\.$/);
			const secondCompletion = await sendRequest(url, [question, ...firstCompletion.withResult('It adds 17.')], {
				stream,
			});
			expect(secondCompletion).toMatchObject({text: expect.stringContaining('It adds 17.'), calls: []});
			const expectedCachedTokens = log[0].prompt_tokens + log[0].output_tokens - 1;
			expect(secondCompletion.usage).toEqual([log[1].prompt_tokens, expectedCachedTokens, log[1].output_tokens]);
		});

		test('reads parallel calls exactly', async () => {
			const values = [{path: '\t"é🙂"\n', lines: [1, null]}, {path: '</tool_call>'}];
			const message = createUserMessage(`Call edit with ${values.map(value => JSON.stringify(value)).join(' and ')}.`);
			const {calls} = await sendRequest((await startTestSimulator()).url, [message], {stream});
			expect(calls).toEqual(values.map(value => ['edit', value]));
		});

		test('reads a reply of a forced length', async () => {
			const {isCut, usage} = await sendRequest((await startTestSimulator()).url, [createUserMessage('Hi')], {
				stream,
				limit: 200,
				min_tokens: 200,
			});
			expect([isCut, usage[2]]).toEqual([true, 200]);
		});

		test.each(['stream_error', 'cut'])('fails on the fault %s', async fault => {
			const {url, log} = await startTestSimulator({fault_rate: 1, faults: [fault]});
			const reason = fault === 'cut' ? /terminated|connection/i : 'the engine failed';
			await expect(sendRequest(url, [createUserMessage('Hi')], {stream})).rejects.toThrow(reason);
			expect(log).toMatchObject([{outcome: 'fault', fault}]);
		});
	});

	test('gets the call that it requires', async () => {
		const tool_choice = api === 'messages' ? {type: 'any'} : 'required';
		const {calls} = await sendRequest((await startTestSimulator()).url, [createUserMessage('Hi')], {tool_choice});
		expect(calls).toEqual([['bash', {path: 'unknown'}]]);
	});

	test.each([
		[{window: 100}, 400, 'maximum context length'],
		[{api_key: 'other'}, 401, 'Unauthorized'],
		[{model: 'other'}, 404, 'does not exist'],
		[{apis: Object.keys(requestSenders).filter(otherApi => otherApi !== api)}, 404, '404'],
		[{fault_rate: 1, faults: ['429']}, 429, 'too busy'],
	])('is rejected under %j', async (settings, status, message) => {
		const pendingRequest = sendRequest((await startTestSimulator(settings)).url, [question], {stream: true});
		await expect(pendingRequest).rejects.toMatchObject({status, message: expect.stringContaining(message)});
	});
});

test('a conversation is the same prompt on every API, and is counted without generating', async () => {
	const {url, log} = await startTestSimulator({block_size: 1, api_key: 'key'});
	const {input_tokens} = await createAnthropicClient(url, 'key').messages.countTokens(buildMessagesBody([question]));
	for (const sendRequest of Object.values(requestSenders)) await sendRequest(url, [question]);
	expect(log.map(entry => entry.prompt_tokens)).toEqual(Array(3).fill(input_tokens));
	expect(log.map(entry => entry.cached_tokens)).toEqual([0, input_tokens - 1, input_tokens - 1]);
});

test('an error of the Messages API has its own shape', async () => {
	const server = await startTestSimulator();
	expect(await server.post('/v1/messages?beta=true', {messages: [question]})).toEqual({
		type: 'error',
		error: {type: 'invalid_request_error', message: 'max_tokens: Field required'},
	});
});

import {expect, test} from 'vitest';
import {createPromptRenderFunction, findPromptDivergence} from '../../source/server/render.ts';
import {openTestTarget} from '../helpers/client.js';
import {startTestServer} from '../helpers/loop.js';

const getContentText = content => (typeof content === 'string' ? content : content.map(part => part.text).join(''));
const renderTemplate = ({messages, tools = []}) =>
	tools.map(tool => `[${tool.function.name}]`).join('') +
	messages
		.map(message => {
			const calls = (message.tool_calls ?? []).map(call => `${call.function.name}${call.function.arguments}`);
			const reasoning = message.reasoning ?? message.reasoning_content ?? '';
			return `<${message.role}>${reasoning}${getContentText(message.content)}${calls.join('')}`;
		})
		.join('');
const encodeText = text => [...text].map(character => character.codePointAt(0));
const decodeTokens = tokens => String.fromCodePoint(...tokens);

const routes = {
	vllm: {
		'/tokenize': call => call.json(200, {tokens: encodeText(renderTemplate(call.body))}),
		'/detokenize': call => call.json(200, {prompt: decodeTokens(call.body.tokens)}),
	},
	sglang: {
		'/v1/tokenize': call => call.json(200, {tokens: encodeText(renderTemplate(call.body))}),
		'/v1/detokenize': call => call.json(200, {text: decodeTokens(call.body.tokens)}),
	},
	'llama.cpp': {
		'/apply-template': call => call.json(200, {prompt: renderTemplate(call.body)}),
		'/tokenize': call => call.json(200, {tokens: encodeText(call.body.content)}),
	},
	ollama: {
		'/v1/chat/completions': call =>
			call.json(200, call.body._debug_render_only ? {_debug_info: {rendered_template: renderTemplate(call.body)}} : {}),
	},
};

async function startMockEngine(engine, version = null, engineRoutes = routes[engine]) {
	const mock = await startTestServer({routes: engineRoutes});
	const {server} = await openTestTarget({url: mock.url});
	return {mock, render: createPromptRenderFunction(server, {engine, version})};
}

const renderRequest = {api: 'chat', body: {model: 'mock', messages: [{role: 'user', content: 'Hi'}]}, promptTokens: 8};

test.each(['vllm', 'sglang', 'llama.cpp'])(
	'%s gives tokens and text, unless its own count refutes them',
	async engine => {
		const {render} = await startMockEngine(engine);
		expect(await render(renderRequest)).toEqual({tokens: encodeText('<user>Hi'), text: '<user>Hi'});
		expect(await render({...renderRequest, promptTokens: 9})).toBeNull();
	},
);

test('vLLM is given reasoning under the name that it reads when it tokenizes', async () => {
	const {mock, render} = await startMockEngine('vllm');
	await render({...renderRequest, body: {messages: [{role: 'assistant', content: '', reasoning_content: 'Hm.'}]}});
	expect(mock.calls[0].body.messages[0].reasoning).toBe('Hm.');
});

test('Ollama gives text only, and a version that might generate gets no request', async () => {
	expect(await (await startMockEngine('ollama', '0.100.1')).render(renderRequest)).toEqual({
		tokens: null,
		text: '<user>Hi',
	});
	for (const version of ['0.9.6', null]) {
		const {mock, render} = await startMockEngine('ollama', version);
		expect(await render(renderRequest)).toBeNull();
		expect(mock.calls).toEqual([]);
	}
});

test('an engine that cannot render, or returns invalid tokens, gives null', async () => {
	expect(await (await startMockEngine('openai')).render(renderRequest)).toBeNull();
	expect(await (await startMockEngine('vllm', null, {})).render(renderRequest)).toBeNull();
	const invalidRoutes = {'/tokenize': call => call.json(200, {tokens: [...'<user>Hi']})};
	expect(await (await startMockEngine('vllm', null, invalidRoutes)).render(renderRequest)).toBeNull();
});

test("the server's count picks among an engine's ways to adapt a Messages request", async () => {
	const {render} = await startMockEngine('vllm');
	const body = {
		system: [
			{type: 'text', text: 'x-anthropic-billing-header: 1;'},
			{type: 'text', text: 'Rules.'},
		],
		tools: [{name: 'read', input_schema: {}}],
		messages: [
			{role: 'user', content: 'Hi'},
			{role: 'system', content: 'Note.'},
			{
				role: 'assistant',
				content: [
					{type: 'thinking', thinking: 'Hm.'},
					{type: 'tool_use', id: 'a', name: 'read', input: {}},
				],
			},
			{role: 'user', content: [{type: 'tool_result', tool_use_id: 'a', content: 'Text'}]},
		],
	};
	const inlineSystemPrompt = '[read]<system>Rules.<user>Hi<system>Note.<assistant>Hm.read{}<tool>Text';
	const hoistedSystemPrompt = '[read]<system>Rules.Note.<user>Hi<assistant>Hm.read{}<tool>Text';
	for (const text of [inlineSystemPrompt, hoistedSystemPrompt]) {
		expect((await render({api: 'messages', body, promptTokens: text.length})).text).toBe(text);
	}
	expect(await render({api: 'messages', body, promptTokens: inlineSystemPrompt.length + 1})).toBeNull();
	expect(await render({api: 'messages', body, promptTokens: null})).toBeNull();
});

test.each([
	['llama.cpp', '[read]'],
	['vllm', '[read][team__spawn]'],
])('%s merges the items of a response into one message', async (engine, tools) => {
	const body = {
		instructions: 'Rules.',
		tools: [
			{type: 'function', name: 'read'},
			{type: 'namespace', name: 'team', tools: [{type: 'function', name: 'spawn'}]},
			{type: 'web_search'},
		],
		input: [
			{role: 'user', content: [{type: 'input_text', text: 'Hi'}]},
			{type: 'reasoning', content: [{type: 'reasoning_text', text: 'Hm.'}]},
			{type: 'message', role: 'assistant', content: [{type: 'output_text', text: 'So.'}]},
			{type: 'function_call', call_id: 'a', name: 'read', arguments: '{}'},
			{type: 'function_call_output', call_id: 'a', output: 'Text'},
		],
	};
	const text = `${tools}<system>Rules.<user>Hi<assistant>Hm.So.read{}<tool>Text`;
	const {render} = await startMockEngine(engine);
	expect((await render({api: 'responses', body, promptTokens: text.length})).text).toBe(text);
});

test('two prompts diverge at a token, with an excerpt of at most 80 sanitized characters', () => {
	const createRenderedPrompt = text => ({tokens: encodeText(text), text});
	const commonPrefix = `${'a'.repeat(99)}\n`;
	const divergence = findPromptDivergence(
		createRenderedPrompt(commonPrefix + 'b'.repeat(100)),
		createRenderedPrompt(`${commonPrefix}\u001b[2J${'c'.repeat(100)}`),
	);
	expect(divergence).toMatchObject({token: 100, character: 100, sharedFraction: 0.5});
	expect(divergence.excerpt).toEqual({shared: `${'a'.repeat(23)}↵`, before: 'b'.repeat(28), after: 'c'.repeat(24)});
	expect(findPromptDivergence(createRenderedPrompt('ab'), createRenderedPrompt('abc'))).toMatchObject({
		sharedFraction: 1,
		excerpt: null,
	});
});

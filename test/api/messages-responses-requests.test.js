import * as fc from 'fast-check';
import {describe, expect, test} from 'vitest';
import {findProtocolByPath} from '../../source/api/protocols/all-protocols.ts';
import {messagesProtocol} from '../../source/api/protocols/messages.ts';
import {writeRequest} from '../../source/api/protocols/protocol.ts';
import {responsesProtocol} from '../../source/api/protocols/responses.ts';

const settings = {model: 'tiny', maxTokens: 64, stream: true, fields: {temperature: 0}};
const serializeRequest = (protocol, conversation, requestSettings = settings) =>
	JSON.parse(JSON.stringify(writeRequest(protocol, conversation, requestSettings)));

const schema = {type: 'object', properties: {path: {type: 'string'}}};
const toolTurn = {
	tools: [{type: 'function', name: 'read', description: 'Read a file.', parameters: schema}],
	messages: [
		{role: 'system', content: 'Be brief.'},
		{role: 'user', content: 'What is in a?'},
		{
			role: 'assistant',
			content: [
				{type: 'reasoning', text: 'Read it.'},
				{type: 'text', text: 'Looking.'},
				{type: 'tool_call', id: 'c1', name: 'read', arguments: '{"path":"a"}'},
			],
		},
		{role: 'user', content: [{type: 'tool_result', callId: 'c1', content: 'Nothing.'}]},
	],
};

test('a tool turn is serialized in the Messages format', () => {
	expect(serializeRequest(messagesProtocol, toolTurn)).toEqual({
		model: 'tiny',
		max_tokens: 64,
		stream: true,
		temperature: 0,
		system: 'Be brief.',
		tools: [{name: 'read', description: 'Read a file.', input_schema: schema}],
		messages: [
			{role: 'user', content: 'What is in a?'},
			{
				role: 'assistant',
				content: [
					{type: 'thinking', thinking: 'Read it.', signature: ''},
					{type: 'text', text: 'Looking.'},
					{type: 'tool_use', id: 'c1', name: 'read', input: {path: 'a'}},
				],
			},
			{role: 'user', content: [{type: 'tool_result', tool_use_id: 'c1', content: 'Nothing.'}]},
		],
	});
});

test('a tool turn is serialized in the Responses format', () => {
	expect(serializeRequest(responsesProtocol, toolTurn)).toEqual({
		model: 'tiny',
		max_output_tokens: 64,
		stream: true,
		temperature: 0,
		instructions: 'Be brief.',
		tools: [{type: 'function', name: 'read', description: 'Read a file.', parameters: schema}],
		input: [
			{type: 'message', role: 'user', content: 'What is in a?'},
			{type: 'reasoning', summary: [], content: [{type: 'reasoning_text', text: 'Read it.'}]},
			{type: 'message', role: 'assistant', content: [{type: 'output_text', text: 'Looking.'}]},
			{type: 'function_call', call_id: 'c1', name: 'read', arguments: '{"path":"a"}'},
			{type: 'function_call_output', call_id: 'c1', output: 'Nothing.'},
		],
	});
});

const anyText = fc.string({unit: 'grapheme'});
const createRecordUnion = (...records) => fc.oneof(...records.map(record => fc.record(record)));
const createConstant = fc.constant;
const textPart = fc.record({type: createConstant('text'), text: anyText});
const anyContent = fc.oneof(anyText, fc.array(textPart, {minLength: 1, maxLength: 3}));
const anyArguments = fc.dictionary(fc.constantFrom('path', 'text'), anyText).map(input => JSON.stringify(input));
const anyAssistant = fc
	.tuple(
		fc.array(fc.record({type: createConstant('reasoning'), text: anyText}), {maxLength: 2}),
		fc.array(textPart, {minLength: 1, maxLength: 2}),
		fc.array(fc.record({type: createConstant('tool_call'), id: anyText, name: anyText, arguments: anyArguments}), {
			maxLength: 3,
		}),
	)
	.map(parts => ({role: 'assistant', content: parts.flat()}));
const anyNonAssistant = createRecordUnion(
	{role: fc.constantFrom('user', 'system'), content: anyContent},
	{
		role: createConstant('user'),
		content: fc.tuple(fc.record({type: createConstant('tool_result'), callId: anyText, content: anyContent})),
	},
);
const anyConversation = fc.record({
	messages: fc.array(fc.tuple(anyNonAssistant, anyAssistant), {maxLength: 5}).map(turns => turns.flat()),
	tools: fc.array(
		fc.record({
			type: createConstant('function'),
			name: anyText,
			description: anyText,
			parameters: createConstant(schema),
		}),
	),
});

describe.each([messagesProtocol, responsesProtocol])('$name', protocol => {
	test('any conversation round-trips', async () => {
		const property = fc.property(anyConversation, conversation => {
			expect(protocol.readRequest(serializeRequest(protocol, conversation))).toEqual({conversation, settings});
		});
		await fc.assert(property, {seed: 1, numRuns: 200});
	});

	test('any JSON in a request’s arrays is parsed or rejected, without throwing', async () => {
		const anyJson = fc.jsonValue({maxDepth: 2});
		const types = ['text', 'thinking', 'tool_use', 'tool_result', 'message', 'reasoning', 'function_call', 'function'];
		const anyTypedItem = fc.record({
			type: fc.constantFrom(...types),
			content: anyJson,
			summary: anyJson,
			input: anyJson,
		});
		const anyMessage = fc.record({
			role: fc.constantFrom('user', 'assistant'),
			content: fc.array(fc.oneof(anyJson, anyTypedItem)),
		});
		const anyItemList = fc.array(fc.oneof(anyJson, anyTypedItem, anyMessage), {maxLength: 3});
		const property = fc.property(anyItemList, anyJson, (entries, system) => {
			const parsedRequest = protocol.readRequest({
				[protocol.listField]: entries,
				tools: entries,
				system,
				instructions: system,
			});
			if (parsedRequest)
				expect(serializeRequest(protocol, parsedRequest.conversation).tools).toHaveLength(entries.length);
		});
		await fc.assert(property, {seed: 1, numRuns: 300});
		expect([null, 'text', [], {}].map(protocol.readRequest)).toEqual([null, null, null, null]);
	});
});

const cacheControl = {cache_control: {type: 'ephemeral'}};
const createMessageItem = (role, type, text) => ({type: 'message', role, id: `msg_${text}`, content: [{type, text}]});

test.each([
	[
		'marks, signatures, images and server tools',
		messagesProtocol,
		{
			system: [
				{type: 'text', text: 'One.'},
				{type: 'text', text: 'Two.', ...cacheControl},
			],
			tools: [
				{name: 'read', input_schema: schema, defer_loading: true, ...cacheControl},
				{type: 'web_search_20250305', name: 'web_search'},
			],
			thinking: {type: 'adaptive'},
			messages: [
				{role: 'user', content: [{type: 'image', source: {type: 'base64', data: 'AA=='}}]},
				{role: 'system', content: 'Later.'},
				{
					role: 'assistant',
					content: [
						{type: 'thinking', thinking: 'Hm.', signature: 'signed'},
						{type: 'redacted_thinking', data: 'AA=='},
						{type: 'tool_use', id: 'c1', name: 'read', input: {}, ...cacheControl},
					],
				},
				{
					role: 'user',
					content: [{type: 'tool_result', tool_use_id: 'c1', content: 'No.', is_error: true, ...cacheControl}],
				},
			],
		},
	],
	['a system message at the start of its list', messagesProtocol, {messages: [{role: 'system', content: 'One.'}]}],
	[
		'a system message at the start of its list',
		responsesProtocol,
		{input: [{type: 'message', role: 'system', content: 'A'}]},
	],
	[
		'item ids, summaries, images and other tools',
		responsesProtocol,
		{
			tools: [{type: 'namespace', name: 'files', tools: []}, {type: 'web_search'}],
			store: false,
			input: [
				createMessageItem('developer', 'input_text', 'rules'),
				{type: 'message', role: 'user', content: [{type: 'input_image', image_url: 'data:,'}]},
				{type: 'reasoning', id: 'rs_1', summary: [{type: 'summary_text', text: 'Hm.'}], encrypted_content: 'Hm.'},
				createMessageItem('assistant', 'output_text', 'first'),
				{type: 'custom_tool_call', call_id: 'c1', name: 'patch', input: '+a'},
				createMessageItem('assistant', 'output_text', 'second'),
				{type: 'function_call', id: 'fc_1', call_id: 'c2', name: 'read', arguments: '{"path": "a"}'},
				{type: 'custom_tool_call_output', call_id: 'c1', output: 'Done.'},
				{type: 'function_call_output', call_id: 'c2', output: [{type: 'input_text', text: 'a'}]},
			],
		},
	],
])('a request with %s round-trips (%#)', (_, protocol, fields) => {
	const body = {model: 'tiny', stream: true, ...fields};
	const parsedRequest = protocol.readRequest(body);
	expect(serializeRequest(protocol, parsedRequest.conversation, parsedRequest.settings)).toEqual(body);
});

test('a bare string is one user message in Responses', () => {
	expect(responsesProtocol.readRequest({input: 'Hello'}).conversation.messages).toEqual([
		{role: 'user', content: 'Hello'},
	]);
});

test('a path identifies its API, and the token counting path matches none', () => {
	const paths = ['/v1/messages?beta=true', '/v1/responses', '/v1/messages/count_tokens'];
	expect(paths.map(findProtocolByPath)).toEqual([messagesProtocol, responsesProtocol, undefined]);
});

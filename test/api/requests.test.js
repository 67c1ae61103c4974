import * as fc from 'fast-check';
import {describe, expect, test} from 'vitest';
import {findProtocolByPath, protocols} from '../../source/api/protocols/all-protocols.ts';
import {BodyWriter} from '../../source/api/protocols/body-writer.ts';
import {chatProtocol} from '../../source/api/protocols/chat.ts';
import {writeConversation, writeRequest} from '../../source/api/protocols/protocol.ts';

const roundTripJson = value => JSON.parse(JSON.stringify(value));
const createTextPart = content => ({type: 'text', text: content});

describe('a chat request', () => {
	const toolCall = {id: 'call1', type: 'function', function: {name: 'read', arguments: '{"path":  "a"}'}};

	test.each([{max_tokens: 32_000}, {max_completion_tokens: 16_384}, {}])('round-trips with %j', tokenLimitFields => {
		const body = {
			model: 'coder',
			stream: true,
			stream_options: {include_usage: true},
			...tokenLimitFields,
			messages: [
				{role: 'developer', content: 'Be brief.'},
				{
					role: 'user',
					content: [{...createTextPart('Look.'), cache_control: {type: 'ephemeral'}}, {type: 'image_url'}],
				},
				{role: 'assistant', content: null, reasoning_content: 'Hm.', tool_calls: [toolCall]},
				{role: 'tool', tool_call_id: 'call1', content: [createTextPart('A file.')]},
				{role: 'assistant', content: '', reasoning: 'Again.', tool_calls: [toolCall]},
				{role: 'tool', tool_call_id: 'call1', content: 'A file.', name: 'read'},
				{role: 'system', content: 'Time is short.'},
				{role: 'function', content: 'An old kind of result.'},
				{role: 'assistant', content: [createTextPart('Done'), createTextPart('.')]},
			],
			tools: [{type: 'function', function: {name: 'read', parameters: {}, strict: false}}, {type: 'web_search'}],
		};
		const {conversation, settings} = chatProtocol.readRequest(body);
		expect(settings.maxTokens).toBe(Object.values(tokenLimitFields)[0] ?? null);
		expect(conversation.messages[2].content).toEqual([
			{type: 'reasoning', text: 'Hm.', field: 'reasoning_content'},
			{type: 'tool_call', id: 'call1', ...toolCall.function},
		]);
		expect(roundTripJson(writeRequest(chatProtocol, conversation, settings))).toEqual(body);
	});

	test('is parsed or rejected for any content', async () => {
		const anyJson = fc.jsonValue({maxDepth: 2});
		const role = fc.constantFrom('user', 'assistant', 'tool');
		const message = fc.oneof(anyJson, fc.record({role, content: anyJson, tool_calls: anyJson}));
		const body = fc.oneof(anyJson, fc.record({messages: fc.array(message, {maxLength: 2}), tools: anyJson}));
		const keepsAllMessages = input =>
			[undefined, input?.messages?.length].includes(chatProtocol.readRequest(input)?.conversation.messages.length);
		await fc.assert(fc.property(body, keepsAllMessages), {seed: 1});
	});

	test('is identified by its path', () => {
		expect(findProtocolByPath('/gateway/v1/chat/completions/?version=2')).toBe(chatProtocol);
		expect(findProtocolByPath('/v1/completions')).toBeUndefined();
	});
});

describe.each(protocols)('a body writer for $name', protocol => {
	const nonce = '123456789012';
	const createSegment = (previous, role, content) => ({
		previous,
		depth: (previous?.depth ?? -1) + 1,
		role,
		getText: () => content,
	});
	const rootSegment = createSegment(null, 'system', nonce);

	const createToolSegment = (previous, content) => ({
		...createSegment(previous, 'user', content),
		messages: isLast => [
			{role: 'assistant', content: [{type: 'tool_call', id: 'call1', name: 'read', arguments: '{}'}]},
			{role: 'user', content: [{type: 'tool_result', callId: 'call1', content: isLast ? `${content}!` : content}]},
		],
	});

	function buildMessages(segment, isLast = true) {
		if (!segment) return [];
		const previousMessages = buildMessages(segment.previous, false);
		if (segment.messages) return [...previousMessages, ...segment.messages(isLast)];
		const continuesMessage = segment.previous?.role === segment.role && !segment.previous.messages;
		const contentPrefix = continuesMessage ? `${previousMessages.pop().content}\n` : '';
		return [...previousMessages, {role: segment.role, content: contentPrefix + segment.getText()}];
	}

	test('serializes any prompt of a branching history as a non-incremental writer would', async () => {
		const kind = fc.constantFrom('system', 'user', 'assistant', 'tool use');
		const steps = fc.array(fc.tuple(fc.nat(2), kind, fc.string({unit: 'grapheme'}), fc.boolean()));
		await fc.assert(
			fc.property(steps, generatedSteps => {
				const writer = new BodyWriter();
				const segments = [rootSegment];
				for (const [backtrackCount, role, content, isRepeated] of generatedSteps) {
					const previous = segments.at(-1 - backtrackCount) ?? rootSegment;
					segments.push(
						role === 'tool use' ? createToolSegment(previous, content) : createSegment(previous, role, content),
					);
					const prompt = isRepeated ? previous : segments.at(-1);
					const expectedBody = {...writeConversation(protocol, {messages: buildMessages(prompt)}), model: 'coder'};
					expect(String(writer.write(prompt, {model: 'coder'}, {protocol}))).toBe(JSON.stringify(expectedBody));
				}
			}),
			{seed: 1},
		);
	});

	test('generates the text of each history segment only once', () => {
		let renderCount = 0;
		const writer = new BodyWriter();
		let prompt = rootSegment;
		for (let turn = 0; turn < 20; turn++) {
			prompt = {...createSegment(prompt, turn % 3 ? 'user' : 'assistant'), getText: () => String(++renderCount)};
			writer.write(prompt, {model: 'coder'}, {protocol});
		}
		expect(renderCount).toBe(20);
	});

	test('changes the nonce of cold requests only', () => {
		const writer = new BodyWriter();
		const prompt = createSegment(rootSegment, 'user', 'Hello.');
		const [warmBody, cold, secondColdBody, secondWarmBody] = [false, true, true, false].map(cold =>
			String(writer.write(prompt, {model: 'coder'}, {protocol, cold})),
		);
		expect(new Set([warmBody, cold, secondColdBody]).size).toBe(3);
		expect(cold.replace(/\d{12}/, nonce)).toBe(warmBody);
		expect(secondWarmBody).toBe(warmBody);
	});
});

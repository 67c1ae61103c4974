import {readFileSync} from 'node:fs';
import * as fc from 'fast-check';
import {describe, expect, test} from 'vitest';
import {classifyFailure, parseContextLengthFromError} from '../../source/api/protocols/error-classification.ts';
import {messagesProtocol} from '../../source/api/protocols/messages.ts';
import {responsesProtocol} from '../../source/api/protocols/responses.ts';
import {findToolCallDefects} from '../../source/steps/toolcalls/call-format.ts';
import {decodeChunks, normalizeCompletion, splitBytes} from './decode-bytes.js';
import {
	normalizeAnthropicMessage,
	normalizeOpenaiResponse,
	parseWithAnthropicSdk,
	parseWithOpenaiSdk,
} from './vendor-sdks.js';

function readResponseFixture(name) {
	const rawResponse = readFileSync(new URL(`../../fixtures/engines/${name}.http`, import.meta.url), 'utf8');
	const [, status, body] = /^HTTP\S+ (\d+).*?\r?\n\r?\n(.*)$/s.exec(rawResponse);
	return {status: Number(status), body};
}

function decodeFixture(engine, protocol, name, stream = true) {
	const {status, body} = readResponseFixture(`${engine}/apis/${protocol.id}-${name}`);
	return decodeChunks(protocol, [body], {status, stream});
}

const engines = ['llama.cpp', 'ollama', 'sglang', 'vllm-0.36'];
const engineProtocolPairs = engines.flatMap(engine =>
	[messagesProtocol, responsesProtocol].map(protocol => [engine, protocol.id, protocol]),
);

/** OpenAI's SDK throws on these engines' streams, so the response in their last event is the expected value instead. */
const unreadableByOpenai = ['llama.cpp', 'ollama'];

async function getExpectedCompletion(engine, protocol, stream) {
	if (protocol === messagesProtocol) return normalizeAnthropicMessage(await parseWithAnthropicSdk(stream));
	if (!unreadableByOpenai.includes(engine)) return normalizeOpenaiResponse(await parseWithOpenaiSdk(stream));
	await expect(parseWithOpenaiSdk(stream)).rejects.toThrow();
	return normalizeOpenaiResponse(JSON.parse(stream.slice(stream.lastIndexOf('data: ') + 'data: '.length)).response);
}

describe.each(engineProtocolPairs)('%s, %s', (engine, id, protocol) => {
	test.each(['text', 'call', 'two-calls', 'cut'])('the %s stream decodes identically for any chunking', async name => {
		const {body} = readResponseFixture(`${engine}/apis/${id}-${name}-stream`);
		const expected = await getExpectedCompletion(engine, protocol, body);
		// Ollama streams the text before a tool call, but omits it from its final response.
		if (engine === 'ollama' && protocol === responsesProtocol && name === 'call') expected.content = 'Let me check.\n';
		expect(expected.reasoning).not.toBe('');
		const property = fc.property(fc.array(fc.integer({min: 1, max: 400}), {minLength: 1}), sizes => {
			expect(normalizeCompletion(decodeChunks(protocol, splitBytes(body, sizes)))).toEqual(expected);
		});
		await fc.assert(property, {seed: 1, numRuns: 15, examples: [[[1]]]});
	});

	test('reasoning is sent back in the format in which it was received', async () => {
		const {reasoning, reasoningExtra} = decodeFixture(engine, protocol, 'call-stream');
		const part = {type: 'reasoning', text: reasoning, extra: reasoningExtra};
		const [serializedMessage] = JSON.parse(JSON.stringify(protocol.writeMessage({role: 'assistant', content: [part]})));
		const {body} = readResponseFixture(`${engine}/apis/${id}-call-stream`);
		if (protocol === messagesProtocol) {
			expect(serializedMessage.content[0]).toEqual({signature: '', ...(await parseWithAnthropicSdk(body)).content[0]});
		} else {
			const itemDoneLine = body.split('\n').find(line => /^data: .*"response.output_item.done"/.test(line));
			expect(serializedMessage).toEqual(JSON.parse(itemDoneLine.slice('data: '.length)).item);
		}
	});

	test('a non-streamed response has its reasoning, its tool call and the same prompt size as a stream', () => {
		const completion = decodeFixture(engine, protocol, 'call', false);
		expect(completion).toMatchObject({outcome: 'ok', finishReason: 'tool_calls', usage: {output: 52}});
		expect(completion.reasoning.trim()).toBe('I should look up the weather.');
		expect(normalizeCompletion(completion).calls).toMatchObject([{name: 'get_weather', input: {city: 'Helsinki'}}]);
		expect(findToolCallDefects(completion.toolCalls, {streamed: false})).toEqual([]);
		expect(completion.usage.prompt).toBe(decodeFixture(engine, protocol, 'call-stream').usage.prompt);
	});

	test('streamed tool calls have a defect only where the vendor SDK cannot parse them', () => {
		const {toolCalls} = decodeFixture(engine, protocol, 'two-calls-stream');
		const isUnreadable = protocol === responsesProtocol && unreadableByOpenai.includes(engine);
		expect(findToolCallDefects(toolCalls, {streamed: true})).toHaveLength(isUnreadable ? 1 : 0);
	});

	test('a bad request is rejected with the server’s error message', () => {
		const completion = decodeFixture(engine, protocol, 'refused');
		expect(classifyFailure(completion)).toBe('rejected');
		expect(completion.error).toMatch(/content|input|item|messages/i);
	});
});

test.each(engineProtocolPairs.filter(([engine]) => engine !== 'ollama'))(
	'%s, %s: a long prompt exceeds the context length',
	(...pair) => {
		const [engine, , protocol] = pair;
		const completion = decodeFixture(engine, protocol, 'too-long');
		expect(classifyFailure(completion)).toBe('over_window');
		expect(parseContextLengthFromError(completion)).toBe(engine === 'sglang' ? 4090 : 4096);
	},
);

test('Ollama’s token count for a truncated prompt replaces the estimate at the start of its stream', () => {
	expect(decodeFixture('ollama', messagesProtocol, 'too-long').usage.prompt).toBe(4096);
});

test('the token limit gives the finish reason "length" wherever the engine reports it', () => {
	const getFinishReasons = protocol =>
		engines.map(engine => decodeFixture(engine, protocol, 'cut-stream').finishReason);
	expect(getFinishReasons(messagesProtocol)).toEqual(['length', 'length', 'length', 'length']);
	expect(getFinishReasons(responsesProtocol)).toEqual(['stop', 'stop', 'length', 'length']);
});

test('a router without the API rejects the request with its status', () => {
	const {status, body} = readResponseFixture('sglang-router/messages-missing');
	const completion = decodeChunks(messagesProtocol, [body], {status});
	expect(completion).toMatchObject({outcome: 'error', status: 404});
	expect(classifyFailure(completion)).toBe('rejected');
});

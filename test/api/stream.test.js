import * as fc from 'fast-check';
import {describe, expect, test} from 'vitest';
import {chatProtocol} from '../../source/api/protocols/chat.ts';
import {createCompletionReader} from '../../source/api/protocols/completion-reader.ts';
import {EventStream} from '../../source/api/protocols/event-stream.ts';
import {OutputAccumulator} from '../../source/api/protocols/output-accumulator.ts';
import {systemClock} from '../../source/base/clock.ts';
import {limits} from '../../source/base/limits.ts';
import {getScriptedCompletion} from '../helpers/client.js';
import {createChunk, sleepMilliseconds} from '../helpers/mock-server.js';

const propertyOptions = {seed: 1, numRuns: 300};
const formatSseData = event => `data: ${JSON.stringify(event)}\n\n`;
const sendTokens = (call, count) => {
	for (let sentTokens = 0; sentTokens < count; sentTokens++) call.token();
};

function parseStream(text, splitPoints = []) {
	const bytes = Buffer.from(text);
	const output = new OutputAccumulator(true);
	const stream = new EventStream(systemClock, output, () => {});
	const offsets = [
		0,
		...splitPoints.map(splitPoint => splitPoint % (bytes.length + 1)).sort((a, b) => a - b),
		bytes.length,
	];
	for (const [index, end] of offsets.slice(1).entries()) stream.read(bytes.subarray(offsets[index], end), index);
	stream.end();
	return output;
}

const splitPoints = fc.array(fc.nat(), {maxLength: 40, size: 'max'});

describe('framing', () => {
	const contentArbitrary = fc.oneof(
		fc.string({unit: 'grapheme'}),
		fc.constantFrom('中', '\u2028', '\u0085', '\n\ndata: [DONE]', '😀'),
	);
	const style = fc.record({
		start: fc.constantFrom('', '\uFEFF', '\n'),
		lineEnd: fc.constantFrom('\n', '\r\n', '\r'),
		field: fc.constantFrom('data: ', 'data:', 'event: message\ndata: ', 'id: 7\ndata: '),
		between: fc.constantFrom('', ':\n', ': ping\n\n', 'event: ping\ndata: 1\n\n', 'retry: 10\n\n'),
		end: fc.constantFrom('', '\n', '\n\n', '\n\ndata: [DONE]', '\n\ndata: [DONE]\n\n'),
	});

	test('any chunking of the same events, in any framing style, gives the same completion', async () => {
		await fc.assert(
			fc.property(
				fc.array(contentArbitrary),
				style,
				splitPoints,
				(fragments, {start, lineEnd, field, between, end}, offsets) => {
					const usage = {prompt_tokens: 9, completion_tokens: 5};
					const events = [
						...fragments.map(content => createChunk({content})),
						createChunk({}, 'stop'),
						{choices: [], usage},
					];
					const text = start + events.map(event => field + JSON.stringify(event)).join(`\n\n${between}`) + end;
					expect(parseStream(text.replaceAll('\n', lineEnd), offsets)).toMatchObject({
						content: fragments.join(''),
						finishReason: 'stop',
						error: null,
						counts: {prompt: 9, output: 5},
					});
				},
			),
			propertyOptions,
		);
	});

	test('an event of any shape leaves token counts that are integers or null', async () => {
		const anyJson = fc.jsonValue({maxDepth: 2});
		const createLooseRecord = fields => fc.oneof(anyJson, fc.record(fields, {requiredKeys: []}));
		const delta = createLooseRecord({
			content: anyJson,
			tool_calls: fc.oneof(anyJson, fc.array(createLooseRecord({index: anyJson, function: anyJson}))),
		});
		const event = createLooseRecord({
			choices: fc.oneof(anyJson, fc.array(createLooseRecord({delta, finish_reason: anyJson}))),
			usage: createLooseRecord({
				prompt_tokens: anyJson,
				completion_tokens: anyJson,
				prompt_tokens_details: createLooseRecord({cached_tokens: anyJson}),
			}),
		});
		await fc.assert(
			fc.property(fc.array(event), events => {
				for (const count of Object.values(parseStream(events.map(formatSseData).join('')).counts)) {
					expect(count === null || (Number.isInteger(count) && count >= 0)).toBe(true);
				}
			}),
			propertyOptions,
		);
	});

	test('tool calls are reassembled from any interleaving of their fragments', async () => {
		const fragments = fc.array(fc.tuple(fc.nat(2), fc.string({unit: 'grapheme'})), {minLength: 1});
		await fc.assert(
			fc.property(fragments, splitPoints, (parts, offsets) => {
				const calls = new Map();
				const events = parts.map(([index, text], position) => {
					const initialFields = calls.has(index) ? {} : {id: `call_${index}`, name: `tool_${index}`};
					calls.set(index, {
						...initialFields,
						...calls.get(index),
						arguments: (calls.get(index)?.arguments ?? '') + text,
					});
					const part = {index, id: initialFields.id, function: {name: initialFields.name, arguments: text}};
					return createChunk({tool_calls: [part]}, position === parts.length - 1 ? 'tool_calls' : null);
				});
				expect([...parseStream(events.map(formatSseData).join(''), offsets).toolCalls.values()]).toEqual([
					...calls.values(),
				]);
			}),
			propertyOptions,
		);
	});

	test('tool calls that all have index 0 are distinguished by id', () => {
		const calls = ['a', 'b'].map(id => ({index: 0, id, function: {name: 'read', arguments: `{"path":"${id}"}`}}));
		const {toolCalls} = parseStream(calls.map(call => formatSseData(createChunk({tool_calls: [call]}))).join(''));
		expect([...toolCalls.values()].map(call => call.arguments)).toEqual(['{"path":"a"}', '{"path":"b"}']);
	});
});

describe('a success', () => {
	test('needs no [DONE]', async () => {
		const completion = await getScriptedCompletion(call => {
			sendTokens(call, 2);
			call.response.end(formatSseData(createChunk({}, 'stop')));
		});
		expect(completion).toMatchObject({outcome: 'ok', content: ' each test'});
	});

	test('does not wait for a server that keeps the stream open after [DONE]', async () => {
		const completion = await getScriptedCompletion(call =>
			call.write(`${formatSseData(createChunk({content: 'Hi'}, 'stop'))}data: [DONE]\n\n`),
		);
		expect(completion.outcome).toBe('ok');
		await completion.call.closed;
	});

	test('does not depend on the content type', async () => {
		const stream = formatSseData(createChunk({content: 'Hi'}, 'stop'));
		const nonStreamedBody = JSON.stringify({choices: [{message: {content: 'Hi'}, finish_reason: 'stop'}]});
		const streamed = await getScriptedCompletion(call => call.text(200, stream, {'content-type': 'application/json'}));
		expect(streamed).toMatchObject({outcome: 'ok', content: 'Hi', buffered: false});
		const notStreamed = await getScriptedCompletion(call =>
			call.text(200, nonStreamedBody, {'content-type': 'text/event-stream'}),
		);
		expect(notStreamed).toMatchObject({outcome: 'ok', content: 'Hi', buffered: true});
	});
});

describe('a failure', () => {
	const doneEvent = 'data: [DONE]\n\n';
	test.each([
		['a close without a finish reason', '', /incomplete/],
		['[DONE] without a finish reason', doneEvent, /incomplete/],
		['a close inside an event', 'data: {"choi', /incomplete/],
		['an error object', formatSseData({error: {message: 'boom'}}) + doneEvent, /^boom$/],
		['an error string', formatSseData({error: 'boom'}) + doneEvent, /^boom$/],
		['an event of object error', formatSseData({object: 'error', message: 'boom'}) + doneEvent, /^boom$/],
		['an event named error', 'event: error\ndata: boom\n\n', /^boom$/],
		['a field named error', 'error: {"message":"boom"}\n\n', /^boom$/],
		[
			'an error after the finish reason',
			formatSseData(createChunk({}, 'stop')) + formatSseData({error: {message: 'boom'}}),
			/^boom$/,
		],
		['the finish reason abort', formatSseData(createChunk({}, 'abort')) + doneEvent, /"abort"/],
		['an event that is not JSON', `data: {oops\n\n${formatSseData(createChunk({}, 'stop'))}${doneEvent}`, /unreadable/],
	])('after five tokens: %s', async (_, streamTail, error) => {
		const completion = await getScriptedCompletion(call => {
			sendTokens(call, 5);
			call.response.end(streamTail);
		});
		expect(completion).toMatchObject({outcome: 'error', error: expect.stringMatching(error)});
	});

	test.each([
		['a role and [DONE]', 200, formatSseData(createChunk({role: 'assistant'})) + doneEvent, /^empty response$/],
		['a finish reason alone', 200, formatSseData(createChunk({content: ''}, 'length')) + doneEvent, /^empty response$/],
		['no body', 200, '', /^empty response$/],
		['an error as JSON with status 200', 200, '{"error":{"message":"boom"}}', /^boom$/],
		['a web page', 200, '<html>Sign in</html>', /^unreadable response: .*Sign in/],
		["a proxy's page", 502, '<html><title>Bad Gateway</title></html>', /^HTTP 502: Bad Gateway$/],
		['a list of details', 422, '{"detail":[{"msg":"no"}]}', /^HTTP 422: .*no/],
	])('with no token: %s', async (_, status, body, error) => {
		const completion = await getScriptedCompletion(call => call.text(status, body));
		expect(completion).toMatchObject({outcome: 'error', first_s: null, error: expect.stringMatching(error)});
	});

	test('a reset connection', async () => {
		const completion = await getScriptedCompletion(async call => {
			sendTokens(call, 5);
			await sleepMilliseconds(20);
			call.response.destroy();
		});
		expect(completion).toMatchObject({
			outcome: 'error',
			error: expect.stringMatching(/incomplete/),
			reconnected: false,
		});
	});

	test('an error in a stream that stays open ends the request immediately', async () => {
		const completion = await getScriptedCompletion(call => call.send({error: {message: 'boom'}}));
		expect(completion.error).toBe('boom');
		await completion.call.closed;
	});

	test('an event over the size limit', async () => {
		const completion = await getScriptedCompletion(call =>
			call.write(`data: ${'x'.repeat(limits.eventCharacters + 1)}`),
		);
		expect(completion.error).toMatch(/over the size limit of 16,777,216 characters/);
		await completion.call.closed;
	});
});

describe('keep-alive whitespace', () => {
	const nonStreamedBody = {choices: [{message: {content: 'Hello'}, finish_reason: 'stop'}]};

	function decodeResponseChunks(...chunks) {
		const context = {clock: systemClock, redactText: text => text};
		const reader = createCompletionReader(chatProtocol, {stream: true, keepText: true}, context);
		reader.start(200);
		for (const [at_s, text] of chunks.entries()) reader.read(Buffer.from(text), at_s);
		return reader.buildCompletion({
			status: 200,
			headers: {},
			transportError: null,
			sent_s: 0,
			ended_s: 9,
			reconnected: false,
		});
	}

	test.each([
		['a non-streamed response', JSON.stringify(nonStreamedBody)],
		['a stream', formatSseData(createChunk({content: 'Hello'}, 'stop'))],
	])('may come before %s', (_, body) => {
		expect(decodeResponseChunks('\n', ' '.repeat(100), `\n${body}`)).toMatchObject({outcome: 'ok', content: 'Hello'});
	});

	test('alone is an empty response', () => {
		expect(decodeResponseChunks('\n').error).toBe('empty response');
	});
});

test('an event of the type error fails a chat stream with its message', () => {
	expect(parseStream(formatSseData({type: 'error', message: 'Overloaded'})).error).toContain('Overloaded');
});

import * as fc from 'fast-check';
import {describe, expect, test} from 'vitest';
import {messagesProtocol} from '../../source/api/protocols/messages.ts';
import {responsesProtocol} from '../../source/api/protocols/responses.ts';
import {findToolCallDefects} from '../../source/steps/toolcalls/call-format.ts';
import {decodeChunks, decodeEvents, formatSseEvent, normalizeCompletion, splitBytes} from './decode-bytes.js';
import {
	normalizeAnthropicMessage,
	normalizeOpenaiResponse,
	parseWithAnthropicSdk,
	parseWithOpenaiSdk,
} from './vendor-sdks.js';

/** A part is `{kind, pieces}`: text, reasoning or a tool call, with its stream deltas in `pieces`. */
const createTextPart = (...fragments) => ({kind: 'text', pieces: fragments});
const createCallPart = (...fragments) => ({kind: 'call', pieces: fragments});
const defaultTokenCounts = {computed: 30, cached: 70, output: 5};

function buildBlockEvents({kind, pieces: fragments}, index) {
	const [content_block, type, field] = {
		text: [{type: 'text', text: ''}, 'text_delta', 'text'],
		reasoning: [{type: 'thinking', thinking: ''}, 'thinking_delta', 'thinking'],
		call: [{type: 'tool_use', id: `call_${index}`, name: 'edit', input: {}}, 'input_json_delta', 'partial_json'],
	}[kind];
	const deltas = fragments.map(fragment => ({type, [field]: fragment}));
	if (kind === 'reasoning') deltas.push({type: 'signature_delta', signature: 'signed'});
	return [
		{type: 'content_block_start', index, content_block},
		...deltas.map(delta => ({type: 'content_block_delta', index, delta})),
		{type: 'content_block_stop', index},
	];
}

function buildMessagesEvents(parts, {computed: computedTokens, cached, output} = defaultTokenCounts) {
	const usage = {input_tokens: computedTokens, cache_read_input_tokens: cached, output_tokens: 1};
	return [
		{type: 'message_start', message: {role: 'assistant', content: [], usage}},
		{type: 'ping'},
		...parts.flatMap(buildBlockEvents),
		{type: 'message_delta', delta: {stop_reason: 'end_turn'}, usage: {output_tokens: output}},
		{type: 'message_stop'},
	];
}

function buildOutputItem({kind, pieces: fragments}, index) {
	const id = `item_${index}`;
	const fullText = fragments.join('');
	if (kind === 'call') return {type: 'function_call', id, call_id: `call_${index}`, name: 'edit', arguments: fullText};
	if (kind === 'text')
		return {type: 'message', id, role: 'assistant', content: [{type: 'output_text', text: fullText}]};
	return {type: 'reasoning', id, summary: [], content: [{type: 'reasoning_text', text: fullText}]};
}

function buildItemEvents(part, output_index) {
	const emptyItem = buildOutputItem({...part, pieces: []}, output_index);
	const name = {text: 'output_text', reasoning: 'reasoning_text', call: 'function_call_arguments'}[part.kind];
	const itemPosition = {output_index, item_id: emptyItem.id, content_index: 0};
	return [
		{type: 'response.output_item.added', output_index, item: emptyItem},
		...part.pieces.map(delta => ({type: `response.${name}.delta`, ...itemPosition, delta})),
		{type: 'response.output_item.done', output_index, item: buildOutputItem(part, output_index)},
	];
}

function buildResponsesEvents(parts, {computed: computedTokens, cached, output} = defaultTokenCounts) {
	const usage = {
		input_tokens: computedTokens + cached,
		input_tokens_details: {cached_tokens: cached},
		output_tokens: output,
	};
	return [
		{type: 'response.created', response: {status: 'in_progress', output: []}},
		...parts.flatMap(buildItemEvents),
		{
			type: 'response.completed',
			response: {status: 'completed', error: null, output: parts.map(buildOutputItem), usage},
		},
	];
}

const anyText = fc.string({unit: 'grapheme', minLength: 1});
const anyCall = fc
	.tuple(fc.dictionary(fc.constantFrom('path', 'old', 'new'), anyText), fc.nat(30))
	.map(([input, splitOffset]) =>
		createCallPart(JSON.stringify(input).slice(0, splitOffset), JSON.stringify(input).slice(splitOffset)),
	);
const anyTextPart = fc.record({kind: fc.constantFrom('text', 'reasoning'), pieces: fc.array(anyText, {minLength: 1})});
const anyParts = fc.array(fc.oneof(anyTextPart, anyCall), {minLength: 1, maxLength: 6});
const anyCounts = fc.record({
	computed: fc.integer({min: 1, max: 9000}),
	cached: fc.nat(9000),
	output: fc.integer({min: 1, max: 900}),
});
const anySizes = fc.array(fc.integer({min: 1, max: 200}), {minLength: 1});

const findCallDefects = completion => findToolCallDefects(completion.toolCalls, {streamed: true});
const omitEvents = (events, type) => events.filter(event => !event.type.endsWith(type));

describe.each([
	{
		protocol: messagesProtocol,
		eventsOf: buildMessagesEvents,
		clientReads: parseWithAnthropicSdk,
		essence: normalizeAnthropicMessage,
	},
	{
		protocol: responsesProtocol,
		eventsOf: buildResponsesEvents,
		clientReads: parseWithOpenaiSdk,
		essence: normalizeOpenaiResponse,
	},
])('$protocol.name', ({protocol, eventsOf: buildEvents, clientReads: parseWithSdk, essence: normalizeSdkResult}) => {
	test('any stream with any chunking, and its non-streamed form, decode as in the vendor SDK', async () => {
		const property = fc.property(anyParts, anyCounts, anySizes, async (parts, counts, sizes) => {
			const stream = buildEvents(parts, counts).map(formatSseEvent).join('');
			const sdkResult = await parseWithSdk(stream);
			const streamedCompletion = decodeChunks(protocol, splitBytes(stream, sizes));
			const nonStreamedCompletion = decodeChunks(protocol, [JSON.stringify(sdkResult)], {stream: false});
			expect(normalizeCompletion(streamedCompletion)).toEqual(normalizeSdkResult(sdkResult));
			expect(normalizeCompletion(nonStreamedCompletion)).toEqual(normalizeSdkResult(sdkResult));
			expect(findCallDefects(streamedCompletion)).toEqual([]);
		});
		await fc.assert(property, {seed: 1, numRuns: 100});
	});

	test('the first token is the first delta, not the events that open the stream', () => {
		const events = buildEvents([createTextPart('', 'One', ' two')]);
		const firstDelta = events.findIndex(event => JSON.stringify(event).includes('One'));
		expect(decodeEvents(protocol, events)).toMatchObject({first_s: firstDelta + 1, stall_s: 1, finishReason: 'stop'});
	});

	test('a stream that ends before its finish reason is truncated, and has no output token count', () => {
		const completion = decodeEvents(protocol, buildEvents([createTextPart('One', ' two')]).slice(0, -2));
		expect(completion.error).toMatch(/^response incomplete/);
		expect(completion.usage.output).toBeNull();
	});

	test('an error in an unnamed event fails the response', () => {
		const initialEvents = buildEvents([createTextPart('One')]).slice(0, -2);
		const error = `data: ${JSON.stringify(protocol.buildErrorBody(500, 'The engine died.'))}\n\n`;
		expect(decodeChunks(protocol, [...initialEvents.map(formatSseEvent), error]).error).toBe('The engine died.');
	});

	test('an error with status 200 fails a non-streamed response', () => {
		const body = JSON.stringify(protocol.buildErrorBody(400, 'No such tool.'));
		expect(decodeChunks(protocol, [body], {stream: false}).error).toBe('No such tool.');
	});

	test('a tool call whose index differs from its position has a defect, and is still parsed', async () => {
		const stream = buildEvents([createCallPart('{"path":', '"a"}')])
			.map(formatSseEvent)
			.join('')
			.replaceAll('index":0', 'index":1');
		const completion = decodeChunks(protocol, [stream]);
		const sdkResult = await parseWithSdk(stream).then(normalizeSdkResult, () => null);
		// OpenAI's client loses the call up to version 6, which agents still ship, and tolerates the index from version 7.
		expect(sdkResult?.calls[0].input.path === 'a').toBe(protocol.id === 'responses');
		expect(normalizeCompletion(completion).calls[0].input).toEqual({path: 'a'});
		expect(findCallDefects(completion)).toHaveLength(1);
	});

	test('arguments streamed as an object are a defect', () => {
		const completion = decodeEvents(protocol, buildEvents([createCallPart({path: 'a'})]));
		expect(completion.toolCalls[0].arguments).toBe('{"path":"a"}');
		expect(findCallDefects(completion)).toEqual(['the arguments are not a string of JSON']);
	});
});

describe('Messages only', () => {
	test('a tool call without deltas has the input of its block start event', () => {
		const events = buildMessagesEvents([createCallPart(''), createCallPart()]);
		events.findLast(event => event.content_block).content_block.input = {path: 'a'};
		expect(decodeEvents(messagesProtocol, events).toolCalls).toMatchObject([
			{arguments: '{}'},
			{arguments: '{"path":"a"}'},
		]);
	});

	test('a fully cached prompt is not added to its initial estimate', () => {
		const events = buildMessagesEvents([createTextPart('One')], {computed: 95, cached: 0, output: 1});
		Object.assign(events.at(-2).usage, {input_tokens: 0, cache_read_input_tokens: 100});
		expect(decodeEvents(messagesProtocol, events).usage).toMatchObject({prompt: 100, cached: 100});
	});

	test('the input of a server-side tool is not a tool call', () => {
		const events = buildMessagesEvents([createCallPart('{}'), createTextPart('Found.')]);
		events.find(event => event.content_block).content_block.type = 'server_tool_use';
		expect(decodeEvents(messagesProtocol, events)).toMatchObject({toolCalls: [], content: 'Found.'});
	});
});

describe('Responses only', () => {
	const events = buildResponsesEvents([
		{kind: 'reasoning', pieces: ['Hm.']},
		createTextPart('One', ' two'),
		createCallPart('{"path":', '"a"}'),
	]);
	const replaceFinalEvent = (type, response) => [...events.slice(0, -1), {type, response: {output: [], ...response}}];

	test.each([
		['no deltas', omitEvents(events, 'delta')],
		['only its first and last events', [events[0], events.at(-1)]],
		['no last piece of the arguments', events.filter(event => event.delta !== '"a"}')],
		['no announcement of its items', omitEvents(events, 'added')],
	])('a stream with %s gives the same completion', (_, reducedEvents) => {
		expect(normalizeCompletion(decodeEvents(responsesProtocol, reducedEvents))).toEqual(
			normalizeCompletion(decodeEvents(responsesProtocol, events)),
		);
	});

	test('final arguments that contradict the streamed ones replace them, and are a defect', () => {
		const modifiedEvents = structuredClone(events);
		modifiedEvents.at(-1).response.output.at(-1).arguments = '{"path":"b"}';
		const [toolCall] = decodeEvents(responsesProtocol, modifiedEvents).toolCalls;
		expect(toolCall.arguments).toBe('{"path":"b"}');
		expect(toolCall.flaws).toEqual(["a tool call's streamed arguments differ from its final ones"]);
	});

	test('final arguments that differ only in whitespace do not replace the streamed ones', () => {
		const reformattedEvents = structuredClone(events);
		reformattedEvents.at(-1).response.output.at(-1).arguments = '{ "path": "a" }';
		expect(decodeEvents(responsesProtocol, reformattedEvents).toolCalls[0].arguments).toBe('{"path":"a"}');
	});

	test.each([
		['response.incomplete', 'max_output_tokens', 'length'],
		['response.incomplete', 'content_filter', 'content_filter'],
		['response.completed', 'max_output_tokens', 'length'],
	])('%s of an incomplete response, for %s, finishes with %s', (type, reason, finishReason) => {
		const incompleteEvents = replaceFinalEvent(type, {status: 'incomplete', incomplete_details: {reason}});
		expect(decodeEvents(responsesProtocol, incompleteEvents)).toMatchObject({outcome: 'ok', finishReason});
	});

	test('response.failed fails the response, with or without an error message', () => {
		const eventsWithMessage = replaceFinalEvent('response.failed', {
			error: {code: 'server_error', message: 'Out of memory.'},
		});
		expect(decodeEvents(responsesProtocol, eventsWithMessage).error).toBe('Out of memory.');
		expect(decodeEvents(responsesProtocol, replaceFinalEvent('response.failed', {error: null})).outcome).toBe('error');
	});
});

import {describe, expect, test} from 'vitest';
import {parseJson} from '../../source/base/json.ts';
import {startTestSimulator} from '../helpers/simulator.js';

const createTool = (name, parameters) => ({type: 'function', function: {name, parameters}});
const tools = [createTool('write'), createTool('save')];
const buildCallInstruction = (...values) =>
	`Call save to write this: ${values.map(value => JSON.stringify(value)).join(' and ')}`;

/** Returns the name and the parsed arguments of each tool call in the response. */
async function requestToolCalls(server, question, {stream, ...fields} = {}) {
	const calls = [];
	if (stream) {
		const events = await server.stream(question, {tools, ...fields});
		for (const delta of events.flatMap(event => event.choices?.[0].delta.tool_calls ?? [])) {
			calls[delta.index] ??= {name: delta.function.name, arguments: ''};
			calls[delta.index].arguments += delta.function.arguments;
		}
	} else {
		const {choices} = await server.chat(question, {tools, ...fields});
		calls.push(...(choices?.[0].message.tool_calls.map(call => call.function) ?? []));
	}
	return calls.map(call => [call.name, parseJson(call.arguments)]);
}

describe('a message that specifies tool calls', () => {
	test('gets one for each object, to the tool named before it', async () => {
		const question = 'Use `write` with {"a": "}\\"{"}, then call the tool save with {"b": {"c": 1}} and {"b": 2}.';
		expect(await requestToolCalls(await startTestSimulator(), question)).toEqual([
			['write', {a: '}"{'}],
			['save', {b: {c: 1}}],
			['save', {b: 2}],
		]);
	});

	test('is not a long file that happens to hold JSON and a name', async () => {
		expect(await requestToolCalls(await startTestSimulator(), `${'We write code. '.repeat(200)} {"a": 1}`)).toEqual([]);
	});
});

describe('parser faults', () => {
	const createRoundTripProbe = (values, fields) => async server => {
		const calls = await requestToolCalls(server, buildCallInstruction(...values), fields);
		return JSON.stringify(calls) === JSON.stringify(values.map(value => ['save', value]));
	};
	const saltedFields = {cache_salt: 'cold'};
	const manyTools = [...Array.from({length: 39}, (_, index) => createTool(`tool_${index}`)), createTool('save')];
	const probes = {
		strips_whitespace: createRoundTripProbe([{text: '\tindented\n'}]),
		stringifies_values: createRoundTripProbe([{list: [1], count: 2, none: null}]),
		merges_streamed_calls: createRoundTripProbe([{a: 'x'}, {a: 'y'}], {stream: true}),
		cuts_at_split_character: createRoundTripProbe([{text: 'a 🙂 b'}], {stream: true}),
		async buffers_arguments(server) {
			return (await server.stream(buildCallInstruction({text: 'word '.repeat(50).trim()}), {tools})).length > 50;
		},
		ends_at_marker: createRoundTripProbe([{text: 'a </tool_call> b'}]),
		fails_with_many_tools: createRoundTripProbe([{a: 'x'}], {tools: manyTools}),
		async ignores_required(server) {
			return (await requestToolCalls(server, 'Hello.', {tool_choice: 'required'})).length === 1;
		},
		async corrupts_on_cache_hit(server) {
			expect(await createRoundTripProbe([{a: 'x'}], saltedFields)(server)).toBe(true);
			return createRoundTripProbe([{a: 'x'}], saltedFields)(server);
		},
	};

	test.each([null, ...Object.keys(probes)])('%s breaks only its own probe', async fault => {
		const failedProbes = [];
		for (const [name, runProbe] of Object.entries(probes)) {
			if (!(await runProbe(await startTestSimulator({parser_faults: fault ? [fault] : []})))) failedProbes.push(name);
		}
		expect(failedProbes).toEqual(fault ? [fault] : []);
	});

	test('streaming faults do not affect a non-streamed response', async () => {
		const server = await startTestSimulator({parser_faults: ['merges_streamed_calls', 'cuts_at_split_character']});
		expect(await createRoundTripProbe([{a: '🙂'}, {a: 'y'}])(server)).toBe(true);
	});

	test('a lost call stays in the reasoning, and arrives when thinking is off', async () => {
		const server = await startTestSimulator({reasoning: true, parser_faults: ['loses_call_in_reasoning']});
		const {message, finish_reason} = (await server.chat(buildCallInstruction({a: 'x'}), {tools})).choices[0];
		expect([message.tool_calls, finish_reason]).toEqual([[], 'stop']);
		expect(message.reasoning).toContain('<tool_call>');
		expect(await createRoundTripProbe([{a: 'x'}], {chat_template_kwargs: {enable_thinking: false}})(server)).toBe(true);
	});

	test('a large maxLength breaks a faulty grammar', async () => {
		const server = await startTestSimulator({parser_faults: ['fails_with_many_tools']});
		const maxLengthTools = [createTool('save', {properties: {text: {type: 'string', maxLength: 100_000}}})];
		expect((await server.chat(buildCallInstruction({}), {tools: maxLengthTools})).error.code).toBe(400);
	});
});

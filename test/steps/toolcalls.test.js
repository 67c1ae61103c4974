import {readFileSync} from 'node:fs';
import {expect, test} from 'vitest';
import {OutputAccumulator} from '../../source/api/protocols/output-accumulator.ts';
import {findToolCallDefects} from '../../source/steps/toolcalls/call-format.ts';
import {getFindingCodes, runLoop, startTestServer} from '../helpers/loop.js';
import {createChunk} from '../helpers/mock-server.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {buildCorrectMessage, createToolCall, createToolModelHandler} from '../helpers/tool-model.js';

async function checkTools(server) {
	const {result, status} = await runLoop(server, {steps: [{kind: 'toolcalls'}]});
	const {checks} = result.toolcalls[0];
	const failedChecks = checks.filter(check => !check.pass).map(check => check.name);
	return {result, status, checks, failing: failedChecks};
}

const checkModel = async buildMessage =>
	checkTools(await startTestServer({reply: createToolModelHandler(buildMessage)}));
const hasPromptText = (body, searchText) => body.messages.at(-1).content.includes(searchText);

test('a correct model passes all six checks, which are sent concurrently', async () => {
	const respondToAllSix = () => server.measured.length === 6 && server.measured.map(createToolModelHandler());
	const server = await startTestServer({
		reply: request => (request.index < 6 ? respondToAllSix() : createToolModelHandler()(request)),
	});
	const {result, status, checks} = await checkTools(server);
	expect(result.toolcalls[0]).toMatchObject({passed: 6, total: 6, reasoning_field_seen: false});
	expect(checks[0]).toMatchObject({
		name: 'single_call',
		detail: 'get_weather({"city":"Helsinki"})',
		finish: 'tool_calls',
	});
	expect(status).toBe(0);
});

test.each([
	[
		'parallel_calls',
		body => hasPromptText(body, 'Oslo') && {tool_calls: [createToolCall('get_weather', {city: 'Oslo'})]},
		'Oslo',
	],
	[
		'path_argument',
		body => hasPromptText(body, 'src/') && {tool_calls: [createToolCall('read_file', {path: 'src/server'})]},
		'src/server"',
	],
	[
		'no_false_call',
		body => hasPromptText(body, 'hello') && {tool_calls: [createToolCall('get_weather', {city: 'hello'})]},
		'get_weather',
	],
	['tool_result_roundtrip', body => hasPromptText(body, 'temperature') && {content: 'It is 170 degrees.'}, '170'],
	[
		'streaming_call',
		body =>
			body.stream &&
			!hasPromptText(body, 'Oslo') && {
				tool_calls: [{id: '1', function: {name: 'get_weather', arguments: '{"city": "Helsinki"'}}],
			},
		'"Helsinki")',
	],
])(
	'a wrong response fails only %s, and the detail quotes the response',
	async (name, buildWrongMessage, expectedDetail) => {
		const {
			failing: failedChecks,
			checks,
			status,
			result,
		} = await checkModel(body => buildWrongMessage(body) || buildCorrectMessage(body));
		expect(failedChecks).toEqual([name]);
		expect(checks.find(check => check.name === name)).toMatchObject({
			pass: false,
			detail: expect.stringContaining(expectedDetail),
		});
		expect(result.findings).toEqual([]);
		expect(status).toBe(1);
	},
);

test('a tool call whose last brace arrives with the finish reason is complete', async () => {
	const handleRequest = request => {
		if (!request.body.stream || hasPromptText(request.body, 'Oslo')) return createToolModelHandler()(request);
		const createCallDelta = (text, name) => ({
			tool_calls: [
				{index: 0, id: name ? 'a' : null, type: name ? 'function' : null, function: {name, arguments: text}},
			],
		});
		request.send(
			createChunk(createCallDelta('', 'get_weather')),
			createChunk(createCallDelta('{"city": "Hel', null)),
			createChunk(createCallDelta('sinki"}'), 'tool_calls'),
		);
		request.response.end();
	};
	expect((await checkTools(await startTestServer({reply: handleRequest}))).failing).toEqual([]);
});

const checksRequiringCall = ['single_call', 'parallel_calls', 'streaming_call', 'path_argument'];

test.each([
	[
		'the arguments are not a string',
		toolCall => ({function: {...toolCall.function, arguments: JSON.parse(toolCall.function.arguments)}}),
		checksRequiringCall,
	],
	['lacks type "function"', () => ({type: undefined}), checksRequiringCall],
	['has no id', () => ({id: ''}), checksRequiringCall],
	['the same id', () => ({id: 'call_0'}), ['parallel_calls']],
])('a correct call is reported if a strict client would reject it: %s', async (defect, getOverrides, names) => {
	const {
		failing: failedChecks,
		checks,
		result,
		status,
	} = await checkModel(body => {
		const message = buildCorrectMessage(body);
		return {...message, tool_calls: message.tool_calls?.map(toolCall => ({...toolCall, ...getOverrides(toolCall)}))};
	});
	expect(failedChecks).toEqual(names);
	expect(checks[2]).toMatchObject({cause: 'malformed_call', detail: expect.stringContaining(defect)});
	expect(result.findings).toMatchObject([{code: 'malformed_tool_call', message: expect.stringContaining(defect)}]);
	expect(status).toBe(1);
});

const firstDelta = {id: 'a', type: 'function', function: {name: 'get_weather'}};
const argumentsDelta = {function: {arguments: '{"city": "Helsinki"}'}};

test.each([
	['has no index', [firstDelta, argumentsDelta]],
	['has no index', [{...firstDelta, index: 0}, argumentsDelta]],
	[
		'not numbered from index 0',
		[
			{...firstDelta, index: 1},
			{...argumentsDelta, index: 1},
		],
	],
	[
		'name is streamed in chunks',
		[
			{...firstDelta, index: 0, function: {name: 'get_'}},
			{index: 0, function: {...argumentsDelta.function, name: 'weather'}},
		],
	],
])('a stream is reported if a strict client would reject it: %s', async (defect, parts) => {
	const handleRequest = request => {
		if (!request.body.stream || hasPromptText(request.body, 'Oslo')) return createToolModelHandler()(request);
		request.send(...parts.map(part => createChunk({tool_calls: [part]})));
		request.finish({reason: 'tool_calls'});
	};
	const {failing: failedChecks, checks} = await checkTools(await startTestServer({reply: handleRequest}));
	expect(failedChecks).toEqual(['streaming_call']);
	expect(checks[4].detail).toContain(defect);
});

test('two calls that share an index only when they are streamed are named', async () => {
	const handleRequest = request => {
		if (!request.body.stream) return createToolModelHandler()(request);
		request.send(
			...buildCorrectMessage(request.body).tool_calls.map(toolCall =>
				createChunk({tool_calls: [{...toolCall, index: 0}]}),
			),
		);
		request.finish({reason: 'tool_calls'});
	};
	const {failing: failedChecks, checks} = await checkTools(await startTestServer({reply: handleRequest}));
	expect(failedChecks).toEqual(['parallel_calls']);
	expect(checks[2].detail).toContain('when streamed, the calls are not numbered');
});

test.each(['vllm', 'llama.cpp'])('a tool call streamed by a real %s has no defect', engine => {
	const output = new OutputAccumulator(true);
	const rawResponse = readFileSync(new URL(`../../fixtures/engines/${engine}/tool-call.http`, import.meta.url), 'utf8');
	for (const [, event] of rawResponse.matchAll(/^data: (\{.*)/gm)) output.add(JSON.parse(event), 0);
	expect(output.toolCalls.size).toBe(1);
	expect(findToolCallDefects([...output.toolCalls.values()], {streamed: true})).toEqual([]);
});

test('a call that ends with "stop" passes, with a warning', async () => {
	const {failing: failedChecks, result} = await checkModel(body => ({...buildCorrectMessage(body), finish: 'stop'}));
	expect(failedChecks).toEqual([]);
	expect(result.findings).toMatchObject([{code: 'tool_finish_reason', severity: 'warning'}]);
});

test('calls that arrive as text fail, and the finding names the flag', async () => {
	const {checks, result, status} = await checkTools(await startTestSimulator({tool_parser: 'text'}));
	expect(checks[0]).toMatchObject({pass: false, cause: 'call_as_text'});
	expect(result.findings).toMatchObject([{code: 'tool_parser', advice: expect.stringContaining('--tool-call-parser')}]);
	expect(status).toBe(1);
});

test('a server that rejects tools gives no verdict on the model, but its own message', async () => {
	const {checks, result, status} = await checkTools(await startTestSimulator({tool_parser: 'reject'}));
	for (const check of checks)
		expect(check).toMatchObject({pass: null, detail: expect.stringContaining('tool choice requires')});
	expect(getFindingCodes(result)[0]).toBe('tool_parser');
	expect(status).toBe(1);
});

test.each([
	[429, 'Rate limit reached for model llama-3-tool-use.', 'request_failed'],
	[503, 'The model llama-3-tool-use is overloaded.', 'request_failed'],
	[500, 'tools param requires --jinja flag', 'tools_rejected'],
])('status %i with the message "%s" is %s', async (status, message, cause) => {
	const handleRequest = request =>
		hasPromptText(request.body, 'src/') ? request.json(status, {error: {message}}) : createToolModelHandler()(request);
	const {checks, result} = await checkTools(await startTestServer({reply: handleRequest}));
	expect(checks.at(-1)).toMatchObject({name: 'path_argument', pass: null, cause});
	expect(getFindingCodes(result).includes('tool_parser')).toBe(cause === 'tools_rejected');
});

test('a model that reasons at length is retried with a higher token limit', async () => {
	const reasoningFields = {reasoning_content: 'Let me think.'};
	const {failing: failedChecks, result} = await checkModel(body =>
		body.max_tokens < 2000
			? {...reasoningFields, finish: 'length'}
			: {...reasoningFields, ...buildCorrectMessage(body)},
	);
	expect(failedChecks).toEqual([]);
	expect(result.toolcalls[0].reasoning_field_seen).toBe(true);
});

test('a model that never stops reasoning gets no verdict', async () => {
	const {checks} = await checkModel(() => ({content: '<think>I could call get_weather(', finish: 'length'}));
	expect(checks.map(({pass, cause}) => [pass, cause])).toEqual(Array(6).fill([null, 'out_of_tokens']));
});

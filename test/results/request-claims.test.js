import {join} from 'node:path';
import {expect, test} from 'vitest';
import {formatAgentStatus} from '../../source/steps/compatibility/messages.ts';
import {runCli} from '../helpers/cli.js';
import {startFaultyProxy} from '../helpers/faulty-proxy.js';
import {getFindingCodes, readResult, runLoop, startTestServer} from '../helpers/loop.js';
import {startTestSimulator} from '../helpers/simulator.js';

const startSimulator = settings =>
	startTestSimulator({window: 131_072, pool_tokens: 1_000_000, strip_billing_line: true, ...settings});

async function runCheck(server, args = []) {
	const outcome = await runCli(['check', '--url', server.url, '--out', 'check.json', ...args]);
	return {...outcome, result: readResult(join(outcome.cwd, 'check.json'))};
}

const findClaim = ({claims}, id, subject = null) => claims.find(claim => claim.id === id && claim.subject === subject);

const describeClient = ({compatibility}, id) => formatAgentStatus(compatibility.find(({agent}) => agent === id));

function rejectCall(call, status, message = 'No.') {
	call.json(status, {error: {message}});
	call.isRejected = true;
	return true;
}

const countCalls = (server, predicate) => server.calls.filter(predicate).length;

test('the request audit of a healthy check has every request that the server received, and every claim passes', async () => {
	const proxy = await startFaultyProxy(await startSimulator({speed: 1}), {});
	const {result, status} = await runCheck(proxy);
	const {sent, completed, cancelled, ...otherCounts} = result.audit;
	expect([sent, completed + cancelled]).toEqual(Array(2).fill(countCalls(proxy, call => call.isGeneration)));
	expect(otherCounts).toMatchObject({rejected: 0, failed: 0, timed_out: 0, unmeasured: 0, expected: 0});
	expect(result.claims.filter(claim => claim.status !== 'pass')).toEqual([]);
	expect(status).toBe(0);
});

test('HTTP 500 for concurrent requests fails a check, although their retries succeed', async () => {
	const intercept = (call, inFlightCount) => inFlightCount > 0 && rejectCall(call, 500);
	const proxy = await startFaultyProxy(await startSimulator({speed: 1}), {intercept});
	const {result, status} = await runCheck(proxy);
	const failedCount = countCalls(proxy, call => call.isRejected);
	expect(failedCount).toBeGreaterThan(0);
	expect(findClaim(result, 'requests')).toMatchObject({status: 'fail', observed: failedCount});
	expect(status).toBe(1);
});

test('a failure of the first request fails a run, although its retry succeeds', async () => {
	let callCount = 0;
	const server = await startTestServer({chat: call => (callCount++ === 0 ? rejectCall(call, 503) : call.stream())});
	const {result, status} = await runLoop(server);
	expect(result.audit).toMatchObject({failed: 1, expected: 0, failures: [{message: 'HTTP 503: No.', count: 1}]});
	expect(getFindingCodes(result)).toContain('requests_failed');
	expect(status).toBe(1);
});

test.each([
	['that the error names', 'Unknown field ignore_eos'],
	['that the error does not name', 'No.'],
])('the rejection of an optional field %s is expected', async (_, message) => {
	const server = await startTestServer({before: call => call.body?.ignore_eos && rejectCall(call, 400, message)});
	const {result} = await runLoop(server);
	const rejectedCount = countCalls(server, call => call.isRejected);
	expect(result.audit).toMatchObject({rejected: rejectedCount, expected: rejectedCount, failures: []});
	expect(findClaim(result, 'requests').status).toBe('pass');
});

test.each([
	['every request with a developer message', call => call.body.input?.[0].role === 'developer', 'pass'],
	['every second Responses request', (call, index) => call.body.input && index % 2 === 0, 'fail'],
])(
	'with HTTP 500 for %s, the requests claim shows whether a probe caused it',
	async (_, isRejected, expectedStatus) => {
		let index = 0;
		const intercept = call => isRejected(call, index++) && rejectCall(call, 500);
		const proxy = await startFaultyProxy(await startSimulator(), {intercept});
		const {result} = await runLoop(proxy, {steps: [{kind: 'compatibility'}]});
		expect(result.audit.failed).toBeGreaterThan(0);
		expect(findClaim(result, 'requests').status).toBe(expectedStatus);
	},
);

const replaceArguments = (event, replace) =>
	event.type.includes('function_call_arguments')
		? null
		: JSON.parse(JSON.stringify(event, (key, value) => (key === 'arguments' && value ? replace(value) : value)));

function dropToolCall(event) {
	if (event.response?.output) event.response.output = event.response.output.filter(({name}) => !name);
	return event.item?.name || event.type.includes('function_call_arguments') ? null : event;
}

test.each([
	['renames', event => JSON.parse(JSON.stringify(event).replaceAll('"read_file"', '"read:0"')), 'was not offered'],
	['empties', event => replaceArguments(event, () => '{}'), 'lacks its required argument "path"'],
	['corrupts', event => replaceArguments(event, text => text.slice(1)), 'no usable tool call arrives on Responses'],
	['never finishes', event => (event.type === 'response.output_item.done' ? null : event), 'output_item.done'],
	['drops', dropToolCall, 'no usable tool call arrives on Responses'],
])('Codex fails if the Responses adapter %s its tool call', async (_, editResponsesEvent, cause) => {
	const editEvent = (event, {path}) => (path === '/v1/responses' ? editResponsesEvent(event) : event);
	const proxy = await startFaultyProxy(await startSimulator(), {editEvent});
	const {result, status} = await runLoop(proxy, {steps: [{kind: 'compatibility', as: 'codex'}]});
	expect(findClaim(result, 'client', 'codex')).toMatchObject({status: 'fail', detail: expect.stringContaining(cause)});
	expect(status).toBe(1);
});

test('a client whose full-size request exceeds a body limit does not work', async () => {
	const intercept = call => JSON.stringify(call.body).length > 48_000 && rejectCall(call, 413);
	const proxy = await startFaultyProxy(await startSimulator(), {intercept});
	const {result} = await runLoop(proxy, {steps: [{kind: 'compatibility'}]});
	expect(describeClient(result, 'qwen-code')).toMatch(/^fails: .* bytes \(HTTP 413\)$/);
	expect(describeClient(result, 'pi')).toBe('works');
});

test.each([100, 3000])('a constant input_tokens of %d degrades Claude Code, and is no truncation', async tokens => {
	const setUsage = (key, value) =>
		key === 'usage' ? {input_tokens: tokens, output_tokens: value.output_tokens} : value;
	const editEvent = (event, {path}) => (path === '/v1/messages' ? JSON.parse(JSON.stringify(event, setUsage)) : event);
	const {result} = await runCheck(await startFaultyProxy(await startSimulator(), {editEvent}), ['--as', 'claude-code']);
	expect(describeClient(result, 'claude-code')).toMatch(/^degraded: .* prompt tokens for every request/);
	expect(findClaim(result, 'usage').status).toBe('warning');
	expect(getFindingCodes(result)).not.toContain('prompt_truncated');
});

test('0 output tokens for a response with text is a usage error, not a short response', async () => {
	const server = await startTestServer({reply: call => call.stream({usage: {completion_tokens: 0}})});
	const {result} = await runLoop(server);
	expect(findClaim(result, 'usage')).toMatchObject({status: 'warning', observed: 3});
	expect(getFindingCodes(result)).not.toContain('output_not_forced');
});

test.each([
	[0, 'pass'],
	[1, 'unknown'],
	[2, 'warning'],
])('with %d turns decoded ten times slower, the latency claim is %s', async (slowCount, status) => {
	const server = await startTestServer({reply: call => call.stream({gap_ms: call.index >= 4 - slowCount ? 300 : 30})});
	const {result} = await runLoop(server, {step: {turns: 4}});
	expect(findClaim(result, 'latency')).toMatchObject({status, observed: slowCount});
});

import {describe, expect, test} from 'vitest';
import {chatProtocol} from '../../source/api/protocols/chat.ts';
import {negotiateFields} from '../../source/server/first-request.ts';
import {identifyServer} from '../../source/server/identify.ts';
import {ServerSession} from '../../source/server/session.ts';
import {openTestTarget} from '../helpers/client.js';
import {getFindingCodes, runLoop, startTestServer} from '../helpers/loop.js';

const fieldPredicates = {
	ignore_eos: body => 'ignore_eos' in body,
	temperature: body => 'temperature' in body,
	chat_template_kwargs: body => 'chat_template_kwargs' in body,
	stream_options: body => 'stream_options' in body,
	'stream_options.continuous_usage_stats': body => body.stream_options?.continuous_usage_stats,
	'the system role': body => body.messages?.some(({role}) => role === 'system'),
};

const rejectionFormats = {
	'by name': field => [400, `Unrecognized request argument supplied: ${field.split('.').at(-1)}`],
	'without a name': () => [422, 'Extra inputs are not permitted'],
	'with a 500': () => [500, 'Internal Server Error'],
	'with an echo of the request': (_, body) => [400, `Invalid request: ${JSON.stringify({...body, messages: 0})}`],
};

const startRejectingServer = (fields, formatName, settings) =>
	startTestServer({
		...settings,
		before(call) {
			const field = call.body && fields.find(name => fieldPredicates[name](call.body));
			if (!field) return false;
			const [status, message] = rejectionFormats[formatName](field, call.body);
			return call.json(status, {error: {message}});
		},
	});

async function createNegotiatedSession({url}) {
	const {server} = await openTestTarget({url});
	const session = new ServerSession(await identifyServer(server), {timeout_s: 60, extraBody: {}});
	await negotiateFields(session);
	return session;
}

const sendRequest = session =>
	session.sendRequest({messages: [{role: 'user', content: 'Hi'}]}, {maxTokens: 8, forced: true});

describe.each(Object.keys(rejectionFormats))('a server that rejects fields %s', formatName => {
	test.each([
		[['ignore_eos']],
		[['stream_options']],
		[['stream_options.continuous_usage_stats']],
		[['chat_template_kwargs', 'ignore_eos', 'temperature']],
		[['ignore_eos', 'the system role']],
	])('loses only %j', async fields => {
		const session = await createNegotiatedSession(await startRejectingServer(fields, formatName));
		expect(session.server.dropped_fields.toSorted()).toEqual(fields);
		expect((await sendRequest(session)).outcome).toBe('ok');
	});
});

test('max_tokens is sent as max_completion_tokens if the server requires it', async () => {
	const message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.";
	const mock = await startTestServer({before: call => call.body?.max_tokens && call.json(400, {error: {message}})});
	expect((await sendRequest(await createNegotiatedSession(mock))).usage.output).toBe(8);
});

test('a later error that names max_completion_tokens does not drop the token limit', async () => {
	const message = "'max_tokens' is deprecated. Use 'max_completion_tokens'.";
	const mock = await startTestServer({
		before: call => call.body?.max_tokens && call.json(400, {error: {message}}),
		reply: call => (call.index === 0 ? call.text(400, 'Invalid max_completion_tokens') : call.stream()),
	});
	const session = await createNegotiatedSession(mock);
	expect([(await sendRequest(session)).status, (await sendRequest(session)).status]).toEqual([400, 200]);
	expect(mock.calls.slice(-2).map(call => call.body.max_completion_tokens)).toEqual([8, 8]);
});

test('a field that is first rejected during a level is dropped there, and the rejected attempt is not timed', async () => {
	const mock = await startTestServer({
		reply: call => (call.body.ignore_eos ? call.text(400, 'no ignore_eos') : call.stream()),
	});
	const completion = await sendRequest(await createNegotiatedSession(mock));
	expect(completion.outcome).toBe('ok');
	expect(completion.sent_s * 1000).toBeGreaterThan(mock.measured[0].received_ms);
});

test('an error that only mentions a field drops no field, and is retried without it only once', async () => {
	const mock = await startTestServer({reply: call => call.text(400, 'Blocked by policy (temperature 0)')});
	const session = await createNegotiatedSession(mock);
	for (let turn = 0; turn < 3; turn++) expect((await sendRequest(session)).status).toBe(400);
	expect([session.server.dropped_fields, mock.measured.length]).toEqual([[], 4]);
});

test('transient failures drop no field', async () => {
	let callCount = 0;
	const mock = await startTestServer({chat: call => (callCount++ < 5 ? call.text(500, 'Busy') : call.stream())});
	expect((await createNegotiatedSession(mock)).server.dropped_fields).toEqual([]);
});

test('if a template silently drops the system message, its text is sent in the user message', async () => {
	const mock = await startTestServer({
		before({body}) {
			if (body) body.messages = body.messages.filter(({role}) => role !== 'system');
		},
	});
	expect((await createNegotiatedSession(mock)).server.dropped_fields).toEqual(['the system role']);
});

test('a template without a system role gets a whole run, with its sizes, hits and cold starts', async () => {
	const mock = await startRejectingServer(['ignore_eos', 'the system role'], 'with a 500', {
		cache: true,
		blockSize: 16,
	});
	const {status, result} = await runLoop(mock, {step: {mode: ['warm', 'cold'], first_turn_tokens: 1000}});
	expect(status).toBe(0);
	expect(result.findings.find(({code}) => code === 'fields_dropped').message).toMatch(/ignore_eos, the system role/);
	expect(mock.measured[1].body.messages.map(({role}) => role)).toEqual(['user', 'assistant', 'user']);
	expect(mock.measured.map(call => call.cachedTokens > 900)).toEqual([false, true, true, false, false, false]);
	for (const requestRecord of result.requests)
		expect(Math.abs(requestRecord.prompt_tokens - requestRecord.target_prompt_tokens)).toBeLessThan(10);
});

test('responses that fail only with forced output are counted, and the advice disables the field', async () => {
	const mock = await startTestServer({
		reply(call) {
			if (!call.body.ignore_eos) return call.stream();
			call.token();
			call.send({error: {message: 'parser failed'}});
		},
	});
	const {result} = await runLoop(mock);
	const {message, advice} = result.findings.find(({code}) => code === 'requests_failed');
	expect(message).toContain(`3 of ${mock.calls.filter(call => call.maxTokens).length} requests failed`);
	const fixedRun = await runLoop(mock, {args: ['--extra-body', /--extra-body '(.*?)'/.exec(advice)[1]]});
	expect(fixedRun.status).toBe(0);
	expect(getFindingCodes(fixedRun.result)).not.toContain('requests_failed');
});

describe('a session that uses a second API', () => {
	const protocol = {...chatProtocol, id: 'responses', path: '/second', headers: {'x-version': '1'}};
	const conversation = {messages: [{role: 'user', content: 'Hi'}]};

	async function setupSecondApi() {
		const handleSecondApi = call =>
			'temperature' in call.body
				? call.json(400, {error: {message: 'Unknown: temperature'}})
				: call.stream({tokens: 2});
		const mock = await startTestServer({routes: {'/v1/second': handleSecondApi}});
		return {mock, session: await createNegotiatedSession(mock)};
	}

	test('drops a field only from the API that rejects it, and retries once', async () => {
		const {mock, session} = await setupSecondApi();
		for (const _ of [1, 2])
			expect((await session.sendRequest(conversation, {protocol, maxTokens: 8})).outcome).toBe('ok');
		expect(mock.calls.filter(call => call.path === '/v1/second')).toHaveLength(3);
		expect(session.server.dropped_fields).toEqual([]);
		await sendRequest(session);
		expect(mock.calls.at(-1).body.temperature).toBe(0);
	});

	test("sends a request's own headers, query and fields, and nothing optional with a verbatim one", async () => {
		const {mock, session} = await setupSecondApi();
		const requestOptions = {
			headers: {'x-session-id': 'a'},
			query: '?beta=true',
			fields: {store: false, max_tokens: null},
		};
		await session.sendRequest(conversation, {protocol, maxTokens: 8, verbatim: true, ...requestOptions});
		const {body, headers, request} = mock.calls.at(-1);
		expect(body).toEqual({...conversation, model: 'mock', stream: true, store: false});
		expect(headers).toMatchObject({'x-version': '1', 'x-session-id': 'a'});
		expect(request.url).toBe('/v1/second?beta=true');
	});
});

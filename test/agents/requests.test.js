import {readFileSync} from 'node:fs';
import {describe, expect, test} from 'vitest';
import {listAblations} from '../../source/agents/ablations.ts';
import {agentsById, allAgents} from '../../source/agents/all-agents.ts';
import {identifySender} from '../../source/agents/identify.ts';
import {openSession} from '../../source/agents/session.ts';
import {writeRequest} from '../../source/api/protocols/protocol.ts';
import {describeMessageShapes, getToolSizes, summarizeRequestShape, summarizeToolTypes} from './shape.js';

const nonce = '123456789012';
const sumNumbers = numbers => numbers.reduce((total, number) => total + number, 0);

const serializeRequest = ({protocol, path, headers, conversation, settings}) => ({
	path: `/v1${path}`,
	headers,
	body: JSON.parse(JSON.stringify(writeRequest(protocol, conversation, settings))),
});

function buildFirstRequest(agent, options) {
	const session = openSession(agent, {nonce, ...options});
	return session.buildRequest('tiny', session.buildInitialMessages('Look around.'));
}

const buildFirstBody = (agent, options) => serializeRequest(buildFirstRequest(agent, options)).body;

/** Builds follow-up requests for the same task that the real agents were recorded on. */
function buildLaterRequests(agent) {
	const session = openSession(agent, {nonce});
	const toolCall = {id: 'call00001', name: 'read_file', arguments: '{"path": "a.py"}'};
	const buildToolStep = text => session.buildToolTurn({reasoning: 'I should look.', text}, toolCall, 'x = 1');
	const history = [
		...session.buildInitialMessages('Look around.'),
		...buildToolStep('Looking.'),
		...buildToolStep(),
		...buildToolStep('Looking.'),
	];
	history.push(...session.buildUserTurn({reasoning: 'That is all.', text: 'Done.'}, 'Go on.'));
	return [history, [...history, ...buildToolStep()]].map(messages => session.buildRequest('tiny', messages));
}

describe.each(allAgents)('$id', agent => {
	const recordedShape = JSON.parse(
		readFileSync(new URL(`../../fixtures/agents/${agent.id}.json`, import.meta.url), 'utf8'),
	);

	test("its first request has the real agent's path, headers, fields, roles, blocks and kinds of tool", () => {
		expect(agent.version).toBe(recordedShape.version);
		expect(summarizeRequestShape(serializeRequest(buildFirstRequest(agent)))).toEqual(recordedShape.first);
	});

	test('tool definition sizes match the real ones: the total within 3%, and each within 10% or 100 characters', () => {
		const sizes = getToolSizes(buildFirstBody(agent));
		expect(Math.abs(sumNumbers(sizes) / sumNumbers(recordedShape.toolSizes) - 1)).toBeLessThan(0.03);
		const outliers = recordedShape.toolSizes.filter(
			(size, index) => !(Math.abs(sizes[index] - size) <= Math.max(100, size / 10)),
		);
		expect(outliers).toEqual([]);
	});

	test('it serializes reasoning, tool calls, tool results and assistant text as the real agent does', () => {
		const messageShapes = buildLaterRequests(agent).map(request =>
			describeMessageShapes(serializeRequest(request).body),
		);
		expect(messageShapes).toEqual([recordedShape.afterUserMessage, recordedShape.afterToolResult]);
	});

	test('truncated to 2,500 tokens, it keeps every role, block and tool type, and read_file', () => {
		const request = buildFirstRequest(agent, {tokens: 2500});
		const {body} = serializeRequest(request);
		const {blockSizes} = summarizeRequestShape(serializeRequest(request));
		expect(sumNumbers(blockSizes) + sumNumbers(getToolSizes(body))).toBeLessThan(2500 * 4 * 1.05);
		expect(blockSizes).toHaveLength(recordedShape.first.blockSizes.length);
		expect(describeMessageShapes(body)).toEqual(recordedShape.first.messages);
		expect(summarizeToolTypes(body)).toEqual(recordedShape.first.toolKinds);
		const readFileTools = request.conversation.tools.filter(tool => tool.name === 'read_file');
		expect(readFileTools.map(tool => tool.parameters.required)).toEqual([['path']]);
	});

	test.each([undefined, 1])('the nonce prefixes the system prompt and the tools, with a token budget of %s', tokens => {
		const {messages, tools} = buildFirstRequest(agent, {tokens, billingLine: false}).conversation;
		expect(messages[0].content[0].text ?? messages[0].content).toMatch(new RegExp(`^${nonce}`));
		expect(tools[0].name).toBe(`t${nonce}`);
		expect(tools[0].description).toMatch(new RegExp(`^${nonce}`));
	});

	test('a second session has the same prompt, apart from a billing line', () => {
		const getSessionPrompt = sessionNumber => {
			const {messages, tools} = buildFirstRequest(agent, {number: sessionNumber, billingLine: false}).conversation;
			return [tools, messages.map(message => message.content)];
		};
		expect(getSessionPrompt(1)).toEqual(getSessionPrompt(0));
	});

	test('each ablation produces a distinct request', () => {
		const [request] = buildLaterRequests(agent);
		const requests = [
			request,
			...listAblations(request)
				.filter(({kind}) => kind !== 'tool_type')
				.map(ablation => ablation.request),
		];
		expect(new Set(requests.map(variant => JSON.stringify(serializeRequest(variant).body))).size).toBe(requests.length);
	});
});

test("Claude Code's billing line comes first, and differs between sessions", () => {
	const lines = [0, 1].map(
		sessionNumber => buildFirstBody(agentsById['claude-code'], {number: sessionNumber}).system[0].text,
	);
	expect(lines[0]).toMatch(/^x-anthropic-billing-header: /);
	expect(lines[1]).not.toBe(lines[0]);
});

test('after a rejection, Claude Code sends no later system message, and includes its deferred tools', () => {
	const [bodyBeforeRejection, bodyAfterRejection] = [false, true].map(afterRefusal =>
		buildFirstBody(agentsById['claude-code'], {afterRefusal}),
	);
	expect(bodyAfterRejection.messages.map(message => message.role)).toEqual(['user']);
	expect(bodyAfterRejection.tools.filter(tool => tool.defer_loading)).toEqual([]);
	// The real agent's tools grew from 31,343 to 60,409 characters in a headless session.
	const growth = sumNumbers(getToolSizes(bodyAfterRejection)) - sumNumbers(getToolSizes(bodyBeforeRejection));
	expect(Math.abs(growth / (60_409 - 31_343) - 1)).toBeLessThan(0.1);
});

test('only pi returns reasoning in the field in which it was received', () => {
	const getReasoningField = id => {
		const session = openSession(agentsById[id], {nonce});
		const history = session.buildUserTurn({reasoning: 'Hm.', reasoningField: 'reasoning', text: 'Yes.'}, 'Go on.');
		return Object.keys(serializeRequest(session.buildRequest('tiny', history)).body.messages[0]).find(key =>
			key.startsWith('reasoning'),
		);
	};
	expect(['pi', 'opencode', 'qwen-code'].map(getReasoningField)).toEqual([
		'reasoning',
		'reasoning_content',
		'reasoning_content',
	]);
});

test("ablations remove Codex's second developer message, its namespaces or one field, and nothing else", () => {
	const request = buildFirstRequest(agentsById.codex);
	const {body} = serializeRequest(request);
	const buildAblatedBody = label =>
		serializeRequest(listAblations(request).find(ablation => ablation.label === label).request).body;
	expect(buildAblatedBody('its second developer message')).toEqual({...body, input: body.input.toSpliced(1, 1)});
	expect(buildAblatedBody('its tools of type namespace')).toEqual({
		...body,
		tools: body.tools.filter(tool => !tool.tools),
	});
	expect(buildAblatedBody('its field include')).toEqual({...body, include: undefined});
});

describe('sender identification', () => {
	test.each(['claude-code', 'codex', 'opencode'])('%s is identified, and its sessions are distinguished', id => {
		const [firstSessionRequest, secondSessionRequest] = [0, 1].map(sessionNumber =>
			serializeRequest(buildFirstRequest(agentsById[id], {number: sessionNumber})),
		);
		const sender = identifySender(firstSessionRequest.headers, firstSessionRequest.body);
		expect(sender).toEqual({agent: id, sessionId: expect.any(String), subagentId: null});
		expect(identifySender(secondSessionRequest.headers, secondSessionRequest.body).sessionId).not.toBe(
			sender.sessionId,
		);
	});

	test.each(['claude-code', 'codex'])('%s is identified behind a gateway that strips its headers', id => {
		const {headers, body} = serializeRequest(buildFirstRequest(agentsById[id]));
		expect(identifySender({}, body)).toEqual(identifySender(headers, body));
	});

	test.each(['pi', 'qwen-code'])('%s is identified, and has no session id', id => {
		const {headers, body} = serializeRequest(buildFirstRequest(agentsById[id]));
		expect(identifySender(headers, body)).toEqual({agent: id, sessionId: null, subagentId: null});
	});

	test("pi is distinguished from other users of OpenAI's client by its tools", () => {
		const headers = {'user-agent': 'OpenAI/JS 6.26.0'};
		const tools = ['read', 'bash', 'edit', 'write'].map(name => ({function: {name}}));
		expect(identifySender(headers, {tools}).agent).toBe('pi');
		expect(identifySender(headers, {tools: tools.slice(1)}).agent).toBe(null);
	});

	test.each([
		{'x-claude-code-session-id': 'main', 'x-claude-code-agent-id': 'child'},
		{'thread-id': 'child', 'x-codex-parent-thread-id': 'main'},
		{'x-session-id': 'child', 'x-parent-session-id': 'main'},
	])("a subagent belongs to its parent's session: %o", headers => {
		expect(identifySender(headers, {})).toMatchObject({sessionId: 'main', subagentId: 'child'});
	});

	test.each([undefined, null, 'text', {metadata: {user_id: '{'}, tools: 3, system: 4}])(
		'%o has no identified sender',
		body => {
			expect(identifySender({}, body)).toEqual({agent: null, sessionId: null, subagentId: null});
		},
	);
});

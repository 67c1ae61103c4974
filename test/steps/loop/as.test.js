import {writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {describe, expect, test} from 'vitest';
import {agentsById} from '../../../source/agents/all-agents.ts';
import {agentIds} from '../../../source/agents/names.ts';
import {createTempDirectory, runCli} from '../../helpers/cli.js';
import {getFindingCodes, runLoop, startTestServer} from '../../helpers/loop.js';
import {startTestSimulator} from '../../helpers/simulator.js';

const largeServerSettings = {window: 131_072, pool_tokens: 1_000_000, speed: 1};
const loopSettings = {
	as: 'pi',
	turns: 7,
	first_turn_tokens: 2400,
	growth_tokens: 800,
	output_tokens: 64,
	calls_per_message: 3,
};

async function runEmulatedLoop(step, settings) {
	const {result, stdout, stderr, status} = await runLoop(
		await startTestSimulator({...largeServerSettings, ...settings}),
		{
			step: {...loopSettings, ...step},
		},
	);
	expect(result, stderr).not.toBeNull();
	return {result, stdout, status, finding: code => result.findings.find(finding => finding.code === code)};
}

const getMaxSizeError = ({requests}) =>
	Math.max(...requests.map(request => Math.abs(request.prompt_tokens / request.target_prompt_tokens - 1)));

const listWarningCodes = result => result.findings.filter(({severity}) => severity !== 'info').map(({code}) => code);

describe.each(agentIds)('as %s', agentId => {
	test('prompt sizes match, and user turns miss the cache, under a template that drops reasoning', async () => {
		const {result, finding} = await runEmulatedLoop({as: agentId}, {strip_reasoning: true});
		expect(result.requests.map(request => request.user_turn)).toEqual([true, false, false, true, false, false, true]);
		expect(new Set(result.requests.map(request => request.api))).toEqual(new Set([agentsById[agentId].api]));
		expect(getMaxSizeError(result)).toBeLessThan(0.01);
		expect(listWarningCodes(result)).toEqual(['user_turn_miss']);
		expect(finding('user_turn_miss').advice).toContain('preserve_thinking');
	});

	test.each(['before_system', 'after_system'])('with tools %s, no run or cold turn hits another', async position => {
		const server = await startTestSimulator({...largeServerSettings, speed: 1000, tools_position: position});
		const step = {...loopSettings, as: agentId, turns: 2, output_tokens: 16, mode: ['warm', 'cold']};
		await runLoop(server, {step});
		const {result} = await runLoop(server, {step});
		const [firstRequest, secondRequest, ...coldRequests] = result.requests;
		expect(secondRequest.cached_tokens).toBe(secondRequest.expected_cached_tokens);
		expect(secondRequest.cached_tokens).toBeGreaterThan(2000);
		for (const request of [firstRequest, ...coldRequests]) expect(request.cached_tokens).toBeLessThanOrEqual(32);
	});
});

test('a template that keeps reasoning loses nothing at a user turn', async () => {
	const {result} = await runEmulatedLoop({}, {strip_reasoning: true, preserve_thinking: true});
	for (const request of result.requests.slice(1)) expect(request.cached_tokens).toBe(request.expected_cached_tokens);
	expect(getMaxSizeError(result)).toBeLessThan(0.01);
	expect(listWarningCodes(result)).toEqual([]);
});

test('by default a user message comes every nine turns', async () => {
	const {result} = await runEmulatedLoop({
		turns: 20,
		growth_tokens: 200,
		output_tokens: 4,
		calls_per_message: undefined,
	});
	expect(result.requests.filter(request => request.user_turn).map(request => request.turn)).toEqual([1, 10, 19]);
});

describe('a user turn miss is distinguished from eviction', () => {
	const frequentUserTurns = {turns: 10, calls_per_message: 3, growth_tokens: 1500};

	test.each([[[1, 4]], [[4]]])('agents %j in a large KV cache are not reported as thrashing', async agents => {
		const {result} = await runEmulatedLoop({...frequentUserTurns, agents}, {strip_reasoning: true});
		expect(listWarningCodes(result).filter(code => code !== 'queueing')).toEqual(['user_turn_miss']);
	});

	test.each([true, false])('a small KV cache still thrashes, with strip_reasoning %s', async strip_reasoning => {
		const {result} = await runEmulatedLoop(
			{...frequentUserTurns, agents: [1, 4]},
			{strip_reasoning, window: 20_000, pool_tokens: 32_000},
		);
		expect(getFindingCodes(result)).toContain('cache_thrash');
		expect(getFindingCodes(result).includes('user_turn_miss')).toBe(strip_reasoning);
	});

	test('a disabled cache is not attributed to the template', async () => {
		const {result} = await runEmulatedLoop({}, {strip_reasoning: true, prefix_caching: false});
		expect(listWarningCodes(result)).toEqual(['cache_off']);
	});

	test("without reported hits, the template's counts still show it", async () => {
		const {finding} = await runEmulatedLoop({}, {strip_reasoning: true, report_cached: false, metrics: false});
		expect(finding('user_turn_miss').message).toContain('reports no cached tokens');
	});

	test.each(['pi', 'codex'])('the search finds how many %s agents fit in the KV cache', async agentId => {
		const step = {as: agentId, agents: 'auto', first_turn_tokens: 14_000, turns: 5, output_tokens: 16};
		const {result} = await runEmulatedLoop(step, {strip_reasoning: true, window: 32_768, pool_tokens: 60_000});
		expect(result.capacity).toMatchObject({as: agentId, measured_agents: 3, limit: 'kv_pool', refuted_agents: null});
		expect(result.requests.every(request => request.api === agentsById[agentId].api)).toBe(true);
	});
});

describe('sizes', () => {
	test("a first turn smaller than the agent's first prompt is raised to that size, and reported", async () => {
		const {result, finding} = await runEmulatedLoop({as: 'opencode', turns: 3});
		const [{first_prompt_tokens}] = result.loops[0].imitations;
		const [firstTargetTokens, secondTargetTokens] = result.requests.map(request => request.target_prompt_tokens);
		expect(firstTargetTokens - first_prompt_tokens).toBeLessThan(100);
		expect(secondTargetTokens - firstTargetTokens).toBe(800);
		expect(finding('agent_resized').message).toContain('not at 2,400');
	});

	test("a context length below the agent's first prompt is an error that names both", async () => {
		const {result, finding} = await runEmulatedLoop({as: 'qwen-code'}, {window: 8192});
		expect(result.requests).toEqual([]);
		expect(finding('agent_over_window').message).toContain(
			"Qwen Code's own first prompt does not fit the context length of 8,192",
		);
	});

	test('a trace keeps its sizes and its branches', async () => {
		const trace = [
			{context_tokens: 14_000, output_tokens: 30},
			{context_tokens: 16_000, output_tokens: 30},
			{context_tokens: 3000, output_tokens: 10, thread: 1, after: 2},
			{context_tokens: 17_000, output_tokens: 30, prefix_tokens: 15_000, after: 3},
		];
		const step = {
			as: 'opencode',
			trace,
			turns: 4,
			first_turn_tokens: undefined,
			growth_tokens: undefined,
			output_tokens: undefined,
		};
		const {result, finding} = await runEmulatedLoop(step);
		expect(result.requests.map(request => request.target_prompt_tokens)).toEqual(
			trace.map(request => request.context_tokens),
		);
		expect(getMaxSizeError(result)).toBeLessThan(0.01);
		expect(result.requests[3].cached_tokens / 15_000).toBeCloseTo(1, 1);
		expect(finding('agent_resized').message).toContain('cut down for 1 conversation');
	});

	test('with shared_tokens, agents share their first request and nothing after it', async () => {
		const {result} = await runEmulatedLoop({as: 'codex', agents: 2, turns: 2, shared_tokens: 1000}, {slots: 1});
		const [{first_prompt_tokens}] = result.loops[0].imitations;
		const secondAgentRequest = result.requests.find(request => request.agent === 2);
		expect(secondAgentRequest.cached_tokens / first_prompt_tokens).toBeCloseTo(1, 1);
		expect(getMaxSizeError(result)).toBeLessThan(0.01);
	});

	test.each(['pi', 'codex', 'claude-code'])(
		'live responses are sent back with their reasoning as %s',
		async agentId => {
			const {result} = await runEmulatedLoop({as: agentId, replies: 'live'}, {reasoning: true, strip_reasoning: true});
			expect(getMaxSizeError(result)).toBeLessThan(0.01);
			expect(listWarningCodes(result)).toContain('user_turn_miss');
		},
	);
});

describe('rejections', () => {
	test('a missing API stops its own agent only', async () => {
		const {result, finding, status} = await runEmulatedLoop({as: ['codex', 'pi'], turns: 2}, {apis: ['chat']});
		expect(result.levels.map(({name, status}) => [name, status])).toEqual([
			['codex 1 warm', 'failed'],
			['pi 1 warm', 'ok'],
		]);
		expect(listWarningCodes(result)).toEqual(['agent_refused']);
		expect(finding('agent_refused').message).toContain('has no /v1/responses');
		expect(status).not.toBe(0);
	});

	test('tools without a parser name the flag', async () => {
		const {finding} = await runEmulatedLoop({as: 'opencode'}, {tool_parser: 'reject'});
		expect(finding('agent_refused').advice).toContain('tool');
		expect(finding('agent_refused').advice).not.toContain('check --as');
	});

	test('a rejected second system message stops Codex, and Claude Code works around it', async () => {
		const {result, finding} = await runEmulatedLoop(
			{as: ['codex', 'claude-code'], turns: 2},
			{second_system: 'refuse'},
		);
		expect(result.levels.map(level => level.status)).toEqual(['failed', 'ok']);
		expect(finding('agent_refused').advice).toContain('chat template');
		expect(finding('agent_worked_round').message).toContain('Claude Code');
	});
});

test('each request only adds to the one before it, under one session id for each agent', async () => {
	const mock = await startTestServer();
	await runLoop(mock, {step: {...loopSettings, as: 'opencode', agents: 2, turns: 4}});
	const sessions = [
		...Map.groupBy(
			mock.calls.filter(({body}) => body?.max_tokens === 64),
			({headers}) => headers['x-session-id'],
		).values(),
	];
	expect(sessions.map(requests => requests.length)).toEqual([4, 4]);
	for (const requests of sessions) {
		const {messages, tools} = requests.at(-1).body;
		expect(tools).toHaveLength(11);
		expect(messages.map(({role}) => role).join(' ')).toBe('system user assistant tool assistant tool assistant user');
		expect(messages[3].tool_call_id).toBe(messages[2].tool_calls[0].id);
		expect(messages[2].reasoning_content).toBeTruthy();
		for (const {body} of requests) expect(body.messages).toEqual(messages.slice(0, body.messages.length));
	}
});

test.each([
	[64, 'ok'],
	[3, 'error'],
])(
	'an empty response of %i tokens is %s: a parser withholds only a tool call truncated by the token limit',
	async (tokens, outcome) => {
		const buildUsage = call => ({prompt_tokens: call.promptTokens, completion_tokens: tokens});
		const mock = await startTestServer({
			reply: call => call.json(200, {choices: [{message: {}, finish_reason: 'length'}], usage: buildUsage(call)}),
		});
		const {result} = await runLoop(mock, {step: {...loopSettings, turns: 1}});
		expect(result.requests.map(request => request.outcome)).toEqual([outcome]);
	},
);

test('runs as different agents, or as none, are not compared', async () => {
	const cwd = createTempDirectory();
	for (const agentId of ['pi', 'opencode', undefined]) {
		const {result} = await runEmulatedLoop({
			as: agentId,
			first_turn_tokens: 12_000,
			turns: 4,
			calls_per_message: undefined,
		});
		writeFileSync(join(cwd, `${agentId}.json`), JSON.stringify(result));
	}
	for (const otherFile of ['opencode.json', 'undefined.json']) {
		const {stdout, stderr} = await runCli(['compare', 'pi.json', otherFile], {cwd});
		expect(stdout + stderr).toMatch(/workloads differ: clients emulated/);
	}
});

test.each(agentIds)('check --as %s runs its loop as that agent', async agentId => {
	const cwd = createTempDirectory();
	const {url} = await startTestSimulator(largeServerSettings);
	const {status, stdout} = await runCli(['check', '--as', agentId, '--url', url, '--json'], {cwd});
	expect(status).toBe(0);
	expect(JSON.parse(stdout).loops[0].levels.map(level => [level.as, level.turns_ok])).toEqual([
		[agentId, 6],
		[agentId, 6],
	]);
});

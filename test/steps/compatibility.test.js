import {readFileSync} from 'node:fs';
import {join} from 'node:path';
import {expect, test} from 'vitest';
import {formatCheckReport} from '../../source/check/report.ts';
import {formatSummaryReport} from '../../source/report/summary.ts';
import {createTempDirectory, runCli} from '../helpers/cli.js';
import {readResult, startTestServer} from '../helpers/loop.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {runStep} from '../helpers/step.js';
import {createToolModelHandler} from '../helpers/tool-model.js';

const largeServerSettings = {window: 131_072, pool_tokens: 262_144, strip_billing_line: true};

async function runCompatibilityStep(server, step) {
	const {result, ...outcome} = await runStep(server, {kind: 'compatibility', ...step});
	const agents = result.compatibility.map(({agent, status, checks}) => [
		agent,
		{status, ...Object.fromEntries(checks.map(check => [check.name, check]))},
	]);
	return {...outcome, result, ...Object.fromEntries(agents)};
}

const runOnSimulator = async (settings, step) =>
	runCompatibilityStep(await startTestSimulator({...largeServerSettings, ...settings}), step);

/** Returns each agent's status followed by the names of its failed checks. */
const summarizeFailures = ({result}) =>
	result.compatibility.map(({status, checks}) =>
		[status, ...checks.filter(check => check.pass === false).map(check => check.name)].join(' '),
	);

const runCheck = (server, args = []) => runCli(['check', '--url', server.url, ...args]);

test('a healthy server works for all five agents, and every check is conclusive', async () => {
	const {result, status} = await runOnSimulator();
	expect(result.compatibility.map(({agent, api}) => `${agent} ${api}`)).toEqual([
		'claude-code messages',
		'codex responses',
		'opencode chat',
		'pi chat',
		'qwen-code chat',
	]);
	expect(result.compatibility.flatMap(agent => agent.checks).filter(check => !check.pass)).toEqual([]);
	expect(result.verdict).toBe('The server works for Claude Code, Codex, OpenCode, pi and Qwen Code.');
	expect(result.findings).toEqual([]);
	expect(status).toBe(0);
});

test('a rejected second system message fails Codex, and Claude Code works around it with a longer prompt', async () => {
	const [defaultRun, rejectingRun] = [await runOnSimulator(), await runOnSimulator({second_system: 'refuse'})];
	expect(summarizeFailures(rejectingRun)).toEqual(['degraded accepted', 'fails accepted', 'works', 'works', 'works']);
	expect(rejectingRun.codex.accepted.detail).toMatch(/rejects its second developer message .*must be at the beginning/);
	expect(rejectingRun.codex.accepted.cure).toContain('--chat-template');
	const getFirstPromptTokens = ({result}) => result.compatibility[0].first_prompt_tokens;
	expect(getFirstPromptTokens(rejectingRun)).toBeGreaterThan(getFirstPromptTokens(defaultRun) * 1.3);
});

test('content that a template silently drops is reported', async () => {
	const report = await runOnSimulator({second_system: 'drop', other_tools: 'skip'});
	expect(summarizeFailures(report)).toEqual([
		'degraded nothing_dropped',
		'degraded nothing_dropped',
		'works',
		'works',
		'works',
	]);
	expect(report.codex.nothing_dropped.detail).toBe(
		'the server drops its second developer message and its namespace and web_search tools',
	);
});

test.each([{}, {report_cached: false, metrics: false}])(
	'stripped reasoning causes a cache miss at a user turn, and preserve_thinking fixes it (%j)',
	async settings => {
		const report = await runOnSimulator({...settings, strip_reasoning: true});
		expect(summarizeFailures(report)).toEqual(Array(5).fill('degraded cache_user_turn'));
		expect(report.pi.cache_user_turn.cure).toContain('preserve_thinking');
		expect(report.pi.cache_user_turn.parting.before).toContain('hink>');
		const fixedReport = await runOnSimulator({...settings, strip_reasoning: true, preserve_thinking: true});
		expect(summarizeFailures(fixedReport)).toEqual(Array(5).fill('works'));
	},
);

test.each(['before_system', 'after_system'])('the billing line is a tip with tools %s', async tools_position => {
	const report = await runOnSimulator({strip_billing_line: false, tools_position});
	expect(summarizeFailures(report)).toEqual(['works', 'works', 'works', 'works', 'works']);
	expect(report['claude-code'].cache_new_session).toMatchObject({pass: null, tip: true});
	expect(report['claude-code'].cache_new_session.cure).toContain('CLAUDE_CODE_ATTRIBUTION_HEADER=0');
});

test('cached tokens come from the counters if usage has none, and are unknown if neither has', async () => {
	expect((await runOnSimulator({report_cached: false}, {as: 'pi'})).pi.cache_tool_turn.pass).toBe(true);
	const {pi} = await runOnSimulator({report_cached: false, metrics: false}, {as: 'pi'});
	expect(pi).toMatchObject({status: 'works', cache_tool_turn: {pass: null}, cache_new_session: {pass: null}});
});

test('a cache that is off degrades every agent', async () => {
	const {pi} = await runOnSimulator({prefix_caching: false}, {as: 'pi'});
	expect(pi).toMatchObject({status: 'degraded', cache_tool_turn: {pass: false, detail: 'the cache is off'}});
});

test('a short prompt detects an output limit rejection that only the full prompt triggers', async () => {
	const shortPromptRun = await runOnSimulator({window: 44_000});
	expect(summarizeFailures(shortPromptRun)).toEqual(['fails accepted', 'works', 'works', 'works', 'fails accepted']);
	expect(shortPromptRun['qwen-code'].accepted.detail).toContain('output limit of 32,000');
	const fullPromptRun = await runOnSimulator(
		{window: 44_000},
		{as: shortPromptRun.result.compatibility.map(({agent}) => agent)},
	);
	expect(summarizeFailures(fullPromptRun)).toEqual(summarizeFailures(shortPromptRun));
	for (const [index, {first_prompt_tokens}] of fullPromptRun.result.compatibility.entries())
		expect(
			Math.abs(shortPromptRun.result.compatibility[index].first_prompt_tokens / first_prompt_tokens - 1),
		).toBeLessThan(0.02);
});

test('the context length must have headroom, and the first prompt must not time out', async () => {
	expect((await runOnSimulator({window: 16_384})).codex.window).toMatchObject({
		pass: false,
		cure: 'Raise --max-model-len.',
	});
	expect((await runOnSimulator({window: 8192}, {as: 'qwen-code'}))['qwen-code'].window.detail).toContain(
		'does not fit',
	);
	const slowRun = await runOnSimulator({speed: 1, prefill_tok_s: 100, metrics: false});
	expect(summarizeFailures(slowRun)).toEqual(['works', 'works', 'works', 'works', 'fails window']);
});

test.each([
	['text', 'fails tool_call', 'comes as text'],
	['reject', 'fails accepted', 'rejects its tools'],
])('a tool parser set to %s fails the agent, with the fix', async (tool_parser, expectedFailure, cause) => {
	const report = await runOnSimulator({tool_parser}, {as: 'pi'});
	expect(summarizeFailures(report)).toEqual([expectedFailure]);
	expect(report.stdout).toContain(cause);
	expect(report.stdout).toContain('--tool-call-parser');
	expect(report.status).toBe(1);
});

test('a model that makes no tool call leaves the agent unknown, and no response runs to the real output limit', async () => {
	const respondWithToolTokens = call => {
		const {messages, tools} = call.body;
		return call.stream({usage: {prompt_tokens: Math.ceil(JSON.stringify([messages, tools]).length / 4)}});
	};
	const server = await startTestServer({reply: respondWithToolTokens, chat: respondWithToolTokens});
	const {opencode} = await runCompatibilityStep(server, {as: 'opencode'});
	expect(opencode.tool_call).toMatchObject({pass: null, detail: 'the model made no tool call'});
	expect(server.calls.some(call => call.maxTokens === 32_000)).toBe(true);
	expect(Math.max(...server.calls.map(call => call.outputTokens))).toBeLessThanOrEqual(300);
});

test.each([
	['the role developer', body => body.messages[0].role === 'developer'],
	['its field store', body => 'store' in body],
	['the reasoning that it sends back', body => body.messages.some(message => message.reasoning_content)],
	['its output limit of 16,384 tokens', body => body.max_completion_tokens > 8192],
])('a rejection is isolated to %s', async (requestPart, isRejected) => {
	const interceptRequest = call =>
		call.body?.messages && isRejected(call.body) && call.json(400, {error: {message: 'No.'}});
	const {pi} = await runCompatibilityStep(await startTestServer({before: interceptRequest}), {as: 'pi'});
	expect(pi).toMatchObject({status: 'fails', accepted: {detail: `the server rejects ${requestPart} (HTTP 400: No.)`}});
});

test.each([
	['is busy', call => call.json(503, {error: {message: 'Busy'}})],
	['has crashed', call => call.json(500, {error: {message: 'Out of memory'}})],
	[
		"trips on the model's reply",
		call => call.text(200, 'data: {"error":{"code":500,"message":"Failed to parse"}}\n\n'),
	],
])('a server that %s is not reported as rejecting the request', async (_, respondToRequest) => {
	const interceptRequest = call =>
		/coding assistant|Read the file/.test(JSON.stringify(call.body)) && respondToRequest(call);
	const {pi} = await runCompatibilityStep(await startTestServer({before: interceptRequest}), {as: 'pi'});
	expect(pi).toMatchObject({status: 'unknown', accepted: {pass: null}});
});

test('an API that hangs times out early, and blocks no other agent', async () => {
	const {codex, pi, result} = await runCompatibilityStep(await startTestServer({routes: {'/v1/responses': () => {}}}));
	expect(codex.accepted).toMatchObject({pass: null, detail: '/v1/responses timed out'});
	expect(pi.accepted.pass).toBe(true);
	expect(result.duration_s).toBeLessThan(60);
});

test('a buffered response is not awaited up to the real output limit', async () => {
	const respondToRequest = call => (call.maxTokens > 1024 ? call.write(':\n\n') : call.stream({tokens: 1}));
	const {pi, result} = await runCompatibilityStep(
		await startTestServer({reply: respondToRequest, chat: respondToRequest}),
		{as: 'pi'},
	);
	expect(pi.accepted.pass).toBe(true);
	expect(result.duration_s).toBeLessThan(30);
});

test("a response that ignores an agent's output limit is aborted", async () => {
	const respondToRequest = call => call.stream({tokens: call.body.max_tokens ?? 400, gap_ms: 1000});
	const interceptRequest = call => call.body?.reasoning_effort && (call.json(400, {error: {message: 'No.'}}) || true);
	const rejectedRun = await runCompatibilityStep(
		await startTestServer({before: interceptRequest, reply: respondToRequest, chat: respondToRequest}),
		{as: 'pi'},
	);
	expect(rejectedRun.pi.accepted.detail).toContain('reasoning_effort');
	expect(rejectedRun.result.duration_s).toBeLessThan(30);

	const server = await startTestServer({reply: respondToRequest, chat: respondToRequest});
	const {pi} = await runCompatibilityStep(server, {as: 'pi'});
	expect([pi.accepted.pass, pi.cache_tool_turn.pass]).toEqual([true, null]);
	const tokenCountCalls = server.calls.filter(call => call.body?.max_completion_tokens === 1);
	expect(tokenCountCalls.length).toBeGreaterThan(3);
	expect(Math.max(...tokenCountCalls.map(call => call.outputTokens))).toBeLessThan(40);
});

test('an agent fails if a gateway strips its tools', async () => {
	const countMessageTokens = ({body}) => ({prompt_tokens: Math.ceil(JSON.stringify(body.messages).length / 4)});
	const respondToRequest = call => call.stream({tokens: 1, usage: countMessageTokens(call)});
	const {pi} = await runCompatibilityStep(await startTestServer({reply: respondToRequest, chat: respondToRequest}), {
		as: 'pi',
	});
	expect(pi).toMatchObject({status: 'fails', tool_call: {pass: false, detail: 'the server drops its tools'}});
});

test('more hits than tokens leave the cache unknown', async () => {
	const respondWithHalvedUsage = call =>
		call.stream({tokens: 1, usage: {prompt_tokens: Math.ceil(call.usage().prompt_tokens / 2)}});
	const {pi} = await runCompatibilityStep(
		await startTestServer({cache: true, reply: respondWithHalvedUsage, chat: respondWithHalvedUsage}),
		{as: 'pi'},
	);
	expect(pi.cache_tool_turn).toMatchObject({pass: null, detail: expect.stringContaining('more cached tokens than')});
});

test('on one slot the verdicts and the cold times are those of many slots', async () => {
	const getTimedChecks = async slots =>
		(await runOnSimulator({slots, speed: 1})).result.compatibility.map(agent => agent.checks.at(-1));
	const parseDuration_s = ({detail}) => Number.parseFloat(/takes ([\d.]+)/.exec(detail)[1]);
	const [singleSlotChecks, multiSlotChecks] = [await getTimedChecks(1), await getTimedChecks(256)];
	for (const [index, contextLengthCheck] of singleSlotChecks.entries())
		expect(parseDuration_s(contextLengthCheck) / parseDuration_s(multiSlotChecks[index])).toBeCloseTo(1, 1);
});

test('the default check takes at most 25 s at any context length, and fits 80×24', async () => {
	for (const settings of [{}, largeServerSettings]) {
		const server = await startTestSimulator({...settings, speed: 1});
		const {cwd, status} = await runCheck(server, ['--out', 'check.json']);
		const result = readResult(join(cwd, 'check.json'));
		const report = {result, gate: result.gate};
		const lines = [...formatCheckReport(report, {columns: 80, rows: 22, color: false}).split('\n'), 'Saved check.json'];
		expect(result.duration_s).toBeLessThanOrEqual(25);
		expect(lines.length).toBeLessThan(24);
		expect(Math.max(...lines.map(line => line.length))).toBeLessThanOrEqual(80);
		expect(status).toBe(0);
	}
});

test('a missing API is reported, and fails the check only for an agent named with --as', async () => {
	const server = await startTestSimulator({...largeServerSettings, apis: ['chat']});
	const {stdout, status} = await runCheck(server);
	expect(stdout).toMatch(/Codex +fails: the server has no \/v1\/responses\n/);
	expect(stdout.replaceAll('\n', ' ')).toContain(
		'works for OpenCode, pi and Qwen Code; it fails for Claude Code and Codex.',
	);
	expect(status).toBe(0);
	const namedAgentCheck = await runCheck(server, ['--as', 'codex', '--junit', 'check.xml']);
	expect(namedAgentCheck.stdout).toMatch(/^FAIL: .*Codex cannot work, as the server has no \/v1\/responses/m);
	expect(readFileSync(join(namedAgentCheck.cwd, 'check.xml'), 'utf8')).toMatch(
		/name="Codex"><failure.*Codex: Upgrade/s,
	);
	expect(namedAgentCheck.status).toBe(1);
});

test('the check fails where no agent works', async () => {
	const server = await startTestServer({cache: true, reply: createToolModelHandler(), entry: {max_model_len: 8192}});
	expect(await runCheck(server)).toMatchObject({
		status: 1,
		stdout: expect.stringContaining('FAIL: No client is shown to work.'),
	});
});

test('the settings of a named agent are printed, without the key', async () => {
	const server = await startTestSimulator({...largeServerSettings, api_key: 'sk-very-secret-key'});
	const {stdout, status} = await runCheck(server, ['--as', 'claude-code,pi', '--api-key', 'sk-very-secret-key']);
	expect(stdout).toContain(`\nexport ANTHROPIC_BASE_URL=${server.url}\n`);
	expect(stdout).toContain('Settings for pi, in ~/.pi/agent/models.json:');
	expect(stdout).not.toContain('very-secret');
	expect(status).toBe(0);
});

test("an agent's status that is worse than the baseline's fails the check", async () => {
	const baseline = join(createTempDirectory(), 'good.json');
	await runCheck(await startTestSimulator({...largeServerSettings, speed: 1}), ['--out', baseline]);
	const degradedServer = await startTestSimulator({...largeServerSettings, speed: 1, other_tools: 'skip'});
	const {stdout, status} = await runCheck(degradedServer, ['--baseline', baseline]);
	expect(stdout).toContain('works → degraded; lost nothing_dropped');
	expect(stdout).toContain('FAIL: It is worse than the baseline for Codex.');
	expect(status).toBe(1);
});

test('the exports hold each agent', async () => {
	const {cwd} = await runOnSimulator({apis: ['chat']});
	const exportResult = async format => (await runCli(['export', 'result.json', '--format', format], {cwd})).stdout;
	expect(await exportResult('csv')).toMatch(/codex,responses,.*accepted,false,the server has no \/v1\/responses/);
	for (const format of ['md', 'html']) expect(await exportResult(format)).toContain('the server has no /v1/responses');
});

test('the agent table labels each check in full, and fits 80 columns', async () => {
	const {result} = await runCompatibilityStep(
		await startTestSimulator({...largeServerSettings, second_system: 'refuse'}),
	);
	const text = formatSummaryReport(result, {columns: 80, color: false});
	expect(text).toMatch(/^ +Claude Code +Codex +OpenCode +pi +Qwen Code\nOverall +⚠ +✘ +✔ +✔ +✔$/m);
	expect(text).toMatch(/^Cache hits after a user message +✔ +\? +✔ +✔ +✔$/m);
});

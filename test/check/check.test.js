import {readFileSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {expect, onTestFinished, test} from 'vitest';
import {evaluateCheck} from '../../source/check/gate.ts';
import {formatCheckReport} from '../../source/check/report.ts';
import {startSimulator} from '../../source/simulator/server.ts';
import {createTempDirectory, runCli, startCli} from '../helpers/cli.js';
import {getFindingCodes, readResult, startTestServer} from '../helpers/loop.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {buildCorrectMessage, createToolModelHandler} from '../helpers/tool-model.js';
import {getTestClock, waitUntil} from '../helpers/virtual-clock.js';

const healthySettings = {cache: true, tokenize: true, reply: createToolModelHandler(), entry: {max_model_len: 32_768}};
const runCheck = (server, args = [], cwd) => runCli(['check', '--url', server.url, ...args], {cwd});

test('a healthy server passes, with one line per check', async () => {
	const {stdout, status} = await runCheck(await startTestServer(healthySettings));
	expect(stdout).toMatch(/model +mock\n.*window +32\.8K/);
	expect(stdout.match(/^✔ (\w+|\w+ loop) {2}/gm)).toHaveLength(11);
	expect(stdout).toMatch(/^✔ verified +cache, .*requests/m);
	expect(stdout).toMatch(/^. The check passed.*^PASS: /ms);
	expect(status).toBe(0);
});

test('a check fails unless a client is shown to work', async () => {
	const server = await startTestSimulator({speed: 1, window: 131_072, pool_tokens: 262_144});
	const result = JSON.parse((await runCheck(server, ['--json'])).stdout);
	const renderCheckText = () => {
		const checkResult = evaluateCheck(result);
		const report = {result: checkResult, gate: checkResult.gate};
		return formatCheckReport(report, {columns: 120, color: false});
	};
	expect(renderCheckText()).toMatch(/^. The check passed.*^PASS: /ms);

	for (const client of result.compatibility) client.checks.find(({name}) => name === 'tool_call').pass = null;
	for (const status of ['unknown', 'degraded']) {
		for (const [index, client] of result.compatibility.entries()) client.status = index < 3 ? 'fails' : status;
		expect(renderCheckText()).toMatch(/^✘ The check failed\. No client is shown to work\./);
	}
});

test('a check stops after the tool checks if neither text nor tool calls are usable', async () => {
	const reply = createToolModelHandler(() => ({content: '!'.repeat(100), finish: 'length'}));
	const {stdout, status} = await runCheck(await startTestServer({...healthySettings, reply}), ['--json']);
	const {levels, compatibility, gate} = JSON.parse(stdout);
	expect(levels.filter(level => level.kind === 'loop').map(level => level.requests_ok)).toEqual([0, 0]);
	expect(compatibility).toEqual([]);
	expect(gate.reasons).toContain('Stopped early: neither text nor tool calls are usable');
	expect(status).toBe(1);
});

test("garbled output fails, although the loop's forced output is never evaluated", async () => {
	const reply = createToolModelHandler(body =>
		body.tools ? buildCorrectMessage(body) : {content: '!'.repeat(100), finish: 'length'},
	);
	const {stdout, status} = await runCheck(await startTestServer({...healthySettings, reply}), ['--json']);
	expect(getFindingCodes(JSON.parse(stdout))).toContain('garbled_output');
	expect(status).toBe(1);
});

test.each([1024, 2100, 6000])('a context length of %i is too small for the loop', async max_model_len => {
	const {stdout, status} = await runCheck(await startTestServer({...healthySettings, entry: {max_model_len}}));
	expect(stdout).toMatch(/^✘ The check failed .*^✘ window.*^FAIL: .*did not fit the server's context length/ms);
	expect(status).toBe(1);
});

test('after a model swap it waits for the server, and reports the changes from the baseline of that URL', async () => {
	const cwd = createTempDirectory();
	const originalServer = await startTestServer({...healthySettings, model: 'old-model'});
	await runCheck(originalServer, [], cwd);
	await runCheck(await startTestServer({...healthySettings, model: 'elsewhere'}), [], cwd);
	await originalServer.close();

	const pendingCheck = startCli(['check', '--url', originalServer.url, '--wait', '100'], {cwd});
	await waitUntil(() => pendingCheck.output.stderr.includes('Waiting'));
	let rejectionCount = 0;
	const rejectWhileLoading = call => rejectionCount++ < 2 && call.json(503, {error: {message: 'Loading model'}});
	await startTestServer({
		...healthySettings,
		model: 'new-model',
		entry: {max_model_len: 16_384},
		port: originalServer.port,
		before: rejectWhileLoading,
	});
	const {stdout, status} = await pendingCheck.done;
	expect(stdout).toMatch(/^⚠ model +old-model → new-model$/m);
	expect(stdout).toContain('context length: 32,768 → 16,384');
	expect(status).toBe(0);
});

test('changes of the workload are reported with user-facing labels', async () => {
	const server = await startTestSimulator({speed: 1000, window: 131_072, pool_tokens: 262_144});
	const {cwd} = await runCheck(server, ['--turns', '2']);
	const {stdout} = await runCheck(server, ['--turns', '3', '--as', 'codex,pi'], cwd);
	expect(stdout).toContain('clients emulated (--as): none → Codex and pi');
	expect(stdout).toContain('turns in the loop step: 2 → 3');
	expect(stdout.match(/clients emulated/g)).toHaveLength(1);
});

test('--wait times out with the exit status for an unreachable server', async () => {
	const server = await startTestServer();
	await server.close();
	const {stderr, status} = await runCheck(server, ['--wait', '0.3']);
	expect(stderr).toContain('Gave up after 0.3 s');
	expect(status).toBe(3);
});

test('cache misses fail unless the required hit rate is 0, and always fail against a baseline', async () => {
	const baseline = join(createTempDirectory(), 'good.json');
	await runCheck(await startTestServer(healthySettings), ['--out', baseline]);
	const withZeroCachedTokens = handler => call => {
		call.cachedTokens = 0;
		handler(call);
	};
	const server = await startTestServer({
		...healthySettings,
		reply: withZeroCachedTokens(createToolModelHandler()),
		chat: withZeroCachedTokens(call => call.stream()),
	});
	expect(await runCheck(server)).toMatchObject({status: 1, stdout: expect.stringMatching(/^✘ warm loop/m)});
	const noCache = ['--require', 'hit_rate=0'];
	expect((await runCheck(server, noCache)).status).toBe(0);
	const {stdout, status, cwd} = await runCheck(server, [...noCache, '--baseline', baseline, '--out', 'new.json']);
	expect(stdout).toContain('worse than the baseline');
	expect(readResult(join(cwd, 'new.json')).gate.verdict).toMatch(/^FAIL: It is worse than the baseline/);
	expect(status).toBe(1);
});

test('an SLO violation fails in the exit status, the JSON and the JUnit report', async () => {
	const args = ['--set', 'slo.ttft_s=0.000001', '--json', '--junit', 'ci/check.xml'];
	const {stdout, status, cwd} = await runCheck(await startTestServer(healthySettings), args);
	const {gate} = JSON.parse(stdout);
	expect(gate).toMatchObject({pass: false, reasons: [expect.stringMatching(/^TTFT is .* at most 0.0010 ms/)]});
	const report = readFileSync(join(cwd, 'ci/check.xml'), 'utf8');
	expect(report).toContain('name="slo ttft_s"><failure');
	expect(status).toBe(1);
});

test('--junit overwrites its own report, and leaves no stale pass when the server is unreachable', async () => {
	const cwd = createTempDirectory();
	const readReport = () => readFileSync(join(cwd, 'check.xml'), 'utf8');
	const server = await startTestServer(healthySettings);
	await runCheck(server, ['--junit', 'check.xml', '--out', 'check.json'], cwd);
	expect(readReport()).toMatch(/failures="0".*name="path_argument".*name="cold loop".*name="Qwen Code"/s);
	expect((await runCli(['export', 'check.json', '--format', 'junit'], {cwd})).stdout).toBe(readReport());
	await server.close();
	expect((await runCheck(server, ['--junit', 'check.xml'], cwd)).status).toBe(3);
	expect(readReport()).toContain('tests="1" failures="1"');
});

test.each([
	[['--junit', 'notes.txt'], 'is not a report of turnscope'],
	[['--junit', 'notes.txt/check.xml'], 'Choose another path with --junit'],
	[
		['--junit', 'notes.txt/a --out b'],
		'notes.txt/a --out b: part of the path is a file, not a directory. Choose another path with --junit',
	],
	[['--junit', 'same', '--out', './same'], 'both name'],
	[['--require', 'hit_rate=80%'], 'a perfect cache gets 74% on these turns'],
	[['--require', 'windows=64K'], 'Did you mean window?'],
])('%j is rejected before any request', async (args, message) => {
	const cwd = createTempDirectory();
	writeFileSync(join(cwd, 'notes.txt'), 'mine');
	const server = await startTestServer(healthySettings);
	expect(await runCheck(server, args, cwd)).toMatchObject({status: 2, stderr: expect.stringContaining(message)});
	expect(server.calls).toEqual([]);
	expect(readFileSync(join(cwd, 'notes.txt'), 'utf8')).toBe('mine');
});

test('fixes unrelated to the failure are listed separately', async () => {
	const server = await startTestSimulator({window: 131_072, pool_tokens: 262_144, second_system: 'refuse'});
	const heading = 'These did not fail the check';
	expect((await runCheck(server, ['--require', 'window=200K'])).stdout).toContain(heading);
	expect((await runCheck(server, ['--as', 'codex'])).stdout).not.toContain(heading);
});

test('an unreadable baseline is rejected before any request', async () => {
	const server = await startTestServer(healthySettings);
	expect((await runCheck(server, ['--baseline', 'missing.json'])).status).toBe(2);
	expect(server.calls).toEqual([]);
});

test('a model that never calls tools is distinguished from a missing parser', async () => {
	const reply = createToolModelHandler(body =>
		body.tools ? {content: 'It is mild and sunny there.'} : buildCorrectMessage(body),
	);
	const {stdout, status} = await runCheck(await startTestServer({...healthySettings, reply}));
	expect(stdout).toContain('trained to call tools');
	expect(stdout).not.toContain('parser');
	expect(status).toBe(1);
});

test('a server that rejects tools has the reason reported once, with its fix', async () => {
	const server = await startTestSimulator({speed: 1000, tool_parser: 'reject'});
	const {stdout, status} = await runCheck(server);
	expect(stdout.split('Claude Code')[0].match(/HTTP 400/g)).toHaveLength(1);
	expect(stdout).toContain('The server rejects requests with tools');
	expect(status).toBe(1);
});

test('show opens the latest result in a directory, and names the file', async () => {
	const cwd = createTempDirectory();
	expect(await runCli(['show', '.'], {cwd})).toMatchObject({
		status: 2,
		stderr: expect.stringContaining('no result'),
	});
	await runCheck(await startTestServer({...healthySettings, model: 'older'}), ['--out', 'z.json'], cwd);
	await runCheck(await startTestServer({...healthySettings, model: 'newer'}), ['--out', 'a.json'], cwd);
	expect(await runCli(['show', '.'], {cwd})).toMatchObject({
		stdout: expect.stringMatching(/^. PASS: .*\n\nnewer/s),
		stderr: 'Showing a.json\n',
	});
});

test.each([
	['codex', {second_system: 'refuse'}, /--chat-template/g],
	['claude-code', {second_system: 'refuse'}, /--chat-template/g],
	['pi', {tool_parser: 'text'}, /--tool-call-parser/g],
	['codex', {apis: ['chat']}, /Upgrade the server/g],
])('%s on a server with %j gets its fix once, above the verdict', async (agent, faults, fixPattern) => {
	const server = await startTestSimulator({speed: 1000, window: 131_072, pool_tokens: 262_144, ...faults});
	const {stdout} = await runCheck(server, ['--as', agent, '--turns', '2']);
	expect(stdout.match(fixPattern)).toHaveLength(1);
	expect(stdout.split('\n\n').at(-2)).toMatch(fixPattern);
});

test('a rejected agent is reported as the reason, not as a failed request', async () => {
	const server = await startTestSimulator({
		speed: 1000,
		window: 131_072,
		pool_tokens: 262_144,
		second_system: 'refuse',
	});
	const {stdout, status} = await runCheck(server, ['--as', 'codex', '--turns', '2']);
	expect(stdout).toMatch(/^✘ The check failed.* Codex cannot work, as the server rejects/);
	expect(stdout).not.toContain('1 request failed');
	expect(status).toBe(1);
});

test('a regression against a baseline file fails the check, and its values appear once', async () => {
	const cwd = createTempDirectory();
	const settings = {speed: 1, window: 131_072, pool_tokens: 262_144};
	const smallRunArguments = ['--as', 'pi', '--turns', '4'];
	const baselineServer = await startTestSimulator(settings);
	await runCheck(baselineServer, [...smallRunArguments, '--out', 'good.json'], cwd);
	await baselineServer.close();
	const slowerServer = await startSimulator(
		{...settings, decode_tok_s: 30},
		Number(new URL(baselineServer.url).port),
		getTestClock(),
	);
	onTestFinished(slowerServer.close);
	const {stdout, status} = await runCheck(
		slowerServer,
		[...smallRunArguments, '--baseline', 'good.json', '--out', 'new.json'],
		cwd,
	);
	expect(stdout).toMatch(/^✘ The check failed\. The server is 2\.0× slower than the baseline\.\n/);
	expect(stdout.match(/^.*61\.0 → 30\.0/gm)).toEqual([expect.stringMatching(/^✘ speed +2\.0× slower: decode/)]);
	expect(status).toBe(1);
});

test.each([
	['/home/ada/models/tiny', true],
	['~team/tiny', false],
])('the settings for the model %s ask to expand ~ only if it replaces a home directory', async (model, expectsHint) => {
	const server = await startTestSimulator({speed: 1000, window: 131_072, pool_tokens: 262_144, model});
	const {stdout} = await runCheck(server, ['--as', 'pi', '--turns', '2']);
	expect(stdout).toMatch(/"id": "~.*\/tiny"/);
	expect(stdout.includes('write out the ~')).toBe(expectsHint);
});

test('history shows whether a check passed, and does not report a running watch as stopped', async () => {
	const server = await startTestServer(healthySettings);
	const {cwd} = await runCheck(server, ['--require', 'window=64K']);
	const watchCommand = startCli(['watch', '--url', server.url], {cwd});
	await waitUntil(() => watchCommand.output.stdout !== '');
	const {stdout} = await runCli(['history'], {cwd});
	expect(stdout).toMatch(/quick .*FAIL: The context length is/);
	expect(stdout).toMatch(/watch .*it is still going, or was killed/);
});

test('a rejection that an agent recovers from is not reported as its failure reason', async () => {
	const faults = {second_system: 'refuse', tool_parser: 'text'};
	const server = await startTestSimulator({speed: 1000, window: 131_072, pool_tokens: 262_144, ...faults});
	expect((await runCheck(server, ['--turns', '2'])).stdout).toMatch(
		/^✘ Claude Code +fails: a tool call comes as text$/m,
	);
});

import {join} from 'node:path';
import {expect, test} from 'vitest';
import {createTempDirectory, runCli} from '../helpers/cli.js';
import {startTestServer} from '../helpers/loop.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {getWarningCodes, runStep} from '../helpers/step.js';

async function recordFingerprint(server) {
	const outcome = await runStep(server, {kind: 'integrity', tasks: false});
	return {...outcome, path: join(outcome.cwd, 'result.json')};
}

const recordSimulator = async settings => recordFingerprint(await startTestSimulator(settings));

const runCompare = (runs, ...flags) => runCli(['compare', ...runs.map(run => run.path), ...flags]);

test('a fingerprint is small and takes about 2 s on a GPU that decodes 25 tok/s', async () => {
	const {status, result, stdout} = await recordSimulator({speed: 1, prefill_tok_s: 7000, decode_tok_s: 25});
	expect(status).toBe(0);
	expect(result.fingerprint).toMatchObject({unavailable_reason: null, noise_kl: 0});
	expect(JSON.stringify(result.fingerprint).length).toBeLessThan(12_500);
	expect(result.levels).toMatchObject([{requests_ok: 36, wall_s: expect.closeTo(2, 0)}]);
	expect(getWarningCodes(result)).toEqual([]);
	expect(stdout).toContain('fingerprint of 144 positions');
});

test('compare reports the drift of each configuration in JSON, text and documents', async () => {
	const runs = [];
	for (const weights of ['bf16', 'q8', 'q4', 'other']) runs.push(await recordSimulator({weights}));
	const {drift, files} = JSON.parse((await runCompare(runs, '--json')).stdout);
	expect(files.map(file => file.drift.status)).toEqual(['same', 'changed', 'changed']);
	expect(drift).toEqual(files[1].drift);
	expect(drift).toMatchObject({noise_kl: 0, positions: 144});
	expect([drift.interval[0], drift.kl, drift.interval[1]]).toEqual([...drift.interval, drift.kl].sort());

	for (const flags of [[], ['--format', 'md'], ['--format', 'html']]) {
		for (const comparedRuns of [runs, [runs[0], runs[2]]]) {
			const {stdout, status} = await runCompare(comparedRuns, ...flags);
			expect(stdout).toMatch(/The output distribution changed: KL 0\.0\d+/);
			expect(status).toBe(0);
		}
	}
});

test('two fingerprints alone are compared without a claim about speed', async () => {
	const {stdout, status} = await runCompare([await recordSimulator(), await recordSimulator({weights: 'q8'})]);
	expect(stdout).toMatch(/^✔ The output distribution is the same: KL 0\.00/);
	expect(stdout).not.toContain('speed');
	expect(status).toBe(0);
});

test.each([
	['reject', 'the server rejects requests for logprobs'],
	['ignore', 'the server returns no top logprobs'],
])('with logprobs=%s, drift is unknown and no request counts as failed', async (logprobs, reason) => {
	const run = await runStep(await startTestSimulator({logprobs, speed: 1}), {kind: 'integrity', depth_tokens: 1024});
	expect(run.status).toBe(0);
	expect(run.result.fingerprint.unavailable_reason).toBe(reason);
	expect(run.result.audit).toMatchObject({expected: logprobs === 'reject' ? 1 : 0, failures: []});
	expect(run.result.levels.map(level => level.status)).toEqual(['ok', 'ok', 'ok']);
	expect(getWarningCodes(run.result)).toEqual([]);
	const path = join(run.cwd, 'result.json');
	const {drift} = JSON.parse((await runCompare([{path}, {path}], '--json')).stdout);
	expect(drift).toMatchObject({status: 'unknown', kl: null, reason});
});

/** Starts a mock whose first token has the probability `getProbability(call, index)` at each position. */
function startLogprobServer(getProbability, settings) {
	function sendResponse(call) {
		if (!call.body.logprobs) return call.stream();
		call.outputTokens = call.maxTokens;
		const content = Array.from({length: call.maxTokens}, (_, index) => {
			const probability = getProbability(call, index);
			const top_logprobs = [
				{token: ` secret${index}`, logprob: Math.log(probability)},
				{token: ' other', logprob: Math.log(1 - probability)},
			];
			return {...top_logprobs[0], top_logprobs};
		});
		const choice = {message: {content: 'One two three'}, logprobs: {content}, finish_reason: 'length'};
		return call.json(200, {choices: [choice], usage: call.usage()});
	}
	return startTestServer({reply: sendResponse, chat: sendResponse, ...settings});
}

const getHealthyProbability = (call, index) => 0.6 + index / 50 + call.body.messages[0].content.length / 1000;

async function compareServers(...servers) {
	const runs = [];
	for (const server of servers) runs.push(await recordFingerprint(await server));
	return {runs, ...JSON.parse((await runCompare(runs, '--json')).stdout)};
}

test('a server whose repeats diverge is unknown, even against itself', async () => {
	const getProbability = (call, index) => getHealthyProbability(call, index) - (call.index >= 24 ? 0.3 : 0);
	const {drift} = await compareServers(startLogprobServer(getProbability), startLogprobServer(getProbability));
	expect(drift).toMatchObject({status: 'unknown', kl: 0, noise_kl: expect.closeTo(0.2, 1)});
});

test('constant logprobs are unknown', async () => {
	const {drift} = await compareServers(
		startLogprobServer(() => 0.7),
		startLogprobServer(() => 0.7),
	);
	expect(drift).toMatchObject({status: 'unknown', reason: "the server's logprobs are constant"});
});

test('another tokenizer is a change, and no token text is saved', async () => {
	const {drift, runs} = await compareServers(
		startLogprobServer(getHealthyProbability),
		startLogprobServer(getHealthyProbability, {charactersPerToken: 3}),
	);
	expect(drift).toMatchObject({status: 'changed', prompt_change: 'tokenizer'});
	expect(JSON.stringify(runs[0].result)).not.toMatch(/secret\d/);
});

test.each([
	[429, 0],
	[500, 1],
])('a response with status %i omits one prompt and gives exit status %i', async (httpStatus, exitStatus) => {
	const before = call =>
		call.body?.messages?.[0].content.includes('proverb') && call.json(httpStatus, {error: {message: 'Not now'}});
	const {drift, runs} = await compareServers(
		startLogprobServer(getHealthyProbability),
		startLogprobServer(getHealthyProbability, {before}),
	);
	expect(runs[1].status).toBe(exitStatus);
	expect(drift).toMatchObject({status: 'same', positions: 138});
});

test('check --baseline fails on a changed distribution, and only states an unknown one', async () => {
	const cwd = createTempDirectory();
	async function runCheck(settings, ...flags) {
		const {url} = await startTestSimulator({speed: 1, ...settings});
		const {status, stdout} = await runCli(['check', '--url', url, '--json', ...flags], {cwd});
		const {drift, gate} = JSON.parse(stdout);
		return {status, drift: drift?.status, line: gate.lines.find(({name}) => name === 'baseline distribution')?.status};
	}
	await runCheck({}, '--out', 'base.json');
	const flags = ['--baseline', 'base.json'];
	expect(await runCheck({weights: 'q8'}, ...flags)).toEqual({status: 0, drift: 'same', line: 'pass'});
	expect(await runCheck({weights: 'q4'}, ...flags)).toEqual({status: 1, drift: 'changed', line: 'fail'});
	expect(await runCheck({logprobs: 'reject'}, ...flags)).toEqual({status: 0, drift: 'unknown', line: 'info'});
});

import {expect, test} from 'vitest';
import {computeFisherPValue} from '../../source/steps/integrity/evaluate.ts';
import {runCli} from '../helpers/cli.js';
import {startTestServer} from '../helpers/loop.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {getWarningCodes, runStep} from '../helpers/step.js';

const step = {kind: 'integrity', depth_tokens: 8192};
const allPassed = {control: 'pass', depth: 'pass', cached: 'pass', batch: 'pass'};

const extractCodes = call => call.body.messages.at(-1).content.match(/\b[A-Z]{4}-\d{6}\b/g) ?? [];
const getStatuses = ({integrity}) => Object.fromEntries(integrity.map(row => [row.condition, row.status]));
const getRow = ({integrity}, condition) => integrity.find(row => row.condition === condition);
const isDeep = call => call.promptTokens > 4000;

/** Starts a mock model with a prefix cache. `buildText` receives the prompt's codes and the call. */
const startModel = (buildText, settings = {}) =>
	startTestServer({
		cache: true,
		reply(call) {
			call.token({content: buildText(extractCodes(call), call)});
			call.finish({reason: 'stop', usage: call.usage()});
		},
		...settings,
	});

test('a healthy server passes every condition with one long prefill, at its context length', async () => {
	const {status, result} = await runStep(await startTestSimulator({window: 16_384, speed: 1}), {kind: 'integrity'});
	expect([status, getStatuses(result), getWarningCodes(result)]).toEqual([0, allPassed, []]);
	expect(getRow(result, 'depth')).toMatchObject({correct: 4, total: 4, limited_by: 'context_length'});
	const longRequests = result.requests.filter(request => request.prompt_tokens > 16_000);
	expect(longRequests.map(request => Math.round(request.hit_rate))).toEqual([0, 1]);
	expect(result.claims.find(({id}) => id === 'text')).toMatchObject({status: 'pass', observed: 0});
});

const locations = {
	control: 'for a short prompt',
	depth: 'at a depth of',
	cached: 'after a cache hit',
	batch: 'in a batch',
};
const corruptionCases = Object.keys(locations).flatMap(condition =>
	['repetition', 'mixed_scripts', 'wrong_digits'].map(corruption => ({condition, corruption})),
);

test.each(corruptionCases.filter(({condition, corruption}) => `${condition} ${corruption}` !== 'control wrong_digits'))(
	'$corruption at $condition fails that condition and no other',
	async ({condition, corruption}) => {
		const corrupt_when = [condition === 'control' ? 'always' : condition];
		const simulator = await startTestSimulator({corrupt_when, corruption, corrupt_depth_tokens: 4096});
		const {status, result, stdout} = await runStep(simulator, step);
		expect(status).toBe(1);
		expect(result.integrity.filter(row => row.status === 'fail').map(row => row.condition)).toEqual([condition]);
		expect(stdout).toContain(locations[condition]);
	},
);

test('check fails, and its verdict names the condition', async () => {
	const simulator = await startTestSimulator({corrupt_when: ['cached']});
	const {status, stdout} = await runCli(['check', '--url', simulator.url, '--json']);
	expect(status).toBe(1);
	expect(JSON.parse(stdout).gate.verdict).toMatch(/^FAIL: responses are corrupt after a cache hit/i);
});

test("the default check takes at most 25 s on the simulator's default GPU", async () => {
	const simulator = await startTestSimulator({speed: 1});
	const result = JSON.parse((await runCli(['check', '--url', simulator.url, '--json'])).stdout);
	expect(getStatuses(result)).toEqual(allPassed);
	expect(getRow(result, 'depth').context_tokens).toBeGreaterThan(32_000);
	expect(result.duration_s).toBeLessThan(25);
});

test('a model that cannot do the task is unknown, even if it loops at depth', async () => {
	const model = await startModel((_codes, call) => 'I cannot find any code here. '.repeat(isDeep(call) ? 10 : 1));
	const {status, result} = await runStep(model, step);
	expect(status).toBe(0);
	expect(new Set(result.integrity.map(row => `${row.status}: ${row.reason}`))).toEqual(
		new Set(['unknown: the model is too weak for the task']),
	);
});

test('a weak model does not hide corrupt text', async () => {
	const model = await startModel((_codes, call) => (call.cachedTokens > 4000 ? '!'.repeat(40) : 'I do not know.'));
	expect(getRow((await runStep(model, step)).result, 'cached')).toMatchObject({
		status: 'fail',
		defects: ['repetition'],
	});
});

test('one incorrect answer is repeated, and does not fail', async () => {
	const model = await startModel((codes, {index}) => codes.slice(index === 1 ? 1 : 0).join(', '));
	const {result} = await runStep(model, {...step, max_prefill_s: 1000});
	expect(getStatuses(result)).toEqual(allPassed);
	expect(getRow(result, 'depth').total - getRow(result, 'depth').correct).toBe(1);
	expect(getRow(result, 'depth').requests).toBeGreaterThan(1);
});

test('a model that returns only the most distant value at depth gets a warning', async () => {
	const model = await startModel((codes, call) => codes.slice(0, isDeep(call) ? 1 : 4).join(', '));
	const {status, result} = await runStep(model, step);
	expect([status, getRow(result, 'depth').status]).toEqual([0, 'warning']);
});

test("another request's value in a response is a leak", async () => {
	let previousCodes = [];
	const model = await startModel((codes, call) => {
		const leakedCodes = isDeep(call) || model.measured.every(other => !isDeep(other)) ? [] : previousCodes;
		previousCodes = codes;
		return [...codes, ...leakedCodes].join(', ');
	});
	expect(getRow((await runStep(model, step)).result, 'batch')).toMatchObject({status: 'fail', defects: ['leak']});
});

test("a proxy's body limit fails depth", async () => {
	const before = call => {
		if (JSON.stringify(call.body ?? '').length < 20_000) return false;
		call.json(413, {error: {message: 'Request Entity Too Large'}});
		return true;
	};
	const {result} = await runStep(await startModel(codes => codes.join(', '), {before}), step);
	expect(getRow(result, 'depth')).toMatchObject({status: 'fail', defects: ['request_failed']});
});

test('without a cache hit, cached is unknown', async () => {
	const {result} = await runStep(await startTestSimulator({prefix_caching: false}), step);
	expect(getStatuses(result)).toEqual({...allPassed, cached: 'unknown'});
});

test('a slow server gets a shorter depth, and the output says how deep', async () => {
	const {result, stdout} = await runStep(await startTestSimulator({prefill_tok_s: 400, speed: 1}), {kind: 'integrity'});
	expect(getRow(result, 'depth')).toMatchObject({status: 'pass', limited_by: 'time', context_tokens: 6000});
	expect(Math.max(...result.requests.map(request => request.ttft_s))).toBeLessThan(20);
	expect(stdout).toContain('limited the depth to 6K tokens');
});

test('compare reports a condition that has started to fail', async () => {
	const before = await runStep(await startTestSimulator(), step);
	const after = await runStep(await startTestSimulator({corrupt_when: ['batch']}), step);
	const {stdout} = await runCli(['compare', `${before.cwd}/result.json`, `${after.cwd}/result.json`]);
	expect(stdout).toMatch(/integrity batch/);
	expect(stdout).toMatch(/worse/i);
});

test.each([
	[{correct: 0, total: 4}, {correct: 4, total: 4}, 1 / 70],
	[{correct: 1, total: 4}, {correct: 3, total: 4}, 17 / 70],
	[{correct: 4, total: 4}, {correct: 0, total: 4}, 1],
])("Fisher's exact test of %j against %j", (sample, reference, expected) => {
	expect(computeFisherPValue(sample, reference)).toBeCloseTo(expected, 10);
});

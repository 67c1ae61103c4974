import {createHash} from 'node:crypto';
import {expect, test} from 'vitest';
import {startTestServer} from '../helpers/loop.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {getWarningCodes, interruptStep, runStep} from '../helpers/step.js';

const createNeedleStep = overrides => ({kind: 'needle', contexts: 4096, reserve_tokens: 512, ...overrides});
const getPromptText = call => call.body.messages.at(-1).content;
const extractCodes = call => getPromptText(call).match(/\b[A-Z]{4}-\d{6}\b/g);

/** Starts a mock model that streams the deltas that `buildDeltas` returns for the prompt's codes. */
const startNeedleServer = (buildDeltas, finishOptions = {}, settings = {}) =>
	startTestServer({
		reply(call) {
			for (const delta of [buildDeltas(extractCodes(call))].flat())
				call.token(typeof delta === 'string' ? {content: delta} : delta);
			call.finish({reason: finishOptions.reason ?? 'stop', usage: {...call.usage(), ...finishOptions.usage}});
		},
		...settings,
	});

test('the codes are inserted at their depths, and a seed fixes the text but not the first line', async () => {
	const mock = await startNeedleServer(codes => codes.join(', '));
	const step = createNeedleStep({contexts: [65_536], reserve_tokens: 8192, repeats: 2});
	const {status, result} = await runStep(mock, step, {args: ['--seed', '7']});
	await runStep(mock, {...step, repeats: 1}, {args: ['--seed', '7']});
	expect(status).toBe(0);
	const [firstCall, secondCall, repeatedCall] = mock.measured;
	const text = getPromptText(firstCall);
	expect(Math.abs(firstCall.promptTokens - 57_344)).toBeLessThan(573);
	for (const [index, depth] of [0.1, 0.5, 0.9].entries()) {
		expect(text.indexOf(extractCodes(firstCall)[index]) / text.length).toBeCloseTo(depth, 2);
		expect(result.long_context[0].needle_fractions[index]).toBeCloseTo(depth, 2);
	}
	expect(result.long_context).toMatchObject([
		{status: 'PASS', seed: 7, fixture_sha256: createHash('sha256').update(text).digest('hex')},
		{status: 'PASS', seed: 8, prompt_tokens: secondCall.promptTokens},
	]);
	expect(extractCodes(secondCall)).not.toEqual(extractCodes(firstCall));
	expect(getPromptText(repeatedCall) === text).toBe(true);
	expect(repeatedCall.body.messages[0].content).not.toBe(firstCall.body.messages[0].content);
});

const createReasoningDelta = codes => ({reasoning_content: codes.join(' ')});

test.each([
	[
		'another dash, in bold',
		codes => codes.map(code => `**${code.replace('-', '\u2011')}**`).join('\n'),
		{},
		'PASS',
		[],
	],
	['the middle code missing', ([a, , c]) => `${a} ${c}`, {}, 'FAIL', [0.5]],
	['a digit too many', ([a, b, c]) => `${a} ${b} ${c}7`, {}, 'FAIL', [0.9]],
	['codes only in its reasoning', codes => [createReasoningDelta(codes), 'None.'], {}, 'FAIL', [0.1, 0.5, 0.9]],
	['babble up to the limit', () => 'the the the', {reason: 'length'}, 'FAIL', [0.1, 0.5, 0.9]],
	['reasoning up to the limit', createReasoningDelta, {reason: 'length'}, 'INCONCLUSIVE', []],
	['an answer cut off after one code', ([a]) => `${a}, `, {reason: 'length'}, 'INCONCLUSIVE', []],
	['a truncated prompt', ([, , c]) => c, {usage: {prompt_tokens: 2050}}, 'INCONCLUSIVE', []],
])('a reply with %s', async (_, buildDeltas, finishOptions, verdict, missed_depths) => {
	const {status, result} = await runStep(await startNeedleServer(buildDeltas, finishOptions), createNeedleStep());
	expect(result.long_context).toMatchObject([{status: verdict, missed_depths}]);
	expect(status).toBe(verdict === 'FAIL' ? 1 : 0);
	expect(getWarningCodes(result)).toHaveLength(verdict === 'PASS' ? 0 : 1);
});

test('a reply with unparsed reasoning up to the limit is inconclusive, and reports the missing parser', async () => {
	const server = await startNeedleServer(codes => `<think>${codes}`, {reason: 'length'});
	const {status, result} = await runStep(server, createNeedleStep());
	expect(result.long_context).toMatchObject([{status: 'INCONCLUSIVE', missed_depths: []}]);
	expect(status).toBe(0);
	expect(getWarningCodes(result)).toEqual(['needle_inconclusive', 'reasoning_in_content']);
});

test.each([
	[8192, 6144],
	[32_768, 24_576],
])('a context length of %i, below every requested one, is tested at its own size', async (contextLength, prompt) => {
	const {status, result} = await runStep(await startTestSimulator({window: contextLength}), {
		kind: 'needle',
		contexts: [65_536, 131_072],
	});
	expect(status).toBe(0);
	expect(result.long_context.map(row => [row.target_context, row.status])).toEqual([
		[65_536, 'SKIPPED'],
		[131_072, 'SKIPPED'],
		[contextLength, 'PASS'],
	]);
	expect(Math.abs(result.long_context[2].prompt_tokens - prompt)).toBeLessThan(prompt / 100);
});

test('a context length that only a rejection reveals is tested too', async () => {
	const error = "This model's maximum context length is 16384 tokens.";
	const rejectLongPrompt = call =>
		call.body?.messages && getPromptText(call).length > 70_000 && call.json(400, {error});
	const {result} = await runStep(
		await startNeedleServer(String, {}, {before: rejectLongPrompt}),
		createNeedleStep({contexts: [32_768, 65_536]}),
	);
	expect(result.long_context.map(row => row.status)).toEqual(['SKIPPED', 'SKIPPED', 'PASS']);
});

test('a killed run keeps the contexts that were done', async () => {
	const mock = await startTestServer({
		reply: call => call.index === 0 && call.stream({tokens: 1, delta: {content: `${extractCodes(call)}`}}),
	});
	const result = await interruptStep(mock, createNeedleStep({contexts: [2048, 4096]}), {
		signal: 'SIGKILL',
		type: 'row',
		records: 1,
	});
	expect(result.long_context).toMatchObject([{target_context: 2048, status: 'PASS'}]);
});

test('a response whose token limit is too small for the codes is not a miss', async () => {
	const mock = await startNeedleServer(() => 'The secret codes are', {reason: 'length'});
	const {status, result} = await runStep(mock, createNeedleStep({reserve_tokens: 8}));
	expect(result.long_context).toMatchObject([{status: 'INCONCLUSIVE', missed_depths: []}]);
	expect([status, getWarningCodes(result)]).toEqual([0, ['needle_inconclusive']]);
});

test('a pass above a failed context length does not raise the maximum passed length', async () => {
	let responseCount = 0;
	const mock = await startNeedleServer(codes => (++responseCount === 2 ? 'None.' : codes.join(' ')));
	const {stdout, result} = await runStep(mock, createNeedleStep({contexts: [2048, 4096, 8192]}));
	expect(result.long_context.map(row => row.status)).toEqual(['PASS', 'FAIL', 'PASS']);
	expect(result.verdict).toContain('1 of 3 needle tests failed: the model finds all codes up to 2K tokens');
	expect(stdout).not.toMatch(/up to 8/);
});

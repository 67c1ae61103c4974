import * as fc from 'fast-check';
import {describe, expect, test} from 'vitest';
import {BodyWriter} from '../../source/api/protocols/body-writer.ts';
import {calibrateCorpus} from '../../source/prompts/calibrate.ts';
import {createPromptBuilder} from '../../source/prompts/prompt-builder.ts';
import {getFindingCodes, runLoop, startTestServer} from '../helpers/loop.js';
import {createChunk} from '../helpers/mock-server.js';

const tokenCounters = {
	'3 characters a token': text => Math.ceil(text.length / 3),
	'5 characters a token': text => Math.floor(text.length / 5),
	words: text => text.split(/\s+/).filter(Boolean).length,
	'words, digits and marks': text => 1 + text.match(/ ?[A-Za-z]{1,6}|./gs).length,
};

const getTolerance = target => Math.max(8, target / 100);

describe.each(Object.entries(tokenCounters))('on a server that counts %s', (_, countTokens) => {
	const countPromptTokens = messages =>
		countTokens(`A preamble.${messages.map(({role, content}) => ` <${role}> ${content} <end>`).join('')}`);

	test.each([true, false])(
		'a prompt is within a hundredth or 8 tokens of its target (tokenize: %s)',
		async supportsTokenize => {
			const counters = {
				countByTokenizer: async text => (supportsTokenize ? countTokens(text) : null),
				countByUsage: async promptMessages => countPromptTokens(promptMessages),
			};
			const logUniformTarget = fc
				.double({min: Math.log(64), max: Math.log(200_000), noNaN: true})
				.map(logTokens => Math.round(Math.exp(logTokens)));
			const targets = fc.oneof(logUniformTarget, fc.integer({min: 64, max: 1500}));
			await fc.assert(
				fc.property(fc.nat(), targets, async (seed, tokens) => {
					const promptBuilder = createPromptBuilder(
						await calibrateCorpus(counters, seed, Math.min(tokens, 2400)),
						seed,
					);
					const prompt = promptBuilder.fillToSize(
						promptBuilder.createAgentPrefix(promptBuilder.createSharedPrefix(0), tokens),
						tokens,
					);
					const {messages} = JSON.parse(new BodyWriter().write(prompt, {model: 'mock'}));
					expect(Math.abs(countPromptTokens(messages) - tokens)).toBeLessThanOrEqual(getTolerance(tokens));
				}),
				{seed: 1, numRuns: 25},
			);
		},
	);
});

test.each([
	{charactersPerToken: 3, tokenize: true},
	{charactersPerToken: 5, model: 'small:4b'},
])('every turn of a run is within a hundredth of its target on %j', async settings => {
	const mock = await startTestServer(settings);
	const {result} = await runLoop(mock, {step: {first_turn_tokens: 8000, growth_tokens: 96_000}});
	expect(result.requests.map(request => request.target_prompt_tokens)).toEqual([8000, 104_000, 200_000]);
	for (const [index, {target_prompt_tokens: target, prompt_tokens}] of result.requests.entries()) {
		expect(prompt_tokens).toBe(mock.measured[index].promptTokens);
		expect(Math.abs(prompt_tokens - target)).toBeLessThanOrEqual(getTolerance(target));
	}
});

test('no level or run starts from the cache of another, and cold turns never hit', async () => {
	const mock = await startTestServer({cache: true, blockSize: 8});
	const step = {agents: [1, 2], mode: ['warm', 'cold'], turns: 2};
	const requests = [await runLoop(mock, {step}), await runLoop(mock, {step})].flatMap(({result}) => result.requests);
	expect(requests).toHaveLength(24);
	for (const {level, turn, cached_tokens} of requests) {
		expect(cached_tokens > 0).toBe(turn === 2 && level.includes('warm'));
	}
});

test('a live response is sent back without its reasoning, after unchanged messages', async () => {
	const mock = await startTestServer({
		reply(call) {
			call.token({reasoning_content: 'R'});
			call.token({content: `C${call.index} "中"`});
			call.finish();
		},
	});
	await runLoop(mock, {step: {replies: 'live', turns: 2}});
	const [firstMessages, secondMessages] = mock.measured.map(({body}) => body.messages);
	expect(secondMessages.slice(0, -1)).toEqual([...firstMessages, {role: 'assistant', content: 'C0 "中"'}]);
});

describe('a context length of 4,096 tokens', () => {
	const step = {first_turn_tokens: 3000, growth_tokens: 1000, turns: 6, mode: ['warm', 'cold']};
	const message = "This model's maximum context length is 4096 tokens.";
	const rejectionHandlers = {
		'a 400': call => call.json(400, {error: {message}}),
		'an error in the stream': call => call.send(createChunk({role: 'assistant'}), {error: {message}}),
	};

	test.each([
		['its list of models', {max_model_len: 4096}, 0],
		['a 400', {}, 1],
		['an error in the stream', {}, 1],
	])('that a server reports in %s is respected', async (limitSource, entry, rejectedCount) => {
		const mock = await startTestServer({
			entry,
			reply: call => (call.promptTokens > 4088 ? rejectionHandlers[limitSource](call) : call.stream()),
		});
		const {result, status} = await runLoop(mock, {step});
		expect(mock.measured).toHaveLength(4 + rejectedCount);
		expect([status, ...result.loops[0].levels.map(level => level.turns_over_window)]).toEqual([0, 4, 4]);
		expect(result.findings.find(({code}) => code === 'over_window').message).toContain('4,096');
	});
});

test('a server that truncates prompts is flagged, and prompt sizes do not adapt to its counts', async () => {
	const streamTruncatedUsage = call => call.stream({usage: {prompt_tokens: Math.min(call.promptTokens, 2050)}});
	const mock = await startTestServer({reply: streamTruncatedUsage, chat: streamTruncatedUsage});
	const {result} = await runLoop(mock, {step: {first_turn_tokens: 8000}});
	expect(result.requests.map(request => request.truncated)).toEqual([true, true, true]);
	expect([result.levels[0].status, getFindingCodes(result)]).toEqual([
		'truncated',
		expect.arrayContaining(['prompt_truncated']),
	]);
	expect(Math.abs(mock.measured[2].promptTokens - 8200)).toBeLessThanOrEqual(82);
});

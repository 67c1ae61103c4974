import {describe, expect, test} from 'vitest';
import {getScriptedCompletion} from '../helpers/client.js';
import {getFindingCodes, runLoop, startTestServer} from '../helpers/loop.js';
import {createChunk} from '../helpers/mock-server.js';

const basicUsage = {prompt_tokens: 1000, completion_tokens: 5};
const openaiUsage = {...basicUsage, prompt_tokens_details: {cached_tokens: 800}};
const anthropicCacheFields = {cache_read_input_tokens: 800, cache_creation_input_tokens: 190};

test.each([
	['with cached_tokens beside prompt_tokens', {usage: {...basicUsage, cached_tokens: 800}}],
	['in a choice', {choices: [{delta: {}, usage: {...basicUsage, cached_tokens: 800}}]}],
	['under x_groq', {x_groq: {usage: openaiUsage}}],
	['as strings', {usage: {prompt_tokens: '1000', completion_tokens: '5', prompt_cache_hit_tokens: '800'}}],
	['as input and output', {usage: {input_tokens: 1000, output_tokens: 5, input_tokens_details: {cached_tokens: 800}}}],
	["in Anthropic's names", {usage: {input_tokens: 10, output_tokens: 5, ...anthropicCacheFields}}],
	["with Anthropic's hits beside the count", {usage: {...basicUsage, prompt_tokens: 10, ...anthropicCacheFields}}],
	["with Anthropic's hits in the count", {usage: {...openaiUsage, ...anthropicCacheFields}}],
	['with only the writes beside the count', {usage: {...openaiUsage, prompt_tokens: 810, ...anthropicCacheFields}}],
	['with the hits only in the total', {usage: {...openaiUsage, prompt_tokens: 200, total_tokens: 1005}}],
	[
		'with a 0 in the usual place',
		{usage: {...basicUsage, prompt_tokens_details: {cached_tokens: 0}, ...anthropicCacheFields}},
	],
	[
		"in Gemini's names",
		{usageMetadata: {promptTokenCount: 1000, candidatesTokenCount: 5, cachedContentTokenCount: 800}},
	],
	['as timings alone', {timings: {prompt_n: 200, cache_n: 800, predicted_n: 5}}],
	['with timings that name no hits', {usage: basicUsage, timings: {prompt_n: 200, predicted_n: 5}}],
	[
		'with reasoning beside the output',
		{usage: {...openaiUsage, completion_tokens: 2, reasoning_tokens: 3, total_tokens: 1005}},
	],
])('usage is read %s', async (_, event) => {
	const {usage} = await getScriptedCompletion(call => {
		call.token();
		call.send(createChunk({}, 'stop'), event);
		call.response.end();
	});
	expect(usage).toMatchObject({prompt: 1000, cached: 800, output: 5});
});

const step = {first_turn_tokens: 2000, growth_tokens: 1000, turns: 4};

/** Starts a caching server whose usage for each request is overridden by `getUsageOverrides`. */
function startServerWithUsage(getUsageOverrides, settings) {
	const streamResponse = call => call.stream({usage: {prompt_tokens_details: undefined, ...getUsageOverrides(call)}});
	return startTestServer({cache: true, reply: streamResponse, chat: streamResponse, ...settings});
}

const countUncachedTokens = call => call.promptTokens - call.cachedTokens;

describe('a server whose prompt_tokens excludes cached tokens', () => {
	const cachedTokenFormats = {
		'names no hits': () => ({}),
		'names them as cached_tokens': call => ({prompt_tokens_details: {cached_tokens: call.cachedTokens}}),
		'names them as Anthropic does': call => ({cache_read_input_tokens: call.cachedTokens}),
	};
	const cases = Object.keys(cachedTokenFormats).flatMap(formatName => [
		[formatName, {blockSize: 1, tokenize: true}],
		[formatName, {blockSize: 16}],
		[formatName, {blockSize: 1500}],
	]);

	test.each(cases)('and %s gets its actual prompt sizes and cached tokens, with %j', async (formatName, settings) => {
		const mock = await startServerWithUsage(
			call => ({prompt_tokens: countUncachedTokens(call), ...cachedTokenFormats[formatName](call)}),
			settings,
		);
		const {result} = await runLoop(mock, {step});
		expect(getFindingCodes(result)).not.toContain('prompt_truncated');
		expect(result.requests).toHaveLength(4);
		for (const [index, request] of result.requests.entries()) {
			const {promptTokens, cachedTokens} = mock.measured[index];
			expect(Math.abs(promptTokens - request.target_prompt_tokens)).toBeLessThan(promptTokens * 0.02);
			expect(Math.abs(promptTokens - request.prompt_tokens)).toBeLessThan(promptTokens * 0.02);
			expect(Math.abs(cachedTokens - request.cached_tokens)).toBeLessThan(promptTokens * 0.02);
		}
		expect(result.levels[0].hit_rate).toBeGreaterThan(0.5);
		if (formatName === 'names no hits') expect(result.levels[0].hit_approximate).toBe(true);
		else if (settings.blockSize < 100) expect(result.levels[0].hit_approximate).toBe(false);
	});

	test('is detected by resending one prompt, which counts as an unmeasured request', async () => {
		const getUncachedUsage = call => ({
			prompt_tokens: call.index === undefined ? call.promptTokens : countUncachedTokens(call),
		});
		const counts = [];
		for (const getUsageOverrides of [() => ({}), getUncachedUsage]) {
			const mock = await startServerWithUsage(getUsageOverrides, {blockSize: 16});
			const {result} = await runLoop(mock, {step});
			const laterCalls = mock.calls.slice(mock.calls.indexOf(mock.measured[0]));
			const resentCount = laterCalls.filter(call => call.maxTokens === 1).length;
			const unmeasuredCount = mock.calls.filter(call => call.maxTokens && call.index === undefined).length;
			counts.push({sentAgain: resentCount, uncounted: unmeasuredCount - result.method.unmeasured_requests.sent});
		}
		expect(counts[1]).toEqual({sentAgain: counts[0].sentAgain + 1, uncounted: counts[0].uncounted});
	});
});

describe('a server that truncates is still flagged', () => {
	const getTruncatedCount = (call, count) => (call.promptTokens > 2048 ? count : call.promptTokens);

	test.each([
		['where what is left is as long as a turn', call => ({prompt_tokens: getTruncatedCount(call, 1000)}), [1, 2, 3]],
		[
			'where its count and its hits add up to the prompt',
			call => ({prompt_tokens: getTruncatedCount(call, 2000), cached_tokens: Math.min(call.cachedTokens, 1999)}),
			[1, 2, 3],
		],
		[
			'where it also leaves hits out, and keeps the start',
			call => ({prompt_tokens: Math.max(1, getTruncatedCount(call, 2048) - call.cachedTokens)}),
			[1, 2, 3],
		],
		[
			'from the second cut on, where it also leaves hits out, and keeps the end',
			call => ({prompt_tokens: call.promptTokens > 2048 ? 2048 : countUncachedTokens(call)}),
			[2, 3],
		],
	])('%s', async (_, getUsageOverrides, turns) => {
		const {result} = await runLoop(await startServerWithUsage(getUsageOverrides), {step});
		expect(result.requests.flatMap((request, index) => (request.truncated ? index : []))).toEqual(turns);
		expect(getFindingCodes(result)).toContain('prompt_truncated');
	});
});

describe('a missing cached token count', () => {
	const reportOnHitOnly = call => (call.cachedTokens > 0 ? {cached_tokens: call.cachedTokens} : {});
	const reportAlways = call => ({cached_tokens: call.cachedTokens});
	const isMeasured = call => call.index !== undefined;

	test.each([
		['sends 0 for a miss', reportAlways, 16],
		['always hits the chat template', reportAlways, 1],
		['sends nothing for a miss', reportOnHitOnly, 16],
	])('is unknown where only one of two workers reports, and that one %s', async (_, reportCachedTokens, blockSize) => {
		for (const omitsCachedTokens of [isMeasured, call => call.index > 0, call => call.index % 2 === 1]) {
			const mock = await startServerWithUsage(call => (omitsCachedTokens(call) ? {} : reportCachedTokens(call)), {
				blockSize,
			});
			const {result} = await runLoop(mock, {step});
			expect([result.levels[0].hit_rate, result.requests[1].cached_tokens]).toEqual([null, null]);
			expect(getFindingCodes(result)).not.toContain('cache_off');
		}
	});

	test('is a miss if the server omits it only on a miss', async () => {
		const mock = await startServerWithUsage(reportOnHitOnly, {blockSize: 16});
		const {result} = await runLoop(mock, {step: {...step, mode: ['warm', 'cold']}});
		expect(result.server.cached_reporting).toBe('hits_only');
		expect(result.requests.map(request => request.cached_tokens)).toEqual(mock.measured.map(call => call.cachedTokens));
	});
});

test('cached tokens that exceed the prompt are unknown, and draft token counts are kept', async () => {
	const {usage} = await getScriptedCompletion(call =>
		call.json(200, {
			choices: [{message: {content: 'Hello'}, finish_reason: 'stop'}],
			usage: {prompt_tokens: 10, completion_tokens: 5, prompt_tokens_details: {cached_tokens: 50}},
			timings: {draft_n: 4, draft_n_accepted: 3},
		}),
	);
	expect(usage).toMatchObject({cached: null, drafted: {draft_tokens: 4, accepted_tokens: 3}});
});

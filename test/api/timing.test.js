import {describe, expect, test} from 'vitest';
import {computeDecodeRate, isBuffered} from '../../source/api/protocols/decode-rate.ts';
import {OutputAccumulator} from '../../source/api/protocols/output-accumulator.ts';
import {getScriptedCompletion} from '../helpers/client.js';
import {createChunk, sleepMilliseconds} from '../helpers/mock-server.js';
import {getTestClock} from '../helpers/virtual-clock.js';

describe('TTFT', () => {
	const toolCall = {tool_calls: [{index: 0, id: 'a', function: {name: 'read', arguments: '{}'}}]};

	test.each([
		['text', {content: 'Hi'}],
		['reasoning', {reasoning: 'Hm'}],
		['reasoning_content', {content: null, reasoning_content: 'Hm'}],
		['a tool call', toolCall],
	])('ends at the first %s, not at a role or a comment', async (_, delta) => {
		let resolveFirstOutput;
		const firstOutput = new Promise(resolve => {
			resolveFirstOutput = resolve;
		});
		let secondToken_ms;
		const completion = await getScriptedCompletion(
			async createCallChunk => {
				createCallChunk.write(':\n: ping\n\n');
				createCallChunk.send(
					createChunk({role: 'assistant', content: ''}),
					createChunk({content: null, tool_calls: []}),
				);
				await sleepMilliseconds(30);
				createCallChunk.token(delta);
				await firstOutput;
				secondToken_ms = getTestClock().now() * 1000;
				createCallChunk.token(delta);
				createCallChunk.finish();
			},
			{onFirstOutput: resolveFirstOutput},
		);
		expect(completion).toMatchObject({outcome: 'ok', usage: {output: 2}});
		expect(completion.sent_s * 1000).toBeLessThan(completion.call.received_ms);
		expect(completion.first_s * 1000).toBeGreaterThan(completion.call.first_ms);
		expect(completion.first_s * 1000).toBeLessThan(secondToken_ms);
	});

	test('is recorded for a one-token response, which has no decode rate', async () => {
		const completion = await getScriptedCompletion(createCallChunk => createCallChunk.stream({tokens: 1}));
		expect(completion).toMatchObject({outcome: 'ok', first_s: expect.any(Number), decode_tok_s: null, buffered: false});
	});
});

/** Builds an `Output` from events of `tokens` tokens each, arriving at `times_s` after a request sent at 0. */
function buildOutput(times_s, {tokens = 1, running: hasRunningUsage = false, usage} = {}) {
	const output = new OutputAccumulator(false);
	for (const [index, at_s] of times_s.entries()) {
		const runningUsage = hasRunningUsage ? {usage: {prompt_tokens: 9, completion_tokens: (index + 1) * tokens}} : {};
		output.add(createChunk({content: ' word'.repeat(tokens)}, null, runningUsage), at_s);
	}
	const finalUsage = {prompt_tokens: 9, completion_tokens: times_s.length * tokens, ...usage};
	if (usage !== null) output.add({choices: [], usage: finalUsage}, 99);
	return output;
}

const createArrivalTimes = (gap_s, count, eventsPerRead = 1) =>
	Array.from({length: count}, (_, index) => 0.5 + Math.floor(index / eventsPerRead) * gap_s);

describe('the decode rate', () => {
	test.each([
		['one token a chunk', createArrivalTimes(0.01, 100), {}],
		['four tokens a chunk', createArrivalTimes(0.04, 25), {tokens: 4}],
		['a running count on every chunk', createArrivalTimes(0.04, 25), {tokens: 4, running: true}],
		['two chunks a read', createArrivalTimes(0.02, 100, 2), {}],
	])('is 100 tok/s, of 100 tokens, with %s', (_, times_s, shape) => {
		const output = buildOutput(times_s, shape);
		expect(output.counts.output).toBe(100);
		expect(computeDecodeRate(output)).toBeCloseTo(100, 6);
		expect(isBuffered(output, 0)).toBe(false);
	});

	test('excludes reasoning tokens that were counted but not streamed', () => {
		const usage = {completion_tokens: 600, completion_tokens_details: {reasoning_tokens: 500}};
		expect(computeDecodeRate(buildOutput(createArrivalTimes(0.01, 100), {usage}))).toBeCloseTo(100, 6);
	});

	test.each([
		['runs up to the finish where prose comes before a call', 40, 50],
		['is unknown for a call alone, whose markup came at no known time', 0, null],
	])('%s', (_, textTokens, expected) => {
		const output = new OutputAccumulator(false);
		const getTokenTime_s = token => 0.5 + token / 50;
		const createCallChunk = fragment =>
			createChunk({tool_calls: [{index: 0, id: 'a', function: {name: 'read', arguments: fragment}}]});
		for (let token = 0; token < textTokens; token++) output.add(createChunk({content: ' word'}), getTokenTime_s(token));
		for (let token = 55; token < 95; token++) output.add(createCallChunk('word '), getTokenTime_s(token));
		output.add(createChunk({}, 'tool_calls', {usage: {prompt_tokens: 9, completion_tokens: 100}}), getTokenTime_s(99));
		expect(computeDecodeRate(output)).toEqual(expected && expect.closeTo(expected, 6));
	});

	test.each([
		[16, null],
		[200, expect.closeTo(51, 0)],
	])('of %i tokens, four of which open the reasoning and have no event, is %s', (completion_tokens, expected) => {
		const output = new OutputAccumulator(false);
		for (let token = 4; token < completion_tokens; token++) output.add(createChunk({reasoning: ' word'}), token / 50);
		output.add(createChunk({}, 'length', {usage: {prompt_tokens: 9, completion_tokens}}), completion_tokens / 50);
		expect(computeDecodeRate(output)).toEqual(expected);
	});

	test('is unknown without usage', () => {
		expect(computeDecodeRate(buildOutput(createArrivalTimes(0.01, 100), {usage: null}))).toBeNull();
	});
});

test.each([
	['all at once', createArrivalTimes(0, 100), {}],
	['in bursts of 20 events', createArrivalTimes(0.2, 100, 20), {}],
	['in bursts of 4 events', createArrivalTimes(0.04, 100, 4), {}],
	['as one event', [0.5], {tokens: 100}],
	['as one event without usage', [0.5], {tokens: 100, usage: null}],
	['event by event, after it was complete', createArrivalTimes(0.00015, 100), {}],
])('a response that arrives %s is buffered', (_, times_s, shape) => {
	expect(isBuffered(buildOutput(times_s, shape), 0)).toBe(true);
});

describe('the idle timeout', () => {
	test('is not reset by comments or empty chunks, and aborts the request', async () => {
		const completion = await getScriptedCompletion(
			async createCallChunk => {
				createCallChunk.token();
				while (!createCallChunk.response.destroyed) {
					createCallChunk.write(`: ping\n\ndata: ${JSON.stringify(createChunk({content: ''}))}\n\n`);
					await sleepMilliseconds(10);
				}
			},
			{timeout_s: 0.3},
		);
		expect(completion).toMatchObject({outcome: 'timeout', error: expect.stringMatching(/^timeout.*--timeout/)});
		await completion.call?.closed;
	});

	test('allows 310 s before the headers and again between tokens, but not 601 s', async () => {
		const createDelayedHandler = pause_ms => async createCallChunk => {
			for (const _ of [1, 2]) {
				await sleepMilliseconds(pause_ms);
				createCallChunk.token();
			}
			createCallChunk.finish();
		};
		const completion = await getScriptedCompletion(createDelayedHandler(310_000), {timeout_s: 600});
		expect(completion.outcome).toBe('ok');
		expect(completion.first_s - completion.sent_s).toBeCloseTo(310);
		expect((await getScriptedCompletion(createDelayedHandler(601_000), {timeout_s: 600})).outcome).toBe('timeout');
	});
});

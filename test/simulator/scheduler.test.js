import * as fc from 'fast-check';
import {expect, test} from 'vitest';
import {HashedTokens} from '../../source/scheduler/block-hash.ts';
import {createEngineCounters, Scheduler} from '../../source/scheduler/scheduler.ts';
import {Sequence} from '../../source/scheduler/sequence.ts';
import {resolveSettings} from '../../source/simulator/settings.ts';
import {computeStepSeconds} from '../../source/simulator/step-time.ts';
import {createTokenIds} from '../helpers/simulator.js';

/** Creates a scheduler on a manual clock, so that times are exact and no real time passes. */
function createSchedulerFixture(overrides) {
	const settings = resolveSettings(overrides);
	const counters = createEngineCounters();
	const scheduler = new Scheduler(settings, work => computeStepSeconds(settings, work), counters);
	let now_ms = 0;
	return {
		counters,
		scheduler,
		submit(prompt, outputTokens, onEnd = () => {}) {
			const sent_ms = now_ms;
			const times_ms = [];
			const sequence = new Sequence({
				prompt: HashedTokens.fromTokenIds(prompt, settings.block_size, 0),
				reply: {tokens: Array.from({length: outputTokens}, () => ({id: 7, text: 'x'})), finish: 'length'},
				arrived_ms: now_ms,
				readsCache: true,
				remoteTokens: 0,
				onToken: () => times_ms.push(now_ms - sent_ms),
				onEnd,
			});
			scheduler.waiting.push(sequence);
			return Object.assign(sequence, {times_ms});
		},
		run(afterStep = () => {}) {
			while (scheduler.running.length + scheduler.waiting.length > 0) {
				now_ms += scheduler.beginStep(now_ms);
				scheduler.endStep(now_ms);
				afterStep();
			}
		},
	};
}

const roundNumberSettings = {prefill_tok_s: 1000, decode_tok_s: 100, batch_slowdown: 0.5, prefill_chunk_tokens: 200};

test('a lone request takes its prompt at the prefill rate and its output at the decode rate', () => {
	const {submit, run} = createSchedulerFixture(roundNumberSettings);
	const request = submit(createTokenIds(1, 500), 3);
	run();
	expect(request.times_ms).toEqual([500, 510, 520]);
});

test('streams slow each other down', () => {
	const {submit, run} = createSchedulerFixture(roundNumberSettings);
	const [firstRequest] = [1, 2, 3].map(conversationId => submit(createTokenIds(conversationId, 10), 2));
	run();
	expect(firstRequest.times_ms).toEqual([30, 50]);
});

test('a long prefill delays a running stream by one chunk at a time', () => {
	const {submit, run} = createSchedulerFixture(roundNumberSettings);
	const [shortRequest, longRequest] = [submit(createTokenIds(1, 200), 4), submit(createTokenIds(2, 400), 1)];
	run();
	expect(shortRequest.times_ms).toEqual([200, 410, 620, 630]);
	expect(longRequest.times_ms).toEqual([620]);
});

test.each([{slots: 1}, {pool_tokens: 160}])('requests wait in order of arrival with %o', limit => {
	const {submit, run} = createSchedulerFixture({...roundNumberSettings, ...limit});
	const requests = [1, 2, 3].map(conversationId => submit(createTokenIds(conversationId, 100), 2));
	run();
	expect(requests.map(request => request.times_ms[0])).toEqual([100, 210, 320]);
});

test('output that exceeds the KV cache capacity preempts the newest request, which recomputes its tokens', () => {
	const {submit, run, counters} = createSchedulerFixture({pool_tokens: 160});
	const [olderRequest, newerRequest] = [submit(createTokenIds(1, 64), 90), submit(createTokenIds(2, 64), 90)];
	run();
	expect([olderRequest.preemptions, newerRequest.preemptions, counters.preemptions]).toEqual([0, 1, 1]);
	expect([olderRequest.computedTokens, newerRequest.computedTokens]).toEqual([64, 64 + 81]);
	expect([olderRequest.outputTokens, newerRequest.outputTokens, counters.prefixQueries]).toEqual([90, 90, 128]);
});

function simulateDefaultLoop(agents) {
	const {submit, run} = createSchedulerFixture({});
	const turns = Array.from({length: 16}, () => []);
	const submitTurn = (agent, turn) =>
		turns[turn]?.push(submit(createTokenIds(agent, 2306 + 1222 * turn), 128, () => submitTurn(agent, turn + 1)));
	for (let agent = 0; agent < agents; agent++) submitTurn(agent, 0);
	run();
	return turns;
}

test('on the default loop, one agent and two keep their hits, and four lose them', () => {
	const simulateLastTurn = agents => simulateDefaultLoop(agents).at(-1);
	const previousPrompt = Math.floor((2306 + 1222 * 14) / 16) * 16;
	for (const request of [...simulateLastTurn(1), ...simulateLastTurn(2)])
		expect(request.cachedTokens).toBe(previousPrompt);
	expect(simulateLastTurn(1)[0].times_ms[0]).toBeLessThan(200);
	for (const request of simulateLastTurn(4)) {
		expect(request.cachedTokens).toBe(0);
		expect(request.times_ms[0]).toBeGreaterThan(5000);
	}
});

test('under any load, every request ends, token counts add up and all blocks are freed', async () => {
	const request = fc.record({
		owner: fc.nat(2),
		prompt: fc.integer({min: 1, max: 60}),
		output: fc.integer({min: 1, max: 36}),
		abortStep: fc.nat(150),
	});
	const settings = fc.record({
		block_size: fc.constantFrom(1, 4, 16),
		pool_tokens: fc.constantFrom(96, 128, 400),
		slots: fc.integer({min: 1, max: 8}),
		prefill_chunk_tokens: fc.integer({min: 1, max: 100}),
		prefix_caching: fc.boolean(),
	});
	const assertInvariants = (overrides, requests) => {
		const {submit, run, scheduler} = createSchedulerFixture(overrides);
		const sequences = requests.map(({owner: conversationId, prompt, output}) =>
			submit(createTokenIds(conversationId, prompt), output),
		);
		const abortedSequences = new Set();
		let step = 0;
		run(() => {
			if (scheduler.pool.usage > 1 || scheduler.running.length > overrides.slots)
				throw new Error(`KV cache usage or running requests exceeded the limit at step ${step}`);
			step++;
			for (const sequence of sequences.filter((_, index) => requests[index].abortStep === step)) {
				abortedSequences.add(sequence);
				scheduler.remove(sequence, 'abort');
			}
		});
		expect(scheduler.pool.usage).toBe(0);
		for (const [index, sequence] of sequences.entries()) {
			if (abortedSequences.has(sequence)) continue;
			expect(sequence.times_ms).toHaveLength(requests[index].output);
			expect(sequence.cachedTokens).toBeLessThan(requests[index].prompt);
			if (sequence.preemptions > 0) continue;
			expect(sequence.cachedTokens + sequence.computedTokens).toBe(requests[index].prompt);
		}
	};
	await fc.assert(fc.property(settings, fc.array(request, {maxLength: 12}), assertInvariants), {seed: 1, numRuns: 300});
});

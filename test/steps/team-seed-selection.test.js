// A trial of a few minutes overflows the KV cache only if the contexts happen to be long at the same time. The search
// therefore selects a seed whose trial is representative of a long run. Without that, it overestimates the capacity.
import {expect, test} from 'vitest';
import {startTestSimulator} from '../helpers/simulator.js';
import {runStep} from '../helpers/step.js';

/** The KV cache limits the capacity. Replies are short and slow, because each decode step costs CPU time. */
const teamStep = {
	kind: 'team',
	as: 'pi',
	context_tokens: [4000, 24_000],
	growth_tokens: 180,
	output_tokens: 16,
	max_developers: 9,
	slo: {ttft_s: 5, decode_tok_s: 1.45},
};
const serverSettings = {
	speed: 1,
	window: 32_768,
	pool_tokens: 100_000,
	prefill_tok_s: 1600,
	prefill_chunk_tokens: 2048,
	decode_tok_s: 4.4,
	log_entries: 0,
};

/** The largest developer count that meets the SLO for two hours. The last test verifies it under `FULL_SWEEPS=1`. */
const expectedCapacity = 6;

async function runTeamStep(seed, overrides) {
	const server = await startTestSimulator(serverSettings);
	const {result} = await runStep(server, {...teamStep, ...overrides}, {args: ['--json', '--seed', `${seed}`]});
	return result.teams[0];
}

test.each([1, 2, 3])('a search bound by the KV cache is within one developer of the capacity: seed %i', async seed => {
	const {developers, developers_range, limit} = await runTeamStep(seed);
	const [lowerBound, upperBound] = developers_range;
	expect(limit).toBe('kv_pool');
	expect(developers).toBeGreaterThanOrEqual(expectedCapacity - 1);
	expect(developers).toBeLessThanOrEqual(expectedCapacity + 1);
	expect(lowerBound).toBeLessThanOrEqual(expectedCapacity);
	expect(upperBound).toBeGreaterThanOrEqual(expectedCapacity);
});

test.runIf(process.env.FULL_SWEEPS).each([
	[expectedCapacity, true],
	[expectedCapacity + 1, false],
])('a two-hour run of %i developers has meets_slo %s', async (developers, expectedMeetsSlo) => {
	const {levels} = await runTeamStep(11, {developers, duration_s: 7200});
	expect(levels[0].meets_slo).toBe(expectedMeetsSlo);
});

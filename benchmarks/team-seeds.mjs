// Runs the team search with many seeds on simulators with one bottleneck each, and compares the results with multi-hour
// runs at fixed concurrency. Uses the tests' virtual clock, so it runs under Vitest: npx vitest run --project
// team-seeds
import {median} from 'simple-statistics';
import {test} from 'vitest';
import {startTestSimulator} from '../test/helpers/simulator.js';
import {runStep} from '../test/helpers/step.js';
import {findCapacityByLongRuns} from './harness/long-runs.mjs';

const seedCount = 10;
const longRun_s = 2 * 3600;

/**
 * The default team and a GPU server, with token counts and rates divided by 5. Durations and request counts keep their
 * defaults.
 */
const team = {kind: 'team', as: 'pi', context_tokens: [4000, 24_000], growth_tokens: 180, output_tokens: 44};
const defaultSlo = {ttft_s: 5, decode_tok_s: 4};
const defaultSettings = {
	window: 32_768,
	pool_tokens: 4e6,
	prefill_tok_s: 1600,
	prefill_chunk_tokens: 410,
	decode_tok_s: 12.2,
};

/** With these settings, prefill of a session's first prompt takes 4 s. */
const slowPrefill = {prefill_tok_s: 600, decode_tok_s: 30, batch_slowdown: 0.005};

const cases = [
	['kv_pool', {pool_tokens: 240_000}, defaultSlo],
	['decode', {batch_slowdown: 0.08}, defaultSlo],
	['slots', {slots: 12}, defaultSlo],
	['prefill', slowPrefill, {...defaultSlo, ttft_s: 10}],
	['prefill', slowPrefill, defaultSlo],
];

async function runTeam(settings, step, seed) {
	const server = await startTestSimulator({...settings, speed: 1, log_entries: 0});
	const {result} = await runStep(server, step, {args: ['--json', '--seed', `${seed}`]});
	return result.teams[0];
}

test.each(cases)('%s', async (bottleneck, settings, slo) => {
	const runWithSeed = (seed, overrides) =>
		runTeam({...defaultSettings, ...settings}, {...team, slo, ...overrides}, seed);
	const searches = [];
	for (let seed = 1; seed <= seedCount; seed++) searches.push(await runWithSeed(seed));
	const capacities = searches.map(search => search.developers);
	const {met: passingLevel} = await findCapacityByLongRuns(Math.round(median(capacities)), developers =>
		runWithSeed(seedCount + 1, {developers, duration_s: longRun_s}),
	);

	const countSearches = predicate => searches.filter(predicate).length;
	const cells = [
		`\`${bottleneck}\`, TTFT ${slo.ttft_s} s`,
		passingLevel.developers,
		`${Math.min(...capacities)} to ${Math.max(...capacities)}`,
		countSearches(
			({developers}) => Math.abs(developers - passingLevel.developers) <= Math.max(1, passingLevel.developers / 10),
		),
		countSearches(
			({developers_range: [lowerBound, upperBound]}) =>
				lowerBound <= passingLevel.developers && passingLevel.developers <= upperBound,
		),
		countSearches(search => search.limit === bottleneck),
		(median(searches.map(search => search.server_s)) / 60).toFixed(1),
	];
	console.log(`| ${cells.join(' | ')} |`);
});

test('runs the default search at full size', async () => {
	const gpuServer = {
		window: 131_072,
		pool_tokens: 2_300_000,
		prefill_tok_s: 8000,
		prefill_chunk_tokens: 2048,
		decode_tok_s: 61,
	};
	for (let seed = 1; seed <= seedCount; seed++) {
		const {developers, levels, server_s} = await runTeam(gpuServer, {kind: 'team'}, seed);
		console.log(`Seed ${seed}: ${developers} developers, ${levels.length} counts, ${(server_s / 60).toFixed(1)} min`);
	}
});

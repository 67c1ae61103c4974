import {describe, expect, test} from 'vitest';
import {createTempDirectory, runCli} from '../../helpers/cli.js';
import {getFindingCodes, readResult, runLoop} from '../../helpers/loop.js';
import {referenceDefaults, startReferenceServer} from '../../helpers/reference-server.js';
import {createRandomSource} from '../../helpers/results.js';
import {getSweepSize} from '../../helpers/sweeps.js';

const loopSettings = {turns: 6, first_turn_tokens: 2000, growth_tokens: 500, output_tokens: 12};
const contextTokens = 2000 + 5 * 500 + 12;
const searchSettings = {...loopSettings, agents: 'auto', search_only: true, max_agents: 12};
const computeCapacityTokens = agents => Math.round((agents + 0.5) * contextTokens);

const listWarningCodes = result => result.findings.filter(({severity}) => severity !== 'info').map(({code}) => code);
const findByCode = (result, code) => result.findings.find(finding => finding.code === code);

async function runOnReferenceServer(serverConfig, step, options) {
	return runLoop(await startReferenceServer(serverConfig), {step, ...options});
}

async function runCheck(serverConfig, ...args) {
	const cwd = createTempDirectory();
	const outcome = await runCli(
		['check', '--url', (await startReferenceServer(serverConfig)).url, '--out', 'r.json', ...args],
		{cwd},
	);
	return {...outcome, result: readResult(`${cwd}/r.json`)};
}

describe('the cache', () => {
	test('one slow first prompt is not mistaken for a working cache', async () => {
		const {result} = await runOnReferenceServer({cache: 'off', reporting: 'nowhere', firstLong_s: 0.5}, searchSettings);
		expect(result.capacity).toMatchObject({cached_agents: 0, measured_agents: 0});
		expect(listWarningCodes(result)).toEqual(['cache_off']);
	});

	test('hits that save no time are named, and fail a check', async () => {
		const {result, status} = await runCheck({cache: 'lies', firstLong_s: 0.5});
		expect(listWarningCodes(result)).toEqual(['cache_no_gain']);
		expect(result.verdict).toContain('save no time');
		expect(status).toBe(1);
	});

	test('a cache that hits only at coarse boundaries is found by a longer prompt', async () => {
		const {result, status} = await runCheck({cache: 'checkpoints'});
		expect(result.cache_tests).toMatchObject([{outcome: 'coarse', context_tokens: 34_000}]);
		expect(listWarningCodes(result)).toEqual([]);
		expect(status).toBe(0);
	});

	test('a healthy loop skips the cache test', async () => {
		const {result} = await runOnReferenceServer({}, {...loopSettings, agents: [1, 3], mode: ['warm', 'cold']});
		expect(result.cache_tests).toEqual([]);
		expect(result.findings).toEqual([]);
	});

	test('noisy timing gives a range that contains the true hit rate, and an estimate close to it', async () => {
		const noisyConfig = {reporting: 'nowhere', noise: 3, random: createRandomSource(5).uniform};
		const {result} = await runOnReferenceServer(noisyConfig, {...loopSettings, mode: ['warm', 'cold']});
		const [{prefix_cache_hit_range, prefix_cache_hit_estimate, prefix_cache_expected_hit_rate}] =
			result.loops[0].levels;
		expect(prefix_cache_hit_range.low).toBeGreaterThan(0.2);
		expect(prefix_cache_hit_range.high).toBeCloseTo(prefix_cache_expected_hit_rate);
		expect(Math.abs(prefix_cache_hit_estimate - prefix_cache_expected_hit_rate)).toBeLessThan(0.15);
		expect(listWarningCodes(result)).toEqual([]);
	});

	test('findings name their step and level, and the verdict names that level', async () => {
		const steps = [
			{kind: 'loop', ...loopSettings, agents: [1, 4], mode: 'warm'},
			{kind: 'loop', ...loopSettings, agents: 8, turns: 2, first_turn_tokens: 500, mode: 'warm'},
		];
		const {result, stdout} = await runOnReferenceServer({pool: computeCapacityTokens(2)}, null, {steps});
		expect(findByCode(result, 'cache_thrash')).toMatchObject({step: 0, level: '4 warm'});
		expect(result.verdict).toMatch(/^4 agents are too many for the cache/);
		expect(stdout.match(/^. \d warm/gm)).toEqual(['✔ 1 warm', '⚠ 4 warm', '✔ 8 warm']);
	});
});

describe('the capacity', () => {
	test('a gateway that replays requests does not change the count', async () => {
		const {result} = await runOnReferenceServer({replays: true, pool: computeCapacityTokens(2)}, searchSettings);
		expect(result.capacity).toMatchObject({measured_agents: 2, limit: 'kv_pool'});
	});

	test.each([2, 8])('%i round-robin replicas are reported as routing, and give no count', async replicas => {
		const {result} = await runOnReferenceServer({replicas}, searchSettings);
		expect(result.capacity).toMatchObject({measured_agents: null, limit: 'routing'});
		expect(listWarningCodes(result)).toEqual(['routing']);
	});

	test('a KV cache that fails requests when full is the bottleneck, and those failures do not fail the run', async () => {
		const {result, status} = await runOnReferenceServer(
			{pool: computeCapacityTokens(3), failsWhenFull: true, replicas: 1, reportedCapacityFactor: 3},
			searchSettings,
		);
		expect(result.capacity).toMatchObject({measured_agents: 3, limit: 'kv_pool'});
		expect(findByCode(result, 'capacity_limit').message).toContain('that the server states would hold 10');
		expect(status).toBe(0);
	});

	test('the verdict gives the speed, and says that the agents send at once', async () => {
		const {result} = await runOnReferenceServer(
			{pool: computeCapacityTokens(2), token_s: 0.25},
			{...searchSettings, think_s: 30},
		);
		expect(result.verdict).toMatch(/holds 2 agents .* with 4.00 tok\/s each .* when all send at once/);
		expect(getFindingCodes(result)).toContain('pauses_ignored');
	});

	test('an SLO-bound count is not extrapolated to other context lengths', async () => {
		const {result} = await runOnReferenceServer({}, {...searchSettings, slo: {ttft_s: 0.18}});
		expect(result.capacity).toMatchObject({measured_agents: 3, limit: 'slo'});
		expect(result.capacity.fits.filter(({agents}) => agents !== null)).toMatchObject([{basis: 'measured'}]);
	});

	test('a count is withdrawn when the loop refutes it', async () => {
		// The search's single turn meets the SLO, but every seventh turn of the loop violates it.
		const {result} = await runOnReferenceServer(
			{pool: computeCapacityTokens(2), lateEvery: 7},
			{...searchSettings, search_only: false, slo: {ttft_s: 2}},
		);
		expect(result.capacity).toMatchObject({measured_agents: null, refuted_agents: 2});
		expect(result.verdict).toContain('did not confirm it');
	});

	test.each([30, 60])('a rate limit after %i requests gives no count', async quota => {
		const {result} = await runOnReferenceServer({quota, pool: computeCapacityTokens(6)}, searchSettings);
		expect(result.capacity).toMatchObject({measured_agents: null, limit: 'rate_limit'});
		expect(result.verdict).toContain('rate-limited');
	});
});

test('a rate-limited level reports no metrics from its few successful turns', async () => {
	const {result, status} = await runOnReferenceServer({quota: 12}, {...loopSettings, agents: [1, 4]});
	expect(result.loops[0].levels[1]).toMatchObject({turns_ok: 1, ttft_mean_s: null, prefix_cache_hit_rate: null});
	expect(result.verdict).toContain('rate-limited: with 4 agents, 1 of 24 turns were admitted');
	expect(status).toBe(1);
});

test('waiting for counters is no part of the time of a level', async () => {
	const {result} = await runOnReferenceServer({reporting: 'metrics', scrape_s: 0.3}, loopSettings);
	const totalLatency_s = result.requests.reduce((total, request) => total + request.e2e_s, 0);
	expect(result.levels[0].hit_source).toBe('metrics');
	expect(result.levels[0].wall_s).toBeCloseTo(totalLatency_s, 2);
});

/** Generates a server with a random combination of faults, and the findings expected for it. */
function generateServerConfig(seed) {
	const {uniform} = createRandomSource(seed);
	const pickRandom = (...choices) => choices[Math.floor(uniform() * choices.length)];
	const serverConfig = {
		...referenceDefaults,
		cache: pickRandom('works', 'works', 'works', 'works', 'works', 'off', 'lies'),
		reporting: pickRandom('usage', 'metrics', 'nowhere'),
		replicas: pickRandom(1, 1, 1, 1, 2, 3),
		pool: computeCapacityTokens(pickRandom(2, 5, 40)),
		reportedCapacityFactor: pickRandom(1, 1, 3),
		slots: pickRandom(64, 64, 2),
		window: pickRandom(referenceDefaults.window, referenceDefaults.window, referenceDefaults.window, 3600),
		lateEvery: pickRandom(0, 0, 0, 3),
		stallEvery: pickRandom(0, 0, 0, 3),
		firstLong_s: pickRandom(0, 0.8),
		replays: pickRandom(false, true),
		noise: pickRandom(0, 0.3),
		random: uniform,
	};
	const isReported = serverConfig.reporting !== 'nowhere';
	const cacheFault =
		serverConfig.cache === 'off' || (serverConfig.cache === 'lies' && !isReported)
			? 'cache_off'
			: serverConfig.replicas > 1
				? 'routing'
				: serverConfig.cache === 'lies'
					? 'cache_no_gain'
					: null;
	return {
		truth: serverConfig,
		cacheFault,
		hasTail: serverConfig.lateEvery > 0 || serverConfig.stallEvery > 0,
		isSmall: serverConfig.window < contextTokens,
	};
}

const cacheFaults = ['cache_off', 'cache_no_gain', 'routing'];
const seeds = Array.from(
	{length: Number(process.env.SERVERS ?? getSweepSize({quick: 8, full: 16}))},
	(_, index) => index + 1,
);

/** Plain output prints each warning when it is raised, so it must have no more warnings than the result. */
function expectNoRetractedWarnings({stdout, result}) {
	const printedWarnings = stdout.match(/^ *[\d:]+ {2}(warning|error): /gm) ?? [];
	expect(printedWarnings.length).toBeLessThanOrEqual(listWarningCodes(result).length);
}

describe.each(seeds)('server %i', seed => {
	test('a check passes exactly when the server is healthy, and names the right fault', async () => {
		const {truth: serverConfig, cacheFault, hasTail, isSmall} = generateServerConfig(seed);
		const {result, status} = await runCheck({...serverConfig, pool: referenceDefaults.pool});
		expect(status, result.gate.verdict).toBe(cacheFault || isSmall ? 1 : 0);
		expect(result.gate.pass).toBe(status === 0);
		const expectedCodes = [cacheFault, isSmall && 'over_window', hasTail && 'slow_tail'].filter(Boolean);
		expect(expectedCodes).toEqual(expect.arrayContaining(listWarningCodes(result)));
		// A small context length leaves too few turns to detect the other faults reliably.
		expect(listWarningCodes(result)).toEqual(expect.arrayContaining(isSmall ? ['over_window'] : expectedCodes));
	});

	test('a search finds the true count or none, and the loop after it agrees', async () => {
		const {truth: serverConfig, cacheFault} = generateServerConfig(seed);
		const outcome = await runOnReferenceServer(
			{...serverConfig, window: referenceDefaults.window},
			{...searchSettings, search_only: false, mode: ['warm', 'cold']},
		);
		const {capacity, verdict} = outcome.result;
		const agentsThatFit = Math.floor(serverConfig.pool / contextTokens);
		expect(listWarningCodes(outcome.result).filter(code => cacheFaults.includes(code))).toEqual(
			cacheFault ? [cacheFault] : [],
		);
		expect(getFindingCodes(outcome.result)).not.toContain('cache_thrash');
		expectNoRetractedWarnings(outcome);
		if (cacheFault) {
			expect(capacity.measured_agents || null).toBeNull();
			expect(verdict).not.toContain('holds');
			return;
		}
		expect(capacity.cached_agents).toBe(Math.min(agentsThatFit, searchSettings.max_agents));
		expect(capacity.measured_agents).toBe(Math.min(agentsThatFit, serverConfig.slots, searchSettings.max_agents));
		expect(verdict).toMatch(new RegExp(`holds (at least )?${capacity.measured_agents} agents`));
	});

	test('a loop of four agents reports eviction only if the KV cache is too small', async () => {
		const {truth: serverConfig, cacheFault} = generateServerConfig(seed);
		const stallFreeConfig = {...serverConfig, window: referenceDefaults.window, lateEvery: 0, stallEvery: 0};
		const outcome = await runOnReferenceServer(stallFreeConfig, {
			...loopSettings,
			agents: [1, 4],
			mode: ['warm', 'cold'],
		});
		const warnings = listWarningCodes(outcome.result);
		const isFull = serverConfig.pool < 4 * contextTokens;
		expectNoRetractedWarnings(outcome);
		expect(warnings.filter(code => cacheFaults.includes(code))).toEqual(cacheFault ? [cacheFault] : []);
		if (!isFull || cacheFault === 'cache_off' || cacheFault === 'routing')
			expect(warnings).not.toContain('cache_thrash');
		else if (serverConfig.reporting !== 'nowhere') expect(warnings).toContain('cache_thrash');
		if (!cacheFault && !isFull && serverConfig.slots >= 4) expect(warnings).toEqual([]);
		for (const {status, prefix_cache_hit_rate: hitRate, prefix_cache_expected_hit_rate: maxHitRate} of outcome.result
			.loops[0].levels) {
			expect(status).toBe('ok');
			expect(hitRate ?? 0).toBeLessThanOrEqual(maxHitRate + 0.02);
		}
	});
});

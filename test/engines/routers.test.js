import {describe, expect, test} from 'vitest';
import {getFindingCodes} from '../helpers/loop.js';
import {expectedWarmHitRate, runEngineLoop, useServer} from './helpers.js';
import {startEngine, startRouter} from './servers.js';

/** Finding codes that a router must not trigger. */
const falsePositiveCodes = ['server_restarted', 'other_traffic', 'cache_thrash'];

async function runRouterLoop(router) {
	const {result, levels} = await runEngineLoop(router, {agents: 1, turns: 6});
	const codes = getFindingCodes(result);
	expect(codes.filter(code => falsePositiveCodes.includes(code))).toEqual([]);
	return {codes, hitRate: levels[0].prefix_cache_hit_rate};
}

describe.each([
	['vllm', []],
	['sglang', ['--enable-cache-report', '--enable-metrics']],
])('%s-router with two workers', (engine, flags) => {
	const workers = [useServer(() => startEngine(engine, flags)), useServer(() => startEngine(engine, flags))];

	describe('round_robin', () => {
		const router = useServer(() => startRouter(`${engine}-router`, 'round_robin', workers));

		test('one agent misses its previous prompt, and the miss is attributed to routing', async () => {
			const {codes, hitRate} = await runRouterLoop(router);
			expect(hitRate).toBeLessThan(expectedWarmHitRate - 0.1);
			expect(codes).toContain('routing');
		});

		test("the workers' counters and KV cache capacities sum to the totals", async () => {
			const {result} = await runEngineLoop(router, {agents: 2, turns: 2});
			const {replicas, pool_tokens} = result.server;
			expect(replicas.map(({status}) => status)).toEqual(['up', 'up']);
			expect(pool_tokens).toBe(replicas[0].pool_tokens * 2);
			for (const {requests} of result.routing.replicas) expect(requests).toBeGreaterThan(0);
			expect(result.levels[0].other_traffic).toBe(false);
		});
	});

	describe('cache_aware', () => {
		const router = useServer(() => startRouter(`${engine}-router`, 'cache_aware', workers));

		test('one agent keeps its cache, and there is no routing finding', async () => {
			const {codes, hitRate} = await runRouterLoop(router);
			expect(hitRate).toBeGreaterThan(expectedWarmHitRate - 0.02);
			expect(codes).not.toContain('routing');
		});
	});
});

import {join} from 'node:path';
import {expect, test} from 'vitest';
import {resultSchema} from '../../source/results/schema.ts';
import {createTempDirectory, runCli} from '../helpers/cli.js';

test('the demo shows cache thrashing: the hit rate is high with one agent and low with four', async () => {
	const {stdout, status} = await runCli(['demo', '--mode', 'warm', '--set', 'output_tokens=16', '--json']);
	const result = resultSchema.parse(JSON.parse(stdout));
	const [singleAgentHitRate, fourAgentHitRate] = result.loops[0].levels.map(
		level => level.per_turn.at(-1).prefix_cache_hit_rate,
	);
	expect(singleAgentHitRate).toBeGreaterThan(0.9);
	expect(fourAgentHitRate).toBeLessThan(0.2);
	expect(result).toMatchObject({simulated: true, status: 'complete', toolcalls: [{passed: 6}]});
	expect(result.verdict).toMatch(/^4 agents are too many for the cache: .* a turn, against .* for 1\./);
	expect(result.compatibility).toEqual([]);
	expect(status).toBe(0);
});

test('the demo of the tap has one healthy agent, and two that miss for different reasons', async () => {
	const outputPath = join(createTempDirectory(), 'tap.json');
	const {stdout, status} = await runCli(['demo', 'tap', '--json', '--out', outputPath]);
	const {tap, requests, duration_s, simulated} = resultSchema.parse(JSON.parse(stdout));
	expect(tap.conversations.map(({agent, requests, misses}) => [agent, requests, misses])).toEqual([
		['claude-code', 12, 0],
		['pi', 12, 3],
		['opencode', 12, 2],
	]);
	expect(tap.causes.map(({cause, variants}) => [cause, variants.map(({agent}) => agent)]).sort()).toEqual([
		['template_rewrote', ['pi']],
		['tools_changed', ['opencode']],
	]);
	expect(Math.max(...requests.map(request => request.concurrency))).toBe(3);
	expect(duration_s).toBeLessThan(28);
	expect([simulated, status]).toEqual([true, 0]);

	const [header, ...rows] = (await runCli(['export', outputPath, '--format', 'csv'])).stdout.trim().split('\n');
	const causes = rows.map(row => row.split(',')[header.split(',').indexOf('cause')]);
	expect(causes.filter(cause => cause === 'tools_changed')).toHaveLength(2);
});

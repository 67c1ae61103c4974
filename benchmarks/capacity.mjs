// Runs the capacity search on real engines with small KV caches, then runs the full loop at every agent count up to the
// measured capacity plus 2.
import {execFile} from 'node:child_process';
import {mkdtempSync, rmSync, writeFileSync} from 'node:fs';
import {tmpdir} from 'node:os';
import {join} from 'node:path';
import {promisify} from 'node:util';
import {startEngine} from '../test/engines/servers.js';

const bundlePath = join(import.meta.dirname, '../dist/turnscope.cjs');
const loopStep = {
	kind: 'loop',
	mode: 'warm',
	turns: 16,
	first_turn_tokens: 1000,
	growth_tokens: 200,
	output_tokens: 64,
};
const servers = [
	['vllm', '--num-gpu-blocks-override 1152 --max-model-len 8192'],
	['llama.cpp', '--cache-ram 0 --parallel 4 --ctx-size 32768'],
];

const cwd = mkdtempSync(join(tmpdir(), 'turnscope-capacity-'));

async function runLoopStep(url, step) {
	writeFileSync(join(cwd, 'loop.json'), JSON.stringify({steps: [{...loopStep, ...step}]}));
	const command = [bundlePath, 'run', 'loop.json', '--url', url, '--json'];
	return JSON.parse((await promisify(execFile)(process.execPath, command, {cwd, maxBuffer: 2 ** 28})).stdout);
}

for (const [name, flags] of servers) {
	const engine = await startEngine(name, flags.split(' '));
	try {
		const {capacity, duration_s} = await runLoopStep(engine.url, {agents: 'auto', search_only: true});
		const measuredAgents = capacity.measured_agents;
		console.log(
			`\n${name} ${flags}: ${measuredAgents} agents (${capacity.limit}), found in ${duration_s.toFixed(1)} s\n`,
		);
		console.log('| Agents | Hits | Hits at the last turn | Last TTFT, ms | Time, s |\n|--:|--:|--:|--:|--:|');
		const {loops} = await runLoopStep(engine.url, {
			agents: Array.from({length: measuredAgents + 2}, (_, index) => index + 1),
		});
		for (const {agents, prefix_cache_hit_rate, per_turn, ttft_last_turn_s, wall_s} of loops[0].levels) {
			const rates = [prefix_cache_hit_rate, per_turn.at(-1).prefix_cache_hit_rate].map(
				rate => `${(rate * 100).toFixed(0)}%`,
			);
			console.log(`| ${[agents, ...rates, (ttft_last_turn_s * 1000).toFixed(0), wall_s.toFixed(1)].join(' | ')} |`);
		}
	} finally {
		await engine.stop();
	}
}
rmSync(cwd, {recursive: true});

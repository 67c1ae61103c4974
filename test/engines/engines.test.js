import {describe, expect, test} from 'vitest';
import {runCliProcess, spawnCli} from '../helpers/cli.js';
import {getDeterministicFindings, getFindingCodes} from '../helpers/loop.js';
import {expectedWarmHitRate, runEngineLoop, useServer} from './helpers.js';
import {startEngine} from './servers.js';

/** Each agent's final context is 1,840 prompt tokens plus 32 output tokens. */
const smallLoopSizes = {turns: 8, first_turn_tokens: 1420, growth_tokens: 60, output_tokens: 32};

const useEngine = (name, flags, options) => useServer(() => startEngine(name, flags, options));

function expectSizesOnTarget({requests}) {
	for (const {prompt_tokens, target_prompt_tokens: target} of requests) {
		expect(Math.abs(prompt_tokens - target)).toBeLessThanOrEqual(target / 100);
	}
}

function defineLoopTest(engine, hitRateSource, expectedServerInfo) {
	test('the loop hits when warm and misses when cold, and a second run starts with no hits', async () => {
		for (const agents of [[1, 2], [1]]) {
			const {result, levels} = await runEngineLoop(engine, {agents, mode: ['warm', 'cold']});
			expect(result.server).toMatchObject({model: 'tiny', window: 32_768, ...expectedServerInfo});
			expectSizesOnTarget(result);
			expect(new Set(result.requests.map(request => request.output_tokens))).toEqual(new Set([32]));
			expect(getDeterministicFindings(result).filter(({severity}) => severity !== 'info')).toEqual([]);
			expect(levels[0].per_turn[0].prefix_cache_hit_rate).toBeLessThan(0.01);
			for (const level of levels) {
				expect(level).toMatchObject({status: 'ok', turns_ok: 6 * level.agents, prefix_cache_hit_source: hitRateSource});
				expect(Math.abs(level.prefix_cache_hit_rate - (level.mode === 'warm' ? expectedWarmHitRate : 0))).toBeLessThan(
					0.01,
				);
			}
		}
	});
}

function defineCheckTest(engine) {
	test('check fails a model of random weights for its garbled response, and stops early', async () => {
		const {status, stdout} = await runCliProcess(['check', '--url', engine.url, '--json']);
		const result = JSON.parse(stdout);
		expect(getFindingCodes(result)).toContain('garbled_output');
		expect(result.toolcalls[0].passed).toBe(0);
		expect(result.status_reason).toContain('neither text nor tool calls are usable');
		expect(status).toBe(1);
	});
}

function defineCapacityTest(engine, agents, expectedBottleneck) {
	test(`the search finds ${agents} agents, and the loop keeps its hit rate at that count and loses it above`, async () => {
		const {result} = await runEngineLoop(engine, {...smallLoopSizes, agents: 'auto', search_only: true});
		expect(result.capacity).toMatchObject({cached_agents: agents, measured_agents: agents, limit: expectedBottleneck});
		const {levels, result: loopRunResult} = await runEngineLoop(engine, {
			...smallLoopSizes,
			agents: [agents, agents * 2],
		});
		const [ratioAtCapacity, ratioOverCapacity] = levels.map(
			level => level.prefix_cache_hit_rate / level.prefix_cache_expected_hit_rate,
		);
		expect(ratioAtCapacity).toBeGreaterThan(0.97);
		// The hit rate is null when a full KV cache has inflated the counters.
		if (levels[1].prefix_cache_hit_rate !== null) expect(ratioOverCapacity).toBeLessThan(0.9);
		expect(getFindingCodes(loopRunResult)).toContain('cache_thrash');
	});
}

/** Runs a watch that starts before a loop and ends after it. */
async function watchDuringLoop(engine) {
	const watchProcess = spawnCli(['watch', '--url', engine.url, '--out', 'watch.json']);
	await expect.poll(() => watchProcess.output.stdout, {timeout: 60_000}).toContain('tiny');
	const {result} = await runEngineLoop(engine, {turns: 12, output_tokens: 128});
	await new Promise(resolve => setTimeout(resolve, 2500));
	watchProcess.child.kill('SIGTERM');
	const {cwd} = await watchProcess.done;
	const {watch} = JSON.parse((await runCliProcess(['show', 'watch.json', '--json'], {cwd})).stdout);
	return {watch, level: result.loops[0].levels[0]};
}

function defineWatchTest(engine) {
	// Parsed independently of turnscope's parser. The watch also sees the run's calibration and any cache probe.
	async function readCacheCounters() {
		const text = await (await fetch(`${engine.url}/metrics`)).text();
		const sumMetric = name =>
			[...text.matchAll(new RegExp(`^(?:${name})\\{.*\\} (\\S+)`, 'gm'))].reduce(
				(sum, [, value]) => sum + Number(value),
				0,
			);
		return {
			hits: sumMetric('vllm:prefix_cache_hits_total|sglang:cached_tokens_total'),
			tokens: sumMetric('vllm:prefix_cache_queries_total|sglang:prompt_tokens_total'),
		};
	}

	test("watch shows the hit rate of the server's counters, close to that of a concurrent run", async () => {
		const before = await readCacheCounters();
		const {watch, level} = await watchDuringLoop(engine);
		const after = await readCacheCounters();
		expect(watch.prefix_cache_hit_rate).toBeCloseTo((after.hits - before.hits) / (after.tokens - before.tokens), 2);
		expect(Math.abs(watch.prefix_cache_hit_rate - level.prefix_cache_hit_rate)).toBeLessThan(0.1);
	});
}

describe('llama.cpp', () => {
	const engine = useEngine('llama.cpp');
	// llama.cpp does not report whether its slots share one KV cache.
	defineLoopTest(engine, 'usage', {engine: 'llama.cpp', slots: 8, pool_tokens: null});
	defineCheckTest(engine);

	test("uncached prompt tokens match the server's counter of computed tokens", async () => {
		// Parsed independently of turnscope's parser, so that the two cannot share a bug.
		const readPromptTokenCounter = async () =>
			Number(/^llamacpp:prompt_tokens_total (\S+)/m.exec(await (await fetch(`${engine.url}/metrics`)).text())[1]);
		const before = await readPromptTokenCounter();
		const {result} = await runEngineLoop(engine, {mode: ['warm', 'cold']});
		const computedTokens = (await readPromptTokenCounter()) - before;
		const uncachedTokens = result.requests.reduce(
			(sum, request) => sum + request.prompt_tokens - request.cached_tokens,
			0,
		);
		// The server also counts calibration and warm-up.
		expect(computedTokens - uncachedTokens).toBeGreaterThanOrEqual(0);
		expect(computedTokens - uncachedTokens).toBeLessThan(2500);
	});

	test('watch reads the decode rate, and says why it has no hit rate', async () => {
		const {watch} = await watchDuringLoop(engine);
		expect(watch.decode_tok_s).toBeGreaterThan(0);
		expect(Object.keys(watch.unavailable)).toEqual(['ttft', 'hits']);
	});
});

describe('llama.cpp with four slots and no cache in host memory', () => {
	defineCapacityTest(
		useEngine('llama.cpp', ['--cache-ram', '0', '--parallel', '4', '--ctx-size', '16384']),
		4,
		'slots',
	);
});

describe('mlx-lm with a cache of six prompts', () => {
	const engine = useEngine('mlx-lm', ['--prompt-cache-size', '6']);

	test('the search finds six agents, and does not derive a token capacity from that', async () => {
		const {result} = await runEngineLoop(engine, {
			...smallLoopSizes,
			first_turn_tokens: 600,
			agents: 'auto',
			search_only: true,
		});
		expect(result.server).toMatchObject({engine: 'mlx-lm', model: 'default_model', window: null});
		expect(result.capacity).toMatchObject({measured_agents: 6, pool_tokens: null});
		expect(result.capacity.fits.filter(fit => fit.agents !== null)).toMatchObject([{basis: 'measured'}]);
	});

	test('the loop hits when warm and misses when cold', async () => {
		const sizes = {turns: 3, first_turn_tokens: 600, growth_tokens: 100, output_tokens: 16};
		const {levels} = await runEngineLoop(engine, {...sizes, mode: ['warm', 'cold']});
		// Prompts of 600, 700 and 800 tokens; each hits the previous turn's prompt.
		expect(Math.abs(levels[0].prefix_cache_hit_rate - 1300 / 2100)).toBeLessThan(0.03);
		expect(levels[1].prefix_cache_hit_rate).toBeLessThan(0.02);
	});
});

describe('vLLM', () => {
	const engine = useEngine('vllm');
	defineLoopTest(engine, 'usage', {engine: 'vllm', block_size: 16, pool_tokens: 262_144});
	defineCheckTest(engine);
	defineWatchTest(engine);
});

describe('vLLM without cached tokens in usage', () => {
	defineLoopTest(useEngine('vllm', ['--no-enable-prompt-tokens-details']), 'metrics', {cached_reporting: null});
});

describe('vLLM with a KV cache of 8,192 tokens', () => {
	const flags = ['--num-gpu-blocks-override', '512', '--max-model-len', '4096', '--no-enable-prompt-tokens-details'];
	defineCapacityTest(useEngine('vllm', flags), 4, 'kv_pool');
});

describe('SGLang', () => {
	const engine = useEngine('sglang', ['--enable-metrics', '--enable-cache-report']);
	defineLoopTest(engine, 'usage', {engine: 'sglang', pool_tokens: 262_144, window: expect.closeTo(32_768, -2)});
	defineCheckTest(engine);
	defineWatchTest(engine);
});

describe('Ollama', () => {
	const engine = useEngine('ollama');
	defineCheckTest(engine);

	test('the loop is sized by usage alone, and its hits are estimated from timing', async () => {
		const {result, levels} = await runEngineLoop(engine, {mode: ['warm', 'cold'], output_tokens: 16});
		expect(result.server).toMatchObject({engine: 'ollama', window: 32_768});
		expectSizesOnTarget(result);
		expect(levels[0].prefix_cache_hit_rate).toBeNull();
		// Latencies of a few milliseconds can leave the range too wide for a point estimate.
		expect(levels[0].prefix_cache_hit_range.low).toBeGreaterThan(0.3);
	});

	test('the search finds its one slot by timing', async () => {
		const {result} = await runEngineLoop(engine, {agents: 'auto', search_only: true, turns: 12, output_tokens: 16});
		expect(result.capacity).toMatchObject({cached_agents: 1, measured_agents: 1});
	});

	test('watch says why every panel is empty', async () => {
		const {stdout} = await runCliProcess(['watch', '--url', engine.url, '--duration', '1', '--json']);
		expect(Object.values(JSON.parse(stdout).watch.unavailable)).toEqual(
			Array(4).fill(expect.stringContaining('Update Ollama')),
		);
	});
});

describe.each([
	['llama.cpp', []],
	['ollama', []],
	['vllm', []],
	['sglang', ['--enable-cache-report']],
])('%s with a model that calls tools', (name, flags) => {
	const engine = useEngine(name, flags, {model: 'parrot'});

	test('check passes', async () => {
		const {status, stdout} = await runCliProcess(['check', '--url', engine.url, '--json']);
		const {toolcalls, findings} = JSON.parse(stdout);
		expect(toolcalls[0].checks.filter(check => !check.pass)).toEqual([]);
		expect(toolcalls[0].passed).toBeGreaterThanOrEqual(6);
		expect(status, JSON.stringify(findings)).toBe(0);
	});
});

import {describe, expect, test} from 'vitest';
import {getMissFix} from '../../source/tap/misses/fixes.ts';
import {runCli} from '../helpers/cli.js';
import {getEngineAdvice, probeMockServer, respondWithJson, respondWithText} from '../helpers/engines.js';
import {runLoop, startTestServer} from '../helpers/loop.js';

/** The `preemptions` finding of a watch during which `counterName` increases. */
async function getPreemptionFinding(owner, counterName, ...otherLines) {
	let preemptionCount = 0;
	const metrics = call => respondWithText(...otherLines, `${counterName} ${preemptionCount++}`)(call);
	const {stdout} = await probeMockServer({entry: {owned_by: owner}, routes: {'/metrics': metrics}});
	return JSON.parse(stdout).findings.find(({code}) => code === 'preemptions');
}

describe('vLLM KV cache advice', () => {
	const flags = ['--gpu-memory-utilization', '--kv-cache-dtype', '--kv-offloading-size'];
	const [utilization, dtype, offloading] = flags;

	test.each([
		['gpu_memory_utilization="None",enable_extensible_kv_cache="True",cache_dtype="fp8"', [offloading]],
		['gpu_memory_utilization="None",enable_extensible_kv_cache="False",cache_dtype="auto"', flags],
		['gpu_memory_utilization="0.97",cache_dtype="auto"', [dtype, offloading]],
		['gpu_memory_utilization="0.8",cache_dtype="nvfp4"', [utilization, offloading]],
		['gpu_memory_utilization="0.9",cache_dtype="auto",swap_space="4"', [utilization, dtype]],
		['gpu_memory_utilization="0.9",cache_dtype="auto",kv_offloading_size="32.0"', [utilization, dtype]],
	])('with %s names %j', async (labels, expectedFlags) => {
		const {advice} = await getPreemptionFinding(
			'vllm',
			'vllm:num_preemptions_total',
			`vllm:cache_config_info{${labels}} 1`,
		);
		expect(flags.filter(flag => advice.includes(flag))).toEqual(expectedFlags);
	});

	test('does not replace a KV connector that is in use', async () => {
		const lines = ['vllm:cache_config_info{cache_dtype="auto"} 1', 'vllm:external_prefix_cache_queries_total 900'];
		const {advice} = await getPreemptionFinding('vllm', 'vllm:num_preemptions_total', ...lines);
		expect(flags.filter(flag => advice.includes(flag))).toEqual([utilization, dtype]);
	});

	test('omits --gpu-memory-utilization when no metric states its value', async () => {
		expect((await getEngineAdvice({entry: {owned_by: 'vllm'}})).growPool).not.toContain(utilization);
	});
});

describe('llama.cpp', () => {
	test('preemptions are read, and the advice is not the host prompt cache', async () => {
		const {advice} = await getPreemptionFinding('llamacpp', 'llamacpp:kv_preemptions_total');
		expect(advice).toContain('--ctx-size');
		expect(advice).not.toContain('--cache-ram');
	});

	test.each([
		['llama.cpp', 'b9309-abc', ['--checkpoint-every-n-tokens']],
		['llama.cpp', 'b9310-abc', ['--checkpoint-min-step']],
		['llama.cpp', 'b1-3c585b3', ['--checkpoint-every-n-tokens', '--checkpoint-min-step']],
		['llama.cpp', null, ['--checkpoint-min-step']],
		['ollama', '0.30.0', ['LLAMA_ARG_CTX_CHECKPOINTS']],
		['ollama', '0.24.0', []],
	])('checkpoint advice for %s %s names %j', (id, version, expectedSettings) => {
		const cure = getMissFix({cause: 'checkpoint', sign: null}, null, {id, version, advice: {}});
		const settings = ['--checkpoint-every-n-tokens', '--checkpoint-min-step', 'LLAMA_ARG_CTX_CHECKPOINTS'];
		expect(settings.filter(setting => cure.includes(setting))).toEqual(expectedSettings);
	});
});

describe('Ollama', () => {
	const createRoutes = (version, details = {family: 'qwen35'}) => ({
		'/': respondWithText('Ollama is running'),
		'/api/version': respondWithJson({version}),
		'/api/ps': respondWithJson({models: [{name: 'mock', details}]}),
	});

	test.each([
		['0.9.6', 1],
		['0.40.14', 1],
		['0.40.15-rc2', null],
		['0.40.26', null],
		['1.0.0', null],
		['0.0.0', null],
	])('%s gives a qwen35 model %s slots', async (version, expectedSlots) => {
		expect((await probeMockServer({routes: createRoutes(version)})).slots).toBe(expectedSlots);
	});

	test('measured concurrency outranks the slot count inferred from the version', async () => {
		let activeCount = 0;
		const queue = [];
		async function reply(call) {
			if (activeCount++ >= 3) await new Promise(resolve => queue.push(resolve));
			await call.stream({gap_ms: 20});
			activeCount--;
			queue.shift()?.();
		}
		const server = await startTestServer({routes: createRoutes('0.40.0'), reply});
		const {result} = await runLoop(server, {step: {agents: 6, output_tokens: 40}});
		expect(result.findings.find(({code}) => code === 'queueing').message).toContain('at most 3 decoded');
	});

	test.each([
		['0.24.0', 'gguf', false],
		['0.30.0', 'gguf', true],
		['0.41.0', 'safetensors', false],
	])("%s with a %s model: the advice names llama.cpp's prompt cache: %s", async (version, format, isNamed) => {
		const {growPool} = await getEngineAdvice({routes: createRoutes(version, {family: 'llama', format})});
		expect(growPool.includes('LLAMA_ARG_CACHE_RAM')).toBe(isNamed);
	});

	test.each([
		['0.40.26', /Update Ollama.*0\.41/],
		['0.41.0', /--metrics-url/],
	])('%s without metrics gets the advice %s', async (version, expectedAdvice) => {
		expect((await getEngineAdvice({routes: createRoutes(version)})).enableMetrics).toMatch(expectedAdvice);
	});

	test('a watch reads the metrics of 0.41', async () => {
		let requestCount = 0;
		function metrics(call) {
			requestCount++;
			const perRequest = {
				prompt_tokens_total: 1000,
				cached_tokens_total: 800,
				completion_tokens_total: 50,
				time_to_first_token_seconds_sum: 0.25,
				time_to_first_token_seconds_count: 1,
				time_per_output_token_seconds_sum: 0.02,
				time_per_output_token_seconds_count: 1,
			};
			const counters = Object.entries(perRequest).map(([name, value]) => `ollama_${name} ${value * requestCount}`);
			return respondWithText('ollama_requests_running 2', 'ollama_requests_waiting 0', ...counters)(call);
		}
		const server = await startTestServer({routes: {...createRoutes('0.41.0'), '/metrics': metrics}});
		const {stdout} = await runCli(['watch', '--url', server.url, '--duration', '5', '--json']);
		expect(JSON.parse(stdout).watch.periods.overall).toMatchObject({
			running: 2,
			ttft_mean_s: 0.25,
			prefix_cache_hit_rate: 0.8,
			decode_tok_s: expect.closeTo(50),
		});
	});

	test("a gateway's label that contains the metric prefix is not a metric of the engine", async () => {
		const routes = {'/metrics': respondWithText('gateway_requests_total{model="ollama_chat/qwen3"} 4')};
		expect((await probeMockServer({routes})).metrics).toBe(false);
	});
});

describe('sgl-router', () => {
	const createSettings = (...lines) => ({
		entry: {owned_by: 'sglang'},
		routes: {'/metrics': respondWithText('sgl_router_requests_total{route="/v1/models"} 1', ...lines)},
	});

	test('is detected by its metrics, and its advice has none of the flags that it removed', async () => {
		expect((await probeMockServer(createSettings())).engine_name).toBe('sgl-router');
		const advice = await getEngineAdvice(createSettings());
		expect(advice.keepTogether).toContain('--policy cache_aware');
		expect(JSON.stringify(advice)).not.toMatch(/--cache-threshold|--balance-abs-threshold|--enable-metrics/);
	});

	test.each([
		[0, 2],
		[1, 0],
	])('with %i prefill workers, %i workers are read as replicas', async (prefillCount, expectedCount) => {
		const workerSettings = {
			entry: {owned_by: 'sglang'},
			routes: {'/metrics': respondWithText('sglang:num_running_reqs 3')},
		};
		const workers = [await startTestServer(workerSettings), await startTestServer(workerSettings)];
		const healthLines = workers.map(({url}) => `sgl_router_worker_health{worker_url="${url}"} 1`);
		const {replicas} = await probeMockServer(
			createSettings(`sgl_router_workers{mode="prefill"} ${prefillCount}`, ...healthLines),
		);
		expect(replicas).toHaveLength(expectedCount);
	});
});

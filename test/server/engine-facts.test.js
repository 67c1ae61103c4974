import {expect, test} from 'vitest';
import {
	getEngineAdvice,
	probeMockServer,
	respondWithFixture,
	respondWithJson,
	respondWithText,
} from '../helpers/engines.js';
import {runLoop, startTestServer} from '../helpers/loop.js';

const probeVllm = (...lines) =>
	probeMockServer({entry: {owned_by: 'vllm'}, routes: {'/metrics': respondWithText(...lines)}});

test('vLLM 0.10.2, as recorded: metrics under two names are read once', async () => {
	const routes = {'/v1/models': 'models', '/version': 'version', '/metrics': 'metrics-after'};
	expect(await probeMockServer({routes: mapValues(routes, name => respondWithFixture(`vllm/${name}`))})).toMatchObject({
		...{engine: 'vllm', version: '0.10.2', model: 'tiny', window: 32_768, pool_tokens: 16_384 * 16, block_size: 16},
		sample: {queried_tokens_total: 197, hit_tokens_total: 80, decode_tokens_total: 14},
	});
});

test('vLLM 0.32, as recorded: it reports its KV cache capacity in tokens', async () => {
	const routes = {'/v1/models': 'models', '/version': 'version', '/metrics': 'metrics'};
	expect(
		await probeMockServer({routes: mapValues(routes, name => respondWithFixture(`vllm-0.32/${name}`))}),
	).toMatchObject({
		...{engine: 'vllm', version: '0.32.0', model: 'tiny', window: 4096, prefix_caching: true},
		...{pool_tokens: 96 * 128, pool_source: 'kv_cache_size_tokens', block_size: 128},
		sample: {prompt_tokens_total: 188_103, hit_tokens_total: 115_072, decode_tokens_total: 1119},
	});
});

test('vLLM 0.32, as recorded: without --enable-prompt-tokens-details, cached tokens are unknown, not 0', async () => {
	const server = await startTestServer({reply: respondWithFixture('vllm-0.32/chat')});
	const {result} = await runLoop(server, {step: {turns: 1, first_turn_tokens: 112}});
	expect(result.requests).toMatchObject([{output_tokens: 8, cached_tokens: null}]);
	// The recorded count belongs to a shorter prompt.
	expect(result.audit.token_counts.example.counted_tokens).toBe(14);
});

test('llama.cpp, as recorded: its prompt counter excludes cached tokens, so it gives no hit rate', async () => {
	const routes = {'/v1/models': 'models', '/props': 'props', '/metrics': 'metrics-after'};
	expect(
		await probeMockServer({routes: mapValues(routes, name => respondWithFixture(`llama.cpp/${name}`))}),
	).toMatchObject({
		...{engine: 'llama.cpp', window: 32_768, slots: 8, model_detail: 'tiny.gguf, 5 MB'},
		sample: {prompt_tokens_total: null, hit_tokens_total: null, output_tokens_total: 16},
	});
});

test('llama.cpp without metrics: /slots gives the running count, and four slots leave the KV cache capacity unknown', async () => {
	const props = respondWithJson({total_slots: 4, default_generation_settings: {n_ctx: 8192}});
	const routes = {'/props': props, '/slots': respondWithJson([{is_processing: true}, {is_processing: false}])};
	expect(await probeMockServer({entry: {owned_by: 'llamacpp'}, routes})).toMatchObject({
		slots: 4,
		pool_tokens: null,
		sample: {running: 1},
	});
});

test('Ollama, as recorded: a name without a tag means the latest', async () => {
	const routes = {'/v1/models': 'models', '/api/ps': 'ps', '/api/version': 'version'};
	const settings = {
		routes: {
			...mapValues(routes, name => respondWithFixture(`ollama/${name}`)),
			'/': respondWithText('Ollama is running'),
		},
	};
	expect(await probeMockServer(settings, ['--model', 'tiny'])).toMatchObject({
		engine: 'ollama',
		model: 'tiny:latest',
		window: 32_768,
		metrics: false,
	});
});

test.each([
	['vllm', 80],
	['llama.cpp', 92],
	['ollama', null],
])('a recorded stream of %s gives its own counts', async (engine, cached_tokens) => {
	const server = await startTestServer({reply: respondWithFixture(`${engine}/chat-turn-2`)});
	const {result} = await runLoop(server, {step: {turns: 1, first_turn_tokens: 112}});
	expect(result.requests).toMatchObject([{outcome: 'ok', prompt_tokens: 112, output_tokens: 8, cached_tokens}]);
});

test.each(['gpu_cache_usage_perc', 'kv_cache_usage_perc'])(
	'%s is averaged over engines, and counts are summed',
	async name => {
		const lines = [0, 1].flatMap(engine => [
			`vllm:${name}{engine="${engine}"} 0.4`,
			`vllm:num_requests_running{engine="${engine}"} 3`,
		]);
		expect((await probeVllm(...lines)).sample).toMatchObject({kv_usage: 0.4, running: 6});
	},
);

test("vLLM's token count takes precedence over its blocks, and blocks that every engine repeats are counted once", async () => {
	const formatCacheConfig = (engine, labels) =>
		`vllm:cache_config_info{engine="${engine}",block_size="4",num_gpu_blocks="10000"${labels}} 1`;
	expect(await probeVllm(formatCacheConfig(0, ',kv_cache_size_tokens="900000"'))).toMatchObject({
		pool_tokens: 900_000,
		pool_source: 'kv_cache_size_tokens',
	});
	expect(
		(await probeVllm(formatCacheConfig(0, ',kv_cache_size_tokens="None"'), formatCacheConfig(1, ''))).pool_tokens,
	).toBe(40_000);
});

test('SGLang: tensor-parallel ranks count once, and only allowlisted fields of its server info are kept', async () => {
	const serverInfo = respondWithJson({
		version: '0.5.9',
		api_key: 'leak-me',
		launch_command: '--api-key leak-me',
		max_total_num_tokens: 5000,
		page_size: 64,
	});
	const handleMetrics = respondWithText(
		...[0, 1].map(rank => `sglang:num_running_reqs{tp_rank="${rank}",dp_rank="0"} 5`),
		'sglang:num_running_reqs{tp_rank="2",dp_rank="1"} 2',
		'sglang:cached_tokens_total{cache_source="device"} 70',
		'sglang:cached_tokens_total{cache_source="host"} 20',
		'sglang:cache_hit_rate 0',
	);
	const detected = await probeMockServer({
		entry: {owned_by: 'sglang'},
		routes: {'/get_server_info': serverInfo, '/metrics': handleMetrics},
	});
	expect(detected).toMatchObject({
		version: '0.5.9',
		pool_tokens: 5000,
		block_size: 64,
		sample: {running: 7, hit_tokens_total: 90},
	});
	expect(detected.stdout).not.toContain('leak-me');
});

test("SGLang's gauge of the last batch does not override usage", async () => {
	const routes = {'/metrics': respondWithText('sglang:cache_hit_rate 0', 'sglang:num_running_reqs 0')};
	const server = await startTestServer({cache: true, entry: {owned_by: 'sglang'}, routes});
	const {result} = await runLoop(server, {step: {turns: 2, first_turn_tokens: 900}});
	expect(result.loops[0].levels[0].per_turn[1].prefix_cache_hit_rate).toBeCloseTo(0.9, 1);
});

test('TensorRT-LLM: /metrics, a queue that reading drains, is not requested', async () => {
	const routes = {
		'/prometheus/metrics': respondWithText('trtllm_kv_cache_max_blocks 100', 'trtllm_kv_cache_tokens_per_block 32'),
	};
	const detected = await probeMockServer({entry: {owned_by: 'tensorrt_llm'}, routes});
	expect(detected.pool_tokens).toBe(3200);
	expect(detected.paths).not.toContain('/metrics');
});

test("LM Studio: the context length is the loaded instance's, not the model's maximum", async () => {
	const model = {
		key: 'mock',
		max_context_length: 131_072,
		loaded_instances: [{id: 'mock', config: {context_length: 4096, parallel: 4}}],
	};
	expect(await probeMockServer({routes: {'/api/v1/models': respondWithJson({models: [model]})}})).toMatchObject({
		engine: 'lm-studio',
		window: 4096,
		slots: 4,
	});
});

test("behind a proxy, --metrics-url gives the engine's KV cache capacity", async () => {
	const engine = await startTestServer({routes: {'/metrics': respondWithFixture('vllm/metrics-after')}});
	expect(await probeMockServer({}, ['--metrics-url', engine.url])).toMatchObject({
		engine: 'openai',
		pool_tokens: 262_144,
	});
});

test.each([
	[1, 65_536],
	[2, null],
	[8, null],
])(
	'llama.cpp with %i slots: slots may share one KV cache, so its capacity is known only with one slot',
	async (total_slots, pool_tokens) => {
		const routes = {'/props': respondWithJson({total_slots, default_generation_settings: {n_ctx: 65_536}})};
		expect(await probeMockServer({entry: {owned_by: 'llamacpp'}, routes})).toMatchObject({
			slots: total_slots,
			pool_tokens,
		});
	},
);

test('a llama.cpp that sleeps is not woken by a watch', async () => {
	const {paths} = await probeMockServer({
		entry: {owned_by: 'llamacpp'},
		routes: {'/props': respondWithJson({is_sleeping: true})},
	});
	expect(new Set(paths)).toEqual(new Set(['/v1/models', '/props']));
});

test('SGLang 1.0.1, as recorded and reduced to the fields that are read: a small KV cache bounds the context length', async () => {
	const routes = {
		'/v1/models': respondWithFixture('sglang/models'),
		'/server_info': respondWithFixture('sglang/server-info'),
	};
	expect(await probeMockServer({routes})).toMatchObject({engine: 'sglang', window: 8192, pool_tokens: 8192, slots: 3});
	const {growWindow, growPool} = await getEngineAdvice({routes});
	expect([growWindow, growPool]).toEqual(Array(2).fill(expect.stringContaining('--max-total-tokens')));
});

const buildSglangSettings = serverInfo => ({
	entry: {owned_by: 'sglang', max_model_len: 32_768},
	routes: {'/server_info': respondWithJson(serverInfo)},
});

test.each([
	[{max_total_num_tokens: 90_000, max_req_len: 32_768}, 32_768, '--context-length'],
	[{max_total_num_tokens: 9000, max_req_len: 8999, max_total_tokens: 50_000}, 8999, '--mem-fraction-static'],
	[{max_total_num_tokens: 9000, dp_size: 8}, 9000, '--mem-fraction-static'],
])("SGLang's context length with %j is %i, and grows with %s", async (serverInfo, contextLength, flag) => {
	expect((await probeMockServer(buildSglangSettings(serverInfo))).window).toBe(contextLength);
	expect((await getEngineAdvice(buildSglangSettings(serverInfo))).growWindow).toContain(flag);
});

const createRankStates = (rankCount, extraFields) =>
	Array(rankCount).fill({effective_max_running_requests_per_dp: 6, ...extraFields});

test.each([
	['by default', {internal_states: createRankStates(1)}, 6, 1],
	['in replicas', {dp_size: 2, max_running_requests: 6, internal_states: createRankStates(2)}, 12, 2],
	[
		'in attention ranks',
		{dp_size: 1, attn_dp_size: 4, max_running_requests: 24, internal_states: createRankStates(4)},
		24,
		4,
	],
	['where one rank reports', {dp_size: 2, attn_dp_size: 2, internal_states: createRankStates(1)}, 24, 4],
	['under a cap', {internal_states: createRankStates(2, {max_running_requests_cap: 2})}, 4, 2],
	['in older replicas', {dp_size: 2, max_running_requests: 6}, 12, 2],
	['in older attention ranks', {dp_size: 2, enable_dp_attention: true, max_running_requests: 6}, 6, 2],
])("SGLang's slots and KV cache capacity %s", async (_, serverInfo, slots, rankCount) => {
	expect(await probeMockServer(buildSglangSettings({max_total_num_tokens: 50_000, ...serverInfo}))).toMatchObject({
		slots,
		pool_tokens: 50_000 * rankCount,
	});
});

test('a gauge beside its own breakdown counts once, while every series of a counter counts', async () => {
	const handleMetrics = respondWithText(
		...[0, 1].flatMap(rank => [
			`sglang:num_running_reqs{dp_rank="${rank}",priority="0"} 2`,
			`sglang:num_running_reqs{dp_rank="${rank}",priority=""} 3`,
			`sglang:num_running_reqs{dp_rank="${rank}",priority="5"} 1`,
		]),
		'sglang:num_queue_reqs 4',
		'sglang:num_queue_reqs{priority="0"} 4',
		'sglang:prompt_tokens_total{priority=""} 100',
		'sglang:prompt_tokens_total{priority="5"} 20',
	);
	const {sample} = await probeMockServer({entry: {owned_by: 'sglang'}, routes: {'/metrics': handleMetrics}});
	expect(sample).toMatchObject({running: 6, waiting: 4, prompt_tokens_total: 120});
});

test("vLLM's Rust server, as recorded, is vLLM", async () => {
	const routes = {
		'/v1/models': respondWithFixture('vllm-rust/models'),
		'/version': respondWithFixture('vllm-rust/version'),
	};
	expect(await probeMockServer({routes})).toMatchObject({engine: 'vllm', version: '0.36.0', window: 8000});
});

test.each(['vllm', 'sglang', 'gateway'])("a LoRA adapter on %s has its parent's context length", async owned_by => {
	const data = [
		{id: 'other', owned_by, max_model_len: 1000},
		{id: 'base', owned_by, max_model_len: 4096},
		{id: 'tuned', owned_by, parent: 'base', max_model_len: null},
	];
	expect((await probeMockServer({routes: {'/v1/models': respondWithJson({data})}}, ['--model', 'tuned'])).window).toBe(
		4096,
	);
});

test.each([
	['num_gpu_blocks_override="None",kv_cache_memory_bytes="None"', '--gpu-memory-utilization'],
	['num_gpu_blocks_override="None",kv_cache_memory_bytes="536870912"', '--kv-cache-memory-bytes'],
	['num_gpu_blocks_override="512",kv_cache_memory_bytes="536870912"', '--num-gpu-blocks-override'],
])('with %s, the KV cache of vLLM grows with %s', async (labels, flag) => {
	let preemptions = 0;
	const handleMetrics = call =>
		respondWithText(`vllm:cache_config_info{${labels}} 1`, `vllm:num_preemptions_total ${preemptions++}`)(call);
	const {stdout} = await probeMockServer({entry: {owned_by: 'vllm'}, routes: {'/metrics': handleMetrics}});
	expect(JSON.parse(stdout).findings.find(({code}) => code === 'preemptions').advice).toContain(flag);
});

test.each([
	['qwen35moe', 1, /update Ollama to 0.40.15/],
	['qwen3next', 1, /update Ollama to 0.40.15/],
	['qwen3', null, /OLLAMA_NUM_PARALLEL/],
])(
	'Ollama before 0.40.15 forces one slot on some architectures, loaded or not: %s',
	async (family, slots, fixPattern) => {
		const routes = {
			'/': respondWithText('Ollama is running'),
			'/api/version': respondWithJson({version: '0.40.14'}),
			'/api/tags': respondWithJson({models: [{name: 'mock', details: {family}}]}),
		};
		expect((await probeMockServer({routes})).slots).toBe(slots);
		expect(await getEngineAdvice({routes})).toMatchObject({
			growSlots: expect.stringMatching(fixPattern),
			growPool: expect.stringMatching(fixPattern),
		});
	},
);

function mapValues(object, transform) {
	return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, transform(value)]));
}

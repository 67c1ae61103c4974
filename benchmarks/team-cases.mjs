// Server configurations and team workloads, scaled down for a tiny model on a CPU, each with a single bottleneck.
const baseWorkload = {
	as: 'pi',
	context_tokens: [2400, 6000],
	growth_tokens: 150,
	output_tokens: 12,
	tool_s: 0.1,
	think_s: 3,
};

const workloadByBottleneck = {
	kv_pool: {...baseWorkload, tool_s: 0.2, think_s: 6, slo: {ttft_s: 0.15, decode_tok_s: 10}},
	prefill: {...baseWorkload, growth_tokens: 400, output_tokens: 6, slo: {ttft_s: 0.5}},
	decode: {...baseWorkload, growth_tokens: 100, output_tokens: 60, slo: {ttft_s: 2, decode_tok_s: 80}},
	slots: {...baseWorkload, growth_tokens: 100, output_tokens: 50, slo: {ttft_s: 0.3, decode_tok_s: 10}},
};

const createCase = (server, bottleneck, flags = '', overrides = {}) => ({
	server,
	title: server,
	limit: bottleneck,
	flags: flags.split(' ').filter(Boolean),
	step: {...workloadByBottleneck[bottleneck], ...overrides},
});

/**
 * On a shared host, throughput can halve between a search and its long runs. The throughput of a paced vLLM is
 * constant.
 */
const createPacedCase = (bottleneck, overrides) => ({
	...createCase('vllm', bottleneck, '', overrides),
	title: 'paced-vllm',
	isPaced: true,
});

const smallVllmFlags = '--num-gpu-blocks-override 2048 --max-model-len 8192';

/**
 * On a CPU, SGLang computes attention over the entire prompt even on a cache hit. That cost matters less in a wider
 * model.
 */
const sglangFlags = '--enable-metrics --enable-cache-report';
const wideSglangFlags = `${sglangFlags} --load-format dummy --json-model-override-args {"intermediate_size":8192}`;

/** Workloads for SGLang and llama.cpp, which are slower than vLLM in these cases. */
const shortContextWorkload = {context_tokens: [1200, 3000], growth_tokens: 100};
const slowWorkload = {...shortContextWorkload, tool_s: 0.2, think_s: 6};

export const cases = [
	createCase('vllm', 'kv_pool', smallVllmFlags),
	createCase('vllm', 'prefill'),
	createCase('vllm', 'decode'),
	createCase('vllm', 'slots', '--max-num-seqs 3'),
	createPacedCase('prefill', {slo: {ttft_s: 1.5}}),
	createPacedCase('decode', {slo: {ttft_s: 4, decode_tok_s: 30}}),
	createCase('sglang', 'kv_pool', `${wideSglangFlags} --max-total-tokens 10240`, {
		context_tokens: [800, 3600],
		growth_tokens: 60,
		output_tokens: 4,
		tool_s: 0.3,
		think_s: 6,
		slo: {ttft_s: 0.25},
	}),
	createCase('sglang', 'prefill', sglangFlags, {...shortContextWorkload, growth_tokens: 200, slo: {ttft_s: 0.2}}),
	createCase('sglang', 'decode', sglangFlags, {...slowWorkload, slo: {ttft_s: 2, decode_tok_s: 100}}),
	createCase('sglang', 'slots', `${sglangFlags} --max-running-requests 2`, {
		...slowWorkload,
		output_tokens: 40,
		slo: {ttft_s: 0.5},
	}),
	createCase('llama.cpp', 'kv_pool', '--parallel 2 --ctx-size 16384 --cache-ram 8', {
		context_tokens: [1400, 6000],
		output_tokens: 4,
		growth_tokens: 100,
		slo: {ttft_s: 0.25},
	}),
	createCase('llama.cpp', 'prefill', '--parallel 32 --ctx-size 131072', {...shortContextWorkload, growth_tokens: 300}),
	createCase('llama.cpp', 'decode', '--parallel 8 --ctx-size 32768', {
		...slowWorkload,
		slo: {ttft_s: 2, decode_tok_s: 200},
	}),
	createCase('llama.cpp', 'slots', '--parallel 2 --ctx-size 8192', {...slowWorkload, output_tokens: 60}),
];

const routerWorkload = {...workloadByBottleneck.kv_pool, slo: {ttft_s: 0.5}};

/** Flags of the two paced vLLM workers behind each router. */
export const workerFlags = smallVllmFlags.split(' ');

/**
 * `advised` is the routing policy that turnscope recommends. Consistent hashing requires an agent that sends a session
 * header.
 */
export const routers = {
	'sglang-router': {step: routerWorkload, advised: ['cache_aware', '--cache-threshold', '0.8']},
	'vllm-router': {step: {...routerWorkload, as: 'opencode'}, advised: ['consistent_hash']},
};

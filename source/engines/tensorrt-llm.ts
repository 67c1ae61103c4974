import {getStringByPath} from '../base/json.ts';
import type {Engine} from './engine.ts';
import {openai} from './openai.ts';

const subtractFirstTokens = (tokens: number | null, requests: number | null) =>
	tokens === null || requests === null ? null : tokens - requests;

export const tensorrtLlm: Engine = {
	...openai,
	id: 'tensorrt-llm',
	name: 'TensorRT-LLM',
	ports: [8000],
	matchesServer: ({entry}) => getStringByPath(entry, 'owned_by') === 'tensorrt_llm',
	fetchServerInfo: async ({http}) => ({
		version: getStringByPath((await http.get(`${http.address.root}/version`)).json, 'version'),
	}),
	tokenizePath: null,
	metrics: {
		// In TensorRT-LLM, /metrics is a statistics queue that each read drains.
		path: '/prometheus/metrics',
		prefix: 'trtllm_',
		extractServerInfo({sumMetric, getMean}) {
			const blockCount = sumMetric('kv_cache_max_blocks');
			const block_size = getMean('kv_cache_tokens_per_block');
			if (!blockCount || !block_size) return {};
			return {block_size, pool_tokens: blockCount * block_size, pool_source: 'max_blocks × tokens_per_block'};
		},
		extractSample: ({sumMetric, getMean, getHistogram}) => ({
			running: sumMetric('num_requests_running'),
			waiting: sumMetric('num_requests_waiting'),
			kv_usage: getMean('kv_cache_utilization'),
			prompt_tokens_total: sumMetric('prompt_tokens_total'),
			hit_tokens_total: sumMetric('prompt_cached_tokens_total'),
			output_tokens_total: sumMetric('generation_tokens_total'),
			ttft_s_total: sumMetric('time_to_first_token_seconds_sum'),
			ttft_count_total: sumMetric('time_to_first_token_seconds_count'),
			decode_s_total: sumMetric('request_decode_time_seconds_sum'),
			decode_tokens_total: subtractFirstTokens(
				sumMetric('generation_tokens_total'),
				sumMetric('time_to_first_token_seconds_count'),
			),
			detail: {
				queue_s: sumMetric('request_queue_time_seconds_sum'),
				prefill_s: sumMetric('request_prefill_time_seconds_sum'),
				decode_s: sumMetric('request_decode_time_seconds_sum'),
				timed_requests: sumMetric('request_prefill_time_seconds_count'),
				deferred_output_tokens: sumMetric('generation_tokens_total'),
				ttft: getHistogram('time_to_first_token_seconds'),
			},
		}),
	},
	advice: {
		...openai.advice,
		enableCache: 'Set kv_cache_config.enable_block_reuse: true in the options of trtllm-serve.',
		reportCache: 'Update TensorRT-LLM: newer releases report cached tokens.',
		enableMetrics: 'Set return_perf_metrics: true and enable_iter_perf_stats: true in the options of trtllm-serve.',
		growPool: 'raise --kv_cache_free_gpu_memory_fraction, or set kv_cache_config.dtype: fp8',
		growSlots: 'raise --max_batch_size',
		shortenStalls: 'add --enable_chunked_prefill with a lower --max_num_tokens',
		speedPrefill: 'try a higher --max_num_tokens, FP8 weights or more GPUs (--tp_size)',
		speedDecode:
			'try speculative decoding (speculative_config), kv_cache_config.dtype: fp8, smaller weights or more GPUs',
		growWindow: 'Raise --max_seq_len and --max_num_tokens',
		keepTogether:
			'Keep each conversation on one trtllm-serve instance: give the router a cache-aware or sticky policy.',
		reasoningParser: 'Start trtllm-serve with the --reasoning_parser for this model.',
		toolParser: 'Start trtllm-serve with the --tool_parser for this model.',
	},
};

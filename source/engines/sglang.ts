/** With `tool_choice: "none"`, SGLang omits the tools from the prompt; the other engines render them. */
import {getArrayByPath, getByPath, getSizeByPath, getStringByPath} from '../base/json.ts';
import {computeSum as total} from '../base/statistics.ts';
import type {Advice} from '../schema/server.ts';
import type {Engine, ModelListing} from './engine.ts';
import {formatModelDetail, withAdvice, withDriftHint} from './engine.ts';
import {getListedContextLength} from './model-list.ts';
import {openai} from './openai.ts';
import {countHttpResponses} from './request-outcomes.ts';
import {omitNullCounters, sumCachedTokensByTier} from './serving-counters.ts';

const quantizedCacheOption = withDriftHint('--kv-cache-dtype fp8_e4m3');

/** Fetches the launch arguments and the scheduler's derived values. In some releases the response contains API keys. */
async function fetchServerInfo({http}: ModelListing): Promise<unknown> {
	const {root} = http.address;
	return (await http.get(`${root}/server_info`)).json ?? (await http.get(`${root}/get_server_info`)).json;
}

/** Each data-parallel rank has its own KV cache and slots. */
function countRanks(info: unknown): number {
	const reportingRanks = getArrayByPath(info, 'internal_states').length;
	return reportingRanks > 1
		? reportingRanks
		: (getSizeByPath(info, 'dp_size') ?? 1) * (getSizeByPath(info, 'attn_dp_size') ?? 1);
}

function computeSlotCount(info: unknown): number | null {
	const [state] = getArrayByPath(info, 'internal_states');
	const perRank = getSizeByPath(state, 'effective_max_running_requests_per_dp');
	if (perRank) return Math.min(perRank, getSizeByPath(state, 'max_running_requests_cap') ?? perRank) * countRanks(info);
	// --max-running-requests applies per replica and is shared by its attention ranks. In releases without attn_dp_size,
	// dp_size counted those ranks.
	const configuredLimit = getSizeByPath(info, 'max_running_requests');
	const isOneReplica = getByPath(info, 'enable_dp_attention') === true && getSizeByPath(info, 'attn_dp_size') === null;
	return configuredLimit && configuredLimit * (isOneReplica ? 1 : (getSizeByPath(info, 'dp_size') ?? 1));
}

/** A request must fit in one rank's KV cache, regardless of the context length in the model list. */
function computeContextLength(info: unknown, contextLength: number | null): number | null {
	const limit = getSizeByPath(info, 'max_req_len') ?? getSizeByPath(info, 'max_total_num_tokens');
	return contextLength && limit
		? Math.min(contextLength, limit)
		: (getSizeByPath(info, 'max_req_len') ?? contextLength);
}

function getKvCacheAdvice(info: unknown, contextLength: number | null): Partial<Advice> {
	const kvCacheTokens = getSizeByPath(info, 'max_total_num_tokens');
	if (kvCacheTokens === null) return {};
	const configuredLimit = getSizeByPath(info, 'max_total_tokens');
	// --max-total-tokens is rounded down to whole pages.
	const isCapped =
		configuredLimit !== null && configuredLimit - kvCacheTokens < (getSizeByPath(info, 'page_size') ?? 1);
	const remediation = isCapped
		? 'raise --max-total-tokens'
		: `try ${quantizedCacheOption} or a higher --mem-fraction-static`;
	const uncapAdvice = 'raise --max-total-tokens, or leave it out';
	return {
		...(isCapped && {growPool: uncapAdvice, growDeviceCache: uncapAdvice}),
		...(kvCacheTokens < (contextLength ?? 0) && {
			growWindow: `The KV cache limits the context length, so ${remediation}`,
		}),
	};
}

export const sglang: Engine = {
	...openai,
	id: 'sglang',
	name: 'SGLang',
	ports: [30000],
	matchesServer: ({entry}) => getStringByPath(entry, 'owned_by') === 'sglang',
	async specializeForServer(listing) {
		return {
			engine: withAdvice(sglang, getKvCacheAdvice(await fetchServerInfo(listing), getListedContextLength(listing))),
			listing,
		};
	},
	async fetchServerInfo(listing) {
		const info = await fetchServerInfo(listing);
		const perRank = getSizeByPath(info, 'max_total_num_tokens');
		const modelPath = getStringByPath(info, 'model_path');
		const isCacheDisabled = getByPath(info, 'disable_radix_cache');
		return {
			version: getStringByPath(info, 'version'),
			window: computeContextLength(info, getListedContextLength(listing)),
			model_detail: formatModelDetail([
				modelPath !== listing.model && modelPath,
				getStringByPath(info, 'quantization'),
			]),
			pool_tokens: perRank && perRank * countRanks(info),
			pool_source: perRank ? 'max_total_num_tokens' : null,
			block_size: getSizeByPath(info, 'page_size'),
			slots: computeSlotCount(info),
			prefix_caching: typeof isCacheDisabled === 'boolean' ? !isCacheDisabled : null,
		};
	},
	tokenizePath: '/v1/tokenize',
	metrics: {
		path: '/metrics',
		prefix: 'sglang:',
		extractServerInfo({sumMetric}) {
			const pool_tokens = sumMetric('max_total_num_tokens');
			return pool_tokens ? {pool_tokens, pool_source: 'max_total_num_tokens'} : {};
		},
		// The gauge cache_hit_rate covers only the last batch, so it is not read.
		extractSample({getSeries, sumMetric, getMean, getHistogram}) {
			// A counter has no series until its first increment.
			const defaultCount = sumMetric('num_running_reqs', 'prompt_tokens_total') === null ? null : 0;
			const sumPrefillStage = (name: string) =>
				total(getSeries(name).map(({labels, value}) => (labels.stage === 'prefill_forward' ? value : null))) ??
				defaultCount;
			return {
				running: sumMetric('num_running_reqs'),
				waiting: sumMetric('num_queue_reqs'),
				kv_usage: getMean('token_usage'),
				prompt_tokens_total: sumMetric('prompt_tokens_total') ?? defaultCount,
				hit_tokens_total: sumMetric('cached_tokens_total') ?? defaultCount,
				output_tokens_total: sumMetric('generation_tokens_total') ?? defaultCount,
				preemptions_total: sumMetric('num_retracted_requests_total') ?? defaultCount,
				ttft_s_total: sumMetric('time_to_first_token_seconds_sum') ?? defaultCount,
				ttft_count_total: sumMetric('time_to_first_token_seconds_count') ?? defaultCount,
				decode_s_total: sumMetric('inter_token_latency_seconds_sum') ?? defaultCount,
				decode_tokens_total: sumMetric('inter_token_latency_seconds_count') ?? defaultCount,
				...sumCachedTokensByTier(getSeries('cached_tokens_total'), 'cache_source', {
					gpu: 'device',
					host: 'host',
					external: 'storage',
				}),
				...omitNullCounters({
					load_s_total:
						sumMetric('load_back_duration_seconds_sum') ?? (sumMetric('hicache_host_total_tokens') === null ? null : 0),
					// SGLang's acceptance gauges cover only the last few batches, so their values are not used.
					drafts_total: sumMetric('spec_verify_calls_total') ?? (sumMetric('spec_accept_length') === null ? null : 0),
				}),
				detail: {
					queue_s: sumMetric('queue_time_seconds_sum') ?? defaultCount,
					prefill_s: sumPrefillStage('per_stage_req_latency_seconds_sum'),
					decode_s: sumMetric('inter_token_latency_seconds_sum') ?? defaultCount,
					timed_requests: sumPrefillStage('per_stage_req_latency_seconds_count'),
					deferred_output_tokens: sumMetric('generation_tokens_total') ?? defaultCount,
					evicted_tokens: sumMetric('evicted_tokens_total') ?? defaultCount,
					...countHttpResponses(getSeries('http_responses_total'), 'endpoint', 'status_code'),
					ttft: getHistogram('time_to_first_token_seconds'),
					token_gap: getHistogram('inter_token_latency_seconds'),
				},
			};
		},
	},
	advice: {
		...openai.advice,
		enableCache: 'Start SGLang without --disable-radix-cache; behind a router, use its cache_aware policy.',
		reportCache: 'Start SGLang with --enable-cache-report.',
		enableMetrics: 'Start SGLang with --enable-metrics.',
		growPool: `try ${quantizedCacheOption}, a higher --mem-fraction-static or --enable-hierarchical-cache`,
		growDeviceCache: `try ${quantizedCacheOption} or a higher --mem-fraction-static`,
		growSlots: 'raise --max-running-requests',
		shortenStalls: 'add --enable-mixed-chunk with a lower --chunked-prefill-size, such as 512',
		speedPrefill: 'try a higher --chunked-prefill-size, FP8 weights or more GPUs (--tp-size)',
		speedDecode: `try speculative decoding (--speculative-algorithm), ${quantizedCacheOption}, smaller weights or more GPUs`,
		growWindow: 'Raise --context-length',
		keepTogether:
			'Keep each conversation on one SGLang worker or data-parallel rank: use sglang-router with --policy cache_aware, and --dp-aware for ranks.',
		forceOutput: 'Something between here and SGLang drops ignore_eos.',
		reasoningParser: 'Start SGLang with the --reasoning-parser for this model.',
		toolParser: 'Start SGLang with the --tool-call-parser for this model.',
		template: 'Check --chat-template, --reasoning-parser, the quantisation and --kv-cache-dtype.',
	},
};

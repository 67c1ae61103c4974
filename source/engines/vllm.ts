import {getSizeByPath, getStringByPath} from '../base/json.ts';
import type {Advice} from '../schema/server.ts';
import type {ServerMetrics} from '../schema/telemetry.ts';
import {type Engine, type EngineInfo, withDriftHint} from './engine.ts';
import type {MetricView} from './metric-view.ts';
import {getListedContextLength} from './model-list.ts';
import {openai} from './openai.ts';
import {countFinishReasons, countHttpResponses} from './request-outcomes.ts';
import {omitNullCounters, readSpeculationCounters, sumCachedTokensByTier} from './serving-counters.ts';

type Labels = Record<string, string | undefined>;

/** From this `gpu_memory_utilization` up, a higher value gains little and risks running out of memory. */
const maxRaisableUtilization = 0.95;

const quantizedCacheOption = withDriftHint('--kv-cache-dtype fp8');

const formatOptions = (options: string[]) =>
	`try ${new Intl.ListFormat('en-GB', {type: 'disjunction'}).format(options)}`;

function findMemoryOption(labels: Labels): string | null {
	if (getSizeByPath(labels, 'kv_cache_memory_bytes')) return 'a higher --kv-cache-memory-bytes';
	const utilization = labels.gpu_memory_utilization;
	// An unset value means 1.0 with the extensible KV cache, and 0.92 without it.
	if (utilization === 'None') {
		return labels.enable_extensible_kv_cache === 'True' ? null : `--gpu-memory-utilization ${maxRaisableUtilization}`;
	}
	return Number(utilization) >= maxRaisableUtilization ? null : 'a higher --gpu-memory-utilization';
}

function listDeviceOptions(labels: Labels): string[] {
	const isQuantized = !['auto', 'float16', 'bfloat16'].includes(labels.cache_dtype ?? 'auto');
	const options = [isQuantized ? null : quantizedCacheOption, findMemoryOption(labels)].filter(
		option => option !== null,
	);
	return options.length === 2 ? options : [...options, 'smaller weights', 'more GPUs (--tensor-parallel-size)'];
}

/** How to enlarge the KV cache, given the settings in the labels of `cache_config_info`. */
function buildCacheAdvice(metrics: MetricView): Partial<Advice> {
	const labels: Labels | undefined = metrics.getSeries('cache_config_info')[0]?.labels;
	if (!labels) return {};
	if (getSizeByPath(labels, 'num_gpu_blocks_override'))
		return {growPool: 'raise --num-gpu-blocks-override, or leave it out'};
	const deviceOptions = listDeviceOptions(labels);
	const deviceAdvice = formatOptions(deviceOptions);
	if (Number(labels.kv_offloading_size) > 0) {
		return {
			growPool: formatOptions([...deviceOptions, 'a higher --kv-offloading-size']),
			growDeviceCache: deviceAdvice,
		};
	}
	// --kv-offloading-size would replace a connector that is in use.
	const hasConnector = Boolean(metrics.sumMetric('external_prefix_cache_queries_total'));
	const predatesOffloading = 'swap_space' in labels && !('kv_offloading_size' in labels);
	if (hasConnector || predatesOffloading) return {growPool: deviceAdvice};
	return {growPool: formatOptions([...deviceOptions, '--kv-offloading-size GIB'])};
}

function extractCacheInfo(metrics: MetricView): EngineInfo {
	const engines = metrics.getSeries('cache_config_info');
	const labels = engines[0]?.labels;
	const block_size = getSizeByPath(labels, 'block_size');
	const blockCount = getSizeByPath(labels, 'num_gpu_blocks');
	const tokensPerEngine = getSizeByPath(labels, 'kv_cache_size_tokens');
	const prefixCachingLabel = getStringByPath(labels, 'enable_prefix_caching');
	const cacheInfo = {
		block_size,
		prefix_caching: prefixCachingLabel === null ? null : /^true$/i.test(prefixCachingLabel),
	};
	// The token count is per data-parallel engine; the block count is already the total, repeated by every engine.
	if (tokensPerEngine)
		return {...cacheInfo, pool_tokens: tokensPerEngine * engines.length, pool_source: 'kv_cache_size_tokens'};
	if (!blockCount || !block_size) return cacheInfo;
	return {...cacheInfo, pool_tokens: blockCount * block_size, pool_source: 'num_gpu_blocks × block_size'};
}

function readCacheTierCounters({getSeries}: MetricView): Partial<ServerMetrics> {
	const byTier = getSeries('prompt_tokens_cached_by_source_total');
	if (byTier.length > 0) {
		const sources = {gpu: 'device', host: 'host', disk: 'disk', remote: 'p2p', external: 'external_unspecified'};
		return sumCachedTokensByTier(byTier, 'source', sources);
	}
	// Older releases distinguish only the local cache from a KV connector.
	const bySource = getSeries('prompt_tokens_by_source_total');
	if (bySource.length === 0) return {};
	return sumCachedTokensByTier(bySource, 'source', {gpu: 'local_cache_hit', external: 'external_kv_transfer'});
}

export const vllm: Engine = {
	...openai,
	forceOutput: {...openai.forceOutput, messages: maxTokens => ({min_tokens: maxTokens})},
	id: 'vllm',
	name: 'vLLM',
	ports: [8000],
	matchesServer: ({entry}) => ['vllm', 'vllm-frontend-rs'].includes(getStringByPath(entry, 'owned_by') ?? ''),
	async fetchServerInfo(listing) {
		const {http, entry, model} = listing;
		const modelPath = getStringByPath(entry, 'root');
		return {
			version: getStringByPath((await http.get(`${http.address.root}/version`)).json, 'version'),
			window: getListedContextLength(listing),
			model_detail: modelPath === model ? null : modelPath,
		};
	},
	metrics: {
		path: '/metrics',
		prefix: 'vllm:',
		extractServerInfo: extractCacheInfo,
		deriveAdvice: buildCacheAdvice,
		extractSample(metrics) {
			const {sumMetric, getMean, getHistogram} = metrics;
			const localHits = sumMetric('prefix_cache_hits_total', 'gpu_prefix_cache_hits_total');
			// Newer releases count each request's cached tokens once, regardless of the number of lookups.
			const cachedTokens = sumMetric('prompt_tokens_cached_total');
			const externalHits = sumMetric('external_prefix_cache_hits_total');
			return {
				running: sumMetric('num_requests_running'),
				waiting: sumMetric('num_requests_waiting'),
				kv_usage: getMean('kv_cache_usage_perc', 'gpu_cache_usage_perc'),
				prompt_tokens_total: sumMetric('prompt_tokens_total'),
				queried_tokens_total:
					cachedTokens === null ? sumMetric('prefix_cache_queries_total', 'gpu_prefix_cache_queries_total') : null,
				// A KV connector is queried only for tokens that missed the local cache, so the two counts are disjoint.
				hit_tokens_total: cachedTokens ?? (localHits === null ? null : localHits + (externalHits ?? 0)),
				output_tokens_total: sumMetric('generation_tokens_total'),
				preemptions_total: sumMetric('num_preemptions_total'),
				ttft_s_total: sumMetric('time_to_first_token_seconds_sum'),
				ttft_count_total: sumMetric('time_to_first_token_seconds_count'),
				decode_s_total: sumMetric('inter_token_latency_seconds_sum', 'time_per_output_token_seconds_sum'),
				// The histogram's `_count` counts decode steps, and a speculative step yields several tokens.
				decode_tokens_total: countDecodedTokens(sumMetric),
				external_tokens_total: externalHits,
				transfer_bytes_total: sumMetric('nixl_bytes_transferred_sum'),
				failed_transfers_total: sumMetric('nixl_num_failed_transfers_total'),
				...readCacheTierCounters(metrics),
				...omitNullCounters({load_s_total: sumMetric('kv_offload_load_time_total')}),
				...readSpeculationCounters(metrics),
				detail: {
					queue_s: sumMetric('request_queue_time_seconds_sum'),
					prefill_s: sumMetric('request_prefill_time_seconds_sum'),
					decode_s: sumMetric('request_decode_time_seconds_sum'),
					timed_requests: sumMetric('request_prefill_time_seconds_count'),
					...countHttpResponses(metrics.getHttpSeries(), 'handler', 'status'),
					...countFinishReasons(metrics.getSeries('request_success_total')),
					ttft: getHistogram('time_to_first_token_seconds'),
					token_gap: getHistogram('inter_token_latency_seconds', 'time_per_output_token_seconds'),
				},
			};
		},
	},
	advice: {
		...openai.advice,
		enableCache: 'Start vLLM with --enable-prefix-caching; behind a router, keep each conversation on one replica.',
		reportCache: 'Start vLLM with --enable-prompt-tokens-details.',
		enableMetrics: 'Start vLLM without --disable-log-stats, or give its address with --metrics-url.',
		growPool: `try ${quantizedCacheOption}, more GPUs (--tensor-parallel-size) or --kv-offloading-size GIB`,
		growSlots: 'raise --max-num-seqs or --max-num-batched-tokens',
		shortenStalls: 'set --long-prefill-token-threshold, such as to 512, or lower --max-num-batched-tokens',
		speedPrefill: 'try a higher --max-num-batched-tokens, FP8 weights or more GPUs (--tensor-parallel-size)',
		speedDecode: `try speculative decoding (--speculative-config), ${quantizedCacheOption}, smaller weights or more GPUs`,
		growWindow: 'Raise --max-model-len',
		keepTogether:
			'Keep each conversation on one vLLM engine: give the router a cache-aware or sticky policy, and with --data-parallel-size send the header X-data-parallel-rank.',
		forceOutput: 'Something between here and vLLM drops ignore_eos.',
		reasoningParser: 'Start vLLM with the --reasoning-parser for this model.',
		toolParser: 'Start vLLM with --enable-auto-tool-choice and the --tool-call-parser for this model.',
		connectKv:
			"Start both instances with --kv-transfer-config and the same connector, the producer at --url. Across machines, set VLLM_NIXL_SIDE_CHANNEL_HOST on the first. The second one's log should say more.",
		proveKv:
			'Let turnscope read /metrics on the second instance. On older releases, start it with --enable-prompt-tokens-details.',
		template: 'Check --chat-template, --reasoning-parser, the quantisation and --kv-cache-dtype.',
	},
};

function countDecodedTokens(sum: MetricView['sumMetric']): number | null {
	const steps = sum('inter_token_latency_seconds_count', 'time_per_output_token_seconds_count');
	return steps === null ? null : steps + (sum('spec_decode_num_accepted_tokens_total') ?? 0);
}

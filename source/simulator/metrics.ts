import type {SimulatedEngine} from './engine.ts';
import type {LatencyHistogram} from './latencies.ts';
import type {SimulatorSettings} from './settings.ts';

type MetricLabels = Record<string, string | number>;

function buildCacheLabels({
	claimed_pool_tokens,
	pool_tokens,
	block_size,
	prefix_caching,
}: SimulatorSettings): MetricLabels {
	const blockCount = Math.floor((claimed_pool_tokens ?? pool_tokens) / block_size);
	return {
		block_size,
		cache_dtype: 'auto',
		enable_prefix_caching: prefix_caching ? 'True' : 'False',
		kv_cache_size_tokens: blockCount * block_size || 'None',
		num_gpu_blocks: blockCount || 'None',
		sliding_window: 'None',
	};
}

/** Formats the metrics in Prometheus text format, with vLLM's metric names. */
export function formatMetrics({settings, counters, latencies, scheduler, httpResponseCounts}: SimulatedEngine): string {
	const commonLabels = `engine="0",model_name=${JSON.stringify(settings.model)}`;
	const formatSeries = (name: string, value: number, labels: MetricLabels = {}) => {
		let text = commonLabels;
		for (const key in labels) text += `,${key}=${JSON.stringify(String(labels[key]))}`;
		return `vllm:${name}{${text}} ${value}\n`;
	};
	const formatTypeLine = (name: string, kind: string) => `# TYPE vllm:${name} ${kind}\n`;
	const formatGauge = (name: string, value: number, labels?: MetricLabels) =>
		formatTypeLine(name, 'gauge') + formatSeries(name, value, labels);
	const formatCounter = (name: string, value: number) => formatTypeLine(name, 'counter') + formatSeries(name, value);
	const formatLabeledCounter = (name: string, label: string, values: Record<string, number>) => [
		formatTypeLine(name, 'counter'),
		...Object.entries(values).map(([key, value]) => formatSeries(name, value, {[label]: key})),
	];
	const formatHistogram = (name: string, count: number, sum: number, buckets: [number, number][] = []) => [
		formatTypeLine(name, 'histogram'),
		...buckets.map(([le, cumulativeCount]) => formatSeries(`${name}_bucket`, cumulativeCount, {le})),
		formatSeries(`${name}_bucket`, count, {le: '+Inf'}),
		formatSeries(`${name}_count`, count),
		formatSeries(`${name}_sum`, sum),
	];
	const formatLatencyHistogram = (name: string, latencyHistogram: LatencyHistogram) =>
		formatHistogram(name, latencyHistogram.count, latencyHistogram.sum_s, latencyHistogram.getCumulativeBuckets());

	const {nixl, promptComputed, promptCached, promptTransferred} = counters;
	const connectorMetrics = [
		formatCounter('external_prefix_cache_queries_total', counters.externalQueries),
		formatCounter('external_prefix_cache_hits_total', counters.externalHits),
		formatHistogram('nixl_bytes_transferred', nixl.transfers, nixl.bytes),
		formatHistogram('nixl_xfer_time_seconds', nixl.transfers, nixl.seconds),
		formatCounter('nixl_num_failed_transfers_total', nixl.failed),
		formatCounter('nixl_num_kv_expired_reqs_total', nixl.expired),
	];
	return [
		formatGauge('num_requests_running', scheduler.running.length),
		formatGauge('num_requests_waiting', scheduler.waiting.length),
		formatGauge('kv_cache_usage_perc', scheduler.pool.usage),
		formatCounter('prefix_cache_queries_total', counters.prefixQueries),
		formatCounter('prefix_cache_hits_total', counters.prefixHits),
		formatCounter('num_preemptions_total', counters.preemptions),
		formatCounter('prompt_tokens_total', promptComputed + promptCached + promptTransferred),
		formatLabeledCounter('prompt_tokens_by_source_total', 'source', {
			local_compute: promptComputed,
			local_cache_hit: promptCached,
			external_kv_transfer: promptTransferred,
		}),
		formatCounter('generation_tokens_total', counters.generated),
		formatLabeledCounter('request_success_total', 'finished_reason', counters.finished),
		formatLatencyHistogram('time_to_first_token_seconds', latencies.firstToken),
		formatLatencyHistogram('inter_token_latency_seconds', latencies.tokenGap),
		formatLatencyHistogram('request_queue_time_seconds', latencies.queue),
		formatLatencyHistogram('request_prefill_time_seconds', latencies.prefill),
		formatLatencyHistogram('request_decode_time_seconds', latencies.decode),
		formatGauge('cache_config_info', 1, buildCacheLabels(settings)),
		[...httpResponseCounts].map(([labels, count]) => `http_requests_total{${labels}} ${count}\n`),
		settings.kv_connector ? connectorMetrics : [],
	]
		.flat(2)
		.join('');
}

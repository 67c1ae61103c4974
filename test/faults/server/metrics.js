import {modelName} from './plan.js';
import {blockTokens} from './prefix-cache.js';

const poolTokens = 4_000_000;

const requestBounds_s = [0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 60];
const histogramBounds = {
	time_to_first_token_seconds: [0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40],
	inter_token_latency_seconds: [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 10, 20],
	e2e_request_latency_seconds: requestBounds_s,
	request_queue_time_seconds: requestBounds_s,
	request_prefill_time_seconds: requestBounds_s,
	request_decode_time_seconds: requestBounds_s,
};
const counterNames = [
	'prompt_tokens_total',
	'generation_tokens_total',
	'prefix_cache_queries_total',
	'prefix_cache_hits_total',
	'num_preemptions_total',
];

const formatSeries = (name, value, labels = '') =>
	`vllm:${name}{engine="0",${labels}model_name="${modelName}"} ${value}`;

/** Creates the metrics of one vLLM process that started at the Unix time `startTime_s`. */
export function createMetrics(startTime_s) {
	const counters = Object.fromEntries(counterNames.map(name => [name, 0]));
	const finishCounts = {stop: 0, length: 0, abort: 0, error: 0};
	const httpCounts = new Map();
	const histograms = Object.fromEntries(
		Object.entries(histogramBounds).map(([name, bounds]) => [
			name,
			{bounds, counts: bounds.map(() => 0), count: 0, sum: 0},
		]),
	);
	return {
		counters,
		finishCounts,
		observeValue(name, value) {
			const histogram = histograms[name];
			histogram.count++;
			histogram.sum += value;
			for (const [index, bound] of histogram.bounds.entries()) if (value <= bound) histogram.counts[index]++;
		},
		/** As in vLLM, statuses are grouped by class, and a series exists only after its first response. */
		countResponse(path, status) {
			const series = `http_requests_total{handler="${path}",method="POST",status="${Math.floor(status / 100)}xx"}`;
			httpCounts.set(series, (httpCounts.get(series) ?? 0) + 1);
		},
		formatPage: ({running, waiting, heldTokens}) =>
			[
				`process_start_time_seconds ${startTime_s}`,
				formatSeries(
					'cache_config_info',
					1,
					`block_size="${blockTokens}",enable_prefix_caching="True",num_gpu_blocks="${poolTokens / blockTokens}",`,
				),
				formatSeries('num_requests_running', running),
				formatSeries('num_requests_waiting', waiting),
				formatSeries('kv_cache_usage_perc', heldTokens / poolTokens),
				...Object.entries(counters).map(([name, value]) => formatSeries(name, value)),
				...Object.entries(finishCounts).map(([reason, count]) =>
					formatSeries('request_success_total', count, `finished_reason="${reason}",`),
				),
				...Object.entries(histograms).flatMap(([name, {bounds, counts, count, sum}]) => [
					...bounds.map((bound, index) => formatSeries(`${name}_bucket`, counts[index], `le="${bound}",`)),
					formatSeries(`${name}_bucket`, count, 'le="+Inf",'),
					formatSeries(`${name}_count`, count),
					formatSeries(`${name}_sum`, sum),
				]),
				...[...httpCounts].map(([series, count]) => `${series} ${count}`),
				'',
			].join('\n'),
	};
}

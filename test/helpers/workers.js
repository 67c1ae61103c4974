import {startTestServer} from './loop.js';

/**
 * Builds the /metrics page of a vLLM worker that has served `requests` requests of 1,000 prompt tokens, half of them
 * cached.
 */
export const buildMetricsPage = ({requests, start, pool = 4096, model = 'mock'}) =>
	[
		...(start ? [`process_start_time_seconds ${start}`] : []),
		`vllm:cache_config_info{block_size="16",kv_cache_size_tokens="${pool}",enable_prefix_caching="True"} 1`,
		...Object.entries({
			num_requests_running: 0,
			prompt_tokens_total: requests * 1000,
			prefix_cache_queries_total: requests * 1000,
			prefix_cache_hits_total: requests * 500,
			generation_tokens_total: requests * 10,
			time_to_first_token_seconds_sum: requests / 10,
			time_to_first_token_seconds_count: requests,
		}).map(([name, value]) => `vllm:${name}{model_name="${model}"} ${value}`),
	].join('\n');

/** Starts a server that identifies as vLLM and handles each scrape with `handleScrape(call, index)`. */
export async function startServerWithMetrics(handleScrape, settings = {}) {
	const scrapes = {count: 0};
	const routes = {'/metrics': call => handleScrape(call, scrapes.count++), ...settings.routes};
	return Object.assign(await startTestServer({entry: {owned_by: 'vllm'}, ...settings, routes}), {scrapes});
}

import {type PrometheusMetrics, parsePrometheus} from '../api/prometheus.ts';
import {getStringByPath} from '../base/json.ts';
import type {Engine, ModelListing, RouterWorker} from './engine.ts';
import {getListedContextLength} from './model-list.ts';
import {sglangRouter} from './routers.ts';

async function fetchRouterMetrics({http}: ModelListing): Promise<PrometheusMetrics> {
	const {text} = await http.get(`${http.address.root}/metrics`);
	return parsePrometheus(text, name => name.startsWith('sgl_router_'));
}

async function listWorkers(listing: ModelListing): Promise<RouterWorker[]> {
	const metrics = await fetchRouterMetrics(listing);
	// A prefill and a decode worker each count the same request, so they are not replicas.
	if (metrics.get('sgl_router_workers')?.some(({labels, value}) => labels.mode !== 'plain' && value > 0)) return [];
	return (metrics.get('sgl_router_worker_health') ?? []).map(({labels, value}) => ({
		url: labels.worker_url ?? '',
		model: listing.model,
		isDown: value === 0,
	}));
}

/** SGLang's second router. It has no `/workers` endpoint, and serves its own metrics on the port of the API. */
export const sglRouter: Engine = {
	...sglangRouter,
	name: 'sgl-router',
	// The engine lists a context length and the router does not, which spares the engine a scrape.
	matchesServer: async listing =>
		getStringByPath(listing.entry, 'owned_by') === 'sglang' &&
		getListedContextLength(listing) === null &&
		(await fetchRouterMetrics(listing)).size > 0,
	listWorkers,
	advice: {
		...sglangRouter.advice,
		enableMetrics: "sgl-router does not pass on its workers' metrics: give --metrics-url once for each worker.",
		keepTogether:
			'Start sgl-router with --policy cache_aware, or with --policy sticky and a --routing-key-header that names the session.',
		spreadLoad: "Check sgl-router's --policy, and whether the busiest worker is slower than the others.",
	},
};

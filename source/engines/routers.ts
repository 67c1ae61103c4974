import {getArrayByPath, getByPath, getStringByPath} from '../base/json.ts';
import type {Advice} from '../schema/server.ts';
import type {Engine, ModelListing, RouterWorker} from './engine.ts';
import {openai} from './openai.ts';
import {sglang} from './sglang.ts';
import {vllm} from './vllm.ts';

const fetchWorkerList = async ({http}: ModelListing) => (await http.get(`${http.address.root}/workers`)).json;

const hasWorkerList = async (listing: ModelListing) =>
	Array.isArray(getByPath(await fetchWorkerList(listing), 'workers'));

async function listRouterWorkers(listing: ModelListing): Promise<RouterWorker[]> {
	const {model} = listing;
	const entries = getArrayByPath(await fetchWorkerList(listing), 'workers').filter(entry =>
		[model, 'unknown', null].includes(getStringByPath(entry, 'model_id')),
	);
	// A prefill and a decode worker each count the same request, so they are not replicas.
	if (entries.some(entry => (getStringByPath(entry, 'worker_type') ?? 'regular') !== 'regular')) return [];
	return entries.map(entry => ({
		// Each data-parallel rank is listed, as URL@RANK.
		url: getStringByPath(entry, 'url')?.replace(/@\d+$/, '') ?? '',
		model,
		isDown: getByPath(entry, 'is_healthy') === false,
	}));
}

/** sglang-router returns either its own model list or a worker's. */
export const sglangRouter: Engine = {
	...openai,
	id: 'sglang-router',
	name: 'sglang-router',
	matchesServer: listing =>
		['local', 'sglang'].includes(getStringByPath(listing.entry, 'owned_by') ?? '') && hasWorkerList(listing),
	listWorkers: listRouterWorkers,
	tokenizePath: sglang.tokenizePath,
	metrics: sglang.metrics,
	advice: {
		...sglang.advice,
		enableMetrics: "sglang-router does not pass on its workers' metrics: give --metrics-url once for each worker.",
		growWindow: "Raise the workers' --context-length, or their KV cache where that is the smaller",
		keepTogether:
			'Start sglang-router with --policy cache_aware. Add --cache-threshold 0.8, or a system prompt that all agents share draws them to one worker.',
		spreadLoad:
			'With --policy cache_aware, a system prompt that all agents share draws them to one worker: raise --cache-threshold, such as to 0.8, and lower --balance-abs-threshold.',
	},
};

/** vllm-router forwards every request to a worker, so only its /workers endpoint distinguishes it from vLLM. */
export const vllmRouter: Engine = {
	...vllm,
	name: 'vllm-router + vLLM',
	ports: [],
	matchesServer: async listing => (await vllm.matchesServer(listing)) && hasWorkerList(listing),
	listWorkers: listRouterWorkers,
	advice: {
		...vllm.advice,
		keepTogether:
			'Start vllm-router with --policy consistent_hash, and have each client send an x-session-id header, as OpenCode does. Without such a header, use --policy cache_aware (0.1.17 or later) with --cache-threshold 0.8.',
		spreadLoad:
			'With --policy consistent_hash, each session needs an x-session-id of its own, and a few sessions can fall unevenly. Also see whether the busiest worker is the slowest.',
	},
};

/**
 * Lists the model's deployments. A deployment at a hosted provider has no URL; the list would then be incomplete, so it
 * is returned empty.
 */
async function listDeployments({http, model}: ModelListing): Promise<RouterWorker[]> {
	const workers = getArrayByPath((await http.get(`${http.address.root}/model/info`)).json, 'data')
		.filter(entry => getStringByPath(entry, 'model_name') === model)
		.map(entry => ({
			url: getStringByPath(entry, 'litellm_params.api_base') ?? '',
			// The format is PROVIDER/NAME.
			model: getStringByPath(entry, 'litellm_params.model')?.replace(/^[^/]*\//, '') ?? model,
			isDown: false,
		}));
	return workers.every(({url}) => url) ? workers : [];
}

/** A gateway that lists every model with `owned_by: "openai"`. */
export const liteLlm: Engine = {
	...openai,
	id: 'litellm',
	name: 'LiteLLM',
	matchesServer: async ({http, entry}) =>
		getStringByPath(entry, 'owned_by') === 'openai' &&
		(await http.get(`${http.address.root}/health/liveliness`)).text.includes("I'm alive!"),
	listWorkers: listDeployments,
	advice: {
		...openai.advice,
		liftRateLimit: "Raise LiteLLM's rpm, tpm or max_parallel_requests, for this key or for the model's deployments.",
		keepTogether:
			"Add session_affinity to optional_pre_call_checks in LiteLLM's router_settings. It needs a session header, which Claude Code, Codex and OpenCode send, so measure it with --as and one of those.",
		spreadLoad: "Check the deployments' weight and order in LiteLLM, and its routing_strategy.",
	},
};

/** Returns the upstream engine's advice, with the router's own advice for the settings that the router controls. */
export function mergeRouterAdvice(router: Engine, upstreamAdvice: Advice): Advice {
	if (!router.listWorkers) return upstreamAdvice;
	const {keepTogether, spreadLoad, liftRateLimit, stopForcing} = router.advice;
	return {...upstreamAdvice, keepTogether, spreadLoad, liftRateLimit, stopForcing};
}

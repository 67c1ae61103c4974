import {isLoopback} from '../api/http/address.ts';
import {getArrayByPath, getByPath, getSizeByPath, getStringByPath} from '../base/json.ts';
import type {Platform} from '../base/platform.ts';
import type {Advice} from '../schema/server.ts';
import type {DetectedEngine, Engine, ModelListing} from './engine.ts';
import {formatModelDetail} from './engine.ts';
import {openai} from './openai.ts';
import {isOlderRelease, ollamaReleases} from './version.ts';

/** Before `ollamaReleases.parallelForAllFamilies`, Ollama gives these architectures one slot, whatever OLLAMA_NUM_PARALLEL says. */
const singleSlotFamilies = new Set([
	'lfm2',
	'lfm2moe',
	'mllama',
	'nemotron_h',
	'nemotron_h_moe',
	'nemotron_h_omni',
	'qwen35',
	'qwen35moe',
	'qwen3next',
	'qwen3vl',
	'qwen3vlmoe',
]);

async function fetchModelEntry(path: string, {http, model}: ModelListing): Promise<unknown> {
	const entries = getArrayByPath((await http.get(http.address.root + path)).json, 'models');
	return entries.find(entry => getStringByPath(entry, 'model') === model || getStringByPath(entry, 'name') === model);
}

/** On macOS and Windows, Ollama typically runs as a desktop app, which does not inherit shell variables. */
export function getDesktopAppAdvice(platform: Platform): Partial<Advice> {
	if (platform !== 'darwin' && platform !== 'win32') return {};
	const setEnvCommand = platform === 'darwin' ? 'launchctl setenv' : 'setx';
	const growSlots = `raise OLLAMA_NUM_PARALLEL (for the app, \`${setEnvCommand} OLLAMA_NUM_PARALLEL N\`, then quit and reopen it)`;
	const growWindow = "Raise Context length in the Ollama app's Settings, or OLLAMA_CONTEXT_LENGTH for `ollama serve`";
	return {growPool: growSlots, growSlots, growWindow};
}

function readCpuShare(loadedEntry: unknown): {cpu_share?: number} {
	const totalBytes = getSizeByPath(loadedEntry, 'size');
	const gpuBytes = getByPath(loadedEntry, 'size_vram');
	return totalBytes && typeof gpuBytes === 'number' ? {cpu_share: Math.max(0, 1 - gpuBytes / totalBytes)} : {};
}

const fetchVersion = async ({http}: ModelListing) =>
	getStringByPath((await http.get(`${http.address.root}/api/version`)).json, 'version');

async function specializeForServer(listing: ModelListing): Promise<DetectedEngine> {
	const entry = (await fetchModelEntry('/api/ps', listing)) ?? (await fetchModelEntry('/api/tags', listing));
	const version = await fetchVersion(listing);
	const family = getStringByPath(entry, 'details.family') ?? '';
	const hasSingleSlot =
		singleSlotFamilies.has(family) && isOlderRelease(version, ollamaReleases.parallelForAllFamilies);
	// Models in safetensors format run on MLX.
	const usesLlamaServer =
		!isOlderRelease(version, ollamaReleases.llamaServerRunner) &&
		getStringByPath(entry, 'details.format') !== 'safetensors';

	const advice = {
		...ollama.advice,
		...(isLoopback(listing.http.address.origin) && getDesktopAppAdvice(process.platform)),
	};
	if (isOlderRelease(version, ollamaReleases.metrics))
		advice.enableMetrics = 'Update Ollama: 0.41 and later have metrics.';
	if (hasSingleSlot) {
		advice.growSlots = `update Ollama to ${ollamaReleases.parallelForAllFamilies} or later (before it, every ${family} model has one slot) and ${advice.growSlots}`;
		advice.growPool = advice.growSlots;
	}
	if (usesLlamaServer) {
		// llama-server inherits Ollama's environment.
		advice.growPool = `raise LLAMA_ARG_CACHE_RAM (in MiB, 8192 by default) in Ollama's environment, or ${advice.growPool}`;
		advice.enableCache =
			"See that LLAMA_ARG_CACHE_RAM is not 0 in Ollama's environment, and that the model stays loaded.";
	}
	const fetchServerInfo: Engine['fetchServerInfo'] = async currentListing => ({
		...(await ollama.fetchServerInfo(currentListing)),
		...(hasSingleSlot && {slots: 1}),
	});
	return {engine: {...ollama, advice, fetchServerInfo}, listing};
}

export const ollama: Engine = {
	id: 'ollama',
	name: 'Ollama',
	ports: [11434],
	matchesServer: async ({http}) => (await http.get(`${http.address.root}/`)).text.startsWith('Ollama is running'),
	specializeForServer,
	async fetchServerInfo(listing) {
		// /api/ps lists only loaded models, so the context length is known only after the first request.
		const loadedEntry = await fetchModelEntry('/api/ps', listing);
		return {
			version: await fetchVersion(listing),
			window: getSizeByPath(loadedEntry, 'context_length'),
			...readCpuShare(loadedEntry),
			model_detail: formatModelDetail([
				getStringByPath(loadedEntry, 'details.quantization_level'),
				getStringByPath(loadedEntry, 'digest')?.slice(0, 12) ?? null,
			]),
		};
	},
	fields: {
		// Ollama has no ignore_eos. It also aborts a response when one token keeps repeating, which a frequency penalty
		// prevents.
		forced: {frequency_penalty: 0.5},
		streamed: {stream_options: {include_usage: true}},
		thinking: isEnabled => (isEnabled ? {} : {reasoning_effort: 'none'}),
	},
	tokenizePath: null,
	// These have no model label, so they cover every loaded model.
	metrics: {
		path: '/metrics',
		prefix: 'ollama_',
		extractSample: ({sumMetric, getHistogram}) => ({
			running: sumMetric('requests_running'),
			waiting: sumMetric('requests_waiting'),
			prompt_tokens_total: sumMetric('prompt_tokens_total'),
			hit_tokens_total: sumMetric('cached_tokens_total'),
			output_tokens_total: sumMetric('completion_tokens_total'),
			ttft_s_total: sumMetric('time_to_first_token_seconds_sum'),
			ttft_count_total: sumMetric('time_to_first_token_seconds_count'),
			// Each observation is one request's mean time per token, so this is no histogram of inter-token latency.
			decode_s_total: sumMetric('time_per_output_token_seconds_sum'),
			decode_tokens_total: sumMetric('time_per_output_token_seconds_count'),
			detail: {
				ttft: getHistogram('time_to_first_token_seconds'),
				deferred_output_tokens: sumMetric('completion_tokens_total'),
			},
		}),
	},
	advice: {
		...openai.advice,
		enableCache: 'See that nothing else is using the model, and that it stays loaded.',
		reportCache: 'Update Ollama: releases after 0.33.2 report cached tokens.',
		growPool: 'raise OLLAMA_NUM_PARALLEL',
		growSlots: 'raise OLLAMA_NUM_PARALLEL',
		shortenStalls: 'lower num_batch in the Modelfile, such as to 128',
		speedPrefill: 'try a higher num_batch in the Modelfile, and see that `ollama ps` shows 100% GPU',
		speedDecode: 'try a smaller quantisation, and see that `ollama ps` shows 100% GPU',
		growWindow: 'Raise OLLAMA_CONTEXT_LENGTH',
		keepTogether:
			'Keep each conversation on one Ollama server: make the load balancer sticky, by a session header or by client.',
		forceOutput: 'Ollama cannot force an output length.',
		stopForcing: '',
		reasoningParser: 'Use a model for which `ollama show` lists the thinking capability.',
		toolParser: 'Use a model for which `ollama show` lists the tools capability.',
		template: "Check the Modelfile's TEMPLATE, the quantisation and OLLAMA_KV_CACHE_TYPE.",
	},
};

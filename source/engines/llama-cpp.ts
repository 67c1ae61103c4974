import type {HttpClient} from '../api/http/http.ts';
import {formatCount} from '../base/format.ts';
import {getArrayByPath, getByPath, getSizeByPath, getStringByPath} from '../base/json.ts';
import type {DetectedEngine, Engine, EngineInfo, ModelListing} from './engine.ts';
import {formatModelDetail, withAdvice, withDriftHint} from './engine.ts';
import {skipIfUnloaded} from './http-middleware.ts';
import {isLoadedOnDemand, isUnloadedEntry} from './model-list.ts';
import {notLoadedAdvice, openai} from './openai.ts';
import {readSpeculationCounters} from './serving-counters.ts';

/** Without --parallel, llama-server has this many slots sharing one KV cache. */
const defaultSlotCount = 4;

/** In router mode, llama-server starts one server per model and lists its state and command line. */
const isRouted = isLoadedOnDemand;

const isUnloaded = ({entry}: ModelListing) => isUnloadedEntry(entry);

/**
 * Slots that share one KV cache (--kv-unified) and slots that split it give identical responses on every endpoint. So
 * with several slots, only the command line determines the capacity.
 */
function inferKvCacheCapacity(
	slots: number | null,
	contextLength: number | null,
	{entry, command}: ModelListing,
): EngineInfo {
	if (!slots || !contextLength) return {};
	const splitCapacity = {pool_tokens: slots * contextLength, pool_source: 'total_slots × n_ctx'};
	if (slots === 1) return splitCapacity;
	const args = (isRouted(entry) ? getArrayByPath(entry, 'status.args') : (command ?? [])).map(String);
	const sizeFlagIndex = args.findLastIndex(argument => argument === '-c' || argument === '--ctx-size');
	const contextSize = sizeFlagIndex === -1 ? null : getSizeByPath(args, String(sizeFlagIndex + 1));
	// --ctx-size is rounded up to whole blocks, and no slot exceeds the model's trained context length.
	if (contextSize)
		return contextSize < splitCapacity.pool_tokens
			? {pool_tokens: Math.max(contextSize, contextLength), pool_source: '--ctx-size'}
			: splitCapacity;
	const mayBeUnified =
		slots === defaultSlotCount || args.some(argument => argument === '-kvu' || argument.startsWith('--kv-unified'));
	if (isRouted(entry) && !mayBeUnified) return splitCapacity;
	return {pool_source: `llama.cpp does not say whether its ${slots} slots share one KV cache`};
}

/** The router requires a `model` query parameter and loads that model unless `autoload=false`. */
function createRouterHttp({http, entry, model}: ModelListing): HttpClient {
	const paths = ['/props', '/slots', '/metrics'].map(path => http.address.root + path);
	const query = `?model=${encodeURIComponent(getStringByPath(entry, 'id') ?? model)}&autoload=false`;
	return {...http, get: (path, options) => http.get(paths.includes(path) ? path + query : path, options)};
}

/** With --sleep-idle-seconds, a request to /metrics or /slots reloads the model. A request to /props does not. */
async function createSleepAwareHttp(http: HttpClient): Promise<{http: HttpClient; isAsleep: boolean}> {
	const {root} = http.address;
	const isSleeping = async () => getByPath((await http.get(`${root}/props`)).json, 'is_sleeping') === true;
	let isAsleep = await isSleeping();

	// Once the server is awake, the periodic scrapes keep it awake.
	async function isAwake(): Promise<boolean> {
		if (isAsleep) isAsleep = await isSleeping();
		return !isAsleep;
	}

	return {
		http: skipIfUnloaded(http, path => path === `${root}/metrics` || path === `${root}/slots`, isAwake),
		isAsleep,
	};
}

async function specializeForServer(listing: ModelListing): Promise<DetectedEngine> {
	const routedHttp = isRouted(listing.entry) ? createRouterHttp(listing) : listing.http;
	if (listing.mayLoadModel) return {engine: llamaCpp, listing: {...listing, http: routedHttp}};
	const {http, isAsleep} = await createSleepAwareHttp(routedHttp);
	const isModelUnavailable = isAsleep || isUnloaded(listing);
	return {
		engine: isModelUnavailable ? withAdvice(llamaCpp, {enableMetrics: notLoadedAdvice}) : llamaCpp,
		listing: {...listing, http},
	};
}

export const llamaCpp: Engine = {
	...openai,
	id: 'llama.cpp',
	name: 'llama.cpp',
	ports: [8080, 9931],
	matchesServer: ({headers, entry}) =>
		headers.server === 'llama.cpp' || getStringByPath(entry, 'owned_by') === 'llamacpp',
	needsLoading: isUnloaded,
	specializeForServer,
	async fetchServerInfo(listing) {
		const {http, entry} = listing;
		const props = (await http.get(`${http.address.root}/props`)).json;
		const contextLength =
			getSizeByPath(props, 'default_generation_settings.n_ctx') ?? getSizeByPath(entry, 'meta.n_ctx');
		const slots = getSizeByPath(props, 'total_slots');
		const bytes = getSizeByPath(entry, 'meta.size');
		return {
			version: getStringByPath(props, 'build_info'),
			model_detail: formatModelDetail([
				getStringByPath(props, 'model_path')?.split(/[/\\]/).at(-1) ?? null,
				bytes !== null && `${formatCount(bytes / 1e6)} MB`,
			]),
			window: contextLength,
			slots,
			block_size: 1,
			...inferKvCacheCapacity(slots, contextLength, listing),
		};
	},
	fields: {...openai.fields, streamed: {stream_options: {include_usage: true}, timings_per_token: true}},
	closesAfterStream: true,
	metrics: {
		path: '/metrics',
		prefix: 'llamacpp:',
		extractSample(metrics) {
			const {sumMetric} = metrics;
			// prompt_tokens_total excludes cached tokens, and older builds do not count cached tokens at all.
			const computedTokens = sumMetric('prompt_tokens_total');
			const cachedTokens = sumMetric('prompt_tokens_cached_total');
			return {
				running: sumMetric('requests_processing'),
				waiting: sumMetric('requests_deferred'),
				prompt_tokens_total: computedTokens === null || cachedTokens === null ? null : computedTokens + cachedTokens,
				hit_tokens_total: cachedTokens,
				output_tokens_total: sumMetric('tokens_predicted_total'),
				preemptions_total: sumMetric('kv_preemptions_total'),
				decode_s_total: sumMetric('tokens_predicted_seconds_total'),
				decode_tokens_total: sumMetric('tokens_predicted_total'),
				...readSpeculationCounters(metrics),
				detail: {
					prefill_s: sumMetric('prompt_seconds_total'),
					decode_s: sumMetric('tokens_predicted_seconds_total'),
					engine_steps: sumMetric('n_decode_total'),
					deferred_output_tokens: sumMetric('tokens_predicted_total'),
				},
			};
		},
	},
	async readLoad(http) {
		const slots = getArrayByPath((await http.get(`${http.address.root}/slots`)).json);
		return slots.length === 0
			? null
			: {running: slots.filter(slot => getByPath(slot, 'is_processing') === true).length};
	},
	advice: {
		...openai.advice,
		enableCache: 'Start llama-server without --no-cache-prompt; a sliding-window model may need --swa-full.',
		reportCache: 'Update llama.cpp: newer builds report cached tokens.',
		enableMetrics: 'Start llama-server with --metrics.',
		growPool: 'raise --cache-ram, or --ctx-size together with --parallel',
		growDeviceCache: `raise --ctx-size, with ${withDriftHint('--cache-type-k q8_0 and --cache-type-v q8_0')} if memory is short`,
		growSlots: 'raise --parallel together with --ctx-size',
		shortenStalls: 'lower --batch-size, such as to 256',
		speedPrefill: 'try a higher --ubatch-size and --batch-size, with every layer on the GPU (--gpu-layers all)',
		speedDecode:
			'try speculative decoding (--spec-type) or a smaller quantisation, with every layer on the GPU (--gpu-layers all)',
		growWindow: 'Raise --ctx-size, which --parallel divides among the slots unless --kv-unified is set',
		keepTogether:
			'Keep each conversation on one llama-server: make the load balancer sticky, by a session header or by client.',
		forceOutput: 'Something between here and llama.cpp drops ignore_eos.',
		reasoningParser: 'Start llama-server with --jinja and --reasoning-format deepseek.',
		toolParser: 'Start llama-server with --jinja, and a --chat-template-file that supports tools.',
		template: 'Check --chat-template-file, the quantisation and --cache-type-k.',
	},
};

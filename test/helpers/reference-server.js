import {createHash} from 'node:crypto';
import {startTestServer} from './loop.js';
import {createToolModelHandler} from './tool-model.js';
import {getTestClock} from './virtual-clock.js';

const blockTokens = 16;
const charactersPerToken = 4;

/** Settings of a healthy server. Any combination of keys can be overridden. */
export const referenceDefaults = {
	window: 65_536,
	pool: 200_000,
	/** KV cache capacity reported by /metrics, as a multiple of the actual capacity. */
	reportedCapacityFactor: 1,
	slots: 64,
	prefill_tok_s: 10_000,
	token_s: 0.02,
	/**
	 * `works`, `off`, `lies` (cached tokens are reported but recomputed) or `checkpoints` (cached tokens round down to
	 * multiples of 8,192).
	 */
	cache: 'works',
	/** Where cached tokens are reported: `usage`, `metrics` or `nowhere`. */
	reporting: 'usage',
	/** Number of separate caches behind one address, selected round-robin or, with `random`, randomly. */
	replicas: 1,
	/** A request with no concurrent request goes to the first replica, as with least-connections routing. */
	leastBusy: false,
	/** Every Nth turn has 5 s added to its TTFT (`lateEvery`), or stalls for 2 s mid-stream (`stallEvery`). */
	lateEvery: 0,
	stallEvery: 0,
	/** Extra latency of the first long prompt, as from kernel compilation. */
	firstLong_s: 0,
	/** A gateway serves a repeated request immediately from its response cache. */
	replays: false,
	/** Concurrent requests that together exceed the KV cache capacity fail, as on llama.cpp. */
	failsWhenFull: false,
	/** Number of requests that a gateway accepts before it returns 429. */
	quota: Number.POSITIVE_INFINITY,
	/** Response time of /metrics. */
	scrape_s: 0,
	/** Each duration is increased by up to this fraction, as on a loaded machine. */
	noise: 0,
	random: null,
};

const renderContent = content => (Array.isArray(content) ? content.map(part => part.text).join('') : (content ?? ''));

const renderTools = (tools = []) =>
	tools.map(tool => `${tool.function?.name}: ${tool.function?.description}\n`).join('');

const renderPrompt = ({messages, tools}) =>
	`${renderTools(tools)}${messages.map(({role, content}) => `<${role}>\n${renderContent(content)}\n`).join('')}<assistant>\n`;

function hashBlocks(text) {
	const blockCharacters = blockTokens * charactersPerToken;
	const hash = createHash('md5');
	return Array.from({length: Math.floor(text.length / blockCharacters)}, (_, index) =>
		hash
			.update(text.slice(index * blockCharacters, (index + 1) * blockCharacters))
			.copy()
			.digest('latin1'),
	);
}

/** Returns the cached token count and inserts the prompt into `cache`. A prompt's last blocks are evicted first. */
function lookupAndCache(cache, text, capacityTokens) {
	const blocks = hashBlocks(text);
	const firstMissIndex = blocks.findIndex(block => !cache.has(block));
	for (const block of blocks.toReversed()) {
		cache.delete(block);
		cache.add(block);
	}
	for (const block of cache) {
		if (cache.size * blockTokens <= capacityTokens) break;
		cache.delete(block);
	}
	return (firstMissIndex < 0 ? blocks.length - 1 : firstMissIndex) * blockTokens;
}

/** Starts a server with known ground truth on the test clock. It shares no code with the simulator. */
export function startReferenceServer(overrides = {}) {
	const clock = getTestClock();
	const config = {...referenceDefaults, ...overrides};
	const caches = Array.from({length: config.replicas}, () => new Set());
	const counters = {requests: 0, turns: 0, prompt: 0, hits: 0, running: 0, held: 0};
	const queue = [];
	const responseCache = new Map();
	let prefillAvailableAt_s = 0;
	let hasCompiled = false;
	const applyNoise = seconds => seconds * (1 + config.noise * (config.random?.() ?? 0));
	const sleepSeconds = seconds => new Promise(resolve => clock.scheduleTimeout(seconds, resolve));

	function computeCachedTokens(call) {
		const routingIndex =
			config.replicas > 1 && config.random ? Math.floor(config.random() * config.replicas) : counters.requests;
		const replica = config.leastBusy && counters.running === 1 ? 0 : routingIndex % config.replicas;
		const cachedTokens = lookupAndCache(caches[replica], renderPrompt(call.body), config.pool);
		if (config.cache === 'off') return 0;
		return config.cache === 'checkpoints' ? cachedTokens - (cachedTokens % 8192) : Math.max(0, cachedTokens);
	}

	async function simulatePrefill(call, cachedTokens, turn) {
		const prefillTime_s = (call.promptTokens - (config.cache === 'lies' ? 0 : cachedTokens)) / config.prefill_tok_s;
		prefillAvailableAt_s = Math.max(prefillAvailableAt_s, clock.now()) + applyNoise(prefillTime_s);
		const needsCompilation = call.promptTokens > 2000 && !hasCompiled;
		hasCompiled ||= needsCompilation;
		const extra_s = (needsCompilation ? config.firstLong_s : 0) + (turn % config.lateEvery === 0 ? 5 : 0);
		await sleepSeconds(prefillAvailableAt_s - clock.now() + applyNoise(0.01) + extra_s);
	}

	async function simulateDecode(call, turn, token_s) {
		if (!call.body.ignore_eos && call.maxTokens > 4) return createToolModelHandler()(call);
		if (!call.body.stream) return call.stream();
		for (let sentTokens = 0; sentTokens < call.maxTokens && !call.response.destroyed; sentTokens++) {
			if (sentTokens > 0 && token_s > 0)
				await sleepSeconds(applyNoise(token_s) + (sentTokens === 4 && turn % config.stallEvery === 0 ? 2 : 0));
			call.token();
		}
		call.finish();
	}

	async function handleCompletion(call) {
		call.promptTokens = Math.ceil(renderPrompt(call.body).length / charactersPerToken);
		const requiredTokens = call.promptTokens + call.maxTokens;
		const sendError = (status, message) => call.json(status, {error: {message}});
		if (requiredTokens > config.window)
			return sendError(400, `This model's maximum context length is ${config.window} tokens.`);
		if (++counters.requests > config.quota) return sendError(429, 'Rate limit exceeded');
		const key = config.replays && JSON.stringify(call.body);
		if (responseCache.has(key)) {
			call.cachedTokens = responseCache.get(key);
			return simulateDecode(call, Number.NaN, 0);
		}
		if (config.failsWhenFull && counters.held + requiredTokens > config.pool)
			return sendError(500, 'Context size has been exceeded.');

		while (counters.running >= config.slots) await new Promise(resolve => queue.push(resolve));
		counters.running++;
		counters.held += requiredTokens;
		const turn = call.body.ignore_eos && call.maxTokens > 4 ? ++counters.turns : Number.NaN;
		const cachedTokens = computeCachedTokens(call);
		counters.prompt += call.promptTokens;
		counters.hits += cachedTokens;
		if (config.reporting === 'usage') call.cachedTokens = cachedTokens;
		if (key) responseCache.set(key, call.cachedTokens);
		await simulatePrefill(call, cachedTokens, turn);
		await simulateDecode(call, turn, config.token_s);
		counters.running--;
		counters.held -= requiredTokens;
		queue.shift()?.();
	}

	async function handleMetrics(call) {
		if (config.scrape_s > 0) await sleepSeconds(config.scrape_s);
		const blocks = Math.floor((config.pool * config.reportedCapacityFactor) / blockTokens);
		const lines = [
			`vllm:prompt_tokens_total ${counters.prompt}`,
			`vllm:prefix_cache_queries_total ${counters.prompt}`,
			`vllm:prefix_cache_hits_total ${counters.hits}`,
			`vllm:num_requests_running ${counters.running}`,
			`vllm:num_requests_waiting ${queue.length}`,
			`vllm:cache_config_info{block_size="${blockTokens}",num_gpu_blocks="${blocks}"} 1`,
		];
		call.text(200, `${lines.join('\n')}\n`);
	}

	return startTestServer({
		charactersPerToken,
		tokenize: true,
		entry: {max_model_len: config.window},
		chat: handleCompletion,
		reply: handleCompletion,
		routes: config.reporting === 'nowhere' ? {} : {'/metrics': handleMetrics},
	});
}

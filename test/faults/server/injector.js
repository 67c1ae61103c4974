import {once} from 'node:events';
import {createServer} from 'node:http';
import {text as readText} from 'node:stream/consumers';
import {onTestFinished} from 'vitest';
import {getTestClock} from '../../helpers/virtual-clock.js';
import {faults} from '../faults.js';
import {createRandom} from '../random.js';
import {scopes, times} from '../triggers.js';
import {executePlan, sendJson} from './execute.js';
import {createMetrics} from './metrics.js';
import {buildHealthyPlan, modelName} from './plan.js';
import {createPrefixCache} from './prefix-cache.js';
import {countTokens, parseConversation, renderPrompt, tokenizeText} from './prompt.js';
import {apiPaths} from './wire.js';

const contextLength = 131_072;
/** A shorter cached prefix, such as a chat template's header, does not count as a cache hit. */
const minCacheHitTokens = 256;
const minUptime_s = 40;

const injectedMessages = {400: 'Bad request', 429: 'Rate limit exceeded', 500: 'Internal server error'};

/** Returns the error that a healthy server responds with, or null for a valid request. */
function validateRequest(body, {sentTokens, maxTokens}) {
	if (body.model !== modelName) return {status: 404, message: `The model \`${body.model}\` does not exist.`};
	if (sentTokens + (Number.isFinite(maxTokens) ? maxTokens : 1) <= contextLength) return null;
	return {status: 400, message: `This model's maximum context length is ${contextLength} tokens.`};
}

/**
 * Creates a router that keeps each conversation on one of two replicas, which share the cache. It assigns them in order
 * of arrival, because prompts contain random nonces and a hash would not be reproducible.
 */
function createRouter(firstReplica) {
	const replicas = new Map();
	return ({messages}) =>
		replicas.getOrInsert(messages.find(({role}) => role === 'user')?.text, (firstReplica + replicas.size) % 2);
}

/**
 * Starts a server that imitates vLLM and injects the fault of `combination`. `startLog` returns a new log, with one
 * entry per inference request. An entry's `outcome` is null while in flight, then `completed`, `invalid` (a healthy
 * server rejects it too), `rejected`, `disconnected`, `hung` or `cancelled` (by the client).
 */
export async function startInjector(combination) {
	const clock = getTestClock();
	const random = createRandom(combination.seed, 'jitter');
	const variant = faults[combination.fault].variants[combination.variant];
	const cache = createPrefixCache();
	let metrics = createMetrics(clock.toUnixTime(0));
	let upSince_s = Number.NEGATIVE_INFINITY;
	let log;
	let onset_s;
	let selectReplica;

	const listInFlight = () => log.requests.filter(entry => !entry.outcome);

	function restartProcess(outage_s) {
		upSince_s = clock.now() + outage_s;
		log.restarts.push({start_s: clock.now(), outage_s});
		for (const entry of listInFlight()) entry.outcome = 'disconnected';
		cache.clearEntries();
		metrics = createMetrics(clock.toUnixTime(upSince_s));
		server.closeAllConnections();
	}

	function isTriggered(entry) {
		if (entry.index >= combination.onsetIndex) onset_s ??= entry.start_s;
		const progress = {index: entry.index, sinceOnset_s: entry.start_s - (onset_s ?? entry.start_s)};
		return (
			log.isFaulty &&
			times[combination.time].isActive(progress, combination) &&
			scopes[combination.scope].includes(entry, combination)
		);
	}

	function handleInference(api, body, response) {
		const conversation = parseConversation(body);
		const prompt = renderPrompt(conversation);
		const cacheableTokens = cache.countCachedTokens(prompt);
		const promptFacts = {sentTokens: countTokens(prompt), isCacheHit: cacheableTokens >= minCacheHitTokens};
		const plan = {...buildHealthyPlan(body, conversation), ...promptFacts};
		const entry = {
			...promptFacts,
			index: log.requests.length,
			start_s: clock.now(),
			api,
			path: apiPaths[api],
			replica: selectReplica(conversation),
			concurrency: listInFlight().length + 1,
			cacheableTokens,
			cachedTokens: 0,
			lostTokens: 0,
			receivedTokens: 0,
			effect: null,
			status: null,
			outcome: null,
		};
		log.requests.push(entry);

		function rejectRequest(outcome, {status, message}) {
			Object.assign(entry, {outcome, status});
			metrics.countResponse(entry.path, status);
			sendJson(response, status, {error: {message, code: status}});
		}

		if (clock.now() < upSince_s) {
			entry.outcome = 'disconnected';
			return response.destroy();
		}
		const error = validateRequest(body, plan);
		if (error) return rejectRequest('invalid', error);
		if (clock.now() > upSince_s + minUptime_s && isTriggered(entry) && variant.apply(plan))
			entry.effect = variant.effect;
		if (plan.outage_s) return restartProcess(plan.outage_s);
		if (plan.status !== 200)
			return rejectRequest('rejected', {status: plan.status, message: injectedMessages[plan.status]});
		entry.isInMetrics = plan.isInMetrics;
		return executePlan(
			{plan, entry, response, isStream: body.stream},
			{clock, cache, random, metrics: plan.isInMetrics ? metrics : createMetrics(0)},
		);
	}

	function formatMetricsPage() {
		const entries = listInFlight().filter(entry => entry.isInMetrics);
		const running = entries.filter(entry => !entry.isWaiting);
		const heldTokens = running.reduce((sum, entry) => sum + entry.sentTokens, 0);
		return metrics.formatPage({running: running.length, waiting: entries.length - running.length, heldTokens});
	}

	function buildTokenizeResponse(body) {
		const tokens = tokenizeText(body.prompt ?? renderPrompt(parseConversation(body)));
		return {count: tokens.length, max_model_len: contextLength, tokens};
	}

	const jsonRoutes = {
		'/v1/models': () => ({data: [{id: modelName, root: modelName, owned_by: 'vllm', max_model_len: contextLength}]}),
		'/version': () => ({version: '0.26.0'}),
		'/health': () => ({}),
		'/tokenize': buildTokenizeResponse,
	};

	const server = createServer({keepAliveTimeout: 0, noDelay: true}, async (request, response) => {
		// A read error means that the client or a restart closed the connection during the upload.
		const bodyText = await readText(request).catch(() => null);
		if (bodyText === null) return;
		const body = JSON.parse(bodyText || '{}');
		const [path] = request.url.split('?');
		const api = Object.keys(apiPaths).find(name => apiPaths[name] === path);
		if (api && request.method === 'POST') return handleInference(api, body, response);
		if (clock.now() < upSince_s) return response.destroy();
		if (path === '/metrics') return response.setHeader('content-type', 'text/plain').end(formatMetricsPage());
		return path in jsonRoutes
			? sendJson(response, 200, jsonRoutes[path](body))
			: sendJson(response, 404, {detail: 'Not Found'});
	});
	await once(server.listen(0, '127.0.0.1'), 'listening');
	onTestFinished(() => server.close().closeAllConnections());

	return {
		url: `http://127.0.0.1:${server.address().port}`,
		/** Starts a log with an empty cache. The fault is injected only if `isFaulty`. */
		startLog({isFaulty}) {
			cache.clearEntries();
			onset_s = undefined;
			selectReplica = createRouter(combination.period % 2);
			log = {isFaulty, requests: [], restarts: []};
			return log;
		},
	};
}

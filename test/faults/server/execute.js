import {clientTimeout_s} from '../clients.js';
import {charactersPerToken, countTokens, renderPrompt} from './prompt.js';
import {encoderFactories, encodeStream} from './wire.js';

const prefillTokensPerSecond = 8000;
const requestOverhead_s = 0.02;
const tokenInterval_s = 0.025;
/** Maximum relative deviation of a healthy request's durations. */
const jitter = 0.04;

export function sendJson(response, status, body) {
	response.writeHead(status, {'content-type': 'application/json', ...(status === 429 && {'retry-after': '1'})});
	response.end(JSON.stringify(body));
}

/** Executes an accepted request's `plan`, and records in the log `entry` what its client received. */
export async function executePlan({plan, entry, response, isStream}, {clock, cache, metrics, random}) {
	const prompt = renderPrompt(plan).slice(0, plan.maxPromptTokens * charactersPerToken);
	const promptTokens = countTokens(prompt);
	const cachedTokens = plan.usesCache ? cache.countCachedTokens(prompt) : 0;
	const usage = plan.mapUsage({prompt: promptTokens, cached: cachedTokens, output: plan.outputTokens});
	const text = plan.isForced ? plan.text.split(/(?= )/, plan.outputTokens).join('') : plan.text;
	const content = {...plan, id: `r${entry.index}`, text, usage};
	const encoder = encoderFactories[entry.api](content);
	const chunks = isStream ? encodeStream(encoder, content, plan.outputTokens) : [];
	const timeFactor = plan.slowdownFactor * random.drawBetween(1 - jitter, 1 + jitter);
	const prefill_s = (requestOverhead_s + (promptTokens - cachedTokens) / prefillTokensPerSecond) * timeFactor;
	const interval_s = tokenInterval_s * timeFactor;
	Object.assign(entry, {cachedTokens, lostTokens: Math.max(0, entry.cacheableTokens - cachedTokens), status: 200});

	function recordToken(index) {
		metrics.counters.generation_tokens_total++;
		if (index > 0) return metrics.observeValue('inter_token_latency_seconds', interval_s);
		metrics.counters.prompt_tokens_total += promptTokens;
		metrics.counters.prefix_cache_queries_total += promptTokens;
		metrics.counters.prefix_cache_hits_total += cachedTokens * plan.metricHitFactor;
		metrics.observeValue('time_to_first_token_seconds', prefill_s);
	}

	function finishRequest(outcome, finishReason) {
		if (entry.outcome) return;
		const duration_s = clock.now() - entry.start_s;
		const delay_s = duration_s * (1 - 1 / plan.slowdownFactor) + entry.lostTokens / prefillTokensPerSecond;
		Object.assign(entry, {outcome, duration_s, delay_s});
		metrics.finishCounts[finishReason]++;
		metrics.countResponse(entry.path, isStream || outcome !== 'disconnected' ? 200 : 500);
		metrics.observeValue('e2e_request_latency_seconds', duration_s);
		if (entry.receivedTokens === 0) return;
		metrics.observeValue('request_queue_time_seconds', 0);
		metrics.observeValue('request_prefill_time_seconds', prefill_s);
		metrics.observeValue('request_decode_time_seconds', duration_s - prefill_s);
	}

	// A slowed response that sends nothing until its client's timeout is a hang to that client.
	const hasTimedOut = () =>
		(!isStream || entry.receivedTokens === 0) && clock.now() - entry.start_s >= clientTimeout_s - 0.01;
	response.on('close', () => finishRequest(entry.isHanging || hasTimedOut() ? 'hung' : 'cancelled', 'abort'));
	if (isStream) response.writeHead(200, {'content-type': 'text/event-stream'}).flushHeaders();
	for (let index = 0; index < plan.outputTokens; index++) {
		entry.isHanging = index === plan.hangIndex;
		entry.isWaiting = entry.isHanging && index === 0;
		if (entry.isHanging) return;
		await new Promise(resolve => clock.scheduleTimeout(index === 0 ? prefill_s : interval_s, resolve));
		if (entry.outcome) return;
		if (index === plan.disconnectIndex) {
			finishRequest('disconnected', 'error');
			return response.destroy();
		}
		if (index === 0) cache.insertPrompt(prompt);
		recordToken(index);
		entry.receivedTokens++;
		if (chunks[index]) response.write(chunks[index]);
	}
	finishRequest('completed', plan.finishReason === 'length' ? 'length' : 'stop');
	if (isStream) response.end();
	else sendJson(response, 200, encoder.buildBody());
}

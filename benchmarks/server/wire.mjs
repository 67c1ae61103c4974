import {randomUUID} from 'node:crypto';
import {formatSseEvent, streamEnd} from './http.mjs';

export const model = 'bench/tiny';
export const contextLength = 262_144;

export const bytesPerToken = 4;
export const words = [
	' the',
	' function',
	' returns',
	' a',
	' list',
	' of',
	' open',
	' files',
	' and',
	' their',
	' sizes',
];

/** Only the byte length of `messages` is used: parsing a megabyte of JSON would delay all other streams. */
function readBody(body) {
	const start = body.indexOf('"messages"');
	if (start === -1) {
		const settings = JSON.parse(body);
		return {settings, promptTokens: Math.ceil((JSON.stringify(settings.prompt).length - 2) / bytesPerToken)};
	}
	const end = body.lastIndexOf('}]') + 2;
	const settings = JSON.parse(`${body.subarray(0, start)}"messages":null${body.subarray(end)}`);
	return {settings, promptTokens: Math.ceil((end - start) / bytesPerToken)};
}

const buildResponseMetadata = object => ({
	id: `chatcmpl-${randomUUID().replaceAll('-', '')}`,
	object,
	created: Math.floor(Date.now() / 1000),
	model,
});

const buildUsage = (prompt, completion) => ({
	prompt_tokens: prompt,
	total_tokens: prompt + completion,
	completion_tokens: completion,
});

const buildResponse = (promptTokens, tokens) => ({
	...buildResponseMetadata('chat.completion'),
	choices: [{index: 0, message: {role: 'assistant', content: words[0].repeat(tokens)}, finish_reason: 'length'}],
	usage: buildUsage(promptTokens, tokens),
});

/** Returns a function that maps a token index to all events that vLLM sends with that token. */
function createTokenFormatter(settings, promptTokens, tokens) {
	const chunkPrefix = JSON.stringify(buildResponseMetadata('chat.completion.chunk')).slice(0, -1);
	const {include_usage: includesUsage, continuous_usage_stats: hasContinuousUsage} = settings.stream_options ?? {};
	const formatUsage = count =>
		`,"usage":{"prompt_tokens":${promptTokens},"total_tokens":${promptTokens + count},"completion_tokens":${count}}`;
	const formatChunk = (choice, count) =>
		formatSseEvent(
			`${chunkPrefix},"choices":[{"index":0,${choice}}]${includesUsage && hasContinuousUsage ? formatUsage(count) : ''}}`,
		);

	return index => {
		const isLast = index === tokens - 1;
		const wordIndex = index % words.length;
		const finishReason = isLast ? '"length","stop_reason":null' : 'null';
		const tokenIds = settings.return_token_ids ? `[${wordIndex}]` : 'null';
		let text = formatChunk(
			`"delta":{"content":"${words[wordIndex]}"},"logprobs":null,"finish_reason":${finishReason},"token_ids":${tokenIds}`,
			index + 1,
		);
		if (index === 0)
			text = formatChunk('"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null', 0) + text;
		if (!isLast) return text;
		return (
			text +
			(includesUsage ? formatSseEvent(`${chunkPrefix},"choices":[]${formatUsage(tokens)}}`) : '') +
			formatSseEvent('[DONE]') +
			streamEnd
		);
	};
}

export const chatApi = {readBody, wholeReply: buildResponse, streamedReply: createTokenFormatter};

const labels = `engine="0",model_name="${model}"`;

/** Most of vLLM's /metrics response is histograms. These filler buckets give a client the same parsing load. */
const histograms = Array.from({length: 360}, (_, index) => {
	return `vllm:request_phase_${Math.floor(index / 20)}_seconds_bucket{${labels},le="${index % 20}.0"} 0.0\n`;
}).join('');

export const formatMetrics = ({running, promptTokens, outputTokens, finished}) =>
	Object.entries({
		num_requests_running: running,
		num_requests_waiting: 0,
		kv_cache_usage_perc: 0,
		num_preemptions_total: 0,
		prefix_cache_queries_total: promptTokens,
		prefix_cache_hits_total: 0,
		prompt_tokens_total: promptTokens,
		generation_tokens_total: outputTokens,
		request_success_total: finished,
	})
		.map(([name, value]) => `vllm:${name}{${labels}} ${value}.0\n`)
		.join('') + histograms;

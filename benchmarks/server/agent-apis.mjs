// Anthropic Messages and OpenAI Responses APIs, with the events that vLLM sends for a plain-text response.
import {randomUUID} from 'node:crypto';
import {formatSseEvent, streamEnd} from './http.mjs';
import {bytesPerToken, model, words} from './wire.mjs';

const formatTypedEvent = (type, fields) => formatSseEvent(JSON.stringify({type, ...fields}), type);

/**
 * Counts the entire body as the prompt. The key patterns cannot match inside a string value, where quotes are escaped.
 */
function readBody(body) {
	const text = body.toString('latin1');
	const maxTokens = /"max_(?:output_)?tokens": ?(\d+)/.exec(text)?.[1];
	const settings = {max_tokens: maxTokens && Number(maxTokens), stream: /"stream": ?true/.test(text)};
	return {settings, promptTokens: Math.ceil(body.length / bytesPerToken)};
}

/** Returns a function that maps a token index to all events sent with that token. */
const createStreamFormatter = (tokens, prologue, formatToken, formatEpilogue) => index =>
	(index === 0 ? prologue : '') + formatToken(index) + (index === tokens - 1 ? formatEpilogue() + streamEnd : '');

const getWord = index => words[index % words.length];
const generateText = tokens => Array.from({length: tokens}, (_, index) => getWord(index)).join('');

const buildMessage = (promptTokens, tokens) => ({
	id: `chatcmpl-${randomUUID().slice(-12)}`,
	type: 'message',
	role: 'assistant',
	content: tokens > 0 ? [{type: 'text', text: generateText(tokens)}] : [],
	model,
	stop_reason: tokens > 0 ? 'max_tokens' : null,
	usage: {input_tokens: promptTokens, output_tokens: tokens},
});

const textDeltas = words.map(text =>
	formatTypedEvent('content_block_delta', {delta: {type: 'text_delta', text}, index: 0}),
);

export const messagesApi = {
	readBody,
	wholeReply: buildMessage,
	streamedReply: (_settings, promptTokens, tokens) =>
		createStreamFormatter(
			tokens,
			formatTypedEvent('message_start', {message: buildMessage(promptTokens, 0)}) +
				formatTypedEvent('content_block_start', {content_block: {type: 'text', text: ''}, index: 0}),
			index => textDeltas[index % words.length],
			() =>
				formatTypedEvent('content_block_stop', {index: 0}) +
				formatTypedEvent('message_delta', {
					delta: {stop_reason: 'max_tokens'},
					usage: buildMessage(promptTokens, tokens).usage,
				}) +
				formatTypedEvent('message_stop'),
		),
};

const itemId = 'msg_87b47441fba2db11';

const buildOutputItem = tokens => ({
	id: itemId,
	type: 'message',
	role: 'assistant',
	status: tokens > 0 ? 'completed' : 'in_progress',
	content: tokens > 0 ? [{type: 'output_text', text: generateText(tokens), annotations: []}] : [],
});

/**
 * vLLM reports status `incomplete` for a response that reaches its token limit, which some tools count as a failure.
 */
const buildResponse = (promptTokens, tokens) => ({
	id: `resp_${randomUUID().slice(-12)}`,
	object: 'response',
	model,
	status: tokens > 0 ? 'completed' : 'in_progress',
	output: tokens > 0 ? [buildOutputItem(tokens)] : [],
	usage: tokens > 0 ? {input_tokens: promptTokens, output_tokens: tokens, total_tokens: promptTokens + tokens} : null,
});

const deltaType = 'response.output_text.delta';
const formatOutputDelta = index =>
	formatSseEvent(
		`{"content_index":0,"delta":"${getWord(index)}","item_id":"${itemId}","logprobs":[],"output_index":0,"sequence_number":${index + 2},"type":"${deltaType}"}`,
		deltaType,
	);

export const responsesApi = {
	readBody,
	wholeReply: buildResponse,
	streamedReply: (_settings, promptTokens, tokens) =>
		createStreamFormatter(
			tokens,
			formatTypedEvent('response.created', {response: buildResponse(promptTokens, 0)}) +
				formatTypedEvent('response.output_item.added', {item: buildOutputItem(0), output_index: 0}),
			formatOutputDelta,
			() =>
				formatTypedEvent('response.output_item.done', {item: buildOutputItem(tokens), output_index: 0}) +
				formatTypedEvent('response.completed', {response: buildResponse(promptTokens, tokens)}),
		),
};

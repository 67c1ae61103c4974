// Each encoder takes a response `{id, model, text, toolCalls, finishReason, usage}` and returns its wire formats.
import {buildLogprobs} from './logprobs.js';

const formatEvent = data => `data: ${JSON.stringify(data)}\n\n`;
const formatTypedEvent = (type, fields) => `event: ${type}\n${formatEvent({type, ...fields})}`;

function createChatEncoder({id, model, text, toolCalls, finishReason, usage, logprobContext}) {
	const logprobs = logprobContext ? buildLogprobs(text, model + logprobContext) : null;
	const wireUsage = {
		prompt_tokens: usage.prompt,
		completion_tokens: usage.output,
		total_tokens: usage.prompt + usage.output,
		prompt_tokens_details: {cached_tokens: usage.cached},
	};
	const calls = toolCalls.map((call, index) => ({index, id: `call_${id}_${index}`, type: 'function', function: call}));
	const formatChunk = (delta, finish_reason = null) =>
		formatEvent({id, model, object: 'chat.completion.chunk', choices: [{index: 0, delta, finish_reason}]});
	const message = {role: 'assistant', content: text, ...(calls.length > 0 && {tool_calls: calls})};
	return {
		buildBody: () => ({
			id,
			model,
			choices: [{index: 0, message, logprobs, finish_reason: finishReason}],
			usage: wireUsage,
		}),
		formatStart: () => formatChunk({role: 'assistant', content: ''}),
		formatText: content => formatChunk({content}),
		formatCallStart: index =>
			formatChunk({tool_calls: [{...calls[index], function: {name: toolCalls[index].name, arguments: ''}}]}),
		formatArguments: (index, fragment) => formatChunk({tool_calls: [{index, function: {arguments: fragment}}]}),
		formatCallEnd: () => '',
		formatEnd: () =>
			`${formatChunk({}, finishReason)}${formatEvent({id, model, choices: [], usage: wireUsage})}data: [DONE]\n\n`,
	};
}

function createMessagesEncoder({id, model, text, toolCalls, finishReason, usage}) {
	const wireUsage = {
		input_tokens: usage.prompt - usage.cached,
		cache_read_input_tokens: usage.cached,
		output_tokens: usage.output,
	};
	const stop_reason = {stop: 'end_turn', length: 'max_tokens', tool_calls: 'tool_use'}[finishReason];
	const message = {id, model, type: 'message', role: 'assistant', content: []};
	const buildCall = (index, input) => ({
		type: 'tool_use',
		id: `call_${id}_${index}`,
		name: toolCalls[index].name,
		input,
	});
	const formatBlockStart = (index, content_block) => formatTypedEvent('content_block_start', {index, content_block});
	const formatBlockEnd = index => formatTypedEvent('content_block_stop', {index});
	return {
		buildBody: () => ({
			...message,
			content: text
				? [{type: 'text', text}]
				: toolCalls.map((call, index) => buildCall(index, JSON.parse(call.arguments))),
			stop_reason,
			usage: wireUsage,
		}),
		formatStart: () =>
			formatTypedEvent('message_start', {message: {...message, usage: {...wireUsage, output_tokens: 0}}}) +
			(text && formatBlockStart(0, {type: 'text', text: ''})),
		formatText: fragment =>
			formatTypedEvent('content_block_delta', {index: 0, delta: {type: 'text_delta', text: fragment}}),
		formatCallStart: index => formatBlockStart(index, buildCall(index, {})),
		formatArguments: (index, partial_json) =>
			formatTypedEvent('content_block_delta', {index, delta: {type: 'input_json_delta', partial_json}}),
		formatCallEnd: formatBlockEnd,
		formatEnd: () =>
			(text && formatBlockEnd(0)) +
			formatTypedEvent('message_delta', {delta: {stop_reason}, usage: wireUsage}) +
			formatTypedEvent('message_stop'),
	};
}

function createResponsesEncoder({id, model, text, toolCalls, finishReason, usage}) {
	const message = {
		id: `msg_${id}`,
		type: 'message',
		role: 'assistant',
		status: 'completed',
		content: [{type: 'output_text', text}],
	};
	const calls = toolCalls.map((call, index) => ({
		id: `fc_${id}_${index}`,
		call_id: `call_${id}_${index}`,
		type: 'function_call',
		...call,
	}));
	const response = {
		id,
		model,
		object: 'response',
		...(finishReason === 'length'
			? {status: 'incomplete', incomplete_details: {reason: 'max_output_tokens'}}
			: {status: 'completed'}),
		output: text ? [message] : calls,
		usage: {
			input_tokens: usage.prompt,
			output_tokens: usage.output,
			input_tokens_details: {cached_tokens: usage.cached},
		},
	};
	const formatItem = (state, output_index, item) =>
		formatTypedEvent(`response.output_item.${state}`, {output_index, item});
	return {
		buildBody: () => response,
		formatStart: () =>
			formatTypedEvent('response.created', {response: {id, model, status: 'in_progress', output: []}}) +
			(text && formatItem('added', 0, {...message, content: []})),
		formatText: delta =>
			formatTypedEvent('response.output_text.delta', {output_index: 0, content_index: 0, item_id: message.id, delta}),
		formatCallStart: index => formatItem('added', index, {...calls[index], arguments: ''}),
		formatArguments: (index, delta) =>
			formatTypedEvent('response.function_call_arguments.delta', {
				output_index: index,
				item_id: calls[index].id,
				delta,
			}),
		formatCallEnd: index => formatItem('done', index, calls[index]),
		formatEnd: () => (text && formatItem('done', 0, message)) + formatTypedEvent('response.completed', {response}),
	};
}

export const encoderFactories = {
	chat: createChatEncoder,
	messages: createMessagesEncoder,
	responses: createResponsesEncoder,
};

export const apiPaths = {chat: '/v1/chat/completions', messages: '/v1/messages', responses: '/v1/responses'};

function splitText(text, fragmentCount) {
	const characters = [...text];
	const getOffset = index => Math.ceil((index * characters.length) / fragmentCount);
	return Array.from({length: fragmentCount}, (_, index) =>
		characters.slice(getOffset(index), getOffset(index + 1)).join(''),
	);
}

/** Returns the bytes of a streamed response as one string per output token. */
export function encodeStream(encoder, {text, toolCalls}, tokenCount) {
	const chunks = splitText(text, tokenCount).map(fragment => fragment && encoder.formatText(fragment));
	for (const [callIndex, call] of toolCalls.entries()) {
		const tokensPerCall = Math.floor(tokenCount / toolCalls.length);
		const firstIndex = callIndex * tokensPerCall;
		chunks[firstIndex] += encoder.formatCallStart(callIndex);
		for (const [index, fragment] of splitText(call.arguments, tokensPerCall).entries())
			if (fragment) chunks[firstIndex + index] += encoder.formatArguments(callIndex, fragment);
		chunks[firstIndex + tokensPerCall - 1] += encoder.formatCallEnd(callIndex);
	}
	chunks[0] = encoder.formatStart() + chunks[0];
	chunks[tokenCount - 1] += encoder.formatEnd();
	return chunks;
}

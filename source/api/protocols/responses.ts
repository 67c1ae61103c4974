/**
 * OpenAI Responses API. It lists an assistant's reasoning, text and tool calls as separate items, whereas a
 * `Conversation` stores them as parts of one message. Reasoning is sent back in the form that the server produced:
 * llama.cpp rejects an item with only `summary` or `encrypted_content`, vLLM rejects and SGLang drops one with only
 * `encrypted_content`, and Ollama reads only `encrypted_content`.
 */
import {coerceToString, getArrayByPath, isObject} from '../../base/json.ts';
import {chatProtocol} from './chat.ts';
import {
	getMessageParts,
	isRole,
	type JsonFields,
	type Message,
	type MessagePart,
	type MessageRole,
	type ToolDefinition,
	wrapExtraFields,
} from './conversation.ts';
import type {ParsedRequest, Protocol} from './protocol.ts';
import {ResponsesDecoder, readReasoning} from './responses-decoder.ts';
import {parseTokenCount} from './usage.ts';

const getTextPartType = (role: MessageRole) => (role === 'assistant' ? 'output_text' : 'input_text');

// Request serialization

function writeContent(content: string | MessagePart[], role: MessageRole): unknown {
	if (typeof content === 'string') return content;
	return content.flatMap(part => {
		if (part.type === 'text') return [{type: getTextPartType(role), text: part.text, ...part.extra}];
		return part.type === 'other' ? [part.value] : [];
	});
}

/** Returns the top-level item for `part`, or undefined if the part belongs inside a message. */
function writeItem(part: MessagePart): unknown {
	if (part.type === 'reasoning') {
		return {type: 'reasoning', summary: [], content: [{type: 'reasoning_text', text: part.text}], ...part.extra};
	}
	if (part.type === 'tool_call') {
		return {type: 'function_call', call_id: part.id, name: part.name, arguments: part.arguments, ...part.extra};
	}
	if (part.type === 'tool_result') {
		const output = writeContent(part.content, 'user');
		return {type: 'function_call_output', call_id: part.callId, output, ...part.extra};
	}
	return part.type === 'other' && part.isItem ? part.value : undefined;
}

function writeMessage({role, content, extra}: Message): unknown[] {
	// `type` is optional in the API, but llama.cpp rejects an assistant message without it.
	const buildMessageItem = (messageContent: string | MessagePart[]) => ({
		type: 'message',
		role,
		content: writeContent(messageContent, role),
		...extra,
	});
	if (typeof content === 'string' || content.length === 0) return [buildMessageItem(content)];
	const items: unknown[] = [];
	let pendingParts: MessagePart[] = [];
	for (const part of content) {
		const item = writeItem(part);
		if (item === undefined) {
			pendingParts.push(part);
			continue;
		}
		if (pendingParts.length > 0) items.push(buildMessageItem(pendingParts));
		pendingParts = [];
		items.push(item);
	}
	return pendingParts.length > 0 ? [...items, buildMessageItem(pendingParts)] : items;
}

/** `instructions` is a single string, so a multi-part system prompt stays in the list unless `outsideList` is set. */
function writeOutsideList(firstMessage: Message): JsonFields | null {
	const isOutsideByDefault = firstMessage.role === 'system' && typeof firstMessage.content === 'string';
	if (!(firstMessage.outsideList ?? isOutsideByDefault)) return null;
	const texts = getMessageParts(firstMessage).flatMap(part => (part.type === 'text' ? part.text : []));
	return {instructions: texts.join('')};
}

function writeTool(tool: ToolDefinition): unknown {
	if (tool.type === 'other') return tool.value;
	const {name, description, parameters, extra} = tool;
	return {type: 'function', name, description, parameters, ...extra};
}

// Request parsing

const textTypes: unknown[] = ['input_text', 'output_text', 'text'];

function readContent(content: unknown, role: MessageRole): string | MessagePart[] {
	if (typeof content === 'string') return content;
	return getArrayByPath(content).map((value): MessagePart => {
		if (!isObject(value)) return {type: 'other', value};
		const {type, text, ...extraFields} = value;
		if (!textTypes.includes(type) || typeof text !== 'string') return {type: 'other', value};
		return {
			type: 'text',
			text,
			...wrapExtraFields(type === getTextPartType(role) ? extraFields : {type, ...extraFields}),
		};
	});
}

function readItem(item: JsonFields): Message {
	const {type, ...fields} = item;
	if ((type ?? 'message') === 'message' && isRole(item.role)) {
		const {role: _role, content, ...extraFields} = fields;
		return {role: item.role, content: readContent(content, item.role), ...wrapExtraFields(extraFields)};
	}
	if (type === 'reasoning') return {role: 'assistant', content: [readReasoning(item)]};
	if (type === 'function_call' && typeof fields.arguments === 'string') {
		const {call_id, name, arguments: argumentsJson, ...extraFields} = fields;
		const call = {id: coerceToString(call_id), name: coerceToString(name), arguments: argumentsJson};
		return {role: 'assistant', content: [{type: 'tool_call', ...call, ...wrapExtraFields(extraFields)}]};
	}
	if (type === 'function_call_output') {
		const {call_id, output, ...extraFields} = fields;
		const result = {callId: coerceToString(call_id), content: readContent(output, 'user')};
		return {role: 'user', content: [{type: 'tool_result', ...result, ...wrapExtraFields(extraFields)}]};
	}
	const otherPart: MessagePart = {type: 'other', value: item, isItem: true};
	return {role: coerceToString(type).endsWith('_call') ? 'assistant' : 'user', content: [otherPart]};
}

/** Merges consecutive assistant items into one message, which holds at most one item of type `message`. */
function readInput(items: JsonFields[]): Message[] {
	const messages: Message[] = [];
	let lastHasText = false;
	for (const item of items) {
		const nextMessage = readItem(item);
		const lastMessage = messages.at(-1);
		const isText = item.role === 'assistant';
		const continuesMessage =
			lastMessage?.role === 'assistant' && nextMessage.role === 'assistant' && !(isText && lastHasText);
		if (continuesMessage && getMessageParts(lastMessage).length > 0 && getMessageParts(nextMessage).length > 0) {
			const parts = getMessageParts(lastMessage);
			for (const part of getMessageParts(nextMessage)) parts.push(part);
			messages[messages.length - 1] = {...lastMessage, ...nextMessage, content: parts};
			lastHasText ||= isText;
		} else {
			messages.push(nextMessage);
			lastHasText = isText;
		}
	}
	return messages;
}

function readTool(value: unknown): ToolDefinition {
	if (!isObject(value) || value.type !== 'function' || typeof value.name !== 'string') return {type: 'other', value};
	const {type: _type, name, description, parameters, ...extraFields} = value;
	return {
		type: 'function',
		name,
		...(typeof description === 'string' && {description}),
		...(parameters !== undefined && {parameters}),
		...wrapExtraFields(extraFields),
	};
}

/**
 * A request with `previous_response_id` contains only the new items; the server stores the rest of the conversation.
 */
function readRequest(body: unknown): ParsedRequest | null {
	if (!isObject(body)) return null;
	const {model, instructions, input, tools, max_output_tokens, stream, ...fields} = body;
	const items = typeof input === 'string' ? [{role: 'user', content: input}] : input;
	if (!Array.isArray(items) || !items.every(isObject)) return null;
	const messages = readInput(items);
	const firstMessage = messages[0];
	if (typeof instructions === 'string') messages.unshift({role: 'system', content: instructions});
	else if (firstMessage && writeOutsideList(firstMessage)) firstMessage.outsideList = false;
	return {
		conversation: {messages, ...(Array.isArray(tools) && {tools: tools.map(readTool)})},
		settings: {
			model: coerceToString(model),
			maxTokens: parseTokenCount(max_output_tokens),
			stream: stream === true,
			fields,
		},
	};
}

export const responsesProtocol: Protocol = {
	id: 'responses',
	name: 'Responses',
	path: '/responses',
	listField: 'input',
	writeMessage,
	writeOutsideList,
	writeTool,
	writeSettings: ({model, maxTokens, stream}) => ({
		model,
		...(maxTokens !== null && {max_output_tokens: maxTokens}),
		stream,
	}),
	dropOrder: {first: [], last: ['ignore_eos', 'temperature']},
	readRequest,
	createDecoder: sink => new ResponsesDecoder(sink),
	buildErrorBody: chatProtocol.buildErrorBody,
};

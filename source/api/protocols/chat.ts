/** OpenAI Chat Completions API. */
import {coerceToString, getArrayByPath, isObject} from '../../base/json.ts';
import {decodePlainToken} from './chat-token.ts';
import {
	isRole,
	type JsonFields,
	type Message,
	type MessagePart,
	type ToolDefinition,
	wrapCacheControl,
	wrapExtraFields,
} from './conversation.ts';
import {
	type CompletionDecoder,
	type CompletionSink,
	isErrorBody,
	type ParsedRequest,
	type Protocol,
} from './protocol.ts';
import {addUsage, mergeCount, parseTokenCount, type RawTokenCounts, type UnvalidatedJson} from './usage.ts';

// Request serialization

function writeContentPart(part: MessagePart): unknown[] {
	if (part.type === 'text') return [{type: 'text', text: part.text, cache_control: part.cacheControl, ...part.extra}];
	return part.type === 'other' ? [part.value] : [];
}

function writeAssistant(parts: MessagePart[], {textAsList, extra}: Message): JsonFields {
	const texts = parts.flatMap(part => (part.type === 'text' ? part.text : []));
	const joinedText = texts.length > 0 ? texts.join('') : null;
	const wireMessage: JsonFields = {
		role: 'assistant',
		content: textAsList ? parts.flatMap(writeContentPart) : joinedText,
	};
	const calls: JsonFields[] = [];
	for (const part of parts) {
		if (part.type === 'reasoning') {
			const field = part.field ?? 'reasoning_content';
			wireMessage[field] = coerceToString(wireMessage[field]) + part.text;
		} else if (part.type === 'tool_call') {
			calls.push({
				id: part.id,
				type: 'function',
				function: {name: part.name, arguments: part.arguments},
				...part.extra,
			});
		}
	}
	return {...wireMessage, ...(calls.length > 0 && {tool_calls: calls}), ...extra};
}

/** Each tool result becomes a separate message, placed before the rest of the user's content. */
function writeMessage(message: Message): unknown[] {
	const {role, content, extra} = message;
	if (typeof content === 'string') return [{role, content, ...extra}];
	if (role === 'assistant') return [writeAssistant(content, message)];
	const results = content
		.filter(part => part.type === 'tool_result')
		.map(result => ({
			role: 'tool',
			tool_call_id: result.callId,
			content: typeof result.content === 'string' ? result.content : result.content.flatMap(writeContentPart),
			...result.extra,
		}));
	const contentParts = content.flatMap(writeContentPart);
	return results.length > 0 && contentParts.length === 0
		? results
		: [...results, {role, content: contentParts, ...extra}];
}

function writeTool(tool: ToolDefinition): unknown {
	if (tool.type === 'other') return tool.value;
	const {name, description, parameters, extra, cacheControl} = tool;
	return {type: 'function', function: {name, description, parameters, ...extra}, cache_control: cacheControl};
}

// Request parsing

function readContentPart(value: unknown): MessagePart {
	if (!isObject(value)) return {type: 'other', value};
	const {type, text, cache_control, ...extraFields} = value;
	if (type !== 'text' || typeof text !== 'string') return {type: 'other', value};
	return {type: 'text', text, ...wrapCacheControl(cache_control), ...wrapExtraFields(extraFields)};
}

const readContent = (content: unknown): string | MessagePart[] =>
	typeof content === 'string' ? content : getArrayByPath(content).map(readContentPart);

function readToolCall(value: unknown): MessagePart {
	if (!isObject(value) || !isObject(value.function)) return {type: 'other', value};
	const {id, type: _type, function: _function, ...extraFields} = value;
	const {name, arguments: rawArguments = ''} = value.function;
	const text = typeof rawArguments === 'string' ? rawArguments : JSON.stringify(rawArguments);
	return {
		type: 'tool_call',
		id: coerceToString(id),
		name: coerceToString(name),
		arguments: text,
		...wrapExtraFields(extraFields),
	};
}

function readAssistant({content, reasoning, reasoning_content, tool_calls, ...extraFields}: JsonFields): Message {
	const parts: MessagePart[] = [];
	if (typeof reasoning_content === 'string') {
		parts.push({type: 'reasoning', text: reasoning_content, field: 'reasoning_content'});
	}
	if (typeof reasoning === 'string') parts.push({type: 'reasoning', text: reasoning, field: 'reasoning'});
	const calls = getArrayByPath(tool_calls).map(readToolCall);
	const messageContent = readContent(content);
	const isOnlyText = typeof messageContent === 'string' && parts.length === 0 && calls.length === 0;
	const contentParts: MessagePart[] =
		typeof messageContent === 'string' ? [{type: 'text', text: messageContent}] : messageContent;
	return {
		role: 'assistant',
		content: isOnlyText ? messageContent : [...parts, ...contentParts, ...calls],
		...(Array.isArray(content) && {textAsList: true}),
		...wrapExtraFields(extraFields),
	};
}

function readMessage(value: unknown): Message | null {
	if (!isObject(value)) return null;
	const {role, ...fields} = value;
	if (role === 'assistant') return readAssistant(fields);
	if (role === 'tool') {
		const {tool_call_id, content, ...extraFields} = fields;
		const callId = coerceToString(tool_call_id);
		return {
			role: 'user',
			content: [{type: 'tool_result', callId, content: readContent(content), ...wrapExtraFields(extraFields)}],
		};
	}
	const {content, ...extraFields} = fields;
	// A nonstandard role, such as `function`, is preserved in `extra` for serialization.
	if (!isRole(role)) return {role: 'user', content: readContent(content), extra: {...extraFields, role}};
	return {role, content: readContent(content), ...wrapExtraFields(extraFields)};
}

function readTool(value: unknown): ToolDefinition {
	if (!isObject(value) || value.type !== 'function' || !isObject(value.function)) return {type: 'other', value};
	const {name, description, parameters, ...extraFields} = value.function;
	return {
		type: 'function',
		name: coerceToString(name),
		...(typeof description === 'string' && {description}),
		...(parameters !== undefined && {parameters}),
		...wrapCacheControl(value.cache_control),
		...wrapExtraFields(extraFields),
	};
}

/** `max_completion_tokens` stays in `fields`, so that the request is re-serialized with that name. */
function readRequest(body: unknown): ParsedRequest | null {
	if (!isObject(body) || !Array.isArray(body.messages)) return null;
	const {model, messages: _messages, tools, max_tokens, stream, ...fields} = body;
	const messages = body.messages.map(readMessage);
	if (!messages.every(message => message !== null)) return null;
	const maxTokens = parseTokenCount(fields.max_completion_tokens) ?? parseTokenCount(max_tokens);
	return {
		conversation: {messages, ...(Array.isArray(tools) && {tools: tools.map(readTool)})},
		settings: {model: coerceToString(model), maxTokens, stream: stream === true, fields},
	};
}

// Response decoding

type ChatDelta = {
	content?: unknown;
	reasoning?: unknown;
	reasoning_content?: unknown;
	tool_calls?: {index?: unknown; id?: unknown; type?: unknown; function?: {name?: unknown; arguments?: unknown}}[];
};

/** A stream event or a non-streamed response. Unvalidated: any field may be missing. */
type ChatResponseEvent = {
	error?: unknown;
	type?: unknown;
	object?: unknown;
	choices?: {
		delta?: ChatDelta;
		message?: ChatDelta;
		text?: unknown;
		finish_reason?: unknown;
		usage?: UnvalidatedJson;
	}[];
	usage?: UnvalidatedJson;
	usageMetadata?: UnvalidatedJson;
	x_groq?: UnvalidatedJson;
	timings?: UnvalidatedJson;
	prompt_eval_count?: unknown;
	eval_count?: unknown;
};

/** llama.cpp's `prompt_n` counts only computed tokens. Older builds have no `cache_n`. */
function addTimings(counts: RawTokenCounts, timings: NonNullable<UnvalidatedJson>, hasUsage: boolean): number | null {
	const computedTokens = parseTokenCount(timings.prompt_n);
	const cachedTokens = parseTokenCount(timings.cache_n);
	const outputTokens = parseTokenCount(timings.predicted_n) || null;
	if (computedTokens !== null) counts.prompt = Math.max(counts.prompt ?? 0, computedTokens + (cachedTokens ?? 0));
	if (cachedTokens !== null) counts.cached = mergeCount(cachedTokens, counts.cached);
	else if (hasUsage && computedTokens && counts.prompt && counts.prompt > computedTokens) {
		counts.cached ??= counts.prompt - computedTokens;
	}
	const draft_tokens = parseTokenCount(timings.draft_n);
	if (draft_tokens) counts.drafted = {draft_tokens, accepted_tokens: parseTokenCount(timings.draft_n_accepted) ?? 0};
	if (outputTokens && !(hasUsage && counts.output)) counts.output = outputTokens;
	return outputTokens;
}

/**
 * Reads token counts from every field that servers use for them. Returns the cumulative output tokens at this event.
 */
function addCounts(counts: RawTokenCounts, event: ChatResponseEvent): number | null {
	if (event.eval_count !== undefined) {
		counts.prompt = mergeCount(parseTokenCount(event.prompt_eval_count), counts.prompt);
		counts.output = parseTokenCount(event.eval_count) || counts.output;
	}
	const vendorOutputTokens = addUsage(counts, event.x_groq?.usage ?? event.usageMetadata ?? event.choices?.[0]?.usage);
	const outputTokens = addUsage(counts, event.usage) ?? vendorOutputTokens;
	const timingsOutputTokens = event.timings ? addTimings(counts, event.timings, outputTokens !== null) : null;
	return outputTokens ?? timingsOutputTokens;
}

/**
 * A stream event has `delta` where a non-streamed response has `message` and a text completion has `text`; one decoder
 * handles all three.
 */
function createDecoder(sink: CompletionSink): CompletionDecoder {
	function decodeEvent(json: unknown): void {
		const event = json as ChatResponseEvent;
		if (isErrorBody(event)) sink.fail(event);
		const outputTokens = addCounts(sink.counts, event);
		if (outputTokens !== null) sink.recordOutputTokens(outputTokens);
		if (!event.choices) return;
		for (const choice of event.choices) {
			const delta = choice.delta ?? choice.message;
			if (delta?.reasoning) sink.addReasoning(coerceToString(delta.reasoning), 'reasoning');
			else if (delta?.reasoning_content)
				sink.addReasoning(coerceToString(delta.reasoning_content), 'reasoning_content');
			sink.addText(coerceToString(delta?.content ?? choice.text));
			if (delta?.tool_calls) {
				for (const call of delta.tool_calls) {
					sink.addToolCall(call.index, call.id, call.type, call.function?.name, call.function?.arguments);
				}
			}
			if (choice.finish_reason) sink.finish(String(choice.finish_reason));
		}
	}
	return {decodeEvent, decodeFullResponse: decodeEvent, tryDecodeRaw: data => decodePlainToken(data, sink)};
}

export const chatProtocol: Protocol = {
	id: 'chat',
	name: 'Chat Completions',
	path: '/chat/completions',
	listField: 'messages',
	writeMessage,
	writeTool,
	writeSettings: ({model, maxTokens, stream}) => ({model, ...(maxTokens !== null && {max_tokens: maxTokens}), stream}),
	renamedField: {
		name: 'max_tokens',
		newName: 'max_completion_tokens',
		errorPattern:
			/max_tokens.*(unsupported|not supported|deprecated|\buse\b).*max_completion_tokens|use\W+max_completion_tokens/i,
	},
	dropOrder: {first: ['stream_options.continuous_usage_stats'], last: ['ignore_eos', 'temperature', 'stream_options']},
	readRequest,
	createDecoder,
	buildErrorBody: (status, message) => ({
		error: {message, type: status < 500 ? 'invalid_request_error' : 'server_error', param: null, code: null},
	}),
};

/**
 * The text completions endpoint takes a `prompt` instead of a conversation. Its settings and responses match those of
 * chat.
 */
export const completionsPath = '/completions';

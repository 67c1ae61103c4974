/**
 * Anthropic Messages API. `message_start` does not count as the first token, because a server may send it before
 * prefill. Ollama's has only an estimate of the prompt tokens; the count is in `message_delta`.
 */
import {coerceToString, getArrayByPath, isObject, parseObject} from '../../base/json.ts';
import {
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
	type FinishReason,
	isErrorBody,
	type ParsedRequest,
	type Protocol,
} from './protocol.ts';
import {addUsage, parseTokenCount, type UnvalidatedJson} from './usage.ts';

// Request serialization

function writeBlock(part: MessagePart): unknown {
	if (part.type === 'other') return part.value;
	if (part.type === 'reasoning') return {type: 'thinking', thinking: part.text, signature: '', ...part.extra};
	const extraFields = {cache_control: part.cacheControl, ...part.extra};
	if (part.type === 'text') return {type: 'text', text: part.text, ...extraFields};
	if (part.type === 'tool_result') {
		return {type: 'tool_result', tool_use_id: part.callId, content: writeContent(part.content), ...extraFields};
	}
	// The API accepts arguments only as an object, so the arguments of a truncated tool call cannot be sent.
	return {type: 'tool_use', id: part.id, name: part.name, input: parseObject(part.arguments) ?? {}, ...extraFields};
}

const writeContent = (content: string | MessagePart[]): unknown =>
	typeof content === 'string' ? content : content.map(writeBlock);

/** The API has no developer role. */
const toMessagesRole = ({role}: Message) => (role === 'developer' ? 'system' : role);

function writeTool(tool: ToolDefinition): unknown {
	if (tool.type === 'other') return tool.value;
	const {name, description, parameters = {type: 'object'}, cacheControl, extra} = tool;
	return {name, description, input_schema: parameters, cache_control: cacheControl, ...extra};
}

// Request parsing

function readBlock(value: unknown): MessagePart {
	if (!isObject(value)) return {type: 'other', value};
	if (value.type === 'thinking') {
		const {type: _type, thinking, signature, ...extraFields} = value;
		return {
			type: 'reasoning',
			text: coerceToString(thinking),
			...wrapExtraFields(signature ? {signature, ...extraFields} : extraFields),
		};
	}
	const {type, cache_control, ...fields} = value;
	const cacheControlField = wrapCacheControl(cache_control);
	if (type === 'text' && typeof fields.text === 'string') {
		const {text, ...extraFields} = fields;
		return {type: 'text', text, ...cacheControlField, ...wrapExtraFields(extraFields)};
	}
	if (type === 'tool_use' && isObject(fields.input)) {
		const {id, name, input, ...extraFields} = fields;
		const call = {id: coerceToString(id), name: coerceToString(name), arguments: JSON.stringify(input)};
		return {type: 'tool_call', ...call, ...cacheControlField, ...wrapExtraFields(extraFields)};
	}
	if (type === 'tool_result') {
		const {tool_use_id, content, ...extraFields} = fields;
		const result = {callId: coerceToString(tool_use_id), content: readContent(content)};
		return {type: 'tool_result', ...result, ...cacheControlField, ...wrapExtraFields(extraFields)};
	}
	return {type: 'other', value};
}

const readContent = (content: unknown): string | MessagePart[] =>
	typeof content === 'string' ? content : getArrayByPath(content).map(readBlock);

function readMessage(value: unknown): Message | null {
	if (!isObject(value)) return null;
	const {role, content, ...extraFields} = value;
	if (role !== 'system' && role !== 'user' && role !== 'assistant') return null;
	return {role, content: readContent(content), ...wrapExtraFields(extraFields)};
}

/** Server-side tools, such as web search, have no `input_schema`. */
function readTool(value: unknown): ToolDefinition {
	if (!isObject(value) || value.input_schema === undefined) return {type: 'other', value};
	const {name, description, input_schema, cache_control, ...extraFields} = value;
	return {
		type: 'function',
		name: coerceToString(name),
		...(typeof description === 'string' && {description}),
		parameters: input_schema,
		...wrapCacheControl(cache_control),
		...wrapExtraFields(extraFields),
	};
}

function readRequest(body: unknown): ParsedRequest | null {
	if (!isObject(body) || !Array.isArray(body.messages)) return null;
	const {model, system, messages: _messages, tools, max_tokens, stream, ...fields} = body;
	const messages = body.messages.map(readMessage);
	if (!messages.every(message => message !== null)) return null;
	if (system !== undefined && system !== null) messages.unshift({role: 'system', content: readContent(system)});
	else if (messages[0]?.role === 'system') messages[0].outsideList = false;
	return {
		conversation: {messages, ...(Array.isArray(tools) && {tools: tools.map(readTool)})},
		settings: {model: coerceToString(model), maxTokens: parseTokenCount(max_tokens), stream: stream === true, fields},
	};
}

// Response decoding

/** A stream event or a non-streamed response. Unvalidated: any field may be missing. */
type MessagesEvent = Partial<Record<'type' | 'object' | 'error' | 'index' | 'content' | 'stop_reason', unknown>> & {
	message?: {content?: unknown; usage?: UnvalidatedJson};
	content_block?: JsonFields;
	delta?: JsonFields;
	usage?: UnvalidatedJson;
};

type MessagesToolCallState = {
	/** The call's key in the sink. */
	index: number | string;
	/** The `input` of the block's start event. It is used if no delta follows, and is null once flushed or superseded. */
	initialInput: string | null;
};

const finishReasons = new Map<unknown, FinishReason>([
	['end_turn', 'stop'],
	['stop_sequence', 'stop'],
	['max_tokens', 'length'],
	['model_context_window_exceeded', 'length'],
	['tool_use', 'tool_calls'],
	['refusal', 'content_filter'],
]);

class MessagesDecoder implements CompletionDecoder {
	/** Tool calls by block index. */
	readonly #calls = new Map<unknown, MessagesToolCallState>();
	#blockCount = 0;
	#callCount = 0;

	constructor(readonly sink: CompletionSink) {}

	decodeEvent(json: unknown, name: string | undefined): void {
		const event = json as MessagesEvent;
		const type = event.type ?? name;
		if (isErrorBody(event)) this.sink.fail(event);
		else if (type === 'content_block_delta') this.#addDelta(event.index, event.delta);
		else if (type === 'content_block_start') this.#startBlock(event.index, event.content_block);
		else if (type === 'content_block_stop') this.#flushInitialInput(this.#calls.get(event.index));
		else if (type === 'message_start') this.#startMessage(event.message);
		else if (type === 'message_delta') this.#finishMessage(event.delta?.stop_reason, event.usage);
		else if (type === 'message_stop') this.sink.close();
	}

	decodeFullResponse(json: unknown): void {
		const response = json as MessagesEvent;
		if (isErrorBody(response)) this.sink.fail(response);
		this.#addBlocks(response.content);
		this.#finishMessage(response.stop_reason, response.usage);
	}

	#startMessage(message: MessagesEvent['message']): void {
		addUsage(this.sink.counts, message?.usage);
		// The output token count in `message_start` is only a placeholder.
		this.sink.counts.output = null;
		this.#addBlocks(message?.content);
	}

	#addBlocks(content: unknown): void {
		for (const block of getArrayByPath(content)) this.#startBlock(this.#blockCount, block as JsonFields);
	}

	#startBlock(blockIndex: unknown, block: JsonFields | undefined): void {
		const position = this.#blockCount++;
		if (block?.type === 'text') this.sink.addText(coerceToString(block.text));
		else if (block?.type === 'thinking') {
			this.sink.addReasoning(coerceToString(block.thinking));
			this.#storeSignature(block.signature);
		} else if (block?.type === 'tool_use') {
			// Anthropic's SDK looks up a block by position, so any other index loses the arguments. Such a call gets a string
			// key instead of its number, which marks it as lacking an index.
			const callNumber = this.#callCount++;
			const index = blockIndex === position ? callNumber : `call ${callNumber}`;
			this.#flushInitialInput(this.#calls.get(blockIndex));
			this.#calls.set(blockIndex, {index, initialInput: JSON.stringify(block.input ?? {})});
			this.sink.addToolCall(index, block.id, 'function', block.name, '');
			if (blockIndex !== position)
				this.sink.recordDefect(index, "a tool call's block index is not its position in the response");
		}
	}

	#addDelta(blockIndex: unknown, delta: JsonFields | undefined): void {
		if (delta?.type === 'text_delta') this.sink.addText(coerceToString(delta.text));
		else if (delta?.type === 'thinking_delta') this.sink.addReasoning(coerceToString(delta.thinking));
		else if (delta?.type === 'signature_delta') this.#storeSignature(delta.signature);
		else if (delta?.type === 'input_json_delta' && delta.partial_json) {
			// Server-side tools also stream their input; those deltas are ignored.
			const call = this.#calls.get(blockIndex);
			if (!call) return;
			call.initialInput = null;
			this.sink.addToolCall(call.index, null, null, null, delta.partial_json);
		}
	}

	#storeSignature(signature: unknown): void {
		if (signature) this.sink.setReasoningExtra({signature});
	}

	#flushInitialInput(call: MessagesToolCallState | undefined): void {
		if (!call?.initialInput) return;
		this.sink.addToolCall(call.index, null, null, null, call.initialInput);
		call.initialInput = null;
	}

	#finishMessage(stopReason: unknown, usage: UnvalidatedJson | undefined): void {
		for (const call of this.#calls.values()) this.#flushInitialInput(call);
		// An input count of 0 is typically a placeholder. With cached tokens it is valid: the entire prompt was cached.
		if (parseTokenCount(usage?.input_tokens) === 0 && usage?.cache_read_input_tokens) this.sink.counts.prompt = 0;
		addUsage(this.sink.counts, usage);
		if (stopReason) this.sink.finish(finishReasons.get(stopReason) ?? String(stopReason));
	}
}

const errorTypes = new Map([
	[401, 'authentication_error'],
	[403, 'permission_error'],
	[404, 'not_found_error'],
	[413, 'request_too_large'],
	[429, 'rate_limit_error'],
	[529, 'overloaded_error'],
]);

export const messagesProtocol: Protocol = {
	id: 'messages',
	name: 'Messages',
	path: '/messages',
	headers: {'anthropic-version': '2023-06-01'},
	listField: 'messages',
	writeMessage: message => [{role: toMessagesRole(message), content: writeContent(message.content), ...message.extra}],
	writeOutsideList: firstMessage =>
		toMessagesRole(firstMessage) === 'system' && firstMessage.outsideList !== false
			? {system: writeContent(firstMessage.content)}
			: null,
	writeTool,
	writeSettings: ({model, maxTokens, stream}) => ({model, ...(maxTokens !== null && {max_tokens: maxTokens}), stream}),
	dropOrder: {first: [], last: ['min_tokens', 'temperature']},
	readRequest,
	createDecoder: sink => new MessagesDecoder(sink),
	excludesCachedFromPrompt: true,
	buildErrorBody: (status, message) => ({
		type: 'error',
		error: {type: errorTypes.get(status) ?? (status < 500 ? 'invalid_request_error' : 'api_error'), message},
	}),
};

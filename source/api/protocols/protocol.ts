import type {Conversation, JsonFields, Message, ReasoningField, ToolDefinition} from './conversation.ts';
import type {RawTokenCounts} from './usage.ts';

export type ProtocolId = 'chat' | 'messages' | 'responses';

/** All of a request except its conversation. */
export type RequestSettings = {
	model: string;
	/** Output token limit; null for no limit. */
	maxTokens: number | null;
	stream: boolean;
	/** Every other field of the body. */
	fields?: JsonFields;
};

export type ParsedRequest = {conversation: Conversation; settings: RequestSettings};

/** Normalized finish reason, as stored in results. An unknown reason keeps the server's string. */
export type FinishReason = 'stop' | 'length' | 'tool_calls' | 'content_filter' | 'abort' | 'error' | (string & {});

/** Receives the content that a decoder extracts from a response. The sink tracks the timestamp of the current event. */
export type CompletionSink = {
	addText(delta: string): void;
	addReasoning(delta: string, field?: ReasoningField): void;
	/** Stores fields that must be sent back with the reasoning, such as a signature, as a reasoning part's `extra`. */
	setReasoningExtra(extra: JsonFields): void;
	/**
	 * Adds a tool call or a delta of one. `index` numbers a response's calls from 0; any other value marks the call as
	 * lacking an index. `type` is `function` on a call's first delta. The values are unvalidated, so that a malformed
	 * call can be reported: `delta` should be a fragment of the arguments' JSON text.
	 */
	addToolCall(index: unknown, id: unknown, type: unknown, name: unknown, delta: unknown): void;
	/** Replaces a call's accumulated deltas with its final arguments. */
	replaceArguments(index: unknown, finalArguments: string): void;
	/** Records a tool call's violation of this API's specification. `defect` must be safe to display. */
	recordDefect(index: unknown, defect: string): void;
	/**
	 * The response's token counts so far, which the decoder updates. `addUsage` reads a usage object of any API into
	 * them.
	 */
	readonly counts: RawTokenCounts;
	/** Records the cumulative output tokens, if the current event reports them. */
	recordOutputTokens(tokens: number): void;
	finish(reason: FinishReason): void;
	/** Marks the response as failed. `body` is the error JSON. */
	fail(body: unknown): void;
	/** Signals the stream's last event. An API whose streams end with `[DONE]` need not call it. */
	close(): void;
};

/**
 * Decodes one response. It takes ownership of unvalidated JSON and may throw on malformed input. It runs for every
 * token, so it should not allocate.
 */
export type CompletionDecoder = {
	/** `name` is the server-sent event's name, if any. Events named `ping` or `error` are never passed. */
	decodeEvent(json: unknown, name: string | undefined): void;
	/** Fast path for events that can be decoded without JSON.parse. Returns whether `data` was decoded. */
	tryDecodeRaw?(data: string): boolean;
	/** Decodes a non-streamed response. */
	decodeFullResponse(json: unknown): void;
};

/**
 * One API. Requests are serialized in parts, so that a `BodyWriter` can reuse the bytes of earlier messages;
 * `writeRequest` assembles a complete request.
 */
export type Protocol = {
	id: ProtocolId;
	/** The API's official name. */
	name: string;
	/** Path relative to the base URL, which typically ends in `/v1`. */
	path: string;
	/** Headers that every request needs. */
	headers?: Record<string, string>;

	/** The field that holds the list of messages. */
	listField: string;
	/** Serializes one message to entries of `listField`. The entries must not depend on adjacent messages. */
	writeMessage(message: Message): unknown[];
	/** Returns the top-level fields that carry the first message, or null if it belongs in the message list. */
	writeOutsideList?(firstMessage: Message): JsonFields | null;
	writeTool(tool: ToolDefinition): unknown;
	/** Serializes the model, the output limit and the stream flag under this API's field names. */
	writeSettings(settings: Omit<RequestSettings, 'fields'>): JsonFields;
	/** A field of `writeSettings` that some servers accept only as `newName`, and the pattern of their error message. */
	renamedField?: {name: string; newName: string; errorPattern: RegExp};
	/** Optional fields to drop first and last when a server rejects a request. A dot denotes a nested field. */
	dropOrder?: {first: string[]; last: string[]};

	/** Returns null if `body` is not a request of this API. Never throws. */
	readRequest(body: unknown): ParsedRequest | null;

	createDecoder(sink: CompletionSink): CompletionDecoder;
	/** Whether this API's prompt token count excludes tokens read from or written to the cache. */
	excludesCachedFromPrompt?: boolean;

	/** Builds an error response body in the format that this API's clients expect. */
	buildErrorBody(status: number, message: string): JsonFields;
};

/**
 * Whether an event or non-streamed response is an error. Gateways mix the APIs' error formats, so every decoder accepts
 * all of them.
 */
export const isErrorBody = (body: {error?: unknown; type?: unknown; object?: unknown}): boolean =>
	Boolean(body.error) || body.type === 'error' || body.object === 'error';

export const writeTools = (protocol: Protocol, tools: ToolDefinition[] | undefined): JsonFields =>
	tools ? {tools: tools.map(tool => protocol.writeTool(tool))} : {};

/** The fields of a request that hold its conversation. */
export function writeConversation(protocol: Protocol, {messages, tools}: Conversation): JsonFields {
	const topLevelFields = messages[0] && protocol.writeOutsideList?.(messages[0]);
	const listedMessages = topLevelFields ? messages.slice(1) : messages;
	return {
		...topLevelFields,
		[protocol.listField]: listedMessages.flatMap(message => protocol.writeMessage(message)),
		...writeTools(protocol, tools),
	};
}

export function writeRequest(protocol: Protocol, conversation: Conversation, settings: RequestSettings): JsonFields {
	const request = {
		...protocol.writeSettings(settings),
		...writeConversation(protocol, conversation),
		...settings.fields,
	};
	const renamedField = protocol.renamedField;
	if (renamedField && renamedField.newName in request) delete request[renamedField.name];
	return request;
}

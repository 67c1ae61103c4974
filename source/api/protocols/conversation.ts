/** API-neutral conversation model. A protocol serializes it to a request and parses it from one. */

/** Fields of a JSON body. */
export type JsonFields = Record<string, unknown>;

/**
 * API-specific fields that do not affect the content, such as an item's `id`, `signature`, `strict` or `is_error`. A
 * protocol stores them here when parsing and writes them back when serializing.
 */
type ExtraFields = {extra?: JsonFields};

/** The client's `cache_control`, verbatim. It marks the end of a cache entry and moves on every turn. */
type CacheControlField = {cacheControl?: unknown};

export type TextPart = {type: 'text'; text: string} & CacheControlField & ExtraFields;

/** Chat Completions has two field names for reasoning, and a chat template may read only one of them. */
export type ReasoningField = 'reasoning_content' | 'reasoning';
export type ReasoningPart = {type: 'reasoning'; text: string; field?: ReasoningField} & ExtraFields;

/** `arguments` is verbatim JSON text, since different whitespace produces a different prompt. */
type ToolCallPart = {type: 'tool_call'; id: string; name: string; arguments: string} & CacheControlField & ExtraFields;

/** A tool result is a part of a user message, although some APIs serialize it with a separate role. */
type ToolResultPart = {type: 'tool_result'; callId: string; content: string | MessagePart[]} & CacheControlField &
	ExtraFields;

/** Any other part, such as an image. It is serialized unchanged. */
type OtherPart = {
	type: 'other';
	value: unknown;
	/** In Responses, the part is a top-level item, such as a `custom_tool_call`, instead of message content. */
	isItem?: true;
};

export type MessagePart = TextPart | ReasoningPart | ToolCallPart | ToolResultPart | OtherPart;

const roles = ['system', 'developer', 'user', 'assistant'] as const;

export type MessageRole = (typeof roles)[number];

export const isRole = (value: unknown): value is MessageRole => roles.some(role => role === value);

export type Message = {
	role: MessageRole;
	/** A string is equivalent to one text part, but is serialized as a string. */
	content: string | MessagePart[];
	/** Chat Completions serializes an assistant's text parts as one string unless this is set. */
	textAsList?: boolean;
	/**
	 * Whether a leading system message is serialized outside the message list, if the API has a field for that. Defaults
	 * to the API's convention.
	 */
	outsideList?: boolean;
} & ExtraFields;

export type FunctionTool = {
	type: 'function';
	name: string;
	description?: string;
	/** A JSON Schema. */
	parameters?: unknown;
} & CacheControlField &
	ExtraFields;

/** A non-function tool, such as `namespace` or `web_search`. It is serialized unchanged. */
type OtherTool = {type: 'other'; value: unknown};

export type ToolDefinition = FunctionTool | OtherTool;

/**
 * The system prompt is an ordinary message: several blocks are several parts, and a later system message keeps its
 * position.
 */
export type Conversation = {messages: Message[]; tools?: ToolDefinition[] | undefined};

export const getMessageParts = ({content}: {content: string | MessagePart[]}): MessagePart[] =>
	typeof content === 'string' ? [{type: 'text', text: content}] : content;

/** Returns `{extra: fields}` for spreading into a parsed value, or `{}` if `fields` is empty. */
export const wrapExtraFields = (fields: JsonFields): ExtraFields =>
	Object.keys(fields).length > 0 ? {extra: fields} : {};

/** Returns `{cacheControl}` for spreading into a parsed value, or `{}` if it is undefined. */
export const wrapCacheControl = (cacheControl: unknown): CacheControlField =>
	cacheControl === undefined ? {} : {cacheControl};

/** Prepends the system prompt to the next message, for a chat template without a system role. */
export function mergeSystemIntoNextMessage(conversation: Conversation): Conversation {
	const [firstMessage, secondMessage, ...remainingMessages] = conversation.messages;
	if (firstMessage?.role !== 'system' || !secondMessage) return conversation;
	const areStrings = typeof firstMessage.content === 'string' && typeof secondMessage.content === 'string';
	const content = areStrings
		? `${firstMessage.content}\n${secondMessage.content}`
		: [...getMessageParts(firstMessage), ...getMessageParts(secondMessage)];
	return {...conversation, messages: [{...secondMessage, content}, ...remainingMessages]};
}

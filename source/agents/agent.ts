import type {JsonFields, MessageRole} from '../api/protocols/conversation.ts';
import type {ProtocolId} from '../api/protocols/protocol.ts';
import type {Platform} from '../base/platform.ts';
import type {AgentSettings, Endpoint, Redirection, RedirectionContext} from './endpoint-config.ts';
import type {AgentId} from './names.ts';
import type {ToolSet} from './tools.ts';

/**
 * A message before the first assistant message. `characters` is the length of string content, or a list of text part
 * lengths.
 */
export type PrefixMessage = {role: MessageRole; characters: number | number[]};

/** An issue for which an agent may have a specific remediation. The first five are cache-miss causes. */
export type AgentIssue =
	| 'system_changed'
	| 'tools_changed'
	| 'history_edited'
	| 'template_rewrote'
	| 'evicted'
	/** The case of `system_changed` where the difference is in Claude Code's billing line. */
	| 'billing_line'
	/** The server rejects or drops the role `developer`. */
	| 'developer_role'
	/** The server rejects or drops tools that are not functions. */
	| 'tool_type'
	/** The server rejects the field `reasoning_effort`, as Ollama does for a non-reasoning model. */
	| 'reasoning_effort'
	| 'output_limit'
	| 'timeout';

/** Describes the requests that a coding agent sends in an interactive session, and how to configure its endpoint. */
export type AgentProfile = {
	id: AgentId;
	/** The agent release that this profile describes. */
	version: string;

	api: ProtocolId;
	/** Query string appended to the API path. */
	query?: string;
	/**
	 * Request headers, excluding the API key and headers that only describe the client machine. `sessionId` is a UUID.
	 */
	buildHeaders(sessionId: string): Record<string, string>;
	/** Request body fields other than the model, the conversation, `stream` and the API's default output limit. */
	buildBodyFields(sessionId: string): JsonFields;
	maxTokens: number | null;
	/** The agent's idle timeout in seconds. */
	timeoutS: number;

	/** Messages that precede the first user prompt. */
	prefixMessages: PrefixMessage[];
	/** Length in characters of each part that precedes the user's text in the first user message. */
	firstPreambleLengths?: number[];
	/** Length in characters of each part that precedes the user's text in later user messages. */
	laterPreambleLengths?: number[];
	/** Messages between the first user prompt and the first assistant message. */
	afterFirstMessage?: PrefixMessage[];
	/** Builds the session-specific block that precedes the system prompt. */
	buildBillingLine?(sessionNumber: number): string;
	tools: ToolSet;

	/**
	 * Whether user messages and tool results are sent as a string or a list of parts. A message with preamble parts is
	 * always a list.
	 */
	userContent: 'string' | 'parts';
	resultContent: 'string' | 'parts';
	/** Whether a tool call that arrived without text is sent back with empty text. */
	sendsEmptyText?: boolean;
	/** Whether reasoning is sent back in the field in which it arrived. Otherwise the field is `reasoning_content`. */
	keepsReasoningField?: boolean;
	/** Whether tool call arguments are sent back verbatim. Otherwise they are re-serialized without whitespace. */
	keepsArgumentText?: boolean;
	/** Whether `cache_control` marks the system prompt and the last part of each request. */
	marksCache?: boolean;
	/** Agent-specific fields for each item type. `id` is the item's UUID. */
	extraItemFields?: Partial<
		Record<'message' | 'reasoning' | 'reply' | 'text' | 'call' | 'result', (id: string) => JsonFields>
	>;

	/** Whether the agent, after the server rejects `afterFirstMessage`, retries with that text in the user message. */
	hasRejectionWorkaround?: boolean;
	remediations: Partial<Record<AgentIssue, string>>;

	/** The agent's executable name and the npm package that provides it. */
	program: string;
	npmPackage: string;
	/** The commands and packages of its other releases. */
	aliases?: {program: string; npmPackage: string}[];
	/** Whether this agent sent the request. Header names are lower-case, and `body` is unvalidated JSON. */
	matchesRequest(getHeader: (name: string) => string, body: unknown): boolean;
	/** Builds the agent's settings for `endpoint` in the syntax of `platform` (default: the current platform). */
	buildSettings(endpoint: Endpoint, platform?: Platform): AgentSettings;
	buildRedirection(context: RedirectionContext): Redirection;
};

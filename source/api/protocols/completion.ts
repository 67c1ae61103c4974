import type {RequestRecord} from '../../schema/request.ts';
import type {TextDefect} from '../../schema/text-defects.ts';
import type {TransportError} from '../http/transport-errors.ts';
import type {JsonFields, ReasoningField} from './conversation.ts';
import type {ToolCall} from './tool-calls.ts';
import type {TokenUsage} from './usage.ts';

export type Completion = {
	/** Set for a coding agent's request. */
	api?: RequestRecord['api'];
	outcome: RequestRecord['outcome'];
	/** Redacted error message, safe to display. */
	error: string | null;
	/** The server's error message with its code. Unredacted: never display or save it. */
	errorDetails?: string | undefined;
	transportErrorKind: TransportError['kind'] | null;
	status: number | null;
	/** The server's Retry-After value in seconds. */
	retryAfter_s: number | null;
	sent_s: number;
	/** Timestamp of the first output of a stream. */
	first_s: number | null;
	/** Timestamp of the last output, or of the finish reason if that came later. */
	last_s: number;
	decode_tok_s: number | null;
	/** Maximum interval between two outputs of a stream. */
	stall_s: number | null;
	usage: TokenUsage;
	/**
	 * The response's counts showed that the server excludes cached tokens from the prompt count. `usage` includes them.
	 */
	excludesCachedTokens?: boolean;
	/** Fallback for a missing `usage.output`. */
	estimatedOutputTokens: number;
	finishReason: string | null;
	buffered: boolean;
	reconnected: boolean;
	hasReasoning: boolean;
	/** Absent if the text was not inspected. */
	textDefects?: TextDefect[] | undefined;
	/** The model name that the response stated, safe to display. */
	model?: string | undefined;
	/** Unredacted server text: pass `content` and `reasoning` through `redactText` before displaying or saving them. */
	content: string;
	reasoning?: string;
	/** The field that carried the reasoning, if the API has more than one. */
	reasoningField?: ReasoningField | undefined;
	/** Fields that must be sent back with the reasoning: a signature, or an item's id, summary and encrypted content. */
	reasoningExtra?: JsonFields | undefined;
	toolCalls: ToolCall[];
	/** The parsed body of a non-streamed response. */
	json: unknown;
};

import type {RequestSender} from '../../agents/identify.ts';
import type {Completion} from '../../api/protocols/completion.ts';
import type {Conversation, JsonFields, MessagePart} from '../../api/protocols/conversation.ts';
import type {ParsedRequest, Protocol} from '../../api/protocols/protocol.ts';
import {parseJson, parseObject} from '../../base/json.ts';
import type {CountReference, PromptCountStatus} from '../checks/prompt-count.ts';
import {
	computePromptFingerprint,
	type HashedSegment,
	hashMessageParts,
	hashText,
	type PromptFingerprint,
} from './fingerprint.ts';

/** `client` is the same for requests from one address with one key. */
type RequestOrigin = RequestSender & {client: string | null};

type RetainedBody = {length: number; toString(): string};

/** A generation request whose response has ended, successfully or not. */
export type FinishedRequest = {
	protocol: Protocol;
	/** The JSON request body, which may be retained. */
	body: RetainedBody;
	/** The body as parsed by `protocol.readRequest`. */
	request: ParsedRequest;
	sender: RequestOrigin;
	reply: Pick<Completion, 'outcome' | 'sent_s' | 'first_s' | 'last_s' | 'usage' | 'content' | 'reasoning'> & {
		toolCalls: {id: string; name: string; arguments: string}[];
	};
	/** Number of earlier requests that are still in flight. */
	otherInFlightCount?: number;
	/** Whether the KV cache was recently full, if the server's metrics show it. */
	isKvCacheFull?: boolean | null;
};

/** The size of an earlier prompt that a turn extends. */
type PreviousPromptSize = {historyLength: number; promptTokens: number; outputTokens: number};

/** The state retained for one request. */
export type TrackedTurn = {
	conversation: number;
	sender: RequestOrigin;
	protocol: Protocol;
	model: string;
	prompt: PromptFingerprint;
	/** Null once evicted to save memory. A miss is then diagnosed without an excerpt and without rendering. */
	body: RetainedBody | null;
	reply: HashedSegment[];
	/** Maps the hash of a tool call's ID to the hash of its whitespace-normalized arguments. */
	toolArgumentHashes: Map<number, number>;
	/** Hashes of model output that is unique to the conversation: long texts and random tool call IDs. */
	fingerprints: number[];
	/** Whether the server has prefilled the prompt. */
	wasServed: boolean;
	/** Whether the server stores the history, so that the request contains only the new messages. */
	isPartial: boolean;
	/** Whether the request asks for a compaction summary; the conversation does not continue from such a request. */
	isSummaryRequest: boolean;
	promptTokens: number | null;
	outputTokens: number | null;
	/** Oldest first, excluding this turn's own prompt. */
	previousSizes: PreviousPromptSize[];
	countStatus: PromptCountStatus;
	countReference: CountReference | null;
	prefilled_s: number;
	ended_s: number;
	/** Number of requests served when this one ended, including itself. */
	serial: number;
};

/** Shorter IDs, and IDs that contain a tool name, are sequence numbers that occur in every conversation. */
const randomIdPattern = /^[\w-]{12,}$/;
const minUniqueTextLength = 128;
/** Fingerprints are taken from the response and from this many trailing parts of the history. */
const recentPartCount = 8;

export const hashToolArguments = (text: string): number => hashText(JSON.stringify(parseJson(text) ?? text));

function computeFingerprints(parts: MessagePart[], segments: HashedSegment[]): number[] {
	const callIdHashes = parts.flatMap(part =>
		part.type === 'tool_call' && randomIdPattern.test(part.id) ? hashText(part.id) : [],
	);
	const longTextSegments = segments.filter(
		({kind, size}) => ['reasoning', 'answer'].includes(kind) && size >= minUniqueTextLength,
	);
	return [...callIdHashes, ...longTextSegments.map(segment => segment.hash)];
}

export function createTrackedTurn(
	{protocol, body, request, sender, reply}: FinishedRequest,
	serial: number,
): TrackedTurn {
	const promptFingerprint = computePromptFingerprint(request);
	const responseParts: MessagePart[] = [
		{type: 'reasoning', text: reply.reasoning ?? ''},
		{type: 'text', text: reply.content},
		...reply.toolCalls.map(
			(call): MessagePart => ({type: 'tool_call', id: call.id, name: call.name, arguments: call.arguments}),
		),
	];
	const responseSegments = hashMessageParts('assistant', responseParts, -1);
	const recentContent = request.conversation.messages
		.slice(-recentPartCount)
		.flatMap(({content}) => (typeof content === 'string' ? [] : content));
	return {
		conversation: 0,
		sender,
		protocol,
		model: request.settings.model,
		prompt: promptFingerprint,
		body,
		reply: responseSegments,
		toolArgumentHashes: new Map(reply.toolCalls.map(call => [hashText(call.id), hashToolArguments(call.arguments)])),
		fingerprints: computeFingerprints(
			[...recentContent.slice(-recentPartCount), ...responseParts],
			[...promptFingerprint.history.slice(-recentPartCount), ...responseSegments],
		),
		wasServed: reply.outcome === 'ok' || reply.first_s !== null,
		isPartial: Boolean(request.settings.fields?.previous_response_id),
		isSummaryRequest: false,
		promptTokens: reply.usage.prompt,
		outputTokens: reply.usage.output,
		previousSizes: [],
		countStatus: 'unknown',
		countReference: null,
		prefilled_s: reply.first_s ?? reply.last_s,
		ended_s: reply.last_s,
		serial,
	};
}

export type ParsedTurn = {body: JsonFields; conversation: Conversation};

/** Parses a stored request body again, which is needed only to diagnose a miss. */
export function reparseTurn({body, protocol}: Pick<TrackedTurn, 'body' | 'protocol'>): ParsedTurn | null {
	const json = body && parseObject(body.toString());
	const request = json && protocol.readRequest(json);
	return json && request && {body: json, conversation: request.conversation};
}

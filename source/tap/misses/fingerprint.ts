/** Reduces a request to hashes and sizes, which suffice to match it with the next request. */
import {hash as digest} from 'node:crypto';
import {isBillingLine} from '../../api/protocols/billing-line.ts';
import {
	type Conversation,
	getMessageParts,
	type MessagePart,
	type MessageRole,
	type ToolDefinition,
} from '../../api/protocols/conversation.ts';
import type {ParsedRequest, Protocol} from '../../api/protocols/protocol.ts';
import {getByPath, getStringByPath, isObject} from '../../base/json.ts';

type SegmentKind = 'system' | 'tool' | 'user' | 'result' | 'reasoning' | 'answer' | 'call';

/** A tool definition or one part of a message. */
export type HashedSegment = {
	kind: SegmentKind;
	hash: number;
	/** Hash of a tool's name or a tool call's ID, which survives an edit. 0 for other segments. */
	nameHash: number;
	/** Size in characters. */
	size: number;
	/**
	 * `index` is the position of the message or tool in the conversation; `partIndex` is the position within that
	 * message.
	 */
	index: number;
	partIndex: number;
};

export type PromptFingerprint = {
	/** The parts of the request's leading system messages. */
	system: HashedSegment[];
	tools: HashedSegment[];
	history: HashedSegment[];
	/** First line of the system prompt, which usually identifies the agent unless it is a billing line. */
	firstLine: {hash: number; size: number; isBilling: boolean};
	systemHash: number;
	toolsHash: number;
	/** Hash of the thinking and reasoning-effort fields, which a template may render into the prompt. */
	thinkingHash: number;
	/** Sizes in characters: `prefixSize` covers the system prompt and tools, `historySize` the history. */
	prefixSize: number;
	historySize: number;
};

/** An image takes about as many tokens as this many characters of text, regardless of its file size. */
const maxNonTextCharacters = 4000;

/** A longer first line is truncated to this length; a billing line is always shorter. */
export const maxFirstLineCharacters = 400;

/** 48 bits, which a JavaScript number represents exactly. */
const hashDigits = 12;

/** Concatenates `salt` with the digest of `text`, because concatenating it with a long text would copy that text. */
export const hashText = (text: string, salt = ''): number =>
	Number.parseInt(digest('sha1', salt + digest('sha1', text)).slice(0, hashDigits), 16);

export const sumSegmentSizes = (segments: HashedSegment[]): number =>
	segments.reduce((total, segment) => total + segment.size, 0);
export const getSegmentHashes = (segments: HashedSegment[]): number[] => segments.map(segment => segment.hash);
export const isFromModel = ({kind}: HashedSegment): boolean =>
	kind === 'reasoning' || kind === 'answer' || kind === 'call';

function serializeOtherContent(value: unknown): string {
	if (!isObject(value)) return JSON.stringify(value) ?? '';
	const {id: _id, status: _status, cache_control: _cacheControl, ...content} = value;
	return JSON.stringify(content);
}

function getPartText(part: MessagePart): string {
	if (part.type === 'tool_call') return `${part.name} ${part.arguments}`;
	if (part.type === 'tool_result') return getMessageParts(part).map(getPartText).join('');
	return part.type === 'other' ? serializeOtherContent(part.value) : part.text;
}

function getPartSize(part: MessagePart, text = getPartText(part)): number {
	if (part.type === 'tool_result')
		return getMessageParts(part).reduce((total, nestedPart) => total + getPartSize(nestedPart), 0);
	return part.type === 'other' ? Math.min(text.length, maxNonTextCharacters) : text.length;
}

const serializeTool = (tool: ToolDefinition): string =>
	tool.type === 'other'
		? serializeOtherContent(tool.value)
		: JSON.stringify([tool.name, tool.description, tool.parameters]);

function getSegmentKind(role: MessageRole, {type}: MessagePart): SegmentKind {
	if (type === 'tool_result') return 'result';
	if (type === 'tool_call') return 'call';
	if (type === 'reasoning') return 'reasoning';
	if (role === 'assistant') return 'answer';
	return role === 'user' ? 'user' : 'system';
}

export function hashMessageParts(
	role: MessageRole,
	parts: MessagePart[],
	index: number,
	authorName = '',
): HashedSegment[] {
	const segments: HashedSegment[] = [];
	for (const [partIndex, part] of parts.entries()) {
		const kind = getSegmentKind(role, part);
		const text = getPartText(part);
		const id = part.type === 'tool_call' ? part.id : part.type === 'tool_result' ? part.callId : '';
		// A chat template can render the `name` field of a message.
		const name = part.type === 'tool_result' ? getStringByPath(part.extra, 'name') : authorName;
		const hash = hashText(text, kind + id + (name ?? ''));
		const isDuplicateReasoning = kind === 'reasoning' && hash === segments.at(-1)?.hash;
		if ((text === '' && id === '') || isDuplicateReasoning) continue;
		segments.push({kind, hash, nameHash: id ? hashText(id) : 0, size: getPartSize(part, text), index, partIndex});
	}
	return segments;
}

function hashTool(tool: ToolDefinition, index: number): HashedSegment {
	const text = serializeTool(tool);
	const name =
		tool.type === 'other' ? (getStringByPath(tool.value, 'name') ?? getStringByPath(tool.value, 'type')) : tool.name;
	return {kind: 'tool', hash: hashText(text), nameHash: hashText(name ?? ''), size: text.length, index, partIndex: 0};
}

const thinkingFields = [
	'reasoning_effort',
	'reasoning.effort',
	'output_config.effort',
	'thinking.type',
	'enable_thinking',
	'chat_template_kwargs',
];

function hashFirstLine(text: string): PromptFingerprint['firstLine'] {
	const line = text.slice(0, maxFirstLineCharacters).split('\n', 1)[0] ?? '';
	return {hash: hashText(line), size: line.length, isBilling: isBillingLine(line)};
}

export function computePromptFingerprint({conversation, settings}: ParsedRequest): PromptFingerprint {
	const segments = conversation.messages.flatMap((message, index) =>
		hashMessageParts(
			message.role,
			getMessageParts(message),
			index,
			message.role === 'assistant' ? '' : (getStringByPath(message.extra, 'name') ?? ''),
		),
	);
	const firstHistoryIndex = segments.findIndex(segment => segment.kind !== 'system');
	const system = firstHistoryIndex < 0 ? segments : segments.slice(0, firstHistoryIndex);
	const history = segments.slice(system.length);
	const tools = (conversation.tools ?? []).map(hashTool);
	return {
		system,
		tools,
		history,
		firstLine: hashFirstLine(getSegmentText(conversation, system[0])),
		systemHash: hashText(getSegmentHashes(system).join()),
		toolsHash: hashText(getSegmentHashes(tools).join()),
		thinkingHash: hashText(JSON.stringify(thinkingFields.map(path => getByPath(settings.fields, path)))),
		prefixSize: sumSegmentSizes(system) + sumSegmentSizes(tools),
		historySize: sumSegmentSizes(history),
	};
}

export const hasSamePrefix = (a: PromptFingerprint, b: PromptFingerprint): boolean =>
	a.systemHash === b.systemHash && a.toolsHash === b.toolsHash;

/** Returns an empty string if `segment` is undefined. */
export function getSegmentText({messages, tools}: Conversation, segment: HashedSegment | undefined): string {
	if (!segment) return '';
	if (segment.kind === 'tool') return serializeTool(tools?.[segment.index] as ToolDefinition);
	return getPartText(getMessageParts(messages[segment.index] ?? {content: ''})[segment.partIndex] as MessagePart);
}

/**
 * Formats a segment's location using the request's own indexes, where one message may be several list entries or none.
 */
export function formatSegmentLocation(
	protocol: Protocol,
	{messages}: Conversation,
	fingerprint: PromptFingerprint,
	segment: HashedSegment,
): string {
	if (segment.kind === 'tool') return `tools[${segment.index}]`;
	const firstListedIndex = messages[0] && protocol.writeOutsideList?.(messages[0]) ? 1 : 0;
	if (segment.index < firstListedIndex) return `system[${segment.partIndex}]`;
	const messagesThroughSegment = messages
		.slice(firstListedIndex, segment.index + 1)
		.map((message, index, {length}) =>
			index === length - 1 ? {...message, content: getMessageParts(message).slice(0, segment.partIndex + 1)} : message,
		);
	const entryIndex = messagesThroughSegment.flatMap(message => protocol.writeMessage(message)).length - 1;
	return firstListedIndex === 0 && fingerprint.system.includes(segment)
		? `system[${entryIndex}]`
		: `messages[${entryIndex}]`;
}

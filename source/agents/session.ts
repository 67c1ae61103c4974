import {createHash} from 'node:crypto';
import {protocols} from '../api/protocols/all-protocols.ts';
import {
	type Conversation,
	getMessageParts,
	type JsonFields,
	type Message,
	type MessagePart,
	type ReasoningField,
	type TextPart,
	type ToolDefinition,
	wrapExtraFields,
} from '../api/protocols/conversation.ts';
import type {Protocol, RequestSettings} from '../api/protocols/protocol.ts';
import {parseJson} from '../base/json.ts';
import {typicalCharactersPerToken} from '../prompts/token-estimate.ts';
import type {AgentProfile, PrefixMessage} from './agent.ts';
import {generateProse} from './prose.ts';
import {generateTools, includeDeferredTools, selectRepresentativeTools, type ToolShape} from './tools.ts';

export type AgentSessionOptions = {
	/** Digits at the start of both the system prompt and the tools. Sessions with the same nonce share both prefixes. */
	nonce: string;
	/** Distinguishes sessions that share a nonce: determines the session ID and the billing line. */
	number?: number;
	/** Truncates the prompt prefix to about this many tokens, keeping every role, block and kind of tool. */
	tokens?: number;
	/** False omits the billing line of an agent that has one. */
	billingLine?: boolean;
	/** Builds the prompt prefix that an agent with `hasRejectionWorkaround` sends after the rejection. */
	afterRefusal?: boolean;
};

/** The content of one assistant response. */
type AssistantOutput = {
	reasoning?: string;
	reasoningField?: ReasoningField | undefined;
	/** Extra fields received with the reasoning, which an agent sends back unchanged. */
	reasoningExtra?: JsonFields | undefined;
	text?: string;
};

type SessionToolCall = {id: string; name: string; arguments: string};

export type AgentRequest = {
	protocol: Protocol;
	/** Path relative to the base URL, which typically ends in `/v1`. */
	path: string;
	headers: Record<string, string>;
	conversation: Conversation;
	settings: RequestSettings;
};

/** Minimum block length in characters: enough for a nonce and the start of a sentence. */
const minBlockLength = 80;

const cacheControl = {type: 'ephemeral'};

const createTextPart = (text: string): TextPart => ({type: 'text', text});

function deriveUuid(seed: string): string {
	const digits = createHash('sha256').update(seed).digest('hex');
	return digits.replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, '$1-$2-4$3-8$4-$5');
}

export function getAgentProtocol(agent: AgentProfile): Protocol {
	const protocol = protocols.find(({id}) => id === agent.api);
	if (!protocol) throw new Error(`No protocol has the id ${agent.api}.`);
	return protocol;
}

/** Returns the tools and `scale`, the fraction of each text's real length that fits into `tokens`. */
function fitPromptPrefix(agent: AgentProfile, protocol: Protocol, options: AgentSessionOptions) {
	const {nonce, tokens = Number.POSITIVE_INFINITY} = options;
	const allShapes = options.afterRefusal ? includeDeferredTools(agent.tools) : agent.tools.shapes;
	const measureTool = (tool: ToolDefinition) => JSON.stringify(protocol.writeTool(tool)).length;
	const messages = [...agent.prefixMessages, ...(agent.afterFirstMessage ?? [])];
	const blockLengths = [...messages.flatMap(message => message.characters), ...(agent.firstPreambleLengths ?? [])];
	function buildPrefix(shapes: ToolShape[], scale: number) {
		const tools = generateTools(shapes, nonce, {toolSet: agent.tools, scale, measureTool});
		const lengths = [
			...tools.map(measureTool),
			...blockLengths.map(blockLength => Math.max(minBlockLength, blockLength * scale)),
		];
		return {tools, scale, characters: lengths.reduce((sum, length) => sum + length)};
	}

	const characterBudget = tokens * typicalCharactersPerToken;
	const fullPrefix = buildPrefix(allShapes, 1);
	if (fullPrefix.characters <= characterBudget) return fullPrefix;
	const shapes = selectRepresentativeTools(allShapes);
	const minCharacters = buildPrefix(shapes, 0).characters;
	const maxCharacters = buildPrefix(shapes, 1).characters;
	return buildPrefix(
		shapes,
		Math.min(1, Math.max(0, (characterBudget - minCharacters) / (maxCharacters - minCharacters))),
	);
}

function minifyJson(text: string): string {
	const value = parseJson(text);
	return value === undefined ? text : JSON.stringify(value);
}

/**
 * Creates one emulated agent session. The caller owns the history: it starts with `buildInitialMessages` and appends
 * the results of `buildToolTurn` and `buildUserTurn`. Messages are immutable, so their serialized bytes can be cached;
 * only the last message of a request is sent in a different form, given by `markAsLastMessage`.
 */
export function openSession(agent: AgentProfile, options: AgentSessionOptions) {
	const {nonce, number: sessionNumber = 0} = options;
	const protocol = getAgentProtocol(agent);
	const {tools, scale} = fitPromptPrefix(agent, protocol, options);
	const id = deriveUuid(`${nonce} ${sessionNumber}`);
	const path = protocol.path + (agent.query ?? '');
	const headers = {...protocol.headers, ...agent.buildHeaders(id)};

	let nextItemNumber = 0;
	function buildExtraFields(kind: keyof NonNullable<AgentProfile['extraItemFields']>) {
		const buildFields = agent.extraItemFields?.[kind];
		return buildFields ? {extra: buildFields(deriveUuid(`${id} ${nextItemNumber++}`))} : {};
	}

	/** Seeds each block with its unscaled length, so that no two blocks share a prefix. */
	const generateBlock = (characters: number, prefix?: string) =>
		generateProse(Math.max(Math.min(characters, minBlockLength), Math.round(characters * scale)), characters, prefix);

	function buildInstructionMessage({role, characters}: PrefixMessage, prefix?: string): Message {
		const content = Array.isArray(characters)
			? characters.map((length, index) => createTextPart(generateBlock(length, index === 0 ? prefix : '')))
			: generateBlock(characters, prefix);
		return {role, content, ...buildExtraFields('message')};
	}

	function buildSystemMessage(shape: PrefixMessage): Message {
		const message = buildInstructionMessage(shape, `${nonce} You are a coding assistant. `);
		if (!agent.marksCache) return message;
		// The billing line precedes the nonce, because servers that strip the line detect it by its prefix.
		const billingLine = options.billingLine !== false && agent.buildBillingLine?.(sessionNumber);
		const markedParts = getMessageParts(message).map(part => ({...part, cacheControl}));
		return {...message, content: billingLine ? [createTextPart(billingLine), ...markedParts] : markedParts};
	}

	function buildUserMessage(userText: string, preambleLengths: number[] = []): Message {
		const parts = [
			...preambleLengths.map(characters => createTextPart(generateBlock(characters))),
			createTextPart(userText),
		];
		const isList = agent.userContent === 'parts' || preambleLengths.length > 0;
		return {role: 'user', content: isList ? parts : userText, ...buildExtraFields('message')};
	}

	function buildAssistantMessage(
		{reasoning, reasoningField, reasoningExtra, text = ''}: AssistantOutput,
		call?: SessionToolCall,
	): Message {
		const content: MessagePart[] = [];
		if (reasoning) {
			const field = agent.keepsReasoningField && reasoningField ? {field: reasoningField} : {};
			const extra = {...buildExtraFields('reasoning').extra, ...reasoningExtra};
			content.push({type: 'reasoning', text: reasoning, ...field, ...wrapExtraFields(extra)});
		}
		if (text || !call || agent.sendsEmptyText) content.push({...createTextPart(text), ...buildExtraFields('text')});
		if (call) {
			const argumentsJson = agent.keepsArgumentText ? call.arguments : minifyJson(call.arguments);
			content.push({type: 'tool_call', ...call, arguments: argumentsJson, ...buildExtraFields('call')});
		}
		return {role: 'assistant', content, ...buildExtraFields('reply')};
	}

	function markAsLastMessage(message: Message): Message {
		if (!agent.marksCache) return message;
		const parts = getMessageParts(message);
		return {
			...message,
			content: parts.map((part, index) => (index === parts.length - 1 ? {...part, cacheControl} : part)),
		};
	}

	const buildRequestSettings = (model: string): RequestSettings => ({
		model,
		maxTokens: agent.maxTokens,
		stream: true,
		fields: agent.buildBodyFields(id),
	});

	const session = {
		protocol,
		path,
		headers,
		tools,
		buildRequestSettings,
		markAsLastMessage,

		/**
		 * Item IDs are derived from a counter in creation order. Resetting the counter to the same `itemNumber` reproduces
		 * the same IDs.
		 */
		setNextItemNumber(itemNumber: number) {
			nextItemNumber = itemNumber;
			return session;
		},

		/** The messages of the first request. */
		buildInitialMessages(userText: string): Message[] {
			const prefixMessages = agent.prefixMessages.map((shape, index) =>
				index === 0 ? buildSystemMessage(shape) : buildInstructionMessage(shape),
			);
			const {firstPreambleLengths = [], afterFirstMessage = []} = agent;
			if (options.afterRefusal && agent.hasRejectionWorkaround) {
				const movedLengths = afterFirstMessage.flatMap(shape => shape.characters);
				return [...prefixMessages, buildUserMessage(userText, [...movedLengths, ...firstPreambleLengths])];
			}
			return [
				...prefixMessages,
				buildUserMessage(userText, firstPreambleLengths),
				...afterFirstMessage.map(shape => buildInstructionMessage(shape)),
			];
		},

		/** Builds an assistant message with a tool call, followed by the tool result. */
		buildToolTurn(output: AssistantOutput, call: SessionToolCall, result: string): Message[] {
			const content = agent.resultContent === 'parts' ? [createTextPart(result)] : result;
			return [
				buildAssistantMessage(output, call),
				{role: 'user', content: [{type: 'tool_result', callId: call.id, content, ...buildExtraFields('result')}]},
			];
		},

		/** Builds a final assistant message, followed by the next user message. */
		buildUserTurn: (output: AssistantOutput, userText: string): Message[] => [
			buildAssistantMessage(output),
			buildUserMessage(userText, agent.laterPreambleLengths),
		],

		buildRequest: (model: string, history: Message[]): AgentRequest => ({
			protocol,
			path,
			headers,
			conversation: {messages: [...history.slice(0, -1), ...history.slice(-1).map(markAsLastMessage)], tools},
			settings: buildRequestSettings(model),
		}),
	};
	return session;
}

export type AgentSession = ReturnType<typeof openSession>;

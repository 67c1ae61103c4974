/** The nonce starts both the system prompt and the first tool, because a chat template may render either first. */
import type {AgentProfile} from '../../../agents/agent.ts';
import {type AgentSession, openSession} from '../../../agents/session.ts';
import {fileReaderName} from '../../../agents/tools.ts';
import type {MessageSegment, RequestTemplate} from '../../../api/protocols/body-writer.ts';
import type {Completion} from '../../../api/protocols/completion.ts';
import type {Message} from '../../../api/protocols/conversation.ts';
import {generateNonce} from '../../../prompts/nonce.ts';
import type {PromptBuilder, PromptSegment} from '../../../prompts/prompt-builder.ts';

/** Tokens that the server's chat template adds to an agent's requests, excluding the filler text. */
export type TokenOverheads = {
	/** Size of the agent's first prompt: `full`, and `least` with its texts and tools truncated as far as possible. */
	prefixTokens: {full: number; least: number};
	/** Overhead of a tool call with its result (`call`), and of an answer with the next user message (`userTurn`). */
	call: number;
	userTurn: number;
	/** Tokens that the template wraps around reasoning. Null if reasoning is never rendered into the prompt. */
	reasoningWrapperTokens: number | null;
	/**
	 * Whether the template removes earlier reasoning at a new user message, and how many other tokens it then removes per
	 * tool call.
	 */
	dropsReasoning: boolean;
	droppedTokensPerCall: number;
	/**
	 * Token multiplier for tool results: some templates render a result as JSON, which takes more tokens than its text.
	 */
	resultScale: number;
};

/** Server-specific request formatting. */
export type RequestStyle = {
	isAfterRejection: boolean;
	/** Returns the reasoning fields of a scripted response, in the format that the server uses in its own responses. */
	buildReasoningFields(text: string): Partial<Pick<Completion, 'reasoning' | 'reasoningField' | 'reasoningExtra'>>;
};

/** An assistant message to include in the conversation history. */
export type AssistantMessageSpec = {
	buildMessage(): Parameters<AgentSession['buildUserTurn']>[0];
	call?: Parameters<AgentSession['buildToolTurn']>[1] | undefined;
	reasoningTokens: number;
	otherTokens: number;
};

/**
 * An assistant message and the following user text are serialized together. A non-user segment therefore emits at most
 * the system messages and defers the rest to `buildPendingMessages`, which the next segment calls with its text.
 */
type AgentPromptSegment = MessageSegment & {
	envelope: RequestTemplate;
	session: AgentSession;
	buildPendingMessages?(userText: string): Message[];
	/** Prompt tokens that the template removes at the next user message. */
	droppableTokens: number;
	/** Rendered tokens per token of the following user text. */
	tokenScale: number;
};

/**
 * Keeps the model generating when the output length cannot be forced, and prevents a tool parser from buffering the
 * stream.
 */
const instructionSuffix = '\nExplain this at length, and call no tool.';

/** Filler used as a user message must not look like a request to read a file. */
const removeFileRequests = (userText: string) => userText.replace(/\b(read|open)\b/g, 'sort');

const defaultAnswer = 'That is done.';

/** Upper bound on the number of items in one segment. */
const maxItemsPerSegment = 16;

const emptyAssistantMessage: AssistantMessageSpec = {buildMessage: () => ({}), reasoningTokens: 0, otherTokens: 0};

function buildRequestTemplate(session: AgentSession, agent: AgentProfile): RequestTemplate {
	const {protocol, headers, tools} = session;
	return {protocol, headers, tools, query: agent.query, fields: session.buildRequestSettings('').fields};
}

/**
 * Creates a prompt builder that emulates a coding agent. The first text of a prompt is the first user message; later
 * texts are tool results, unless `appendAssistantMessage` is told that the task ends there.
 */
export function createAgentPromptBuilder(
	plainBuilder: PromptBuilder,
	agent: AgentProfile,
	overheads: TokenOverheads,
	requestStyle: RequestStyle,
) {
	const {nonceTokens} = plainBuilder.corpus;
	const {isAfterRejection} = requestStyle;
	const sharedPrefixes = new WeakMap<PromptSegment, {fresh: string; sessions: number}>();

	function createNextSegment(previous: PromptSegment, role: PromptSegment['role'], tokens: number): AgentPromptSegment {
		const {envelope, session, droppableTokens, depth} = previous as AgentPromptSegment;
		const emptyFields = {getText: () => '', messages: () => [], sent: false, tokenScale: 1};
		return {
			...emptyFields,
			previous,
			depth: depth + 1,
			role,
			tokens: previous.tokens + tokens,
			envelope,
			session,
			droppableTokens,
		};
	}

	function createPrefixSegment(
		size: keyof TokenOverheads['prefixTokens'],
		nonce = generateNonce(),
	): AgentPromptSegment {
		const session = openSession(agent, {
			nonce,
			number: Number(nonce),
			afterRefusal: isAfterRejection,
			...(size === 'least' && {tokens: 0}),
		});
		const systemMessageCount = agent.prefixMessages.length;
		return {
			previous: null,
			depth: 0,
			role: 'system',
			getText: () => nonce,
			tokens: overheads.prefixTokens[size],
			sent: false,
			envelope: buildRequestTemplate(session, agent),
			session,
			droppableTokens: 0,
			tokenScale: 1,
			messages: () => session.setNextItemNumber(0).buildInitialMessages('').slice(0, systemMessageCount),
			buildPendingMessages: userText =>
				session.setNextItemNumber(0).buildInitialMessages(removeFileRequests(userText)).slice(systemMessageCount),
		};
	}

	/** Appends an assistant message: a tool call, or a final answer that precedes a new user message if the task ends. */
	function appendAssistantMessage(
		previous: PromptSegment,
		assistantMessage: AssistantMessageSpec,
		{endsWork: endsTask = false} = {},
	): AgentPromptSegment {
		const {session, droppableTokens, depth} = previous as AgentPromptSegment;
		const {reasoningWrapperTokens, dropsReasoning} = overheads;
		const reasoningTokens = reasoningWrapperTokens === null ? 0 : assistantMessage.reasoningTokens;
		const getNumberedSession = () => session.setNextItemNumber((depth + 1) * maxItemsPerSegment);
		if (endsTask) {
			const tokens =
				overheads.userTurn + assistantMessage.otherTokens + (dropsReasoning ? 0 : reasoningTokens) - droppableTokens;
			const buildUserTurn = (userText: string) =>
				getNumberedSession().buildUserTurn(
					{text: defaultAnswer, ...assistantMessage.buildMessage()},
					removeFileRequests(userText),
				);
			return {
				...createNextSegment(previous, 'assistant', tokens),
				droppableTokens: 0,
				buildPendingMessages: buildUserTurn,
			};
		}
		// Mistral's chat templates accept only ids of nine alphanumeric characters.
		const id = `call${String(depth % 100_000).padStart(5, '0')}`;
		const call = assistantMessage.call ?? {id, name: fileReaderName, arguments: '{"path": "src/main.ts"}'};
		const reasoning = reasoningTokens > 0 ? reasoningTokens + (reasoningWrapperTokens ?? 0) : 0;
		return {
			...createNextSegment(previous, 'assistant', overheads.call + assistantMessage.otherTokens + reasoning),
			droppableTokens: droppableTokens + overheads.droppedTokensPerCall + (dropsReasoning ? reasoningTokens : 0),
			tokenScale: overheads.resultScale,
			buildPendingMessages: userText =>
				getNumberedSession().buildToolTurn(assistantMessage.buildMessage(), call, userText),
		};
	}

	const ensureAssistantTurn = (previous: PromptSegment): AgentPromptSegment =>
		previous.role === 'user'
			? appendAssistantMessage(previous, emptyAssistantMessage)
			: (previous as AgentPromptSegment);

	function appendUserText(previous: AgentPromptSegment, text: () => string, tokens: number): AgentPromptSegment {
		function buildMessages(isLast: boolean): Message[] {
			const pendingMessages = previous.buildPendingMessages?.(text() + instructionSuffix) ?? [];
			return pendingMessages.map((message, index) =>
				isLast && index === pendingMessages.length - 1 ? previous.session.markAsLastMessage(message) : message,
			);
		}
		return {...createNextSegment(previous, 'user', tokens), messages: buildMessages};
	}

	function appendText(
		previous: PromptSegment | null,
		role: PromptSegment['role'],
		text: string,
		tokens: number,
	): PromptSegment {
		const baseSegment = previous ?? createPrefixSegment('least');
		if (role === 'assistant')
			return appendAssistantMessage(baseSegment, {
				buildMessage: () => ({text}),
				reasoningTokens: 0,
				otherTokens: tokens,
			});
		return appendUserText(ensureAssistantTurn(baseSegment), () => text, tokens);
	}

	/** Returns an assistant message with `tokens` tokens of scripted reasoning. */
	function buildScriptedReasoning(previous: PromptSegment, tokens: number, seed = 0): AssistantMessageSpec {
		const {getText} = plainBuilder.appendFiller(previous, 'assistant', tokens, seed);
		return {
			buildMessage: () => requestStyle.buildReasoningFields(getText()),
			reasoningTokens: Math.max(1, Math.round(tokens)),
			otherTokens: 0,
		};
	}

	function fillToTokens(previous: PromptSegment, totalTokens: number, seed = 0): PromptSegment {
		const baseSegment = ensureAssistantTurn(previous);
		const tokens = Math.max(1, Math.round(totalTokens - baseSegment.tokens));
		return appendUserText(
			baseSegment,
			plainBuilder.appendFiller(baseSegment, 'user', tokens / baseSegment.tokenScale, seed).getText,
			tokens,
		);
	}

	const createFittingPrefix = (totalTokens: number) =>
		createPrefixSegment(totalTokens > overheads.prefixTokens.full ? 'full' : 'least');

	const promptBuilder: PromptBuilder = {
		corpus: {...plainBuilder.corpus, nonceTokens: nonceTokens + overheads.call, pairTokens: overheads.call},
		appendText,
		fillToSize: fillToTokens,
		appendNonce: previous =>
			previous ? appendText(previous, 'user', generateNonce(), nonceTokens) : createPrefixSegment('least'),
		appendFiller: (previous, role, tokens, seed) =>
			role === 'assistant'
				? appendAssistantMessage(previous, buildScriptedReasoning(previous, tokens, seed))
				: fillToTokens(previous, previous.tokens + tokens, seed),

		/** The prefix shared between agents is the entire first request. */
		createSharedPrefix(sharedTokens) {
			const prefixSegment = createFittingPrefix(sharedTokens);
			if (sharedTokens === 0) return prefixSegment;
			const root = fillToTokens(prefixSegment, sharedTokens);
			sharedPrefixes.set(root, {fresh: prefixSegment.getText(), sessions: 0});
			return root;
		},
		createAgentPrefix(root, totalTokens) {
			const sharedPrefix = sharedPrefixes.get(root);
			if (!sharedPrefix) return createFittingPrefix(totalTokens);
			const agentSession = openSession(agent, {nonce: sharedPrefix.fresh, number: ++sharedPrefix.sessions, tokens: 0});
			const requestTemplate = {
				...buildRequestTemplate(agentSession, agent),
				tools: (root as AgentPromptSegment).envelope.tools,
			};
			const agentNonce = generateNonce();
			const callSegment = appendAssistantMessage(root, {
				buildMessage: () => ({text: agentNonce}),
				reasoningTokens: 0,
				otherTokens: nonceTokens,
			});
			return {...callSegment, envelope: requestTemplate} as AgentPromptSegment;
		},
	};
	/** Maximum tokens that an assistant message adds beyond its own text. */
	const replyOverheadTokens = Math.max(overheads.call + (overheads.reasoningWrapperTokens ?? 0), overheads.userTurn);
	return {
		...promptBuilder,
		replyOverheadTokens,
		createPrefixSegment,
		reply: appendAssistantMessage,
		buildScriptedReasoning,
	};
}

export type AgentPromptBuilder = ReturnType<typeof createAgentPromptBuilder>;

export const isAgentPromptBuilder = (promptBuilder: PromptBuilder): promptBuilder is AgentPromptBuilder =>
	'reply' in promptBuilder;

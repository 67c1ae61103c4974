import {BodyWriter, getRequestTemplate} from '../../../api/protocols/body-writer.ts';
import {limits} from '../../../base/limits.ts';
import {findLongestPrefix, type PromptSegment} from '../../../prompts/prompt-builder.ts';
import type {AgentPromptBuilder, AssistantMessageSpec, TokenOverheads} from '../../shared/as/agent-prompt-builder.ts';
import type {DeveloperRequest} from '../work/workload-source.ts';

/** The coding agent that all developers emulate. `root` is their shared prompt prefix. */
export type TeamAgent = {promptBuilder: AgentPromptBuilder; overheads: TokenOverheads; root: PromptSegment};

/** Tokens reserved for a short user message or tool result, plus some reasoning. */
const minTextTokens = 16;

/** A long context consists of this many messages, so that it can be truncated to almost any size. */
const messagesPerContext = 24;

const emptyAssistantMessage: AssistantMessageSpec = {buildMessage: () => ({}), reasoningTokens: 0, otherTokens: 0};

/**
 * The agent's full system prompt and tools are used if they leave at least this fraction of a session's first prompt.
 */
const minUniqueRatio = 0.2;

export function createTeamAgent(
	promptBuilder: AgentPromptBuilder,
	overheads: TokenOverheads,
	firstContext: number,
): TeamAgent {
	const fitsFullPrefix = overheads.prefixTokens.full < firstContext * (1 - minUniqueRatio);
	return {
		promptBuilder,
		overheads,
		root: promptBuilder.createSharedPrefix(
			Math.round(overheads.prefixTokens[fitsFullPrefix ? 'full' : 'least']) + minTextTokens,
		),
	};
}

export const getMinGrowthTokens = ({promptBuilder}: TeamAgent): number =>
	Math.ceil(promptBuilder.replyOverheadTokens + 2 * minTextTokens);

/** Minimum context: the shared prefix, one session-specific tool call, and a user message. */
export const getMinContextTokens = (agent: TeamAgent): number =>
	Math.ceil(agent.root.tokens + 2 * getMinGrowthTokens(agent));

/** Returns the headers sent with `prompt`. They identify its session, which a router may use to select a replica. */
export const getPromptHeaders = (prompt: PromptSegment): Record<string, string> =>
	getRequestTemplate(prompt)?.headers ?? {};

export const createSessionHeaders = ({promptBuilder, root}: TeamAgent): Record<string, string> =>
	getPromptHeaders(promptBuilder.createAgentPrefix(root, 0));

/** One developer's conversation. It persists across levels so that its cached context need not be prefilled again. */
export class DeveloperConversation {
	readonly writer = new BodyWriter();
	#prompt: PromptSegment | null = null;
	#lastOutputTokens = 0;
	#textCount = 0;
	/**
	 * Tokens by which the server's count of the prefilled context fell short of the target. Null before the first
	 * request.
	 */
	#deficitTokens: number | null = null;

	constructor(
		readonly number: number,
		readonly agent: TeamAgent,
	) {}

	get tokens(): number {
		return this.#prompt?.tokens ?? 0;
	}

	/** Truncates or extends the conversation to `tokens` tokens. The result always ends in unsent text. */
	resize(tokens: number): PromptSegment {
		const minGrowthTokens = getMinGrowthTokens(this.agent);
		const stepTokens = Math.max(tokens / messagesPerContext, minGrowthTokens * 4);
		let prompt = this.#findPrefixWithin(tokens - minGrowthTokens);
		do {
			const size = tokens - prompt.tokens < stepTokens + minGrowthTokens ? tokens : prompt.tokens + stepTokens;
			prompt = this.#appendTurn(prompt, emptyAssistantMessage, {userTurn: true, context: size});
		} while (prompt.tokens < tokens - minGrowthTokens);
		this.#prompt = prompt;
		this.#lastOutputTokens = 0;
		this.#deficitTokens = null;
		return prompt;
	}

	/** Builds the prompt of the next request. `previousContext` is the target size of the previous request. */
	buildNextPrompt(request: DeveloperRequest, previousContext: number): PromptSegment {
		const {promptBuilder} = this.agent;
		const previousPrompt = this.#prompt;
		if (previousPrompt && request.prefixTokens >= previousContext) {
			// Carry the deficit forward: if all developers made it up, the level would start with a prefill burst that is not
			// part of the workload.
			this.#deficitTokens ??= Math.max(0, previousContext - previousPrompt.tokens);
			const context = request.context - this.#deficitTokens;
			const availableTokens = context - previousPrompt.tokens - promptBuilder.replyOverheadTokens - minTextTokens;
			const assistantMessage = promptBuilder.buildScriptedReasoning(
				previousPrompt,
				Math.max(1, Math.min(this.#lastOutputTokens, availableTokens)),
				this.#getNextSeed(),
			);
			this.#prompt = this.#appendTurn(previousPrompt, assistantMessage, {userTurn: request.userTurn, context});
		} else {
			this.#deficitTokens = 0;
			this.#prompt = this.#findPrefixWithin(request.prefixTokens);
			this.#prompt = this.#appendTurn(this.#prompt, emptyAssistantMessage, {userTurn: true, context: request.context});
		}
		this.#lastOutputTokens = request.output;
		return this.#prompt;
	}

	/** Returns the longest earlier prompt of at most `tokens` tokens, or else the start of a new session. */
	#findPrefixWithin(tokens: number): PromptSegment {
		const {promptBuilder, root} = this.agent;
		const earlierPrompt = findLongestPrefix(
			this.#prompt,
			segment => segment.role === 'user' && segment.tokens <= tokens,
		);
		if (earlierPrompt && earlierPrompt.depth > root.depth) return earlierPrompt;
		return promptBuilder.appendFiller(
			promptBuilder.createAgentPrefix(root, 0),
			'user',
			minTextTokens,
			this.#getNextSeed(),
		);
	}

	#appendTurn(
		previous: PromptSegment,
		assistantMessage: AssistantMessageSpec,
		{userTurn, context}: Pick<DeveloperRequest, 'userTurn' | 'context'>,
	): PromptSegment {
		const {promptBuilder} = this.agent;
		return promptBuilder.fillToSize(
			promptBuilder.reply(previous, assistantMessage, {endsWork: userTurn}),
			context,
			this.#getNextSeed(),
		);
	}

	/** Returns a seed that is unique across all texts of all developers. */
	#getNextSeed = () => this.#textCount++ * (limits.agents + 1) + this.number;
}

import type {Completion} from '../../api/protocols/completion.ts';
import {estimateTokens} from '../../prompts/corpus.ts';
import {findLongestPrefix, type PromptBuilder, type PromptSegment} from '../../prompts/prompt-builder.ts';
import {
	type AgentPromptBuilder,
	type AssistantMessageSpec,
	isAgentPromptBuilder,
} from '../shared/as/agent-prompt-builder.ts';
import {toAssistantMessage} from '../shared/as/assistant-message.ts';
import type {ScriptedTurn} from './script.ts';

/** Minimum token count of a message. */
const minMessageTokens = 4;

/** One agent's prompts. Each is built lazily, using the token counts that the server has reported so far. */
export class AgentPromptHistory {
	readonly #prompts = new Map<number, PromptSegment>();
	readonly #replies = new Map<number, {text: string; tokens: number}>();
	readonly #agentReplies = new Map<number, AssistantMessageSpec>();

	constructor(
		readonly promptBuilder: PromptBuilder,
		readonly sharedPrefix: PromptSegment,
		readonly turns: ScriptedTurn[],
		readonly agent: number,
		/** Returns the target prompt size of a turn. */
		readonly getTargetTokens: (turn: ScriptedTurn) => number,
	) {}

	/**
	 * Stores the model's response as the next assistant message. Reasoning is sent back only when emulating a coding
	 * agent.
	 */
	recordCompletion(index: number, reply: Completion): void {
		if (isAgentPromptBuilder(this.promptBuilder)) {
			this.#agentReplies.set(index, toAssistantMessage(reply));
			return;
		}
		const {content, usage, hasReasoning} = reply;
		if (content.trim() === '') return;
		const reportedTokens =
			usage.output !== null && (!hasReasoning || usage.reasoning) && usage.output - (usage.reasoning ?? 0);
		this.#replies.set(index, {text: content, tokens: reportedTokens || estimateTokens(content)});
	}

	getPrompt(index: number): PromptSegment {
		const missingIndexes: number[] = [];
		for (
			let turnIndex: number | null = index;
			turnIndex !== null && !this.#prompts.has(turnIndex);
			turnIndex = this.#getTurn(turnIndex).parent
		)
			missingIndexes.push(turnIndex);
		for (const turnIndex of missingIndexes.reverse()) this.#prompts.set(turnIndex, this.#buildPrompt(turnIndex));
		return this.#prompts.get(index) as PromptSegment;
	}

	#getTurn = (index: number) => this.turns[index] as ScriptedTurn;

	#buildPrompt(index: number): PromptSegment {
		const {promptBuilder} = this;
		const turn = this.#getTurn(index);
		const targetTokens = this.getTargetTokens(turn);
		const seed = this.agent * this.turns.length + index;
		const branchOffsets = [...new Set(turn.branchOffsets)]
			.filter(endOffset => endOffset < targetTokens)
			.sort((a, b) => a - b);
		let prompt = this.#buildPrefix(turn, targetTokens, branchOffsets[0] ?? targetTokens, seed);
		// For a coding agent, each additional segment needs its own tool call.
		const minStepTokens = isAgentPromptBuilder(promptBuilder) ? promptBuilder.corpus.pairTokens / 2 : 1;
		for (const endOffset of [...branchOffsets, targetTokens]) {
			const needsUserMessage = endOffset === targetTokens && prompt.role !== 'user';
			if (endOffset - prompt.tokens >= minStepTokens || needsUserMessage)
				prompt = promptBuilder.fillToSize(prompt, endOffset, seed);
		}
		return prompt;
	}

	/** Builds the part of the prompt before the turn's tool output, which must start within `maxPrefixTokens`. */
	#buildPrefix(
		{parent, prefix, userTurn}: ScriptedTurn,
		targetTokens: number,
		maxPrefixTokens: number,
		seed: number,
	): PromptSegment {
		const {promptBuilder, sharedPrefix} = this;
		const parentPrompt = parent === null ? undefined : this.#prompts.get(parent);
		if (parent === null || !parentPrompt) return promptBuilder.createAgentPrefix(sharedPrefix, targetTokens);

		if (prefix < this.#getTurn(parent).context) {
			const commonPrefix = findLongestPrefix(
				parentPrompt,
				segment => segment.tokens <= Math.min(prefix * 1.002 + 4, targetTokens),
			);
			if (!commonPrefix || commonPrefix.depth <= sharedPrefix.depth)
				return promptBuilder.createAgentPrefix(sharedPrefix, targetTokens);
			// Append a nonce so that two branches diverge immediately, since their texts could start identically.
			return targetTokens - commonPrefix.tokens > promptBuilder.corpus.nonceTokens
				? promptBuilder.appendNonce(commonPrefix, 'user')
				: commonPrefix;
		}

		if (isAgentPromptBuilder(promptBuilder)) {
			const assistantMessage =
				this.#agentReplies.get(parent) ??
				this.#buildScriptedReasoning(promptBuilder, parentPrompt, parent, maxPrefixTokens, seed);
			return promptBuilder.reply(parentPrompt, assistantMessage, {endsWork: userTurn});
		}
		const liveReply = this.#replies.get(parent);
		if (liveReply) return promptBuilder.appendText(parentPrompt, 'assistant', liveReply.text, liveReply.tokens);
		const freeTokens = maxPrefixTokens - parentPrompt.tokens - promptBuilder.corpus.pairTokens - minMessageTokens;
		if (freeTokens < minMessageTokens) return parentPrompt;
		return promptBuilder.appendFiller(
			parentPrompt,
			'assistant',
			Math.min(this.#getTurn(parent).output, freeTokens),
			seed,
		);
	}

	/**
	 * A scripted response consists of reasoning, which exposes a chat template that drops reasoning even if the model
	 * produces none.
	 */
	#buildScriptedReasoning(
		promptBuilder: AgentPromptBuilder,
		parentPrompt: PromptSegment,
		parent: number,
		maxPrefixTokens: number,
		seed: number,
	): AssistantMessageSpec {
		const freeTokens = maxPrefixTokens - parentPrompt.tokens - promptBuilder.replyOverheadTokens - minMessageTokens;
		return promptBuilder.buildScriptedReasoning(
			parentPrompt,
			Math.max(minMessageTokens, Math.min(this.#getTurn(parent).output, freeTokens)),
			seed,
		);
	}
}

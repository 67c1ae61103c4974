import type {Completion} from '../../api/protocols/completion.ts';
import type {Conversation, MessagePart} from '../../api/protocols/conversation.ts';
import type {TokenCountAudit} from '../../schema/request-audit.ts';
import {isPlainPrompt, type RequestPrompt} from '../request-body.ts';
import type {UsageSemantics} from '../usage-semantics.ts';

/** No tokenizer averages more than this on prose or source code. */
const maxCharactersPerToken = 7;

/** An uncalibrated prompt has at least this fraction of its estimated tokens. */
const minEstimateRatio = 0.5;

const toleranceTokens = 24;

/** Two requests whose sizes differ by this factor cannot have the same token count. */
const constantSizeRatio = 4;

/** Excludes reasoning, which a chat template may drop. */
function countTextCharacters(content: string | MessagePart[]): number {
	if (typeof content === 'string') return content.length;
	let characters = 0;
	for (const part of content) {
		if (part.type === 'text') characters += part.text.length;
		else if (part.type === 'tool_result') characters += countTextCharacters(part.content);
	}
	return characters;
}

function countRenderedCharacters({messages, tools = []}: Conversation): number {
	let characters = 0;
	for (const {content} of messages) characters += countTextCharacters(content);
	for (const tool of tools)
		if (tool.type === 'function' && !tool.extra?.defer_loading)
			characters += tool.name.length + (tool.description?.length ?? 0);
	return characters;
}

/** Returns a lower bound on the token count of `prompt` that holds for any tokenizer and chat template. */
export function computeMinTokens(prompt: RequestPrompt): number {
	if (isPlainPrompt(prompt))
		return prompt.prompt.length / (typeof prompt.prompt === 'string' ? maxCharactersPerToken : 1);
	if ('passage' in prompt) return prompt.passage.tokens * minEstimateRatio;
	return countRenderedCharacters(prompt) / maxCharactersPerToken;
}

type Undercounts = {count: number; example: TokenCountAudit['example']};

type ApiCounts = {
	/** Undercounts with an explicit cached count of 0, which excluded cached tokens cannot explain. */
	uncached: Undercounts;
	possiblyCached: Undercounts;
	smallestRequest: {bytes: number; countedTokens: number} | null;
};

/** Compares the token counts that a server reports with what was sent and received. */
export class TokenCountAuditor {
	#checkedCount = 0;
	#constantCount = 0;
	#zeroOutputCount = 0;
	readonly #countsByApi = new Map<UsageSemantics, ApiCounts>();
	readonly #contradictedUsages = new WeakSet<Completion['usage']>();

	/** `semantics` identifies the API. */
	addCompletion(
		semantics: UsageSemantics,
		prompt: RequestPrompt,
		{length: bytes}: string | Buffer,
		completion: Completion,
	): void {
		const {usage, estimatedOutputTokens} = completion;
		if (usage.prompt === null) return;
		this.#checkedCount++;
		if (!usage.output && estimatedOutputTokens > 0) this.#zeroOutputCount++;
		const counts = this.#getApiCounts(semantics);
		const {smallestRequest} = counts;
		if (!smallestRequest || bytes < smallestRequest.bytes)
			counts.smallestRequest = {bytes, countedTokens: usage.prompt};
		else if (bytes > smallestRequest.bytes * constantSizeRatio && this.isConstant(semantics, usage.prompt))
			this.#constantCount++;
		this.compareCount(semantics, completion, computeMinTokens(prompt));
	}

	/** Records an undercount if the prompt of `completion`, which has at least `minTokens` tokens, was counted lower. */
	compareCount(semantics: UsageSemantics, {usage}: Completion, minTokens: number): void {
		// Even the shortest prompt has more than one token.
		const lowerBound = Math.max(minTokens - toleranceTokens, Math.min(minTokens, 2));
		if (usage.prompt === null || usage.prompt >= lowerBound || this.isContradicted(usage)) return;
		this.#contradictedUsages.add(usage);
		const counts = this.#getApiCounts(semantics);
		const undercounts = usage.cached === 0 ? counts.uncached : counts.possiblyCached;
		undercounts.count++;
		undercounts.example ??= {counted_tokens: usage.prompt, min_tokens: Math.floor(minTokens)};
	}

	isContradicted(usage: Completion['usage']): boolean {
		return this.#contradictedUsages.has(usage);
	}

	/** Whether the API also reported `countedTokens` for a request with fewer bytes than that. */
	isConstant(semantics: UsageSemantics, countedTokens: number): boolean {
		const {smallestRequest} = this.#getApiCounts(semantics);
		return smallestRequest?.countedTokens === countedTokens && smallestRequest.bytes < countedTokens;
	}

	#getApiCounts(semantics: UsageSemantics): ApiCounts {
		return this.#countsByApi.getOrInsertComputed(semantics, () => ({
			uncached: {count: 0, example: null},
			possiblyCached: {count: 0, example: null},
			smallestRequest: null,
		}));
	}

	getSummary(): TokenCountAudit {
		const undercounts = [...this.#countsByApi].flatMap(([semantics, {uncached, possiblyCached}]) =>
			semantics.excludesCachedTokens ? [uncached] : [uncached, possiblyCached],
		);
		return {
			checked: this.#checkedCount,
			undercounted: undercounts.reduce((total, {count}) => total + count, 0),
			example: undercounts.find(({example}) => example)?.example ?? null,
			constant: this.#constantCount,
			zero_output: this.#zeroOutputCount,
		};
	}
}

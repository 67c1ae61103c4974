import type {DraftTokenCounts} from '../../schema/speculation.ts';

/** Normalized token counts of a response. `prompt` includes `cached`, and `output` includes `reasoning`. */
export type TokenUsage = {
	prompt: number | null;
	output: number | null;
	cached: number | null;
	reasoning: number | null;
	/** The server reported no cached tokens; `cached` is inferred from the tokens missing from its prompt count. */
	isCachedInferred?: boolean;
	/**
	 * The server reported more cached tokens than prompt tokens. `cached` is then null and must not be interpreted as 0.
	 */
	cachedExceedsPrompt?: true;
	drafted?: DraftTokenCounts;
};

/** Token counts as the server reports them, before determining whether `prompt` includes cached tokens. */
export type RawTokenCounts = Record<'prompt' | 'output' | 'cached' | 'reasoning' | 'total', number | null> & {
	/** Prompt tokens newly written to the cache. */
	cacheWrite: number | null;
	/** Cached tokens reported under Anthropic's field names, which are excluded from the prompt count. */
	cacheRead: number | null;
	drafted?: DraftTokenCounts;
};

export const createEmptyCounts = (): RawTokenCounts => ({
	prompt: null,
	output: null,
	cached: null,
	reasoning: null,
	total: null,
	cacheWrite: null,
	cacheRead: null,
});

/** Unvalidated JSON: any field may be missing or of another type. */
export type UnvalidatedJson = {readonly [key: string]: UnvalidatedJson | undefined} | null;

/** Also accepts numeric strings, which some gateways send. */
export function parseTokenCount(value: unknown): number | null {
	const count = typeof value === 'string' && /^\d+(\.0+)?$/.test(value) ? Number(value) : value;
	return Number.isSafeInteger(count) && (count as number) >= 0 ? (count as number) : null;
}

/** Takes the maximum, since a translating gateway may leave one alias of a count at 0 and set another. */
function getMaxCount(...values: unknown[]): number | null {
	let maxCount: number | null = null;
	for (const value of values) {
		const count = value === undefined ? null : parseTokenCount(value);
		if (count !== null && count >= (maxCount ?? 0)) maxCount = count;
	}
	return maxCount;
}

/** A `count` of 0 is often a placeholder, so it never replaces `previousCount`. */
export const mergeCount = (count: number | null, previousCount: number | null) => count || (previousCount ?? count);

function addCacheCounts(counts: RawTokenCounts, usage: NonNullable<UnvalidatedJson>): void {
	const details = usage.prompt_tokens_details ?? usage.input_tokens_details ?? usage.prompt_token_details;
	const cacheRead = getMaxCount(
		usage.cache_read_input_tokens,
		usage.cacheReadInputTokens,
		details?.cache_read_input_tokens,
	);
	const cached = getMaxCount(
		cacheRead,
		details?.cached_tokens,
		usage.prompt_cache_hit_tokens,
		usage.cached_tokens,
		usage.num_cached_tokens,
		usage.cached_prompt_tokens,
		usage.cache_read_tokens,
		usage.cachedContentTokenCount,
	);
	const cacheWrite = getMaxCount(
		usage.cache_creation_input_tokens,
		usage.cacheWriteInputTokens,
		details?.cache_write_tokens,
		details?.cache_creation_tokens,
	);
	counts.cacheRead = mergeCount(cacheRead, counts.cacheRead);
	counts.cached = mergeCount(cached, counts.cached);
	counts.cacheWrite = mergeCount(cacheWrite, counts.cacheWrite);
}

/**
 * Merges one usage object into `counts`, accepting OpenAI, Anthropic, Gemini and Bedrock field names, since gateways
 * mix them. Usage is cumulative, so the latest values replace earlier ones. Returns the object's output tokens.
 */
export function addUsage(counts: RawTokenCounts, usage: UnvalidatedJson | undefined): number | null {
	if (!usage) return null;
	const details = usage.completion_tokens_details ?? usage.output_tokens_details;
	const prompt = getMaxCount(
		usage.prompt_tokens,
		usage.input_tokens,
		usage.promptTokens,
		usage.inputTokens,
		usage.promptTokenCount,
	);
	const output = getMaxCount(
		usage.completion_tokens,
		usage.output_tokens,
		usage.completionTokens,
		usage.outputTokens,
		usage.candidatesTokenCount,
	);
	const reasoning = getMaxCount(details?.reasoning_tokens, usage.reasoning_tokens, usage.thoughtsTokenCount);
	counts.prompt = mergeCount(prompt, counts.prompt);
	counts.output = output || counts.output;
	counts.reasoning = mergeCount(reasoning, counts.reasoning);
	counts.total = getMaxCount(usage.total_tokens, usage.totalTokens, usage.totalTokenCount) || counts.total;
	addCacheCounts(counts, usage);
	// xAI and Gemini exclude reasoning tokens from the output count, which their total reveals.
	if (output && reasoning && counts.total === (counts.prompt ?? 0) + output + reasoning)
		counts.output = output + reasoning;
	return output || null;
}

/** Whether the counts alone show that `prompt` excludes cached tokens. */
export function isCachedExcludedFromPrompt({
	prompt,
	output,
	cached,
	cacheWrite,
	cacheRead,
	total,
}: RawTokenCounts): boolean {
	if (prompt === null) return false;
	const cacheTokens = (cached ?? 0) + (cacheWrite ?? 0);
	return (cacheRead ?? 0) > prompt || (cacheTokens > 0 && total === prompt + cacheTokens + (output ?? 0));
}

function computeTotalPromptTokens(counts: RawTokenCounts, excludesCachedTokens: boolean): number | null {
	const {prompt, cached, cacheWrite} = counts;
	if (prompt === null) return null;
	if (excludesCachedTokens || isCachedExcludedFromPrompt(counts)) return prompt + (cached ?? 0) + (cacheWrite ?? 0);
	// If the cache-write and cached tokens exceed `prompt`, the cache-write tokens were not included in it.
	return cacheWrite && cacheWrite + (cached ?? 0) > prompt ? prompt + cacheWrite : prompt;
}

/** `excludesCachedTokens` means that earlier responses showed that the server counts only computed prompt tokens. */
export function normalizeUsage(counts: RawTokenCounts, excludesCachedTokens: boolean): TokenUsage {
	const prompt = computeTotalPromptTokens(counts, excludesCachedTokens) || null;
	const {cached, output, reasoning, drafted} = counts;
	const usage = {prompt, output, cached, reasoning, ...(drafted && {drafted})};
	return (cached ?? 0) > (prompt ?? 0) ? {...usage, cached: null, cachedExceedsPrompt: true} : usage;
}

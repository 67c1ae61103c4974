import {type Corpus, createEstimatedCorpus, estimateTokens, type Snippet} from './corpus.ts';
import {generateNonce} from './nonce.ts';
import {toolDefinitions} from './tool-output.ts';

/** A plain-text message, which every API supports. */
export type PlainTextMessage = {role: 'system' | 'user' | 'assistant'; content: string};

/** The server's two methods of counting tokens. Each resolves to null if unavailable. */
export type TokenCounters = {
	countByTokenizer(text: string): Promise<number | null>;
	/** Returns the prompt tokens reported in the usage of a one-token request. */
	countByUsage(messages: PlainTextMessage[]): Promise<number | null>;
};

type TokenCountFunction = (text: string) => Promise<number | null>;

const anchorLine = 'Here is the output.';

/** A token count can be wrong: a server may truncate the prompt or report constant usage. */
const isPlausible = (text: string, tokens: number | null): tokens is number =>
	tokens !== null && tokens >= text.length / 16 && tokens <= text.length * 1.1 + 1;

/** Counts the tokens that a text adds after `anchorLine`, which excludes the counter's constant overhead. */
const createIncrementalCounter =
	(countTokens: TokenCountFunction, baseTokens: number): TokenCountFunction =>
	async text => {
		const total = await countTokens(`${anchorLine}\n${text}`);
		return total !== null && isPlausible(text, total - baseTokens) ? total - baseTokens : null;
	};

const getTokenDensity = ({lines, tokens}: Snippet) => tokens / lines.join('\n').length;

async function countCorpusTokens(estimatedCorpus: Corpus, countTokens: TokenCountFunction): Promise<Corpus | null> {
	const snippets: Snippet[] = [];
	for (const {lines} of estimatedCorpus.snippets.toReversed()) {
		const tokens = await countTokens(lines.join('\n'));
		const previousSnippet = snippets[0];
		if (tokens === null && !previousSnippet) return null;
		// A token density below 70% of the previous snippet's indicates that the server truncated the snippet.
		if (
			tokens === null ||
			(previousSnippet && getTokenDensity({lines, tokens}) < getTokenDensity(previousSnippet) * 0.7)
		)
			break;
		snippets.unshift({lines, tokens});
	}
	// Average over 8 nonces, since their token counts vary slightly.
	const nonces = Array.from({length: 8}, generateNonce).join('\n');
	const nonceTokens = ((await countTokens(nonces)) ?? estimateTokens(nonces)) / 8;
	const toolTokens = (await countTokens(toolDefinitions)) ?? estimatedCorpus.toolTokens;
	return {...estimatedCorpus, snippets, nonceTokens, toolTokens, calibrated: true};
}

/** Plausible template overhead in tokens for an extra message pair. Outside this range, the counts are not additive. */
const pairTokensRange = {min: -8, max: 200};

/** Counts a corpus with the tokenize endpoint if it exists and agrees with usage; otherwise with usage. */
async function measureCorpus(
	counters: TokenCounters,
	getSystemText: () => string,
	seed: number,
	maxPromptTokens: number,
) {
	const buildMessages = (content: string): PlainTextMessage[] => [
		{role: 'system', content: getSystemText()},
		{role: 'user', content},
	];
	const countWithUsage: TokenCountFunction = text => counters.countByUsage(buildMessages(text));
	const [usageBase, anchorTokens] = await Promise.all([
		countWithUsage(anchorLine),
		counters.countByTokenizer(anchorLine),
	]);
	const usageCounter = usageBase === null ? null : createIncrementalCounter(countWithUsage, usageBase);
	const tokenizerCounter =
		anchorTokens === null ? null : createIncrementalCounter(counters.countByTokenizer, anchorTokens);

	// Tokenizing is nearly free for the server, so it can count a more varied corpus.
	let corpus =
		tokenizerCounter && (await countCorpusTokens(createEstimatedCorpus(seed, 6, maxPromptTokens), tokenizerCounter));
	let countTokens = tokenizerCounter;
	const sample = corpus?.snippets[0];
	const usageTokens = sample && (await usageCounter?.(sample.lines.join('\n')));
	if (
		usageCounter &&
		(!sample ||
			(usageTokens && usageTokens > sample.tokens * 1.01 + 2) ||
			(usageTokens && usageTokens < sample.tokens * 0.99 - 2))
	) {
		corpus = await countCorpusTokens(createEstimatedCorpus(seed, 1, maxPromptTokens), usageCounter);
		countTokens = usageCounter;
	}
	if (!corpus || !countTokens) return {corpus: createEstimatedCorpus(seed, 6, maxPromptTokens), isAdditive: false};
	if (usageBase === null) return {corpus, isAdditive: true};

	const lineTokens = (await countTokens(anchorLine)) ?? estimateTokens(anchorLine);
	const systemTokens = (await countTokens(getSystemText())) ?? corpus.nonceTokens;
	const largestSnippet = corpus.snippets[0] as Snippet;
	const tokensWithPair = await counters.countByUsage([
		...buildMessages(`${anchorLine}\n${largestSnippet.lines.join('\n')}`),
		{role: 'assistant', content: anchorLine},
		{role: 'user', content: anchorLine},
	]);
	const pairTokens =
		tokensWithPair === null ? Number.NaN : tokensWithPair - usageBase - largestSnippet.tokens - 2 * lineTokens;
	const isAdditive = pairTokens > pairTokensRange.min && pairTokens < pairTokensRange.max;
	const templateTokens = usageBase - lineTokens - systemTokens;
	return {corpus: {...corpus, templateTokens, pairTokens: isAdditive ? pairTokens : corpus.pairTokens}, isAdditive};
}

/**
 * Calibrates a corpus with the server's token counts. All requests share a prefix and the last extends an earlier one,
 * so they also reveal whether the server reports cached tokens. If the server excludes cached tokens from its count,
 * calibration is repeated with a new nonce per request.
 */
export async function calibrateCorpus(counters: TokenCounters, seed: number, maxPromptTokens: number): Promise<Corpus> {
	const usageRecords: {messages: PlainTextMessage[]; tokens: number}[] = [];
	async function recordUsage(messages: PlainTextMessage[]): Promise<number | null> {
		const tokens = await counters.countByUsage(messages);
		if (tokens !== null) usageRecords.push({messages, tokens});
		return tokens;
	}

	const systemNonce = generateNonce();
	const {corpus, isAdditive} = await measureCorpus(
		{...counters, countByUsage: recordUsage},
		() => systemNonce,
		seed,
		maxPromptTokens,
	);
	const [largestRecord] = usageRecords.sort((a, b) => b.tokens - a.tokens);
	if (isAdditive || !largestRecord) return corpus;
	const repeatedTokens = await counters.countByUsage(largestRecord.messages);
	if (repeatedTokens === null || repeatedTokens === largestRecord.tokens) return corpus;
	return (await measureCorpus(counters, generateNonce, seed, maxPromptTokens)).corpus;
}

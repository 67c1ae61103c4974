import {createRandom, type Random} from '../base/random.ts';
import {generateNonce} from './nonce.ts';
import {generateProseLines, generateToolOutput, toolDefinitions} from './tool-output.ts';

/** Lines with a known token count, which includes a line break before each line. */
export type Snippet = {lines: string[]; tokens: number};

/**
 * Snippets from which text of any token count is built without a tokenizer. Tokens do not span line breaks, so snippet
 * counts are additive in any order of snippets and lines.
 */
export type Corpus = {
	/** Sorted by size, descending; the smallest snippets are prose. */
	snippets: Snippet[];
	/** Token counts of a nonce and of the tool definitions, each on its own line. */
	nonceTokens: number;
	toolTokens: number;
	/**
	 * Chat template overhead in tokens for a system plus a user message, and for each further assistant and user pair.
	 */
	templateTokens: number;
	pairTokens: number;
	/** Role that carries the system prompt: `user` if the template has no system role. */
	systemRole: 'system' | 'user';
	/** False if the server provided no token counts, so the sizes are estimates. */
	calibrated: boolean;
};

const snippetCharacters = [4800, 2000, 700, 200, 200];
const defaultCharactersPerToken = 3.4;

export const estimateTokens = (text: string): number => Math.round((text.length + 1) / defaultCharactersPerToken);

/** Creates snippets with estimated token counts, none larger than `maxPromptTokens` requires. */
export function createEstimatedCorpus(seed: number, snippetsPerSize: number, maxPromptTokens: number): Corpus {
	const random = createRandom(seed);
	const snippets = snippetCharacters
		.filter(characters => characters <= Math.max(200, maxPromptTokens * 2))
		.flatMap(characters =>
			Array.from({length: snippetsPerSize}, () =>
				(characters > 200 ? generateToolOutput : generateProseLines)(characters, random),
			),
		)
		.map(lines => ({lines, tokens: estimateTokens(lines.join('\n'))}));
	return {
		snippets,
		nonceTokens: estimateTokens(generateNonce()),
		toolTokens: estimateTokens(toolDefinitions),
		templateTokens: 12,
		pairTokens: 8,
		systemRole: 'system',
		calibrated: false,
	};
}

function rotateLines({lines}: Snippet, random: Random): string {
	const start = random.generateInteger(lines.length);
	return [...lines.slice(start), ...lines.slice(0, start)].join('\n');
}

/** Truncates `text` at the word boundary nearest to `ratio` of its length. */
function truncateAtWord(text: string, ratio: number): string {
	const targetOffset = Math.round(text.length * ratio);
	const previousBoundary = Math.max(text.lastIndexOf(' ', targetOffset), text.lastIndexOf('\n', targetOffset));
	const nextBoundary = targetOffset + text.slice(targetOffset).search(/\s|$/);
	return text.slice(
		0,
		previousBoundary > 0 && targetOffset - previousBoundary < nextBoundary - targetOffset
			? previousBoundary
			: nextBoundary,
	);
}

/** Generates non-empty text of about `tokens` tokens, including a leading line break. */
export function generateTextOfSize({snippets}: Corpus, tokens: number, random: Random): string {
	const texts: string[] = [];
	let remainingTokens = tokens;
	let previous: Snippet | undefined;
	for (;;) {
		const fittingSnippets = snippets.filter(snippet => snippet.tokens <= remainingTokens);
		const largest = fittingSnippets[0];
		if (!largest) break;
		// Prefer large snippets: each count may be off by a fraction of a token, and many small snippets would accumulate
		// that error.
		const candidates = fittingSnippets.filter(snippet => snippet.tokens * 3 > largest.tokens);
		const nonRepeatingCandidates = candidates.filter(snippet => snippet !== previous);
		previous = random.pickItem(nonRepeatingCandidates.length > 0 ? nonRepeatingCandidates : candidates);
		texts.push(rotateLines(previous, random));
		remainingTokens -= previous.tokens;
	}
	if (remainingTokens >= 1 || texts.length === 0) {
		const snippet = snippets.at(-1 - random.generateInteger(2)) ?? (snippets[0] as Snippet);
		texts.push(
			truncateAtWord(rotateLines(snippet, random), Math.min(1, Math.max(remainingTokens, 1) / snippet.tokens)),
		);
	}
	return texts.join('\n');
}

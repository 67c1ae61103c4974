import {createRandom} from '../base/random.ts';
import type {PlainTextMessage} from './calibrate.ts';
import {type Corpus, generateTextOfSize} from './corpus.ts';
import {generateNonce} from './nonce.ts';
import {toolDefinitions} from './tool-output.ts';

/**
 * A node in a linked list of prompt segments: the last segment represents the entire prompt, and prompts with a common
 * prefix share its segments. A segment with its predecessor's role continues the same message.
 */
export type PromptSegment = {
	readonly previous: PromptSegment | null;
	readonly depth: number;
	readonly role: PlainTextMessage['role'];
	/** Generates the text lazily and deterministically, so a long history uses no memory for text. */
	readonly getText: () => string;
	/**
	 * Cumulative prompt tokens up to the end of this segment, including template overhead. The server's count replaces
	 * the estimate.
	 */
	tokens: number;
	/** Whether a request has included this segment, so that an ideal cache would contain it. */
	sent: boolean;
};

/** Prompts with fewer tokens omit the tool definitions. */
const minTokensForTools = 512;

/** Builds prompts of exact token counts. The text is determined by `seeds`, except for the nonces. */
export function createPromptBuilder(corpus: Corpus, ...seeds: number[]) {
	function appendSegment(
		previous: PromptSegment | null,
		requestedRole: PromptSegment['role'],
		getText: () => string,
		tokens: number,
	): PromptSegment {
		const role = requestedRole === 'system' ? corpus.systemRole : requestedRole;
		const startsPair = role === 'assistant' && previous?.role !== role;
		const precedingTokens = previous ? previous.tokens + (startsPair ? corpus.pairTokens : 0) : corpus.templateTokens;
		return {previous, depth: (previous?.depth ?? -1) + 1, role, getText, tokens: precedingTokens + tokens, sent: false};
	}

	const appendText = (previous: PromptSegment | null, role: PromptSegment['role'], text: string, tokens: number) =>
		appendSegment(previous, role, () => text, tokens);

	const appendNonce = (previous: PromptSegment | null, role: PromptSegment['role'] = 'system') =>
		appendText(previous, role, generateNonce(), corpus.nonceTokens);

	function appendFiller(previous: PromptSegment, role: PromptSegment['role'], tokens: number, seed = 0): PromptSegment {
		const size = Math.max(1, Math.round(tokens));
		return appendSegment(
			previous,
			role,
			() => generateTextOfSize(corpus, size, createRandom(...seeds, seed, previous.depth)),
			size,
		);
	}

	return {
		corpus,
		appendText,
		appendNonce,
		appendFiller,
		/** Appends tool output that brings the prompt to `totalTokens`. */
		fillToSize: (previous: PromptSegment, totalTokens: number, seed = 0) =>
			appendFiller(previous, 'user', totalTokens - previous.tokens, seed),
		/** Creates the prefix shared by a level's prompts: a nonce, then filler up to `sharedTokens`. */
		createSharedPrefix(sharedTokens: number): PromptSegment {
			const nonceSegment = appendNonce(null);
			return sharedTokens > nonceSegment.tokens
				? appendFiller(nonceSegment, 'system', sharedTokens - nonceSegment.tokens)
				: nonceSegment;
		},
		/** Creates an agent's own prefix for a prompt of `totalTokens`: a nonce, then the tool definitions. */
		createAgentPrefix(root: PromptSegment, totalTokens: number): PromptSegment {
			const nonceSegment = appendNonce(root);
			return totalTokens - nonceSegment.tokens < minTokensForTools
				? nonceSegment
				: appendText(nonceSegment, 'system', toolDefinitions, corpus.toolTokens);
		},
	};
}
export type PromptBuilder = ReturnType<typeof createPromptBuilder>;

/** Returns the longest prefix of `prompt` whose last segment satisfies `predicate`. */
export function findLongestPrefix(
	prompt: PromptSegment | null,
	predicate: (segment: PromptSegment) => boolean,
): PromptSegment | null {
	let segment = prompt;
	while (segment && !predicate(segment)) segment = segment.previous;
	return segment;
}

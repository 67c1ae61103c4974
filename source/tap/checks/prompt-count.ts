/** Compares the server's prompt token count with the text that was sent. */
import {type Conversation, getMessageParts, type MessagePart} from '../../api/protocols/conversation.ts';
import {countSharedHistory} from '../misses/conversations.ts';
import {hasSamePrefix, isFromModel, type PromptFingerprint, sumSegmentSizes} from '../misses/fingerprint.ts';
import type {TrackedTurn} from '../misses/turn.ts';

/**
 * `too_low`: the server truncated the prompt, dropped a part of it or miscounted. `impossible`: no prompt is that short,
 * so the count is wrong. `unknown`: there is no count, or it may exclude cached tokens.
 */
export type PromptCountStatus = 'plausible' | 'too_low' | 'impossible' | 'unknown';

/** The latest plausible count of a conversation that has only grown since. Sizes are in characters. */
export type CountReference = {tokens: number; inputSize: number; modelOutputSize: number};

/** No tokenizer merges words, so this leaves a margin only for text that the chat template omits. */
const minTokensPerWord = 0.8;
/** Words are counted only for a prompt with more characters per token than this. */
const maxTypicalCharactersPerToken = 5;
/** This many added characters of input outweigh any change in the chat template's trailing tokens. */
const minGrowthCharacters = 256;
/** A shorter prompt is dominated by the chat template. */
const minCheckedCharacters = 1000;
const maxImpossibleTokens = 16;

function countWords(part: MessagePart): number {
	if (part.type === 'tool_result') return getMessageParts(part).reduce((sum, nested) => sum + countWords(nested), 0);
	return part.type === 'text' ? (part.text.match(/\S+/g)?.length ?? 0) : 0;
}

/** Excludes tools and the model's own output, which a chat template may shorten or omit. */
const countInputWords = ({messages}: Conversation): number =>
	messages
		.filter(({role}) => role !== 'assistant')
		.flatMap(getMessageParts)
		.reduce((sum, part) => sum + countWords(part), 0);

function createReference(tokens: number, {system, history, historySize}: PromptFingerprint): CountReference {
	const inputSize = sumSegmentSizes(history.filter(segment => !isFromModel(segment)));
	const callSize = sumSegmentSizes(history.filter(({kind}) => kind === 'call'));
	return {tokens, inputSize: sumSegmentSizes(system) + inputSize, modelOutputSize: historySize - inputSize - callSize};
}

const extendsPrompt = (earlier: PromptFingerprint, later: PromptFingerprint) =>
	hasSamePrefix(earlier, later) &&
	earlier.thinkingHash === later.thinkingHash &&
	countSharedHistory(earlier, later) === earlier.history.length;

/** Whether `tokens` fits a server that counts only the tokens that it did not find in its cache. */
function mayExcludeCachedTokens(tokens: number, earlier: PromptFingerprint, later: PromptFingerprint): boolean {
	const newCharacters = sumSegmentSizes(later.history.slice(countSharedHistory(earlier, later)));
	return tokens <= (newCharacters + minGrowthCharacters) / 2;
}

/**
 * A count is too low if it is below the number of words, or if it did not grow with the conversation. `earlier` is a
 * request to the same server and model that shares a prefix with `turn`.
 */
export function checkPromptCount(
	turn: TrackedTurn,
	earlier: TrackedTurn | null,
	conversation: Conversation,
	hasCachedCount: boolean,
): {status: PromptCountStatus; reference: CountReference | null} {
	const {promptTokens: tokens, prompt} = turn;
	const reference = earlier && extendsPrompt(earlier.prompt, prompt) ? earlier.countReference : null;
	if (tokens === null || turn.isPartial) return {status: 'unknown', reference};
	const current = createReference(tokens, prompt);
	const hasGrown = reference !== null && current.inputSize - reference.inputSize >= minGrowthCharacters;
	const isConstant = hasGrown && tokens === reference.tokens;
	// A chat template can drop the model's earlier reasoning, at up to one token per character.
	const hasShrunk = hasGrown && tokens < reference.tokens - reference.modelOutputSize;
	const isBelowWordCount =
		current.inputSize >= Math.max(minCheckedCharacters, tokens * maxTypicalCharactersPerToken) &&
		tokens < countInputWords(conversation) * minTokensPerWord;
	if (!isConstant && !hasShrunk && !isBelowWordCount)
		return {status: 'plausible', reference: tokens === reference?.tokens ? reference : current};
	if (!isConstant && !hasCachedCount && earlier && mayExcludeCachedTokens(tokens, earlier.prompt, prompt))
		return {status: 'unknown', reference};
	return {status: tokens <= maxImpossibleTokens ? 'impossible' : 'too_low', reference};
}

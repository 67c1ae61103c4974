/** Finds what an agent changed between two requests, and how much of the earlier prompt remains reusable. */

import {createDiffExcerpt, getCommonPrefixLength} from '../../base/text-diff.ts';
import type {MissCause, MissSubcause} from '../../schema/miss.ts';
import type {MissDiagnosis} from './diagnosis.ts';
import {
	getSegmentHashes,
	type HashedSegment,
	isFromModel,
	maxFirstLineCharacters,
	sumSegmentSizes,
} from './fingerprint.ts';
import {hashToolArguments} from './turn.ts';
import type {TurnPair} from './turn-pair.ts';

/**
 * The token offset of a change is known only within bounds, because chat templates order system prompt and tools
 * differently.
 */
export type PromptChange = MissDiagnosis & {
	minTokensBefore: number;
	estimatedTokensBefore: number;
	maxTokensBefore: number;
	/**
	 * For a system prompt change: the tokens in the rest of the system prompt, which follow the change in every template.
	 */
	systemTokensAfter?: number;
};

/** Multiplicative error bounds of a token count estimated from characters. */
const estimateBounds = {low: 0.75, high: 2};
/** A tool output that shrank to at most this fraction of its size was pruned rather than edited. */
const maxPrunedRatio = 0.5;
/** Two prompt prefixes are similar if they share at least this fraction of their text. */
const minPrefixSimilarity = 0.9;

/** Splitting text into sentences can take many times its size in heap, so longer texts count as different. */
const maxSentenceDiffCharacters = 2_000_000;
/** A date or time explains a difference if it is within this many characters of it. */
const timestampRadius = 12;
const timestampPattern = /\d{4}-\d\d-\d\d|\d\d?:\d\d/;

function describeSegmentChange(
	pair: TurnPair,
	cause: MissCause,
	subcause: MissSubcause | null,
	before?: HashedSegment,
	after?: HashedSegment,
): MissDiagnosis {
	const text = pair.getEarlierText(before);
	const excerpt = text === null ? null : createDiffExcerpt(text, pair.getLaterText(after));
	return {cause, sign: subcause, where: pair.formatLocation(after), excerpt};
}

/**
 * Length of the common prefix of two different segments. 0 if the earlier text is no longer stored, or if the texts are
 * equal: the segments then differ in a name or an ID, which precedes the text.
 */
function countSharedCharacters(pair: TurnPair, before?: HashedSegment, after?: HashedSegment): number {
	const [earlierText, laterText] = [pair.getEarlierText(before) ?? '', pair.getLaterText(after)];
	return earlierText === laterText ? 0 : getCommonPrefixLength(earlierText, laterText);
}

function hasTimestampDifference(before: string, after: string): boolean {
	const offset = getCommonPrefixLength(before, after);
	return [before, after].every(text =>
		timestampPattern.test(text.slice(Math.max(0, offset - timestampRadius), offset + timestampRadius)),
	);
}

function createPrefixChange(
	pair: TurnPair,
	diagnosis: MissDiagnosis,
	estimatedCharacters: number,
	maxCharacters: number,
): PromptChange {
	return {
		...diagnosis,
		minTokensBefore: 0,
		estimatedTokensBefore: pair.estimateTokens(estimatedCharacters),
		maxTokensBefore: pair.estimateTokens(maxCharacters * estimateBounds.high),
	};
}

/**
 * Finds the first system prompt change, ignoring the first `skippedBefore` and `skippedAfter` characters of the earlier
 * and later request.
 */
function findFirstSystemChange(pair: TurnPair, skippedBefore: number, skippedAfter: number): PromptChange[] {
	const before = pair.earlier.prompt.system;
	const after = pair.later.prompt.system;
	const getTextsAt = (index: number) => ({
		earlier: pair.getEarlierText(before[index])?.slice(index === 0 ? skippedBefore : 0),
		later: pair.getLaterText(after[index]).slice(index === 0 ? skippedAfter : 0),
	});
	function hasSameFirstSegment(): boolean {
		const {earlier, later} = getTextsAt(0);
		return earlier === undefined ? (before[0]?.size ?? 0) - skippedBefore === later.length : earlier === later;
	}
	const startIndex = skippedAfter > 0 && hasSameFirstSegment() ? 1 : 0;
	const index =
		startIndex +
		getCommonPrefixLength(getSegmentHashes(before.slice(startIndex)), getSegmentHashes(after.slice(startIndex)));
	if (index >= before.length && index >= after.length) return [];
	const {earlier, later} = getTextsAt(index);
	const diagnosis: MissDiagnosis = {
		cause: 'system_changed',
		sign: hasTimestampDifference(earlier ?? '', later) ? 'clock' : null,
		where: pair.formatLocation(after[index]) ?? `system[${index}]`,
		excerpt: earlier === undefined ? null : createDiffExcerpt(earlier, later),
	};
	const charactersBefore =
		(index === 0 ? skippedBefore : sumSegmentSizes(before.slice(0, index))) +
		getCommonPrefixLength(earlier ?? '', later);
	const systemTokensAfter = pair.estimateTokens(sumSegmentSizes(before) - charactersBefore);
	return [
		{...createPrefixChange(pair, diagnosis, charactersBefore, pair.earlier.prompt.prefixSize), systemTokensAfter},
	];
}

/** Some engines strip the billing line, so the first change after that line is returned too. */
function findSystemChanges(pair: TurnPair): PromptChange[] {
	const {prompt: before} = pair.earlier;
	const {prompt: after} = pair.later;
	if (before.systemHash === after.systemHash) return [];
	if (!after.firstLine.isBilling || after.firstLine.hash === before.firstLine.hash)
		return findFirstSystemChange(pair, 0, 0);
	const diagnosis = describeSegmentChange(pair, 'system_changed', 'billing_line', before.system[0], after.system[0]);
	const systemTokensAfter = pair.estimateTokens(sumSegmentSizes(before.system));
	return [
		{
			...createPrefixChange(pair, diagnosis, 0, sumSegmentSizes(before.tools) + maxFirstLineCharacters),
			systemTokensAfter,
		},
		...findFirstSystemChange(pair, before.firstLine.isBilling ? before.firstLine.size : 0, after.firstLine.size),
	];
}

function findToolChanges(pair: TurnPair): PromptChange[] {
	const {tools: before, system, toolsHash, prefixSize} = pair.earlier.prompt;
	const after = pair.later.prompt.tools;
	if (toolsHash === pair.later.prompt.toolsHash) return [];
	const index = getCommonPrefixLength(getSegmentHashes(before), getSegmentHashes(after));
	const getNameHashes = (tools: HashedSegment[]) => tools.map(tool => tool.nameHash);
	let subcause: MissSubcause = 'tools_added_or_removed';
	if (getNameHashes(before).join() === getNameHashes(after).join()) subcause = 'tool_edited';
	else if (getNameHashes(before).sort().join() === getNameHashes(after).sort().join()) subcause = 'tools_reordered';
	const diagnosis = {
		...describeSegmentChange(pair, 'tools_changed', subcause, before[index], after[index]),
		where: `tools[${index}]`,
	};
	return [
		createPrefixChange(pair, diagnosis, sumSegmentSizes(system) + sumSegmentSizes(before.slice(0, index)), prefixSize),
	];
}

/**
 * If tools were added or removed, that change is listed first, because an agent often also names its tools in the
 * system prompt.
 */
export function findPrefixChanges(pair: TurnPair): PromptChange[] {
	const systemPromptChanges = findSystemChanges(pair);
	const toolListChanges = findToolChanges(pair);
	return toolListChanges[0]?.sign === 'tools_added_or_removed'
		? [...toolListChanges, ...systemPromptChanges]
		: [...systemPromptChanges, ...toolListChanges];
}

/**
 * Number of segments in the later history that correspond to the earlier history. Equals the shared length if the agent
 * only rewound or replaced its last message, because nothing after that point was prefilled before.
 */
function computeResentHistoryLength({earlier, later, sharedSegmentCount}: TurnPair): number {
	const before = earlier.prompt.history;
	const after = later.prompt.history;
	const unmatchedHashes = new Set(getSegmentHashes(before.slice(sharedSegmentCount)));
	let length = sharedSegmentCount;
	for (const [index, segment] of after.entries()) {
		if (index >= sharedSegmentCount && unmatchedHashes.delete(segment.hash)) length = index + 1;
	}
	const changedSegment = after[sharedSegmentCount];
	const isEdited =
		changedSegment && changedSegment.kind === before[sharedSegmentCount]?.kind && !isFromModel(changedSegment);
	return isEdited && after.slice(sharedSegmentCount).some(isFromModel)
		? Math.max(length, sharedSegmentCount + 1)
		: length;
}

function classifyEdit(pair: TurnPair, before: HashedSegment, after: HashedSegment): MissSubcause | null {
	if (before.kind === 'reasoning' && after.kind !== 'reasoning') return 'reasoning_not_sent';
	const isSameCall = before.kind === after.kind && before.nameHash === after.nameHash;
	if (isSameCall && before.kind === 'call') return 'call_rewritten';
	if (isSameCall && before.kind === 'result' && after.size <= before.size * maxPrunedRatio) return 'output_pruned';
	return hasTimestampDifference(pair.getEarlierText(before) ?? '', pair.getLaterText(after)) ? 'clock' : null;
}

export function findHistoryChanges(pair: TurnPair): PromptChange[] {
	const {prompt, previousSizes} = pair.earlier;
	const before = prompt.history[pair.sharedSegmentCount];
	const after = pair.later.prompt.history[pair.sharedSegmentCount];
	if (!before || !after || computeResentHistoryLength(pair) === pair.sharedSegmentCount) return [];
	const unchangedSegments = prompt.history.slice(0, pair.sharedSegmentCount);
	const charactersBefore =
		prompt.prefixSize + sumSegmentSizes(unchangedSegments) + countSharedCharacters(pair, before, after);
	// The template may have dropped the reasoning that precedes a user message.
	const lastUserIndex = prompt.history.findLastIndex(segment => segment.kind === 'user');
	const reasoningCharacters = sumSegmentSizes(
		unchangedSegments.filter((segment, index) => segment.kind === 'reasoning' && index < lastUserIndex),
	);
	const previousSize = previousSizes.findLast(
		({historyLength}) => historyLength <= pair.sharedSegmentCount && historyLength > lastUserIndex,
	);
	const countedTokens = previousSize?.promptTokens ?? 0;
	return [
		{
			...describeSegmentChange(pair, 'history_edited', classifyEdit(pair, before, after), before, after),
			minTokensBefore: Math.max(
				countedTokens,
				pair.estimateTokens((charactersBefore - reasoningCharacters) * estimateBounds.low),
			),
			estimatedTokensBefore: pair.estimateTokens(charactersBefore),
			maxTokensBefore: pair.estimateTokens((charactersBefore + before.size) * estimateBounds.high),
		},
	];
}

/** Tokens of the later prompt that the server had already prefilled, and the maximum overestimate of that count. */
export type ReusableTokens = {tokens: number; uncertainty: number};

/** Relative error of the token estimate for removed content, which does not count as lost. */
const removedSizeUncertainty = 0.5;

export function estimateReusableTokens(pair: TurnPair): ReusableTokens {
	const {earlier, later, sharedSegmentCount} = pair;
	const resentLength = computeResentHistoryLength(pair);
	const removedTokens = pair.estimateTokens(
		Math.max(0, earlier.prompt.prefixSize - later.prompt.prefixSize) +
			Math.max(0, earlier.prompt.historySize - sumSegmentSizes(later.prompt.history.slice(0, resentLength))),
	);
	const isRewind = resentLength === sharedSegmentCount && sharedSegmentCount < earlier.prompt.history.length;
	const previousSize = isRewind
		? earlier.previousSizes.findLast(({historyLength}) => historyLength <= sharedSegmentCount)
		: undefined;
	const tokens = Math.min(
		pair.earlierTokens - removedTokens,
		previousSize?.promptTokens ?? Infinity,
		later.promptTokens ?? Infinity,
	);
	const estimationError =
		earlier.promptTokens === null && later.promptTokens !== null ? tokens * (1 - estimateBounds.low) : 0;
	return {tokens, uncertainty: removedTokens * removedSizeUncertainty + estimationError};
}

/** For a new conversation, only the prompt prefix (system prompt and tools) can be cached. */
export function estimateReusablePrefixTokens({earlier, later, tokensPerCharacter}: TurnPair): ReusableTokens {
	const {prefixSize, historySize} = later.prompt;
	const ratio = later.promptTokens ? later.promptTokens / (prefixSize + historySize) : tokensPerCharacter;
	const tokens = Math.round(Math.min(prefixSize, earlier.prompt.prefixSize) * ratio);
	return {tokens, uncertainty: tokens * (1 - estimateBounds.low)};
}

export function hasSimilarPrefix(pair: TurnPair): boolean {
	const getPrefixSegments = ({prompt}: TurnPair['later']) => [...prompt.system, ...prompt.tools];
	const subtractSegments = (segments: HashedSegment[], otherSegments: HashedSegment[]) => {
		const hashes = new Set(getSegmentHashes(otherSegments));
		return segments.filter(segment => !hashes.has(segment.hash));
	};
	const removedSegments = subtractSegments(getPrefixSegments(pair.earlier), getPrefixSegments(pair.later));
	const addedSegments = subtractSegments(getPrefixSegments(pair.later), getPrefixSegments(pair.earlier));
	const maxNewCharacters = pair.later.prompt.prefixSize * (1 - minPrefixSimilarity);
	if (sumSegmentSizes(addedSegments) <= maxNewCharacters) return true;
	if (sumSegmentSizes(removedSegments) + sumSegmentSizes(addedSegments) > maxSentenceDiffCharacters) return false;
	const splitSentences = (text: string | null) => (text ?? '').split(/\n|\. /);
	const previousSentences = new Set(removedSegments.flatMap(segment => splitSentences(pair.getEarlierText(segment))));
	const newSentences = addedSegments
		.flatMap(segment => splitSentences(pair.getLaterText(segment)))
		.filter(sentence => !previousSentences.has(sentence));
	return newSentences.join('').length <= maxNewCharacters;
}

/**
 * Detects that the agent resent the last response in a different form than the server generated. `tokens` is the size
 * of the resent part. Whitespace in tool call arguments matters only if the server may render them verbatim.
 */
export function findResponseChange(
	pair: TurnPair,
	isWhitespaceSignificant: boolean,
): (MissDiagnosis & {tokens: number}) | null {
	const {reply, toolArgumentHashes, prompt} = pair.earlier;
	if (pair.sharedSegmentCount < prompt.history.length) return null;
	const addedSegments = pair.later.prompt.history.slice(pair.sharedSegmentCount);
	const end = addedSegments.findIndex(segment => !isFromModel(segment));
	const resentSegments = end < 0 ? addedSegments : addedSegments.slice(0, end);
	const findOriginalSegment = (segment: HashedSegment) =>
		reply.find(originalSegment =>
			segment.kind === 'call' ? originalSegment.nameHash === segment.nameHash : originalSegment.hash === segment.hash,
		);
	if (!resentSegments.some(findOriginalSegment)) return null;

	const createResponseChange = (subcause: MissSubcause, index: number) => ({
		cause: 'history_edited' as const,
		sign: subcause,
		where: pair.formatLocation(resentSegments[index]),
		excerpt: null,
		tokens: pair.estimateTokens(sumSegmentSizes(resentSegments.slice(index))),
	});
	const hasReasoning = (segments: HashedSegment[]) => segments.some(segment => segment.kind === 'reasoning');
	if (hasReasoning(reply) && !hasReasoning(resentSegments)) return createResponseChange('reasoning_not_sent', 0);
	const rewrittenIndex = resentSegments.findIndex(segment => {
		const originalSegment = segment.kind === 'call' && findOriginalSegment(segment);
		if (!originalSegment || originalSegment.hash === segment.hash) return false;
		const text = pair.getLaterText(segment);
		return (
			isWhitespaceSignificant ||
			hashToolArguments(text.slice(text.indexOf(' ') + 1)) !== toolArgumentHashes.get(segment.nameHash)
		);
	});
	return rewrittenIndex < 0 ? null : createResponseChange('call_rewritten', rewrittenIndex);
}

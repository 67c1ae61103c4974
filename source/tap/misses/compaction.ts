/** Detects compaction: the requests with which an agent replaces its history with a summary. */
import {getCommonPrefixLength} from '../../base/text-diff.ts';
import {
	getSegmentHashes,
	type HashedSegment,
	hasSamePrefix,
	isFromModel,
	type PromptFingerprint,
} from './fingerprint.ts';
import type {TurnPair} from './turn-pair.ts';

/** A history that retains at most this fraction of both its segments and its size has been replaced. */
const maxCompactedRatio = 0.6;
/** A history that retains its latest turns after a summary may retain up to this fraction of its size. */
const maxPartlyCompactedRatio = 0.9;
/** A shorter text is a notice that messages were dropped, not a summary of them. */
const minSummaryCharacters = 200;
/** A message whose common prefix and suffix cover this fraction of its text was edited rather than replaced. */
const minEditSimilarity = 0.8;
/** Summarization instructions are long, unlike a user's casual request for a summary. */
const minInstructionCharacters = 1000;

/**
 * Returns a predicate for whether `history` contains a segment. A tool call matches even if its arguments were
 * rewritten.
 */
function createHistoryMembershipTest({history}: PromptFingerprint) {
	const hashes = new Set(history.map(segment => segment.nameHash || segment.hash));
	return (segment: HashedSegment) => hashes.has(segment.nameHash || segment.hash);
}

/** Rewinding to an earlier message also shortens a history, but adds only a final message. */
function isHistoryReplaced(earlier: PromptFingerprint, later: PromptFingerprint): boolean {
	const isMuchShorter =
		later.history.length <= earlier.history.length * maxCompactedRatio &&
		later.historySize <= earlier.historySize * maxCompactedRatio;
	if (!isMuchShorter) return false;
	const sharedCount = getCommonPrefixLength(getSegmentHashes(earlier.history), getSegmentHashes(later.history));
	return !later.history.slice(0, sharedCount).some(isFromModel) || later.history.slice(sharedCount).some(isFromModel);
}

/** Whether the oldest responses were removed and a new text precedes the remaining ones. */
function isHistoryStartReplaced(earlier: PromptFingerprint, later: PromptFingerprint): boolean {
	if (later.historySize > earlier.historySize * maxPartlyCompactedRatio) return false;
	const isResponseSegment = ({kind}: HashedSegment) => kind === 'answer' || kind === 'call';
	const oldestResponse = earlier.history.find(isResponseSegment);
	if (!oldestResponse || createHistoryMembershipTest(later)(oldestResponse) || !later.history.some(isResponseSegment))
		return false;
	const isInEarlierHistory = createHistoryMembershipTest(earlier);
	const firstRetainedIndex = later.history.findIndex(
		segment => segment.kind === 'call' || (isResponseSegment(segment) && isInEarlierHistory(segment)),
	);
	return later.history
		.slice(0, Math.max(0, firstRetainedIndex))
		.some(
			segment =>
				['user', 'answer'].includes(segment.kind) &&
				segment.size >= minSummaryCharacters &&
				!isInEarlierHistory(segment),
		);
}

/** Detects compaction from the structure of the two histories alone. */
export const hasCompactedShape = (earlier: PromptFingerprint, later: PromptFingerprint): boolean =>
	isHistoryReplaced(earlier, later) || isHistoryStartReplaced(earlier, later);

function isEditedText(before: string, after: string): boolean {
	const minLength = Math.min(before.length, after.length);
	const commonPrefixLength = getCommonPrefixLength(before, after);
	let commonSuffixLength = 0;
	while (
		commonPrefixLength + commonSuffixLength < minLength &&
		before.at(-1 - commonSuffixLength) === after.at(-1 - commonSuffixLength)
	)
		commonSuffixLength++;
	return commonPrefixLength + commonSuffixLength >= Math.max(before.length, after.length) * minEditSimilarity;
}

/** Whether the user rewound to the first message and edited it, which also shortens the history but adds no summary. */
export function isFirstMessageEdit(pair: TurnPair): boolean {
	const {earlier, later, sharedSegmentCount} = pair;
	const {history} = later.prompt;
	const before = earlier.prompt.history[sharedSegmentCount];
	const after = history[sharedSegmentCount];
	if (before?.kind !== 'user' || after?.kind !== 'user' || history.slice(0, sharedSegmentCount).some(isFromModel))
		return false;
	const isInEarlierHistory = createHistoryMembershipTest(earlier.prompt);
	const canBeSummary = (segment: HashedSegment) => segment.size >= minSummaryCharacters && !isInEarlierHistory(segment);
	if (history.slice(sharedSegmentCount + 1).some(canBeSummary)) return false;
	if (!canBeSummary(after) && !history.some(isFromModel)) return true;
	return isEditedText(pair.getEarlierText(before) ?? '', pair.getLaterText(after));
}

/**
 * For the request after a compaction: Qwen Code reinserts its initial message before the summary only in that request.
 */
export function isFirstMessageRestored({earlier, later, sharedSegmentCount}: TurnPair): boolean {
	const {history} = earlier.prompt;
	return (
		hasSamePrefix(earlier.prompt, later.prompt) &&
		sharedSegmentCount < history.length &&
		!history.slice(0, sharedSegmentCount + 1).some(isFromModel) &&
		history.every(createHistoryMembershipTest(later.prompt))
	);
}

/** Claude Code resends its last request with summarization instructions appended to the last message. */
export function hasSummaryInstructions(pair: TurnPair): boolean {
	const [addedSegment, ...remainingSegments] = pair.later.prompt.history.slice(pair.sharedSegmentCount);
	if (addedSegment?.kind !== 'user' || remainingSegments.length > 0 || addedSegment.size < minInstructionCharacters)
		return false;
	return /\bsummary\b/i.test(pair.getLaterText(addedSegment));
}

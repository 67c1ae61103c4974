/** Diagnoses how a chat template or API adapter rewrote the prompt of an append-only request. */

import type {MissSubcause} from '../../schema/miss.ts';
import type {PromptDivergence} from '../../server/render.ts';
import type {MissDiagnosis} from './diagnosis.ts';
import {type HashedSegment, hasSamePrefix, sumSegmentSizes} from './fingerprint.ts';
import type {TurnPair} from './turn-pair.ts';

/** The divergence point of two rendered prompts. The texts are null if the engine returned only tokens. */
export type RenderedDivergence = PromptDivergence & {earlierText: string | null; laterText: string | null};

/** Text within this many characters of the divergence point counts as located there. */
const divergenceRadius = 200;
/**
 * A rendered prompt is searched for the first `sampleCharacters` characters of up to `sampledSegmentCount` segments.
 */
const sampleCharacters = 24;
const sampledSegmentCount = 8;
/** Token counts estimated from characters are accurate to within this factor. */
const estimateErrorFactor = 1.5;

/**
 * Returns the reasoning since the previous user message if a new user message has arrived, which is when many templates
 * remove it.
 */
function findRemovableReasoning({later, sharedSegmentCount}: TurnPair): HashedSegment[] {
	const {history} = later.prompt;
	if (!history.slice(sharedSegmentCount).some(segment => segment.kind === 'user')) return [];
	const sharedSegments = history.slice(0, sharedSegmentCount);
	return sharedSegments
		.slice(sharedSegments.findLastIndex(segment => segment.kind === 'user') + 1)
		.filter(segment => segment.kind === 'reasoning');
}

const findNewSystemMessage = ({later, sharedSegmentCount}: TurnPair) =>
	later.prompt.history.slice(sharedSegmentCount).find(segment => segment.kind === 'system');

const hasThinkingChanged = ({earlier, later}: TurnPair) => earlier.prompt.thinkingHash !== later.prompt.thinkingHash;

function createRewriteDiagnosis(pair: TurnPair, subcause: MissSubcause | null): MissDiagnosis {
	const segment = subcause === 'system_hoisted' ? findNewSystemMessage(pair) : undefined;
	const location = pair.formatLocation(subcause === 'reasoning_removed' ? findRemovableReasoning(pair)[0] : segment);
	return {cause: 'template_rewrote', sign: subcause, where: location, excerpt: null};
}

/** Whether the later prompt contains `text` near the divergence point. Null if the rendered text is unavailable. */
export function isDivergenceNearText({laterText, character}: RenderedDivergence, text: string): boolean | null {
	if (laterText === null || character === null) return null;
	return laterText.slice(Math.max(0, character - divergenceRadius), character + divergenceRadius).includes(text);
}

/** Diagnoses rendered prompts that are known to diverge. */
export function diagnoseRenderedRewrite(pair: TurnPair, rendered: RenderedDivergence): MissDiagnosis {
	const {earlierText, laterText, character, sharedFraction, excerpt} = rendered;
	const getTextSample = (segment: HashedSegment) => pair.getLaterText(segment).trim().slice(0, sampleCharacters);
	const countOccurrences = (text: string, segment: HashedSegment) =>
		text.slice(character ?? 0).split(getTextSample(segment)).length;
	// An empty sample would match everywhere.
	const hasSample = (segment: HashedSegment) => getTextSample(segment) !== '';
	const wasRemoved = (segment: HashedSegment) =>
		earlierText === null ||
		laterText === null ||
		(hasSample(segment) && countOccurrences(earlierText, segment) > countOccurrences(laterText, segment));
	const divergesNearReasoning =
		sharedFraction * pair.earlierTokens >= estimateTokensBeforeReasoning(pair) / estimateErrorFactor;
	const systemSegment = findNewSystemMessage(pair);
	const isAtSystem =
		systemSegment && hasSample(systemSegment) && isDivergenceNearText(rendered, getTextSample(systemSegment));
	let subcause: MissSubcause | null = null;
	if (isAtSystem === true) subcause = 'system_hoisted';
	else if (divergesNearReasoning && findRemovableReasoning(pair).slice(-sampledSegmentCount).some(wasRemoved))
		subcause = 'reasoning_removed';
	else if (isAtSystem === null) subcause = 'system_hoisted';
	else if (hasThinkingChanged(pair)) subcause = 'thinking_changed';
	return {...createRewriteDiagnosis(pair, subcause), excerpt};
}

/** Tokens before the reasoning that a template may have removed; the entire prompt if there is no such reasoning. */
export function estimateTokensBeforeReasoning(pair: TurnPair): number {
	const {history, prefixSize} = pair.later.prompt;
	const [firstReasoning] = findRemovableReasoning(pair);
	const index = firstReasoning ? history.indexOf(firstReasoning) : history.length;
	const previousSize = pair.earlier.previousSizes.findLast(({historyLength}) => historyLength === index);
	return previousSize?.promptTokens ?? pair.estimateTokens(prefixSize + sumSegmentSizes(history.slice(0, index)));
}

/** The tokens that the later request adds to the history, without reasoning. */
export const estimateAddedTokens = (pair: TurnPair): number =>
	pair.estimateTokens(
		sumSegmentSizes(
			pair.later.prompt.history.slice(pair.sharedSegmentCount).filter(segment => segment.kind !== 'reasoning'),
		),
	);

/** Whether the growth in prompt tokens shows that the template removed the reasoning. Null if inconclusive. */
export function isReasoningRemoved(pair: TurnPair): boolean | null {
	const {earlier, later, sharedSegmentCount} = pair;
	const reasoningTokens = pair.estimateTokens(sumSegmentSizes(findRemovableReasoning(pair)));
	if (reasoningTokens === 0) return false;
	const isAppendOnly =
		sharedSegmentCount === earlier.prompt.history.length && hasSamePrefix(earlier.prompt, later.prompt);
	if (!isAppendOnly || earlier.promptTokens === null || later.promptTokens === null) return null;
	const growth = later.promptTokens - earlier.promptTokens;
	const appendedTokens = estimateAddedTokens(pair);
	if (growth < Math.min(appendedTokens / estimateErrorFactor, appendedTokens - reasoningTokens / 2)) return true;
	return growth > appendedTokens * estimateErrorFactor - reasoningTokens / estimateErrorFactor ? false : null;
}

/**
 * For prompts that could not be rendered, returns the rewrite that would explain `cachedTokens`, if any. It is certain
 * if the token counts confirm it or `confirmedRewrites` contains it.
 */
export function inferRewrite(pair: TurnPair, cachedTokens: number, confirmedRewrites: ReadonlySet<MissSubcause>) {
	const createSuspectedRewrite = (subcause: MissSubcause, isConfirmedByCounts = false) => ({
		diagnosis: createRewriteDiagnosis(pair, subcause),
		isCertain: isConfirmedByCounts || confirmedRewrites.has(subcause),
	});
	const isConfirmedByCounts = isReasoningRemoved(pair);
	if (isConfirmedByCounts !== false && cachedTokens >= estimateTokensBeforeReasoning(pair) / estimateErrorFactor) {
		return createSuspectedRewrite('reasoning_removed', isConfirmedByCounts === true);
	}
	const {prefixSize, history} = pair.later.prompt;
	const systemSize = prefixSize + sumSegmentSizes(history.filter(segment => segment.kind === 'system'));
	if (cachedTokens > pair.estimateTokens(systemSize * estimateErrorFactor)) return null;
	if (findNewSystemMessage(pair)) return createSuspectedRewrite('system_hoisted');
	return hasThinkingChanged(pair) ? createSuspectedRewrite('thinking_changed') : null;
}

export const createReasoningRemovedDiagnosis = (pair: TurnPair): MissDiagnosis =>
	createRewriteDiagnosis(pair, 'reasoning_removed');

/** Decides from two fingerprints whether the output distribution has changed. */
import {formatNumber} from '../../base/format.ts';
import type {Drift} from '../../schema/drift.ts';
import {type DivergenceEstimate, estimateDivergence} from './drift-divergence.ts';
import {decodePosition} from './fingerprint-encoding.ts';
import type {Fingerprint} from './fingerprint-schema.ts';

/** A smaller divergence is immaterial: 8-bit weights stay below it, and 4-bit weights or KV caches do not. */
const minRelevantKl = 0.01;
/** A divergence up to this multiple of the server's own noise is attributed to noise. */
const noiseFactor = 2;
/** With a higher threshold than this, a change such as 4-bit weights could go unnoticed, so `same` is withheld. */
const maxThresholdKl = 0.03;
const minInformativePositions = 24;
const minCountedPrompts = 12;
/** Every prompt has more words than this. */
const minPromptTokens = 15;

/**
 * Another chat template adds the same number of tokens to every prompt, whereas another tokenizer changes each count
 * differently. The counts are trusted only if they depend on the prompt and include the cached tokens.
 */
function detectPromptChange(before: Fingerprint, after: Fingerprint): Drift['prompt_change'] {
	const countPairs = before.responses.flatMap(({prompt_tokens: beforeCount}, index) => {
		const afterCount = after.responses[index]?.prompt_tokens;
		return beforeCount && afterCount ? {beforeCount, afterCount} : [];
	});
	const isCredible = (side: 'beforeCount' | 'afterCount') =>
		new Set(countPairs.map(pair => pair[side])).size > 2 && countPairs.every(pair => pair[side] >= minPromptTokens);
	if (countPairs.length < minCountedPrompts || !isCredible('beforeCount') || !isCredible('afterCount')) return null;
	const pairsByOffset = Map.groupBy(countPairs, ({beforeCount, afterCount}) => afterCount - beforeCount);
	const commonOffset = [...pairsByOffset].find(([, pairs]) => pairs.length > 0.75 * countPairs.length)?.[0];
	if (commonOffset === undefined) return 'tokenizer';
	return commonOffset === 0 ? null : 'template';
}

function classifyDivergence(
	{interval: [low, high], informativeCount}: DivergenceEstimate,
	noiseKl: number,
): Pick<Drift, 'status' | 'reason'> {
	const noiseThreshold = noiseFactor * noiseKl;
	const threshold = Math.max(minRelevantKl, noiseThreshold);
	if (low > threshold) return {status: 'changed', reason: null};
	const createUnknown = (reason: string) => ({status: 'unknown' as const, reason});
	if (threshold > maxThresholdKl) return createUnknown("the server's own noise could hide a change");
	if (informativeCount < minInformativePositions) return createUnknown('too few positions would reveal a change');
	if (high > threshold) return createUnknown(`the interval includes the threshold of ${formatNumber(threshold)}`);
	return {status: 'same', reason: null};
}

function findIncomparableReason(before: Fingerprint, after: Fingerprint): string | null {
	if (after.unavailable_reason) return after.unavailable_reason;
	if (before.unavailable_reason) return `in the baseline, ${before.unavailable_reason}`;
	return before.version === after.version ? null : 'the fingerprints are from different versions of turnscope';
}

const unmeasuredFields = {kl: null, interval: null, noise_kl: null, positions: 0, prompt_change: null};

const createUnknownDrift = (reason: string): Drift => ({status: 'unknown', ...unmeasuredFields, reason});

const decodeResponses = ({responses}: Fingerprint) => responses.map(({positions}) => positions.map(decodePosition));

/** Returns null if neither run has a fingerprint. */
export function computeDrift(before: Fingerprint | null, after: Fingerprint | null): Drift | null {
	if (!before && !after) return null;
	if (!before || !after) return createUnknownDrift(`the ${before ? 'later run' : 'baseline'} has no fingerprint`);
	const incomparableReason = findIncomparableReason(before, after);
	if (incomparableReason) return createUnknownDrift(incomparableReason);

	const promptChange = detectPromptChange(before, after);
	// A divergence between distributions over different vocabularies is undefined.
	if (promptChange === 'tokenizer')
		return {status: 'changed', ...unmeasuredFields, prompt_change: promptChange, reason: null};
	const estimate = estimateDivergence(decodeResponses(before), decodeResponses(after));
	if (!estimate) return createUnknownDrift('too few prompts have logprobs in both runs');
	// Each run contributes half of its own noise to the divergence between two runs.
	const noiseKl = before.noise_kl === null || after.noise_kl === null ? null : (before.noise_kl + after.noise_kl) / 2;
	const {status, reason} =
		noiseKl === null
			? {status: 'unknown' as const, reason: "the server's own noise was not measured"}
			: classifyDivergence(estimate, noiseKl);
	const {kl, interval, positionCount} = estimate;
	return {status, kl, interval, noise_kl: noiseKl, positions: positionCount, prompt_change: promptChange, reason};
}

/** Reads the top logprobs of a chat response, and rejects those that cannot come from a language model. */
import {coerceToString, getArrayByPath, getByPath} from '../../base/json.ts';
import {computeSum} from '../../base/statistics.ts';
import {hashToken, type TokenPosition} from './fingerprint-encoding.ts';

export const topLogprobCount = 10;
export const positionsPerPrompt = 6;

/** Distinct partial UTF-8 sequences decode to the same text, and engines spell special tokens differently. */
const ambiguousTokenPattern = /^$|\uFFFD|^<[|｜].*>$|^<\/s>$/;

/** Servers send null or a sentinel such as -9999 in place of negative infinity. */
const minLogprob = -100;

/** Logprobs computed in bfloat16 can sum to slightly more than 1. */
const maxTotalProbability = 1.15;

function readProbabilities(entry: unknown): Map<number, number> {
	const probabilities = new Map<number, number>();
	for (const topEntry of getArrayByPath(entry, 'top_logprobs').slice(0, topLogprobCount)) {
		const text = coerceToString(getByPath(topEntry, 'token'));
		const logprob = getByPath(topEntry, 'logprob');
		if (typeof logprob !== 'number' || logprob < minLogprob || ambiguousTokenPattern.test(text)) continue;
		const token = hashToken(text);
		probabilities.set(token, (probabilities.get(token) ?? 0) + Math.exp(logprob));
	}
	// A single entry is what remains after greedy sampling; it says nothing about the other tokens.
	return probabilities.size > 1 ? probabilities : new Map();
}

/** Stops after a partial UTF-8 sequence, since equal text no longer implies an equal prefix from there on. */
export function readPositions(responseBody: unknown): TokenPosition[] {
	const positions: TokenPosition[] = [];
	for (const entry of getArrayByPath(responseBody, 'choices.0.logprobs.content').slice(0, positionsPerPrompt)) {
		const text = coerceToString(getByPath(entry, 'token'));
		positions.push({token: hashToken(text), probabilities: readProbabilities(entry)});
		if (text.includes('\uFFFD')) break;
	}
	return positions;
}

export const hasProbabilities = ({probabilities}: TokenPosition): boolean => probabilities.size > 0;

export const getTotalProbability = ({probabilities}: TokenPosition): number =>
	computeSum([...probabilities.values()]) ?? 0;

/** Returns why `allPositions` are unusable as a fingerprint, or null. */
export function findLogprobDefect(allPositions: TokenPosition[]): string | null {
	const positions = allPositions.filter(hasProbabilities);
	if (positions.length === 0) return 'the server returns no top logprobs';
	if (positions.some(position => getTotalProbability(position) > maxTotalProbability))
		return "the server's logprobs are not probabilities";
	const distinctCount = new Set(positions.map(({probabilities}) => [...probabilities.values()].join())).size;
	if (distinctCount <= positions.length / 4) return "the server's logprobs are constant";
	const listedCount = positions.filter(({token, probabilities}) => probabilities.has(token)).length;
	return listedCount < positions.length / 4 ? "the server's logprobs do not match its output" : null;
}

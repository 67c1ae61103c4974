import {randomInt} from 'node:crypto';
import type {Random} from '../base/random.ts';
import {type Corpus, generateTextOfSize} from './corpus.ts';
import {generateNonce} from './nonce.ts';

/** Generates prompts without a chat template. Each has a unique prefix, regardless of the seed. */
export type RawPromptGenerator<Prompt> = (tokens: number) => Prompt;

/** With at least 32 distinct IDs, a nonce of 8 IDs collides with a probability of about 10^-12. */
const nonceIdCount = 8;
const minDistinctIds = 32;
const runLength = 64;

/**
 * Generates prompts of exactly the requested length from slices of the token IDs in `sample`. Returns null if `sample`
 * has fewer than `minDistinctIds` distinct IDs.
 */
export function createTokenIdGenerator(sample: unknown[], random: Random): RawPromptGenerator<number[]> | null {
	const ids = sample.filter((id): id is number => Number.isInteger(id));
	const distinctIds = [...new Set(ids)];
	if (distinctIds.length < minDistinctIds) return null;
	return tokens => {
		const prompt = Array.from({length: nonceIdCount}, () => distinctIds[randomInt(distinctIds.length)] as number);
		while (prompt.length < tokens) {
			const start = random.generateInteger(ids.length);
			prompt.push(...ids.slice(start, start + runLength));
		}
		return prompt.slice(0, tokens);
	};
}

export const createTextGenerator =
	(corpus: Corpus, random: Random): RawPromptGenerator<string> =>
	tokens =>
		`${generateNonce()}\n${generateTextOfSize(corpus, tokens - corpus.nonceTokens, random)}`;

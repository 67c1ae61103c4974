/** Deterministic top logprobs for generated tokens, which depend on the context and on the `weights` setting. */
import {createRandom} from '../base/random.ts';
import {computeSum} from '../base/statistics.ts';
import type {OutputToken} from './output.ts';
import type {SimulatorSettings} from './settings.ts';

/** The maximum error that each kind of weights adds to a logit. */
const logitErrorByWeights = {bf16: 0, q8: 0.1, q4: 0.9, other: 6} satisfies Record<
	SimulatorSettings['weights'],
	number
>;

const alternativeTokens = 'the a this that its one each every some any no all our your their both more most new old'
	.split(' ')
	.map(word => ` ${word}`);

/** Returns [token, logprob] pairs, most likely first. The generated token is always the first, as in greedy decoding. */
function computeDistribution(token: OutputToken, seeds: number[], {weights}: SimulatorSettings): [string, number][] {
	const random = createRandom(...seeds);
	const logitGap = 0.4 + random.generateFloat();
	const texts = [token.text, ...alternativeTokens.filter(text => text !== token.text)];
	const logits = texts
		.map((_, rank) => -rank * logitGap + logitErrorByWeights[weights] * (2 * random.generateFloat() - 1))
		.sort((a, b) => b - a);
	const logTotal = Math.log(computeSum(logits.map(Math.exp)) ?? 1);
	return texts.map((text, rank) => [text, (logits[rank] as number) - logTotal]);
}

const buildEntry = ([token, logprob]: [string, number]) => ({token, logprob, bytes: [...Buffer.from(token)]});

/** Builds a chat choice's `logprobs` from the raw generated tokens, before any parser. */
export const buildOutputLogprobs = (
	tokens: OutputToken[],
	{promptDigest, topCount}: {promptDigest: number; topCount: number},
	settings: SimulatorSettings,
) => ({
	content: tokens.map((token, index) => {
		const entries = computeDistribution(token, [promptDigest, index], settings)
			.slice(0, Math.max(1, topCount))
			.map(buildEntry);
		return {...entries[0], top_logprobs: entries.slice(0, topCount)};
	}),
});

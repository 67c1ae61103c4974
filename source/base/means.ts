import {computeRatio, computeSum} from './statistics.ts';

export const computeGeometricMean = (values: number[]): number =>
	Math.exp((computeSum(values.map(Math.log)) ?? 0) / values.length);

/** Token-weighted hit rate of several prompts. Uses the exact cached token count where it is known. */
export function computeWeightedHitRate(
	prompts: {rate: number | null; tokens: number | null; hits?: number | null}[],
): number | null {
	const cachedTokens = computeSum(prompts.map(({rate, tokens, hits}) => hits ?? (rate ?? 0) * (tokens ?? 0)));
	return computeRatio(cachedTokens, computeSum(prompts.map(({tokens}) => tokens)));
}

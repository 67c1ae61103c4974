import type {RequestRecord} from '../../schema/request.ts';

/** A request missed the cache if it lost `minTokens` and `minRatio` of the tokens that a perfect cache would hit. */
const missThresholds = {minTokens: 1000, minRatio: 0.5};

/** Counts the cache misses among the requests with an exact count of cached tokens. */
export function countCacheMisses(candidates: RequestRecord[]): {observed: number; total: number} {
	const requests = candidates.filter(
		request => request.cached_tokens !== null && !request.hit_approximate && request.expected_cached_tokens,
	);
	const misses = requests.filter(request => {
		const expectedTokens = request.expected_cached_tokens ?? 0;
		const lostTokens = expectedTokens - (request.cached_tokens ?? 0);
		return lostTokens >= Math.max(missThresholds.minTokens, expectedTokens * missThresholds.minRatio);
	});
	return {observed: misses.length, total: requests.length};
}

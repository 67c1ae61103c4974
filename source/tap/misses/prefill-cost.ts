import {computeMedian, computePercentile} from '../../base/statistics.ts';

type TappedPrefillSample = {tokens: number; ttft_s: number};

const samplesPerBucket = 16;
/** The TTFT of a request that prefilled fewer tokens is dominated by the fixed latency. */
const minPrefillTokens = 256;
/** Two prefill sizes determine a slope if one is at least this multiple of the other. */
const minSizeRatio = 2;

const getBucketIndex = (tokens: number) => Math.floor(Math.log2(tokens + 1));

function summarizeSamples(samples: TappedPrefillSample[], percentile: number): TappedPrefillSample {
	const tokens = computeMedian(samples.map(sample => sample.tokens)) as number;
	return {
		tokens,
		ttft_s: computePercentile(
			samples.map(sample => sample.ttft_s),
			percentile,
		) as number,
	};
}

/** Fits TTFT as a fixed latency plus a time per prefilled token, from the recent requests of each size. */
export class PrefillCostModel {
	readonly #buckets = new Map<number, TappedPrefillSample[]>();

	addSample(tokens: number, ttft_s: number): void {
		const samples = this.#buckets.getOrInsert(getBucketIndex(tokens), []);
		if (samples.push({tokens, ttft_s}) > samplesPerBucket) samples.shift();
	}

	/**
	 * Returns the prefill time of `lostTokens`, by the line through the sampled size nearest to them and the smallest one.
	 * Until two sizes differ enough, the fixed latency is unknown and the result is an upper bound.
	 */
	estimateLostTime(lostTokens: number): {lost_s: number; isUpperBound: boolean} | null {
		const buckets = [...this.#buckets].sort(([a], [b]) => a - b).map(([, samples]) => samples);
		const points = buckets
			.map(samples => summarizeSamples(samples, 0.5))
			.filter(({tokens}) => tokens >= minPrefillTokens);
		if (!buckets[0] || points.length === 0) return null;
		// Queueing only adds time, so the lower quartile is nearer to the fixed latency than the median.
		const smallest = summarizeSamples(buckets[0], 0.25);
		const getDistance = ({tokens}: TappedPrefillSample) => Math.abs(Math.log(tokens / lostTokens));
		points.sort((a, b) => getDistance(a) - getDistance(b));
		const larger = points.find(({tokens}) => tokens >= smallest.tokens * minSizeRatio);
		const point = larger ?? (points[0] as TappedPrefillSample);
		const slope = larger && Math.max(0, larger.ttft_s - smallest.ttft_s) / (larger.tokens - smallest.tokens);
		return {lost_s: lostTokens * Math.min(slope ?? Infinity, point.ttft_s / point.tokens), isUpperBound: !larger};
	}
}

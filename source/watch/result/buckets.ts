import {computeSum} from '../../base/statistics.ts';
import type {Histogram} from '../../schema/telemetry.ts';
import type {BucketBounds} from '../../schema/watch.ts';

/** Number of values between two bounds. Buckets from histograms with different bounds may overlap. */
export type HistogramBucket = {above_s: number; upTo_s: number; count: number};

/** Reached only if a server keeps changing its bucket bounds. */
const maxBuckets = 400;

/** Returns the buckets whose counts increased between two samples, or none if the histograms are inconsistent. */
export function diffHistograms(
	before: Histogram | null | undefined,
	after: Histogram | null | undefined,
): HistogramBucket[] {
	if (!before || !after || before.bounds_s.length !== after.bounds_s.length) return [];
	const buckets: HistogramBucket[] = [];
	let previousCumulativeDelta = 0;
	for (const [index, cumulativeCount] of after.counts.entries()) {
		const cumulativeDelta = cumulativeCount - (before.counts[index] ?? 0);
		if (cumulativeDelta < previousCumulativeDelta || before.bounds_s[index] !== after.bounds_s[index]) return [];
		if (cumulativeDelta > previousCumulativeDelta) {
			const upTo_s = after.bounds_s[index] ?? Number.POSITIVE_INFINITY;
			buckets.push({above_s: after.bounds_s[index - 1] ?? 0, upTo_s, count: cumulativeDelta - previousCumulativeDelta});
		}
		previousCumulativeDelta = cumulativeDelta;
	}
	return buckets;
}

/** Adds `additions` to `target` in place. */
export function addBuckets(target: HistogramBucket[], additions: HistogramBucket[]): void {
	for (const bucket of additions) {
		const matchingBucket = target.find(({above_s, upTo_s}) => above_s === bucket.above_s && upTo_s === bucket.upTo_s);
		if (matchingBucket) matchingBucket.count += bucket.count;
		else if (target.length < maxBuckets) target.push({...bucket});
	}
}

export const sumBucketCounts = (buckets: HistogramBucket[]): number => computeSum(buckets.map(({count}) => count)) ?? 0;

/** Counts the values that certainly exceed `limit_s`, and those whose bucket contains `limit_s`. */
export const countAboveLimit = (buckets: HistogramBucket[], limit_s: number) => ({
	certain: sumBucketCounts(buckets.filter(({above_s}) => above_s >= limit_s)),
	uncertain: sumBucketCounts(buckets.filter(({above_s, upTo_s}) => above_s < limit_s && upTo_s > limit_s)),
});

/** Returns bounds that are guaranteed to contain the percentile, without interpolating within a bucket. */
export function computePercentileBounds(buckets: HistogramBucket[], fraction: number): BucketBounds | null {
	const rank = Math.ceil(sumBucketCounts(buckets) * fraction);
	if (rank === 0) return null;
	function findBoundAtRank(bound: 'above_s' | 'upTo_s'): number {
		let cumulativeCount = 0;
		for (const bucket of buckets.toSorted((a, b) => a[bound] - b[bound])) {
			cumulativeCount += bucket.count;
			if (cumulativeCount >= rank) return bucket[bound];
		}
		return Number.POSITIVE_INFINITY;
	}
	const upTo_s = findBoundAtRank('upTo_s');
	return {above_s: findBoundAtRank('above_s'), up_to_s: Number.isFinite(upTo_s) ? upTo_s : null};
}

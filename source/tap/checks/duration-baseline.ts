import {computeMin, computePercentile} from '../../base/statistics.ts';

/** Quantities that a duration grows with at most linearly, such as concurrency and context length. */
type Load = readonly [number, number];

const samplesPerBucket = 8;

/**
 * Predicts a duration from the first ones that were measured at each load. Later samples never replace them, so a
 * gradual or lasting slowdown does not become the baseline. Buckets are powers of two, which bounds their number.
 */
export class DurationBaseline {
	readonly #buckets = new Map<string, {load: Load; duration_s: number}[]>();

	/** Samples of different `group`s are in different buckets, so that a slow group cannot outnumber a fast one. */
	addSample(load: Load, duration_s: number, group = ''): void {
		const key = `${group} ${load.map(value => Math.floor(Math.log2(value + 1)))}`;
		const samples = this.#buckets.getOrInsert(key, []);
		if (samples.length < samplesPerBucket) samples.push({load, duration_s});
	}

	/** Each bucket's lower quartile, scaled up to `load`, is an upper bound. Returns the tightest, or null without any. */
	predictDuration(load: Load): number | null {
		const getScale = (sampleLoad: Load, index: 0 | 1) => Math.max(1, load[index] / Math.max(1, sampleLoad[index]));
		return computeMin(
			[...this.#buckets.values()].map(samples =>
				computePercentile(
					samples.map(sample => sample.duration_s * getScale(sample.load, 0) * getScale(sample.load, 1)),
					0.25,
				),
			),
		);
	}
}

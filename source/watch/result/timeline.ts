import type {ServerSample} from '../../schema/telemetry.ts';
import type {SampleGap} from '../../schema/watch.ts';
import {hasCounterReset} from '../../server/analysis/counters.ts';
import {
	addInterval,
	computeIntervalBetween,
	createGaugeInterval,
	type MetricsInterval,
	mergeIntervals,
} from './metrics-interval.ts';
import {TrafficBaseline} from './traffic-baseline.ts';

/**
 * An interval is never longer than its age divided by this value, so a view of any duration has at least this many
 * intervals.
 */
export const minIntervalsPerAge = 60;

/** Intervals are merged after every this many additions. */
const mergeEvery = 30;

/** Duration represented by a sample that has no contiguous predecessor. */
const isolatedSampleDuration_s = 1;

/** Merges adjacent intervals as far as their age allows, so that their count grows logarithmically with time. */
export function downsampleIntervals(intervals: MetricsInterval[], now_s: number): MetricsInterval[] {
	const mergedIntervals: MetricsInterval[] = [];
	for (const interval of intervals) {
		const lastInterval = mergedIntervals.at(-1);
		const canMerge = lastInterval && interval.t_s - lastInterval.from_s <= (now_s - interval.t_s) / minIntervalsPerAge;
		if (canMerge) mergedIntervals[mergedIntervals.length - 1] = mergeIntervals([lastInterval, interval]);
		else mergedIntervals.push(interval);
	}
	return mergedIntervals;
}

/** One server's metrics over time, at a resolution that decreases with age. */
export class MetricsTimeline {
	latest: ServerSample | null = null;
	intervals: MetricsInterval[] = [];
	total = mergeIntervals([]);
	#gap: SampleGap | null = null;
	#addedCount = 0;
	readonly #baseline = new TrafficBaseline();

	/** Records a gap before the next sample. */
	markGap(gap: SampleGap): void {
		if (this.#gap !== 'pause') this.#gap = gap;
	}

	add(sample: ServerSample): void {
		const previousSample = this.latest;
		const gap = this.#gap;
		this.latest = sample;
		this.#gap = null;
		if (!previousSample) return;
		// Counter deltas are unusable across a server restart, and across a system suspend of unknown duration.
		const counterInterval =
			gap === 'pause' || hasCounterReset(previousSample, sample)
				? null
				: computeIntervalBetween(previousSample, sample);
		const createIsolatedInterval = () =>
			createGaugeInterval(Math.max(previousSample.t_s, sample.t_s - isolatedSampleDuration_s), sample);
		const interval = counterInterval && !gap ? counterInterval : createIsolatedInterval();
		this.#baseline.annotateInterval(interval);
		this.intervals.push(interval);
		// Work done during an outage counts toward the total, but its timing and gauge values are unknown.
		const outageInterval = counterInterval &&
			gap && {...counterInterval, gauged_s: null, running_s: null, waiting_s: null, kvUsage_s: null};
		addInterval(this.total, outageInterval || interval);
		if (++this.#addedCount % mergeEvery === 0) this.intervals = downsampleIntervals(this.intervals, sample.t_s);
	}

	/** Returns the intervals that end after `from_s`. */
	getIntervalsSince(from_s: number): MetricsInterval[] {
		return this.intervals.slice(this.intervals.findLastIndex(interval => interval.t_s <= from_s) + 1);
	}

	discardSince(since_s: number): void {
		this.intervals = this.intervals.filter(interval => interval.t_s < since_s);
		this.total = mergeIntervals(this.intervals);
		this.latest = null;
	}
}

import type {ChartPoint} from '../../render/view-model.ts';
import type {WatchInterval} from '../../schema/watch.ts';
import type {WatchViewModel} from './view-model.ts';

/** A metrics interval with wall-clock bounds in Unix seconds. */
export type TimedInterval = {start_s: number; end_s: number; interval: WatchInterval};

export type TimeAxis = {start_s: number; end_s: number; columns: number};

/**
 * `minWindow_s`: a shorter column is averaged over this many preceding seconds, so that a single request causes no
 * spike.
 */
export type IntervalMetric = {
	getValue(interval: WatchInterval): number | null;
	getWeight(timedInterval: TimedInterval): number;
	minWindow_s: number;
};

/** Intervals further apart than this are separated by a gap, such as an outage or a server change. */
const contiguityTolerance_s = 0.001;

/** Returns the intervals, of the current and former servers, that end after the given Unix time. */
export function toTimedIntervals({watch, wallClock}: WatchViewModel, from: number): TimedInterval[] {
	const intervals = [...watch.former_intervals, ...watch.intervals];
	const firstIndex = intervals.findLastIndex(({t_s}) => wallClock.toUnix(t_s) <= from) + 1;
	return intervals.slice(firstIndex).map(interval => {
		const {from_s = interval.t_s} = interval;
		// The start is derived from the end; converting it separately would extend the interval across a system suspend.
		const end_s = wallClock.toUnix(interval.t_s);
		return {start_s: end_s - (interval.t_s - from_s), end_s, interval};
	});
}

/**
 * Computes the weighted mean of a metric per chart column. Each interval is weighted by the fraction that overlaps the
 * column's window.
 */
export function computeColumnMeans(
	timedIntervals: TimedInterval[],
	axis: TimeAxis,
	{getValue, getWeight, minWindow_s}: IntervalMetric,
): ChartPoint[] {
	const columnWidth_s = (axis.end_s - axis.start_s) / (axis.columns - 1);
	let newestIndex = -1;
	return Array.from({length: axis.columns}, (_, column) => {
		const windowEnd_s = axis.start_s + column * columnWidth_s;
		const windowStart_s = windowEnd_s - Math.max(columnWidth_s, minWindow_s);
		while ((timedIntervals[newestIndex + 1]?.start_s ?? windowEnd_s) < windowEnd_s) newestIndex++;
		let weightedSum = 0;
		let totalWeight = 0;
		// The window extends back beyond the column only across contiguous intervals.
		let contiguousStart_s = windowEnd_s - columnWidth_s;
		for (let index = newestIndex; index >= 0; index--) {
			const timedInterval = timedIntervals[index] as TimedInterval;
			if (timedInterval.end_s <= windowStart_s || timedInterval.end_s < contiguousStart_s - contiguityTolerance_s)
				break;
			contiguousStart_s = Math.min(contiguousStart_s, timedInterval.start_s);
			const metricValue = getValue(timedInterval.interval);
			if (metricValue === null || timedInterval.end_s <= timedInterval.start_s) continue;
			const overlapFraction =
				(Math.min(timedInterval.end_s, windowEnd_s) - Math.max(timedInterval.start_s, windowStart_s)) /
				(timedInterval.end_s - timedInterval.start_s);
			weightedSum += metricValue * getWeight(timedInterval) * overlapFraction;
			totalWeight += getWeight(timedInterval) * overlapFraction;
		}
		return {x: windowEnd_s, y: totalWeight > 0 ? weightedSum / totalWeight : null};
	});
}

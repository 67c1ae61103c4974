import {emptyServerMetrics} from '../../schema/empty.ts';
import type {Histogram, SampleDetail, ServerMetrics, ServerSample} from '../../schema/telemetry.ts';
import {computeCounterDelta, listCounterNames} from './counters.ts';

type CounterOrHistogram = SampleDetail[keyof SampleDetail];

const hasSameBuckets = (histogram: Histogram, other: CounterOrHistogram): other is Histogram =>
	typeof other === 'object' && other?.bounds_s.join() === histogram.bounds_s.join();

/** Returns `total` plus the increase of a counter or histogram. Null means that the histograms' buckets differ. */
function addDelta(
	total: CounterOrHistogram,
	before: CounterOrHistogram,
	after: CounterOrHistogram,
): CounterOrHistogram {
	if (after === null || after === undefined || total === null) return total;
	if (typeof after === 'number') return Number(total ?? 0) + (typeof before === 'number' ? after - before : 0);
	const currentTotal = total ?? {bounds_s: after.bounds_s, counts: after.counts.map(() => 0)};
	if (!hasSameBuckets(after, currentTotal)) return null;
	if (!hasSameBuckets(after, before)) return currentTotal;
	const counts = after.counts.map(
		(count, index) => (currentTotal.counts[index] ?? 0) + count - (before.counts[index] ?? 0),
	);
	return {bounds_s: after.bounds_s, counts};
}

/** Monotonic counters that start at 0 and accumulate the increases of other counters. */
export class CounterAccumulator {
	readonly totals: ServerMetrics = {...emptyServerMetrics};

	/** Both samples must come from one process. Passing the same sample twice only registers which counters exist. */
	addCounters(before: ServerSample, after: ServerSample): void {
		const {totals} = this;
		for (const counter of listCounterNames(after)) {
			if (typeof after[counter] !== 'number') continue;
			totals[counter] = (totals[counter] ?? 0) + (computeCounterDelta(before, after, counter) ?? 0);
		}
	}

	/** Accumulates the counters, plus the histograms and durations that only a watch uses. */
	add(before: ServerSample, after: ServerSample): void {
		const {totals} = this;
		this.addCounters(before, after);
		if (!after.detail) return;
		const updatedEntries = (Object.keys(after.detail) as (keyof SampleDetail)[]).map(key => [
			key,
			addDelta(totals.detail?.[key], before.detail?.[key], after.detail?.[key]),
		]);
		totals.detail = {...totals.detail, ...Object.fromEntries(updatedEntries)};
	}
}

import type {ServerSample} from '../schema/telemetry.ts';
import {computeCounterDelta, hasCounterReset, listCounterNames} from './analysis/counters.ts';
import type {MetricsScrape} from './scrape.ts';

/**
 * Number of scrapes in a burst. Two randomly selected workers are mistaken for one with a probability below 1%: if they
 * report their start time, any switch of worker is detected; otherwise only a switch to lower counters is.
 */
const burstSizes = {withStart: 8, withoutStart: 12, afterDiscontinuity: 16};

/**
 * After this many samples without a discontinuity, a single worker is assumed to remain, as at the end of a rolling
 * update.
 */
const samplesToRecover = 120;

const maxProcessIdentities = 32;

/**
 * Two consecutive samples that cannot come from one process. `hasRebounded`: the counters have since jumped back up.
 */
type CounterDiscontinuity = {before: ServerSample; after: ServerSample; hasRebounded: boolean};

const getProcessIdentity = ({sample, created}: MetricsScrape) =>
	sample.process_start === undefined ? null : `${sample.process_start} ${created}`;

const isDiscontinuity = (before: MetricsScrape, after: MetricsScrape) =>
	hasCounterReset(before.sample, after.sample) ||
	(before.created !== null && after.created !== null && before.created !== after.created);

const hasCounterChanged = (before: ServerSample, after: ServerSample) =>
	listCounterNames(after).some(counter => after[counter] !== before[counter]);

/**
 * Whether one step recovers more than half of a counter's decrease and ends no lower than the counters before the
 * discontinuity.
 */
const isRebound = ({before, after}: CounterDiscontinuity, stepStart: ServerSample, stepEnd: ServerSample) =>
	!hasCounterReset(before, stepEnd) &&
	listCounterNames(stepEnd).some(counter => {
		const decrease = computeCounterDelta(after, before, counter) ?? 0;
		return decrease > 0 && (computeCounterDelta(stepStart, stepEnd, counter) ?? 0) > decrease / 2;
	});

/**
 * Distinguishes the samples of one server, which may restart, from those of several workers that respond alternately.
 */
export class MixedWorkerDetector {
	/** Time since which the samples are known to come from several workers. */
	mixedSince_s: number | null = null;
	/** Number of further scrapes needed before the latest sample can be trusted. */
	pendingScrapes = 0;
	discontinuityCount = 0;
	#latest: MetricsScrape | null = null;
	#lastDiscontinuity: CounterDiscontinuity | null = null;
	#samplesSinceDiscontinuity = 0;
	#formerIdentities: string[] = [];
	/** Idle workers that do not report their start time are indistinguishable until one of them serves a request. */
	#awaitsTraffic = false;

	/** `afterOutage`: the server was unresponsive before this scrape. */
	add(scrape: MetricsScrape, afterOutage: boolean): void {
		const before = this.#latest;
		this.#latest = scrape;
		this.pendingScrapes = Math.max(0, this.pendingScrapes - 1);
		if (!before) {
			this.#awaitsTraffic = getProcessIdentity(scrape) === null;
			this.pendingScrapes = (this.#awaitsTraffic ? burstSizes.withoutStart : burstSizes.withStart) - 1;
		} else if (isDiscontinuity(before, scrape)) this.#recordDiscontinuity(before, scrape, afterOutage);
		else this.#recordContinuousSample(before.sample, scrape.sample);
		if (this.mixedSince_s !== null) this.pendingScrapes = 0;
	}

	#recordContinuousSample(before: ServerSample, after: ServerSample): void {
		if (this.#lastDiscontinuity)
			this.#lastDiscontinuity.hasRebounded ||= isRebound(this.#lastDiscontinuity, before, after);
		if (this.#awaitsTraffic && hasCounterChanged(before, after)) {
			this.#awaitsTraffic = false;
			this.pendingScrapes = Math.max(this.pendingScrapes, burstSizes.withoutStart);
		}
		if (++this.#samplesSinceDiscontinuity === samplesToRecover) this.mixedSince_s = null;
	}

	#recordDiscontinuity(before: MetricsScrape, after: MetricsScrape, afterOutage: boolean): void {
		const previousDiscontinuity = this.#lastDiscontinuity;
		if (previousDiscontinuity && this.#hasMultipleWorkers(previousDiscontinuity, after, afterOutage))
			this.mixedSince_s ??= previousDiscontinuity.after.t_s;
		const previousIdentity = getProcessIdentity(before);
		if (previousIdentity !== null && previousIdentity !== getProcessIdentity(after)) {
			this.#formerIdentities = [
				...this.#formerIdentities.filter(identity => identity !== previousIdentity),
				previousIdentity,
			].slice(-maxProcessIdentities);
		}
		this.#lastDiscontinuity = {before: before.sample, after: after.sample, hasRebounded: false};
		this.#samplesSinceDiscontinuity = 0;
		this.#awaitsTraffic = getProcessIdentity(after) === null;
		this.discontinuityCount++;
		this.pendingScrapes = burstSizes.afterDiscontinuity;
	}

	/** Whether a second discontinuity indicates several workers instead of a second restart. */
	#hasMultipleWorkers(
		previousDiscontinuity: CounterDiscontinuity,
		scrape: MetricsScrape,
		afterOutage: boolean,
	): boolean {
		const identity = getProcessIdentity(scrape);
		// The start time of a terminated process cannot reappear.
		if (identity !== null && this.#formerIdentities.includes(identity)) return true;
		// An outage before the discontinuity is consistent with a restart.
		if (afterOutage) return false;
		if (this.#samplesSinceDiscontinuity < burstSizes.afterDiscontinuity) return true;
		const {sample} = scrape;
		const hasServed = listCounterNames(sample).some(counter => sample[counter]);
		return previousDiscontinuity.hasRebounded && hasServed && !hasCounterReset(previousDiscontinuity.after, sample);
	}
}

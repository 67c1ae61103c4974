import {sleep} from '../../base/clock.ts';
import type {Random} from '../../base/random.ts';
import type {PlannedLevel} from '../../schema/level.ts';
import type {RunningLevel} from '../workload.ts';

/**
 * Returns arrival times in seconds from the first. The exponential gaps are scaled to a mean of exactly 1 / `rate`,
 * because the offered load of a short round would otherwise be far from the nominal rate.
 */
export function generatePoissonArrivals(requestCount: number, rate: number, random: Random): number[] {
	const times = [0];
	let latestTime = 0;
	while (times.length < requestCount) {
		latestTime -= Math.log(1 - random.generateFloat());
		times.push(latestTime);
	}
	return times.map(time => time && (time / latestTime) * ((requestCount - 1) / rate));
}

/** Starts each request once it is due and one of the level's `concurrency` slots is free. Slots are numbered from 1. */
export async function dispatchRequests(
	{requests, concurrency}: PlannedLevel,
	arrivals: number[] | null,
	{clock, signal}: RunningLevel,
	sendRequest: (slot: number, due_s: number | undefined) => Promise<void>,
): Promise<void> {
	const freeSlots = Array.from({length: concurrency}, (_, index) => concurrency - index);
	const inFlight = new Set<Promise<void>>();
	let onSlotFree = () => {};
	const start_s = clock.now();
	for (let index = 0; index < requests; index++) {
		const due_s = arrivals ? start_s + (arrivals[index] ?? 0) : undefined;
		if (due_s !== undefined) await sleep(clock, due_s - clock.now(), signal);
		if (freeSlots.length === 0) {
			await new Promise<void>(resolve => {
				onSlotFree = resolve;
			});
		}
		if (signal.aborted) break;
		const slot = freeSlots.pop() as number;
		const pendingRequest = sendRequest(slot, due_s).finally(() => {
			inFlight.delete(pendingRequest);
			freeSlots.push(slot);
			onSlotFree();
		});
		inFlight.add(pendingRequest);
	}
	await Promise.all(inFlight);
}

import type {RequestRecord} from './request.ts';

/**
 * Returns a time slightly before a stream's end, because that end and the next stream's start can be observed in either
 * order.
 */
export function getAdjustedEndTime({sent_s, ttft_s, e2e_s}: RequestRecord): number {
	return sent_s + (e2e_s ?? 0) - Math.min(0.02, ((e2e_s ?? 0) - (ttft_s ?? 0)) / 10);
}

/**
 * Maximum number of concurrently decoding streams, and the time spent at that maximum. Null if no response was streamed
 * incrementally.
 */
export function computePeakDecodeConcurrency(
	requests: readonly RequestRecord[],
): {streams: number; duration_s: number} | null {
	const streamedRequests = requests.filter(
		({ttft_s, e2e_s, buffered}) => ttft_s !== null && e2e_s !== null && e2e_s > ttft_s && !buffered,
	);
	if (streamedRequests.length === 0) return null;
	const starts_s = Float64Array.from(streamedRequests.map(({sent_s, ttft_s}) => sent_s + (ttft_s ?? 0))).sort();
	const ends_s = Float64Array.from(streamedRequests.map(getAdjustedEndTime)).sort();
	const peak = {streams: 0, duration_s: 0};
	let startedCount = 0;
	let previousEvent_s = 0;
	for (let endedCount = 0; endedCount < ends_s.length;) {
		const end_s = ends_s[endedCount] as number;
		const t_s = Math.min(starts_s[startedCount] ?? end_s, end_s);
		if (startedCount - endedCount === peak.streams) peak.duration_s += t_s - previousEvent_s;
		previousEvent_s = t_s;
		if (t_s < end_s) startedCount++;
		else endedCount++;
		if (startedCount - endedCount > peak.streams)
			Object.assign(peak, {streams: startedCount - endedCount, duration_s: 0});
	}
	return peak;
}

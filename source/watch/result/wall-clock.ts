import {formatLocalTime} from '../../base/format.ts';
import type {ClockSyncPoint, Watch} from '../../schema/watch.ts';

/**
 * Converts the watch time `t_s` to Unix time. A forward clock jump, as after a suspend, leaves earlier times unchanged.
 * A backward jump means that the clock was wrong, so earlier times shift with it, which preserves their order.
 */
export function toUnixTime(syncPoints: ClockSyncPoint[], t_s: number): number {
	let offset_s = Number.POSITIVE_INFINITY;
	for (let index = syncPoints.length - 1; index >= 0; index--) {
		const syncPoint = syncPoints[index] as ClockSyncPoint;
		offset_s = Math.min(offset_s, syncPoint.unix_s - syncPoint.t_s);
		if (syncPoint.t_s <= t_s) break;
	}
	return t_s + offset_s;
}

/**
 * Creates converters from watch time to wall-clock time. `generated` is the fallback start time for a file without
 * `watch.clock`.
 */
export function createWallClock(watch: Watch, generated: string) {
	const syncPoints = watch.clock?.length ? watch.clock : [{t_s: 0, unix_s: Date.parse(generated) / 1000 || 0}];
	const toUnix = (t_s: number) => toUnixTime(syncPoints, t_s);

	/** Includes the date if it differs from the date of `reference_s`. */
	function formatTime(t_s: number, reference_s = watch.duration_s): string {
		const {day, time} = formatLocalTime(toUnix(t_s));
		if (day === formatLocalTime(toUnix(reference_s)).day) return time;
		const [, month, date] = new Date(toUnix(t_s) * 1000).toDateString().split(' ');
		return `${month} ${Number(date)} ${time}`;
	}

	return {toUnix, formatTime, getElapsed: (from_s: number, to_s: number) => toUnix(to_s) - toUnix(from_s)};
}
export type WallClock = ReturnType<typeof createWallClock>;

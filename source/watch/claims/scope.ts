import type {BaseResult} from '../../schema/base-result.ts';
import type {Watch, WatchPeriod} from '../../schema/watch.ts';
import {periodDurations_s} from '../result/aggregator.ts';
import {mergeOutagesIntoRestarts} from '../result/events.ts';
import {createWallClock} from '../result/wall-clock.ts';

/** Returns why the server reports none of TTFT, decode rate and cache hits, or null if it reports any of them. */
export const getMissingMetricsReason = ({unavailable: {ttft, decode, hits}}: Watch): string | null =>
	ttft && decode && hits ? decode : null;

/**
 * Selects what the claims cover: the entire watch once it has ended, and the last five minutes while it runs, so that
 * an old event does not hide the current state for weeks.
 */
export function createClaimScope({status, generated, server}: BaseResult, watch: Watch) {
	const isLive = status === 'running';
	const start_s = watch.changes.at(-1)?.t_s ?? 0;
	const recentStart_s = isLive ? watch.duration_s - periodDurations_s.last_5_minutes : 0;
	const isRecent = recentStart_s > start_s;
	const period: Partial<WatchPeriod> = watch.periods?.[isRecent ? 'last_5_minutes' : 'overall'] ?? watch;
	const wallClock = createWallClock(watch, generated);
	const events = mergeOutagesIntoRestarts(watch.events ?? []);
	return {
		watch,
		server,
		isLive,
		isRecent,
		period,
		wallClock,
		duration_s: wallClock.getElapsed(Math.max(start_s, recentStart_s), watch.duration_s),
		events: events.filter(({ended_s}) => ended_s === null || ended_s >= recentStart_s),
		missingMetricsReason: getMissingMetricsReason(watch),
	};
}
export type ClaimScope = ReturnType<typeof createClaimScope>;

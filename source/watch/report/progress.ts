import {
	formatCount,
	formatDuration,
	formatLocalTime,
	formatPercent,
	formatPlural,
	formatTokenRate,
} from '../../base/format.ts';
import {sanitizeTerminalText} from '../../base/text.ts';
import {formatServerLine} from '../../render/describe.ts';
import {computeProgressInterval} from '../../render/progress-interval.ts';
import {joinWithDots} from '../../render/symbols.ts';
import type {BaseResult} from '../../schema/base-result.ts';
import type {RecordedEvent, Watch, WatchPeriod} from '../../schema/watch.ts';
import type {ProgressLine} from '../../steps/kind.ts';
import {formatBucketBounds, formatElapsedTime} from '../result/format.ts';
import {countErrors} from '../result/request-errors.ts';
import {createWallClock, type WallClock} from '../result/wall-clock.ts';

const progressInterval = {ageRatio: 0.2, max_s: 30};

const formatMetricsLine = (currentPeriod: WatchPeriod, {telemetry}: BaseResult) => {
	const {running = null, waiting = null, kv_usage = null} = telemetry.server.at(-1) ?? {};
	const errorCount = currentPeriod.outcomes ? countErrors(currentPeriod.outcomes) : 0;
	return joinWithDots([
		running !== null && `${formatCount(running)} running`,
		waiting !== null && `${formatCount(waiting)} waiting`,
		kv_usage !== null && `KV ${formatPercent(kv_usage)}`,
		errorCount > 0 && formatPlural(errorCount, 'error'),
		currentPeriod.ttft_mean_s !== null && `TTFT ${formatDuration(currentPeriod.ttft_mean_s)}`,
		currentPeriod.ttft_p95 && `p95 ${formatBucketBounds(currentPeriod.ttft_p95)}`,
		currentPeriod.decode_tok_s !== null && `decode ${formatTokenRate(currentPeriod.decode_tok_s)}`,
		currentPeriod.prefix_cache_hit_rate !== null && `hits ${formatPercent(currentPeriod.prefix_cache_hit_rate)}`,
	]);
};

/**
 * The line for the end of an already reported event starts with "Over:", to distinguish it from the line for its start.
 */
function formatEventLine(
	{title, began_s, ended_s, message, advice}: RecordedEvent,
	wallClock: WallClock,
	isFirstReport: boolean,
): string {
	const startTime = wallClock.formatTime(began_s);
	const formatAnnouncement = (timeText: string) =>
		`${title.toUpperCase()} ${timeText}: ${message}${advice && ` → ${advice}`}`;
	if (ended_s === null) return formatAnnouncement(`since ${startTime}`);
	if (ended_s === began_s) return formatAnnouncement(`at ${startTime}`);
	const timeRangeText = `from ${startTime} to ${wallClock.formatTime(ended_s)} (${formatElapsedTime(wallClock.getElapsed(began_s, ended_s))})`;
	return isFirstReport
		? formatAnnouncement(timeRangeText)
		: `Over: ${title.toLowerCase()} ${timeRangeText}. ${message}`;
}

/** Yields a line for each current condition, with a key that is stable while the condition holds. */
function* generateStateLines(
	result: BaseResult,
	watch: Watch,
	wallClock: WallClock,
	printedKeys: Set<string>,
): Generator<ProgressLine> {
	const {events = []} = watch;
	const lastChange_s = watch.changes.at(-1)?.t_s ?? null;
	for (const event of events) {
		const isFirstReport = !printedKeys.has(`lasting ${event.id}`);
		yield [
			`${event.ended_s === null ? 'lasting' : 'ended'} ${event.id}`,
			() => formatEventLine(event, wallClock, isFirstReport),
		];
	}
	yield [`server ${lastChange_s}`, () => formatServerLine(result)];
	const codes = new Set(events.map(({code}) => code));
	for (const {code, severity, message} of result.findings) {
		if (!codes.has(code)) yield [`finding ${lastChange_s} ${code}`, () => `${severity}: ${message}`];
	}
	// The `metrics_mixed` finding already explains why metrics are unavailable.
	const reasons = result.server.metrics_mixed ? [] : Object.values(watch.unavailable);
	for (const reason of reasons) yield [`unavailable ${lastChange_s} ${reason}`, () => reason];
}

/**
 * Creates a formatter for watch output without a dashboard. Each call returns the lines added since the previous call.
 */
export function createWatchProgressFormatter(): (result: BaseResult) => string[] {
	let printedKeys = new Set<string>();
	let lastMetricsLine_s = 0;

	return result => {
		const {watch} = result;
		if (!watch) return [];
		const {duration_s, periods, unreachable_since_s} = watch;
		const wallClock = createWallClock(watch, result.generated);
		const currentLines = new Map(generateStateLines(result, watch, wallClock, printedKeys));
		const lines = [...currentLines].flatMap(([key, formatLine]) => (printedKeys.has(key) ? [] : formatLine()));
		printedKeys = new Set(currentLines.keys());

		if (
			periods &&
			unreachable_since_s === null &&
			duration_s - lastMetricsLine_s >= computeProgressInterval(duration_s, progressInterval)
		) {
			lastMetricsLine_s = duration_s;
			lines.push(formatMetricsLine(periods.now, result) || 'no metrics');
		}
		const {day, time} = formatLocalTime(wallClock.toUnix(duration_s));
		return lines.map(line => `${day} ${time}  ${sanitizeTerminalText(line)}`);
	};
}

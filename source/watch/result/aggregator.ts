import type {AggregationContext, ModeAggregator} from '../../modes/mode.ts';
import type {RunRecord} from '../../schema/records.ts';
import type {Advice, Server} from '../../schema/server.ts';
import type {ServerSample} from '../../schema/telemetry.ts';
import type {ServerChange, Watch, WatchedServer, WatchInterval, WatchPeriod} from '../../schema/watch.ts';
import {WatchEventLog} from './event-log.ts';
import {computeActivityMetrics, hasRecountedLookups, toWatchInterval, toWatchPeriod} from './interval-metrics.ts';
import {type MetricsInterval, mergeIntervals} from './metrics-interval.ts';
import {downsampleIntervals, MetricsTimeline} from './timeline.ts';
import {toUnixTime} from './wall-clock.ts';

const maxServerChanges = 100;

/** The server counts as unreachable once its latest sample is this old. */
const unreachableAfter_s = 4;

/** Durations of the sliding windows that end at the current time. */
export const periodDurations_s = {now: 30, last_5_minutes: 300};

export const recountedHitsMessage =
	'While its KV cache is full, the server counts waiting requests repeatedly, which gives no hit rate.';

const mixedMetricsMessage = 'The metrics come from several workers in turn, so they are unusable.';

/** Returns a reason for each metric that the server does not expose. */
export function explainUnavailableMetrics(
	latest: ServerSample | null,
	server: Server,
	advice: Advice,
): Watch['unavailable'] {
	// The first scrape is still in flight.
	if (!latest && server.metrics) return {};
	const hasCounters = latest?.output_tokens_total != null || latest?.prompt_tokens_total != null;
	function formatReason(metricName: string): string {
		if (server.metrics_mixed) return mixedMetricsMessage;
		if (hasCounters) return `The server's metrics have no ${metricName}.`;
		return `This needs the server's metrics. ${advice.enableMetrics}`;
	}
	return {
		...(latest?.ttft_count_total == null && {ttft: formatReason('TTFT')}),
		...(latest?.decode_tokens_total == null && {decode: formatReason('decode time')}),
		...(latest?.hit_tokens_total == null && {hits: formatReason('count of cache hits')}),
		...(latest?.running == null && {concurrency: formatReason('count of requests')}),
	};
}

function toWatchedServer(server: Server): WatchedServer {
	const {engine, engine_name, version, model, model_detail, window, pool_tokens, slots} = server;
	return {engine, engine_name, version, model, model_detail, window, pool_tokens, slots};
}

/** Aggregates a server's samples into overall and per-interval metrics. */
export class WatchAggregator implements ModeAggregator {
	#timeline = new MetricsTimeline();
	/** Intervals of the servers that were replaced. */
	#formerIntervals: MetricsInterval[] = [];
	#changes: ServerChange[] = [];
	readonly #eventLog = new WatchEventLog();
	/** Intervals are immutable, and nearly all of them recur in the next summary. */
	readonly #intervalCache = new WeakMap<MetricsInterval, WatchInterval>();

	addRecord(record: RunRecord, {server}: AggregationContext): void {
		if (record.type === 'server_sample') this.#timeline.add(record.sample);
		else if (record.type === 'replaced') this.#replaceServer(record.t_s, server, record.server);
		else if (record.type === 'watch_note') {
			this.#eventLog.add(record);
			if (record.gap) this.#timeline.markGap(record.gap);
		}
	}

	discardSince(since_s: number): void {
		this.#timeline.discardSince(since_s);
		this.#eventLog.discardSince(since_s);
	}

	/** Finalizes the old server's metrics and starts a new timeline. */
	#replaceServer(t_s: number, from: Server, to: Server): void {
		const {intervals, total} = this.#timeline;
		const before = {duration_s: t_s - (this.#changes.at(-1)?.t_s ?? 0), ...computeActivityMetrics(total)};
		this.#changes = [...this.#changes, {t_s, from: toWatchedServer(from), to: toWatchedServer(to), before}].slice(
			-maxServerChanges,
		);
		this.#formerIntervals = downsampleIntervals([...this.#formerIntervals, ...intervals], t_s);
		this.#timeline = new MetricsTimeline();
	}

	getSection({now_s, server, advice}: AggregationContext): {watch: Watch | null} {
		return {watch: advice && this.#getSummary(now_s, server, advice)};
	}

	#getSummary(now_s: number, server: Server, advice: Advice): Watch {
		const {latest, intervals, total} = this.#timeline;
		const eventSummary = this.#eventLog.getSummary();
		const {clock = []} = eventSummary;
		const start_s = this.#changes.at(-1)?.t_s ?? 0;
		function summarizePeriod(interval: MetricsInterval, from_s: number): WatchPeriod {
			const elapsed_s = clock.length > 0 ? toUnixTime(clock, now_s) - toUnixTime(clock, from_s) : now_s - from_s;
			const covered_s = interval.gauged_s ?? 0;
			const coverage = elapsed_s - covered_s <= unreachableAfter_s ? 1 : covered_s / elapsed_s;
			return toWatchPeriod(interval, latest && coverage);
		}
		const summarizeRecentPeriod = (duration_s: number) =>
			summarizePeriod(
				mergeIntervals(this.#timeline.getIntervalsSince(now_s - duration_s)),
				Math.max(start_s, now_s - duration_s),
			);
		return {
			duration_s: now_s,
			...computeActivityMetrics(total),
			intervals: intervals.map(this.#getWatchInterval),
			former_intervals: this.#formerIntervals.map(this.#getWatchInterval),
			changes: this.#changes,
			periods: {
				now: summarizeRecentPeriod(periodDurations_s.now),
				last_5_minutes: summarizeRecentPeriod(periodDurations_s.last_5_minutes),
				overall: summarizePeriod(total, start_s),
			},
			...eventSummary,
			unreachable_since_s: latest && !server.unloaded && now_s - latest.t_s > unreachableAfter_s ? latest.t_s : null,
			unavailable: {
				...explainUnavailableMetrics(latest, server, advice),
				...(hasRecountedLookups(total) && {hits: recountedHitsMessage}),
			},
		};
	}

	readonly #getWatchInterval = (metricsInterval: MetricsInterval): WatchInterval => {
		const interval = this.#intervalCache.get(metricsInterval) ?? toWatchInterval(metricsInterval);
		this.#intervalCache.set(metricsInterval, interval);
		return interval;
	};
}

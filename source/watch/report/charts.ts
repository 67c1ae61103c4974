import {formatCount, formatDuration, formatPercent, formatTokenRate} from '../../base/format.ts';
import {sanitizeTerminalText} from '../../base/text.ts';
import {toPercentage} from '../../render/symbols.ts';
import type {Chart, ChartPoint} from '../../render/view-model.ts';
import type {RecordedEvent} from '../../schema/watch.ts';
import {periodDurations_s} from '../result/aggregator.ts';
import {getChartLabel} from '../result/events.ts';
import {
	computeColumnMeans,
	type IntervalMetric,
	type TimeAxis,
	type TimedInterval,
	toTimedIntervals,
} from './resample.ts';
import type {WatchViewModel} from './view-model.ts';

/** Minimum duration of the time axis, for a watch that has just started. */
const minAxisDuration_s = 10;

/** Smoothing window for gauges. A single agent alternates between running and idle, which is only noise. */
const gaugeSmoothing_s = 10;

/**
 * More than one marker per 6 columns would obscure the series, so markers are then spaced 12 columns apart. The events
 * table lists all events.
 */
const columnsPerMarker = {crowdingThreshold: 6, crowdedSpacing: 12};

const markerRanks: Partial<Record<RecordedEvent['code'], number>> = {
	server_changed: -2,
	server_restarted: -1,
	requirement_missed: 1,
};

const createGaugeMetric = (key: 'running' | 'waiting'): IntervalMetric => ({
	getValue: interval => interval[key],
	getWeight: ({start_s, end_s}: TimedInterval) => end_s - start_s,
	minWindow_s: gaugeSmoothing_s,
});

const intervalMetrics = {
	TTFT: {
		getValue: ({ttft_mean_s}) => ttft_mean_s,
		getWeight: ({interval}) => interval.requests ?? 0,
		minWindow_s: periodDurations_s.now,
	},
	decode: {
		getValue: ({decode_tok_s}) => decode_tok_s,
		getWeight: ({interval}) => interval.decode_s ?? 0,
		minWindow_s: periodDurations_s.now,
	},
	hits: {
		getValue: ({prefix_cache_hit_rate}) => toPercentage(prefix_cache_hit_rate),
		getWeight: ({interval}) => interval.lookup_tokens ?? 0,
		minWindow_s: periodDurations_s.now,
	},
	running: createGaugeMetric('running'),
	waiting: createGaugeMetric('waiting'),
} satisfies Record<string, IntervalMetric>;

/** Draws the queue series only around non-zero values, because a line along zero would obscure the running requests. */
const omitZeroRuns = (points: ChartPoint[]): ChartPoint[] =>
	points.map((point, index) =>
		points[index - 1]?.y || point.y || points[index + 1]?.y ? point : {x: point.x, y: null},
	);

/** Wall-clock duration of a watch, including any system suspend. */
export const getWatchDuration_s = ({watch, wallClock}: WatchViewModel): number =>
	wallClock.getElapsed(0, watch.duration_s);

function buildTimeAxis({watch, wallClock}: WatchViewModel, range_s: number | null, columns: number): TimeAxis {
	const start = wallClock.toUnix(0);
	const end_s = Math.max(wallClock.toUnix(watch.duration_s), start + minAxisDuration_s);
	return {start_s: range_s === null ? start : Math.max(start, end_s - range_s), end_s, columns: Math.max(2, columns)};
}

/** Of events too close together, one gets the marker: a server change or restart first, a missed requirement last. */
function buildEventMarkers(
	{events, wallClock}: WatchViewModel,
	{start_s, end_s, columns}: TimeAxis,
): NonNullable<Chart['events']> {
	const visibleEvents = events.filter(event => getChartLabel(event) && wallClock.toUnix(event.began_s) >= start_s);
	// A `requirement_missed` event usually coincides with the marker of its cause, so it is not counted.
	const isCrowded =
		visibleEvents.filter(({code}) => code !== 'requirement_missed').length >
		columns / columnsPerMarker.crowdingThreshold;
	const minGap_s = ((end_s - start_s) / columns) * (isCrowded ? columnsPerMarker.crowdedSpacing : 2);
	const getMarkerRank = ({code}: RecordedEvent) => markerRanks[code] ?? 0;
	const markers: NonNullable<Chart['events']> = [];
	for (const event of visibleEvents.toSorted((a, b) => getMarkerRank(a) - getMarkerRank(b))) {
		const x = wallClock.toUnix(event.began_s);
		const label = getChartLabel(event);
		if (label && markers.every(marker => Math.abs(marker.x - x) >= minGap_s)) markers.push({x, label});
	}
	return markers.sort((a, b) => a.x - b.x);
}

/** Builds the charts of the last `range_s` seconds, or of the entire watch if `range_s` is null. */
export function buildWatchCharts(watchView: WatchViewModel, range_s: number | null, columns: number): Chart[] {
	const {watch, result} = watchView;
	const axis = buildTimeAxis(watchView, range_s, columns);
	const timedIntervals = toTimedIntervals(watchView, axis.start_s - periodDurations_s.now);
	const events = buildEventMarkers(watchView, axis);

	const buildChart = (
		id: NonNullable<Chart['id']>,
		title: string,
		unit: string,
		names: (keyof typeof intervalMetrics)[],
	): Chart => ({
		id,
		title,
		unit,
		xLabel: 'clock',
		series: names.map(name => {
			const points = computeColumnMeans(timedIntervals, axis, intervalMetrics[name]);
			return {name, points: name === 'waiting' ? omitZeroRuns(points) : points};
		}),
		events,
		emptyReason: sanitizeTerminalText(watch.unavailable[id] ?? 'The server had no requests in this time.'),
	});

	function buildHeadline(
		key: 'ttft_mean_s' | 'decode_tok_s' | 'prefix_cache_hit_rate',
		formatValue: (value: number) => string,
	) {
		const currentValue = watch.periods?.now[key] ?? null;
		const value = currentValue ?? watch[key];
		return value === null ? {} : {headline: `${currentValue === null ? 'overall' : 'now'} ${formatValue(value)}`};
	}

	function buildLimitLine(key: string, formatLabel: (buildLimitLine: number) => string, scale = 1) {
		const matchingRequirement = watch.requirements?.find(requirement => requirement.key === key);
		return matchingRequirement
			? {limit: {y: matchingRequirement.limit * scale, label: formatLabel(matchingRequirement.limit)}}
			: {};
	}

	const latestSample = watch.unreachable_since_s === null ? result.telemetry.server.at(-1) : undefined;
	const runningText = `${formatCount(latestSample?.running)} running`;
	const waitingText = `${formatCount(latestSample?.waiting)} waiting`;
	return [
		{
			...buildChart('ttft', 'Mean TTFT', 's', ['TTFT']),
			...buildHeadline('ttft_mean_s', formatDuration),
			...buildLimitLine('ttft_s', value => `p95 limit ${formatDuration(value)}`),
		},
		{
			...buildChart('hits', 'Cache hits', '%', ['hits']),
			...buildHeadline('prefix_cache_hit_rate', formatPercent),
			...buildLimitLine('hit_rate', value => `limit ${formatPercent(value)}`, 100),
		},
		{
			...buildChart('concurrency', 'Requests', 'requests', ['running', 'waiting']),
			...(typeof latestSample?.running === 'number' && {
				headline: latestSample.waiting === null ? runningText : `${runningText} · ${waitingText}`,
				shortHeadlines: [runningText],
			}),
		},
		{
			...buildChart('decode', 'Decode per stream', 'tok/s', ['decode']),
			...buildHeadline('decode_tok_s', formatTokenRate),
			...buildLimitLine('decode_tok_s', value => `limit ${formatTokenRate(value)}`),
		},
	];
}

import {
	formatCount,
	formatDuration,
	formatNumber,
	formatPercent,
	formatTokenRate,
	formatTokens,
	unknownPlaceholder,
} from '../../base/format.ts';
import {computeRatio} from '../../base/statistics.ts';
import {formatNonZeroCount} from '../../render/symbols.ts';
import {buildTable, type StatusColor, type Table} from '../../render/view-model.ts';
import type {RecordedEvent, WatchPeriod} from '../../schema/watch.ts';
import {minCoverage} from '../claims/all-claims.ts';
import {getMissingMetricsReason} from '../claims/scope.ts';
import {periodDurations_s} from '../result/aggregator.ts';
import {formatEventCounts, getActiveEvents} from '../result/events.ts';
import {formatBucketBounds, formatElapsedTime} from '../result/format.ts';
import {minSamplesForP95} from '../result/interval-metrics.ts';
import {countEndedRequests, countErrors} from '../result/request-errors.ts';
import type {WatchViewModel} from './view-model.ts';

/** Maximum number of most recent former servers in the table. The result file contains more. */
const maxFormerServers = 5;

const millisecond_s = 0.001;

/** A smaller fraction of the mean TTFT gets no column. */
const minRemainderRatio = 0.05;

type ActivityRow = Partial<WatchPeriod> & {name: string; isCurrent?: boolean};

function buildActivityRows({watch}: WatchViewModel): ActivityRow[] {
	const overallName = watch.changes.length > 0 ? 'since swap' : 'overall';
	if (!watch.periods) return [{...watch, name: overallName}];
	const {now, last_5_minutes, overall} = watch.periods;
	return [
		{...now, name: 'now', isCurrent: true},
		{...last_5_minutes, name: '5 min'},
		{...overall, name: overallName},
	];
}

/**
 * Formats the mean time per request in `phase` or, if the server reports no request count, its fraction of total
 * request time.
 */
function formatPhaseTime({time_split: timeSplit}: ActivityRow, phase: 'queue_s' | 'prefill_s' | 'decode_s'): string {
	if (!timeSplit) return unknownPlaceholder;
	const estimatePrefix = phase === 'queue_s' && timeSplit.queue_estimated ? '≈' : '';
	const mean_s = computeRatio(timeSplit[phase], timeSplit.requests);
	if (mean_s !== null) return mean_s < millisecond_s ? '< 1 ms' : estimatePrefix + formatDuration(mean_s);
	return (
		estimatePrefix +
		formatPercent(computeRatio(timeSplit[phase], timeSplit.queue_s + timeSplit.prefill_s + timeSplit.decode_s))
	);
}

/** The part of the mean TTFT that is neither queueing nor prefill. */
function computeTtftRemainder({ttft_mean_s, time_split: timeSplit}: ActivityRow): number | null {
	const phases_s = timeSplit ? computeRatio(timeSplit.queue_s + timeSplit.prefill_s, timeSplit.requests) : null;
	return phases_s === null || typeof ttft_mean_s !== 'number' ? null : Math.max(0, ttft_mean_s - phases_s);
}

const formatErrorRate = ({outcomes}: ActivityRow): string =>
	outcomes && countErrors(outcomes) > 0 ? formatPercent(countErrors(outcomes) / countEndedRequests(outcomes)) : '';

/** Colours cells that violate a requirement, or that show the cause of an active event. */
function createCellColorGetters({watch}: WatchViewModel) {
	const getRequiredLimit = (key: string) =>
		watch.requirements?.find(requirement => requirement.key === key)?.limit ?? Number.NaN;
	const activeEventCodes: RecordedEvent['code'][] = getActiveEvents(watch).map(({code}) => code);
	const getCellColor = (
		row: ActivityRow,
		isViolated: boolean,
		...codes: RecordedEvent['code'][]
	): StatusColor | null => {
		if (isViolated) return 'bad';
		return row.isCurrent && codes.some(code => activeEventCodes.includes(code)) ? 'warning' : null;
	};
	return {
		getTtftColor: (row: ActivityRow) =>
			getCellColor(row, (row.ttft_p95?.above_s ?? Number.NaN) >= getRequiredLimit('ttft_s')),
		getDecodeColor: (row: ActivityRow) =>
			getCellColor(row, (row.decode_tok_s ?? Number.NaN) < getRequiredLimit('decode_tok_s')),
		getHitRateColor: (row: ActivityRow) =>
			getCellColor(
				row,
				(row.prefix_cache_hit_rate ?? Number.NaN) < getRequiredLimit('hit_rate'),
				'low_hits',
				'cache_eviction',
			),
		getQueueColor: (row: ActivityRow) => getCellColor(row, false, 'queueing'),
	};
}

export function buildActivityTable(watchView: WatchViewModel): Table {
	const {watch} = watchView;
	const rows = buildActivityRows(watchView);
	const colorGetters = createCellColorGetters(watchView);
	/** Returns empty cells, which omits the column, until some row has a value for `metricKey`. */
	const createOptionalCell = (
		metricKey: keyof WatchPeriod,
		formatCell: (row: ActivityRow) => string,
		getColor?: (row: ActivityRow) => StatusColor | null,
	) => {
		const hasValue = rows.some(row => (row[metricKey] ?? null) !== null);
		return (row: ActivityRow) =>
			hasValue ? {text: formatCell(row), statusColor: row[metricKey] === null ? null : (getColor?.(row) ?? null)} : '';
	};
	const hasLowCoverage = rows.some(({coverage}) => (coverage ?? 1) < minCoverage);
	const hasTtftRemainder = rows.some(
		row => (computeTtftRemainder(row) ?? 0) > Math.max(millisecond_s, (row.ttft_mean_s ?? 0) * minRemainderRatio),
	);
	const hasPercentiles = rows.some(row => row.ttft_p50);
	const timeSplit = rows.find(row => row.time_split)?.time_split;
	return buildTable(
		'Server activity',
		rows,
		[
			['', row => row.name],
			['requests', createOptionalCell('requests', row => formatCount(row.requests)), 4],
			[
				'errors',
				row =>
					rows.some(formatErrorRate)
						? {text: formatErrorRate(row) || '0', statusColor: formatErrorRate(row) ? 'bad' : null}
						: '',
			],
			['watched', row => (hasLowCoverage ? formatPercent(row.coverage) : ''), 1],
			['TTFT mean', createOptionalCell('ttft_mean_s', row => formatDuration(row.ttft_mean_s)), hasPercentiles ? 6 : 0],
			['TTFT p50', createOptionalCell('ttft_p50', row => formatBucketBounds(row.ttft_p50)), 1],
			['TTFT p95', createOptionalCell('ttft_p50', row => formatBucketBounds(row.ttft_p95), colorGetters.getTtftColor)],
			[
				'queue',
				createOptionalCell('time_split', row => formatPhaseTime(row, 'queue_s'), colorGetters.getQueueColor),
				2,
			],
			['prefill', createOptionalCell('time_split', row => formatPhaseTime(row, 'prefill_s')), 2],
			['other', row => (hasTtftRemainder ? formatDuration(computeTtftRemainder(row)) : ''), 2],
			['decode', createOptionalCell('time_split', row => formatPhaseTime(row, 'decode_s')), 2],
			[
				'tok/s',
				createOptionalCell('decode_tok_s', row => formatNumber(row.decode_tok_s), colorGetters.getDecodeColor),
				3,
			],
			['ITL p50', createOptionalCell('token_gap_p50', row => formatBucketBounds(row.token_gap_p50)), 9],
			['ITL p95', createOptionalCell('token_gap_p50', row => formatBucketBounds(row.token_gap_p95)), 7],
			['all tok/s', createOptionalCell('output_tok_s', row => formatNumber(row.output_tok_s)), 8],
			['prompt tokens', createOptionalCell('prompt_tokens', row => formatTokens(row.prompt_tokens)), 10],
			[
				'hits',
				createOptionalCell(
					'prefix_cache_hit_rate',
					row => formatPercent(row.prefix_cache_hit_rate),
					colorGetters.getHitRateColor,
				),
			],
			['preempted', row => formatNonZeroCount(row.preemptions ?? null), 5],
		],
		[
			watch.periods && `Now is the last ${periodDurations_s.now} s.`,
			hasPercentiles &&
				`A percentile is given as its bucket in the server's histogram; a p95 needs ${minSamplesForP95} values.`,
			timeSplit &&
				`Queue, prefill and decode are ${timeSplit.requests ? 'the times of a mean request' : "shares of the requests' time"}.`,
			hasTtftRemainder && 'Other is the rest of the mean TTFT, such as tokenization.',
			timeSplit?.queue_estimated && '≈ from the number of waiting requests.',
			watch.decode_tok_s !== null && 'tok/s is of one stream.',
			rows.some(row => row.token_gap_p50) && 'ITL is the time between two tokens.',
			// If the server reports no metrics at all, the summary already states the reason.
			...[...new Set(Object.values(watch.unavailable))].filter(reason => reason !== getMissingMetricsReason(watch)),
		],
	);
}

const eventColors: Record<RecordedEvent['severity'], StatusColor | null> = {
	error: 'bad',
	warning: 'warning',
	info: null,
};

/** Lists events newest first. Only the latest event of each code includes its advice. */
export function buildEventsTable({result, watch, wallClock, events}: WatchViewModel): Table {
	const latestEventByCode = new Map(events.map(event => [event.code, event]));
	function formatEndTime({began_s, ended_s}: RecordedEvent): string {
		if (ended_s === null) return result.status === 'running' ? 'ongoing' : 'not yet';
		return ended_s === began_s ? '' : wallClock.formatTime(ended_s, began_s);
	}
	const table = buildTable(
		'Events',
		events.toReversed(),
		[
			['began', event => wallClock.formatTime(event.began_s)],
			['ended', formatEndTime, 0, 'left'],
			['event', event => ({text: event.title, statusColor: eventColors[event.severity]}), 0, 'left'],
			[
				'what was seen',
				event =>
					event.advice && latestEventByCode.get(event.code) === event
						? `${event.message} → ${event.advice}`
						: event.message,
				0,
				'left',
			],
		],
		[Boolean(watch.events_left_out) && `Earlier events that are left out: ${formatCount(watch.events_left_out)}.`],
	);
	return {...table, headline: formatEventCounts(events)};
}

export const buildFormerServersTable = ({watch, wallClock}: WatchViewModel): Table =>
	buildTable('Servers that were replaced', watch.changes.slice(-maxFormerServers), [
		['model', ({from}) => from.model],
		['until', ({t_s}) => wallClock.formatTime(t_s)],
		['watched', ({before}) => formatElapsedTime(before.duration_s), 3],
		['requests', ({before}) => formatCount(before.requests)],
		['TTFT mean', ({before}) => formatDuration(before.ttft_mean_s)],
		['decode', ({before}) => formatTokenRate(before.decode_tok_s), 1],
		['all streams', ({before}) => formatTokenRate(before.output_tok_s), 4],
		['prompt tokens', ({before}) => formatTokens(before.prompt_tokens), 5],
		['hits', ({before}) => formatPercent(before.prefix_cache_hit_rate)],
		['preempted', ({before}) => formatNonZeroCount(before.preemptions), 2],
	]);

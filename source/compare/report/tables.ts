import {formatCount, formatPlural} from '../../base/format.ts';
import {formatTruncatedList} from '../../base/format-list.ts';
import {computeMean} from '../../base/statistics.ts';
import {buildTable, type Table} from '../../render/view-model.ts';
import type {
	Comparison,
	ComparisonRow,
	ComparisonSide,
	UnmatchedMeasurement,
} from '../../steps/shared/comparison/types.ts';
import {
	formatMetricName,
	formatMetricValue,
	formatSignedPercentage,
	formatVerdict,
	getMetricLabel,
	verdictColors,
} from './messages.ts';

/** Longer lists are summarized. `--json` contains them in full. */
const maxListed = {rows: 32, unmatched: 6};

export function createRowLookup({rows}: Comparison): (file: {name: string}) => ComparisonRow[] {
	const rowsByFileName = Map.groupBy(rows, row => row.file);
	return ({name}) => rowsByFileName.get(name) ?? [];
}

function formatOutliersNote(rows: ComparisonRow[]): string[] {
	const outlierDescriptions = rows
		.filter(row => row.outliers > 0)
		.map(
			row =>
				`${row.level} ${getMetricLabel(row.metric)} (${formatCount(row.outliers)} of ${formatCount(row.pairs.length)})`,
		);
	if (outlierDescriptions.length === 0) return [];
	return [
		`Outliers are left out of ${formatTruncatedList(outlierDescriptions)}. Turn and request latencies include them.`,
	];
}

/**
 * A geometric mean below the arithmetic mean by this factor gets a note, because it would appear to contradict the
 * run's summary.
 */
const meanDeviationFactor = 1.5;

/** A latency that grew by this factor but has the verdict `same` gets an explanatory note. */
const notableSlowdownFactor = 1.25;

const computeArithmeticMean = ({pairs}: ComparisonRow, side: ComparisonSide) =>
	computeMean(pairs.map(pair => pair[side]));

function isFarFromMean(row: ComparisonRow, side: ComparisonSide): boolean {
	const typical = row[side];
	return (
		row.change !== null && typical !== null && (computeArithmeticMean(row, side) ?? 0) > typical * meanDeviationFactor
	);
}

function formatMeanNotes(rows: ComparisonRow[]): string[] {
	return rows
		.filter(row => isFarFromMean(row, 'before') || isFarFromMean(row, 'after'))
		.map(row => {
			const means = `${formatMetricValue(row.unit, computeArithmeticMean(row, 'before'))} → ${formatMetricValue(row.unit, computeArithmeticMean(row, 'after'))}`;
			return `${row.level}, ${formatMetricName(row)}: this is the geometric mean. The arithmetic mean went ${means}.`;
		});
}

/** Rows without a percentage hold the maximum latency of each run, which has high variance. */
function formatMaxLatencyNote(rows: ComparisonRow[]): string[] {
	const maxLatencyRows = rows.filter(
		({unit, change, verdict}) => unit === 's' && change === null && verdict === 'same',
	);
	if (!maxLatencyRows.some(({before, after}) => before && after && after > before * notableSlowdownFactor)) return [];
	return [
		'A row with no percentage shows the longest time of each run. One slow request can be chance, so that row is the same unless chance cannot explain it.',
	];
}

/** Minimum screen width at which each of these table columns is kept. */
const minScreenColumns = {values: 60, interval: 76};

/** Builds the table comparing one configuration with the baseline, plus explanatory notes for individual rows. */
export function buildComparisonTable(
	title: string,
	rows: ComparisonRow[],
	{headings = ['before', 'after'], columns = Number.POSITIVE_INFINITY},
): {table: Table; notes: string[]} {
	const filteredRows =
		rows.length > maxListed.rows ? rows.filter(row => row.verdict !== 'same' || row.note || row.pooled) : rows;
	const listedRows = filteredRows.length > 0 ? filteredRows : rows;
	const valueColumnPriority = columns < minScreenColumns.values ? 1 : 0;
	const table = buildTable(title, listedRows, [
		['', row => row.level],
		['', formatMetricName, 0, 'left'],
		[headings[0] ?? '', row => formatMetricValue(row.unit, row.before), valueColumnPriority],
		[headings[1] ?? '', row => formatMetricValue(row.unit, row.after), valueColumnPriority],
		['change', ({change}) => (change === null ? '' : `${formatSignedPercentage(change)}%`)],
		[
			'interval',
			({interval}) => (interval ? `${interval.map(formatSignedPercentage).join('..')}%` : ''),
			columns < minScreenColumns.interval ? 2 : 0,
		],
		['', ({verdict}) => ({text: formatVerdict(verdict), statusColor: verdictColors[verdict]}), 0, 'left'],
	]);
	const notes = [
		...listedRows.flatMap(row => (row.note ? [`${row.level}, ${formatMetricName(row)}: ${row.note}.`] : [])),
		...formatMeanNotes(listedRows),
		...formatMaxLatencyNote(listedRows),
		...formatOutliersNote(rows),
	];
	const omittedCount = rows.length - listedRows.length;
	if (omittedCount > 0)
		notes.push(`Not shown: ${formatPlural(omittedCount, 'row')} whose verdict is same. --json lists them.`);
	return {table, notes};
}

/** Formats one line per distinct reason for which measurements were not compared. */
export const formatUnmatchedLines = (unmatched: UnmatchedMeasurement[]): string[] =>
	[...Map.groupBy(unmatched, item => item.reason)].map(([reason, items]) => {
		const scopes = items.map(item => item.scope);
		return `${formatTruncatedList(scopes, maxListed.unmatched)}: ${reason}`;
	});

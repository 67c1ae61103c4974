import {formatCount, formatDuration, formatNumber, formatPercent, unknownPlaceholder} from '../../base/format.ts';
import {formatTruncatedList, maxListedItems} from '../../base/format-list.ts';
import {computeMax, deduplicateBy} from '../../base/statistics.ts';
import type {StatusColor} from '../../render/view-model.ts';
import {isSpeed} from '../../steps/shared/comparison/scores.ts';
import type {Comparison, ComparisonRow, ComparisonVerdict} from '../../steps/shared/comparison/types.ts';
import {formatConfigurationChanges} from './setting-labels.ts';

export type ComparedFile = Comparison['files'][number];

export const verdictSymbols: Record<ComparisonVerdict, string> = {
	worse: '✘ ',
	better: '✔ ',
	same: '',
	inconclusive: '',
};

export const formatVerdict = (verdict: ComparisonVerdict): string => verdictSymbols[verdict] + verdict;

export const verdictColors: Record<ComparisonVerdict, StatusColor | null> = {
	worse: 'bad',
	better: 'good',
	same: null,
	inconclusive: null,
};

const formatOnOff = (value: number | null) => (value === null ? unknownPlaceholder : value ? 'on' : 'off');

const formattersByUnit = {
	s: formatDuration,
	'tok/s': formatNumber,
	'turns/min': formatNumber,
	share: formatPercent,
	count: formatCount,
	switch: formatOnOff,
};

export const formatMetricValue = (unit: ComparisonRow['unit'], value: number | null): string =>
	formattersByUnit[unit](value);

export function formatSignedPercentage(change: number): string {
	const rounded = Math.round(change * 100);
	return `${rounded > 0 ? '+' : ''}${formatCount(rounded)}`;
}

const formatBeforeAfter = ({unit, before, after}: ComparisonRow) =>
	`${formatMetricValue(unit, before)} → ${formatMetricValue(unit, after)}`;

/** Display labels of the metrics whose identifier in `compare --json` is not the term shown on screen. */
const metricLabels = new Map([
	['window', 'context length'],
	['over the window', 'over context length'],
	['KV pool', 'KV cache'],
	['plain reply', 'plain response'],
	['worst reply', 'worst latency'],
	['whole request', 'latency'],
]);

export const getMetricLabel = (metric: string): string => metricLabels.get(metric) ?? metric;

export function formatMetricName({metric, unit}: ComparisonRow): string {
	if (metric === 'throughput') return unit === 'tok/s' ? 'output tok/s' : unit;
	if (metric === 'whole turn') return 'time per turn';
	return unit === 'tok/s' ? `${metric} ${unit}` : getMetricLabel(metric);
}

export const formatRowName = (row: ComparisonRow) =>
	`${row.scope} ${row.metric === 'decode' ? row.metric : formatMetricName(row)}`;

/** Formats a row's change, such as `61.0 → 45.0 (-26%)`. */
export const formatValueChange = (row: ComparisonRow): string =>
	`${formatBeforeAfter(row)}${row.change === null ? '' : ` (${formatSignedPercentage(row.change)}%)`}`;

/** Sort weight: counts and ratios rank above speed metrics, and larger changes above smaller ones. */
function computeChangeWeight({unit, before, after}: ComparisonRow): number {
	if (!isSpeed({unit})) return Number.MAX_SAFE_INTEGER;
	return before && after ? Math.abs(Math.log(after / before)) : 0;
}

function formatChange(row: ComparisonRow): string {
	if (row.before === null) return formatRowName(row);
	return `${formatRowName(row)} ${row.change === null ? formatBeforeAfter(row) : `${formatSignedPercentage(row.change)}%`}`;
}

/** Lists the largest change of each metric before any further level of the same metric. */
export function formatChangeList(rows: ComparisonRow[], limit = maxListedItems): string {
	const rowsByWeight = rows.toSorted((first, second) => computeChangeWeight(second) - computeChangeWeight(first));
	const largestPerMetric = deduplicateBy(rowsByWeight, row => row.metric);
	return formatTruncatedList([...new Set([...largestPerMetric, ...rowsByWeight])].map(formatChange), limit, '; ');
}

/** Advice for speed rows that are inconclusive because of noise; null if there are none. */
export function getRepeatAdvice(rows: ComparisonRow[]): string | null {
	const inconclusiveRows = rows.filter(row => row.verdict === 'inconclusive' && row.interval);
	if (inconclusiveRows.length === 0) return null;
	const requiredRunCount = computeMax(inconclusiveRows.map(row => row.runs_needed));
	return requiredRunCount === null
		? 'To settle it, run again while nothing else uses the server or its machine. Its speed varied too much for repeats to help.'
		: `To settle it, measure each configuration about ${requiredRunCount} times: turnscope run --repeat ${requiredRunCount} --label NAME.`;
}

/** Warnings about repeats that were excluded as incomplete or whose configurations differ. */
export const formatRepeatNotes = ({baseline, files}: Comparison): string[] =>
	[baseline, ...files].flatMap(({title, left_out, differs_within}) => [
		...(left_out.length > 0 ? [`Left out of ${title} for not finishing: ${formatTruncatedList(left_out)}.`] : []),
		...(differs_within.length > 0
			? [
					`The repeats of ${title} are not alike (${formatTruncatedList(formatConfigurationChanges(differs_within))}). Give each configuration a --label of its own.`,
				]
			: []),
	]);

import {computeMax} from '../../base/statistics.ts';
import {sanitizeTerminalText} from '../../base/text.ts';
import type {Chart} from '../../render/view-model.ts';
import type {Comparison, ComparisonRow} from '../../steps/shared/comparison/types.ts';
import {getMetricLabel} from './messages.ts';

const maxCharts = 2;

const computeMaxLogRatio = ({pairs}: ComparisonRow) =>
	computeMax(pairs.map(pair => Math.abs(Math.log(pair.after / pair.before)))) ?? 0;

/**
 * Regressions rank first, then the curves with the largest deviation from the baseline at any point, such as a late
 * turn.
 */
const computeRelevance = (row: ComparisonRow) => computeMaxLogRatio(row) + (row.verdict === 'worse' ? 100 : 0);

const buildSeries = (name: string, {pairs}: ComparisonRow, side: 'before' | 'after') => ({
	name: sanitizeTerminalText(name),
	points: pairs.map(pair => ({x: pair.at, y: pair[side]})).sort((first, second) => first.x - second.x),
});

/** Builds charts for the most relevant curves, each overlaying all configurations on the baseline. */
export function buildComparisonCharts({rows, baseline, files}: Comparison): Chart[] {
	const rowsByCurve = Map.groupBy(
		rows.filter(row => row.axis && row.pairs.length > 1),
		row => `${row.scope} ${row.metric}`,
	);
	const titles = new Map(files.map(file => [file.name, file.title]));
	return [...rowsByCurve.values()]
		.flatMap(group => (group[0] ? [{group, first: group[0], rank: computeMax(group.map(computeRelevance)) ?? 0}] : []))
		.sort((left, right) => right.rank - left.rank)
		.slice(0, maxCharts)
		.map(({group, first}) => ({
			title: sanitizeTerminalText(
				`${first.scope}: ${getMetricLabel(first.metric)}${first.unit === 's' ? '' : `, ${first.unit}`}`,
			),
			unit: first.unit,
			xLabel: first.axis ?? '',
			logX: first.axis === 'tokens' || first.axis === 'context',
			series: [
				buildSeries(baseline.title, first, 'before'),
				...group.map(row => buildSeries(titles.get(row.file) ?? '', row, 'after')),
			],
		}));
}

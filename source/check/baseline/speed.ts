/** Reduces the speed rows of a comparison with the baseline to one outcome. */
import {formatTruncatedList} from '../../base/format-list.ts';
import {deduplicateBy} from '../../base/statistics.ts';
import {isLargePossibleRegression} from '../../compare/claims.ts';
import {formatMetricName, formatMetricValue} from '../../compare/report/messages.ts';
import {computeAdvantage} from '../../steps/shared/comparison/scores.ts';
import type {ComparisonRow} from '../../steps/shared/comparison/types.ts';

export type SpeedOutcome = {
	/** `inconclusive`: noise could hide a regression. `unmeasured`: the runs have no speed in common. */
	status: 'slower' | 'faster' | 'same' | 'inconclusive' | 'unmeasured';
	/** For `slower` and `faster`, such as `2.0× slower`. */
	factorText: string;
	/** The values of the metrics that determine `status`. */
	evidence: string;
};

const primaryMetrics = ['decode', 'TTFT'];

const getFactor = ({before, after}: ComparisonRow) => (before && after ? Math.max(before / after, after / before) : 1);

/**
 * Selects one row per metric, largest change first. A pooled row has the most samples, and the other metrics mostly
 * derive from TTFT and the decode rate.
 */
function selectRepresentativeRows(rows: ComparisonRow[]): ComparisonRow[] {
	const primaryRows = rows.filter(row => primaryMetrics.includes(row.metric));
	const sortedRows = (primaryRows.length > 0 ? primaryRows : rows).toSorted(
		(a, b) => Number(b.pooled) - Number(a.pooled) || getFactor(b) - getFactor(a),
	);
	return deduplicateBy(sortedRows, row => row.metric).toSorted((a, b) => getFactor(b) - getFactor(a));
}

function formatRow(row: ComparisonRow): string {
	const values = `${formatMetricValue(row.unit, row.before)} → ${formatMetricValue(row.unit, row.after)}`;
	const scopeSuffix = row.pooled ? '' : ` (${row.scope})`;
	return `${row.metric === 'decode' ? `decode ${values} tok/s` : `${formatMetricName(row)} ${values}`}${scopeSuffix}`;
}

function createOutcome(status: SpeedOutcome['status'], rows: ComparisonRow[]): SpeedOutcome {
	const selectedRows = selectRepresentativeRows(rows);
	const factor = selectedRows[0] ? getFactor(selectedRows[0]) : 1;
	const evidence = formatTruncatedList(selectedRows.map(formatRow), primaryMetrics.length);
	return {status, factorText: `${factor.toFixed(factor < 1.1 ? 2 : 1)}× ${status}`, evidence};
}

/** `threshold` is in percent. */
export function classifySpeed(rows: ComparisonRow[], threshold: number): SpeedOutcome {
	const regressions = rows.filter(row => row.verdict === 'worse');
	if (regressions.length > 0) return createOutcome('slower', regressions);
	const estimatedRows = rows.filter(row => row.interval);
	if (estimatedRows.length === 0) return createOutcome('unmeasured', []);

	const couldHideRegression = ({verdict, unit, before, after, change}: ComparisonRow) =>
		verdict === 'inconclusive' &&
		(before === null ||
			after === null ||
			(computeAdvantage(unit, after, before) < 0 && Math.abs(change ?? 0) * 100 >= threshold));
	const uncertainRows = [
		...selectRepresentativeRows(rows).filter(couldHideRegression),
		...estimatedRows.filter(isLargePossibleRegression),
	];
	if (uncertainRows.length > 0) return createOutcome('inconclusive', uncertainRows);
	if (estimatedRows.every(row => row.verdict === 'inconclusive')) return createOutcome('inconclusive', estimatedRows);
	const gains = estimatedRows.filter(row => row.verdict === 'better');
	return gains.length > 0 ? createOutcome('faster', gains) : createOutcome('same', estimatedRows);
}

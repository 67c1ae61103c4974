import {formatCount, formatDuration, formatNumber, formatTokens} from '../../base/format.ts';
import {highlightSeries} from '../../render/highlight.ts';
import {createSectionHeader, qualifyTitle} from '../../render/origin.ts';
import {createFailureCountCell} from '../../render/symbols.ts';
import {summarizeClaims} from '../../render/verdict-summary.ts';
import {buildTable, type Chart, type Section} from '../../render/view-model.ts';
import type {Slo} from '../../schema/fields.ts';
import type {Level} from '../../schema/level.ts';
import {findMaxBy} from '../../schema/rule.ts';
import {buildSloLine, getColorIfAbove, getStepSlo} from '../page-helpers.ts';
import {buildMatrixClaims} from './claims.ts';
import type {Matrix, MatrixCase, MatrixResult} from './schema.ts';

type RoundStatistics = MatrixCase['p95_ttft_ms'];

const getMedianSeconds = ({median}: RoundStatistics) => (median === null ? null : median / 1000);
const formatMedianDuration = (statistics: RoundStatistics) => formatDuration(getMedianSeconds(statistics));
const buildDurationCell = (statistics: RoundStatistics, limit_s: number | undefined) => ({
	text: formatMedianDuration(statistics),
	statusColor: getColorIfAbove(getMedianSeconds(statistics), limit_s),
});
const formatCaseShape = (matrixCase: MatrixCase) =>
	`${formatTokens(matrixCase.input_tokens)}/${formatTokens(matrixCase.output_tokens)}`;
const formatMinMax = ({min, max}: RoundStatistics) =>
	min === null || min === max ? '' : `${formatNumber(min)}–${formatNumber(max)}`;

const buildMatrixTable = (title: string, cases: MatrixCase[], slo: Slo) =>
	buildTable(
		title,
		cases,
		[
			['case', matrixCase => `${matrixCase.over_window ? '» ' : ''}${matrixCase.case}`],
			['in/out', formatCaseShape, 4],
			[
				'load',
				matrixCase =>
					matrixCase.rate === null ? `×${formatCount(matrixCase.concurrency)}` : `${formatNumber(matrixCase.rate)}/s`,
				3,
			],
			['rounds', matrixCase => formatCount(matrixCase.rounds), 6],
			['failed', matrixCase => createFailureCountCell(matrixCase.failed)],
			['tok/s', matrixCase => formatNumber(matrixCase.output_throughput.median)],
			['min–max', matrixCase => formatMinMax(matrixCase.output_throughput), 5],
			['TTFT p50', matrixCase => formatMedianDuration(matrixCase.median_ttft_ms), 5],
			['TTFT p95', matrixCase => buildDurationCell(matrixCase.p95_ttft_ms, slo.ttft_s)],
			['TPOT p95', matrixCase => formatMedianDuration(matrixCase.p95_tpot_ms), 1],
			['e2e p95', matrixCase => buildDurationCell(matrixCase.p95_e2el_ms, slo.e2e_s), 1],
			[
				'late p95',
				matrixCase => (matrixCase.rate === null ? '' : formatMedianDuration(matrixCase.p95_schedule_delay_ms)),
				2,
			],
			[
				'good/s',
				matrixCase =>
					matrixCase.request_goodput.median === null ? '' : formatNumber(matrixCase.request_goodput.median),
				1,
			],
		],
		[
			'Medians over the rounds; tok/s is output over all streams.',
			cases.some(matrixCase => matrixCase.request_goodput.median !== null) &&
				'Good/s: requests a second that met the SLO.',
			cases.some(matrixCase => matrixCase.rate !== null) && 'Late: sent after its due time; part of e2e, not of TTFT.',
			cases.some(matrixCase => matrixCase.over_window) && '» over the context length, not sent.',
		],
	);

const buildLatencyChart = (
	title: string,
	cases: MatrixCase[],
	getLatency: (matrixCase: MatrixCase) => RoundStatistics,
): Chart => ({
	title,
	unit: 's',
	xLabel: 'tok/s',
	series: [...Map.groupBy(cases, formatCaseShape)].map(([name, group]) => ({
		name,
		headlines: [`${name} tokens in/out`, name],
		points: group
			.flatMap(matrixCase => {
				const x = matrixCase.output_throughput.median;
				return x === null ? [] : [{x, y: getMedianSeconds(getLatency(matrixCase))}];
			})
			.sort((a, b) => a.x - b.x),
	})),
});

/** Each round runs the cases in order, one level per case. */
function getCurrentCaseIndex({step, core}: Matrix, levels: Level[]): number | undefined {
	const latestLevel = levels.findLast(level => level.step === step && level.status !== 'pending');
	return latestLevel && latestLevel.index % core.length;
}

function buildMatrixSection(matrix: Matrix, result: MatrixResult): Section {
	const {core: cases} = matrix;
	const slo = getStepSlo(result, matrix.step);
	const fastestCase = findMaxBy(cases, matrixCase => matrixCase.output_throughput.median);
	const shapes = [...new Set(cases.map(formatCaseShape))];
	const table = buildMatrixTable(qualifyTitle('Matrix', matrix, result.matrices), cases, slo);
	const charts = [
		{
			...buildLatencyChart('p95 TTFT against throughput', cases, matrixCase => matrixCase.p95_ttft_ms),
			...buildSloLine(slo.ttft_s, 's'),
		},
		{
			...buildLatencyChart('p95 e2e against throughput', cases, matrixCase => matrixCase.p95_e2el_ms),
			...buildSloLine(slo.e2e_s, 's'),
		},
	];
	return {
		...createSectionHeader('matrix', matrix),
		summary: summarizeClaims(buildMatrixClaims(cases)),
		tables: [{...table, currentRow: getCurrentCaseIndex(matrix, result.levels)}],
		charts: fastestCase
			? charts.map(chart => highlightSeries(chart, shapes.indexOf(formatCaseShape(fastestCase))))
			: charts,
	};
}

export const buildMatrixSections = (result: MatrixResult): Section[] =>
	result.matrices.map(matrix => buildMatrixSection(matrix, result));

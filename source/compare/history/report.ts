import {basename} from 'node:path';
import {formatCount, formatPlural} from '../../base/format.ts';
import {computeSum} from '../../base/statistics.ts';
import {sanitizeTerminalText, truncateText} from '../../base/text.ts';
import {joinWithDots} from '../../render/symbols.ts';
import {getDisplayWidth, truncateToWidth, wrapText} from '../../render/terminal/lines.ts';
import {applyColorMode, style} from '../../render/terminal/style.ts';
import {renderTableLines} from '../../render/terminal/table-text.ts';
import {buildVerdictSummary} from '../../render/verdict-summary.ts';
import {buildTable, type Chart, hasPoints, type SectionSummary, type Table} from '../../render/view-model.ts';
import {fitsRows, formatChartBlock, formatSummaryBlock, joinBlocks, type TextOptions} from '../../report/blocks.ts';
import {computeVerdict} from '../../schema/verdict.ts';
import {findMatchingScore, getScoreKey, type Score} from '../../steps/shared/comparison/scores.ts';
import {getExplicitLabel} from '../configurations.ts';
import {verdictColors, verdictSymbols} from '../report/messages.ts';
import {formatScore, formatScoreTitle} from '../report/ranking.ts';
import {formatConfigurationChanges} from '../report/setting-labels.ts';
import {
	type AssessedTrend,
	assessTrends,
	findPrimaryChangePoint,
	formatRunDate,
	formatRunTime,
	formatTrendName,
	noTrendMessage,
} from './claims.ts';
import {getRunKind, getRunServerName, type PastRun} from './runs.ts';
import type {Trend} from './trends.ts';

export type HistoryReport = {
	runs: PastRun[];
	trends: Trend[];
	/** Notes on files that were skipped because they are not readable results. */
	notes: string[];
};

const maxEventLabelLength = 24;

/**
 * More event markers would obscure the series; above this count only changes that coincide with a change point are
 * marked.
 */
const maxChartEvents = 6;

function buildTrendChart(trend: Trend): Chart {
	const score = findPrimaryChangePoint(trend)?.score ?? trend.score;
	const scale = score.unit === 'share' ? 100 : 1;
	const changedRuns = trend.runs.slice(1).filter(run => run.changes.length > 0);
	const markedRuns = changedRuns.filter(
		run => changedRuns.length <= maxChartEvents || trend.changePoints.some(changePoint => changePoint.run === run),
	);
	const points = trend.runs.flatMap(run => {
		const runScore = findMatchingScore(score, run.scores);
		return runScore && !runScore.defect ? {x: run.began_s, y: scale * runScore.value} : [];
	});
	return {
		title: formatScoreTitle(score),
		unit: score.unit === 'share' ? '%' : score.unit,
		xLabel: 'clock',
		series: [{name: score.title, points}],
		events: markedRuns.slice(-maxChartEvents).map(run => ({
			x: run.began_s,
			label: truncateText(sanitizeTerminalText(run.changes.map(change => change.name).join(', ')), maxEventLabelLength),
		})),
	};
}

const maxLabelLength = 24;

const formatRunLabel = ({result}: PastRun) => truncateText(getExplicitLabel(result) ?? '', maxLabelLength);

/** Only the first line of a journal is read, so it is unknown whether its run has ended. */
const describeDefect = ({name, defect}: PastRun) =>
	name.endsWith('.journal') ? 'it is still going, or was killed' : defect;

const formatRunNote = (run: PastRun) =>
	[describeDefect(run), run.changes.length > 0 && `┊ ${formatConfigurationChanges(run.changes).join('; ')}`]
		.filter(Boolean)
		.join(' ');

/** The primary metric's column is never dropped on a narrow screen. The other columns are dropped from the last. */
function buildTrendTable(trend: Trend, runs: PastRun[]): Table {
	const latestScores = trend.runs.findLast(run => findMatchingScore(trend.score, run.scores))?.scores ?? [];
	const secondaryScores = latestScores.filter(
		score => score.level === trend.score.level && score.metric !== trend.score.metric,
	);
	const buildScoreColumn = (
		score: Score,
		priority: number,
	): [string, (run: PastRun) => ReturnType<typeof buildScoreCell>, number] => [
		score.title,
		run => buildScoreCell(score, run),
		priority,
	];
	function buildScoreCell(score: Score, run: PastRun) {
		const runScore = findMatchingScore(score, run.scores);
		const changePoint = trend.changePoints.find(
			candidate => candidate.run === run && getScoreKey(candidate.score) === getScoreKey(score),
		);
		const symbol = changePoint ? verdictSymbols[changePoint.verdict] : '';
		return {
			text: runScore ? symbol + formatScore(runScore) : '',
			statusColor: changePoint ? verdictColors[changePoint.verdict] : null,
		};
	}
	return buildTable('', runs, [
		['when', formatRunTime],
		['label', formatRunLabel, 3, 'left'],
		buildScoreColumn(trend.score, 0),
		...secondaryScores.map(score => buildScoreColumn(score, score.name === 'hits' ? 1 : score.name === 'ttft' ? 2 : 5)),
		['file', run => basename(run.name), 4, 'left'],
		['configuration changes', formatRunNote, 0, 'left'],
	]);
}

const buildUngroupedRunsTable = (runs: PastRun[]): Table =>
	buildTable('', runs, [
		['when', formatRunTime],
		['run', ({result}) => getRunKind(result), 0, 'left'],
		['server', ({result}) => getRunServerName(result), 2, 'left'],
		['label', formatRunLabel, 1, 'left'],
		['file', run => basename(run.name), 3, 'left'],
		[
			'outcome',
			run => [formatRunNote(run), run.result.gate?.verdict ?? run.result.verdict].filter(Boolean).join(' · '),
			0,
			'left',
		],
	]);

function formatTableBlock(table: Table, columns: number, shouldWrap: boolean): string[] {
	const {heading, rows} = renderTableLines(table, columns, {wraps: shouldWrap});
	return [heading, ...rows.flat()];
}

function formatTrendHeading(trend: Trend): string {
	const {runs} = trend;
	const firstRun = runs[0] as PastRun;
	const dateRange = [...new Set([firstRun, runs.at(-1) as PastRun].map(formatRunDate))].join(' to ');
	return sanitizeTerminalText(joinWithDots([formatTrendName(trend), formatPlural(runs.length, 'run'), dateRange]));
}

type SummarizedTrend = {trend: Trend; summary: SectionSummary; command?: string | undefined};

function summarizeTrend({trend, claims, explainedClaims}: AssessedTrend): SummarizedTrend {
	const summary = buildVerdictSummary(computeVerdict(claims));
	const headlineClaim = explainedClaims.find(({claim}) => claim.detail === summary.headline);
	const details = [...(headlineClaim?.details ?? []), ...summary.details];
	return {trend, summary: {...summary, details}, command: headlineClaim?.command};
}

/** The command is never wrapped, so that it can be pasted. */
const formatSummaryLines = ({summary, command}: SummarizedTrend, columns: number) => [
	...formatSummaryBlock(summary, columns).split('\n'),
	...(command ? [`  ${style.blue('→')} ${sanitizeTerminalText(command)}`] : []),
];

/** Counts the extra rows that the terminal needs to wrap `lines`. */
const countOverflowRows = (lines: string[], columns: number) =>
	computeSum(lines.map(line => Math.max(0, Math.ceil(getDisplayWidth(line) / columns) - 1))) ?? 0;

const formatHeadingLine = ({trend}: SummarizedTrend, columns: number) =>
	style.gray(truncateToWidth(formatTrendHeading(trend), columns));

/**
 * Selects up to `maxRuns` runs: those with a change point or configuration change, their predecessors, and then the
 * most recent.
 */
function selectRelevantRuns(trend: Trend, maxRuns: number): PastRun[] {
	const {runs, changePoints, failureStreak} = trend;
	const includePreviousRun = (run: PastRun | undefined) => (run ? [run, runs[runs.indexOf(run) - 1] ?? run] : []);
	const runsByPriority = new Set([
		...includePreviousRun(failureStreak?.run ?? findPrimaryChangePoint(trend)?.run),
		...runs.slice(-1),
		...runs.filter(run => run.changes.length > 0).reverse(),
		...changePoints
			.filter(changePoint => changePoint.score === trend.score)
			.flatMap(changePoint => includePreviousRun(changePoint.run)),
		...runs.toReversed(),
	]);
	const selectedRuns = new Set([...runsByPriority].slice(0, maxRuns));
	return runs.filter(run => selectedRuns.has(run));
}

const chartSize = {maxColumns: 120, minRows: 5, maxRows: 14, heightRatio: 0.55};

function formatChartLines(trend: Trend, columns: number, rows: number): string[] {
	const chart = buildTrendChart(trend);
	if (rows < chartSize.minRows || !hasPoints(chart)) return [];
	return formatChartBlock(chart, Math.min(columns, chartSize.maxColumns), Math.min(rows, chartSize.maxRows)).split(
		'\n',
	);
}

function formatSummaryBlocks(summarizedTrends: SummarizedTrend[], columns: number): string[][] {
	if (summarizedTrends.length === 0) return [wrapText(noTrendMessage, columns).map(style.bold)];
	return summarizedTrends.map(summarizedTrend => [
		...formatSummaryLines(summarizedTrend, columns),
		formatHeadingLine(summarizedTrend, columns),
	]);
}

/** Formats each trend's chart followed by all of its runs, then the ungrouped runs. */
function formatRunBlocks(
	{runs, notes}: HistoryReport,
	summarizedTrends: SummarizedTrend[],
	columns: number,
): string[][] {
	const runsInTrends = new Set(summarizedTrends.flatMap(({trend}) => trend.runs));
	const runsWithoutTrend = runs.filter(run => !runsInTrends.has(run));
	return [
		...summarizedTrends.flatMap(summarizedTrend => [
			[
				...(summarizedTrends.length > 1 ? [formatHeadingLine(summarizedTrend, columns)] : []),
				...formatChartLines(summarizedTrend.trend, columns, chartSize.maxRows),
			],
			formatTableBlock(buildTrendTable(summarizedTrend.trend, summarizedTrend.trend.runs), columns, true),
		]),
		runsWithoutTrend.length > 0
			? [style.bold('Runs in no trend'), ...formatTableBlock(buildUngroupedRunsTable(runsWithoutTrend), columns, false)]
			: [],
		notes.flatMap(note => wrapText(sanitizeTerminalText(note), columns)),
	];
}

const minTableRows = 4;

/** Blank rows between the summary, the chart, the table and the footer. */
const separatorRowCount = 3;

/** Formats one screen: the first trend's summary, chart and most relevant runs, and a headline for each other trend. */
function formatSingleScreen(
	{runs, notes}: HistoryReport,
	[primaryTrend, ...otherTrends]: [SummarizedTrend, ...SummarizedTrend[]],
	columns: number,
	rows: number,
) {
	const headerLines = [...formatSummaryLines(primaryTrend, columns), formatHeadingLine(primaryTrend, columns)];
	const maxOtherTrends = Math.floor(rows / 10);
	const otherLines = otherTrends.slice(0, maxOtherTrends).flatMap(summarizedTrend => {
		const [headline = ''] = formatSummaryLines(
			{...summarizedTrend, summary: {...summarizedTrend.summary, details: [], advice: ''}},
			columns,
		);
		return [headline, formatHeadingLine(summarizedTrend, columns)];
	});
	const otherTrendsSuffix =
		otherTrends.length > maxOtherTrends ? ` and ${formatPlural(otherTrends.length, 'other trend')}` : '';
	const footer = [
		...notes.slice(0, 1),
		`--plain gives all ${formatCount(runs.length)} runs in full${otherTrendsSuffix}.`,
	].map(line => style.gray(truncateToWidth(sanitizeTerminalText(line), columns)));
	const availableRows =
		rows -
		headerLines.length -
		countOverflowRows(headerLines, columns) -
		otherLines.length -
		footer.length -
		separatorRowCount;
	const chart = formatChartLines(
		primaryTrend.trend,
		columns,
		Math.min(availableRows - minTableRows - 1, Math.ceil(availableRows * chartSize.heightRatio)),
	);
	const visibleRuns = selectRelevantRuns(
		primaryTrend.trend,
		Math.max(minTableRows - 1, availableRows - chart.length - 1),
	);
	return joinBlocks([
		headerLines,
		chart,
		formatTableBlock(buildTrendTable(primaryTrend.trend, visibleRuns), columns, false),
		[...otherLines, ...footer],
	]);
}

/**
 * If the report exceeds the terminal's `rows`, it is condensed to one screen. With `listAllRuns`, or if there is no
 * trend, nothing is omitted and the summaries move to the end so that they stay visible.
 */
export function formatHistoryReport(
	history: HistoryReport,
	{columns, rows, color, listAllRuns}: TextOptions & {listAllRuns?: boolean},
): string {
	const summarizedTrends = assessTrends(history.trends).map(summarizeTrend);
	const [primaryTrend, ...otherTrends] = summarizedTrends;
	const renderSingleScreen =
		primaryTrend && rows && !listAllRuns
			? () => formatSingleScreen(history, [primaryTrend, ...otherTrends], columns, rows)
			: null;
	// Fast path: skips the layout of a run list that cannot fit in `rows`.
	if (renderSingleScreen && rows && history.runs.length > rows) return applyColorMode(renderSingleScreen(), color);

	const summaryBlocks = formatSummaryBlocks(summarizedTrends, columns);
	const runListBlocks = formatRunBlocks(history, summarizedTrends, columns);
	const fullText = joinBlocks([...summaryBlocks, ...runListBlocks]);
	if (fitsRows(fullText, rows && rows - countOverflowRows(summaryBlocks.flat(), columns)))
		return applyColorMode(fullText, color);
	return applyColorMode(renderSingleScreen?.() ?? joinBlocks([...runListBlocks, ...summaryBlocks.toReversed()]), color);
}

import {formatPlural} from '../../base/format.ts';
import {sanitizeTerminalText} from '../../base/text.ts';
import {wrapText} from '../../render/terminal/lines.ts';
import {applyColorMode, highlightSymbols, style} from '../../render/terminal/style.ts';
import {renderTable, renderTableLines} from '../../render/terminal/table-text.ts';
import {fitsRows, formatChartBlock, formatSummaryBlock, maxProseWidth, type TextOptions} from '../../report/blocks.ts';
import type {
	ComparedConfiguration,
	Comparison,
	ConfigurationChange,
	UnmatchedMeasurement,
} from '../../steps/shared/comparison/types.ts';
import type {Ranking} from '../ranking.ts';
import {buildComparisonCharts} from './charts.ts';
import {formatRepeatNotes} from './messages.ts';
import {buildRankingList, buildRankingTable} from './ranking.ts';
import {formatConfigurationChanges} from './setting-labels.ts';
import {buildComparisonSummary} from './summary.ts';
import {buildComparisonTable, formatUnmatchedLines} from './tables.ts';

const wrapWithHangingIndent = (text: string, columns: number): string[] =>
	wrapText(sanitizeTerminalText(text), columns - 4).map((line, index) => `${index === 0 ? '  ' : '    '}${line}`);

const wrapParagraphs = (texts: string[], columns: number) =>
	texts.flatMap(text => wrapText(sanitizeTerminalText(text), columns));

const formatBoldParagraphs = (texts: string[], columns: number) =>
	wrapParagraphs(texts, columns)
		.map(line => style.bold(highlightSymbols(line)))
		.join('\n');

function formatConfigurationBlock(changes: ConfigurationChange[], columns: number): string {
	if (changes.length === 0) return 'No configuration difference is recorded.';
	return [
		style.bold('Set-up'),
		...formatConfigurationChanges(changes).flatMap(text => wrapWithHangingIndent(text, columns)),
	].join('\n');
}

function formatUnmatchedBlock(unmatched: UnmatchedMeasurement[], columns: number): string {
	const lines = formatUnmatchedLines(unmatched).flatMap(line => wrapWithHangingIndent(line, columns));
	return lines.length === 0 ? '' : [style.bold('Not compared'), ...lines].join('\n');
}

function formatConfigurationName({name, label, runs}: ComparedConfiguration): string {
	if (runs.length > 1) return `${label} (${formatPlural(runs.length, 'run')})`;
	return label ? `${name} (${label})` : name;
}

const chartSize = {maxColumns: 78, rows: 10};

/** Formats a comparison of two configurations: all rows, then the charts. */
function formatPairwiseBlocks(comparison: Comparison, columns: number): string[] {
	const {baseline, files, rows} = comparison;
	const proseWidth = Math.min(columns, maxProseWidth);
	return files.flatMap(file => [
		formatBoldParagraphs(
			[`before: ${formatConfigurationName(baseline)}`, `after: ${formatConfigurationName(file)}`],
			columns,
		),
		formatConfigurationBlock(file.setup, proseWidth),
		...[...Map.groupBy(rows, row => row.configuration)].map(([title, configurationRows]) => {
			const {table, notes} = buildComparisonTable(title, configurationRows, {columns});
			return [renderTable(table, columns), ...wrapParagraphs(notes, columns)].join('\n');
		}),
		formatUnmatchedBlock(file.unmatched, proseWidth),
		...buildComparisonCharts(comparison).map(chart =>
			formatChartBlock(chart, Math.min(columns, chartSize.maxColumns), chartSize.rows),
		),
		wrapParagraphs(formatRepeatNotes(comparison), proseWidth).join('\n'),
	]);
}

const rankingTableLimits = {maxRows: 9, headingWidth: 24, minCellWidth: 11};

function formatRankingBlock(ranking: Ranking, comparison: Comparison, columns: number): string {
	const maxCellWidth = Math.floor((columns - rankingTableLimits.headingWidth) / ranking.standings.length) - 2;
	const table = buildRankingTable(ranking, comparison, {maxCellWidth, maxRows: rankingTableLimits.maxRows});
	const isFullTableFitting =
		maxCellWidth >= rankingTableLimits.minCellWidth && renderTableLines(table, columns).omissionNote === '';
	return renderTable(isFullTableFitting ? table : buildRankingList(ranking), columns);
}

/**
 * Formats the summary and the metrics for a terminal or a bug report, without a trailing
 * newline. If the text exceeds `rows`, the summary moves to the end so that it stays visible.
 */
export function formatComparisonReport(
	comparison: Comparison,
	{columns, rows, color}: TextOptions,
	ranking: Ranking | null = null,
): string {
	const proseWidth = Math.min(columns, maxProseWidth);
	const isPair = comparison.files.length === 1;
	const leadingBlocks = [
		formatSummaryBlock(buildComparisonSummary(comparison, ranking), proseWidth),
		ranking && !isPair && formatRankingBlock(ranking, comparison, columns),
	];
	const detailBlocks = isPair
		? formatPairwiseBlocks(comparison, columns)
		: [wrapParagraphs(formatRepeatNotes(comparison), proseWidth).join('\n')];
	const renderBlocks = (blocks: typeof leadingBlocks) => applyColorMode(blocks.filter(Boolean).join('\n\n'), color);
	const fitsOnScreen = (blocks: typeof leadingBlocks) => fitsRows(renderBlocks(blocks), rows);
	if (fitsOnScreen([...leadingBlocks, ...detailBlocks])) return renderBlocks([...leadingBlocks, ...detailBlocks]);
	return renderBlocks([...detailBlocks, ...(fitsOnScreen(leadingBlocks) ? leadingBlocks : leadingBlocks.toReversed())]);
}

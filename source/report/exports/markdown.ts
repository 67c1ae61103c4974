import {sanitizeTerminalText} from '../../base/text.ts';
import {splitIntoChunks} from '../../render/lists.ts';
import {applyColorMode, statusColorSymbols} from '../../render/terminal/style.ts';
import {addStatusSymbols} from '../../render/terminal/table-text.ts';
import {
	type Chart,
	formatTableTitle,
	hasPoints,
	hasRows,
	type SectionSummary,
	type Table,
} from '../../render/view-model.ts';
import type {Result} from '../../results/schema.ts';
import type {Finding} from '../../schema/finding.ts';
import {formatChartBlock} from '../blocks.ts';
import type {ReportDocument} from '../documents/document.ts';
import {buildRunDocument} from '../documents/run.ts';
import {findGlossaryEntries} from '../documents/terms.ts';

/**
 * An underscore inside a word is not markup and is left unescaped, so that names such as `cache_thrash` stay readable.
 */
const escapeMarkdown = (text: string): string =>
	sanitizeTerminalText(text)
		.trim()
		.replace(/[\\`*[\]|~$#]|(?<![\p{L}\d])_|_(?![\p{L}\d])/gu, '\\$&')
		.replace(/[&<>@]/g, character => ({'&': '&amp;', '<': '&lt;', '>': '&gt;'})[character] ?? '@<!-- -->');

/** Also escapes leading characters that would start a list or a horizontal rule. */
const renderParagraph = (text: string): string => escapeMarkdown(text).replace(/^(\d*)([-+=]|[.)](?= ))/, '$1\\$2');

/** The content needs no escaping, provided that the fence is longer than any run of backticks in `text`. */
function renderCodeBlock(language: string, text: string): string {
	const maxBacktickRun = (text.match(/`+/g) ?? []).reduce(
		(maxLength, backticks) => Math.max(maxLength, backticks.length),
		2,
	);
	const fence = '`'.repeat(maxBacktickRun + 1);
	return `${fence}${language}\n${text}\n${fence}`;
}

const renderSummary = ({statusColor, headline, details, advice}: SectionSummary): string[] => [
	`**${statusColor ? `${statusColorSymbols[statusColor]} ` : ''}${escapeMarkdown(headline)}**`,
	renderParagraph([...details, advice && `→ ${advice}`].filter(Boolean).join(' ')),
];

const renderTableRow = (cells: string[]) => `| ${cells.join(' | ')} |`;

function renderTable(table: Table): string[] {
	const renderCell = (text: string, row: number, column: number) =>
		table.cellColors?.[row]?.[column] && text ? `**${escapeMarkdown(text)}**` : escapeMarkdown(text);
	return [
		formatTableTitle(table) && `### ${escapeMarkdown(formatTableTitle(table))}`,
		[
			renderTableRow(table.columns.map(column => escapeMarkdown(column.title))),
			renderTableRow(table.columns.map(column => (column.align === 'left' ? '---' : '--:'))),
			...addStatusSymbols(table).map((cells, row) =>
				renderTableRow(cells.map((text, column) => renderCell(text, row, column))),
			),
		].join('\n'),
		renderParagraph(table.note ?? ''),
	];
}

/** A comment on GitHub shows about this many characters of code without scrolling. */
const chartSize = {columns: 84, rows: 12};

/** Number of series that line styles alone can distinguish. */
const maxSeriesPerChart = 4;

/**
 * Renders a chart as text, because a GitHub comment cannot embed an image. A chart with many series is split into
 * several.
 */
function renderChartBlocks(chart: Chart): string[] {
	const guideSeries = chart.series.filter(series => series.reference || series.predicted);
	const measuredSeries = chart.series
		.filter(series => !guideSeries.includes(series) && series.points.some(point => point.y !== null))
		.map(series => ({...series, name: sanitizeTerminalText(series.name), highlighted: false}));
	const title = chart.headline ? `${chart.title}: ${chart.headline}` : chart.title;
	return (measuredSeries.length > 0 ? splitIntoChunks(measuredSeries, maxSeriesPerChart) : [[]]).map(seriesGroup => {
		const renderedChart = formatChartBlock(
			{...chart, title, series: [...seriesGroup, ...guideSeries]},
			chartSize.columns,
			chartSize.rows,
		);
		return renderCodeBlock('text', applyColorMode(renderedChart, false).replace(/ +$/gm, ''));
	});
}

const renderFinding = ({severity, message, advice}: Finding) =>
	`- **${severity}:** ${escapeMarkdown(message)} ${escapeMarkdown(advice)}`.trimEnd();

const renderFact = ({name, lines}: ReportDocument['metadata'][number]) =>
	`- **${name}:**${lines.map(text => (lines.length > 1 ? `\n  - ${renderParagraph(text)}` : ` ${escapeMarkdown(text)}`)).join('')}`;

export function renderMarkdown(document: ReportDocument): string {
	const {title, summaries, findings, sections, metadata, commands, commandNote} = document;
	const terms = findGlossaryEntries(document).map(({term, definition}) => `- **${term}:** ${definition}`);
	const blocks = [
		document.gate && `**${escapeMarkdown(document.gate.headline)}**`,
		`## ${escapeMarkdown(title)}`,
		...summaries.flatMap(renderSummary),
		findings.map(renderFinding).join('\n'),
		...sections.flatMap(({summary, tables, charts}) => [
			...(summary ? renderSummary(summary) : []),
			...tables.filter(hasRows).flatMap(renderTable),
			...charts.filter(hasPoints).flatMap(renderChartBlocks),
		]),
		'### What was measured',
		metadata.map(renderFact).join('\n'),
		commands.length > 0 && renderCodeBlock('sh', commands.map(sanitizeTerminalText).join('\n')),
		commandNote,
		terms.length > 0 && `### Terms\n\n${terms.join('\n')}`,
	];
	return `${blocks.filter(Boolean).join('\n\n')}\n`;
}

export default (result: Result): string => renderMarkdown(buildRunDocument(result));

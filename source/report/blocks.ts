import {sanitizeTerminalText} from '../base/text.ts';
import {drawChart} from '../render/terminal/chart.ts';
import {getDisplayWidth, wrapText} from '../render/terminal/lines.ts';
import {style} from '../render/terminal/style.ts';
import type {Chart, SectionSummary} from '../render/view-model.ts';
import {formatDetailLines, formatHeadlineLines} from './section-summary.ts';

/** Maximum line width of prose, in columns, for readability. */
export const maxProseWidth = 100;

/** Maximum line width of a run report, whose prose appears next to wide tables. */
export const maxReportWidth = 120;

/**
 * Output dimensions of a report. `rows` is the number of lines that remain visible; it is undefined for a file or a
 * pipe.
 */
export type TextOptions = {columns: number; rows?: number | undefined; color: boolean};

export const fitsRows = (text: string, rows: number | undefined): boolean => !rows || text.split('\n').length <= rows;

/** Joins blocks of lines with a blank line between them. Empty blocks are omitted. */
export const joinBlocks = (blocks: string[][]): string =>
	blocks
		.filter(lines => lines.length > 0)
		.map(lines => lines.join('\n'))
		.join('\n\n');

export const formatSummaryBlock = (summary: SectionSummary, columns: number): string =>
	[...formatHeadlineLines(summary, columns), ...formatDetailLines(summary, columns)].join('\n');

const minChartColumns = 40;

/**
 * Renders a chart with its title and legend, in colour. Returns the empty string if `columns` is below
 * `minChartColumns`.
 */
export function formatChartBlock(chart: Chart, columns: number, rows: number): string {
	if (columns < minChartColumns) return '';
	const {lines, legend} = drawChart(chart, columns, rows);
	const heading = wrapText(sanitizeTerminalText(chart.title), columns).map(style.bold);
	for (const legendEntry of legend) {
		const extendedLine = `${heading.at(-1)}   ${legendEntry}`;
		if (heading.length > 0 && getDisplayWidth(extendedLine) <= columns) heading[heading.length - 1] = extendedLine;
		else heading.push(legendEntry);
	}
	return [...heading, ...lines].join('\n');
}

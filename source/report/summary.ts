import {sanitizeTerminalText} from '../base/text.ts';
import {formatFindingLines, formatRunLine, formatServerLine} from '../render/describe.ts';
import {wrapItems, wrapText} from '../render/terminal/lines.ts';
import {applyColorMode, style} from '../render/terminal/style.ts';
import {renderTable} from '../render/terminal/table-text.ts';
import {hasRows, type Section, type SectionSummary} from '../render/view-model.ts';
import type {Result} from '../results/schema.ts';
import {fitsRows, formatSummaryBlock, joinBlocks, maxReportWidth, type TextOptions} from './blocks.ts';
import {buildSections} from './sections.ts';
import {buildResultSummary, getUnreportedSummary, mergeFindings, prependGateOutcome} from './verdict.ts';

/** Formats what each step's summary adds to `verdict`, with its label if the file contains several configurations. */
function formatStepSummaryBlocks(sections: Section[], verdict: SectionSummary, width: number): string[] {
	const hasLabels = new Set(sections.flatMap(({summary, label}) => (summary ? label : []))).size > 1;
	return sections.flatMap(section => {
		const summary = getUnreportedSummary(section, verdict);
		if (!summary) return [];
		const headline = hasLabels ? `${section.label}: ${summary.headline}` : summary.headline;
		return formatSummaryBlock({...summary, headline}, width);
	});
}

/** Builds the parts of a summary report as coloured lines. `answer` is the verdict, the warnings and the errors. */
export function buildSummaryParts(result: Result, columns: number, {hasAllTables = false} = {}) {
	const proseWidth = Math.min(columns, maxReportWidth);
	const sections = buildSections(result);
	const verdict = buildResultSummary(result);
	const {summary, findings} = mergeFindings(verdict, result.findings);
	const formatFindings = (isInfo: boolean) =>
		findings
			.filter(({severity}) => (severity === 'info') === isInfo)
			.flatMap(finding => formatFindingLines(finding, proseWidth));
	const canCollapse = !hasAllTables && sections.filter(({step}) => step !== null).length > 1;
	return {
		answer: [
			formatSummaryBlock(prependGateOutcome(summary, result), proseWidth),
			...formatFindings(false),
			...formatStepSummaryBlocks(sections, verdict, proseWidth),
		],
		heading: [
			...wrapItems(formatServerLine(result), columns).map(style.bold),
			...wrapItems(formatRunLine(result), columns).map(style.gray),
			...wrapText(sanitizeTerminalText(result.notes ?? ''), proseWidth),
		],
		tables: sections
			.filter(section => !(canCollapse && section.isCollapsible))
			.flatMap(section => section.tables.filter(hasRows).map(table => [renderTable(table, columns)])),
		notes: formatFindings(true),
	};
}

/**
 * Formats the answer, the run description, the tables and the informational findings, without a trailing newline. If the
 * text exceeds `rows`, the answer moves to the end so that it stays visible.
 */
export function formatSummaryReport(result: Result, {columns, rows, color}: TextOptions): string {
	const {answer, heading, tables, notes} = buildSummaryParts(result, columns);
	const body = [heading, ...tables, notes];
	const text = joinBlocks([answer, ...body]);
	return applyColorMode(fitsRows(text, rows) ? text : joinBlocks([...body, answer]), color);
}

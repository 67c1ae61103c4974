import {statusColorSymbols} from '../../render/terminal/style.ts';
import {addStatusSymbols} from '../../render/terminal/table-text.ts';
import {hasPoints, hasRows, type SectionSummary, type Table} from '../../render/view-model.ts';
import type {Result} from '../../results/schema.ts';
import type {Finding} from '../../schema/finding.ts';
import type {ReportDocument} from '../documents/document.ts';
import {buildRunDocument} from '../documents/run.ts';
import {findGlossaryEntries} from '../documents/terms.ts';
import {escapeHtml} from './escape-html.ts';
import {pageStyle} from './page-style.ts';
import {renderChartFigure} from './svg-chart.ts';

const renderParagraph = (className: string, text: string | null | undefined) =>
	text ? `<p class="${className}">${escapeHtml(text)}</p>` : '';

const renderSummary = ({statusColor, headline, details, advice}: SectionSummary) =>
	`<div class="answer ${statusColor ?? ''}">${[
		renderParagraph('headline', statusColor ? `${statusColorSymbols[statusColor]} ${headline}` : headline),
		...details.map(detail => renderParagraph('detail', detail)),
		renderParagraph('detail', advice && `→ ${advice}`),
	].join('')}</div>`;

/** A longer table cell is treated as prose and may wrap. */
const maxNoWrapLength = 24;

function renderTable(table: Table): string {
	const {title, headline, columns, heatmapValues, cellColors, note} = table;
	function renderCell(text: string, row: number, column: number): string {
		const classes = [columns[column]?.align, cellColors?.[row]?.[column], text.length > maxNoWrapLength && 'prose'];
		const heatValue = heatmapValues?.[row]?.[column];
		const styleAttribute =
			typeof heatValue === 'number' ? ` style="background: rgb(235 120 30 / ${Math.round(6 + 54 * heatValue)}%)"` : '';
		return `<td class="${classes.filter(Boolean).join(' ')}"${styleAttribute}>${escapeHtml(text)}</td>`;
	}
	const body = addStatusSymbols(table).map(
		(cells, row) => `<tr>${cells.map((text, columnIndex) => renderCell(text, row, columnIndex)).join('')}</tr>`,
	);
	return `${title ? `<h2>${escapeHtml(title)} <span>${escapeHtml(headline ?? '')}</span></h2>` : ''}
<div class="table"><table>
<thead><tr>${columns.map(column => `<th class="${column.align}">${escapeHtml(column.title)}</th>`).join('')}</tr></thead>
<tbody>
${body.join('\n')}
</tbody>
</table></div>
${renderParagraph('note', note)}`;
}

function renderSection({summary, tables, charts}: ReportDocument['sections'][number]): string {
	const blocks = [...(summary ? [renderSummary(summary)] : []), ...tables.filter(hasRows).map(renderTable)];
	const figures = charts.filter(hasPoints).map(renderChartFigure);
	if (figures.length > 0) blocks.push(`<div class="charts">\n${figures.join('\n')}\n</div>`);
	return blocks.length > 0 ? `<section>\n${blocks.join('\n')}\n</section>` : '';
}

const renderFinding = ({severity, message, advice}: Finding) =>
	`<div class="finding ${severity}"><b>${severity}:</b> ${escapeHtml(message)}${renderParagraph('note', advice)}</div>`;

const renderDefinitionList = (items: ReportDocument['metadata']) =>
	`<dl>\n${items
		.map(({name, lines}) => `<dt>${escapeHtml(name)}</dt>${lines.map(text => `<dd>${escapeHtml(text)}</dd>`).join('')}`)
		.join('\n')}\n</dl>`;

const gateClasses = {good: 'pass', warning: 'warning', bad: 'error'};

export function renderHtmlPage(document: ReportDocument): string {
	const {gate, summaries, findings, sections, metadata, commands, commandNote} = document;
	const title = escapeHtml(document.title);
	const terms = findGlossaryEntries(document).map(({term, definition}) => ({name: term, lines: [definition]}));
	const body = [
		gate && renderParagraph(gate.statusColor ? `gate ${gateClasses[gate.statusColor]}` : 'gate', gate.headline),
		`<h1>${title}</h1>`,
		...summaries.map(renderSummary),
		...findings.map(renderFinding),
		...sections.map(renderSection),
		'<h2>What was measured</h2>',
		renderDefinitionList(metadata),
		...commands.map(command => `<pre>${escapeHtml(command)}</pre>`),
		renderParagraph('note', commandNote),
		terms.length > 0 && `<h2>Terms</h2>\n${renderDefinitionList(terms)}`,
	];
	return `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${title}</title>
<style>${pageStyle}</style>
</head>
<body>
${body.filter(Boolean).join('\n')}
</body>
</html>
`;
}

export default (result: Result): string => renderHtmlPage(buildRunDocument(result));

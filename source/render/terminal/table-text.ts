import {formatPlural} from '../../base/format.ts';
import {type Column, formatTableTitle, type Table} from '../view-model.ts';
import {getDisplayWidth, padEnd, padStart, truncateToWidth, wrapText} from './lines.ts';
import {highlightSymbols, type StyleFunction, statusColorStyles, statusColorSymbols, style} from './style.ts';

const columnGap = '  ';
/** Text columns are narrowed to this width before any column is dropped. */
const preferredTextWidth = 24;
const minTextWidth = 8;
const heatmapShades = [
	{glyph: '░', applyStyle: style.blue},
	{glyph: '▒', applyStyle: style.teal},
	{glyph: '▓', applyStyle: style.amber},
	{glyph: '█', applyStyle: style.orange},
];
const maxShadeWidth = 8;

type SizedColumn = Column & {index: number; width: number};

const computeTableWidth = (columns: SizedColumn[], textWidth: number) =>
	columns.reduce(
		(total, {align, width}) => total + columnGap.length + (align === 'left' ? Math.min(width, textWidth) : width),
		-columnGap.length,
	);

/** Fits the table in `availableWidth` by dropping columns and narrowing text columns; numbers are never truncated. */
function fitColumns(columns: SizedColumn[], availableWidth: number): SizedColumn[] {
	const keptColumns = [...columns];
	while (computeTableWidth(keptColumns, preferredTextWidth) > availableWidth) {
		const maxPriority = Math.max(...keptColumns.map(column => column.priority));
		if (maxPriority <= 0) break;
		keptColumns.splice(
			keptColumns.findLastIndex(column => column.priority === maxPriority),
			1,
		);
	}
	while (keptColumns.length > 1 && computeTableWidth(keptColumns, minTextWidth) > availableWidth) keptColumns.pop();
	let textWidth = availableWidth;
	while (textWidth > 1 && computeTableWidth(keptColumns, textWidth) > availableWidth) textWidth--;
	return keptColumns.map(column =>
		column.align === 'left' ? {...column, width: Math.min(column.width, textWidth)} : column,
	);
}

const measureColumns = (columns: Column[], rows: string[][]): SizedColumn[] =>
	columns.map((column, index) => ({
		...column,
		index,
		width: rows.reduce(
			(maxWidth, row) => Math.max(maxWidth, getDisplayWidth(row[index] ?? '')),
			getDisplayWidth(column.title),
		),
	}));

/** Prefixes each `warning` or `bad` cell with its status symbol, unless it already starts with one. */
export const addStatusSymbols = ({rows, cellColors}: Table): string[][] =>
	rows.map((row, rowIndex) =>
		row.map((cell, index) => {
			const statusColor = cellColors?.[rowIndex]?.[index];
			return statusColor && statusColor !== 'good' && /^[^✔⚠✘†]/.test(cell)
				? `${statusColorSymbols[statusColor]} ${cell}`
				: cell;
		}),
	);

/** Appends a shade block to each heat map cell, as wide as `availableWidth` allows. */
function addHeatmapShades({columns, rows, heatmapValues}: Table, availableWidth: number): string[][] {
	if (!heatmapValues) return rows;
	const freeCells = Math.floor(
		(availableWidth - computeTableWidth(measureColumns(columns, rows), availableWidth)) /
			Math.max(1, columns.length - 1),
	);
	return rows.map((row, rowIndex) =>
		row.map((cell, index) => {
			const intensity = heatmapValues[rowIndex]?.[index] ?? null;
			const shade =
				intensity === null
					? undefined
					: heatmapShades[Math.min(heatmapShades.length - 1, Math.floor(intensity * heatmapShades.length))];
			const width = Math.min(maxShadeWidth, freeCells - 1);
			return shade ? cell + (width > 0 ? ' ' : '') + shade.applyStyle(shade.glyph.repeat(Math.max(1, width))) : cell;
		}),
	);
}

/**
 * Renders the heading and the lines of each row, in colour. Text in the last column wraps if wrapping is enabled; other
 * text is truncated. `omissionNote` is set if columns with priority 0 did not fit.
 */
export function renderTableLines(
	table: Table,
	availableWidth: number,
	{widestGap: maxColumnGap = columnGap.length, wraps: shouldWrap = true} = {},
): {heading: string; rows: string[][]; omissionNote: string} {
	const cells = addHeatmapShades({...table, rows: addStatusSymbols(table)}, availableWidth);
	const columns = fitColumns(measureColumns(table.columns, cells), availableWidth);
	const freeCells = Math.floor(
		(availableWidth - computeTableWidth(columns, availableWidth)) / Math.max(1, columns.length - 1),
	);
	const separator = ' '.repeat(Math.min(maxColumnGap, columnGap.length + Math.max(0, freeCells)));
	const renderLine = (
		getText: (column: SizedColumn) => string,
		getStyle: (column: SizedColumn) => StyleFunction = () => String,
	) =>
		columns
			.map(column =>
				column.align === 'left'
					? padEnd(getStyle(column)(truncateToWidth(getText(column), column.width)), column.width)
					: padStart(getStyle(column)(getText(column)), column.width),
			)
			.join(separator)
			.trimEnd();
	const droppedColumnCount =
		table.columns.filter(({priority}) => priority === 0).length - columns.filter(({priority}) => priority === 0).length;
	const lastColumn = columns.at(-1);
	const rows = cells.map((row, rowIndex) => {
		const getStyle = (column: SizedColumn) => {
			const statusColor = table.cellColors?.[rowIndex]?.[column.index];
			return statusColor ? statusColorStyles[statusColor] : highlightSymbols;
		};
		const getCell = (column: SizedColumn) => row[column.index] ?? '';
		if (!shouldWrap || lastColumn?.align !== 'left' || getDisplayWidth(getCell(lastColumn)) <= lastColumn.width)
			return [renderLine(getCell, getStyle)];
		return wrapText(getCell(lastColumn), lastColumn.width).map((wrappedLine, lineIndex) =>
			renderLine(column => (column === lastColumn ? wrappedLine : lineIndex === 0 ? getCell(column) : ''), getStyle),
		);
	});
	return {
		heading: style.gray(renderLine(column => column.title)),
		rows,
		omissionNote: droppedColumnCount > 0 ? `No room for ${formatPlural(droppedColumnCount, 'more column')}.` : '',
	};
}

/** Renders a table with its title and note, in colour, as aligned lines of at most `columns` cells. */
export function renderTable(table: Table, columns: number): string {
	const {heading, rows, omissionNote} = renderTableLines(table, columns);

	const lines = [
		...wrapText(formatTableTitle(table), columns).map(style.bold),
		heading,
		...rows.flat(),
		...wrapText(`${omissionNote} ${table.note ?? ''}`, columns).map(style.gray),
	];
	return lines.join('\n');
}

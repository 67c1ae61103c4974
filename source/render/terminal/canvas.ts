import {type PlotConfig, plot} from 'asciichart';
import {singleWidthPattern} from './lines.ts';
import type {StyleFunction} from './style.ts';

/**
 * `strokes` are in asciichart's order: horizontal, the four corners, vertical. If null, `dot` is drawn in each column.
 */
export type LineStyle = {strokes: string | null; dot: string; applyStyle: StyleFunction};

/** `isFaint` marks a cell that a label may overwrite. */
type CanvasCell = {glyph: string; applyStyle: StyleFunction; isFaint?: boolean};

/** Thin box-drawing glyphs, indexed by a bitmask of connected sides: 1 left, 2 right, 4 up, 8 down. */
const junctionGlyphs = '   ─ ╯╰┴ ╮╭┬│┤├┼';

/** Merges two crossing thin lines of the same style into a junction glyph. */
function mergeJunction(existingCell: CanvasCell | undefined, newCell: CanvasCell): CanvasCell {
	if (existingCell?.applyStyle !== newCell.applyStyle) return newCell;
	const sideMasks = [existingCell, newCell].map(({glyph}) => junctionGlyphs.indexOf(glyph));
	if (sideMasks.some(sideMask => sideMask <= 0)) return newCell;
	return {...newCell, glyph: junctionGlyphs[(sideMasks[0] ?? 0) | (sideMasks[1] ?? 0)] ?? newCell.glyph};
}

/** Character grid of a chart's plot area. Row 0 is at the bottom, and later drawing overwrites earlier drawing. */
export class Canvas {
	readonly #cells: (CanvasCell | undefined)[][];
	readonly columns: number;
	readonly rows: number;

	constructor(columns: number, rows: number) {
		this.columns = columns;
		this.rows = rows;
		this.#cells = Array.from({length: rows}, () => []);
	}

	setCell(column: number, row: number, cell: CanvasCell): void {
		const cells = this.#cells[row];
		if (cells) cells[column] = mergeJunction(cells[column], cell);
	}

	/**
	 * Draws a line through `heights`, one per column. asciichart does not support gaps, so each contiguous segment is
	 * plotted separately.
	 */
	drawLine(heights: (number | undefined)[], {strokes, dot, applyStyle}: LineStyle): void {
		const topRow = this.rows - 1;
		for (let start = 0, end = 0; start < heights.length; start = end + 1) {
			for (end = start; heights[end] !== undefined;) end++;
			const rows = heights.slice(start, end).map(height => Math.round(height ?? 0));
			if (strokes === null || rows.length < 2) {
				for (const [index, row] of rows.entries()) this.setCell(start + index, row, {glyph: dot, applyStyle});
				continue;
			}
			const symbols = ['', '', '', '', ...strokes] as PlotConfig['symbols'];
			const options = {min: 0, max: topRow, height: topRow, offset: 2, format: () => ' ', symbols};
			const lines = plot([rows[0] ?? 0, ...rows], options).split('\n');
			for (const [fromTop, line] of lines.entries()) {
				// Index 0 is skipped: it is the remainder of asciichart's own axis.
				for (let index = 1; index <= rows.length; index++) {
					const glyph = line[index] ?? ' ';
					if (glyph !== ' ') this.setCell(start + index - 1, topRow - fromTop, {glyph, applyStyle});
				}
			}
		}
	}

	/** Draws `text` at the first of `candidatePositions` where it covers no line. Returns false if there is none. */
	drawLabel(text: string, applyStyle: StyleFunction, candidatePositions: {column: number; row: number}[]): boolean {
		const isFree = ({column, row}: {column: number; row: number}) =>
			column >= 0 &&
			column + text.length <= this.columns &&
			this.#cells[row]?.slice(column, column + text.length).every(cell => !cell || cell.isFaint);
		const position = singleWidthPattern.test(text) && candidatePositions.find(isFree);
		if (!position) return false;
		for (const [index, glyph] of [...text].entries())
			this.setCell(position.column + index, position.row, {glyph, applyStyle});
		return true;
	}

	hasGlyph(applyStyle: StyleFunction, glyph: string): boolean {
		return this.#cells.some(cells => cells.some(cell => cell?.applyStyle === applyStyle && cell.glyph === glyph));
	}

	/** Adjacent cells with the same style share one pair of escape codes. */
	renderRow(row: number): string {
		let text = '';
		let styleRun = '';
		let applyStyle: StyleFunction = String;
		for (const cell of this.#cells[row] ?? []) {
			if (cell && cell.applyStyle !== applyStyle) {
				text += applyStyle(styleRun);
				styleRun = '';
				applyStyle = cell.applyStyle;
			}
			styleRun += cell?.glyph ?? ' ';
		}
		return text + applyStyle(styleRun.trimEnd());
	}
}

import {stripVTControlCharacters} from 'node:util';
import {singleWidthPattern} from '../../render/terminal/lines.ts';

type ScreenCell = {glyph: string; sgrCodes: string};

const blankCell: ScreenCell = {glyph: ' ', sgrCodes: ''};
/** Gaps of up to this many unchanged cells are rewritten, because a cursor move costs about as many bytes. */
const maxRewriteGap = 4;

const formatSgrSequence = (codes: string) => `\u001B[0${codes}m`;
const formatCursorMove = (row: number, column: number) => `\u001B[${row + 1};${column + 1}H`;

function parseLineCells(line: string): ScreenCell[] {
	const cells: ScreenCell[] = [];
	let colorCode = '';
	let weightCode = '';
	let inverseCode = '';
	// biome-ignore lint/suspicious/noControlCharactersInRegex: it reads the screen's own colour codes
	for (const [index, part] of line.split(/\u001B\[([\d;]*)m/).entries()) {
		if (index % 2 === 0) {
			for (const glyph of part)
				cells.push(glyph === ' ' && !inverseCode ? blankCell : {glyph, sgrCodes: colorCode + weightCode + inverseCode});
		} else if (part === '1' || part === '22') weightCode = part === '1' ? ';1' : '';
		else if (part === '7' || part === '27') inverseCode = part === '7' ? ';7' : '';
		else colorCode = part === '39' ? '' : `;${part}`;
	}
	return cells;
}

function diffLineCells(row: number, before: ScreenCell[], after: ScreenCell[]): string {
	let output = '';
	let codes = '';
	let cursor = Number.NEGATIVE_INFINITY;
	for (let column = 0; column < Math.max(before.length, after.length); column++) {
		const oldCell = before[column] ?? blankCell;
		const cell = after[column] ?? blankCell;
		if (oldCell.glyph === cell.glyph && oldCell.sgrCodes === cell.sgrCodes) continue;
		if (column - cursor > maxRewriteGap) {
			output += formatCursorMove(row, column);
			cursor = column;
		}
		for (; cursor <= column; cursor++) {
			const nextCell = after[cursor] ?? blankCell;
			// A space needs no colour change, unless inverse video is active.
			if (nextCell.sgrCodes !== codes && (nextCell !== blankCell || codes.endsWith(';7'))) {
				output += formatSgrSequence(nextCell.sgrCodes);
				codes = nextCell.sgrCodes;
			}
			output += nextCell.glyph;
		}
	}
	return codes ? output + formatSgrSequence('') : output;
}

/**
 * Returns the output that transforms frame `before` into `after`: only changed cells, without clearing, to avoid
 * flicker. Ink's own repainting writes entire lines, and clears the scrollback when the terminal shrinks.
 */
export function diffFrames(before: string[], after: string[]): string {
	let output = '';
	for (let row = 0; row < Math.max(before.length, after.length); row++) {
		const oldLine = before[row] ?? '';
		const line = after[row] ?? '';
		if (oldLine === line) continue;
		// Terminals disagree on the width of other characters, so cell columns are unknown and the entire line is
		// rewritten.
		output += singleWidthPattern.test(stripVTControlCharacters(oldLine + line))
			? diffLineCells(row, parseLineCells(oldLine), parseLineCells(line))
			: `${formatCursorMove(row, 0)}\u001B[2K${line}`;
	}
	return output;
}

import xterm from '@xterm/headless';
import * as fc from 'fast-check';
import {expect, test} from 'vitest';
import {style} from '../../source/render/terminal/style.ts';
import {diffFrames} from '../../source/ui/driver/repaint.ts';

/** Returns the cells of an emulated terminal after writing `output`. */
async function renderCells(output) {
	const terminal = new xterm.Terminal({cols: 80, rows: 4, allowProposedApi: true});
	await new Promise(resolve => terminal.write(output, resolve));
	return Array.from({length: 4 * 80}, (_, cellIndex) => {
		const cell = terminal.buffer.active.getLine(Math.floor(cellIndex / 80)).getCell(cellIndex % 80);
		const glyph = cell.getChars().trim();
		return glyph || cell.isInverse() ? [glyph, cell.getFgColor(), cell.isBold(), cell.isInverse()].join() : '';
	});
}

const styleArbitrary = fc.constantFrom(String, style.bold, style.gray, style.red, text =>
	style.amber(style.inverse(text)),
);
const spanArbitrary = fc
	.tuple(styleArbitrary, fc.constantFrom('a', '12', ' ', '      ', '──╮', 'b c', '模型'))
	.map(([applyStyle, text]) => applyStyle(text));
const frameArbitrary = fc.array(
	fc.array(spanArbitrary, {maxLength: 8}).map(spans => spans.join('')),
	{maxLength: 4},
);

test('an incremental repaint leaves the same screen as a full redraw of the last frame', async () => {
	await fc.assert(
		fc.property(frameArbitrary, frameArbitrary, async (previousFrame, nextFrame) => {
			expect(await renderCells(diffFrames([], previousFrame) + diffFrames(previousFrame, nextFrame))).toEqual(
				await renderCells(nextFrame.join('\r\n')),
			);
		}),
		{seed: 1, numRuns: 200},
	);
});

test('only the cells that changed are written', () => {
	const formatLine = time => `${style.gray('─'.repeat(60))} ${time}`;
	expect(diffFrames(['same', formatLine('1:41')], ['same', formatLine('1:42')])).toBe('\u001B[2;65H2');
});

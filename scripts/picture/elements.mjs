// Converts a terminal screen to SVG elements: one per word, glyph, or run of identical line or block characters.

export const cellSize = {width: 9, height: 18};

/** Returns the hex colour of an index in the colour cube or grey ramp of the 256-colour palette. */
function getPaletteColor(index) {
	const getCubeLevel = channel => (channel === 0 ? 0 : 55 + 40 * channel);
	const channels =
		index >= 232
			? Array(3).fill(8 + 10 * (index - 232))
			: [36, 6, 1].map(unit => getCubeLevel(Math.floor((index - 16) / unit) % 6));
	return `#${channels.map(channel => channel.toString(16).padStart(2, '0')).join('')}`;
}

const squareCorners = ['M9 9H4.5V18', 'M0 9H4.5V18', 'M9 9H4.5V0', 'M0 9H4.5V0'];
const roundCorners = [
	'M9 9Q4.5 9 4.5 13.5V18',
	'M0 9Q4.5 9 4.5 13.5V18',
	'M9 9Q4.5 9 4.5 4.5V0',
	'M0 9Q4.5 9 4.5 4.5V0',
];
const doubleCorners = [
	'M9 7.5H3V18M9 10.5H6V18',
	'M0 7.5H6V18M0 10.5H3V18',
	'M9 10.5H3V0M9 7.5H6V0',
	'M0 10.5H6V0M0 7.5H3V0',
];
const verticalLine = 'M4.5 0V18';
const junctions = [
	`${verticalLine}M0 9H4.5`,
	`${verticalLine}M9 9H4.5`,
	'M0 9H9M4.5 9V18',
	'M0 9H9M4.5 9V0',
	`${verticalLine}M0 9H9`,
];

const renderStroke = (path, width, dashes) =>
	`<path d="${path}" fill="none" stroke="currentColor" stroke-width="${width}"${dashes ? ` stroke-dasharray="${dashes}"` : ''}/>`;
const buildGlyphStrokes = (glyphs, width, paths) =>
	[...glyphs].map((glyph, index) => [glyph, renderStroke(paths[index], width)]);

/**
 * Box-drawing and block characters are drawn as shapes, because in browser fonts they neither join nor align with the
 * cell grid.
 */
const shapes = new Map([
	...buildGlyphStrokes('│╭╮╰╯┤├┬┴┼┐┘', 1.2, [
		verticalLine,
		...roundCorners,
		...junctions,
		squareCorners[1],
		squareCorners[3],
	]),
	...buildGlyphStrokes('┃┏┓┗┛', 2.8, [verticalLine, ...squareCorners]),
	...buildGlyphStrokes('║╔╗╚╝', 1.1, ['M3 0V18M6 0V18', ...doubleCorners]),
	['╎', renderStroke(verticalLine, 1.2, '6 3')],
	['┊', renderStroke(verticalLine, 1.2, '2 2.5')],
]);

const createBlockRenderer = (top, height, opacity) => width =>
	`<rect y="${top}" width="${width}" height="${height}" opacity="${opacity}" shape-rendering="crispEdges"/>`;

/** Renderers that draw a run of identical cells as one shape, given the run's width. */
const runRenderers = new Map([
	['─', width => renderStroke(`M0 9h${width}`, 1.2)],
	['━', width => renderStroke(`M0 9h${width}`, 2.8)],
	['═', width => renderStroke(`M0 7.5h${width}M0 10.5h${width}`, 1.1)],
	['╌', width => renderStroke(`M0 9h${width}`, 1.2, '3 1.5')],
	['┄', width => renderStroke(`M0 9h${width}`, 1.2, '2 1')],
	...[...'░▒▓'].map((glyph, index) => [glyph, createBlockRenderer(0, cellSize.height, [0.3, 0.55, 0.8][index])]),
	...[...'▁▂▃▄▅▆▇█'].map((glyph, index) => [
		glyph,
		createBlockRenderer((cellSize.height * (7 - index)) / 8, (cellSize.height * (index + 1)) / 8, 1),
	]),
]);

const escapeXml = text => text.replace(/[&<>]/g, character => `&#${character.charCodeAt(0)};`);

const isPrintableAscii = glyph => /^[!-~]$/.test(glyph);

/**
 * Each word is positioned separately, as is each glyph that may come from a fallback font. Some SVG viewers do not
 * support per-character positions.
 */
function splitIntoRuns(line, columns, theme) {
	const runs = [];
	for (let column = 0; column < columns; column++) {
		const bufferCell = line.getCell(column);
		const glyph = bufferCell.getChars() || ' ';
		const color = bufferCell.isFgPalette() ? getPaletteColor(bufferCell.getFgColor()) : theme.text;
		const style = {colour: color, bold: Boolean(bufferCell.isBold()), inverse: Boolean(bufferCell.isInverse())};
		const lastRun = runs.at(-1);
		const continuesRun = isPrintableAscii(glyph)
			? isPrintableAscii(lastRun?.text[0])
			: runRenderers.has(glyph) && lastRun?.text[0] === glyph;
		if (continuesRun && Object.keys(style).every(key => lastRun[key] === style[key])) lastRun.text += glyph;
		else runs.push({...style, text: glyph, column});
	}
	return runs;
}

/** Each element has a `colour` and either `text` (SVG markup) or a `shape` with its position. */
export function toSvgElements(terminal, theme) {
	const {active} = terminal.buffer;
	return Array.from({length: terminal.rows}, (_, row) =>
		splitIntoRuns(active.getLine(active.viewportY + row), terminal.cols, theme).flatMap(run => {
			const {text, colour: color, bold, inverse} = run;
			const position = {x: run.column * cellSize.width, y: row * cellSize.height};
			const width = text.length * cellSize.width;
			const shape = shapes.get(text) ?? runRenderers.get(text[0])?.(width);
			const textElement = `<text x="${position.x}" y="${position.y + 14}"${bold ? ' class="b"' : ''}>${escapeXml(text)}</text>`;
			const background = inverse
				? [{colour: color, shape: createBlockRenderer(0, cellSize.height, 1)(width), ...position}]
				: [];
			if (text === ' ') return background;
			return [
				...background,
				shape ? {colour: color, shape, ...position} : {colour: inverse ? theme.back : color, text: textElement},
			];
		}),
	).flat();
}

import {clampToRange} from '../../base/statistics.ts';
import {computeLogRange} from '../scale.ts';
import {roundUp} from './axis.ts';
import {type StyleFunction, style} from './style.ts';

/**
 * A null `value` leaves a gap. A bar with a `marker` uses the marker's colour, and its glyph is drawn below the bar.
 */
export type Bar = {value: number | null; marker: StyledGlyph | null};
type StyledGlyph = {glyph: string; applyStyle: StyleFunction};

const blockGlyphs = ' ▁▂▃▄▅▆▇█';

/** Values of an empty and a full bar. A `bottom` above 0 makes the scale logarithmic. */
export type BarScale = {bottom: number; top: number};

export function computeBarScale(bars: Bar[], unit: string): BarScale {
	if (unit === '%') return {bottom: 0, top: 100};
	const maxValue = Math.max(0, ...bars.map(bar => bar.value ?? 0)) || 1;
	if (unit === 'requests') return {bottom: 0, top: 2 * Math.ceil(maxValue / 2)};
	const range = computeLogRange({unit, series: [{name: '', points: bars.map(({value}, x) => ({x, y: value}))}]});
	return {
		// `bottom` is well below the minimum value, so that the shortest bar is visible.
		bottom: range ? 10 ** Math.floor(Math.log10(range.min / 2)) : 0,
		top: roundUp(maxValue, [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8]),
	};
}

const normalizeValue = (value: number, {bottom, top}: BarScale) =>
	bottom > 0 ? Math.log(Math.max(1, value / bottom)) / Math.log(top / bottom) : value / top;

/** Adjacent glyphs with the same style share one pair of escape codes. */
function renderStyledGlyphs(cells: StyledGlyph[]): string {
	const styleRuns: StyledGlyph[] = [];
	for (const {glyph, applyStyle} of cells) {
		const styleRun = styleRuns.at(-1);
		if (styleRun && (styleRun.applyStyle === applyStyle || glyph.trim() === '')) styleRun.glyph += glyph;
		else styleRuns.push({glyph, applyStyle});
	}
	return styleRuns.map(({glyph, applyStyle}) => applyStyle(glyph)).join('');
}

type BarChartLayout = {scale: BarScale; rows: number; cellsPerBar: number; applyStyle: StyleFunction};

/**
 * Renders `rows` lines of vertical bars, then one line of markers. A value of 0 is drawn with minimal height to
 * distinguish it from a gap.
 */
export function renderVerticalBars(bars: Bar[], {scale, rows, cellsPerBar, applyStyle}: BarChartLayout): string[] {
	const widenGlyph = (glyph: string) => glyph.repeat(Math.max(1, cellsPerBar - 1)).padEnd(cellsPerBar);
	const lines = Array.from({length: rows}, (_, row) => {
		const eighthsBelow = (rows - 1 - row) * 8;
		const cells = bars.map(({value, marker}) => {
			const height = value === null ? 0 : Math.max(1, Math.round(normalizeValue(value, scale) * rows * 8));
			const glyph = blockGlyphs[clampToRange(height - eighthsBelow, 0, 8)] ?? ' ';
			return {glyph: widenGlyph(glyph), applyStyle: marker?.applyStyle ?? applyStyle};
		});
		return renderStyledGlyphs(cells);
	});
	const markers = bars.map(({marker}) => ({
		glyph: (marker?.glyph ?? '').padEnd(cellsPerBar),
		applyStyle: marker?.applyStyle ?? style.gray,
	}));
	return [...lines, renderStyledGlyphs(markers)];
}

/** Renders a horizontal bar of `availableWidth` cells, filled to `fraction`. */
export function renderHorizontalBar(fraction: number, availableWidth: number, applyStyle: StyleFunction): string {
	const width = Math.max(0, availableWidth);
	const filledCells = Math.round(clampToRange(fraction, 0, 1) * width);
	return applyStyle('█'.repeat(filledCells)) + style.gray('░'.repeat(width - filledCells));
}

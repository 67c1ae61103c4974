/** Components use these styles, not Ink's colour props, so that plain output has the same colours. */
import {stripVTControlCharacters} from 'node:util';
import type {StatusColor} from '../view-model.ts';

export type StyleFunction = (text: string) => string;

const createSgrStyle =
	(openCode: string, closeCode: string): StyleFunction =>
	text =>
		text === '' ? '' : `\u001B[${openCode}m${text}\u001B[${closeCode}m`;

/**
 * Uses mid-tones of the 256-colour palette, which are legible on dark and light backgrounds; the 16 named colours vary
 * by theme.
 */
const createColorStyle = (index: number) => createSgrStyle(`38;5;${index}`, '39');

export const style = {
	bold: createSgrStyle('1', '22'),
	inverse: createSgrStyle('7', '27'),
	gray: createColorStyle(244),
	/** For non-highlighted chart lines. The contrast is too low for text. */
	dim: createColorStyle(241),
	blue: createColorStyle(32),
	orange: createColorStyle(166),
	green: createColorStyle(35),
	purple: createColorStyle(134),
	teal: createColorStyle(37),
	amber: createColorStyle(136),
	red: createColorStyle(167),
};

export const statusColorStyles: Record<StatusColor, StyleFunction> = {
	good: style.green,
	warning: style.amber,
	bad: style.red,
};

/** Symbols that distinguish the status colours when colour is disabled. */
export const statusColorSymbols: Record<StatusColor, string> = {good: '✔', warning: '⚠', bad: '✘'};

const symbolStyles: Record<string, StyleFunction> = {
	'✔': style.green,
	'✘': style.red,
	'⚠': style.amber,
	'†': style.amber,
	'▶': style.blue,
};

export const highlightSymbols: StyleFunction = text =>
	text.replace(/[✔✘⚠†▶]/g, symbol => symbolStyles[symbol]?.(symbol) ?? symbol);

/** All text is rendered with escape codes; this strips them if `isColorEnabled` is false. */
export const applyColorMode = (text: string, isColorEnabled: boolean): string =>
	isColorEnabled ? text : stripVTControlCharacters(text);

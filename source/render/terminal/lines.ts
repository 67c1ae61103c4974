import {stripVTControlCharacters} from 'node:util';
import stringWidth from 'string-width';

/**
 * Matches text made only of single-cell characters: Latin text, punctuation, arrows, box drawing and the status
 * symbols.
 */
export const singleWidthPattern = /^[ -~¡-¬®-ÿ–-…←-↓≈─-◼⚠✔✘⠀-⣿]*$/;

/**
 * Width of `text` in terminal cells. Grapheme segmentation is slow enough to affect frame time, so it is only a
 * fallback.
 */
export function getDisplayWidth(text: string): number {
	const plainText = stripVTControlCharacters(text);
	return singleWidthPattern.test(plainText) ? plainText.length : stringWidth(plainText);
}

export const padEnd = (text: string, width: number): string =>
	text + ' '.repeat(Math.max(0, width - getDisplayWidth(text)));

export const padStart = (text: string, width: number): string =>
	' '.repeat(Math.max(0, width - getDisplayWidth(text))) + text;

export const centerText = (text: string, width: number): string =>
	padStart(text, Math.floor((width + getDisplayWidth(text)) / 2));

/**
 * Bounds the characters per line: combining marks have zero width, so an unbounded run of them would be measured
 * repeatedly.
 */
const getMaxCharacters = (width: number) => 4 * width + 4;

function takePrefixByWidth(text: string, width: number): string {
	let prefix = '';
	for (const character of text) {
		if (prefix.length >= getMaxCharacters(width) || getDisplayWidth(prefix + character) > width) break;
		prefix += character;
	}
	return prefix;
}

/** Truncates unstyled text to `width` with an ellipsis. A number is kept entirely or removed entirely. */
export function truncateToWidth(text: string, width: number): string {
	if (getDisplayWidth(text) <= width) return text;
	if (width < 1) return '';
	const prefix = takePrefixByWidth(text, width - 1);
	return `${/^\S/.test(text.slice(prefix.length)) ? prefix.replace(/(^| )[\d.,]+$/, '$1') : prefix}…`;
}

/** Wraps unstyled text at spaces, breaking a word only if it is wider than a line. No returned line is empty. */
export function wrapText(text: string, availableWidth: number): string[] {
	const width = Math.max(1, availableWidth);
	const lines: string[] = [];
	let line = '';
	for (let word of text.split(' ')) {
		if (line !== '' && getDisplayWidth(line) + 1 + getDisplayWidth(word) <= width) {
			line += ` ${word}`;
			continue;
		}
		if (line !== '') lines.push(line);
		while (word.length > getMaxCharacters(width) || getDisplayWidth(word) > width) {
			const wordFragment = takePrefixByWidth(word, width) || String.fromCodePoint(word.codePointAt(0) ?? 0);
			lines.push(wordFragment);
			word = word.slice(wordFragment.length);
		}
		line = word;
	}
	return line === '' ? lines : [...lines, line];
}

/** Wraps unstyled text to at most `height` lines; the last line ends in … if text was omitted. */
export function wrapAndTruncate(text: string, width: number, height: number): string[] {
	if (height <= 0) return [];
	const lines = wrapText(text, width);
	if (lines.length <= height) return lines;
	return [...lines.slice(0, height - 1), truncateToWidth(lines.slice(height - 1).join(' '), width)];
}

/** Returns the first of `candidates` that fits in `width`, or the empty string. */
export const findFirstFitting = (candidates: string[], width: number): string =>
	candidates.find(candidate => getDisplayWidth(candidate) <= width) ?? '';

/** Wraps an `a · b · c` list between items, breaking an item only if it is wider than a line. */
export function wrapItems(text: string, width: number): string[] {
	const lines: string[] = [];
	for (const item of text.split(' · ')) {
		const extendedLine = `${lines.at(-1)} · ${item}`;
		if (lines.length > 0 && getDisplayWidth(extendedLine) <= width) lines[lines.length - 1] = extendedLine;
		else lines.push(...wrapText(item, width));
	}
	return lines;
}

import {sanitizeTerminalText} from './text.ts';

/** Length of the common prefix of two strings or arrays. */
export function getCommonPrefixLength(first: ArrayLike<unknown>, second: ArrayLike<unknown>): number {
	const maxLength = Math.min(first.length, second.length);
	let length = 0;
	while (length < maxLength && first[length] === second[length]) length++;
	return length;
}

/**
 * Terminal-safe text around the divergence point of two strings: the end of the common prefix and each continuation.
 */
export type DiffExcerpt = {shared: string; before: string; after: string};

/** The three fields of a `DiffExcerpt` total at most 80 characters. */
const commonPrefixCharacters = 24;
const differingCharacters = 28;

function extractSanitizedSlice(text: string, startIndex: number, endIndex: number): string {
	const slice = text.slice(Math.max(0, startIndex), endIndex).replaceAll('\n', '↵');
	// The UTF-8 round trip replaces a split surrogate pair and drops the slice's reference to the large parent string.
	return Buffer.from(sanitizeTerminalText(slice)).toString();
}

export function createDiffExcerpt(before: string, after: string): DiffExcerpt {
	const divergenceIndex = getCommonPrefixLength(before, after);
	return {
		shared: extractSanitizedSlice(before, divergenceIndex - commonPrefixCharacters, divergenceIndex),
		before: extractSanitizedSlice(before, divergenceIndex, divergenceIndex + differingCharacters),
		after: extractSanitizedSlice(after, divergenceIndex, divergenceIndex + differingCharacters),
	};
}

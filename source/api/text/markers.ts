/** Detects characters and markup that a tokenizer, a template or a parser should have removed. */
import type {TextDefect} from '../../schema/text-defects.ts';

/** Markup after a quotation mark is being discussed, not leaked. */
const createUnquotedPattern = (pattern: RegExp) => new RegExp(`(?<![\`"'])(?:${pattern.source})`, 'g');

const specialTokenPattern =
	/<[|｜][\w▁]{2,40}[|｜]>|<\/s>(?<!<s>.{1,200})|\[\/?INST]|\[PAD\d*]|<(?:(?:start|end)_of_turn|unk|pad|eos|bos|unused\d+)>/;

const markerRules = {
	// The output limit can split the last character. Terminal output contains escape and backspace characters.
	// biome-ignore lint/suspicious/noControlCharactersInRegex: control characters are what the pattern detects
	replacement_characters: {pattern: /\uFFFD(?!\uFFFD*$)|[\0-\x06\x0E-\x1A]/g, minCount: 2},
	// Byte-level BPE's space and newline (also Maltese capitals), SentencePiece's space, and its byte tokens.
	tokenizer_markers: {pattern: /(?<=[^\s\p{Lu}`"'])[ĠĊ]|▁(?=\p{L})|<0x[\dA-F]{2}>/gu, minCount: 2},
	special_tokens: {pattern: createUnquotedPattern(specialTokenPattern), minCount: 1},
	reasoning_markup: {
		pattern: createUnquotedPattern(/^\s*(?:<(?:seed:)?think>|\[THINK]|◁think▷)|<\/(?:seed:)?think>|\[\/THINK]/),
		minCount: 1,
	},
} satisfies Partial<Record<TextDefect, {pattern: RegExp; minCount: number}>>;
export type MarkerDefect = keyof typeof markerRules;

export function hasMarker(text: string, defect: MarkerDefect): boolean {
	const {pattern, minCount} = markerRules[defect];
	return (text.match(pattern)?.length ?? 0) >= minCount;
}

const quotedMarkerPatterns: Partial<Record<string, RegExp>> = {
	replacement_characters: /\uFFFD|\\ufffd/i,
	tokenizer_markers: /[ĠĊ▁]|\\u(?:0120|010a|2581)|<0x[\da-f]{2}>/i,
	special_tokens: specialTokenPattern,
};

/** Whether a request's JSON contains the markers of `defect`, so that its response may be quoting them. */
export const isMarkerInRequest = (requestJson: Buffer, defect: string): boolean =>
	quotedMarkerPatterns[defect]?.test(requestJson.toString()) ?? false;

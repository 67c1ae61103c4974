import {stripVTControlCharacters} from 'node:util';

/** Sanitizes untrusted text for one terminal line: removes escape sequences, control characters and bidi controls. */
export const sanitizeTerminalText = (text: string): string =>
	stripVTControlCharacters(text)
		.replace(/[\t\n\r\u0085\u2028\u2029]+/g, ' ')
		.replace(/[\p{Cc}\p{Bidi_Control}]/gu, '');

export const truncateText = (text: string, maxLength: number): string =>
	text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text;

/** Returns a regular expression source that matches `text` literally. */
export const escapeRegExp = (text: string) => text.replace(/[\\^$.*+?()[\]{}|/]/g, '\\$&');

/** Used to embed a sentence in another sentence. */
export const stripTrailingPeriod = (text: string): string => text.replace(/\.$/, '');

/**
 * Converts to snake_case: `First Turn Tokens`, `first-turn-tokens` and `firstTurnTokens` all become
 * `first_turn_tokens`.
 */
export const normalizeKeyName = (name: string): string =>
	name
		.trim()
		.replace(/([a-z])([A-Z])/g, '$1_$2')
		.toLowerCase()
		.replace(/[\s-]+/g, '_');

export const getFirstSentence = (text: string): string => /^.*?[.!?](?= [A-Z\d]|$)/s.exec(text)?.[0] ?? text;

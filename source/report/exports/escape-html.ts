import {sanitizeTerminalText} from '../../base/text.ts';

/** Escapes `text` for element content or a quoted attribute value. */
export const escapeHtml = (text: string): string =>
	sanitizeTerminalText(text).replace(/[&<>"']/g, character => `&#${character.charCodeAt(0)};`);

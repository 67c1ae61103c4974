import type {Platform} from '../base/platform.ts';

/** Maps each glyph that Windows console fonts may lack to a same-width glyph from WGL4, which they all support. */
const fallbackGlyphs = new Map(
	['✔√ ✘× ⚠! ▶► ↵¬ △^ ◆♦ ◇◊ ◼■', '◐| ◓/ ◑- ◒\\', '╭┌ ╮┐ ╰└ ╯┘ ━═ ┃║ ┏╔ ┓╗ ┗╚ ┛╝ ╌- ┄· ╎¦ ┊:', '▁_ ▂_ ▃▄ ▅▄ ▆█ ▇█']
		.flatMap(row => row.split(' '))
		.map(pair => [pair.charAt(0), pair.charAt(1)]),
);

const unsupportedGlyphPattern = new RegExp(`[${[...fallbackGlyphs.keys()].join('')}]`, 'g');

/** Every Windows terminal except conhost sets one of these environment variables, and supports font fallback. */
const terminalVariables = ['WT_SESSION', 'TERM_PROGRAM', 'TERM', 'ConEmuANSI', 'TERMINAL_EMULATOR'];

/** Detects conhost, the legacy Windows console, which renders a missing glyph as a box. */
export const isLegacyConsole = (environment: Record<string, string | undefined>, platform: Platform): boolean =>
	platform === 'win32' && !terminalVariables.some(name => environment[name]);

export const replaceUnsupportedGlyphs = (text: string): string =>
	text.replace(unsupportedGlyphPattern, glyph => fallbackGlyphs.get(glyph) ?? glyph);

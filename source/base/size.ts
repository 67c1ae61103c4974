/**
 * Parses a token count such as `2306`, `2,306`, `2 306`, `2306.0`, `2.306E+03`, `60K`, `1.5M` or `32Ki`. Returns null
 * for invalid or ambiguous input, such as `2.306`.
 *
 * K is 1,000, as on screen, and Ki is 1,024.
 */
export function parseSize(text: string): number | null {
	const [, amount, unit, binarySuffix] = /^\+?(\d+(?:\.\d+)?) ?([km])(i?)$/i.exec(text.trim()) ?? [];
	if (!unit) return parseInteger(text) ?? null;
	const power = unit.toLowerCase() === 'k' ? 1 : 2;
	const size = binarySuffix ? Number(amount) * 1024 ** power : Number(`${amount}e${3 * power}`);
	return Number.isSafeInteger(size) ? size : null;
}

function parseInteger(text: string): number | undefined {
	if (/^\d(\.\d+)?e\+?\d+$/i.test(text) && Number.isInteger(Number(text))) return Number(text);
	const digits = text.trim().replace(/\.00?$/, '');
	return /^\+?(\d+|[1-9]\d{0,2}([,_'’\s]\d{3})+)$/.test(digits) ? Number(digits.replace(/\D/g, '')) : undefined;
}

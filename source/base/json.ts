/** Returns undefined if `text` is not valid JSON. */
export function parseJson(text: string): unknown {
	try {
		return JSON.parse(text);
	} catch {
		return undefined;
	}
}

export const isObject = (value: unknown): value is Record<string, unknown> =>
	typeof value === 'object' && value !== null && !Array.isArray(value);

/** Returns `value` if it is a string, otherwise the empty string. */
export const coerceToString = (value: unknown): string => (typeof value === 'string' ? value : '');

export function parseObject(text: string): Record<string, unknown> | null {
	const value = parseJson(text);
	return isObject(value) ? value : null;
}

/** Returns the nested value of unvalidated JSON at a dotted `path` such as `meta.n_ctx`. */
export const getByPath = (json: unknown, path: string): unknown =>
	path.split('.').reduce((value, key) => (value as Record<string, unknown> | null | undefined)?.[key], json);

export function getStringByPath(json: unknown, path: string): string | null {
	const value = getByPath(json, path);
	return typeof value === 'string' && value !== '' ? value : null;
}

/** Also accepts strings, because metric labels encode numbers as strings and a missing value as `None`. */
export function getSizeByPath(json: unknown, path: string): number | null {
	const value = getByPath(json, path);
	const size = typeof value === 'number' || typeof value === 'string' ? Number(value) : Number.NaN;
	return size >= 1 && Number.isFinite(size) ? Math.floor(size) : null;
}

export function getArrayByPath(json: unknown, path?: string): unknown[] {
	const value = path ? getByPath(json, path) : json;
	return Array.isArray(value) ? value : [];
}

import type {IncomingMessage} from 'node:http';

export type HeaderEntry = [name: string, value: string];

/** These headers describe one connection rather than the message (RFC 9110, section 7.6.1). */
const hopByHopHeaders = new Set([
	'connection',
	'keep-alive',
	'proxy-authenticate',
	'proxy-authorization',
	'proxy-connection',
	'te',
	'trailer',
	'transfer-encoding',
	'upgrade',
]);

/** Parses a flat list of alternating names and values. Latin-1 preserves every byte. */
export function parseRawHeaders(rawHeaders: unknown): HeaderEntry[] {
	const texts = ((rawHeaders ?? []) as (Buffer | string)[]).map(part => part.toString('latin1'));
	return texts.flatMap((name, index): HeaderEntry[] => (index % 2 === 0 ? [[name, texts[index + 1] ?? '']] : []));
}

/** Returns the headers that a proxy forwards, preserving their order, case and repetitions. */
export function filterEndToEndHeaders(headers: HeaderEntry[]): HeaderEntry[] {
	const connectionOptions = headers
		.filter(([name]) => name.toLowerCase() === 'connection')
		.flatMap(([, value]) => value.toLowerCase().split(/\s*,\s*/));
	return headers.filter(
		([name]) => !hopByHopHeaders.has(name.toLowerCase()) && !connectionOptions.includes(name.toLowerCase()),
	);
}

/** Drops `Host`, which is set to the server's name, and `Expect`, because the tap has already sent `100 Continue`. */
export const getUpstreamHeaders = (request: IncomingMessage): HeaderEntry[] =>
	filterEndToEndHeaders(parseRawHeaders(request.rawHeaders)).filter(([name]) => !/^(host|expect)$/i.test(name));

/** undici's `ProxyAgent` keeps only the last value of a repeated header unless the values are passed as one array. */
export function groupRepeatedHeaders(headers: HeaderEntry[]): Record<string, string | string[]> {
	const groups = new Map<string, string | string[]>();
	for (const [name, value] of headers) {
		const previousValue = groups.get(name);
		groups.set(name, previousValue === undefined ? value : [previousValue, value].flat());
	}
	return Object.fromEntries(groups);
}

/** Node re-encodes a non-ASCII `Content-Disposition` that follows `Content-Length`, so the length then goes last. */
export function orderResponseHeaders(headers: HeaderEntry[]): HeaderEntry[] {
	if (!headers.some(([name, value]) => /^content-disposition$/i.test(name) && /[\x80-\xff]/.test(value)))
		return headers;
	const getRank = ([name]: HeaderEntry) => Number(/^content-length$/i.test(name));
	return headers.toSorted((first, second) => getRank(first) - getRank(second));
}

/** Serializes the status line and headers of a response that Node's HTTP server cannot send. */
export function serializeResponseHead(status: number, reason: string, headers: HeaderEntry[]): Buffer {
	const lines = headers.map(([name, value]) => `${name}: ${value}\r\n`);
	return Buffer.from(`HTTP/1.1 ${status} ${reason}\r\n${lines.join('')}\r\n`, 'latin1');
}

/** Returns the request's content length, or infinity for chunked transfer encoding. */
export const getDeclaredBodyLength = ({headers}: IncomingMessage): number =>
	headers['transfer-encoding'] ? Number.POSITIVE_INFINITY : Number(headers['content-length'] ?? 0);

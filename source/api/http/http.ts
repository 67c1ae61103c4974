import type {Clock} from '../../base/clock.ts';
import {parseJson} from '../../base/json.ts';
import {limits} from '../../base/limits.ts';
import type {ServerAddress} from './address.ts';
import {createConnectionPool, type TlsOptions} from './connections.ts';
import {type HttpExchange, type HttpRequest, type ResponseReader, startExchange} from './exchange.ts';
import {createArrayCountingReader} from './json-array-counter.ts';
import {type ProxySettings, selectProxy} from './proxy.ts';
import type {Redactor} from './secrets.ts';
import {extractErrorMessage} from './transport-errors.ts';

export type HttpClientOptions = {
	tlsOptions: TlsOptions;
	redactText: Redactor;
	signal: AbortSignal;
	clock: Clock;
	proxies: ProxySettings;
};

export type HttpRequestOptions = Partial<Pick<HttpRequest, 'headers' | 'signal' | 'timeout_s' | 'reset' | 'onSent'>> & {
	/** Key of the JSON arrays in the response that are counted instead of parsed. */
	countedArrayKey?: string;
};

export type HttpResponse = HttpExchange & {
	ok: boolean;
	/** The response body; empty unless the request succeeded. */
	text: string;
	/** Undefined unless the request succeeded with a JSON body. Neither validated nor redacted. */
	json: unknown;
	/** Redacted error message, safe to display; null if the request succeeded. */
	error: string | null;
};

/** Buffers an entire response body, up to `maxBytes`. */
export function createBodyCollector(maxBytes: number): ResponseReader & {text(): string} {
	const chunks: Buffer[] = [];
	let size = 0;
	return {
		start() {},
		getLastProgress_s: () => 0,
		read(bytes) {
			size += bytes.length;
			if (size > maxBytes) throw new Error(`the response exceeds the limit of ${maxBytes / 2 ** 20} MiB`);
			chunks.push(bytes);
		},
		text: () => Buffer.concat(chunks).toString(),
	};
}

/**
 * Returns the failure reason of an exchange, or null. Redirects are never followed, since they would send the API key
 * to another URL.
 */
export function describeHttpFailure({status, transportError, headers}: HttpExchange, body: string): string | null {
	if (status === null || status < 300) return transportError?.message ?? null;
	if (status < 400) return `HTTP ${status}: redirects to ${headers.location}; use that address instead`;
	const reason = extractErrorMessage(parseJson(body) ?? /<title>([^<]*)/i.exec(body)?.[1] ?? body);
	return `HTTP ${status}${reason ? `: ${reason}` : ''}`;
}

/** Names of the flags that supplied the URL and API key, for error messages. */
const serverFlags = {url: '--url', key: '--api-key', isFirstServer: true};

/** Creates an HTTP client for one origin, with its credentials. */
export function createHttpClient(
	address: ServerAddress,
	customHeaders: Record<string, string>,
	clientOptions: HttpClientOptions,
) {
	const {clock} = clientOptions;
	const proxy = selectProxy(address.origin, clientOptions.proxies);
	const connections = createConnectionPool(address.origin, proxy, clientOptions.tlsOptions);
	const commonHeaders = {
		'user-agent': 'turnscope',
		...(address.credentials && {authorization: `Basic ${Buffer.from(address.credentials).toString('base64')}`}),
		...customHeaders,
	};
	const postHeaders = {'content-type': 'application/json', ...commonHeaders};

	function sendRequest(path: string, body: HttpRequest['body'], options: HttpRequestOptions, reader: ResponseReader) {
		const headers = {...(body === undefined ? commonHeaders : postHeaders), ...options.headers};
		const {signal = clientOptions.signal, timeout_s = 10} = options;
		const query = path.includes('?') ? address.query.replace('?', '&') : address.query;
		const request = {...options, origin: address.origin, path: path + query, body, headers, signal, clock, timeout_s};
		return startExchange(connections, request, reader);
	}

	async function fetchFullResponse(
		path: string,
		body: HttpRequest['body'],
		options: HttpRequestOptions,
		maxBytes: number,
	): Promise<HttpResponse> {
		const reader = createArrayCountingReader(createBodyCollector(maxBytes), options.countedArrayKey);
		const finishedExchange = await sendRequest(path, body, options, reader).done;
		const responseText = reader.text();
		const failure = describeHttpFailure(finishedExchange, responseText);
		const text = failure === null ? responseText : '';
		const json = /^\s*[[{]/.test(text) ? parseJson(text) : undefined;
		return {...finishedExchange, ok: failure === null, text, json, error: failure && clientOptions.redactText(failure)};
	}

	return {
		address,
		flags: serverFlags,
		proxy: proxy?.origin ?? null,
		redactText: clientOptions.redactText,
		signal: clientOptions.signal,
		clock,
		send: sendRequest,
		get: (path: string, options: HttpRequestOptions = {}) =>
			fetchFullResponse(path, undefined, options, limits.metricsBytes),
		post: (path: string, body: unknown, options: HttpRequestOptions = {}) =>
			fetchFullResponse(path, JSON.stringify(body), options, limits.responseBytes),
		close: connections.close,
	};
}
export type HttpClient = ReturnType<typeof createHttpClient> & {
	/** Set when the paths were adapted to one engine and model: the client for the URL as the user gave it. */
	originalClient?: HttpClient;
};

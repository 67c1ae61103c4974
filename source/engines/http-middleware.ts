import type {ResponseReader} from '../api/http/exchange.ts';
import type {HttpClient, HttpResponse} from '../api/http/http.ts';

function createSkippedResponse(http: HttpClient): HttpResponse {
	const exchange = {
		sent_s: http.clock.now(),
		ended_s: http.clock.now(),
		status: null,
		headers: {},
		transportError: null,
		reconnected: false,
	};
	return {...exchange, ok: false, text: '', json: undefined, error: 'the model is not loaded'};
}

/**
 * For a server that loads a model when certain paths are requested: requests those paths only while the model is
 * already loaded.
 */
export function skipIfUnloaded(
	http: HttpClient,
	willLoadModel: (path: string) => boolean,
	isLoaded: () => Promise<boolean>,
): HttpClient {
	return {
		...http,
		get: async (path, options) =>
			willLoadModel(path) && !(await isLoaded()) ? createSkippedResponse(http) : http.get(path, options),
	};
}

/**
 * For a proxy that counts metrics scrapes against its concurrency limit. A request rejected with HTTP 429 while a
 * turnscope scrape may have held its slot is retried after that scrape, with new timestamps.
 */
export function retryOn429(http: HttpClient): HttpClient {
	const pendingScrapes = new Set<Promise<HttpResponse>>();
	let lastScrape_s = Number.NEGATIVE_INFINITY;

	const getWithTracking: HttpClient['get'] = async (path, options) => {
		const scrape = http.get(path, options);
		pendingScrapes.add(scrape);
		const response = await scrape;
		pendingScrapes.delete(scrape);
		if (response.status !== 429) lastScrape_s = http.clock.now();
		return response;
	};

	const sendWithRetry: HttpClient['send'] = (path, body, options, reader) => {
		const started_s = http.clock.now();
		let shouldRetry = false;
		const filteringReader: ResponseReader = {
			start(status, headers) {
				shouldRetry = status === 429 && (pendingScrapes.size > 0 || lastScrape_s >= started_s);
				if (!shouldRetry) reader.start(status, headers);
			},
			read(bytes, at_s) {
				if (!shouldRetry) reader.read(bytes, at_s);
			},
			getLastProgress_s: () => reader.getLastProgress_s(),
		};
		let activeRequest = http.send(path, body, options, filteringReader);
		const done = activeRequest.done.then(async exchange => {
			if (!shouldRetry) return exchange;
			await Promise.all(pendingScrapes);
			activeRequest = sendWithRetry(path, body, options, reader);
			return activeRequest.done;
		});
		return {done, stop: error => activeRequest.stop(error)};
	};

	return {...http, get: getWithTracking, send: sendWithRetry};
}

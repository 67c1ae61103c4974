import type {HttpClient, HttpResponse} from '../api/http/http.ts';
import {UserError} from '../base/errors.ts';

/** The server is unreachable or not ready. A later retry may succeed. */
export class ServerUnavailableError extends UserError {
	constructor(problem: string, remediation?: string) {
		super(problem, 'server', remediation);
	}
}

/** Throws for a status that every later request would also get: a redirect or a rejected API key. */
export function throwIfFatalStatus(http: HttpClient, {status, error}: Pick<HttpResponse, 'status' | 'error'>): void {
	const {displayUrl} = http.address;
	if (status === 401 || status === 403) {
		const {key, isFirstServer} = http.flags;
		throw new UserError(
			`${displayUrl} rejects the request (${error}).`,
			'server',
			`Give a valid key with ${key}${isFirstServer ? ' or TURNSCOPE_API_KEY' : ''}.`,
		);
	}
	if (status !== null && status >= 300 && status < 400) {
		throw new UserError(`${displayUrl} responds with ${error}.`, 'server');
	}
}

/** Throws for a fatal status or if the server did not respond. */
export function throwIfUnreachable(http: HttpClient, response: HttpResponse): void {
	throwIfFatalStatus(http, response);
	if (response.status !== null) return;
	const {url, isFirstServer} = http.flags;
	const proxyDescription = http.proxy ? ` through the proxy ${http.proxy}` : '';
	const defaultRemediation = `Is the server running there? Check ${url}${isFirstServer ? ', or try: turnscope demo' : '.'}`;
	const remediation = response.transportError?.hasRemediation ? undefined : defaultRemediation;
	throw new ServerUnavailableError(
		`Cannot reach ${http.address.displayUrl}${proxyDescription}: ${response.error}.`,
		remediation,
	);
}

import {unescape as percentDecoded} from 'node:querystring';
import {isLoopback, type ServerAddress} from '../../api/http/address.ts';

export type ProxyRejection = {status: number; message: string};

export const forwardProxyRejection: ProxyRejection = {
	status: 400,
	message: "turnscope tap forwards only to its --url. Give its address as the client's base URL, not as an HTTP proxy.",
};

const pathTraversalRejection: ProxyRejection = {
	status: 400,
	message: 'turnscope tap forwards only to paths under its --url, so it takes no ".." in a path.',
};

const foreignHostRejection: ProxyRejection = {
	status: 403,
	message:
		'On loopback, turnscope tap accepts only the hosts localhost, 127.0.0.1 and [::1]. For other names, use --listen.',
};

export const stripQuery = (target: string): string => target.replace(/\?.*/s, '');

/** Prevents DNS rebinding: a web page could resolve its own host name to 127.0.0.1 and then read the responses. */
export function validateHostHeader(host = 'localhost'): ProxyRejection | null {
	const url = URL.parse(`http://${host}`);
	const isAnyAddress = url?.hostname === '0.0.0.0' || url?.hostname === '[::]';
	return url && isLoopback(url.origin) && !isAnyAddress ? null : foreignHostRejection;
}

export function validateRequestTarget(target: string, server: ServerAddress): ProxyRejection | null {
	if (!target.startsWith('/')) return forwardProxyRejection;
	// Servers differ in their segment delimiters, and in whether they decode a path before resolving it.
	const hasParentSegment = /[/\\]\.\.($|[/\\;#])/.test(percentDecoded(stripQuery(target)));
	return hasParentSegment && server.root !== '' ? pathTraversalRejection : null;
}

/**
 * Maps the tap's `/v1` to the server's API path and `/` to the server's root. The query string of the server's address
 * is not appended, because it may contain a key.
 */
export const toUpstreamPath = (target: string, server: ServerAddress): string =>
	/^\/v1($|[/?])/.test(target) ? server.api + target.slice('/v1'.length) : server.root + target;

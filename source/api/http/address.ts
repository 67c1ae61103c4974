import {UserError} from '../../base/errors.ts';
import {hasRedactedSegment, redactPath} from './path-secrets.ts';

export type ServerAddress = {
	origin: string;
	/** Path prefix before `/v1`, under which `/metrics` and `/tokenize` are served. */
	root: string;
	/** Path prefix before `/chat/completions`. */
	api: string;
	/** The path as the user entered it. */
	path: string;
	query: string;
	/** `user:password` from the URL. */
	credentials: string | null;
	/** The URL without credentials or query; safe to display and save. */
	displayUrl: string;
};

function tryDecodeUriComponent(text: string): string {
	try {
		return decodeURIComponent(text);
	} catch {
		return text;
	}
}

/** Parses a URL with or without scheme, `/v1`, endpoint path, trailing slash or path prefix. */
export function parseAddress(text: string, source: string): ServerAddress {
	const input = text.trim().replace(/^:?(\d+)(?=$|\/)/, 'localhost:$1');
	const url = URL.parse(/^[a-z][\w+.-]*:\/\//i.test(input) ? input : `http://${input}`);
	// The error omits `text`, which may contain a password. An @ after the host means that an unescaped slash truncated a
	// password.
	const isPasswordTruncated = /^[^/]*:.*[/\\?#].*@/s.test(input.replace(/^\w+:\/\//, ''));
	if (!url || !/^https?:$/.test(url.protocol) || isPasswordTruncated) {
		const escapingHint = input.includes('@') ? ' In a password, write / as %2F, ? as %3F and # as %23.' : '';
		throw new UserError(
			`${source} is not an HTTP address. Write it like localhost:8000 or https://host/v1.${escapingHint}`,
		);
	}
	const path = url.pathname.replace(/\/{2,}/g, '/').replace(/\/$/, '');
	if (hasRedactedSegment(path)) {
		throw new UserError(`${source} contains a redacted path segment. Replace [hidden-…] with the original value.`);
	}
	const basePath = path
		.replace(/\/(chat\/completions|completions)$/, '')
		.replace(/(?<=\/v1|^)\/(models|responses|messages)$/, '');
	const isApi = /\/v\d+[a-z]*(\/openai)?$/.test(basePath) || path.endsWith('/chat/completions');
	const root = basePath.replace(/\/v1$/, '');
	return {
		origin: url.origin,
		root,
		api: isApi ? basePath : `${basePath}/v1`,
		path: path || '/',
		query: url.search,
		credentials:
			url.username || url.password
				? `${tryDecodeUriComponent(url.username)}:${tryDecodeUriComponent(url.password)}`
				: null,
		displayUrl: url.origin + redactPath(root),
	};
}

export const isSameServer = (a: ServerAddress, b: ServerAddress): boolean => a.origin === b.origin && a.root === b.root;

export const isLoopback = (origin: string): boolean =>
	/^(localhost|.+\.localhost|127(\.\d+){3}|0\.0\.0\.0|\[::1?\])$/.test(new URL(origin).hostname);

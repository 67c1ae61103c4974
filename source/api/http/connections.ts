import type {LookupFunction} from 'node:net';
import {createSecureContext, rootCertificates} from 'node:tls';
import {Client, type Dispatcher, ProxyAgent} from 'undici';
import {limits} from '../../base/limits.ts';
import type {ServerAddress} from './address.ts';

export type TlsOptions = {caCertificate?: string | undefined; insecure?: boolean | undefined};

/** One socket. `hasBeenUsed` means that it has carried a response, so the server may have closed it since. */
export type Connection = {dispatcher: Dispatcher; hasBeenUsed: boolean};

/** Many hosts files map `localhost` to only one of 127.0.0.1 and ::1, and a server may listen on the other. */
const resolveBothLoopbacks: LookupFunction = (_name, _options, callback) =>
	process.nextTick(callback, null, [
		{address: '127.0.0.1', family: 4},
		{address: '::1', family: 6},
	]);

/**
 * By default Node allows 250 ms to connect to each address but the last, which a loaded host or a distant server can
 * exceed.
 */
const autoSelectFamilyOptions = {autoSelectFamily: true, autoSelectFamilyAttemptTimeout: 2000};

/**
 * Creates an unbounded pool with one connection per concurrent request. undici's Pool cannot report whether a socket
 * was reused or open a new one on demand, and the stale-socket retry needs both.
 */
export function createConnectionPool(
	origin: string,
	proxy: ServerAddress | null,
	{caCertificate, insecure}: TlsOptions,
) {
	const tls = {
		timeout: 0,
		...(insecure && {rejectUnauthorized: false}),
		...(caCertificate && {secureContext: createSecureContext({ca: [...rootCertificates, caCertificate]})}),
	};
	// Each exchange has its own timeout; undici's defaults would abort a prefill after five minutes.
	const options = {headersTimeout: 0, bodyTimeout: 0, allowH2: false, maxHeaderSize: limits.responseHeaderBytes};
	const lookup = /(^|\.)localhost$/.test(new URL(origin).hostname) ? {lookup: resolveBothLoopbacks} : {};
	const idleConnections: Connection[] = [];

	function openConnection(): Connection {
		const dispatcher: Dispatcher = proxy
			? new ProxyAgent({
					...options,
					uri: proxy.origin,
					proxyTunnel: false,
					connections: 1,
					requestTls: tls,
					proxyTls: tls,
					...(proxy.credentials && {token: `Basic ${Buffer.from(proxy.credentials).toString('base64')}`}),
				})
			: new Client(origin, {...options, connect: {...tls, ...lookup, ...autoSelectFamilyOptions}});
		const connection = {dispatcher, hasBeenUsed: false};
		dispatcher.on('connect', () => {
			connection.hasBeenUsed = false;
		});
		return connection;
	}

	const discardConnection = ({dispatcher}: Connection) => dispatcher.destroy(null, () => {});

	return {
		open: openConnection,
		discard: discardConnection,
		acquire: () => idleConnections.pop() ?? openConnection(),
		release(connection: Connection) {
			connection.hasBeenUsed = true;
			idleConnections.push(connection);
		},
		close() {
			for (const connection of idleConnections.splice(0)) discardConnection(connection);
		},
	};
}
export type ConnectionPool = ReturnType<typeof createConnectionPool>;

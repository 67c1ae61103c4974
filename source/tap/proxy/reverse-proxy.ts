import {once} from 'node:events';
import {createServer, type IncomingMessage, type Server, type ServerResponse} from 'node:http';
import type {AddressInfo, Socket} from 'node:net';
import type {ServerAddress} from '../../api/http/address.ts';
import {createConnectionPool, type TlsOptions} from '../../api/http/connections.ts';
import {type ProxySettings, selectProxy} from '../../api/http/proxy.ts';
import {findProtocolByPath} from '../../api/protocols/all-protocols.ts';
import type {Clock} from '../../base/clock.ts';
import {getErrorCode, UserError} from '../../base/errors.ts';
import {limits} from '../../base/limits.ts';
import type {CaptureHandler} from './capture-event.ts';
import {createCapturerFactory} from './capturer.ts';
import {createSecretMasker} from './error-redaction.ts';
import {ProxyRequestHandler, type Upgrade, type Upstream} from './forward.ts';
import {type CaptureLimits, captureLimits, maxRequestHeaderBytes, readAheadBytes} from './limits.ts';
import {rejectRequest} from './reject.ts';
import {forwardProxyRejection, validateHostHeader, validateRequestTarget} from './route.ts';
import {createSocketResponse, ProxyIncomingMessage} from './upgrade.ts';
import {UpstreamConnections} from './upstream-connections.ts';
import {createMessageCounter} from './websocket-frames.ts';

/** Plain data, so that it can be sent to a worker thread. */
export type ReverseProxyOptions = {
	server: ServerAddress;
	/** Port 0 selects a free port. An IPv6 address has no brackets. */
	listen: {host: string; port: number};
	trust: TlsOptions;
	proxies: ProxySettings;
	limits?: Partial<CaptureLimits>;
};

export type ReverseProxy = {
	/** Base URL for an agent on this machine, without `/v1`. */
	url: string;
	/** Whether only this machine can reach it. */
	isLoopback: boolean;
	/** Stops listening, and hangs up on the requests that are still going. Resolves to the total of generation requests. */
	close(): Promise<number>;
};

const httpServerOptions = {
	IncomingMessage: ProxyIncomingMessage,
	maxHeaderSize: maxRequestHeaderBytes,
	requireHostHeader: false,
	highWaterMark: readAheadBytes,
	// The tap imposes no timeouts. TCP keep-alive probes detect dead clients.
	requestTimeout: 0,
	headersTimeout: 0,
	keepAliveTimeout: 0,
	keepAlive: true,
	keepAliveInitialDelay: 60_000,
};

const listenErrorMessages: Record<string, string> = {
	EADDRINUSE: 'the port is in use. Choose another, or a free one with --port 0',
	EACCES: 'this user may not open that port. Choose one above 1023',
	EADDRNOTAVAIL: 'this machine has no such address. Give --listen one that it has, or 0.0.0.0 for all',
	ENOTFOUND: 'there is no such host. Give --listen an address of this machine, or 0.0.0.0 for all',
};

async function bindListener(listener: Server, {host, port}: ReverseProxyOptions['listen']): Promise<AddressInfo> {
	try {
		await once(listener.listen({host, port, backlog: limits.agents}), 'listening');
		return listener.address() as AddressInfo;
	} catch (error) {
		const code = getErrorCode(error) ?? '';
		const cause = listenErrorMessages[code] ?? `${code}. Choose another address with --listen or --port`;
		throw new UserError(`Can't listen on port ${port} of ${host}: ${cause}.`);
	}
}

function formatListenUrl({address, port}: AddressInfo): string {
	if (address === '0.0.0.0' || address === '::') return `http://127.0.0.1:${port}`;
	return `http://${address.includes(':') ? `[${address}]` : address}:${port}`;
}

const isGenerationRequest = ({method, url = ''}: IncomingMessage) =>
	method === 'POST' && findProtocolByPath(url) !== undefined;

const isGenerationWebSocket = ({headers, url = ''}: IncomingMessage) =>
	headers.upgrade?.toLowerCase() === 'websocket' && findProtocolByPath(url) !== undefined;

/**
 * Forwards every request to one server from the current thread, and passes a capture of each generation request to
 * `onCapture`.
 */
export async function startReverseProxy(
	options: ReverseProxyOptions & {clock: Clock},
	onCapture: CaptureHandler,
): Promise<ReverseProxy> {
	const {server, clock} = options;
	const proxy = selectProxy(server.origin, options.proxies);
	const connections = new UpstreamConnections(createConnectionPool(server.origin, proxy, options.trust), clock);
	const upstream: Upstream = {server, connections, isProxied: proxy !== null, maskSecrets: createSecretMasker(server)};
	const copiers = createCapturerFactory(clock, {...captureLimits, ...options.limits}, onCapture);
	const sockets = new Set<Socket>();

	const listener = createServer(httpServerOptions);
	listener.maxHeadersCount = 0;
	const boundAddress = await bindListener(listener, options.listen);
	const isLoopback = /^((::ffff:)?127\.|::1$)/.test(boundAddress.address);

	function handleRequest(request: IncomingMessage, response: ServerResponse, upgrade?: Upgrade): void {
		const rejection =
			validateRequestTarget(request.url ?? '', server) ?? (isLoopback && validateHostHeader(request.headers.host));
		if (rejection) rejectRequest(request, response, rejection);
		else
			new ProxyRequestHandler(
				upstream,
				request,
				response,
				isGenerationRequest(request) ? copiers.createCopier(request) : null,
				upgrade,
			).sendUpstream();
	}

	listener.on('request', handleRequest);
	listener.on('checkExpectation', handleRequest);
	listener.on('upgrade', (request, socket, firstBytes) => {
		socket.unshift(firstBytes);
		const onClientData = isGenerationWebSocket(request) ? createMessageCounter(copiers.countWebSocketRequest) : null;
		handleRequest(request, createSocketResponse(request), {protocol: request.headers.upgrade, onClientData});
	});
	listener.on('connect', request => rejectRequest(request, createSocketResponse(request), forwardProxyRejection));
	listener.on('connection', socket => {
		sockets.add(socket);
		socket.once('close', () => {
			sockets.delete(socket);
			connections.closeIdle(socket);
		});
	});
	// Ignores a failed accept, for example when file descriptors are exhausted; the next one may succeed.
	listener.on('error', () => {});

	async function closeProxy(): Promise<number> {
		listener.close();
		await Promise.all([...sockets].map(socket => new Promise(resolve => socket.destroy().once('close', resolve))));
		// The last capture events are emitted in this iteration of the event loop.
		await new Promise(setImmediate);
		return copiers.getRequestCount();
	}

	return {url: formatListenUrl(boundAddress), isLoopback, close: closeProxy};
}

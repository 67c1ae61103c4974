import {MessageChannel, type MessagePort} from 'node:worker_threads';
import {isLoopback, type ServerAddress} from '../api/http/address.ts';
import {systemClock} from '../base/clock.ts';
import {UserError} from '../base/errors.ts';
import type {TargetOptions} from '../server/target.ts';
import type {ReverseProxy, ReverseProxyOptions} from '../tap/proxy/reverse-proxy.ts';
import {startReverseProxyThread} from '../tap/proxy/thread.ts';
import {type Flags, parseNumberFlag} from './flags.ts';
import type {Host} from './host.ts';

type ListenEndpoint = ReverseProxyOptions['listen'];
export type ListeningTap = ReverseProxy & {server: ServerAddress; capturePort: MessagePort};

const loopbackHost = '127.0.0.1';
const maxPort = 65_535;

/** A fixed default port keeps an agent's saved configuration valid across taps. */
const defaultPort = 8484;

/** Returns the candidate endpoints to bind, in order of preference. */
export function getListenEndpoints(flags: Flags, isSingleCommand: boolean): ListenEndpoint[] {
	const port = parseNumberFlag(flags, 'port', {max: maxPort, isInteger: true});
	if (flags.listen === undefined) {
		const ports = port !== undefined ? [port] : isSingleCommand ? [0] : [defaultPort, 0];
		return ports.map(candidatePort => ({host: loopbackHost, port: candidatePort}));
	}
	if (port !== undefined) throw new UserError('Give --listen or --port, not both: --listen holds the port too.');
	const [, ipv6Host, hostname, portText] =
		/^(?:http:\/\/)?(?:\[(.+)\]|([\w.-]+)):(\d+)\/?$/.exec(flags.listen.trim()) ?? [];
	const host = ipv6Host ?? hostname;
	if (!host || Number(portText) > maxPort)
		throw new UserError('--listen takes HOST:PORT, such as 0.0.0.0:8001. For a port on loopback, use --port.');
	return [{host, port: Number(portText)}];
}

/** An injected `clock` cannot be transferred to a worker thread, so with one the proxy runs in the current thread. */
async function startProxy(options: ReverseProxyOptions, {clock}: Host, onError: (error: unknown) => void) {
	if (!clock) return startReverseProxyThread(options, onError);
	const {startCapturingProxy} = await import('../tap/proxy/worker.ts');
	const {port1: capturePort, port2} = new MessageChannel();
	return {...(await startCapturingProxy(options, port2, clock)), capturePort};
}

async function findServer({clock = systemClock}: Host): Promise<ServerAddress> {
	const {discoverLocalServer} = await import('../server/discover.ts');
	return discoverLocalServer({clock, signal: new AbortController().signal});
}

const getPort = ({origin}: ServerAddress) => Number(new URL(origin).port || (origin.startsWith('https:') ? 443 : 80));

/** Starts the reverse proxy on the first of `endpoints` that can be bound. */
export async function startListening(
	endpoints: ListenEndpoint[],
	target: TargetOptions,
	host: Host,
	onError: (error: unknown) => void,
): Promise<ListeningTap> {
	const server = target.server ?? (await findServer(host));
	const {tlsOptions, proxies} = target;
	const isServerEndpoint = ({port}: ListenEndpoint) => isLoopback(server.origin) && port === getPort(server);
	let lastError: unknown = new UserError(
		`The tap would forward to itself: port ${getPort(server)} is that of --url. Choose another port.`,
	);
	for (const endpoint of endpoints.filter(candidate => !isServerEndpoint(candidate))) {
		try {
			return {...(await startProxy({server, listen: endpoint, trust: tlsOptions, proxies}, host, onError)), server};
		} catch (error) {
			lastError = error;
		}
	}
	throw lastError;
}

import {parseAddress, type ServerAddress} from '../api/http/address.ts';
import type {TlsOptions} from '../api/http/connections.ts';
import {createHttpClient, type HttpClient, type HttpClientOptions} from '../api/http/http.ts';
import {type ProxySettings, selectProxy} from '../api/http/proxy.ts';
import {createRedactorFromSources} from './credentials.ts';
import {discoverLocalServer} from './discover.ts';
import type {JsonFields} from './optional-fields.ts';

export type TargetOptions = {
	/** Null triggers discovery on the default ports of localhost. */
	server: ServerAddress | null;
	/** One metrics address per replica. */
	metrics: ServerAddress[];
	gpus: ServerAddress | null;
	/** The second instance of a KV transfer. */
	destination: ServerAddress | null;
	model: string | undefined;
	/** `sameHost` is the key for a second instance on the server's host that has no API key of its own. */
	keys: Partial<Record<'server' | 'sameHost' | 'destination' | 'tinker', string | undefined>>;
	headers: Record<string, string>;
	/** The headers for a second instance on the server's host. Defaults to `headers`. */
	sameHostHeaders?: Record<string, string>;
	extraBody: JsonFields;
	tlsOptions: TlsOptions;
	proxies: ProxySettings;
};

/**
 * Metrics endpoints other than the server's address. Only endpoints with the server's origin receive its credentials.
 */
export type MetricsAddresses = {
	explicitClients: HttpClient[];
	/** Returns the client for a worker that a router lists. */
	getWorkerClient(worker: ServerAddress): HttpClient;
};

/** The HTTP clients of a run, each with only the credentials intended for its address. */
export type Target = {
	server: HttpClient;
	metrics: MetricsAddresses;
	gpus: HttpClient | null;
	destination: HttpClient | null;
	/** The Tinker API takes the API key in a separate header. */
	tinkerKey: string | undefined;
	/** Opens a client without credentials for another origin that a step needs. */
	openClient(url: string): HttpClient;
	close(): void;
};

const buildBearerHeader = (key: string | undefined): Record<string, string> =>
	key ? {authorization: `Bearer ${key}`} : {};

export async function openTarget(
	options: TargetOptions,
	runContext: Pick<HttpClientOptions, 'clock' | 'signal'>,
): Promise<Target> {
	const {metrics, gpus, destination, model, keys, headers, extraBody, tlsOptions, proxies} = options;
	const address = options.server ?? (await discoverLocalServer(runContext));
	const addresses = [address, ...metrics, gpus, destination].filter(candidate => candidate !== null);
	const redactor = createRedactorFromSources({
		keys: Object.values(keys),
		headers,
		addresses: [...addresses, ...addresses.flatMap(({origin}) => selectProxy(origin, proxies) ?? [])],
		extraBody,
		model,
	});
	const clientOptions: HttpClientOptions = {
		clock: runContext.clock,
		signal: runContext.signal,
		proxies,
		tlsOptions,
		redactText: redactor,
	};

	const openClients: HttpClient[] = [];
	function openClient(clientAddress: ServerAddress, credentials: Record<string, string>): HttpClient {
		const http = createHttpClient(clientAddress, credentials, clientOptions);
		openClients.push(http);
		return http;
	}

	const credentials = {...buildBearerHeader(keys.server), ...headers};
	const openRelatedClient = (clientAddress: ServerAddress) =>
		clientAddress.origin === address.origin
			? openClient({...clientAddress, credentials: clientAddress.credentials ?? address.credentials}, credentials)
			: openClient(clientAddress, {});
	const workerClients = new Map<string, HttpClient>();
	function getWorkerClient(worker: ServerAddress): HttpClient {
		const http = workerClients.get(worker.displayUrl) ?? openRelatedClient(worker);
		workerClients.set(worker.displayUrl, http);
		return http;
	}

	const onSameHost = destination && new URL(destination.origin).hostname === new URL(address.origin).hostname;
	return {
		server: openClient(address, credentials),
		metrics: {explicitClients: metrics.map(openRelatedClient), getWorkerClient},
		gpus: gpus && openRelatedClient(gpus),
		destination:
			destination &&
			openClient(destination, {
				...(onSameHost && {...buildBearerHeader(keys.sameHost), ...(options.sameHostHeaders ?? headers)}),
				...buildBearerHeader(keys.destination),
			}),
		tinkerKey: keys.tinker,
		openClient: url => openClient(parseAddress(url, 'The address'), {}),
		close() {
			for (const http of openClients) http.close();
		},
	};
}

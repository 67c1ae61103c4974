import {isLoopback, parseAddress, type ServerAddress} from '../../api/http/address.ts';
import type {HttpClient} from '../../api/http/http.ts';
import {redactPath} from '../../api/http/path-secrets.ts';
import type {RouterWorker} from '../../engines/engine.ts';
import type {MetricsAddresses} from '../target.ts';

/** A replica's address and whether turnscope may connect to it. */
export type ReplicaEndpoint = {
	/** Normalized address, equal for two spellings of the same address. */
	key: string;
	/** The URL without credentials, safe to display. */
	url: string;
	/** Client for the replica's API; null if it must not be contacted. */
	http: HttpClient | null;
	/** Client for --metrics-url, if that URL has its own path. */
	metricsClient: HttpClient | null;
	isExplicit: boolean;
	/** The name under which the replica serves the model. */
	model: string;
	/** As reported by the router. */
	isDown: boolean;
};

function getAddressKey({origin, root, query}: ServerAddress): string {
	const {hostname, port} = new URL(origin);
	const host = /^(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\])$/.test(hostname) ? 'localhost' : hostname;
	return `${host}:${port}${root}${query}`;
}

function createExplicitMember(client: HttpClient, model: string): ReplicaEndpoint {
	const {origin, path, api} = client.address;
	const root = client.address.root.replace(/(\/prometheus)?\/metrics$/, '');
	const address = {...client.address, root, api: `${root}/v1`, displayUrl: origin + redactPath(root)};
	return {
		key: getAddressKey(address),
		url: address.displayUrl,
		http: {...client, address},
		metricsClient: path === '/' || path === api ? null : client,
		isExplicit: true,
		model,
		isDown: false,
	};
}

/**
 * A router's worker list is not trusted to direct requests to other hosts, so only workers on the router's own host are
 * contacted.
 */
function createListedMember(
	{url, model, isDown}: RouterWorker,
	router: HttpClient,
	addresses: MetricsAddresses,
): ReplicaEndpoint | null {
	const workerUrl = URL.parse(url);
	if (!workerUrl || !/^https?:$/.test(workerUrl.protocol)) return null;
	const {origin} = router.address;
	const routerHost = new URL(origin).hostname;
	// A loopback address in the list refers to the router's host, which may be remote.
	if (isLoopback(workerUrl.origin) && !isLoopback(origin)) workerUrl.hostname = routerHost;
	const address = parseAddress(workerUrl.origin + workerUrl.pathname, 'The address of a worker');
	const isAllowedHost = workerUrl.hostname === routerHost || isLoopback(workerUrl.origin);
	return {
		key: getAddressKey(address),
		url: address.displayUrl,
		http: isAllowedHost ? addresses.getWorkerClient(address) : null,
		metricsClient: null,
		isExplicit: false,
		model,
		isDown,
	};
}

const deduplicateMembers = (members: ReplicaEndpoint[]) => [
	...new Map(members.map(member => [member.key, member])).values(),
];

/**
 * Returns the replicas from --metrics-url plus the router's other workers. An explicit URL that the router does not
 * list may be an alias of any worker, such as a tunnel; in that case only the explicit replicas are used.
 */
export function resolveReplicaEndpoints(
	router: HttpClient,
	model: string,
	addresses: MetricsAddresses,
	workers: RouterWorker[],
) {
	const explicitMembers = deduplicateMembers(addresses.explicitClients.map(http => createExplicitMember(http, model)));
	const listedMembers = deduplicateMembers(
		workers.flatMap(worker => createListedMember(worker, router, addresses) ?? []),
	);
	const isListed = ({key}: ReplicaEndpoint) => listedMembers.some(member => member.key === key);
	const preferExplicitMember = (member: ReplicaEndpoint): ReplicaEndpoint => {
		const explicitMember = explicitMembers.find(({key}) => key === member.key);
		return explicitMember ? {...explicitMember, model: member.model, isDown: member.isDown} : member;
	};
	// The order of a router's worker list is not stable.
	const compareByAddress = (a: ReplicaEndpoint, b: ReplicaEndpoint) => (a.key < b.key ? -1 : 1);
	return {
		members: explicitMembers.every(isListed)
			? listedMembers.map(preferExplicitMember).sort(compareByAddress)
			: explicitMembers,
		listed: listedMembers.length,
	};
}

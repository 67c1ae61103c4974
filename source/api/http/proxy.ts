import {BlockList, isIP} from 'node:net';
import {isLoopback, parseAddress, type ServerAddress} from './address.ts';

/** The proxy per protocol and the exempt hosts, as in HTTP_PROXY, HTTPS_PROXY and NO_PROXY. */
export type ProxySettings = {http?: string | undefined; https?: string | undefined; exempt?: string | undefined};

function matchesNoProxyEntry(entry: string, {hostname, port, protocol}: URL): boolean {
	const host = hostname.replace(/^\[|\]$/g, '');
	const [network = '', prefixLength] = entry.split('/');
	if (prefixLength && isIP(network) === 4 && isIP(host) === 4 && Number(prefixLength) <= 32) {
		const subnet = new BlockList();
		subnet.addSubnet(network, Number(prefixLength));
		return subnet.check(host);
	}
	const name = entry.replace(/^\*?\./, '');
	const hostWithPort = `${hostname}:${port || (protocol === 'https:' ? 443 : 80)}`;
	return entry === '*' || [host, hostWithPort].some(candidate => candidate === name || candidate.endsWith(`.${name}`));
}

/** Returns the proxy for `origin`, or null. Loopback addresses are never proxied. */
export function selectProxy(origin: string, proxies: ProxySettings): ServerAddress | null {
	const url = new URL(origin);
	const protocol = url.protocol === 'https:' ? 'https' : 'http';
	const proxy = proxies[protocol];
	const exemptions = (proxies.exempt ?? '')
		.toLowerCase()
		.split(/[\s,]+/)
		.filter(Boolean);
	if (!proxy || isLoopback(origin) || exemptions.some(entry => matchesNoProxyEntry(entry, url))) return null;
	return parseAddress(proxy, `${protocol.toUpperCase()}_PROXY`);
}

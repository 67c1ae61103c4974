import {parseAddress, type ServerAddress} from '../api/http/address.ts';
import {createHttpClient, type HttpClientOptions} from '../api/http/http.ts';
import {createRedactor} from '../api/http/secrets.ts';
import {getByPath} from '../base/json.ts';
import {engines} from '../engines/all-engines.ts';
import {ServerUnavailableError} from './fatal-errors.ts';

const defaultPorts = [...new Set(engines.flatMap(engine => engine.ports))];

/**
 * Returns the first loopback port that serves a model list or, failing that, one that requires an API key. No key is
 * sent.
 */
export async function discoverLocalServer(
	{clock, signal}: Pick<HttpClientOptions, 'clock' | 'signal'>,
	ports = defaultPorts,
): Promise<ServerAddress> {
	const probes = await Promise.all(
		ports.map(async port => {
			const address = parseAddress(`localhost:${port}`, 'The port');
			const http = createHttpClient(
				address,
				{},
				{tlsOptions: {}, redactText: createRedactor([]), signal, clock, proxies: {}},
			);
			const response = await http.get('/v1/models', {timeout_s: 2});
			http.close();
			return {address, response};
		}),
	);
	const matchingProbe =
		probes.find(({response}) => Array.isArray(getByPath(response.json, 'data'))) ??
		probes.find(({response}) => response.status === 401 && String(response.headers['content-type']).includes('json'));
	if (matchingProbe) return matchingProbe.address;
	throw new ServerUnavailableError(
		`No server responds on this machine (ports ${ports.join(', ')}).`,
		'Give its address with --url, or see turnscope without one: turnscope demo',
	);
}

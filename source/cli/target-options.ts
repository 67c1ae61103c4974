import {readFileSync} from 'node:fs';
import {parseAddress, type ServerAddress} from '../api/http/address.ts';
import {UserError} from '../base/errors.ts';
import {limits} from '../base/limits.ts';
import {parseExtraBody} from '../server/extra-body.ts';
import type {TargetOptions} from '../server/target.ts';
import type {Flags} from './flags.ts';
import type {Host} from './host.ts';
import {parseOptionalAddress, resolveServerAndKey} from './server-selection.ts';

const invalidHeaderCharacter = /[^\t\x20-\x7e]/;

function parseHeaders(headerFlags: string[]): Record<string, string> {
	return Object.fromEntries(
		headerFlags.map(header => {
			const [, name, value] = /^\s*([\w!#$%&'*+.^`|~-]+)\s*[:=]\s*(.*?)\s*$/s.exec(header) ?? [];
			if (!name || value === undefined || invalidHeaderCharacter.test(value)) {
				throw new UserError("--header takes 'Name: value', on one line and in ASCII.");
			}
			if (/^(content-length|transfer-encoding|connection|keep-alive|upgrade|expect|accept-encoding)$/i.test(name)) {
				throw new UserError(`--header cannot set ${name}, which belongs to the connection. Leave it out.`);
			}
			return [name.toLowerCase(), value];
		}),
	);
}

function validateApiKey(rawKey: string | undefined): string | undefined {
	const key = rawKey?.trim() || undefined;
	if (key && invalidHeaderCharacter.test(key))
		throw new UserError('The API key holds a line break or a non-ASCII character. Copy it again.');
	return key;
}

function readCaCertificate(path: string): string {
	let text: string;
	try {
		text = readFileSync(path, 'utf8');
	} catch {
		throw new UserError(`Cannot read ${path}. Give --ca-file the path of a PEM certificate.`);
	}
	if (!text.includes('BEGIN CERTIFICATE')) throw new UserError(`${path} holds no PEM certificate. Give --ca-file one.`);
	return text;
}

function parseMetricsAddresses(urls: string[]): ServerAddress[] {
	if (urls.length > limits.replicas) {
		throw new UserError(`--metrics-url is given ${urls.length} times, and the limit is ${limits.replicas} replicas.`);
	}
	// A list of URLs would otherwise parse as one URL with an unusual path.
	if (urls.some(text => /[,\s]https?:\/\/|^[^/]*,/.test(text.trim().replace(/^\w+:\/\/([^/]*@)?/, '')))) {
		throw new UserError('--metrics-url takes one address. Repeat the flag for each replica.');
	}
	return urls.filter(Boolean).map(text => parseAddress(text, '--metrics-url'));
}

/** Builds the server addresses and connection options of a run from `flags` and environment variables. */
export function buildTargetOptions(flags: Flags, host: Host): TargetOptions {
	const {environment} = host;
	const {server, key, explicitKey} = resolveServerAndKey(flags, host);
	// A credential from the configuration file goes only to the servers that the file names.
	const serverOnlyFlags = flags.configuredFlags?.['dst-url'] ? {} : (flags.configuredFlags ?? {});
	const getEnvVariable = (name: string) => environment[name] || environment[name.toUpperCase()];
	const caFile = flags['ca-file'];
	return {
		server,
		metrics: parseMetricsAddresses(flags['metrics-url'] ?? []),
		gpus: parseOptionalAddress('--gpu-url', flags['gpu-url']),
		destination: parseOptionalAddress('--dst-url', flags['dst-url']),
		model: flags.model,
		keys: {
			server: validateApiKey(key),
			sameHost: serverOnlyFlags['api-key'] ? undefined : explicitKey,
			destination: validateApiKey(flags['dst-api-key']),
			tinker: key ?? (environment.TINKER_API_KEY?.trim() || undefined),
		},
		headers: parseHeaders(flags.header ?? []),
		sameHostHeaders: parseHeaders((flags.header ?? []).filter(header => !serverOnlyFlags.header?.includes(header))),
		extraBody: parseExtraBody(flags['extra-body']),
		tlsOptions: {caCertificate: caFile && readCaCertificate(caFile), insecure: flags.insecure},
		proxies: {
			http: getEnvVariable('http_proxy'),
			https: getEnvVariable('https_proxy'),
			exempt: getEnvVariable('no_proxy'),
		},
	};
}

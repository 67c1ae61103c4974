import {lookup} from 'node:dns/promises';
import {readdir, readFile, readlink} from 'node:fs/promises';
import {networkInterfaces} from 'node:os';
import type {Platform} from '../../base/platform.ts';
import {readToolOutput} from './subprocess.ts';

/** `unsure` means a local address whose listening process is not visible, or is a proxy with an unknown upstream. */
export type ServerLocation = {kind: 'here' | 'remote' | 'unsure'} | {kind: 'tunnel'; program: string};

/** Programs that forward a local port to a remote host. Editors forward the ports of a remote workspace. */
const tunnelProgramPattern =
	/^(ssh|sshd(-session)?|dbclient|dropbear|putty|plink|kubectl|oc|k9s|tsh|coder|cloudflared|session-manager.*|frp[cs]|chisel|(code|cursor)\b.*)$/i;
const proxyProgramPattern =
	/^(nginx|haproxy|caddy|envoy|traefik|apache2|httpd|socat|litellm|tailscaled|systemd.*|.*router)$/i;

const tcpListenState = '0A';

async function isLocalAddress(hostname: string): Promise<boolean> {
	const localAddresses = Object.values(networkInterfaces()).flatMap(
		entries => entries?.map(({address}) => address) ?? [],
	);
	const resolvedAddresses = await lookup(hostname.replace(/^\[|\]$/g, ''), {all: true});
	return resolvedAddresses.every(
		({address}) => /^(127\.|0\.0\.0\.0$|::1?$)/.test(address) || localAddresses.includes(address),
	);
}

/** Any /proc read can fail, because the process may have exited or belong to another user. */
const ignoreReadError = () => '';

/** Returns the listening sockets in the format of the /proc/PID/fd link targets. */
async function findListeningSockets(port: number): Promise<Set<string>> {
	const tables = await Promise.all(
		['tcp', 'tcp6'].map(name => readFile(`/proc/net/${name}`, 'utf8').catch(ignoreReadError)),
	);
	const hexPort = port.toString(16).toUpperCase().padStart(4, '0');
	const rows = tables.join('').match(new RegExp(`^ *\\d+: \\w+:${hexPort} \\S+ ${tcpListenState} .*`, 'gm')) ?? [];
	return new Set(rows.map(row => `socket:[${row.trim().split(/ +/)[9]}]`));
}

/**
 * Reads one file at a time, so that the measuring thread is never blocked. Null represents a listener whose process is
 * not visible.
 */
async function findLinuxListeners(port: number, signal: AbortSignal): Promise<Array<string | null>> {
	const sockets = await findListeningSockets(port);
	const programs: string[] = [];
	const descendingPids = (await readdir('/proc'))
		.filter(name => /^\d+$/.test(name))
		.sort((a, b) => Number(b) - Number(a));
	for (const pid of descendingPids) {
		for (const descriptor of await readdir(`/proc/${pid}/fd`).catch(() => [])) {
			if (sockets.size === 0 || signal.aborted) return programs;
			if (sockets.delete(await readlink(`/proc/${pid}/fd/${descriptor}`).catch(ignoreReadError))) {
				programs.push((await readFile(`/proc/${pid}/comm`, 'utf8')).trim());
			}
		}
	}
	return sockets.size === 0 ? programs : [...programs, null];
}

async function findLsofListeners(port: number, signal: AbortSignal): Promise<string[]> {
	const output = await readToolOutput('lsof', ['-nP', '+c0', `-iTCP:${port}`, '-sTCP:LISTEN', '-Fc'], signal);
	return output.match(/(?<=^c).+/gm) ?? [];
}

/** netstat localizes the state name, so a listener is identified by its empty remote address. */
async function findWindowsListeners(port: number, signal: AbortSignal): Promise<Array<string | null>> {
	const listenerPattern = new RegExp(`^ *TCP +\\S+:${port} +\\S+:0 .* (\\d+)$`, 'gm');
	const rows = [...(await readToolOutput('netstat', ['-ano'], signal)).matchAll(listenerPattern)];
	if (rows.length === 0) return [];
	const tasks = await readToolOutput('tasklist', ['/FO', 'CSV', '/NH'], signal);
	const programs = rows.map(([, pid]) => new RegExp(`^"([^"]+)\\.exe","${pid}"`, 'im').exec(tasks)?.[1] ?? null);
	// svchost listens on behalf of `netsh portproxy`, whose upstream is unknown.
	return programs.map(program => (program === 'svchost' ? null : program));
}

const listenerFinders: Partial<Record<Platform, typeof findLinuxListeners>> = {
	linux: findLinuxListeners,
	win32: findWindowsListeners,
};

/** Determines whether the server runs on the local host, without sending it a request. */
export async function locateServer(url: URL, platform: Platform, signal: AbortSignal): Promise<ServerLocation> {
	if (!(await isLocalAddress(url.hostname).catch(() => false))) return {kind: 'remote'};
	const port = Number(url.port || (url.protocol === 'https:' ? 443 : 80));
	const programs = await (listenerFinders[platform] ?? findLsofListeners)(port, signal).catch(() => []);
	const tunnel = programs.find(program => program !== null && tunnelProgramPattern.test(program));
	if (tunnel) return {kind: 'tunnel', program: tunnel};
	const isLocalServer =
		programs.length > 0 && programs.every(program => program !== null && !proxyProgramPattern.test(program));
	return {kind: isLocalServer ? 'here' : 'unsure'};
}

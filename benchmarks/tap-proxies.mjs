// Proxy launchers for parts/tap.mjs and tap-soak.mjs. Each proxy runs on loopback in its own directory, with downloads
// and telemetry disabled.

import {spawn, spawnSync} from 'node:child_process';
import {randomUUID} from 'node:crypto';
import {once} from 'node:events';
import {writeFileSync} from 'node:fs';
import {connect} from 'node:net';
import {join} from 'node:path';
import {createInterface} from 'node:readline';
import {setTimeout as sleep} from 'node:timers/promises';
import {findFreePort} from '../test/helpers/free-port.js';
import {installPeer} from './harness/install.mjs';
import {trackProcessTree} from './harness/process-tree.mjs';
import {toFlags} from './tools/common.mjs';

export const model = 'bench';
/** LiteLLM does not start without a master key. */
export const apiKey = `sk-${randomUUID()}`;
export const defaultBundle = join(import.meta.dirname, '../dist/turnscope.cjs');

const liteLlmVersion = '1.108.22';
const claudeTapVersion = '0.1.146';
const startupTimeout_ms = 180_000;

/**
 * No other variable is inherited, so the user's API keys, proxy settings and server addresses never reach the proxy.
 */
function spawnProxy([file, ...args], directory, environmentVariables = {}) {
	const env = {PATH: process.env.PATH, HOME: directory, LANG: 'C.UTF-8', DO_NOT_TRACK: '1', ...environmentVariables};
	const child = spawn(file, args, {cwd: directory, env, stdio: ['ignore', 'pipe', 'pipe']});
	const tree = trackProcessTree(child.pid);
	process.on('exit', tree.kill);
	let stderrTail = '';
	child.stdout.resume();
	child.stderr.on('data', text => {
		stderrTail = (stderrTail + text).slice(-2000);
	});
	const exited = once(child, 'exit');
	const failed = exited.then(([status]) => {
		throw new Error(`exit status ${status}: ${stderrTail.trim().split('\n').at(-1)}`);
	});
	// The rejection matters only while a caller awaits start-up.
	failed.catch(() => {});
	function kill() {
		process.off('exit', tree.kill);
		tree.kill();
	}
	return {child, exited, failed, sample: tree.sample, kill};
}

/** Waits until `port` accepts connections. A rejection of `failed` aborts the wait. */
export async function waitUntilListening(port, failed = new Promise(() => {})) {
	for (const deadline_ms = Date.now() + startupTimeout_ms; Date.now() < deadline_ms;) {
		const socket = connect(port, '127.0.0.1');
		const isOpen = await once(socket, 'connect').catch(() => false);
		socket.destroy();
		if (isOpen) return;
		await Promise.race([sleep(200), failed]);
	}
	throw new Error(`port ${port} is not listening after ${startupTimeout_ms / 1000} s`);
}

async function waitForProxy(proxyProcess, port) {
	await waitUntilListening(port, proxyProcess.failed);
	return {...proxyProcess, url: `http://127.0.0.1:${port}`};
}

export async function startTurnscopeTap(serverUrl, directory, bundle) {
	const proxyProcess = spawnProxy([process.execPath, bundle, 'tap', '--url', serverUrl, '--port', '0'], directory);
	const [url] = await Promise.race([
		once(createInterface({input: proxyProcess.child.stdout}), 'line'),
		proxyProcess.failed,
	]);
	return {...proxyProcess, url, version: ''};
}

export async function startFloorProxy(serverUrl, directory) {
	const port = await findFreePort();
	const program = join(import.meta.dirname, 'tools/floor-proxy.mjs');
	return waitForProxy(spawnProxy([process.execPath, program, serverUrl, `${port}`], directory), port);
}

/**
 * Configures nginx for streaming as its manual advises: no request or response buffering, and keep-alive connections.
 */
export async function startNginx(serverUrl, directory) {
	const program = process.env.NGINX ?? 'nginx';
	const version = /nginx\/(\S+)/.exec(spawnSync(program, ['-v'], {encoding: 'utf8'}).stderr ?? '')?.[1];
	if (!version) throw new Error('nginx not found: install it or set the environment variable NGINX to its path');
	const port = await findFreePort();
	const tempPathKinds = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'];
	// When started as root, nginx switches to a default group that does not exist on every system.
	const user = process.getuid() === 0 ? 'user root root;' : '';
	const settings = `${user} daemon off; master_process off; pid ${directory}/nginx.pid; error_log stderr; events {}
		http {
			access_log off; ${tempPathKinds.map(kind => `${kind}_temp_path ${directory}/${kind};`).join(' ')}
			client_max_body_size 0; client_body_buffer_size 1m;
			upstream model { server ${new URL(serverUrl).host}; keepalive 64; }
			server {
				listen 127.0.0.1:${port};
				location / {
					proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection "";
					proxy_buffering off; proxy_request_buffering off;
				}
			}
		}`;
	const path = join(directory, 'nginx.conf');
	writeFileSync(path, settings);
	return {...(await waitForProxy(spawnProxy([program, '-e', 'stderr', '-c', path], directory), port)), version};
}

export async function startLiteLlm(serverUrl, directory) {
	const program = installPeer('litellm', liteLlmVersion, '[proxy]');
	const port = await findFreePort();
	const route = {model: `openai/${model}`, api_base: `${serverUrl}/v1`, api_key: 'none'};
	const settings = {model_list: [{model_name: model, litellm_params: route}]};
	writeFileSync(join(directory, 'config.yaml'), JSON.stringify(settings));
	// By default LiteLLM listens on all interfaces and downloads price and header tables.
	const command = [program, ...toFlags({host: '127.0.0.1', port, config: 'config.yaml'})];
	const tables = ['MODEL_COST_MAP', 'ANTHROPIC_BETA_HEADERS', 'AUTOROUTER_PRESETS', 'BLOG_POSTS', 'POLICY_TEMPLATES'];
	const environmentVariables = Object.fromEntries(tables.map(name => [`LITELLM_LOCAL_${name}`, 'True']));
	environmentVariables.LITELLM_TELEMETRY_DISABLED = 'true';
	environmentVariables.LITELLM_MASTER_KEY = apiKey;
	return {...(await waitForProxy(spawnProxy(command, directory, environmentVariables), port)), version: liteLlmVersion};
}

export async function startClaudeTap(serverUrl, directory) {
	const program = installPeer('claude-tap', claudeTapVersion);
	const port = await findFreePort();
	// Without a client to launch, claude-tap listens on all interfaces unless `--tap-host` is set.
	const settings = toFlags({
		'tap-host': '127.0.0.1',
		'tap-port': port,
		'tap-target': serverUrl,
		'tap-proxy-mode': 'reverse',
		'tap-no-launch': true,
		'tap-no-live': true,
		'tap-no-open': true,
		'tap-no-update-check': true,
	});
	return {...(await waitForProxy(spawnProxy([program, ...settings], directory), port)), version: claudeTapVersion};
}

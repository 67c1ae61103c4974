import {spawn} from 'node:child_process';
import {once} from 'node:events';
import {setTimeout as delay} from 'node:timers/promises';
import {fileURLToPath} from 'node:url';
import {findFreePort} from '../helpers/free-port.js';

const startScriptPath = fileURLToPath(new URL('start.sh', import.meta.url));

/** Includes the time to install the engine on its first start. */
const startTimeout_ms = 25 * 60_000;
const stopTimeout_ms = 20_000;

/** SGLang lists its model before warm-up ends, and a router before it has discovered its workers. */
const readyPaths = {sglang: '/health', 'sglang-router': '/readiness', 'vllm-router': '/readiness'};

/** llama.cpp returns 503 while loading; a server that requires an API key returns 401 once it is ready. */
async function isReady(engine, url) {
	try {
		const response = await fetch(url + (readyPaths[engine] ?? '/v1/models'), {signal: AbortSignal.timeout(5000)});
		await response.arrayBuffer();
		return response.ok || response.status === 401;
	} catch {
		return false;
	}
}

/**
 * Starts an engine or router from start.sh on loopback and waits until it is ready. `model` is a model built by
 * make-model.sh. `paced` fixes the duration of each vLLM step. Returns `{url, port, pid, log, stop}`; pass `port` to
 * restart at the same address.
 */
export async function startEngine(engine, flags = [], {port, model = 'tiny', paced = false} = {}) {
	port ??= await findFreePort();
	const url = `http://127.0.0.1:${port}`;
	const child = spawn('bash', [startScriptPath, engine, String(port), ...flags], {
		env: {...process.env, TURNSCOPE_ENGINE_MODEL: model, TURNSCOPE_ENGINE_PACED: paced ? '1' : ''},
		stdio: ['ignore', 'pipe', 'pipe'],
	});
	const exited = once(child, 'exit');
	const isRunning = () => child.exitCode === null && child.signalCode === null;
	let logTail = '';
	for (const stream of [child.stdout, child.stderr]) {
		stream.setEncoding('utf8').on('data', text => {
			logTail = (logTail + text).slice(-20_000);
		});
	}

	const terminateProcess = () => child.kill();
	process.once('exit', terminateProcess);
	async function stop() {
		terminateProcess();
		const killTimer = setTimeout(() => child.kill('SIGKILL'), stopTimeout_ms);
		await exited;
		clearTimeout(killTimer);
		process.off('exit', terminateProcess);
	}

	for (const deadline = Date.now() + startTimeout_ms; isRunning() && Date.now() < deadline; await delay(200)) {
		if (await isReady(engine, url)) return {url, port, pid: child.pid, log: () => logTail, stop};
	}
	await stop();
	throw new Error(`${engine} did not start. Log tail:\n${logTail}`);
}

/** Starts `vllm-router` or `sglang-router` in front of these engines. */
export async function startRouter(router, policy, workers, flags = []) {
	const metricsPort = String(await findFreePort());
	const urls = workers.map(worker => worker.url);
	return startEngine(router, [
		'--policy',
		policy,
		'--prometheus-port',
		metricsPort,
		...flags,
		'--worker-urls',
		...urls,
	]);
}

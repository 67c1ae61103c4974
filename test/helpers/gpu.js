import {once} from 'node:events';
import {readFileSync, writeFileSync} from 'node:fs';
import {syncBuiltinESMExports} from 'node:module';
import {createServer} from 'node:net';
import {join} from 'node:path';
import timers from 'node:timers/promises';
import {onTestFinished, vi} from 'vitest';
import {watchGpus} from '../../source/server/gpu/gpu.ts';
import {createTempDirectory} from './cli.js';

const delay = timers.setTimeout;

/** Reads nvidia-smi output captured on a real H100. */
export const readGpuFixture = name => readFileSync(new URL(`../../fixtures/gpu/h100-${name}`, import.meta.url), 'utf8');

/** Shell code that prints `text`. */
export const buildPrintCommand = text => `printf '%s\\n' '${text.replaceAll("'", `'\\''`)}'`;

export const blockingCommand = '\nexec /bin/sleep 600';

/** Installs `scripts` as the only programs on PATH. Returns their directory. */
export function installTools(scripts) {
	const directory = createTempDirectory();
	for (const [name, script] of Object.entries({sleep: 'exec /bin/sleep 0.02', ...scripts})) {
		writeFileSync(join(directory, name), `#!/bin/sh\ncd '${directory}'\n${script}\n`, {mode: 0o755});
	}
	vi.stubEnv('PATH', directory);
	onTestFinished(() => vi.unstubAllEnvs());
	return directory;
}

/** Polls `predicate` in real time. Unlike `vi.waitFor`, it does not advance fake timers. */
export async function waitUntilRealTime(predicate) {
	for (const deadline = performance.now() + 60_000; !predicate(); await delay(10)) {
		if (performance.now() > deadline) throw new Error(`Timed out waiting for condition: ${predicate}`);
	}
}

/** GPUs are polled in real time. Divides the sampling interval and the retry delay by 100. */
export function scaleDownDelays() {
	const spy = vi
		.spyOn(timers, 'setTimeout')
		.mockImplementation((wait_ms, ...timerArguments) => delay(wait_ms / 100, ...timerArguments));
	syncBuiltinESMExports();
	onTestFinished(() => {
		spy.mockRestore();
		syncBuiltinESMExports();
	});
}

export async function startLocalServer() {
	const server = createServer().listen(0, '127.0.0.1');
	await once(server, 'listening');
	onTestFinished(() => server.close());
	return new URL(`http://127.0.0.1:${server.address().port}`);
}

/** Collects the callbacks of `watchGpus`. `serverUrl` defaults to a server in this process. */
export async function startGpuWatch({serverUrl, exporter, platform} = {}) {
	const observed = {readings: [], hardware: {}, sources: []};
	const {stop} = watchGpus({
		serverUrl: serverUrl ?? (await startLocalServer()),
		exporter,
		platform,
		onSample: gpus => observed.readings.push(gpus),
		onHardware(hardware) {
			Object.assign(observed.hardware, hardware);
			if (hardware.gpu_source) observed.sources.push(hardware.gpu_source);
		},
	});
	onTestFinished(stop);
	await waitUntilRealTime(() => observed.sources.length > 0);
	return {...observed, stop};
}

import {spawn} from 'node:child_process';
import {once} from 'node:events';
import {existsSync, readFileSync, writeFileSync} from 'node:fs';
import {cpus} from 'node:os';
import {join} from 'node:path';
import {fileURLToPath} from 'node:url';
import {build} from 'esbuild';
import {describe, expect, onTestFinished, test, vi} from 'vitest';
import {
	blockingCommand,
	buildPrintCommand,
	installTools,
	readGpuFixture,
	scaleDownDelays,
	startGpuWatch,
	startLocalServer,
	waitUntilRealTime,
} from '../helpers/gpu.js';

const printSampleCommand = buildPrintCommand(readGpuFixture('idle.csv'));
const workingTools = {'nvidia-smi': `echo $$ >>pids; ${printSampleCommand}${blockingCommand}`};
const isLinux = process.platform === 'linux';

function startNode(args) {
	const child = spawn(process.execPath, args, {stdio: ['pipe', 'pipe', 'inherit']});
	onTestFinished(() => child.kill('SIGKILL'));
	return child;
}

/** Returns the URL of a loopback port held by a process titled `name`. */
async function listenAs(name) {
	const code = `process.title = '${name}';
		const server = net.createServer().listen(0, '127.0.0.1', () => console.log('%s', server.address().port));`;
	const [port] = await once(startNode(['-e', code]).stdout, 'data');
	return new URL(`http://localhost:${Number(port)}`);
}

describe.runIf(isLinux)('whose GPU is shown', () => {
	test("this machine's, with its host facts, for a server that listens here", async () => {
		installTools(workingTools);
		const {hardware} = await startGpuWatch({serverUrl: await listenAs('llama-server')});
		expect(hardware).toMatchObject({gpu_source: 'this machine, by nvidia-smi', cpu_threads: cpus().length});
	});

	// The IPv6 address is reserved for documentation, and no request is sent to it.
	test.each([
		['remote server; set --gpu-url', () => new URL('http://[2001:db8::1]:8000')],
		['ssh tunnel; set --gpu-url', () => listenAs('ssh')],
		['kubectl tunnel; set --gpu-url', () => listenAs('kubectl')],
	])('none, and no host facts: %s', async (source, makeUrl) => {
		const directory = installTools(workingTools);
		const {hardware} = await startGpuWatch({serverUrl: await makeUrl()});
		expect(hardware).toEqual({gpu_source: source});
		expect(existsSync(join(directory, 'pids'))).toBe(false);
	});

	test("the exporter's, and nothing of this machine, through a tunnel", async () => {
		installTools(workingTools);
		const exporter = async () => 'DCGM_FI_DEV_GPU_UTIL{gpu="0",modelName="B200"} 1';
		const {hardware} = await startGpuWatch({serverUrl: await listenAs('ssh'), exporter});
		expect(hardware).toEqual({
			gpu: 'B200',
			gpu_source: 'DCGM exporter at --gpu-url',
			driver: null,
			vram_total_mib: null,
		});
	});

	test("this machine's, marked as uncertain, behind a local proxy", async () => {
		installTools(workingTools);
		const {hardware} = await startGpuWatch({serverUrl: await listenAs('nginx')});
		expect(hardware.gpu_source).toBe("this machine, maybe not the server's");
		expect(hardware).not.toHaveProperty('os');
	});

	test.each([
		[buildPrintCommand('p7\ncssh\nf5'), 'ssh tunnel; set --gpu-url'],
		[buildPrintCommand('p7\ncollama\nf3'), 'this machine, by nvidia-smi'],
		['exit 1', "this machine, maybe not the server's"],
	])('without /proc, lsof identifies the listener: %j', async (lsof, source) => {
		installTools({...workingTools, lsof});
		expect((await startGpuWatch({platform: 'freebsd'})).sources).toEqual([source]);
	});
});

describe.runIf(isLinux)('a tool', () => {
	test.each([
		['is missing', {}, 'no nvidia-smi or amd-smi here'],
		['finds no GPU', {'nvidia-smi': 'echo No devices were found; exit 6'}, 'nvidia-smi: No devices were found'],
		['crashes', {'amd-smi': 'printf "Traceback\\nKeyError\\n" >&2; exit 1'}, 'amd-smi: KeyError'],
		[
			'knows no field',
			{'nvidia-smi': buildPrintCommand(readGpuFixture('unknown-field.txt'))},
			'nvidia-smi: unknown query fields',
		],
	])('that %s gives a reason and no metrics', async (_, tools, source) => {
		installTools(tools);
		expect(await startGpuWatch()).toMatchObject({readings: [], sources: [source]});
	});

	test('that dies leaves a gap, and is started again', async () => {
		scaleDownDelays();
		installTools({
			'nvidia-smi': `${printSampleCommand}; [ -e ran ] || { : >ran; echo GPU is lost; exit 15; }${blockingCommand}`,
		});
		const {readings: samples, sources} = await startGpuWatch();
		await waitUntilRealTime(() => samples.length === 3);
		expect(samples.map(gpus => gpus.length)).toEqual([1, 0, 1]);
		expect(sources).toEqual(['this machine, by nvidia-smi', 'nvidia-smi: GPU is lost', 'this machine, by nvidia-smi']);
	});

	test('that hangs leaves a gap, is not started twice, and is read again when it recovers', async () => {
		const hangScript = 'until [ -e go ]; do /bin/sleep 0.02; done';
		const directory = installTools({
			'nvidia-smi': `echo >>starts; ${printSampleCommand}; ${hangScript}; ${printSampleCommand}${blockingCommand}`,
		});
		vi.useFakeTimers({toFake: ['setTimeout', 'clearTimeout']});
		onTestFinished(() => vi.useRealTimers());
		const {readings: samples, sources} = await startGpuWatch();
		vi.advanceTimersByTime(60_000);
		writeFileSync(join(directory, 'go'), '');
		await waitUntilRealTime(() => samples.length === 3);
		expect(samples.map(gpus => gpus.length)).toEqual([1, 0, 1]);
		expect(sources[1]).toBe('nvidia-smi is not responding');
		expect(readFileSync(join(directory, 'starts'), 'utf8')).toBe('\n');
	});

	test.each([
		['stop() in a worker thread', child => child.stdin.end('stop'), [0, null]],
		['the end of the worker thread', child => child.stdin.end('terminate'), [0, null]],
		['kill -9', child => child.kill('SIGKILL'), [null, 'SIGKILL']],
	])('that hangs and ignores signals does not outlive %s', async (_, terminateChild, expectedExit) => {
		const directory = installTools({
			'nvidia-smi': `trap '' TERM HUP PIPE; echo $$ >pid; ${printSampleCommand}${blockingCommand}`,
		});
		const contents = `import {isMainThread, parentPort, Worker} from 'node:worker_threads';
			import {watchGpus} from './gpu.ts';
			if (isMainThread) {
				const worker = new Worker(process.argv[1]);
				process.stdin.on('data', word => (String(word) === 'stop' ? worker.postMessage(0) : worker.terminate()));
			} else {
				const serverUrl = new URL('${await startLocalServer()}');
				parentPort.once('message', watchGpus({serverUrl, onSample: console.log, onHardware() {}}).stop);
			}`;
		const resolveDir = fileURLToPath(new URL('../../source/server/gpu', import.meta.url));
		const outfile = join(directory, 'program.mjs');
		await build({stdin: {contents, resolveDir}, bundle: true, platform: 'node', format: 'esm', outfile});
		const child = startNode([outfile]);
		await once(child.stdout, 'data');

		const cmdlinePath = `/proc/${Number(readFileSync(join(directory, 'pid'), 'utf8'))}/cmdline`;
		const isAlive = () => {
			try {
				return readFileSync(cmdlinePath).length > 0;
			} catch {
				return false;
			}
		};
		await waitUntilRealTime(isAlive);
		terminateChild(child);
		expect(await once(child, 'exit')).toEqual(expectedExit);
		await waitUntilRealTime(() => !isAlive());
	});
});

import {spawn} from 'node:child_process';
import {readFileSync} from 'node:fs';
import {join} from 'node:path';
import {stripVTControlCharacters} from 'node:util';
import pty from '@lydell/node-pty';
import {getMonotonicMs} from './clock.mjs';
import {pinToCores} from './cores.mjs';
import {trackProcessTree} from './process-tree.mjs';

const runningTrees = new Set();
process.on('exit', () => {
	for (const tree of runningTrees) tree.kill();
});

/** No other variable is inherited, so the user's API keys, proxy settings and server addresses never reach a tool. */
const buildEnvironment = home => ({
	PATH: process.env.PATH,
	HOME: home,
	LANG: 'C.UTF-8',
	TERM: 'xterm-256color',
	DO_NOT_TRACK: '1',
	HF_HUB_OFFLINE: '1',
	HF_HUB_DISABLE_TELEMETRY: '1',
	HF_DATASETS_OFFLINE: '1',
	VLLM_NO_USAGE_STATS: '1',
	VLLM_HOST_IP: '127.0.0.1',
});

function spawnProcess([file, ...args], options, terminal, onOutput, onExit) {
	if (terminal) {
		const child = pty.spawn(file, args, {...options, cols: 120, rows: 40});
		child.onData(onOutput);
		child.onExit(({exitCode}) => onExit(exitCode));
		return child;
	}
	const child = spawn(file, args, {...options, stdio: ['ignore', 'ignore', 'pipe']});
	child.stderr.setEncoding('utf8').on('data', onOutput);
	child.on('error', () => onExit(127)).on('exit', onExit);
	return child;
}

function extractErrorMessage(output) {
	const lines = stripVTControlCharacters(output).match(/[^\r\n│]*\w[^\r\n│]*/g) ?? [];
	return (lines.findLast(line => /error|^turnscope:/i.test(line)) ?? lines.at(-1) ?? 'no message').trim().slice(0, 240);
}

/** Runs `command` in `directory`. `finished` resolves to the resource usage, or rejects with the failure reason. */
export function launchCommand(
	{cores, home, limitS},
	command,
	{folder: directory, terminal = false, onOutput, sampleMs = 1000},
) {
	// The shell builtin `times` reports CPU time up to process exit, which periodic sampling misses.
	const redirection = terminal ? '' : '>&2';
	const shellCommand = [
		'bash',
		'-c',
		`"$@" ${redirection}; status=$?; times >times.txt; exit $status`,
		'bash',
		...command,
	];
	let [outputTail, timedOut, onExit] = ['', false];
	const exited = new Promise(resolve => {
		onExit = resolve;
	});
	const handleOutput = text => {
		onOutput?.(text);
		outputTail = (outputTail + text).slice(-8000);
	};

	const startedMs = getMonotonicMs();
	const child = spawnProcess(
		pinToCores(cores.client, shellCommand),
		{cwd: directory, env: buildEnvironment(home)},
		terminal,
		handleOutput,
		onExit,
	);
	const tree = trackProcessTree(child.pid);
	runningTrees.add(tree);
	const sampler = setInterval(tree.sample, sampleMs);
	const timeoutTimer = setTimeout(() => {
		timedOut = true;
		tree.kill();
	}, limitS * 1000);

	const finished = exited.then(status => {
		const wallMs = getMonotonicMs() - startedMs;
		clearInterval(sampler);
		clearTimeout(timeoutTimer);
		const {cpuMs, peakBytes} = tree.sample();
		tree.kill();
		runningTrees.delete(tree);
		if (timedOut) throw new Error(`timed out after ${limitS} s`);
		if (status !== 0) throw new Error(`exit status ${status}: ${extractErrorMessage(outputTail)}`);
		const times = [...readFileSync(join(directory, 'times.txt'), 'utf8').matchAll(/(\d+)m([\d.]+)s/g)];
		const reapedCpuMs = times.reduce((total, [, minutes, seconds]) => total + minutes * 60_000 + seconds * 1000, 0);
		return {startedMs, wallMs, cpuMs: Math.max(cpuMs, reapedCpuMs), peakBytes, output: outputTail};
	});
	return {child, sample: tree.sample, stop: tree.kill, finished};
}

import {spawn} from 'node:child_process';
import {mkdtempSync, rmSync} from 'node:fs';
import {tmpdir} from 'node:os';
import {join} from 'node:path';
import {setTimeout as delay} from 'node:timers/promises';
import {fileURLToPath} from 'node:url';
import {onTestFinished} from 'vitest';
import {runCommand} from '../../source/cli/main.ts';
import {createChildEnvironment, getDirectoryVariables, getTestHome} from './environment.js';
import {getTestClock} from './virtual-clock.js';

export const bundlePath = fileURLToPath(new URL('../../dist/turnscope.cjs', import.meta.url));

/** Creates an empty directory that is removed when the test ends. */
export function createTempDirectory() {
	const directory = mkdtempSync(join(tmpdir(), 'turnscope-'));
	onTestFinished(() => {
		for (const path of [directory, getTestHome(directory)]) rmSync(path, {recursive: true, force: true});
	});
	return directory;
}

/**
 * Spawns the built CLI without the developer's API key, proxy or URL environment variables. `done` resolves on exit.
 */
export function spawnCli(args, {cwd = createTempDirectory(), env = {}} = {}) {
	getTestClock().followRealTime();
	const child = spawn(process.execPath, [bundlePath, ...args], {
		cwd,
		env: {...createChildEnvironment(cwd), ...env},
		stdio: ['ignore', 'pipe', 'pipe'],
	});
	const output = {stdout: '', stderr: ''};
	for (const name of ['stdout', 'stderr']) {
		child[name].setEncoding('utf8').on('data', text => {
			output[name] += text;
		});
	}
	onTestFinished(() => child.kill('SIGKILL'));
	const done = new Promise(resolve => child.on('close', (status, signal) => resolve({status, signal, cwd, ...output})));
	return {child, cwd, output, done, signal: name => child.kill(name)};
}

/** Runs the built CLI to completion in real time. Resolves to `{status, stdout, stderr, cwd}`. */
export const runCliProcess = (args, options) => spawnCli(args, options).done;

const stopTimeout_ms = 2000;

/**
 * Starts a command in-process on the test clock. `signal` simulates a process signal. With `terminal`, stdout reports a
 * TTY with those `columns` and `rows`; such a command needs `--plain`.
 */
export function startCli(args, {cwd = createTempDirectory(), env = {}, terminal} = {}) {
	const output = {stdout: '', stderr: ''};
	const createOutputStream = name => ({
		write(chunk, callback) {
			output[name] += chunk.toString();
			callback?.();
		},
	});
	const listeners = [];
	const host = {
		stdout: {...createOutputStream('stdout'), ...(terminal && {isTTY: true, ...terminal})},
		stderr: createOutputStream('stderr'),
		environment: {...getDirectoryVariables(cwd), ...env},
		clock: getTestClock(),
		onSignal: listener => listeners.push(listener),
		onCrash: () => () => {},
	};
	const originalCwd = process.cwd();
	process.chdir(cwd);
	const done = runCommand(args, host).then(status => ({status, cwd, ...output}));
	const sendSignal = name => listeners.map(listener => listener(name));
	// Stop a command that outlives its test before restoring `cwd`, so that its relative paths stay in its temporary
	// directory.
	onTestFinished(async () => {
		sendSignal('SIGTERM');
		await Promise.race([done, delay(stopTimeout_ms, undefined, {ref: false})]);
		process.chdir(originalCwd);
	});
	return {cwd, output, done, signal: sendSignal};
}

/** Runs a command to completion in-process on the test clock. Resolves to `{status, stdout, stderr, cwd}`. */
export const runCli = (args, options) => startCli(args, options).done;

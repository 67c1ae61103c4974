import {existsSync, readFileSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {onTestFinished} from 'vitest';
import {createTempDirectory, spawnCli, startCli} from './cli.js';
import {startMockServer} from './mock-server.js';

const smallLoop = {agents: 1, mode: 'warm', turns: 3, first_turn_tokens: 200, growth_tokens: 100, output_tokens: 8};

/** Starts a mock server that closes when the test ends. */
export async function startTestServer(settings) {
	const mock = await startMockServer(settings);
	onTestFinished(mock.close);
	return mock;
}

/** Writes a scenario with one small loop, overridden by `step`, and returns the CLI arguments that run it. */
export function prepareLoopArguments(cwd, step, steps = [{kind: 'loop', ...smallLoop, ...step}]) {
	writeFileSync(join(cwd, 'small.json'), JSON.stringify({name: 'small', steps}));
	return ['run', 'small.json'];
}

export const readResult = path => (existsSync(path) ? JSON.parse(readFileSync(path, 'utf8')) : null);

/**
 * Starts a small loop in the built CLI. `done` resolves to `{status, stdout, stderr, cwd, result}`, where `result` is
 * the parsed result file or null. `server` is a URL or an object with `url`.
 */
export function startLoop(server, {step, steps, args = [], env, cwd = createTempDirectory(), starter = spawnCli} = {}) {
	const cliArguments = [
		...prepareLoopArguments(cwd, step, steps),
		'--url',
		server.url ?? server,
		'--out',
		'result.json',
		...args,
	];
	const command = starter(cliArguments, {cwd, env});
	return {...command, done: command.done.then(outcome => ({...outcome, result: readResult(join(cwd, 'result.json'))}))};
}

/** Like `startLoop`, but runs to completion in-process on the test clock. */
export const runLoop = (server, options) => startLoop(server, {starter: startCli, ...options}).done;

export const getFindingCodes = result => result.findings.map(({code}) => code);

/** Returns the findings, excluding those that CPU load alone can cause in a real-time run. */
export const getDeterministicFindings = result =>
	result.findings.filter(({code}) => !['client_saturated', 'client_paused', 'stream_buffered'].includes(code));

import {existsSync, readFileSync} from 'node:fs';
import {join} from 'node:path';
import {resultSchema} from '../../source/results/schema.ts';
import {runCli, spawnCli, startCli} from './cli.js';
import {runLoop, startLoop} from './loop.js';
import {waitUntil} from './virtual-clock.js';

/** Runs one step on the test clock, and validates any saved result against the schema. */
export async function runStep(server, step, options) {
	const outcome = await runLoop(server, {steps: [step], ...options});
	if (outcome.result) resultSchema.parse(outcome.result);
	return outcome;
}

/**
 * Sends `signal` once the journal has `records` records of `type`, and returns the result that `show` then reads. Only
 * SIGKILL needs a child process.
 */
export async function interruptStep(server, step, {signal, type = 'request', records, ...options}) {
	const isKill = signal === 'SIGKILL';
	const command = startLoop(server, {steps: [step], starter: isKill ? spawnCli : startCli, ...options});
	const journalPath = join(command.cwd, 'result.json.journal');
	await waitUntil(
		() => existsSync(journalPath) && readFileSync(journalPath, 'utf8').split(`"type":"${type}"`).length > records,
	);
	command.signal(signal);
	const {cwd} = await command.done;
	const file = isKill ? 'result.json.journal' : 'result.json';
	return resultSchema.parse(JSON.parse((await runCli(['show', file, '--json'], {cwd})).stdout));
}

/** Returns the codes of findings with severity warning or error. */
export const getWarningCodes = result =>
	result.findings.filter(({severity}) => severity !== 'info').map(({code}) => code);

import {once} from 'node:events';
import {Worker} from 'node:worker_threads';
import {UserError} from '../../base/errors.ts';
import type {Flags} from '../flags.ts';
import type {Host} from '../host.ts';
import {createScenarioJob} from '../run-options.ts';
import {runAndReport} from './run.ts';

export type SimulatorWorkerData = {role: 'simulate'; speed: number};

/** Speed multiplier. At the simulated model's real speed the scenario would take six minutes. */
const speed = 10;

/** Runs the simulator in a worker thread, unless it must share the host's injected `clock` with the run. */
async function startServer({clock}: Host): Promise<{url: string; close(): unknown}> {
	if (clock) return (await import('../../simulator/server.ts')).startSimulator({speed}, 0, clock);
	const worker = new Worker(new URL(import.meta.url), {
		workerData: {role: 'simulate', speed} satisfies SimulatorWorkerData,
	});
	const [url] = await once(worker, 'message');
	return {url, close: () => worker.terminate()};
}

/** These flags configure the loop step, and do not apply to the scripted agents of `demo tap`. */
const loopFlags = ['as', 'agents', 'mode', 'turns', 'set', 'extra-body', 'seed'] as const;

export default async function runDemoCommand([name]: string[], flags: Flags, host: Host): Promise<number> {
	if (name === 'tap') {
		const unsupportedFlag = loopFlags.find(flag => [flags[flag] ?? []].flat().length > 0);
		if (unsupportedFlag)
			throw new UserError(`demo tap takes no --${unsupportedFlag}: its clients follow a script. Leave it out.`);
		return (await import('../demo/tap.ts')).runTapDemo(flags, host);
	}
	if (name !== undefined) throw new UserError(`There is no demo "${name}". Run turnscope demo, or turnscope demo tap.`);
	// Showing cache thrashing needs a small KV cache, and thus a context length too small for most real agents. `check`
	// covers agent compatibility.
	const job = {...createScenarioJob('agents', flags), excludedKind: 'compatibility'};
	const {url, close} = await startServer(host);
	try {
		const notes = `A 27B model on one 32 GB GPU, simulated at ${speed} times its speed.`;
		return await runAndReport(job, {notes, ...flags, url}, host);
	} finally {
		void close();
	}
}

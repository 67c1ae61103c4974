import {createTempDirectory} from '../helpers/cli.js';
import {sleepSeconds} from './clients.js';
import {commands} from './commands.js';
import {judgeOutput} from './oracle/judge.js';
import {startInjector} from './server/injector.js';

/** Runs and judges one combination. Each needs its own test, which owns the virtual clock and the server. */
export async function runCombination(combination) {
	const initialUsage = process.cpuUsage();
	const injector = await startInjector(combination);
	const output = await commands[combination.command].run({combination, injector, cwd: createTempDirectory()});
	// The server logs a request as closed only after the client's disconnect has reached it.
	await sleepSeconds(0.01);
	const {user, system} = process.cpuUsage(initialUsage);
	return {output, judgement: {...judgeOutput(combination, output), cpu_s: (user + system) / 1e6}};
}

import {setTimeout as sleep} from 'node:timers/promises';
import {findFreePort} from '../../test/helpers/free-port.js';
import {getMonotonicMs} from '../harness/clock.mjs';
import {fillOutputModeRow, launchInOutputMode} from '../harness/output-modes.mjs';
import {withSimulator} from '../harness/simulator.mjs';
import {waitUntilListening} from '../tap-proxies.mjs';
import {buildTurnBody, measureTtft, startAgentServer} from '../tap-traffic.mjs';

const startUpMs = 1500;
const measuredMs = 4000;

/**
 * Measures a command's CPU utilization after start-up, in percent of one core, while `generateLoad` sends it requests.
 */
async function measureSteadyState({sample, stop, finished}, generateLoad = async () => {}) {
	finished.catch(() => {});
	const controller = new AbortController();
	const loadPromise = generateLoad(controller.signal);
	loadPromise.catch(() => {});
	await sleep(startUpMs);
	const startSample = {atMs: getMonotonicMs(), ...sample()};
	await Promise.race([
		sleep(measuredMs),
		finished.then(() => Promise.reject(new Error('the command exited before the measurement ended'))),
	]);
	const {cpuMs, peakBytes} = sample();
	const value = ((cpuMs - startSample.cpuMs) * 100) / (getMonotonicMs() - startSample.atMs);
	controller.abort();
	await loadPromise.finally(stop);
	return {value, peakBytes};
}

/** Each agent sends one 100K-token request per second. */
async function runAgents(port, agents, signal) {
	await waitUntilListening(port);
	const runAgent = async (_, agent) => {
		await sleep((agent * 1000) / agents);
		for (let turn = 0; !signal.aborted; turn++) {
			await Promise.all([measureTtft(`http://127.0.0.1:${port}`, buildTurnBody(agent, turn, 100_000)), sleep(1000)]);
		}
	};
	await Promise.all(Array.from({length: agents}, runAgent));
}

export async function measureLiveCommands(bench) {
	let runCount = 0;
	const buildOutputFlags = () => ['--out', `live-${runCount++}.json`];
	for (const agents of [4, 64]) {
		const loopFlags = ['--agents', String(agents), '--mode', 'warm', '--set', 'first_turn_tokens=2000'];
		await fillOutputModeRow(bench, `\`run\`, ${agents} agents`, outputMode =>
			withSimulator(bench, url =>
				measureSteadyState(
					launchInOutputMode(bench, outputMode, ['run', '--url', url, ...loopFlags, ...buildOutputFlags()]),
				),
			),
		);
	}
	await fillOutputModeRow(bench, '`watch`', outputMode =>
		withSimulator(bench, url =>
			measureSteadyState(launchInOutputMode(bench, outputMode, ['watch', '--url', url, ...buildOutputFlags()])),
		),
	);
	const {server, url} = await startAgentServer();
	for (const agents of [1, 16]) {
		await fillOutputModeRow(
			bench,
			`\`tap\`, ${agents} ${agents === 1 ? 'turn' : 'turns'} a second`,
			async outputMode => {
				const port = await findFreePort();
				const launched = launchInOutputMode(bench, outputMode, [
					'tap',
					'--url',
					url,
					'--port',
					String(port),
					...buildOutputFlags(),
				]);
				return measureSteadyState(launched, signal => runAgents(port, agents, signal));
			},
		);
	}
	server.close();
}

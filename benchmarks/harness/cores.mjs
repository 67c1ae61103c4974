import {spawnSync} from 'node:child_process';

/** Assigns the first core in this process's CPU affinity to the server and all other cores to the tool under test. */
export function splitCores() {
	const affinityList =
		spawnSync('taskset', ['-cp', String(process.pid)], {encoding: 'utf8'}).stdout?.split(':')[1] ?? '';
	const [serverCore, ...clientCores] = [...affinityList.matchAll(/(\d+)(?:-(\d+))?/g)].flatMap(
		([, first, last = first]) => Array.from({length: last - first + 1}, (_, offset) => Number(first) + offset),
	);
	return clientCores.length > 0 ? {server: String(serverCore), client: clientCores.join(',')} : {};
}

export const pinToCores = (cores, command) => (cores ? ['taskset', '-c', cores, ...command] : command);

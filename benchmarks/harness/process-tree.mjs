import {existsSync, readdirSync, readFileSync} from 'node:fs';

const tickMs = 10;

function readProcessStats(pid) {
	try {
		const fields = readFileSync(`/proc/${pid}/stat`, 'latin1').split(') ').at(-1).split(' ');
		const status = readFileSync(`/proc/${pid}/status`, 'latin1');
		const readStatusBytes = name => Number(new RegExp(`${name}:\\s*(\\d+)`).exec(status)?.[1] ?? 0) * 1024;
		const children = readdirSync(`/proc/${pid}/task`).flatMap(
			task => readFileSync(`/proc/${pid}/task/${task}/children`, 'latin1').match(/\d+/g) ?? [],
		);
		return {
			children: children.map(Number),
			cpuMs: (Number(fields[11]) + Number(fields[12])) * tickMs,
			ownBytes: readStatusBytes('RssAnon'),
			sharedBytes: readStatusBytes('RssFile') + readStatusBytes('RssShmem'),
			peakBytes: readStatusBytes('VmHWM'),
		};
	} catch {
		// The process or one of its threads exited during the read.
		return undefined;
	}
}

/** Tracks process `rootPid` and all its descendants, including orphans. */
export function trackProcessTree(rootPid) {
	const livePids = new Set([rootPid]);
	const cpuByPid = new Map();
	let peakBytes = 0;

	function sample() {
		let [privateRssBytes, sharedRssBytes] = [0, 0];
		for (const pid of livePids) {
			if (!existsSync(`/proc/${pid}`)) livePids.delete(pid);
			const stats = readProcessStats(pid);
			if (!stats) continue;
			for (const child of stats.children) livePids.add(child);
			cpuByPid.set(pid, stats.cpuMs);
			privateRssBytes += stats.ownBytes;
			sharedRssBytes = Math.max(sharedRssBytes, stats.sharedBytes);
			peakBytes = Math.max(peakBytes, stats.peakBytes, privateRssBytes + sharedRssBytes);
		}
		return {cpuMs: [...cpuByPid.values()].reduce((total, cpuMs) => total + cpuMs, 0), peakBytes};
	}

	function kill() {
		sample();
		for (const pid of livePids) {
			try {
				process.kill(pid, 'SIGKILL');
			} catch {
				// The process has already exited.
			}
		}
	}

	return {sample, kill};
}

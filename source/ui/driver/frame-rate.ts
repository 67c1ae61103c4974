import {clampToRange} from '../../base/statistics.ts';
import type {Terminal} from './terminal.ts';

/**
 * The dashboard may share a machine with the measured server, so the frame rate is reduced to stay within this CPU and
 * output budget.
 */
const frameBudget = {cpuCoreFraction: 0.03, bytesPerS: 6000};
const interval_ms = {min: 250, max: 2000};

/** Measures the smaller of wall time, which includes waiting for a core, and CPU time, which includes other threads. */
function startStopwatch(): () => number {
	const start_ms = performance.now();
	const startCpu = process.cpuUsage();
	return () => {
		const {user, system} = process.cpuUsage(startCpu);
		return Math.min(performance.now() - start_ms, (user + system) / 1000);
	};
}

/** Calls `renderNextFrame` as often as `frameBudget` allows. Returns a function that stops the loop. */
export function scheduleFrames(renderNextFrame: () => void, terminal: Terminal): () => void {
	let lastCost_ms = 0;
	let isStopped = false;
	let timer = setTimeout(drawFrame, interval_ms.min);

	function drawFrame() {
		const getElapsed_ms = startStopwatch();
		const bytesBefore = terminal.getBytesPainted();
		if (!terminal.hasBackpressure()) renderNextFrame();
		// React rendering and terminal painting run in microtasks, so both are complete by the next event loop iteration.
		setImmediate(() => scheduleNextFrame(getElapsed_ms(), terminal.getBytesPainted() - bytesBefore));
	}

	function scheduleNextFrame(cost_ms: number, bytes: number) {
		if (isStopped) return;
		// Uses the lower of the last two costs, because a single slow frame, such as the first, does not predict the next.
		const typicalCost_ms = Math.min(cost_ms, lastCost_ms);
		lastCost_ms = cost_ms;
		const budgetInterval_ms = Math.max(
			typicalCost_ms / frameBudget.cpuCoreFraction,
			(bytes / frameBudget.bytesPerS) * 1000,
		);
		timer = setTimeout(drawFrame, clampToRange(budgetInterval_ms, interval_ms.min, interval_ms.max));
	}

	return () => {
		isStopped = true;
		clearTimeout(timer);
	};
}

import {parentPort, workerData} from 'node:worker_threads';
import type {SimulatorWorkerData} from './cli/commands/demo.ts';
import type {MeasurementWorkerData} from './modes/messages.ts';
import type {ReverseProxyWorkerData} from './tap/proxy/thread.ts';

// The bundle is a single file, so this is the entry point of every thread.
async function main(
	threadData: MeasurementWorkerData | ReverseProxyWorkerData | SimulatorWorkerData | null,
): Promise<void> {
	if (threadData?.role === 'measure') {
		const {runMeasurementWorker} = await import('./run/worker.ts');
		await runMeasurementWorker(threadData);
	} else if (threadData?.role === 'pass-through') {
		const {runReverseProxyWorker} = await import('./tap/proxy/worker.ts');
		await runReverseProxyWorker(threadData);
	} else if (threadData?.role === 'simulate') {
		const {startSimulator} = await import('./simulator/server.ts');
		parentPort?.postMessage((await startSimulator({speed: threadData.speed})).url);
	} else {
		const {runCli} = await import('./cli/main.ts');
		await runCli();
	}
}

void main(workerData);

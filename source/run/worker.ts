import {once} from 'node:events';
import {type MessagePort, parentPort} from 'node:worker_threads';
import {systemClock} from '../base/clock.ts';
import type {MeasurementInstruction, MeasurementWorkerData} from '../modes/messages.ts';
import {sampleMachine} from '../modes/sampling.ts';
import {Measurement} from './measurement.ts';

/** Entry point of the measuring thread. */
export function runMeasurementWorker({options, port, capturePort}: MeasurementWorkerData): Promise<void> {
	// The job waits for the main thread's `loaded` message, because its loading would slow the first requests.
	const mainThreadLoaded = once(parentPort as MessagePort, 'message');
	const onPrepared = () => mainThreadLoaded;
	const postReports = (reports: string) => port.postMessage(reports);
	const measurement = new Measurement(options, {
		clock: systemClock,
		postReports,
		onPrepared,
		sampleMachine,
		capturePort,
	});
	port.on('message', (instruction: MeasurementInstruction) => measurement.handleInstruction(instruction));
	process.on('exit', () => measurement.flush());
	return measurement.run();
}

import {MessageChannel, type MessagePort, receiveMessageOnPort, Worker} from 'node:worker_threads';
import type {Clock} from '../base/clock.ts';
import type {MeasurementInstruction, MeasurementWorkerData} from '../modes/messages.ts';
import type {RunOptions} from '../modes/options.ts';

export type MeasurementListener = {
	/** Receives a JSON array of reports. */
	onReports(reports: string): void;
	onCrash(error: unknown): void;
	onExit(): void;
};

/** Channel to the measuring side of a run. `close` delivers the pending reports and then terminates the measurement. */
export type MeasurementChannel = {sendInstruction(instruction: MeasurementInstruction): void; close(): void};

/** A small young generation keeps the thread's memory low with a thousand streams, or with a tap's long prompts. */
const youngGeneration_mb = {run: 12, tap: 6};

/**
 * Uses a worker thread because rendering a frame can block the main thread for tens of milliseconds, and a frozen
 * terminal can block it indefinitely.
 */
export function measureInWorker(
	options: RunOptions,
	listener: MeasurementListener,
	capturePort?: MessagePort,
): MeasurementChannel {
	const {port1: port, port2} = new MessageChannel();
	const workerData: MeasurementWorkerData = {role: 'measure', options, port: port2, capturePort};
	const transferList = capturePort ? [port2, capturePort] : [port2];
	const resourceLimits = {maxYoungGenerationSizeMb: youngGeneration_mb[capturePort ? 'tap' : 'run']};
	const worker = new Worker(new URL(import.meta.url), {workerData, transferList, resourceLimits});
	// By the next turn of the event loop, this thread has loaded its view and drawn the first frame.
	setImmediate(() => worker.postMessage('loaded'));
	port.on('message', listener.onReports);
	worker.on('error', listener.onCrash).on('exit', listener.onExit);
	return {
		sendInstruction: instruction => port.postMessage(instruction),
		close() {
			void worker.terminate();
			for (let queued = receiveMessageOnPort(port); queued; queued = receiveMessageOnPort(port))
				listener.onReports(queued.message);
			port.close();
		},
	};
}

/**
 * Used with an injected clock, which cannot be sent to another thread. The local machine and its GPUs run in real time,
 * so they are not sampled.
 */
export function measureInCurrentThread(
	options: RunOptions,
	clock: Clock,
	listener: MeasurementListener,
	capturePort?: MessagePort,
): MeasurementChannel {
	const measurementPromise = import('./measurement.ts').then(
		({Measurement}) => new Measurement(options, {clock, postReports: listener.onReports, capturePort}),
	);
	measurementPromise
		.then(measurement => measurement.run())
		.catch(listener.onCrash)
		.finally(listener.onExit);
	return {
		sendInstruction: instruction =>
			void measurementPromise.then(measurement => measurement.handleInstruction(instruction)),
		close() {},
	};
}

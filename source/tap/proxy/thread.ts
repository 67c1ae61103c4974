import {once} from 'node:events';
import {MessageChannel, type MessagePort, Worker} from 'node:worker_threads';
import {UserError} from '../../base/errors.ts';
import type {ReverseProxy, ReverseProxyOptions} from './reverse-proxy.ts';

/** The `workerData` of the reverse proxy's thread. */
export type ReverseProxyWorkerData = {role: 'pass-through'; options: ReverseProxyOptions; capturePort: MessagePort};

/** The thread's first message. A later string is an error that it survived, and a number is its final request count. */
export type ProxyStartupMessage = Omit<ReverseProxy, 'close'> | {refusal: string};

/** Body buffers are freed only when the young generation is collected, so a small one keeps memory usage low. */
const resourceLimits = {maxYoungGenerationSizeMb: 3};

/**
 * Runs the reverse proxy in a worker thread. `capturePort` is for `receiveCaptures` and may be transferred to another
 * thread. Must be called from the main thread, because a worker terminates with its parent.
 */
export async function startReverseProxyThread(
	options: ReverseProxyOptions,
	onError: (error: unknown) => void,
): Promise<ReverseProxy & {capturePort: MessagePort}> {
	const {port1: capturePort, port2} = new MessageChannel();
	const workerData: ReverseProxyWorkerData = {role: 'pass-through', options, capturePort: port2};
	const worker = new Worker(new URL(import.meta.url), {workerData, transferList: [port2], resourceLimits});
	const exited = new Promise(resolve => worker.once('exit', resolve));
	const [startupMessage] = (await once(worker, 'message')) as [ProxyStartupMessage];
	if ('refusal' in startupMessage) throw new UserError(startupMessage.refusal);
	let requestCount = 0;
	worker.on('error', onError).on('message', (message: string | number) => {
		if (typeof message === 'number') requestCount = message;
		else onError(message);
	});
	return {
		...startupMessage,
		capturePort,
		async close() {
			worker.postMessage('close');
			await exited;
			return requestCount;
		},
	};
}

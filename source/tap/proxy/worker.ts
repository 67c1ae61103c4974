import {once} from 'node:events';
import {type MessagePort, parentPort} from 'node:worker_threads';
import {type Clock, systemClock} from '../../base/clock.ts';
import {getErrorMessage, UserError} from '../../base/errors.ts';
import {createCaptureSender} from './channel.ts';
import {type ReverseProxy, type ReverseProxyOptions, startReverseProxy} from './reverse-proxy.ts';
import type {ProxyStartupMessage, ReverseProxyWorkerData} from './thread.ts';

/**
 * Starts a reverse proxy in the current thread that sends its captures to `port`. Closing the proxy also closes `port`.
 */
export async function startCapturingProxy(
	options: ReverseProxyOptions,
	port: MessagePort,
	clock: Clock,
): Promise<ReverseProxy> {
	const sender = createCaptureSender(port, clock, options.limits?.backlogBytes);
	try {
		const proxy = await startReverseProxy({...options, clock}, sender.onCapture);
		return {...proxy, close: () => proxy.close().finally(sender.close)};
	} catch (error) {
		sender.close();
		throw error;
	}
}

/** Entry point of the reverse proxy's thread. */
export async function runReverseProxyWorker({options, capturePort}: ReverseProxyWorkerData): Promise<void> {
	const parent = parentPort as MessagePort;
	try {
		const {close, ...address} = await startCapturingProxy(options, capturePort, systemClock);
		parent.postMessage(address satisfies ProxyStartupMessage);
		// An error in one request must not terminate the other requests.
		process.on('uncaughtException', error => parent.postMessage(getErrorMessage(error)));
		await once(parent, 'message');
		parent.postMessage(await close());
	} catch (error) {
		if (!(error instanceof UserError)) throw error;
		parent.postMessage({refusal: error.message} satisfies ProxyStartupMessage);
	}
	// Terminates only this thread, including any pending connection attempt to an unresponsive server.
	process.exit();
}

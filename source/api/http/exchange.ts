/** Each socket has its own read buffer: a shared one would save only 5% of the CPU time at 256 streams. */
import type {IncomingHttpHeaders} from 'node:http';
import type {Clock} from '../../base/clock.ts';
import type {Connection, ConnectionPool} from './connections.ts';
import {type TransportError, toTransportError} from './transport-errors.ts';

export type HttpRequest = {
	origin: string;
	path: string;
	headers: Record<string, string>;
	body?: Buffer | string | undefined;
	signal: AbortSignal;
	clock: Clock;
	/** Idle timeout: maximum seconds since `reader.getLastProgress_s()`. */
	timeout_s: number;
	/** Whether to close the connection after the response. */
	reset?: boolean | undefined;
	onSent?: ((sent_s: number) => void) | undefined;
};

/** Consumes the bytes of a response. If a method throws, the exchange ends with error kind `unreadable`. */
export type ResponseReader = {
	start(status: number, headers: IncomingHttpHeaders): void;
	read(bytes: Buffer, at_s: number): void;
	/** Timestamp of the last progress, from which the idle timeout is measured. */
	getLastProgress_s(): number;
};

export type HttpExchange = {
	sent_s: number;
	ended_s: number;
	status: number | null;
	headers: IncomingHttpHeaders;
	transportError: TransportError | null;
	reconnected: boolean;
};

export type PendingExchange = {done: Promise<HttpExchange>; stop(transportError: TransportError | null): void};

/** A reused socket that fails within this time, before any response byte, was closed by the server while idle. */
const staleSocketThreshold_s = 1;

/**
 * Sends one request and reads its response. Timing starts after the connection is open, when the first byte is written.
 */
export function startExchange(
	connections: ConnectionPool,
	request: HttpRequest,
	reader: ResponseReader,
): PendingExchange {
	const {origin, path, headers, body, signal, clock, timeout_s, reset} = request;
	const state: HttpExchange = {
		sent_s: clock.now(),
		ended_s: 0,
		status: null,
		headers: {},
		transportError: null,
		reconnected: false,
	};
	let connection = connections.acquire();
	let hasEnded = false;
	let cancelTimer = () => {};
	const {promise: done, resolve} = Promise.withResolvers<HttpExchange>();

	function finishExchange(transportError: TransportError | null, isReusable = false): void {
		if (hasEnded) return;
		hasEnded = true;
		state.ended_s = clock.now();
		state.transportError = transportError;
		cancelTimer();
		signal.removeEventListener('abort', abortExchange);
		// Closing the socket signals the server to stop generating.
		if (isReusable) connections.release(connection);
		else connections.discard(connection);
		resolve(state);
	}

	const abortExchange = () => finishExchange({kind: 'aborted', message: 'aborted'});

	function checkTimeout(): void {
		const remaining_s = Math.max(state.sent_s, reader.getLastProgress_s()) + timeout_s - clock.now();
		// After an event loop stall, timers fire before pending reads; `setImmediate` lets those reads run first.
		if (remaining_s > 0)
			cancelTimer = clock.scheduleTimeout(remaining_s, () => setImmediate(() => hasEnded || checkTimeout()));
		else finishExchange({kind: 'timeout', message: `no response within ${timeout_s} s`});
	}

	function dispatchRequest(attemptConnection: Connection): void {
		let mayBeStale = false;
		attemptConnection.dispatcher.dispatch(
			{origin, path, method: body === undefined ? 'GET' : 'POST', headers, body, reset},
			{
				onRequestStart() {
					mayBeStale = attemptConnection.hasBeenUsed;
					state.sent_s = clock.now();
					request.onSent?.(state.sent_s);
				},
				// Called at the first response byte, which may arrive long before the headers are complete.
				onResponseStarted() {
					mayBeStale = false;
				},
				onResponseStart(_, status, responseHeaders) {
					if (status < 200) return;
					state.status = status;
					state.headers = responseHeaders;
					reader.start(status, responseHeaders);
				},
				onResponseData(_, bytes) {
					try {
						reader.read(bytes, clock.now());
					} catch (error) {
						finishExchange({...toTransportError(error), kind: 'unreadable'});
					}
				},
				onResponseEnd: () => finishExchange(null, true),
				onResponseError(_, error) {
					if (hasEnded || attemptConnection !== connection) return;
					if (!mayBeStale || state.status !== null || clock.now() - state.sent_s > staleSocketThreshold_s)
						return finishExchange(toTransportError(error));
					state.reconnected = true;
					connection = connections.open();
					connections.discard(attemptConnection);
					dispatchRequest(connection);
				},
			},
		);
	}

	if (signal.aborted) abortExchange();
	else {
		signal.addEventListener('abort', abortExchange);
		checkTimeout();
		dispatchRequest(connection);
	}
	return {done, stop: finishExchange};
}

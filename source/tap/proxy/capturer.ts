import {createHmac, randomBytes} from 'node:crypto';
import type {IncomingHttpHeaders, IncomingMessage} from 'node:http';
import type {TransportError} from '../../api/http/transport-errors.ts';
import type {Clock} from '../../base/clock.ts';
import type {UnmeasuredReason} from '../../schema/tap.ts';
import type {CaptureEvent, CaptureHandler, RequestHead} from './capture-event.ts';
import type {CaptureLimits} from './limits.ts';
import {stripQuery} from './route.ts';

const capturedHeaders = [
	'content-encoding',
	'originator',
	'session-id',
	'thread-id',
	'user-agent',
	'x-claude-code-agent-id',
	'x-claude-code-session-id',
	'x-codex-parent-thread-id',
	'x-opencode-session-id',
	'x-parent-session-id',
	'x-session-id',
];

const keyHeaders = ['authorization', 'x-api-key', 'api-key'];

/** Matches response header names that may contain a credential. */
const secretHeaderPattern = /cookie|auth|key/;

/** State shared by all captures of one reverse proxy. */
type CaptureContext = {clock: Clock; limits: CaptureLimits; onCapture: CaptureHandler; hashKey: Buffer};

/**
 * Captures one request and its response in transit. Retains references to their buffers without copying or parsing
 * them.
 */
export class RequestCapturer {
	readonly #received_s: number;
	readonly #address: string | undefined;
	#body: Buffer[] = [];
	#requestBytes = 0;
	#responseBytes = 0;
	/**
	 * Events that occur before the request body is complete, as when the server is down. Null once the request event has
	 * been emitted.
	 */
	#pendingEvents: CaptureEvent[] | null = [];
	#isAbandoned = false;

	constructor(
		readonly context: CaptureContext,
		readonly id: number,
		readonly request: IncomingMessage,
	) {
		const {socket} = request;
		this.#received_s = context.clock.now();
		this.#address = socket.remoteAddress;
		// A request that already has a response gets no event when its socket closes.
		const abandonIfIncomplete = () => request.complete || this.#abandonCapture('request_cut_short');
		socket.once('close', abandonIfIncomplete);
		request.on('data', chunk => this.#captureRequestChunk(chunk));
		request.on('close', () => {
			socket.off('close', abandonIfIncomplete);
			abandonIfIncomplete();
			// Deferred until the last body chunk has been written to the server.
			setImmediate(() => this.#emitRequest());
		});
	}

	captureResponseHead(status: number, responseHeaders: IncomingHttpHeaders): void {
		const headers = Object.fromEntries(
			Object.entries(responseHeaders).filter(([name]) => !secretHeaderPattern.test(name)),
		);
		this.#emit({type: 'reply', id: this.id, status, headers});
	}

	captureResponseChunk(bytes: Buffer): void {
		this.#responseBytes += bytes.length;
		if (this.#responseBytes > this.context.limits.responseBytes) this.#abandonCapture('reply_too_large');
		else this.#emit({type: 'read', id: this.id, at_s: this.context.clock.now(), bytes});
	}

	end(fault: TransportError | null): void {
		this.#emit({type: 'end', id: this.id, at_s: this.context.clock.now(), fault});
	}

	#captureRequestChunk(chunk: Buffer): void {
		this.#requestBytes += chunk.length;
		if (this.#requestBytes > this.context.limits.requestBytes) this.#abandonCapture('request_too_large');
		else if (!this.#isAbandoned) this.#body.push(chunk);
	}

	#buildRequestHead(): RequestHead {
		const {headers, url = ''} = this.request;
		const headerEntries = capturedHeaders.filter(name => name in headers).map(name => [name, String(headers[name])]);
		const identity = JSON.stringify([this.#address, ...keyHeaders.map(name => headers[name])]);
		return {
			received_s: this.#received_s,
			path: stripQuery(url),
			headers: Object.fromEntries(headerEntries),
			client: createHmac('sha256', this.context.hashKey).update(identity).digest('hex').slice(0, 16),
		};
	}

	#emitRequest(): void {
		if (!this.request.readableEnded) this.#abandonCapture('request_cut_short');
		const pendingEvents = this.#pendingEvents ?? [];
		this.#pendingEvents = null;
		this.#emit({type: 'request', id: this.id, head: this.#buildRequestHead(), body: this.#body});
		this.#body = [];
		for (const event of pendingEvents) this.#emit(event);
	}

	#abandonCapture(reason: UnmeasuredReason): void {
		this.#pendingEvents = null;
		this.#body = [];
		this.#emit({type: 'unmeasured', id: this.id, reason});
		this.#isAbandoned = true;
	}

	#emit(event: CaptureEvent): void {
		if (this.#isAbandoned) return;
		try {
			if (this.#pendingEvents) this.#pendingEvents.push(event);
			else this.context.onCapture(event);
		} catch {
			// A measurement error must never interrupt the proxied traffic.
		}
	}
}

/** The HMAC key for client hashes never leaves memory, so a hash cannot be used to brute-force an API key. */
export function createCapturerFactory(clock: Clock, limits: CaptureLimits, onCapture: CaptureHandler) {
	const context = {clock, limits, onCapture, hashKey: randomBytes(32)};
	let lastId = 0;
	return {
		createCopier: (request: IncomingMessage) => new RequestCapturer(context, ++lastId, request),
		/** Counts a request that arrived as a WebSocket message. */
		countWebSocketRequest: () => onCapture({type: 'unmeasured', id: ++lastId, reason: 'websocket'}),
		getRequestCount: () => lastId,
	};
}

import type {IncomingHttpHeaders, IncomingMessage, ServerResponse} from 'node:http';
import type {Socket} from 'node:net';
import {type Duplex, Readable} from 'node:stream';
import type {Dispatcher} from 'undici';
import type {ServerAddress} from '../../api/http/address.ts';
import type {Connection} from '../../api/http/connections.ts';
import {type TransportError, toTransportError} from '../../api/http/transport-errors.ts';
import type {RequestCapturer} from './capturer.ts';
import {BufferedErrorResponse, maskEmbeddedError, type SecretMasker} from './error-redaction.ts';
import {
	filterEndToEndHeaders,
	getDeclaredBodyLength,
	getUpstreamHeaders,
	groupRepeatedHeaders,
	orderResponseHeaders,
	parseRawHeaders,
	serializeResponseHead,
} from './headers.ts';
import {readAheadBytes} from './limits.ts';
import {rejectRequest} from './reject.ts';
import {toUpstreamPath} from './route.ts';
import {prepareSocket} from './server-socket.ts';
import {joinSockets} from './upgrade.ts';
import type {UpstreamConnections} from './upstream-connections.ts';

/** A request's body on its way to the server. */
class RequestUpload {
	readonly #request: IncomingMessage;
	#bodyStream: Readable | null = null;

	constructor(request: IncomingMessage) {
		this.#request = request;
		request.on('data', (chunk: Buffer) => {
			if (this.#bodyStream?.push(chunk) === false) request.pause();
		});
		request.on('end', () => this.#bodyStream?.push(null));
	}

	/** The body, or null where there is none. undici destroys this stream, and not the client's socket. */
	openStream(): Readable | null {
		if (getDeclaredBodyLength(this.#request) === 0) return null;
		this.#bodyStream = new Readable({highWaterMark: readAheadBytes, read: () => this.#request.resume()});
		// The response handler receives the same error.
		return this.#bodyStream.on('error', () => {});
	}

	/**
	 * Drains and discards the remaining body, because many clients read the response only after sending the entire
	 * request.
	 */
	discardRemainingBody(): void {
		this.#bodyStream = null;
		this.#request.resume();
	}
}

export type Upstream = {
	server: ServerAddress;
	connections: UpstreamConnections;
	isProxied: boolean;
	maskSecrets: SecretMasker | null;
};

/** A client's request to switch to `protocol`. `onClientData` receives what the client sends after the switch. */
export type Upgrade = {protocol: string | undefined; onClientData: ((chunk: Buffer) => void) | null};

type UndiciController = Dispatcher.DispatchController;

const clientAbortError: TransportError = {kind: 'aborted', message: 'the client disconnected'};

const emptyBuffer = Buffer.alloc(0);

/** Forwards one request to the server and its response to the client. undici calls the `on*` methods. */
export class ProxyRequestHandler implements Dispatcher.DispatchHandler {
	readonly #upload: RequestUpload;
	readonly #connection: Connection;
	/** Node clears `request.socket` when it destroys the request. */
	readonly #clientSocket: Socket;
	#controller: UndiciController | null = null;
	#hasEnded = false;
	#bufferedError: BufferedErrorResponse | null = null;

	constructor(
		readonly upstream: Upstream,
		readonly request: IncomingMessage,
		readonly response: ServerResponse,
		readonly capturer: RequestCapturer | null,
		readonly upgrade?: Upgrade,
	) {
		this.#upload = new RequestUpload(request);
		this.#clientSocket = request.socket;
		this.#connection = upstream.connections.acquire(request.socket);
		response.sendDate = false;
		response.on('drain', () => this.#controller?.resume());
		response.on('close', () => this.#finishRequest(clientAbortError));
	}

	sendUpstream(): void {
		const {request, upgrade} = this;
		const {server, isProxied} = this.upstream;
		const headers = getUpstreamHeaders(request);
		const body = this.#upload.openStream();
		const options = {
			origin: server.origin,
			path: toUpstreamPath(request.url ?? '/', server),
			method: request.method ?? 'GET',
			headers: isProxied ? groupRepeatedHeaders(headers) : headers.flat(),
			body,
			upgrade: upgrade?.protocol,
			// Timeouts are left to the client.
			headersTimeout: 0,
			bodyTimeout: 0,
		};
		this.#connection.dispatcher.dispatch(options, this);
	}

	onRequestStart(controller: UndiciController): void {
		this.#controller = controller;
		prepareSocket();
	}

	onResponseStart(
		controller: UndiciController,
		status: number,
		parsedHeaders: IncomingHttpHeaders,
		statusText = '',
	): void {
		const {request, response} = this;
		const headers = filterEndToEndHeaders(parseRawHeaders(controller.rawHeaders));
		const reason = statusText.replace(/[^ -~]/g, '');
		if (status < 200) {
			if (request.httpVersion !== '1.0') response.socket?.write(serializeResponseHead(status, reason, headers));
			return;
		}
		const {maskSecrets} = this.upstream;
		this.capturer?.captureResponseHead(status, parsedHeaders);
		if (maskSecrets && status >= 300 && status !== 304) {
			this.#bufferedError = new BufferedErrorResponse(status, reason, headers, maskSecrets);
			return;
		}
		response.writeHead(status, reason, orderResponseHeaders(headers).flat());
		// These statuses may declare a content length without a body, which undici treats as a truncated response.
		if (status === 204 || status === 304) {
			response.end();
			this.#finishRequest(null);
		}
		// Flushes the headers now, in one packet with any body bytes that arrived with them.
		else response.write(emptyBuffer);
	}

	onResponseData(controller: UndiciController, bytes: Buffer): void {
		if (this.#hasEnded || bytes.length === 0) return;
		this.capturer?.captureResponseChunk(bytes);
		const {maskSecrets} = this.upstream;
		if (this.#bufferedError) this.#bufferedError.addChunk(bytes);
		else if (!this.response.write(maskSecrets ? maskEmbeddedError(bytes, maskSecrets) : bytes)) controller.pause();
	}

	onResponseEnd(controller: UndiciController): void {
		if (this.#hasEnded) return;
		if (this.#bufferedError) void this.#sendMaskedError(this.#bufferedError);
		else {
			this.response.addTrailers(parseRawHeaders(controller.rawTrailers));
			this.response.end();
		}
		this.#finishRequest(null, {isReusable: true});
	}

	onRequestUpgrade(controller: UndiciController, status: number, _: IncomingHttpHeaders, serverSocket: Duplex): void {
		this.request.socket.write(
			serializeResponseHead(status, 'Switching Protocols', parseRawHeaders(controller.rawHeaders)),
		);
		joinSockets(this.request.socket, serverSocket);
		if (this.upgrade?.onClientData) this.#clientSocket.on('data', this.upgrade.onClientData);
		this.#finishRequest(null);
	}

	onResponseError(_: UndiciController, error: Error): void {
		if (this.#hasEnded) return;
		const {server} = this.upstream;
		const requestError = toTransportError(error);
		const message = `turnscope tap got no response from ${server.displayUrl}: ${requestError.message}.`;
		// The client receives everything that the server sent, and then sees the same truncation.
		if (this.response.headersSent) this.request.socket.destroySoon();
		else rejectRequest(this.request, this.response, {status: 502, message});
		this.#finishRequest(requestError);
	}

	async #sendMaskedError(bufferedError: BufferedErrorResponse): Promise<void> {
		const {status} = bufferedError;
		try {
			const {reason, headers, body} = await bufferedError.buildMaskedResponse();
			this.response.writeHead(status, reason, orderResponseHeaders(headers).flat()).end(body);
		} catch {
			const message =
				"turnscope tap withheld the server's error body, because it could not check it for the key in --url.";
			rejectRequest(this.request, this.response, {status, message});
		}
	}

	#finishRequest(requestError: TransportError | null, {isReusable = false} = {}): void {
		if (this.#hasEnded) return;
		this.#hasEnded = true;
		this.#controller = null;
		// Closing the socket signals the server to stop generating.
		if (isReusable) this.upstream.connections.release(this.#clientSocket, this.#connection);
		else this.upstream.connections.discard(this.#connection);
		this.#upload.discardRemainingBody();
		this.capturer?.end(requestError);
	}
}

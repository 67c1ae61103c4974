import {subscribe} from 'node:diagnostics_channel';
import type {Socket} from 'node:net';
import {getErrorCode} from '../../base/errors.ts';
import {limits} from '../../base/limits.ts';

const headTerminator = '\r\n\r\n';
const statusEndOffset = 'HTTP/1.1 100'.length;

/**
 * Removes `100 Continue` responses from `socket.read()`. A client must accept unsolicited ones (RFC 9110, section 15.2),
 * but undici fails the request. Call the returned function before each request; filtering ends at its final status line.
 */
function installContinueFilter(socket: Socket): () => void {
	const readSocket = socket.read.bind(socket);
	let isFiltering = false;
	let buffered: Buffer = Buffer.alloc(0);

	function takeBytes(length: number): Buffer {
		const bytes = buffered.subarray(0, length);
		buffered = length === buffered.length ? Buffer.alloc(0) : buffered.subarray(length);
		return bytes;
	}

	/** Returns null when more input is needed. */
	function takeFilteredBytes(): Buffer | null {
		while (buffered.length >= statusEndOffset) {
			const status = /^HTTP\/1\.\d (1\d\d)/.exec(buffered.toString('latin1', 0, statusEndOffset))?.[1];
			const headEnd = buffered.indexOf(headTerminator);
			if (!status || status === '101' || (headEnd < 0 && buffered.length > limits.responseHeaderBytes)) {
				isFiltering = false;
				return takeBytes(buffered.length);
			}
			if (headEnd < 0) break;
			const head = takeBytes(headEnd + headTerminator.length);
			if (status !== '100') return head;
		}
		return null;
	}

	socket.read = size => {
		if (!isFiltering || size !== undefined) return readSocket(size);
		for (let chunk = readSocket(); chunk !== null; chunk = readSocket())
			buffered = buffered.length === 0 ? chunk : Buffer.concat([buffered, chunk]);
		return takeFilteredBytes();
	};

	return () => {
		isFiltering = true;
	};
}

type WriteCallback = (error?: Error | null) => void;

/**
 * A server that rejects a request, for example for a wrong key, may respond and close before reading the body. Node
 * destroys a socket on the first failed write, leaving that response unread. Ignoring EPIPE and ECONNRESET lets the
 * read side end the socket after the response.
 */
function suppressWriteResetErrors(socket: Socket): void {
	const originalWrite = socket._write.bind(socket);
	const originalWritev = socket._writev?.bind(socket);
	const wrapWriteCallback =
		(callback: WriteCallback): WriteCallback =>
		error =>
			callback(getErrorCode(error) === 'EPIPE' || getErrorCode(error) === 'ECONNRESET' ? null : error);
	socket._write = (chunk, encoding, callback) => originalWrite(chunk, encoding, wrapWriteCallback(callback));
	socket._writev = (chunks, callback) => originalWritev?.(chunks, wrapWriteCallback(callback));
}

/** For each prepared socket, the function that restarts its `100 Continue` filter. */
const patchedSockets = new WeakMap<Socket, () => void>();
let isProxyRequest = false;

// This diagnostics channel is the only way that undici exposes a request's socket.
subscribe('undici:client:sendHeaders', message => {
	const {socket} = message as {socket: Socket};
	if (isProxyRequest && !patchedSockets.has(socket)) {
		patchedSockets.set(socket, installContinueFilter(socket));
		suppressWriteResetErrors(socket);
	}
	if (isProxyRequest) patchedSockets.get(socket)?.();
	isProxyRequest = false;
});

/**
 * Marks the next socket to be patched for forwarding. Must be called from `onRequestStart`, immediately after which
 * undici sends the headers.
 */
export function prepareSocket(): void {
	isProxyRequest = true;
}

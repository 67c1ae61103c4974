import {createServer} from 'node:net';
import {getMonotonicMs} from '../harness/clock.mjs';

/**
 * HTTP/1.1 on raw sockets: node:http does not expose the arrival time of a request's first byte, and its per-token
 * overhead is too high. All work except timestamping runs as one task per event loop iteration, so a burst of requests
 * or a large request does not delay the first byte of another.
 */
export function createHttpServer(handleRequest) {
	const taskQueue = [];
	function runNextTask() {
		taskQueue.shift()();
		if (taskQueue.length > 0) setImmediate(runNextTask);
	}
	const enqueueTask = task => taskQueue.push(task) === 1 && setImmediate(runNextTask);

	return createServer({noDelay: true}, socket => {
		let pendingRequest;
		socket.on('error', () => {});
		socket.on('data', chunk => {
			const atMs = getMonotonicMs();
			pendingRequest ??= {socket, firstByteMs: atMs, chunks: [], bytes: 0};
			const request = pendingRequest;
			request.chunks.push(chunk);
			request.bytes += chunk.length;
			if (!request.path) parseHeaders(request);
			if (request.path && request.bytes >= request.headBytes + request.bodyBytes) {
				request.lastByteMs = atMs;
				pendingRequest = undefined;
				enqueueTask(() => handleRequest(request));
			} else {
				socket.pause();
				enqueueTask(() => socket.resume());
			}
		});
	});
}

let scratchBuffer = Buffer.alloc(0);

/** The returned buffer is valid until the next call. Allocating for each large body would cost more than the copy. */
function joinChunks({chunks, bytes}) {
	if (scratchBuffer.length < bytes) scratchBuffer = Buffer.alloc(bytes * 2);
	chunks.reduce((offset, chunk) => offset + chunk.copy(scratchBuffer, offset), 0);
	return scratchBuffer.subarray(0, bytes);
}

function parseHeaders(request) {
	const bytes = joinChunks(request);
	const end = bytes.indexOf('\r\n\r\n');
	if (end === -1) return;
	const head = bytes.toString('latin1', 0, end);
	request.path = head.split(/[ ?]/, 2)[1];
	request.headBytes = end + 4;
	request.bodyBytes = Number(/^content-length: *(\d+)/im.exec(head)?.[1] ?? 0);
}

export const getBody = request => joinChunks(request).subarray(request.headBytes);

export function sendResponse(socket, content, status = '200 OK') {
	const [type, text] =
		typeof content === 'string' ? ['text/plain', content] : ['application/json', JSON.stringify(content)];
	socket.write(
		`HTTP/1.1 ${status}\r\nserver: uvicorn\r\ncontent-length: ${Buffer.byteLength(text)}\r\ncontent-type: ${type}\r\n\r\n${text}`,
	);
}

export const streamHead =
	'HTTP/1.1 200 OK\r\nserver: uvicorn\r\ncontent-type: text/event-stream; charset=utf-8\r\ntransfer-encoding: chunked\r\n\r\n';

/** Formats one ASCII server-sent event as a separate HTTP chunk. */
export function formatSseEvent(data, name) {
	const text = `${name ? `event: ${name}\n` : ''}data: ${data}\n\n`;
	return `${text.length.toString(16)}\r\n${text}\r\n`;
}

export const streamEnd = '0\r\n\r\n';

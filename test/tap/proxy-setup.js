import {createHash} from 'node:crypto';
import {once} from 'node:events';
import {createServer, request} from 'node:http';
import {connect, createServer as createTcpServer} from 'node:net';
import {onTestFinished} from 'vitest';
import {parseAddress} from '../../source/api/http/address.ts';
import {createCaptureCollector} from '../../source/tap/proxy/collect.ts';
import {startReverseProxy} from '../../source/tap/proxy/reverse-proxy.ts';
import {getTestClock} from '../helpers/virtual-clock.js';

const chatPath = '/v1/chat/completions';

export const computeSha256 = bytes => createHash('sha256').update(bytes).digest('hex');

export const buildProxyOptions = (url, options) => ({
	server: parseAddress(url, '--url'),
	listen: {host: '127.0.0.1', port: 0},
	trust: {},
	proxies: {},
	...options,
});

async function listenOnLoopback(server, port = 0) {
	const sockets = new Set();
	server.on('connection', socket => sockets.add(socket.on('error', () => {})));
	await once(server.listen(port, '127.0.0.1'), 'listening');
	function closeServer() {
		for (const socket of sockets) socket.destroy();
		return new Promise(resolve => server.close(resolve));
	}
	onTestFinished(closeServer);
	return {
		server,
		sockets,
		close: closeServer,
		port: server.address().port,
		url: `http://127.0.0.1:${server.address().port}`,
	};
}

export const startHttpServer = (listener, port) => listenOnLoopback(createServer(listener), port);
export const startTcpServer = listener => listenOnLoopback(createTcpServer(listener));

/** Starts a server that echoes each request body and records the request in `seen`. */
export async function startEchoServer(port) {
	const receivedRequests = [];
	const server = await startHttpServer(async (incoming, response) => {
		receivedRequests.push(incoming);
		response.end(Buffer.concat(await incoming.toArray().catch(() => [])));
	}, port);
	return {...server, seen: receivedRequests};
}

export function collectCaptures() {
	const finishedCaptures = [];
	const unmeasuredReasons = [];
	const listener = {
		onFinished: capture => finishedCaptures.push(capture),
		onUnmeasured: reason => unmeasuredReasons.push(reason),
	};
	return {...createCaptureCollector(listener), finished: finishedCaptures, unmeasured: unmeasuredReasons};
}

export async function startProxy(url, options, onCopy) {
	const captures = collectCaptures();
	const tap = await startReverseProxy(
		{...buildProxyOptions(url, options), clock: getTestClock()},
		onCopy ?? captures.onCapture,
	);
	onTestFinished(tap.close);
	return {...tap, ...captures};
}

export const openRequest = (tap, options) => request(tap.url, {method: 'POST', path: chatPath, ...options});

export async function sendRequest(tap, {body, ...options} = {}) {
	const [response] = await once(openRequest(tap, options).end(body), 'response');
	const bytes = Buffer.concat(await response.toArray());
	return {response, status: response.statusCode, bytes, text: bytes.toString()};
}

/** Opens a socket for bytes that Node's HTTP client would not send. `text` accumulates the response. */
export function connectRawClient(tap, bytes) {
	const socket = connect(new URL(tap.url).port, '127.0.0.1').setEncoding('latin1');
	const client = {socket, text: '', closed: new Promise(resolve => socket.on('close', resolve))};
	socket.on('error', () => {});
	socket.on('data', text => {
		client.text += text;
	});
	socket.write(bytes, 'latin1');
	return client;
}

export async function pollUntil(predicate) {
	while (!predicate()) await new Promise(resolve => setTimeout(resolve, 1));
}

import {randomBytes} from 'node:crypto';
import {once} from 'node:events';
import {Agent} from 'node:http';
import {describe, expect, test} from 'vitest';
import {protocols} from '../../source/api/protocols/all-protocols.ts';
import {sleepMilliseconds} from '../helpers/mock-server.js';
import {
	computeSha256,
	connectRawClient,
	openRequest,
	pollUntil,
	sendRequest,
	startEchoServer,
	startHttpServer,
	startProxy,
	startTcpServer,
} from './proxy-setup.js';

const mebibyte = 2 ** 20;
const closeHeaders = 'Host: localhost\r\nConnection: close\r\n\r\n';

describe('it is transparent', () => {
	test.each(['POST', 'PUT', 'PATCH', 'DELETE', 'GET'])('the body of a %s, with a length or in chunks', async method => {
		const server = await startEchoServer();
		const tap = await startProxy(server.url);
		const body = randomBytes(mebibyte + 1);
		for (const headers of [{'content-length': body.length}, {'transfer-encoding': 'chunked'}]) {
			expect(computeSha256((await sendRequest(tap, {method, path: '/a%2Fb//c?d=%20&d', headers, body})).bytes)).toBe(
				computeSha256(body),
			);
			expect(server.seen.at(-1)).toMatchObject({method, url: '/a%2Fb//c?d=%20&d'});
		}
	});

	test('headers keep their order, case, repeats and bytes, and hop-by-hop headers are removed', async () => {
		const headers = 'X-b: 1\r\nx-A: caf\xe9\r\nX-b: 2\r\nSet-Cookie: a\r\nset-cookie: b\r\nX-Empty: \r\n';
		const hopByHopHeaders = 'Connection: close, x-hop\r\nX-Hop: 1\r\nProxy-Authorization: a\r\n';
		let received = '';
		const server = await startTcpServer(socket =>
			socket.once('data', bytes => {
				received = bytes.toString('latin1');
				socket.end(`HTTP/1.1 299 Just So\r\n${headers}${hopByHopHeaders}Content-Length: 2\r\n\r\nhi`, 'latin1');
			}),
		);
		const tap = await startProxy(`http://user:password@127.0.0.1:${server.port}`);
		const client = connectRawClient(tap, `GET / HTTP/1.1\r\nHost: localhost\r\n${headers}${hopByHopHeaders}\r\n`);
		await client.closed;
		expect(received).toBe(
			`GET / HTTP/1.1\r\nhost: 127.0.0.1:${server.port}\r\nconnection: keep-alive\r\n${headers}\r\n`,
		);
		expect(client.text).toBe(`HTTP/1.1 299 Just So\r\n${headers}Content-Length: 2\r\nConnection: close\r\n\r\nhi`);
	});

	test.each([
		['', '/v1/messages?beta=true', '/v1/messages?beta=true'],
		['/v1', '/metrics', '/metrics'],
		['/team/v1', '/v1/models', '/team/v1/models'],
		['/team/v1', '/health', '/team/health'],
		['/v1beta/openai', '/v1/models', '/v1beta/openai/models'],
		['/v1?key=secret', '/v1/messages?beta=true', '/v1/messages?beta=true'],
	])('under a --url that ends in "%s", %s goes to %s', async (urlSuffix, path, expected) => {
		const server = await startEchoServer();
		await sendRequest(await startProxy(server.url + urlSuffix), {path});
		expect(server.seen[0].url).toBe(expected);
	});

	test.each([
		['HEAD', 200],
		['GET', 204],
		['GET', 304],
	])('a %s that gets %i has no body, and leaves the connection usable', async (method, status) => {
		const server = await startHttpServer((request, response) =>
			request.url === '/next' ? response.end('next') : response.writeHead(status, {'content-length': 9}).end(),
		);
		const requests = `${method} / HTTP/1.1\r\nHost: localhost\r\n\r\nGET /next HTTP/1.1\r\n${closeHeaders}`;
		const client = connectRawClient(await startProxy(server.url), requests);
		await client.closed;
		expect(client.text).toMatch(
			new RegExp(`^HTTP/1.1 ${status} .*content-length: 9.*\r\n\r\nHTTP/1.1 200 .*next$`, 's'),
		);
	});

	test('100 Continue, early hints and trailers reach the client', async () => {
		const server = await startHttpServer((request, response) => {
			response.writeEarlyHints({link: '</a>; rel=preload'});
			response.addTrailers({'x-sum': '7'});
			request.pipe(response);
		});
		const request = openRequest(await startProxy(server.url), {headers: {expect: '100-continue'}});
		const statuses = [];
		request.on('information', ({statusCode}) => statuses.push(statusCode)).on('continue', () => request.end('body'));
		const [response] = await once(request, 'response');
		expect(String(await response.toArray())).toBe('body');
		expect(statuses).toEqual([100, 103]);
		expect(response.trailers).toEqual({'x-sum': '7'});
	});

	const continueHead = 'HTTP/1.1 100 Continue\r\n\r\n';
	const finalResponse = `HTTP/1.1 200 OK\r\nContent-Length: ${continueHead.length}\r\n\r\n${continueHead}`;
	test.each([
		['in one packet with the response', [continueHead + finalResponse]],
		['twice, around early hints', [`${continueHead}HTTP/1.1 103 Early Hints\r\n\r\n${continueHead}`, finalResponse]],
		['one byte at a time', [...(continueHead + finalResponse)]],
	])('an unsolicited 100 Continue that arrives %s does not fail the request', async (_, packets) => {
		const server = await startTcpServer(socket =>
			socket.setNoDelay().on('data', async () => {
				for (const packet of packets) {
					socket.write(packet);
					await sleepMilliseconds(1);
				}
			}),
		);
		const tap = await startProxy(server.url);
		for (let requestIndex = 0; requestIndex < 2; requestIndex++) {
			expect(await sendRequest(tap, {method: 'GET'})).toMatchObject({status: 200, text: continueHead});
			await sleepMilliseconds(500);
		}
	});

	test.each([
		['a 200 KB header', `Set-Cookie: a=${'x'.repeat(200_000)}`],
		['a UTF-8 file name', `Content-Disposition: attachment; filename="${Buffer.from('模型').toString('latin1')}"`],
		['a Latin-1 file name', 'Content-Disposition: attachment; filename="caf\xe9"'],
	])('a response with %s arrives unchanged', async (_, headerLine) => {
		const server = await startTcpServer(socket =>
			socket.once('data', () =>
				socket.end(`HTTP/1.1 200 OK\r\nContent-Length: 2\r\n${headerLine}\r\n\r\nok`, 'latin1'),
			),
		);
		const client = connectRawClient(await startProxy(server.url), `GET / HTTP/1.1\r\n${closeHeaders}`);
		await client.closed;
		expect(client.text).toMatch(/^HTTP\/1.1 200 .*\r\n\r\nok$/s);
		expect(client.text).toContain(`\r\n${headerLine}\r\n`);
	});

	test.each([
		['no Host header', ''],
		['an unknown Expect header', 'Host: localhost\r\nExpect: other\r\n'],
	])('a request with %s is forwarded', async (_, headerLines) => {
		const tap = await startProxy((await startEchoServer()).url);
		const client = connectRawClient(tap, `GET / HTTP/1.1\r\n${headerLines}Connection: close\r\n\r\n`);
		await client.closed;
		expect(client.text).toMatch(/^HTTP\/1.1 200 /);
	});

	test('both bodies stream, and neither times out after an idle hour', async () => {
		const server = await startHttpServer((request, response) => request.pipe(response));
		const request = openRequest(await startProxy(server.url));
		request.write('one');
		const [response] = await once(request, 'response');
		expect(String(await once(response, 'data'))).toBe('one');
		await sleepMilliseconds(3_600_000);
		request.end('two');
		expect(String(await once(response, 'data'))).toBe('two');
	});

	test('a response sent before the body is read reaches the client, although the server then closes', async () => {
		const server = await startTcpServer(socket =>
			socket.once('data', () => {
				socket.write('HTTP/1.1 401 Unauthorized\r\nContent-Length: 9\r\n\r\nwrong key');
				socket.destroy();
			}),
		);
		const tap = await startProxy(server.url);
		for (let round = 0; round < 20; round++) {
			expect(await sendRequest(tap, {body: Buffer.alloc(2 * mebibyte)})).toMatchObject({
				status: 401,
				text: 'wrong key',
			});
		}
		await pollUntil(() => tap.finished.length === 20);
		expect(tap.finished[19].body).toHaveLength(2 * mebibyte);
	});

	test("a forward proxy gets repeated headers, and the server's own address", async () => {
		const proxy = await startEchoServer();
		const tap = await startProxy('http://model.invalid:8000', {proxies: {http: proxy.url}});
		expect((await sendRequest(tap, {headers: {'x-a': ['1', '2']}, body: 'hello'})).text).toBe('hello');
		expect(proxy.seen[0].url).toBe('http://model.invalid:8000/v1/chat/completions');
		expect(proxy.seen[0].headers).toMatchObject({'x-a': '1, 2', host: 'model.invalid:8000'});
	});
});

describe('back-pressure', () => {
	const totalBytes = 128 * mebibyte;

	/** Writes `totalBytes` to `stream`. Resolves to the bytes written by the time that backpressure blocks it. */
	function writeUntilBlocked(stream) {
		const chunk = Buffer.alloc(mebibyte);
		let bytesWritten = 0;
		void (async () => {
			for (; bytesWritten < totalBytes; bytesWritten += chunk.length)
				if (!stream.write(chunk)) await once(stream, 'drain');
			stream.end();
		})();
		return sleepMilliseconds(1000).then(() => bytesWritten);
	}

	const countBytes = stream => stream.reduce((count, bytes) => count + bytes.length, 0);

	test('a client that does not read blocks the server, and loses no data', async () => {
		let bytesAtStall;
		const server = await startHttpServer((_, response) => {
			bytesAtStall = writeUntilBlocked(response);
		});
		const [response] = await once(openRequest(await startProxy(server.url), {path: '/file'}).end(), 'response');
		expect(await bytesAtStall).toBeLessThan(totalBytes / 2);
		expect(await countBytes(response)).toBe(totalBytes);
	});

	test('a server that does not read blocks the client, and loses no data', async () => {
		const {server, url} = await startHttpServer(() => {});
		const requestEvent = once(server, 'request');
		const bytesAtStall = writeUntilBlocked(openRequest(await startProxy(url), {path: '/file'}).on('error', () => {}));
		const [request] = await requestEvent;
		expect(await bytesAtStall).toBeLessThan(totalBytes / 2);
		expect(await countBytes(request)).toBe(totalBytes);
	});
});

describe('disconnects', () => {
	test.each(['before', 'during'])('a client disconnect %s the response propagates to the server', async phase => {
		const {server, url} = await startHttpServer((request, response) => {
			request.resume();
			if (phase === 'during') response.write('a');
		});
		const tap = await startProxy(url);
		const request = openRequest(tap).on('error', () => {});
		request.end('{}');
		const [, response] = await once(server, 'request');
		if (phase === 'during') await once(request, 'response');
		request.destroy();
		await once(response, 'close');
		await pollUntil(() => tap.finished.length > 0);
		expect(tap.finished[0].fault.kind).toBe('aborted');
	});

	test('a client that disconnects during its upload leaves the server with an incomplete request, and is counted', async () => {
		const server = await startEchoServer();
		const tap = await startProxy(server.url);
		const request = openRequest(tap).on('error', () => {});
		request.write('half');
		await pollUntil(() => server.seen.length > 0);
		request.destroy();
		await pollUntil(() => server.seen[0].destroyed && tap.unmeasured.length > 0);
		expect(server.seen[0].complete).toBe(false);
		expect(tap.unmeasured).toEqual(['request_cut_short']);
	});

	test('a response that the server aborts is forwarded up to that point, and left incomplete', async () => {
		const server = await startTcpServer(socket =>
			socket.once('data', () => socket.end('HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n')),
		);
		const client = connectRawClient(await startProxy(server.url), 'GET / HTTP/1.1\r\nHost: localhost\r\n\r\n');
		await client.closed;
		expect(client.text).toMatch(/\r\n\r\n4\r\nhalf\r\n$/);
	});

	test.each(protocols)('a server that is down gives a 502 of $name, and the tap keeps running', async protocol => {
		const server = await startEchoServer();
		const tap = await startProxy(`${server.url}?key=secret`);
		await sendRequest(tap, {path: '/health'});
		await server.close();
		const {status, text} = await sendRequest(tap, {path: `/v1${protocol.path}`, body: Buffer.alloc(mebibyte)});
		const message = `turnscope tap got no response from ${server.url}: connection refused.`;
		expect([status, JSON.parse(text)]).toEqual([502, protocol.buildErrorBody(502, message)]);
		await pollUntil(() => tap.finished.length > 0);
		expect(tap.finished[0]).toMatchObject({status: null, fault: {kind: 'network'}});
		await startEchoServer(server.port);
		expect((await sendRequest(tap, {body: 'back'})).text).toBe('back');
	});

	test('a connection that the server closes just as it is reused loses no request', async () => {
		const usedSockets = new Set();
		const server = await startHttpServer(async (request, response) => {
			if (usedSockets.has(request.socket)) return request.socket.destroy();
			usedSockets.add(request.socket);
			response.end(Buffer.concat(await request.toArray()));
		});
		const tap = await startProxy(server.url);
		for (const size of [10, 0, 10, mebibyte, 9 * mebibyte, 10]) {
			const body = randomBytes(size);
			expect(computeSha256((await sendRequest(tap, {body})).bytes)).toBe(computeSha256(body));
		}
	});

	test('an idle upstream connection is reused only by its own client, and closes with it', async () => {
		const server = await startEchoServer();
		const tap = await startProxy(server.url);
		const agents = [new Agent({keepAlive: true}), new Agent({keepAlive: true})];
		for (const agent of [agents[0], agents[1], agents[0], agents[1]]) {
			await sendRequest(tap, {agent, body: 'hello'});
			await sleepMilliseconds(500);
		}
		const upstreamSockets = [...server.sockets];
		expect(server.seen.map(({socket}) => upstreamSockets.indexOf(socket))).toEqual([0, 1, 0, 1]);
		agents[0].destroy();
		await pollUntil(() => upstreamSockets[0].destroyed);
		expect(upstreamSockets[1].destroyed).toBe(false);
	});

	test.each([0, 300, 5000])('a request is sent once when the server disconnects after %i ms', async delay_ms => {
		let requestCount = 0;
		const server = await startHttpServer(async (request, response) => {
			await request.toArray();
			if (++requestCount === 1) return response.end();
			await sleepMilliseconds(delay_ms);
			request.socket.destroy();
		});
		const tap = await startProxy(server.url);
		await sendRequest(tap, {body: '{}'});
		await sleepMilliseconds(500);
		expect((await sendRequest(tap, {body: '{}'})).status).toBe(502);
		expect(requestCount).toBe(2);
	});
});

describe('upgrades', () => {
	const upgradeRequest = 'GET /ws HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n';
	const upgradeResponse = 'HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n';

	test.each(['client', 'server'])('bytes pass both ways until the %s disconnects', async side => {
		const server = await startTcpServer(socket =>
			socket.once('data', () => {
				socket.write(`${upgradeResponse}hello `);
				socket.pipe(socket);
			}),
		);
		const client = connectRawClient(await startProxy(server.url), `${upgradeRequest}early `);
		await pollUntil(() => client.text.endsWith('early '));
		client.socket.write('late');
		await pollUntil(() => client.text.endsWith('late'));
		expect(client.text).toBe(`${upgradeResponse}hello early late`);
		const [serverSocket] = server.sockets;
		(side === 'client' ? client.socket : serverSocket).destroy();
		await pollUntil(() => client.socket.destroyed && serverSocket.destroyed);
	});

	test.each([
		['/v1/responses', 4],
		['/ws', 0],
	])('the client messages of a WebSocket at %s count as %i unmeasured requests', async (path, expectedCount) => {
		const server = await startTcpServer(socket =>
			socket.once('data', () => {
				socket.write(upgradeResponse);
				socket.pipe(socket);
			}),
		);
		const tap = await startProxy(server.url);
		const client = connectRawClient(tap, upgradeRequest.replace('/ws', path));
		await pollUntil(() => client.text === upgradeResponse);
		const createFrame = (header, payloadLength) =>
			Buffer.concat([Buffer.from(header), Buffer.from('mask'), Buffer.alloc(payloadLength, 0x81)]);
		const frames = Buffer.concat([
			createFrame([0x81, 0x80 | 5], 5),
			createFrame([0x81, 0x80 | 126, 1, 0], 256),
			createFrame([0x82, 0x80 | 127, 0, 0, 0, 0, 0, 1, 0, 0], 65_536),
			// One message in two fragments, with a ping between them.
			createFrame([0x01, 0x80 | 3], 3),
			createFrame([0x89, 0x80], 0),
			createFrame([0x80, 0x80 | 3], 3),
		]);
		for (const [start, end] of [
			[0, 1],
			[1, 14],
			[14, frames.length],
		]) {
			client.socket.write(frames.subarray(start, end));
			await pollUntil(() => client.text.length === upgradeResponse.length + end);
		}
		expect(client.text).toBe(upgradeResponse + frames.toString('latin1'));
		expect(tap.unmeasured).toEqual(Array(expectedCount).fill('websocket'));
	});

	test("a server's rejection of the upgrade is forwarded", async () => {
		const server = await startHttpServer((_, response) => response.writeHead(404, {'content-length': 2}).end('no'));
		const client = connectRawClient(await startProxy(server.url), upgradeRequest);
		await client.closed;
		expect(client.text).toMatch(/^HTTP\/1.1 404 .*\r\n\r\nno$/s);
	});

	test('a request that offers HTTP/2 is forwarded with its body, and measured', async () => {
		const tap = await startProxy((await startEchoServer()).url);
		expect((await sendRequest(tap, {headers: {connection: 'Upgrade', upgrade: 'h2c'}, body: 'hello'})).text).toBe(
			'hello',
		);
		await pollUntil(() => tap.finished.length > 0);
	});
});

describe('it forwards only to --url', () => {
	test('a forward-proxy request, or a path that escapes the prefix, is rejected', async () => {
		const server = await startEchoServer();
		const otherServer = await startEchoServer();
		const tap = await startProxy(`${server.url}/team`);
		const paths = [`${otherServer.url}/a`, '/../a', '/v1/%2E%2e/a', '/a/..%2f..', '/a\\..\\b'];
		for (const line of [`CONNECT 127.0.0.1:${otherServer.port}`, ...paths.map(path => `GET ${path}`)]) {
			const client = connectRawClient(tap, `${line} HTTP/1.1\r\n${closeHeaders}`);
			await client.closed;
			expect(client.text).toMatch(/^HTTP\/1.1 400 .*forwards only to/s);
		}
		expect(server.sockets.size + otherServer.sockets.size).toBe(0);
	});

	test('a redirect is passed on, not followed', async () => {
		const otherServer = await startEchoServer();
		const server = await startHttpServer((_, response) => response.writeHead(307, {location: otherServer.url}).end());
		expect((await sendRequest(await startProxy(server.url))).response.headers.location).toBe(otherServer.url);
		expect(otherServer.sockets.size).toBe(0);
	});

	test.each([
		['localhost:1', 200],
		['127.0.0.1', 200],
		['[::1]:1', 200],
		['page.example', 403],
		['127.0.0.1.page.example', 403],
		['0.0.0.0', 403],
	])('on loopback the host name %s gets %i', async (host, status) => {
		expect((await sendRequest(await startProxy((await startEchoServer()).url), {headers: {host}})).status).toBe(status);
	});

	test('a port that is in use is rejected with a fix', async () => {
		const {url, port} = await startEchoServer();
		await expect(startProxy(url, {listen: {host: '127.0.0.1', port}})).rejects.toThrow(/is in use.*--port 0/);
	});
});

import {execFileSync, spawn} from 'node:child_process';
import {once} from 'node:events';
import {readFileSync} from 'node:fs';
import {createServer as createHttp2Server, createSecureServer} from 'node:http2';
import {connect} from 'node:net';
import {join} from 'node:path';
import {describe, expect, onTestFinished, test} from 'vitest';
import {limits} from '../../source/base/limits.ts';
import {discoverLocalServer} from '../../source/server/discover.ts';
import {identifyServer} from '../../source/server/identify.ts';
import {ServerSession} from '../../source/server/session.ts';
import {bundlePath, createTempDirectory} from '../helpers/cli.js';
import {openTestTarget, sendChatRequest} from '../helpers/client.js';
import {createChildEnvironment} from '../helpers/environment.js';
import {prepareLoopArguments, readResult, runLoop, startTestServer} from '../helpers/loop.js';
import {sleepMilliseconds, startMockServer} from '../helpers/mock-server.js';
import {getTestClock} from '../helpers/virtual-clock.js';

const metricsRoutes = {'/metrics': call => call.text(200, 'vllm:num_requests_running 0\n')};
const hasIpv6 = await startMockServer({host: '::1'}).then(
	mock => mock.close().then(() => true),
	() => false,
);

/** Creates a private CA and a server certificate signed by it for `subjectAltNames`. */
function createCertificates(subjectAltNames) {
	const cwd = createTempDirectory();
	const createCertificate = (name, ...extraArguments) => {
		const keyArguments = [
			'-newkey',
			'ec',
			'-pkeyopt',
			'ec_paramgen_curve:prime256v1',
			'-nodes',
			'-keyout',
			`${name}.key`,
		];
		const args = [
			'req',
			'-x509',
			'-days',
			'2',
			...keyArguments,
			'-out',
			`${name}.pem`,
			'-subj',
			`/CN=${name}`,
			...extraArguments,
		];
		execFileSync('openssl', args, {cwd, stdio: 'pipe'});
	};
	createCertificate('authority');
	createCertificate(
		'server',
		'-CA',
		'authority.pem',
		'-CAkey',
		'authority.key',
		'-addext',
		`subjectAltName=${subjectAltNames}`,
	);
	const readPemFile = name => readFileSync(join(cwd, name));
	return {caFile: join(cwd, 'authority.pem'), tls: {key: readPemFile('server.key'), cert: readPemFile('server.pem')}};
}

test('a path prefix is kept, and a server with nothing but chat and models is enough', async () => {
	const mock = await startTestServer({prefix: '/gw'});
	const {status, result} = await runLoop(`${mock.url}/v1/`);
	expect(status).toBe(0);
	expect(mock.calls.filter(({path}) => !path.startsWith('/gw/') || /\/\/|v1\/v1/.test(path))).toEqual([]);
	expect(mock.calls.filter(({headers}) => 'authorization' in headers)).toEqual([]);
	expect(result.server.metrics).toBe(false);
	expect(result.loops[0].levels[0]).toMatchObject({turns_ok: 3, prefix_cache_hit_rate: null});
});

test.for([
	['localhost', '127.0.0.1'],
	['localhost', '::1'],
	['[::1]', '::1'],
])('%s reaches a server on %s alone', async ([name, host], {skip}) => {
	skip(host === '::1' && !hasIpv6);
	const mock = await startTestServer({host});
	const {server} = await openTestTarget({url: `${name}:${mock.port}`});
	expect((await sendChatRequest(server)).error).toBeNull();
});

describe('HTTPS', () => {
	test('a private CA is rejected with a fix, and --ca-file covers chat and metrics', async () => {
		const {caFile, tls} = createCertificates('IP:127.0.0.1');
		const mock = await startTestServer({tls, routes: metricsRoutes});
		const rejectedRun = await runLoop(mock);
		expect(rejectedRun).toMatchObject({status: 3, stderr: expect.stringMatching(/certificate.*--ca-file.*--insecure/)});
		expect(mock.calls).toEqual([]);
		const {status, result} = await runLoop(mock, {args: ['--ca-file', caFile]});
		expect([status, result.server.metrics]).toEqual([0, true]);
	});

	test('the host name is verified, unless --insecure is given', async () => {
		const {caFile, tls} = createCertificates('DNS:other.test');
		const {url} = await startTestServer({tls, routes: metricsRoutes});
		expect((await sendChatRequest((await openTestTarget({url, 'ca-file': caFile})).server)).error).toMatch(
			/certificate.*a name/,
		);
		const target = await openTestTarget({url, 'metrics-url': [`${url}/metrics`], insecure: true});
		expect([
			(await sendChatRequest(target.server)).error,
			(await target.metrics.explicitClients[0].get('/metrics')).error,
		]).toEqual([null, null]);
	});

	test('to a plain HTTP port suggests http:', async () => {
		const {port} = await startTestServer();
		const {server} = await openTestTarget({url: `https://127.0.0.1:${port}`});
		expect((await sendChatRequest(server)).error).toMatch(/try http:/);
	});
});

describe('a proxy', () => {
	test('is bypassed for loopback traffic', async () => {
		const [mock, proxy] = [await startTestServer(), await startTestServer()];
		const {status, result} = await runLoop(mock, {env: {HTTP_PROXY: proxy.url, http_proxy: proxy.url}});
		expect([status, result.server.proxy, proxy.calls]).toEqual([0, null, []]);
	});

	test('carries other traffic, and is named without its password', async () => {
		const proxy = await startTestServer({prefix: 'http://gpu.test', reply: call => call.text(403, 'not pw-for-proxy')});
		const origin = `http://127.0.0.1:${proxy.port}`;
		const {server} = await openTestTarget({url: 'gpu.test'}, {HTTP_PROXY: origin.replace('//', '//me:pw-for-proxy@')});
		expect(new ServerSession(await identifyServer(server), {}).server.proxy).toBe(origin);
		expect((await sendChatRequest(server)).error).toMatch(/403.*\[hidden\]/);
		expect(proxy.measured[0].headers['proxy-authorization']).toBe(`Basic ${btoa('me:pw-for-proxy')}`);
	});

	test('that requires authentication produces a hint on passing credentials', async () => {
		const proxy = await startTestServer({before: call => call.text(407, '')});
		const {server} = await openTestTarget({url: 'gpu.test'}, {HTTP_PROXY: proxy.url});
		await expect(identifyServer(server)).rejects.toThrow(/through the proxy.*user:password@/);
	});

	test('tunnels HTTPS, and never sees the key', async () => {
		const {caFile, tls} = createCertificates('DNS:gpu.test');
		const [mock, proxy] = [await startTestServer({tls}), await startTestServer()];
		const tunnels = [];
		proxy.server.on('connect', (request, socket) => {
			tunnels.push([request.url, request.headers.authorization]);
			socket.write('HTTP/1.1 200 OK\r\n\r\n');
			const upstreamSocket = connect(mock.port, '127.0.0.1');
			socket.pipe(upstreamSocket).pipe(socket);
			for (const tunnelSocket of [socket, upstreamSocket]) tunnelSocket.on('error', () => {});
			onTestFinished(() => socket.destroy());
		});
		const {server} = await openTestTarget(
			{url: 'https://gpu.test', 'ca-file': caFile, 'api-key': 'example-key'},
			{https_proxy: proxy.url},
		);
		expect((await sendChatRequest(server)).error).toBeNull();
		expect(tunnels).toEqual([['gpu.test:443', undefined]]);
		expect(mock.measured[0].headers.authorization).toBe('Bearer example-key');
	});
});

describe('a reused connection', () => {
	async function sendSecondRequest(handleLaterRequest) {
		const mock = await startTestServer({reply: call => (call.index === 0 ? call.stream() : handleLaterRequest(call))});
		const {server} = await openTestTarget({url: mock.url});
		await sendChatRequest(server);
		return {reply: await sendChatRequest(server), calls: mock.measured};
	}

	test('that the server has closed is replaced once, and the request timer restarts', async () => {
		const {reply: completion, calls} = await sendSecondRequest(call =>
			call.index === 1 ? call.request.socket.destroy() : call.stream(),
		);
		expect(completion).toMatchObject({outcome: 'ok', reconnected: true});
		expect(calls[1].request.socket).toBe(calls[0].request.socket);
		expect(completion.sent_s * 1000).toBeGreaterThan(calls[1].received_ms);
	});

	test('is not replaced twice', async () => {
		const {reply: completion, calls} = await sendSecondRequest(call => call.request.socket.destroy());
		expect([completion.outcome, calls.length]).toEqual(['error', 3]);
	});

	test('is not replaced once a response has begun', async () => {
		const {reply: completion, calls} = await sendSecondRequest(call => call.request.socket.end('HTTP/1.1 200 OK\r\n'));
		expect([completion.outcome, completion.reconnected, calls.length]).toEqual(['error', false, 2]);
	});
});

describe('many streams', () => {
	const step = {agents: 256, turns: 1};

	test('256 are open at once', async () => {
		const mock = await startTestServer({
			reply: ({index}) => index === 255 && mock.measured.map(call => call.stream({gap_ms: 0})),
		});
		const {status, result} = await runLoop(mock, {step});
		expect([status, result.levels[0].requests_ok]).toEqual([0, 256]);
	});

	test('the open file limit is reported as a client-side limit', async () => {
		const mock = await startTestServer({reply: call => sleepMilliseconds(1200).then(() => call.stream({gap_ms: 0}))});
		const cwd = createTempDirectory();
		const args = [
			bundlePath,
			...prepareLoopArguments(cwd, step),
			'--url',
			`localhost:${mock.port}`,
			'--out',
			'result.json',
		];
		const shellArguments = ['-c', 'ulimit -n 128 && exec "$@"', 'sh', process.execPath, ...args];
		const [status] = await once(
			spawn('sh', shellArguments, {cwd, env: createChildEnvironment(cwd), stdio: 'ignore'}),
			'exit',
		);
		const result = readResult(join(cwd, 'result.json'));
		expect([status, result.status_reason]).toEqual([1, null]);
		expect(Object.keys(result.levels[0].errors)).toEqual([expect.stringMatching(/limit of open files.*ulimit -n/)]);
		expect(result.levels[0].requests_ok).toBe(mock.measured.length);
	});
});

test('metrics over the size limit are rejected', async () => {
	const {url} = await startTestServer({
		routes: {'/metrics': call => call.write(Buffer.alloc(limits.metricsBytes + 1, '#'))},
	});
	const {server} = await openTestTarget({url});
	expect(await server.get('/metrics', {timeout_s: 60})).toMatchObject({
		text: '',
		error: expect.stringMatching(/limit/),
	});
});

describe('discovery', () => {
	const {signal} = new AbortController();
	const startFixedResponseServer = (status, body) => startTestServer({before: call => call.json(status, body)});

	test('prefers a model list to a 401, and skips other servers', async () => {
		const [unrelatedServer, authenticatedServer, openServer] = [
			await startFixedResponseServer(200, {}),
			await startFixedResponseServer(401, {}),
			await startTestServer(),
		];
		expect(
			(
				await discoverLocalServer({clock: getTestClock(), signal}, [
					unrelatedServer.port,
					authenticatedServer.port,
					openServer.port,
				])
			).displayUrl,
		).toBe(`http://localhost:${openServer.port}`);
		expect(
			(await discoverLocalServer({clock: getTestClock(), signal}, [unrelatedServer.port, authenticatedServer.port]))
				.displayUrl,
		).toBe(`http://localhost:${authenticatedServer.port}`);
	});

	test('mentions the demo when no server responds', async () => {
		const {port} = await startFixedResponseServer(404, {});
		await expect(discoverLocalServer({clock: getTestClock(), signal}, [port])).rejects.toMatchObject({
			errorKind: 'server',
			message: expect.stringMatching(/demo/),
		});
	});
});

test.each([
	['https', () => createSecureServer(createCertificates('IP:127.0.0.1').tls)],
	['http', () => createHttp2Server()],
])('an HTTP/2-only server at an %s URL is named as the cause', async (scheme, createServer) => {
	getTestClock().followRealTime();
	const server = createServer().listen(0, '127.0.0.1');
	onTestFinished(() => void server.close());
	await once(server, 'listening');
	const {status, stderr} = await runLoop(`${scheme}://127.0.0.1:${server.address().port}`, {args: ['--insecure']});
	expect(status).toBe(3);
	expect(stderr).toMatch(/only HTTP\/2.*enable HTTP\/1\.1/s);
});

test.each([
	[{error: 'no such endpoint'}, 'no such endpoint'],
	[{error: {message: 'unknown route'}}, 'unknown route'],
	[{detail: 'wrong prefix'}, 'wrong prefix'],
])('an error body with status 200 in place of the model list is quoted: %j', async (body, message) => {
	const server = await startTestServer({before: call => call.json(200, body)});
	const {status, stderr} = await runLoop(server);
	expect([status, stderr]).toEqual([3, expect.stringContaining(`lists no model (HTTP 200: ${message})`)]);
});

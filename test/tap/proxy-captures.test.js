import {once} from 'node:events';
import {join} from 'node:path';
import {fileURLToPath} from 'node:url';
import {MessageChannel, Worker} from 'node:worker_threads';
import {createBrotliCompress, createDeflate, createGzip, gzipSync} from 'node:zlib';
import {build} from 'esbuild';
import {describe, expect, onTestFinished, test} from 'vitest';
import {createRedactor} from '../../source/api/http/secrets.ts';
import {createRelativeClock, systemClock} from '../../source/base/clock.ts';
import {createCaptureSender, receiveCaptures} from '../../source/tap/proxy/channel.ts';
import {parseCapture} from '../../source/tap/proxy/parse-capture.ts';
import {createTempDirectory} from '../helpers/cli.js';
import {createChunk, sleepMilliseconds, startMockServer} from '../helpers/mock-server.js';
import {getTestClock} from '../helpers/virtual-clock.js';
import {
	buildProxyOptions,
	collectCaptures,
	pollUntil,
	sendRequest,
	startEchoServer,
	startHttpServer,
	startProxy,
} from './proxy-setup.js';

const body = JSON.stringify({model: 'mock', stream: true, max_tokens: 11, messages: [{role: 'user', content: 'Hi'}]});

async function readFirstCapture(tap) {
	await pollUntil(() => tap.finished.length > 0);
	return parseCapture(tap.finished[0], {clock: getTestClock(), redactText: createRedactor([])});
}

const formatSseEvent = (...args) => `data: ${JSON.stringify(createChunk(...args))}\n\n`;

describe('a capture', () => {
	test('gives the request, and the times and counts of the reply', async () => {
		const server = await startMockServer({reply: call => call.stream({ttft_ms: 700, gap_ms: 20})});
		onTestFinished(server.close);
		const tap = await startProxy(server.url);
		await sendRequest(tap, {body});
		const {request, reply} = await readFirstCapture(tap);
		expect(request.conversation.messages).toHaveLength(1);
		expect(reply).toMatchObject({outcome: 'ok', usage: {output: 11}});
		expect(reply.content).toBe(' each test runs fast code with some data from this file');
		expect(reply.first_s - reply.sent_s).toBeCloseTo(0.7, 3);
		expect(reply.decode_tok_s).toBeCloseTo(50, 0);
		expect(tap.getInFlightCaptures()).toEqual([]);
	});

	/** A zstd frame header, and a builder of raw (uncompressed) blocks. */
	const zstdFrameHeader = Buffer.from('28b52ffd0050', 'hex');
	const buildZstdBlock = text =>
		Buffer.concat([Buffer.from([(text.length << 3) & 255, text.length >> 5, 0]), Buffer.from(text)]);

	test.each(['gzip', 'deflate', 'br', 'zstd'])('of a %s stream keeps the time of each token', async encoding => {
		const server = await startHttpServer(async (_, response) => {
			response.writeHead(200, {'content-encoding': encoding});
			const compressor = {gzip: createGzip, deflate: createDeflate, br: createBrotliCompress}[encoding]?.();
			if (compressor) compressor.pipe(response);
			else response.write(zstdFrameHeader);
			for (const text of [formatSseEvent({content: 'a'}), formatSseEvent({content: 'b'}, 'stop')]) {
				await sleepMilliseconds(1000);
				if (compressor) await new Promise(resolve => compressor.write(text, () => compressor.flush(resolve)));
				else response.write(buildZstdBlock(text));
			}
			(compressor ?? response).end();
		});
		const tap = await startProxy(server.url);
		const {bytes} = await sendRequest(tap, {body: gzipSync(body), headers: {'content-encoding': 'gzip'}});
		expect(bytes.includes('data: ')).toBe(encoding === 'zstd');
		const {reply} = await readFirstCapture(tap);
		expect(reply).toMatchObject({outcome: 'ok', content: 'ab'});
		expect(reply.first_s - reply.sent_s).toBeCloseTo(1, 2);
		expect(reply.last_s - reply.sent_s).toBeCloseTo(2, 2);
	});

	test.each([
		['is not JSON', {body: '{'}],
		['is not the gzip that it claims', {body, headers: {'content-encoding': 'gzip'}}],
		['decompresses past the limit', {body: gzipSync(body.padEnd(2 ** 25 + 1)), headers: {'content-encoding': 'gzip'}}],
	])('whose body %s reads as null', async (_, request) => {
		const tap = await startProxy((await startEchoServer()).url);
		expect((await sendRequest(tap, request)).status).toBe(200);
		expect(await readFirstCapture(tap)).toBeNull();
	});

	test('contains no credential, and distinguishes clients by their key', async () => {
		const server = await startHttpServer((_, response) => response.writeHead(200, {'set-cookie': 'secret'}).end());
		const tap = await startProxy(server.url);
		const identityHeaders = {'user-agent': 'agent/1', 'x-session-id': 's1'};
		for (const key of ['secret-a', 'secret-b', 'secret-a']) {
			const headers = {...identityHeaders, authorization: key, 'x-api-key': key, cookie: key};
			await sendRequest(tap, {path: '/v1/chat/completions?key=secret', headers, body});
		}
		await pollUntil(() => tap.finished.length === 3);
		const [firstCapture, secondCapture, thirdCapture] = tap.finished;
		expect(JSON.stringify(tap.finished)).not.toContain('secret');
		expect(firstCapture.headers).toEqual(identityHeaders);
		expect(firstCapture.client).toBe(thirdCapture.client);
		expect(firstCapture.client).not.toBe(secondCapture.client);
	});

	test("keeps a server's quote of the prompt out of the error that may be saved", async () => {
		const server = await startHttpServer((_, response) => response.writeHead(422).end('{"detail":"bad input: Hi"}'));
		const tap = await startProxy(server.url);
		await sendRequest(tap, {body});
		expect(await readFirstCapture(tap)).toMatchObject({reply: {error: 'HTTP 422'}});
	});

	test.each([
		['request_too_large', {requestBytes: 10}],
		['reply_too_large', {responseBytes: 10}],
	])('past a limit is counted as %s, and the request is forwarded', async (reason, limits) => {
		const tap = await startProxy((await startEchoServer()).url, {limits});
		expect((await sendRequest(tap, {body})).text).toBe(body);
		await tap.close();
		expect(tap).toMatchObject({unmeasured: [reason], finished: []});
		expect(tap.getInFlightCaptures()).toEqual([]);
	});

	test.each([
		['body', `{"choices":[${'{},'.repeat(600_000)}{}]}`, true],
		['event', `data: {"choices":[${'{},'.repeat(600_000)}{}]}\n\n`, true],
		['stream of small events', `data: {"choices":[${'{},'.repeat(600)}{}]}\n\n`.repeat(1000), false],
	])('of a response applies the limit of JSON values to one %s', async (_, responseBody, isTooLarge) => {
		const tap = await startProxy((await startHttpServer((_, response) => response.end(responseBody))).url);
		await sendRequest(tap, {body});
		await pollUntil(() => tap.finished.length > 0);
		const outcome = await parseCapture(tap.finished[0], {clock: systemClock, redactText: text => text});
		if (isTooLarge) expect(outcome).toBe('reply_too_large');
		else expect(outcome.reply.status).toBe(200);
	});

	test('that throws does not affect the request', async () => {
		const tap = await startProxy((await startEchoServer()).url, {}, () => {
			throw new Error('injected capture listener failure');
		});
		expect((await sendRequest(tap, {body})).text).toBe(body);
	});
});

describe('the channel', () => {
	function emitCapture({onCapture}, id, chunkCount) {
		onCapture({type: 'request', id, head: {received_s: 1}, body: [Buffer.from('a'), Buffer.alloc(9999)]});
		onCapture({type: 'reply', id, status: 200, headers: {}});
		for (let at_s = 2; at_s < 2 + chunkCount; at_s++)
			onCapture({type: 'read', id, at_s, bytes: Buffer.alloc(1000, id)});
		onCapture({type: 'end', id, at_s: 100, fault: null});
	}

	test('drops and counts complete captures while the receiver is blocked, and recovers', async () => {
		const {port1, port2} = new MessageChannel();
		const sender = createCaptureSender(port1, systemClock, 40_000);
		for (let id = 1; id <= 100; id++) emitCapture(sender, id, id === 3 ? 50 : 2);
		const captures = collectCaptures();
		const done = receiveCaptures(port2, systemClock, captures.onCapture);
		await once(port1, 'message');
		emitCapture(sender, 101, 2);
		sender.close();
		await done;
		expect(captures.finished.map(capture => capture.id)).toEqual([1, 2, 101]);
		expect(captures.unmeasured).toEqual(Array(98).fill('backlog'));
		expect(captures.getInFlightCaptures()).toEqual([]);
		expect([...captures.finished[1].reads]).toEqual([2, 3].map(at_s => ({at_s, bytes: Buffer.alloc(1000, 2)})));
	});
});

describe('in a worker thread', () => {
	/** Stub for the main thread: transfers the capture port, then blocks. */
	const entrySource = `
		import {parentPort, workerData} from 'node:worker_threads';
		import {startReverseProxyThread} from './thread.ts';
		import {runReverseProxyWorker} from './worker.ts';
		if (workerData.role === 'pass-through') runReverseProxyWorker(workerData);
		else startReverseProxyThread(workerData.options, console.error).then(({url, capturePort, close}) => {
			parentPort.postMessage({url, capturePort}, [capturePort]);
			Atomics.wait(workerData.blockFlag, 0, 0);
			return close();
		}, error => parentPort.postMessage({refusal: error.message}));`;

	async function startThread(options) {
		const outfile = join(createTempDirectory(), 'entry.cjs');
		await build({
			stdin: {contents: entrySource, resolveDir: fileURLToPath(new URL('../../source/tap/proxy', import.meta.url))},
			bundle: true,
			platform: 'node',
			outfile,
			banner: {js: `const importMeta = {url: require('node:url').pathToFileURL(__filename).href};`},
			define: {'import.meta': 'importMeta'},
		});
		const blockFlag = new Int32Array(new SharedArrayBuffer(4));
		const worker = new Worker(outfile, {workerData: {options, blockFlag}});
		const exited = once(worker, 'exit');
		function closeThread() {
			Atomics.store(blockFlag, 0, 1);
			Atomics.notify(blockFlag, 0);
			return exited;
		}
		onTestFinished(closeThread);
		return {...(await once(worker, 'message'))[0], close: closeThread};
	}

	test("it forwards while its parent is blocked, and the last capture has timestamps on the receiver's clock", async () => {
		const tap = await startThread(buildProxyOptions((await startEchoServer()).url));
		const clock = createRelativeClock(systemClock);
		const captures = collectCaptures();
		const done = receiveCaptures(tap.capturePort, clock, captures.onCapture);
		const before_s = clock.now();
		expect((await sendRequest(tap, {body})).text).toBe(body);
		const after_s = clock.now();
		await Promise.all([tap.close(), done]);
		const [capture] = captures.finished;
		expect(String(capture.body)).toBe(body);
		expect(capture.received_s).toBeGreaterThan(before_s);
		expect(capture.reads.times_s[0]).toBeLessThan(after_s);
	});

	test('it forwards after the measurement thread has exited', async () => {
		const tap = await startThread(buildProxyOptions((await startEchoServer()).url, {limits: {backlogBytes: 5000}}));
		tap.capturePort.close();
		for (let round = 0; round < 20; round++) expect((await sendRequest(tap, {body})).text).toBe(body);
	});

	test('a port that is in use is reported to its parent', async () => {
		const {url, port} = await startEchoServer();
		expect((await startThread(buildProxyOptions(url, {listen: {host: '127.0.0.1', port}}))).refusal).toMatch(
			/is in use/,
		);
	});
});

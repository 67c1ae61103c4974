import {randomBytes} from 'node:crypto';
import {lookup} from 'node:dns/promises';
import {once} from 'node:events';
import {writeFileSync} from 'node:fs';
import {readFile} from 'node:fs/promises';
import {createServer, Socket} from 'node:net';
import {join} from 'node:path';
import {setTimeout as delay} from 'node:timers/promises';
import {connect, createServer as createSecureServer} from 'node:tls';
import {createGzip} from 'node:zlib';
import {describe, expect, onTestFinished, test} from 'vitest';
import {scheduleInterval} from '../../source/base/clock.ts';
import {createTempDirectory} from './cli.js';
import {startTestServer} from './loop.js';
import {getTestClock, waitUntil} from './virtual-clock.js';

async function listenOnLoopback(server) {
	await once(server.listen(0, '127.0.0.1'), 'listening');
	onTestFinished(() => server.close());
	return {host: '127.0.0.1', port: server.address().port};
}

async function transferOverTls() {
	// A pre-shared key needs no certificate.
	const psk = randomBytes(32);
	const address = await listenOnLoopback(
		createSecureServer({pskCallback: () => psk}, socket => socket.end(randomBytes(4e6))),
	);
	await connect({...address, pskCallback: () => ({psk, identity: 'test'}), checkServerIdentity() {}}).toArray();
}

function importNewFile() {
	const path = join(createTempDirectory(), 'new.ts');
	writeFileSync(path, 'export const one: number = 1;');
	return import(path);
}

test.each([
	['an import', importNewFile],
	['a file read', () => readFile(new URL('../../package-lock.json', import.meta.url))],
	['a name look-up', () => lookup('localhost')],
	['a compression stream', () => createGzip().end(randomBytes(2e6)).toArray()],
	['a request', async () => (await fetch(`${(await startTestServer()).url}/v1/models`)).text()],
	['a TLS connection', transferOverTls],
])('virtual time is paused during %s', async (_, operation) => {
	const clock = getTestClock();
	scheduleInterval(clock, 1, () => {});
	await operation();
	expect(clock.now()).toBeLessThan(1);
	await waitUntil(() => clock.now() > 2);
});

test('virtual time advances while a write is blocked by backpressure', async () => {
	const clock = getTestClock();
	const server = createServer(socket => onTestFinished(() => socket.destroy()));
	const {port, host} = await listenOnLoopback(server);
	const socket = new Socket().connect(port, host).on('error', () => {});
	socket.write(Buffer.alloc(3e7));
	await new Promise(resolve => clock.scheduleTimeout(3600, resolve));
	expect(socket.writableLength).toBeGreaterThan(0);
	socket.destroy();
});

describe.each([false, true])('with real time %s', isRealTime => {
	let callCount = 0;

	test('a test ends with an active timer', async () => {
		if (isRealTime) getTestClock().followRealTime();
		scheduleInterval(getTestClock(), 0.001, () => callCount++);
		await waitUntil(() => callCount > 0);
	});

	test('the timer does not fire in the next test', async () => {
		const initialCallCount = callCount;
		await delay(10);
		expect(callCount).toBe(initialCallCount);
	});
});

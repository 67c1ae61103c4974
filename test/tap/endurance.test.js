import {existsSync, readFileSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {describe, expect, onTestFinished, test} from 'vitest';
import {startSimulator} from '../../source/simulator/server.ts';
import {bundlePath, createTempDirectory, spawnCli} from '../helpers/cli.js';
import {findFreePort} from '../helpers/free-port.js';
import {spawnInTerminal} from '../helpers/terminal.js';
import {getTestClock, waitUntil} from '../helpers/virtual-clock.js';
import {startHttpServer} from './proxy-setup.js';

async function startServer() {
	const server = await startSimulator({speed: 1000, model: 'm'});
	onTestFinished(server.close);
	return server.url;
}

async function sendRequests(url, requestCount = 1) {
	const body = JSON.stringify({model: 'm', stream: true, max_tokens: 2, messages: [{role: 'user', content: 'Hi'}]});
	for (let sentCount = 0; sentCount < requestCount; sentCount++) {
		const response = await fetch(`${url}/v1/chat/completions`, {method: 'POST', body});
		expect(await response.text()).toContain('[DONE]');
	}
}

/** `shellPrelude` runs first, in the shell that then execs the tap. */
async function startTapInTerminal(args = [], shellPrelude = ':') {
	getTestClock().followRealTime();
	const cwd = createTempDirectory();
	const port = String(await findFreePort());
	const command = [process.execPath, bundlePath, 'tap', '--url', await startServer(), '--port', port, ...args];
	const terminal = spawnInTerminal('/bin/sh', ['-c', `${shellPrelude}; exec "$@"`, 'sh', ...command], {
		cwd,
		columns: 160,
	});
	onTestFinished(() => terminal.child.kill('SIGKILL'));
	const url = `http://127.0.0.1:${port}`;
	const readOutputFile = name => readFileSync(join(cwd, name), 'utf8');
	const waitForJournal = () => waitUntil(() => existsSync(join(cwd, 'tap.json.journal')));
	return {
		...terminal,
		url,
		read: readOutputFile,
		waitForJournal,
		result: () => JSON.parse(readOutputFile('tap.json')),
	};
}

describe('forwarding continues', () => {
	test('after the measurement thread crashes, and its measurements are saved', async () => {
		const cwd = createTempDirectory();
		const crashScript = `
			if (require('node:worker_threads').workerData?.role === 'measure')
				setInterval(() => { if (require('node:fs').existsSync('crash')) throw new Error('planted'); }, 20);`;
		writeFileSync(join(cwd, 'crash.cjs'), crashScript);
		const args = ['tap', '--url', await startServer(), '--port', '0', '--out', 'tap.json'];
		const tap = spawnCli(args, {cwd, env: {NODE_OPTIONS: '--require ./crash.cjs'}});
		await waitUntil(() => tap.output.stdout.includes('\n'));
		const [url] = tap.output.stdout.split('\n');
		await sendRequests(url);
		await waitUntil(() => readFileSync(join(cwd, 'tap.json.journal'), 'utf8').includes('tap_request'));
		writeFileSync(join(cwd, 'crash'), '');
		await waitUntil(() => tap.output.stderr.includes('continues to forward'));
		await sendRequests(url, 3);
		tap.signal('SIGINT');
		expect((await tap.done).stderr).toContain('planted');
		expect(JSON.parse(readFileSync(join(cwd, 'tap.json')))).toMatchObject({
			status: 'failed',
			tap: {requests: 1, unmeasured: {measuring_stopped: 3}},
		});
	});

	test('while the measuring thread is blocked, and every request is counted at exit', async () => {
		const cwd = createTempDirectory();
		const preload = `
			const fs = require('node:fs');
			if (require('node:worker_threads').workerData?.role === 'measure')
				setInterval(() => {
					if (!fs.existsSync('block')) return;
					fs.writeFileSync('blocked', '');
					Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
				}, 20).unref();`;
		writeFileSync(join(cwd, 'block.cjs'), preload);
		const args = ['tap', '--url', await startServer(), '--port', '0', '--out', 'tap.json'];
		const tap = spawnCli(args, {cwd, env: {NODE_OPTIONS: '--require ./block.cjs'}});
		await waitUntil(() => tap.output.stdout.includes('\n'));
		const [url] = tap.output.stdout.split('\n');
		await sendRequests(url, 2);
		await waitUntil(() => tap.output.stdout.includes('conversation'));
		writeFileSync(join(cwd, 'block'), '');
		await waitUntil(() => existsSync(join(cwd, 'blocked')));
		await sendRequests(url, 5);
		tap.signal('SIGTERM');
		await tap.done;
		const {requests, unmeasured} = JSON.parse(readFileSync(join(cwd, 'tap.json'))).tap;
		expect(unmeasured).toEqual({backlog: 7 - requests});
	});

	test('after a request of 800,000 messages with a 256 MB heap, which alone is unmeasured', async () => {
		const server = await startHttpServer((request, response) =>
			request.resume().on('end', () => response.end('[DONE]')),
		);
		const args = ['tap', '--url', server.url, '--port', '0', '--out', 'tap.json'];
		const tap = spawnCli(args, {env: {NODE_OPTIONS: '--max-old-space-size=256'}});
		await waitUntil(() => tap.output.stdout.includes('\n'));
		const [url] = tap.output.stdout.split('\n');
		const post = async messages =>
			(
				await fetch(`${url}/v1/chat/completions`, {method: 'POST', body: JSON.stringify({model: 'm', messages})})
			).text();
		await post(Array(800_000).fill({role: 'user', content: 'a'}));
		// Punctuation inside a string does not count towards the limit.
		await post([{role: 'user', content: '{"a\\", ['.repeat(300_000)}]);
		await waitUntil(() => tap.output.stdout.includes('conversation') || tap.output.stderr.includes('has stopped'));
		tap.signal('SIGTERM');
		await tap.done;
		const result = JSON.parse(readFileSync(join(tap.cwd, 'tap.json')));
		expect([result.tap.requests, result.tap.unmeasured]).toEqual([1, {request_too_large: 1}]);
	});

	test('while the terminal is frozen', async () => {
		const tap = await startTapInTerminal(['--plain', '--out', 'tap.json']);
		const [stopOutput, startOutput] = ['\x13', '\x11'];
		tap.child.write(stopOutput);
		await tap.waitForJournal();
		await sendRequests(tap.url, 20);
		await waitUntil(() => tap.read('tap.json.journal').split('tap_request').length > 20);
		expect(tap.written()).toBe('');
		tap.child.write(`${startOutput}\x03`);
		expect(await tap.done).toBe(130);
		expect(tap.result().tap.requests).toBe(20);
	});

	test.each([0, 2])('when no file can grow past %d blocks, and the result is printed', async blocks => {
		const tap = await startTapInTerminal(['--plain'], `ulimit -f ${blocks}`);
		await tap.waitFor(/The tap at/);
		await sendRequests(tap.url, 3);
		tap.child.write('\x03');
		await tap.done;
		expect(tap.written()).toMatch(/No other path is writable.*"requests": 3/s);
	});

	test('when Ctrl-C is meant for the agent, which gets it once', async () => {
		const agentScript = `
			let interrupts = 0;
			process.on('SIGINT', () => console.log('interrupt', ++interrupts));
			process.stdin.on('data', () => process.exit(interrupts));
			console.log('ready', process.stdin.isTTY);`;
		const tap = await startTapInTerminal(['--out', 'tap.json', '--', 'node', '-e', agentScript]);
		await tap.waitFor(/ready true/);
		tap.child.write('\x03');
		await tap.waitFor(/interrupt 1/);
		await sendRequests(tap.url);
		tap.child.write('\n');
		expect(await tap.done).toBe(1);
		expect(tap.result()).toMatchObject({status: 'complete', tap: {requests: 1}});
	});
});

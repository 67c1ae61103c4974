import {readFileSync} from 'node:fs';
import {onTestFinished} from 'vitest';
import {identifyServer} from '../../source/server/identify.ts';
import {runCli} from './cli.js';
import {openTestTarget} from './client.js';
import {startTestServer} from './loop.js';

export const respondWithJson = body => call => call.json(200, body);
export const respondWithText =
	(...lines) =>
	call =>
		call.text(200, `${lines.join('\n')}\n`);

/** Returns a route handler that replays a response captured from a real engine. */
export const respondWithFixture = name => call => {
	const rawResponse = readFileSync(new URL(`../../fixtures/engines/${name}.http`, import.meta.url), 'utf8');
	const [, status, body] = /^HTTP\S+ (\d+).*?\r?\n\r?\n(.*)$/s.exec(rawResponse);
	return call.text(Number(status), body);
};

/** Runs a short watch of a mock server and returns the detected server info. */
export async function probeMockServer(settings, args = []) {
	const server = await startTestServer(settings);
	const {stdout} = await runCli(['watch', '--url', server.url, '--duration', '0.1', '--json', ...args]);
	const result = JSON.parse(stdout);
	return {
		...result.server,
		sample: result.telemetry.server[0],
		stdout,
		paths: server.calls.map(call => call.path),
		urls: server.calls.map(call => call.request.url),
	};
}

/** Returns the identity that a watch detects for a mock server. */
export async function identifyMockServer(settings, model) {
	const mock = await startTestServer(settings);
	const target = await openTestTarget({url: mock.url});
	onTestFinished(target.close);
	return identifyServer(target.server, model, true);
}

export const getEngineAdvice = async (settings, model) => (await identifyMockServer(settings, model)).engine.advice;

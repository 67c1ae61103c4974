import {gzipSync} from 'node:zlib';
import {expect, test} from 'vitest';
import {sendRequest, startHttpServer, startProxy} from './proxy-setup.js';

const key = 'sk-9fQ2xLm7Rt4Vb8Zc';
const maskedPath = `/${'*'.repeat(key.length)}/v1/chat/completions`;

async function sendThroughTap(listener, path = `/${key}`) {
	const server = await startHttpServer(listener);
	return sendRequest(await startProxy(server.url + path), {body: '{}'});
}

test('a key in the path is masked in an error body that is split or compressed, and in a header', async () => {
	for (const encoding of ['identity', 'gzip']) {
		const {status, text, response} = await sendThroughTap(({url}, outgoing) => {
			const body = (encoding === 'gzip' ? gzipSync : Buffer.from)(`Nö route ${url}`);
			outgoing.writeHead(404, {'content-encoding': encoding, location: url}).write(body.subarray(0, 18));
			outgoing.end(body.subarray(18));
		});
		expect([status, text, response.headers.location]).toEqual([404, `Nö route ${maskedPath}`, maskedPath]);
	}
});

test('a password in the URL is masked in an error body', async () => {
	const server = await startHttpServer((_, outgoing) => outgoing.writeHead(401).end('expected hunter2pass'));
	const tap = await startProxy(server.url.replace('//', '//ann:hunter2pass@'));
	expect((await sendRequest(tap, {body: '{}'})).text).toBe('expected ***********');
});

test('an error with status 200 is masked, and generated text is not', async () => {
	const {text} = await sendThroughTap(({url}, outgoing) => outgoing.end(JSON.stringify({error: url})));
	expect(JSON.parse(text)).toEqual({error: maskedPath});
	const body = JSON.stringify({content: `{"error": "${key}"}`});
	expect((await sendThroughTap((_, outgoing) => outgoing.end(body))).text).toBe(body);
});

test('an error body that cannot be decoded is withheld only if the URL has a key', async () => {
	const listener = ({url}, outgoing) => outgoing.writeHead(500, {'content-encoding': 'gzip'}).end(url);
	expect(await sendThroughTap(listener)).toMatchObject({status: 500, text: expect.stringContaining('withheld')});
	expect((await sendThroughTap(listener, '')).text).toBe('/v1/chat/completions');
});

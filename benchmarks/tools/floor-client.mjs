import {once} from 'node:events';
import {writeFileSync} from 'node:fs';
import {connect} from 'node:net';
import {generateText} from '../harness/tokenizer.mjs';
import {model} from '../server/wire.mjs';
import {apiPaths} from './common.mjs';

const {api, url, streams, turns, promptTokens, outputTokens} = JSON.parse(process.argv[2]);
const {host, hostname, port} = new URL(url);
const body = JSON.stringify({
	model,
	messages: [{role: 'user', content: generateText(promptTokens)}],
	max_tokens: outputTokens,
	stream: true,
	stream_options: {include_usage: true, continuous_usage_stats: true},
});
const request = Buffer.from(
	`POST ${apiPaths[api]} HTTP/1.1\r\nhost: ${host}\r\ncontent-type: application/json\r\ncontent-length: ${body.length}\r\n\r\n${body}`,
);

/** Only the terminating HTTP chunk ("0" CRLF CRLF) has "0" as its fifth-last byte, followed by a carriage return. */
const isLastChunk = chunk => chunk[chunk.length - 5] === 0x30 && chunk[chunk.length - 4] === 0x0d;

const sendRequest = socket =>
	new Promise(resolve => {
		let firstTokenMs;
		socket.on('data', chunk => {
			const receivedMs = performance.now();
			if (firstTokenMs === undefined && chunk.includes('data:')) firstTokenMs = receivedMs;
			if (!isLastChunk(chunk)) return;
			socket.removeAllListeners('data');
			resolve({
				ttftMs: firstTokenMs - sentMs,
				e2eMs: receivedMs - sentMs,
				decodeTokS: ((outputTokens - 1) / (receivedMs - firstTokenMs)) * 1000,
			});
		});
		const sentMs = performance.now();
		socket.write(request);
	});

const sockets = Array.from({length: streams}, () => connect({host: hostname, port, noDelay: true}));
await Promise.all(sockets.map(socket => once(socket, 'connect')));
const results = [];
await Promise.all(
	sockets.map(async socket => {
		for (let turn = 0; turn < turns; turn++) results.push(await sendRequest(socket));
		socket.destroy();
	}),
);
writeFileSync('result.json', JSON.stringify(results));

// Agent requests and a mock server for benchmarking a proxy.
import {once} from 'node:events';
import {Agent, request} from 'node:http';
import {setTimeout as sleep} from 'node:timers/promises';
import {getMonotonicMs} from './harness/clock.mjs';
import {toolOutput} from './harness/traces.mjs';
import {apiKey} from './tap-proxies.mjs';
import {buildChatBody, chatPath, formatFinalEvents, formatTokenEvent, startChatServer} from './tap-server.mjs';

const messageTokens = 1000;
const bytesPerToken = 4;
const outputTokens = 100;
const tokenInterval_ms = 2;
const responseTimeout_ms = 300_000;

const tokenText = ' piece';
const messageText = toolOutput.slice(0, messageTokens * bytesPerToken);

/** The first token is sent as soon as the request body is complete, so the TTFT measures only transport. */
async function handleChat({headers}, response) {
	response.writeHead(200, {'content-type': 'text/event-stream'});
	for (let sentTokens = 0; sentTokens < outputTokens; sentTokens++) {
		response.write(formatTokenEvent(tokenText));
		await sleep(tokenInterval_ms);
	}
	response.end(formatFinalEvents(Math.ceil(headers['content-length'] / bytesPerToken), outputTokens));
}

export async function startAgentServer() {
	const chatServer = await startChatServer(handleChat);
	// Some proxies crash when the server closes an idle connection.
	chatServer.server.keepAliveTimeout = 0;
	return chatServer;
}

/** Builds a request body in which each turn extends the previous turn's prompt. */
export function buildTurnBody(conversation, turn, promptTokens) {
	const longMessageCount = promptTokens / messageTokens;
	const history = Array.from({length: longMessageCount + 1 + 2 * turn}, (_, index) => ({
		role: index % 2 === 0 ? 'user' : 'assistant',
		content: `${conversation}.${index} ${index < longMessageCount ? messageText : 'Go on.'}`,
	}));
	return Buffer.from(buildChatBody(history));
}

const agent = new Agent({keepAlive: true});

/** Resolves to the TTFT in milliseconds; rejects unless all `outputTokens` tokens were received. */
export async function measureTtft(url, body) {
	const headers = {'content-type': 'application/json', authorization: `Bearer ${apiKey}`};
	const signal = AbortSignal.timeout(responseTimeout_ms);
	const sent_ms = getMonotonicMs();
	const [response] = await once(
		request(url + chatPath, {method: 'POST', headers, agent, signal}).end(body),
		'response',
	);
	let text = '';
	let firstToken_ms;
	response.on('data', bytes => {
		const received_ms = getMonotonicMs();
		text += bytes;
		if (firstToken_ms === undefined && text.includes(tokenText)) firstToken_ms = received_ms;
	});
	await once(response, 'end');
	if (text.split(tokenText).length !== outputTokens + 1)
		throw new Error(`HTTP ${response.statusCode}: ${text.slice(0, 200)}`);
	return firstToken_ms - sent_ms;
}

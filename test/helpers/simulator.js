import {onTestFinished} from 'vitest';
import {startSimulator} from '../../source/simulator/server.ts';
import {getTestClock} from './virtual-clock.js';

/** Returns the data of each event in a streamed response, parsed if it is JSON. */
export const parseEvents = text =>
	[...text.matchAll(/^data: (.*)$/gm)].map(([, data]) => (data === '[DONE]' ? data : JSON.parse(data)));

/** Returns `count` token ids that share no cache block with those of another `namespace`. */
export const createTokenIds = (namespace, count) =>
	Array.from({length: count}, (_, index) => namespace * 1_000_000 + index);

/** Creates a minimal HTTP client for the simulator at `url`. */
export function createSimulatorClient(url) {
	const sendRequest = (path, body, options) =>
		fetch(url + path, {method: 'POST', body: JSON.stringify(body), ...options});
	const postJson = async (...request) => (await sendRequest(...request)).json();
	return {
		send: sendRequest,
		post: postJson,
		complete: (prompt, fields) => postJson('/v1/completions', {prompt, max_tokens: 1, ...fields}),
		chat: (content, fields) => postJson('/v1/chat/completions', {messages: [{role: 'user', content}], ...fields}),
		async stream(content, fields) {
			const body = {messages: [{role: 'user', content}], stream: true, ...fields};
			return parseEvents(await (await sendRequest('/v1/chat/completions', body)).text());
		},
		/** Returns the value of the first series named `name` whose labels contain `label`. */
		async metric(name, label = '') {
			const lines = (await (await fetch(`${url}/metrics`)).text()).split('\n');
			const line = lines.find(line => line.startsWith(`vllm:${name}{`) && line.includes(label));
			return line && Number(line.split(' ').at(-1));
		},
	};
}

/** Starts a simulator at 10,000 times real speed that closes when the test ends. */
export async function startTestSimulator(settings) {
	const server = await startSimulator({speed: 10_000, ...settings}, 0, getTestClock());
	onTestFinished(server.close);
	return {...server, ...createSimulatorClient(server.url)};
}

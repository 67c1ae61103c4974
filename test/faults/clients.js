// Scripted coding agents that generate the traffic for `tap` and `watch`.
import {Agent, request} from 'node:http';
import {getTestClock} from '../helpers/virtual-clock.js';
import {createRandom} from './random.js';
import {generateText} from './server/model.js';
import {modelName} from './server/plan.js';
import {apiPaths} from './server/wire.js';

export const clientTimeout_s = 20;

const forcedOutputTokens = 12;
const parameters = {type: 'object', properties: {path: {type: 'string'}}, required: ['path']};
const tool = {name: 'read_file', description: `Read a file.${generateText(200)}`};

const bodyBuilders = {
	chat: (system, messages, max_tokens) => ({
		messages: [{role: 'system', content: system}, ...messages],
		tools: [{type: 'function', function: {...tool, parameters}}],
		max_tokens,
		stream_options: {include_usage: true},
	}),
	messages: (system, messages, max_tokens) => ({
		system,
		messages,
		tools: [{...tool, input_schema: parameters}],
		max_tokens,
	}),
	responses: (instructions, input, max_output_tokens) => ({
		instructions,
		input,
		tools: [{type: 'function', ...tool, parameters}],
		max_output_tokens,
	}),
};

export const sleepSeconds = seconds => new Promise(resolve => getTestClock().scheduleTimeout(seconds, resolve));

/** Resolves when the response ends, fails or times out. The injector logs which. */
function sendRequest(url, body, agent) {
	return new Promise(resolve => {
		const outgoing = request(url, {method: 'POST', agent, headers: {'content-type': 'application/json'}});
		const cancelTimeout = getTestClock().scheduleTimeout(clientTimeout_s, () => outgoing.destroy());
		outgoing.on('response', response => response.resume());
		outgoing.on('error', resolve).on('close', () => {
			cancelTimeout();
			resolve();
		});
		outgoing.end(JSON.stringify(body));
	});
}

/** Runs one conversation that only grows. Every third turn requests a tool call, and the others a fixed length. Resolves to the number of requests. */
async function runConversation(url, api, {seed, duration_s, pause_s}) {
	const clock = getTestClock();
	const deadline_s = clock.now() + duration_s;
	const random = createRandom(seed, api);
	const agent = new Agent({keepAlive: true});
	const system = `You are the ${api} agent of seed ${seed}.${generateText(1300)}`;
	const messages = [];
	for (let turn = 0; clock.now() < deadline_s; turn++) {
		const requestsToolCall = turn % 3 === 2;
		const question = requestsToolCall ? `Read source/module-${turn}.ts` : 'Continue.';
		messages.push({role: 'user', content: `Step ${turn} of ${api} ${seed}.${generateText(110)} ${question}`});
		const body = bodyBuilders[api](system, messages, requestsToolCall ? 256 : forcedOutputTokens);
		await sendRequest(
			url + apiPaths[api],
			{...body, model: modelName, stream: true, ...(!requestsToolCall && {ignore_eos: true})},
			agent,
		);
		messages.push({role: 'assistant', content: `Step ${turn} is done.`});
		// Turns start near multiples of `pause_s`, so that about half of the requests overlap.
		await sleepSeconds(pause_s - (clock.now() % pause_s) + random.drawBetween(0, 0.8));
	}
	agent.destroy();
	return messages.length / 2;
}

/** Runs one conversation per API for `options.duration_s`, with a turn about every `options.pause_s`. */
export const runClients = (url, options) =>
	Promise.all(Object.keys(apiPaths).map(api => runConversation(url, api, options)));

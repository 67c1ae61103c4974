// Mock server code shared by tap-traffic.mjs and tap-soak.mjs.
import {once} from 'node:events';
import {createServer} from 'node:http';
import {model} from './tap-proxies.mjs';

export const chatPath = '/v1/chat/completions';

const formatChunkEvent = fields =>
	`data: ${JSON.stringify({id: 'c', object: 'chat.completion.chunk', created: 1, model, ...fields})}\n\n`;

export const formatTokenEvent = content =>
	formatChunkEvent({choices: [{index: 0, delta: {content}, finish_reason: null}]});

export function formatFinalEvents(prompt_tokens, completion_tokens) {
	const usage = {prompt_tokens, completion_tokens, total_tokens: prompt_tokens + completion_tokens};
	const finishEvent = formatChunkEvent({choices: [{index: 0, delta: {}, finish_reason: 'stop'}]});
	return `${finishEvent}${formatChunkEvent({choices: [], usage})}data: [DONE]\n\n`;
}

export const buildChatBody = messages =>
	JSON.stringify({model, stream: true, stream_options: {include_usage: true}, messages});

/** Starts a server that lists one model and passes each chat request to `handleChat` once its body is complete. */
export async function startChatServer(handleChat, port = 0) {
	const server = createServer((request, response) => {
		const bodyChunks = [];
		request.on('data', chunk => bodyChunks.push(chunk));
		request.on('end', () => {
			if (request.url === chatPath) return handleChat(request, response, bodyChunks);
			response.writeHead(request.url === '/v1/models' ? 200 : 404, {'content-type': 'application/json'});
			response.end(JSON.stringify(response.statusCode === 200 ? {object: 'list', data: [{id: model}]} : {}));
		});
	});
	await once(server.listen(port, '127.0.0.1'), 'listening');
	return {server, port: server.address().port, url: `http://127.0.0.1:${server.address().port}`};
}

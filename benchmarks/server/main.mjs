import {getMonotonicMs} from '../harness/clock.mjs';
import {messagesApi, responsesApi} from './agent-apis.mjs';
import {createHttpServer, getBody, sendResponse, streamHead} from './http.mjs';
import {chatApi, contextLength, formatMetrics, model} from './wire.mjs';

const rateWindowMs = 500;
const totals = {promptTokens: 0, outputTokens: 0, finished: 0};
let streams = [];
let tickTimer;
let load;
let groundTruth;

/**
 * Assigns each request of a load a unique point on a grid of TTFT by decode time, which later identifies the request.
 */
function getRequestTiming(index) {
	const gridSize = Math.ceil(Math.sqrt(load.streams * load.turns));
	// A stride coprime with the number of grid points visits every point and interleaves short and long requests.
	const gridIndex = (index * 100_003) % gridSize ** 2;
	return {
		ttftMs: load.ttftMs + (gridIndex % gridSize) * load.spacingMs,
		intervalMs: load.intervalMs + (Math.floor(gridIndex / gridSize) * load.spacingMs) / (load.outputTokens - 1),
	};
}

function handleCompletion(request, {readBody, wholeReply: buildResponse, streamedReply: createTokenFormatter}) {
	const {socket, firstByteMs, lastByteMs} = request;
	const {settings, promptTokens} = readBody(getBody(request));
	const tokens = settings.max_completion_tokens ?? settings.max_tokens ?? 16;
	groundTruth.firstRequestMs ??= firstByteMs;
	totals.promptTokens += promptTokens;
	if (!settings.stream) {
		totals.outputTokens += tokens;
		totals.finished++;
		return sendResponse(socket, buildResponse(promptTokens, tokens));
	}

	const record = {firstByteMs, lastByteMs, firstTokenMs: null, lastTokenMs: null, promptTokens, tokens: 0};
	const isMeasured = tokens === load.outputTokens;
	const {ttftMs, intervalMs} = isMeasured ? getRequestTiming(groundTruth.requests.length) : {ttftMs: 2, intervalMs: 1};
	if (isMeasured && groundTruth.requests.push(record) === 1) process.send({type: 'loaded'});
	socket.write(streamHead);
	const formatToken = createTokenFormatter(settings, promptTokens, tokens);
	streams.push({socket, record, tokens, formatToken, intervalMs, dueMs: firstByteMs + ttftMs});
	groundTruth.peakStreams = Math.max(groundTruth.peakStreams, streams.length);
	tickTimer ??= setInterval(handleTick, 1);
}

function writeDueTokens(stream, tickMs) {
	const {record} = stream;
	const previousTokens = record.tokens;
	let text = '';
	// The first token is sent alone and later tokens are scheduled relative to it, so server lag does not change the
	// decode time.
	if (previousTokens === 0) stream.dueMs = tickMs;
	for (; stream.dueMs <= tickMs && record.tokens < stream.tokens; stream.dueMs += stream.intervalMs) {
		text += stream.formatToken(record.tokens++);
	}
	record.lastTokenMs = getMonotonicMs();
	record.firstTokenMs ??= record.lastTokenMs;
	stream.socket.write(text, 'latin1');
	return record.tokens - previousTokens;
}

function handleTick() {
	const tickMs = getMonotonicMs();
	const windowIndex = Math.floor(tickMs / rateWindowMs);
	let writtenTokens = 0;
	for (const stream of streams) if (stream.dueMs <= tickMs) writtenTokens += writeDueTokens(stream, tickMs);
	totals.outputTokens += writtenTokens;
	groundTruth.tokensByWindow[windowIndex] = (groundTruth.tokensByWindow[windowIndex] ?? 0) + writtenTokens;

	const previousStreamCount = streams.length;
	streams = streams.filter(({socket, record, tokens}) => record.tokens < tokens && !socket.destroyed);
	totals.finished += previousStreamCount - streams.length;
	if (streams.length > 0) return;
	clearInterval(tickTimer);
	tickTimer = undefined;
	if (groundTruth.requests.length >= load.streams * load.turns) process.send({type: 'served'});
}

const routes = {
	'/health': ({socket}) => sendResponse(socket, ''),
	'/version': ({socket}) => sendResponse(socket, {version: '0.10.2'}),
	'/metrics': ({socket}) => sendResponse(socket, formatMetrics({...totals, running: streams.length})),
	'/v1/models': ({socket}) =>
		sendResponse(socket, {
			object: 'list',
			data: [{id: model, object: 'model', owned_by: 'vllm', root: model, parent: null, max_model_len: contextLength}],
		}),
	'/tokenize'(request) {
		const count = chatApi.readBody(getBody(request)).promptTokens;
		sendResponse(request.socket, {
			count,
			max_model_len: contextLength,
			tokens: Array(count).fill(289),
			token_strs: null,
		});
	},
	'/v1/chat/completions': request => handleCompletion(request, chatApi),
	'/v1/messages': request => handleCompletion(request, messagesApi),
	'/v1/responses': request => handleCompletion(request, responsesApi),
};

const server = createHttpServer(request => {
	if (!Object.hasOwn(routes, request.path)) return sendResponse(request.socket, {detail: 'Not Found'}, '404 Not Found');
	try {
		routes[request.path](request);
	} catch (error) {
		sendResponse(request.socket, {error: {message: error.message, code: 400}}, '400 Bad Request');
	}
});

process.on('message', message => {
	if (message.type === 'expect') {
		load = message.load;
		groundTruth = {firstRequestMs: null, peakStreams: 0, requests: [], tokensByWindow: {}};
		return process.send({type: 'expect'});
	}
	const peakTokS = (Math.max(0, ...Object.values(groundTruth.tokensByWindow)) * 1000) / rateWindowMs;
	process.send({type: 'truth', ...groundTruth, peakTokS});
});
process.on('disconnect', () => process.exit());
server.listen({host: '127.0.0.1', port: 0, backlog: 4096}, () => {
	process.send({type: 'listening', port: server.address().port});
});

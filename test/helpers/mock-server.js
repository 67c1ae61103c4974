import {randomUUID} from 'node:crypto';
import {createServer} from 'node:http';
import {createServer as createSecureServer} from 'node:https';
import {getTestClock} from './virtual-clock.js';

/** The initial probe, warm-up and calibration requests have a `max_tokens` of at most this value. */
const maxUnmeasuredTokens = 4;

export const sleepMilliseconds = milliseconds =>
	new Promise(resolve => getTestClock().scheduleTimeout(milliseconds / 1000, resolve));

/** Creates a stream event with one delta. */
export const createChunk = (delta, finish_reason = null, extraFields = {}) => ({
	object: 'chat.completion.chunk',
	choices: [{index: 0, delta, finish_reason}],
	...extraFields,
});

const renderPrompt = ({messages, prompt}) =>
	messages
		? `${messages.map(({role, content}) => `<${role}>\n${content ?? ''}\n`).join('')}<assistant>\n`
		: `${prompt}`;

const words = 'each test runs fast code with some data from this file when your main loop ends'.split(' ');

/** Returns one output token of five characters. The sequence does not loop, because that would be degenerate text. */
const generateWord = index => ` ${words[(index + Math.floor(index / words.length) ** 2) % words.length]}`;

function getCommonPrefixLength(a, b) {
	let length = 0;
	while (length < a.length && a[length] === b[length]) length++;
	return length;
}

/**
 * Starts an OpenAI-compatible server that shares no code with the simulator and records every request.
 *
 * - `charactersPerToken` (4) or `count(text)` sets token counting. `tokenize: true` exposes it at `/tokenize`.
 * - `cache: true` stores prompts and reports cached tokens, in complete blocks of `blockSize`.
 * - `model` is the model name, and `entry` extends its entry in `/v1/models`.
 * - `reply(call)` handles measured requests, `chat(call)` all others, and `routes['/path'](call)` any path. The default
 * handler is `call.stream()`.
 * - `before(call)` receives every request first, and returns true if it has responded.
 * - `host`, `port`, `prefix` (of every path) and `tls` (`{key, cert}`) set the address.
 *
 * `calls` holds every request and `measured` the measured ones, each with `path`, `headers`, `body`, `promptTokens`,
 * `cachedTokens`, `outputTokens`, and the timestamps `received_ms`, `first_ms`, `last_ms` and `closed_ms`.
 */
export async function startMockServer(settings = {}) {
	const {charactersPerToken = 4, model = 'mock', host = '127.0.0.1', prefix = '', blockSize = 1, tls} = settings;
	const countTokens = settings.count ?? (text => Math.ceil(text.length / charactersPerToken));
	const {clock = getTestClock()} = settings;
	const prompts = [];
	const mock = {calls: [], measured: [], open: 0, peakOpen: 0};

	function handleCompletion(call) {
		const prompt = renderPrompt(call.body);
		call.maxTokens = call.body.max_tokens ?? call.body.max_completion_tokens;
		call.promptTokens = countTokens(prompt);
		if (settings.cache) {
			const prefixLength = prompts.reduce(
				(maxLength, previousPrompt) => Math.max(maxLength, getCommonPrefixLength(previousPrompt, prompt)),
				0,
			);
			const tokens = Math.min(countTokens(prompt.slice(0, prefixLength)), call.promptTokens - 1);
			call.cachedTokens = tokens - (tokens % blockSize);
			prompts.push(prompt);
		}
		const isMeasured = call.maxTokens > maxUnmeasuredTokens;
		if (isMeasured) call.index = mock.measured.push(call) - 1;
		return (settings[isMeasured ? 'reply' : 'chat'] ?? (() => call.stream()))(call);
	}

	const routes = {
		'/v1/models': call => call.json(200, {object: 'list', data: [{id: model, object: 'model', ...settings.entry}]}),
		'/v1/chat/completions': handleCompletion,
		'/v1/completions': handleCompletion,
		...(settings.tokenize && {
			'/tokenize': call => {
				const tokens = countTokens(call.body.prompt ?? call.body.content);
				call.json(200, {count: tokens, tokens: Array.from({length: tokens}, (_, index) => index)});
			},
		}),
		...settings.routes,
	};

	function handleRequest(request, response) {
		const bodyChunks = [];
		request.on('data', bodyChunk => bodyChunks.push(bodyChunk));
		request.on('end', async () => {
			const call = createCall(request, response, Buffer.concat(bodyChunks).toString(), clock);
			mock.calls.push(call);
			mock.peakOpen = Math.max(mock.peakOpen, ++mock.open);
			response.on('close', () => mock.open--);
			if ((await settings.before?.(call)) === true) return;
			const route = call.path.startsWith(prefix) && routes[call.path.slice(prefix.length)];
			if (route) route(call);
			else call.json(404, {error: {message: 'Not found'}});
		});
	}

	const server = tls ? createSecureServer(tls, handleRequest) : createServer(handleRequest);
	server.keepAliveTimeout = server.requestTimeout = 0;
	await new Promise((resolve, reject) =>
		server.on('error', reject).listen({port: settings.port ?? 0, host, backlog: 4096}, resolve),
	);
	const {port} = server.address();
	return Object.assign(mock, {
		server,
		port,
		url: `${tls ? 'https' : 'http'}://${host.includes(':') ? `[${host}]` : host}:${port}${prefix}`,
		close: () =>
			new Promise(resolve => {
				server.close(resolve);
				server.closeAllConnections();
			}),
	});
}

/** Creates the record of one request, with methods that write its response incrementally. */
function createCall(request, response, text, clock) {
	const sleepMilliseconds = milliseconds => new Promise(resolve => clock.scheduleTimeout(milliseconds / 1000, resolve));
	const call = {
		request,
		response,
		path: request.url.split('?')[0],
		headers: request.headers,
		body: text ? JSON.parse(text) : undefined,
		received_ms: clock.now() * 1000,
		outputTokens: 0,
		closed: new Promise(resolve => response.on('close', resolve)).then(() => {
			call.closed_ms = clock.now() * 1000;
		}),

		text(status, body, headers) {
			response.writeHead(status, headers).end(body);
			return true;
		},
		json: (status, body) => call.text(status, JSON.stringify(body), {'content-type': 'application/json'}),
		/** Writes raw bytes to the event stream. */
		write(bytes) {
			if (!response.headersSent) response.writeHead(200, {'content-type': 'text/event-stream'});
			response.write(bytes);
		},
		send: (...events) => call.write(events.map(event => `data: ${JSON.stringify(event)}\n\n`).join('')),
		/** Sends an event that counts as `tokens` output tokens. */
		token(delta = {content: generateWord(call.outputTokens)}, tokens = 1) {
			call.last_ms = clock.now() * 1000;
			call.first_ms ??= call.last_ms;
			call.outputTokens += tokens;
			call.send(createChunk(delta));
		},
		usage: () => ({
			prompt_tokens: call.promptTokens,
			completion_tokens: call.outputTokens,
			...(call.cachedTokens !== undefined && {prompt_tokens_details: {cached_tokens: call.cachedTokens}}),
		}),
		/** Sends the finish reason, `usage` (omitted if null) and `[DONE]`. */
		finish({reason = 'length', usage = call.usage()} = {}) {
			call.send(createChunk({}, reason), ...(usage ? [{choices: [], usage}] : []));
			response.end('data: [DONE]\n\n');
			return true;
		},
		/** Sends a complete valid response. `usage` overrides fields of the actual usage; null omits it. */
		async stream({tokens = call.maxTokens, ttft_ms = 0, gap_ms = 2, delta, reason = 'length', usage = {}} = {}) {
			const getUsage = () => usage && {...call.usage(), ...usage};
			if (call.body.stream) call.send(createChunk({role: 'assistant', content: ''}));
			if (ttft_ms > 0) await sleepMilliseconds(ttft_ms);
			if (!call.body.stream) {
				call.outputTokens = tokens;
				const message = {
					role: 'assistant',
					content: Array.from({length: tokens}, (_, index) => generateWord(index)).join(''),
				};
				return call.json(200, {
					id: randomUUID(),
					choices: [{index: 0, message, finish_reason: reason}],
					usage: getUsage(),
				});
			}
			for (let sentTokens = 0; sentTokens < tokens && !response.destroyed; sentTokens++) {
				if (sentTokens > 0 && gap_ms > 0) await sleepMilliseconds(gap_ms);
				call.token(delta);
			}
			return call.finish({reason, usage: getUsage()});
		},
	};
	return call;
}

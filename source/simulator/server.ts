import {once, setMaxListeners} from 'node:events';
import {createServer, type IncomingMessage, type RequestListener, type Server, type ServerResponse} from 'node:http';
import type {AddressInfo} from 'node:net';
import {version} from '../../package.json';
import {systemClock} from '../base/clock.ts';
import {getErrorCode, getErrorMessage, UserError} from '../base/errors.ts';
import {limits} from '../base/limits.ts';
import {createChatRoutes, createCompletionRoutes} from './chat-api.ts';
import {SimulatedEngine} from './engine.ts';
import {buildErrorBody, HttpError, parseBody, type RouteTable, readBody, sendJson} from './http.ts';
import {SimulatedKvConnector} from './kv-transfer.ts';
import type {RequestLogEntry} from './log.ts';
import {createMessagesRoutes} from './messages-api.ts';
import {formatMetrics} from './metrics.ts';
import {createResponsesRoutes} from './responses-api.ts';
import {resolveSettings, type SimulatorSettings} from './settings.ts';
import {createTinkerRoutes} from './tinker.ts';
import {createTokenizerRoutes} from './tokenizer-api.ts';

type RunningSimulator = {url: string; log: RequestLogEntry[]; close(): Promise<void>};

function createRoutes(engine: SimulatedEngine): RouteTable {
	const {model, window: contextLength, apis, tokenize} = engine.settings;
	const created = Math.floor(Date.now() / 1000);
	const connector = new SimulatedKvConnector(engine);
	const routes: RouteTable = {
		'GET /health': ({response}) => response.end(),
		'GET /version': () => ({version}),
		'GET /v1/models': () => ({
			object: 'list',
			data: [{id: model, object: 'model', created, owned_by: 'turnscope', root: model, max_model_len: contextLength}],
		}),
		'GET /log': () => engine.log.entries,
		...createCompletionRoutes(engine, connector),
		...(apis.includes('chat') && createChatRoutes(engine, connector)),
		...(apis.includes('messages') && createMessagesRoutes(engine)),
		...(apis.includes('responses') && createResponsesRoutes(engine)),
		...(tokenize && createTokenizerRoutes(engine.settings)),
		...createTinkerRoutes(engine),
		...connector.routes,
	};
	if (engine.settings.metrics) {
		routes['GET /metrics'] = ({response}) =>
			response.writeHead(200, {'content-type': 'text/plain; version=0.0.4; charset=utf-8'}).end(formatMetrics(engine));
	}
	return routes;
}

/** As in vLLM, only the API paths require the API key. */
function isAuthorized({headers}: IncomingMessage, path: string, apiKey: string): boolean {
	if (apiKey === '') return true;
	if (path.startsWith('/api/')) return headers['x-api-key'] === apiKey;
	return !path.startsWith('/v1/') || headers.authorization === `Bearer ${apiKey}`;
}

function countResponse(
	{httpResponseCounts}: SimulatedEngine,
	path: string,
	{method}: IncomingMessage,
	{statusCode}: ServerResponse,
): void {
	const labels = `handler="${path}",method="${method}",status="${Math.floor(statusCode / 100)}xx"`;
	httpResponseCounts.set(labels, (httpResponseCounts.get(labels) ?? 0) + 1);
}

const createRequestListener =
	(routes: RouteTable, engine: SimulatedEngine): RequestListener =>
	async (request, response) => {
		response.setHeader('x-turnscope-simulated', '1');
		const disconnectController = new AbortController();
		response.on('close', () => response.writableEnded || disconnectController.abort());
		try {
			const [path = ''] = (request.url ?? '').split('?');
			const route = routes[`${request.method} ${path}`];
			if (route && path !== '/metrics') response.on('close', () => countResponse(engine, path, request, response));
			if (!isAuthorized(request, path, engine.settings.api_key))
				return sendJson(response, 401, {error: 'Unauthorized'});
			if (!route) return sendJson(response, 404, {detail: 'Not Found'});
			const bytes = request.method === 'POST' ? await readBody(request) : undefined;
			const arrived_ms = engine.getTime_ms();
			const result = await route({
				request,
				response,
				body: bytes && parseBody(bytes),
				arrived_ms,
				signal: disconnectController.signal,
			});
			if (!response.headersSent && !disconnectController.signal.aborted) sendJson(response, 200, result);
		} catch (thrown) {
			const error = thrown instanceof HttpError ? thrown : new HttpError(500, getErrorMessage(thrown));
			if (response.headersSent) response.destroy();
			else sendJson(response, error.status, buildErrorBody(error));
		}
	};

async function startListening(listener: RequestListener, port: number, portOptionHint: string): Promise<Server> {
	const server = createServer(listener).listen({host: '127.0.0.1', port, backlog: limits.agents});
	try {
		await once(server, 'listening');
		return server;
	} catch (error) {
		const cause = getErrorCode(error) === 'EADDRINUSE' ? 'is in use' : `can't be opened (${getErrorCode(error)})`;
		throw new UserError(`Port ${port} ${cause}. Choose another with ${portOptionHint}.`);
	}
}

export async function startSimulator(
	overrides: Partial<SimulatorSettings> = {},
	port = 0,
	clock = systemClock,
): Promise<RunningSimulator> {
	const settings = resolveSettings(overrides);
	const closeController = new AbortController();
	setMaxListeners(0, closeController.signal);
	const engine = new SimulatedEngine(settings, clock, closeController.signal);
	const listener = createRequestListener(createRoutes(engine), engine);

	const mainServer = await startListening(listener, port, '--port N, or a free one with --port 0');
	const servers = [mainServer];
	const closeServers = async () => {
		closeController.abort();
		await Promise.all(servers.map(server => new Promise(resolve => server.close(resolve).closeAllConnections())));
	};
	try {
		if (settings.bootstrap_port)
			servers.push(await startListening(listener, settings.bootstrap_port, '--set bootstrap_port=N'));
	} catch (error) {
		await closeServers();
		throw error;
	}
	return {
		url: `http://127.0.0.1:${(mainServer.address() as AddressInfo).port}`,
		log: engine.log.entries,
		close: closeServers,
	};
}

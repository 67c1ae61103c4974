import type {IncomingMessage, ServerResponse} from 'node:http';
import type * as z from 'zod';
import {parseJson} from '../base/json.ts';

export class HttpError extends Error {
	constructor(
		readonly status: number,
		message: string,
	) {
		super(message);
	}
}

export type IncomingRequest = {
	request: IncomingMessage;
	response: ServerResponse;
	body: unknown;
	/** Time at which the body was fully received, on the engine's clock. */
	arrived_ms: number;
	/** Aborts when the client disconnects before the response ends. */
	signal: AbortSignal;
};

/**
 * Handlers keyed by `METHOD /path`. A handler's return value is sent as JSON, unless the handler has already started
 * the response.
 */
export type RouteTable = Record<string, (incoming: IncomingRequest) => unknown>;

const errorTypes: Record<number, string> = {
	400: 'BadRequestError',
	404: 'NotFoundError',
	413: 'BadRequestError',
	429: 'RateLimitError',
	503: 'ServiceUnavailableError',
};

export const buildErrorBody = ({status, message}: HttpError) => ({
	error: {message, type: errorTypes[status] ?? 'InternalServerError', param: null, code: status},
});

export function sendJson(response: ServerResponse, status: number, body: unknown): void {
	response.writeHead(status, {'content-type': 'application/json'}).end(JSON.stringify(body));
}

/**
 * Writes server-sent events. Events of one event loop iteration are coalesced into one write, which keeps high token
 * rates cheap.
 */
export class SseWriter {
	private pending = '';

	constructor(private readonly response: ServerResponse) {
		response.writeHead(200, {'content-type': 'text/event-stream; charset=utf-8'}).flushHeaders();
	}

	send(event: object): void {
		this.write(`data: ${JSON.stringify(event)}\n\n`);
	}

	/** Messages and Responses put the event type both in the data and in a preceding `event:` line. */
	sendNamedEvent(type: string, fields: object = {}): void {
		this.write(`event: ${type}\ndata: ${JSON.stringify({type, ...fields})}\n\n`);
	}

	end(lastLine = ''): void {
		this.flush();
		this.response.end(lastLine);
	}

	private write(text: string): void {
		if (this.pending === '') queueMicrotask(() => this.flush());
		this.pending += text;
	}

	private flush(): void {
		if (this.pending !== '') this.response.write(this.pending);
		this.pending = '';
	}
}

const maxBodyBytes = 256 * 2 ** 20;

export async function readBody(request: IncomingMessage): Promise<Buffer> {
	const chunks: Buffer[] = [];
	let size = 0;
	for await (const chunk of request as AsyncIterable<Buffer>) {
		size += chunk.length;
		if (size > maxBodyBytes) throw new HttpError(413, 'The body is larger than 256 MiB.');
		chunks.push(chunk);
	}
	return Buffer.concat(chunks);
}

export function parseBody(bytes: Buffer): unknown {
	const body = parseJson(bytes.toString());
	if (body === undefined) throw new HttpError(400, 'The body is not JSON.');
	return body;
}

export function validateBody<Schema extends z.ZodType>(schema: Schema, body: unknown): z.infer<Schema> {
	const {data, error} = schema.safeParse(body);
	if (!error) return data;
	const [issue] = error.issues;
	throw new HttpError(400, `${issue?.path.join('.') || 'body'}: ${issue?.message}`);
}

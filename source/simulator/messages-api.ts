import {parseObject} from '../base/json.ts';
import type {SimulatedEngine} from './engine.ts';
import {HttpError, type IncomingRequest, type RouteTable, SseWriter, sendJson} from './http.ts';
import type {ModelOutput} from './output.ts';
import {
	collectResponseParts,
	generateId,
	type PartListener,
	type ResponsePart,
	ResponsePartCollector,
} from './parts.ts';
import {readGeneration, readOptions, readPrompt} from './request.ts';
import {encodePrompt} from './template.ts';

const stopReasons = {stop: 'end_turn', length: 'max_tokens', tool_calls: 'tool_use'};

const errorTypes: Record<number, string> = {
	400: 'invalid_request_error',
	404: 'not_found_error',
	429: 'rate_limit_error',
	503: 'overloaded_error',
};

const buildMessagesError = ({status, message}: HttpError) => ({
	error: {type: errorTypes[status] ?? 'api_error', message},
});

function buildContentBlock({kind, id, name, text}: ResponsePart): object {
	if (kind === 'text') return {type: 'text', text};
	if (kind === 'reasoning') return {type: 'thinking', thinking: text, signature: text && id};
	return {type: 'tool_use', id: `chatcmpl-tool-${id}`, name, input: parseObject(text) ?? {}};
}

function buildBlockDelta({kind}: ResponsePart, text: string): object {
	if (kind === 'text') return {type: 'text_delta', text};
	return kind === 'reasoning'
		? {type: 'thinking_delta', thinking: text}
		: {type: 'input_json_delta', partial_json: text};
}

const createBlockListener = (events: SseWriter): PartListener => ({
	onOpen: part =>
		events.sendNamedEvent('content_block_start', {content_block: buildContentBlock(part), index: part.index}),
	onDelta: (part, text) =>
		events.sendNamedEvent('content_block_delta', {delta: buildBlockDelta(part, text), index: part.index}),
	onClose({kind, id, index}) {
		if (kind === 'reasoning') {
			events.sendNamedEvent('content_block_delta', {delta: {type: 'signature_delta', signature: id}, index});
		}
		events.sendNamedEvent('content_block_stop', {index});
	},
});

async function createMessage(engine: SimulatedEngine, incoming: IncomingRequest): Promise<unknown> {
	const {settings} = engine;
	const options = readOptions(incoming.body, settings);
	if (!options.max_tokens) throw new HttpError(400, 'max_tokens: Field required');
	const accepted = engine.accept(readGeneration('messages', incoming.body, options, settings), incoming);
	const {entry} = accepted;
	const {tokens, finish} = accepted.replies[0] as ModelOutput;
	const header = {id: `chatcmpl-${generateId()}`, type: 'message', role: 'assistant', model: settings.model};
	const stopFields = {stop_reason: stopReasons[finish], stop_sequence: null};
	const buildUsage = (output_tokens: number) => ({
		input_tokens: entry.prompt_tokens - (settings.report_cached ? entry.cached_tokens : 0),
		output_tokens,
		...(settings.report_cached && {cache_creation_input_tokens: 0, cache_read_input_tokens: entry.cached_tokens}),
	});

	if (!options.stream) {
		await engine.serve(accepted, incoming, {});
		return {
			...header,
			content: collectResponseParts(tokens).map(buildContentBlock),
			...stopFields,
			usage: buildUsage(entry.output_tokens),
		};
	}

	const events = new SseWriter(incoming.response);
	const parts = new ResponsePartCollector(createBlockListener(events));
	try {
		await engine.serve(accepted, incoming, {
			onToken(token) {
				if (entry.output_tokens === 1) {
					const message = {...header, content: [], stop_reason: null, stop_sequence: null, usage: buildUsage(0)};
					events.sendNamedEvent('message_start', {message});
				}
				parts.add(token);
			},
		});
		parts.closeLastPart();
		events.sendNamedEvent('message_delta', {delta: stopFields, usage: buildUsage(entry.output_tokens)});
		events.sendNamedEvent('message_stop');
	} catch (error) {
		if (!(error instanceof HttpError)) throw error;
		events.sendNamedEvent('error', buildMessagesError(error));
	}
	return events.end();
}

function countTokens({settings}: SimulatedEngine, {body}: IncomingRequest): object {
	const count = encodePrompt(readPrompt('messages', body, readOptions(body, settings), settings).rendered).length;
	return {input_tokens: count, context_management: {original_input_tokens: count}};
}

/** Routes of the Anthropic Messages API, which has its own error format. */
export function createMessagesRoutes(engine: SimulatedEngine): RouteTable {
	const wrapHandler =
		(handleRequest: (engine: SimulatedEngine, incoming: IncomingRequest) => unknown) =>
		async (incoming: IncomingRequest) => {
			try {
				return await handleRequest(engine, incoming);
			} catch (error) {
				if (!(error instanceof HttpError)) throw error;
				return sendJson(incoming.response, error.status, {type: 'error', ...buildMessagesError(error)});
			}
		};
	return {'POST /v1/messages': wrapHandler(createMessage), 'POST /v1/messages/count_tokens': wrapHandler(countTokens)};
}

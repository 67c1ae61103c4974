import {getByPath} from '../base/json.ts';
import type {SimulatedEngine} from './engine.ts';
import {HttpError, type IncomingRequest, type RouteTable, SseWriter} from './http.ts';
import type {ModelOutput} from './output.ts';
import {
	collectResponseParts,
	generateId,
	type PartListener,
	type ResponsePart,
	ResponsePartCollector,
} from './parts.ts';
import {readGeneration, readOptions} from './request.ts';

type EventSender = (type: string, fields: object) => void;

/** Per part kind: the item ID prefix and the event that carries its text. */
const itemKinds = {
	text: {prefix: 'msg', textEvent: 'output_text'},
	reasoning: {prefix: 'rs', textEvent: 'reasoning_text'},
	call: {prefix: 'fc', textEvent: 'function_call_arguments'},
};

/** The API's error code for a failure after the response has begun. */
const engineErrorCode = 'server_error';

const getItemId = ({kind, id}: ResponsePart) => `${itemKinds[kind].prefix}_${id}`;

const buildContentPart = ({kind, text}: ResponsePart) =>
	kind === 'text' ? {type: 'output_text', text, annotations: [], logprobs: []} : {type: 'reasoning_text', text};

function buildOutputItem(part: ResponsePart, status: string): object {
	const header = {id: getItemId(part), status};
	if (part.kind === 'call') {
		return {...header, type: 'function_call', call_id: `call_${part.id}`, name: part.name, arguments: part.text};
	}
	const content = status === 'in_progress' ? [] : [buildContentPart(part)];
	if (part.kind === 'reasoning') return {...header, type: 'reasoning', summary: [], content};
	return {...header, type: 'message', role: 'assistant', content};
}

function createItemListener(sendEvent: EventSender, getPartStatus: (part: ResponsePart) => string): PartListener {
	const getPartLocation = (part: ResponsePart) => ({
		item_id: getItemId(part),
		output_index: part.index,
		...(part.kind !== 'call' && {content_index: 0}),
	});
	const sendContent = (part: ResponsePart, stage: string) => {
		if (part.kind !== 'call')
			sendEvent(`content_part.${stage}`, {...getPartLocation(part), part: buildContentPart(part)});
	};
	return {
		onOpen(part) {
			sendEvent('output_item.added', {item: buildOutputItem(part, 'in_progress'), output_index: part.index});
			sendContent(part, 'added');
		},
		onDelta: (part, delta) => sendEvent(`${itemKinds[part.kind].textEvent}.delta`, {...getPartLocation(part), delta}),
		onClose(part) {
			const finalFields = part.kind === 'call' ? {name: part.name, arguments: part.text} : {text: part.text};
			sendEvent(`${itemKinds[part.kind].textEvent}.done`, {...getPartLocation(part), ...finalFields});
			sendContent(part, 'done');
			sendEvent('output_item.done', {item: buildOutputItem(part, getPartStatus(part)), output_index: part.index});
		},
	};
}

async function createResponse(engine: SimulatedEngine, incoming: IncomingRequest): Promise<unknown> {
	const {settings} = engine;
	const {body} = incoming;
	const options = readOptions(body, settings);
	const previousResponseId = getByPath(body, 'previous_response_id');
	if (previousResponseId) throw new HttpError(404, `Response with id '${previousResponseId}' not found.`);
	const accepted = engine.accept(readGeneration('responses', body, options, settings), incoming);
	const {entry} = accepted;
	const {tokens, finish} = accepted.replies[0] as ModelOutput;
	const status = finish === 'length' ? 'incomplete' : 'completed';
	const partCount = collectResponseParts(tokens).length;
	const getPartStatus = (part: ResponsePart) => (part.index === partCount - 1 ? status : 'completed');
	const initialResponse = {
		id: `resp_${generateId()}`,
		object: 'response',
		created_at: Math.floor(Date.now() / 1000),
		model: settings.model,
		max_output_tokens: entry.max_tokens,
		status: 'in_progress',
		incomplete_details: null,
		output: [],
		usage: null,
	};
	const buildFinalResponse = (parts: ResponsePart[]) => ({
		...initialResponse,
		status,
		incomplete_details: finish === 'length' ? {reason: 'max_output_tokens'} : null,
		output: parts.map(part => buildOutputItem(part, getPartStatus(part))),
		usage: {
			input_tokens: entry.prompt_tokens,
			// vLLM always reports cached tokens on this API, regardless of its flags.
			input_tokens_details: {cached_tokens: entry.cached_tokens},
			output_tokens: entry.output_tokens,
			output_tokens_details: {
				reasoning_tokens: tokens.filter(token => token.fragments?.some(piece => piece.kind === 'reasoning')).length,
			},
			total_tokens: entry.prompt_tokens + entry.output_tokens,
		},
	});

	if (!options.stream) {
		await engine.serve(accepted, incoming, {});
		return buildFinalResponse(collectResponseParts(tokens));
	}

	const events = new SseWriter(incoming.response);
	let eventCount = 0;
	const sendEvent: EventSender = (type, fields) =>
		events.sendNamedEvent(`response.${type}`, {...fields, sequence_number: eventCount++});
	const parts = new ResponsePartCollector(createItemListener(sendEvent, getPartStatus));
	sendEvent('created', {response: initialResponse});
	sendEvent('in_progress', {response: initialResponse});
	try {
		await engine.serve(accepted, incoming, {onToken: token => parts.add(token)});
		parts.closeLastPart();
		sendEvent(status, {response: buildFinalResponse(parts.parts)});
	} catch (error) {
		if (!(error instanceof HttpError)) throw error;
		sendEvent('failed', {
			response: {...initialResponse, status: 'failed', error: {code: engineErrorCode, message: error.message}},
		});
	}
	return events.end();
}

/** Routes of the OpenAI Responses API. Responses are not stored, so each request must carry the entire conversation. */
export const createResponsesRoutes = (engine: SimulatedEngine): RouteTable => ({
	'POST /v1/responses': incoming => createResponse(engine, incoming),
});

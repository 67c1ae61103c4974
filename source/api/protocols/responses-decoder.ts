/**
 * Decoder for OpenAI Responses. A stream contains all output three times: in deltas, in each finished item and in the
 * final response. The deltas carry the timing, so the other two only supply what the deltas omitted. `response.created`
 * does not count as the first token, because a server may send it before prefill. llama.cpp and Ollama report a
 * response that reached its output limit as `completed`, and Ollama omits text before a tool call from the final
 * response.
 */
import {isDeepStrictEqual} from 'node:util';
import {coerceToString, getArrayByPath, getByPath, isObject, parseJson} from '../../base/json.ts';
import {type JsonFields, type ReasoningPart, wrapExtraFields} from './conversation.ts';
import {type CompletionDecoder, type CompletionSink, type FinishReason, isErrorBody} from './protocol.ts';
import {unfinishedCallDefect} from './tool-calls.ts';
import {addUsage, type UnvalidatedJson} from './usage.ts';

type ResponsesToolCallState = {
	/** The call's key in the sink. */
	index: number | string;
	callId: unknown;
	outputIndex: unknown;
	/** The arguments passed to the sink so far. Null once a non-string value has been received. */
	arguments: string | null;
};

const joinTexts = (parts: unknown): string =>
	getArrayByPath(parts)
		.map(part => coerceToString(getByPath(part, 'text') ?? getByPath(part, 'refusal')))
		.join('');

/** Some servers, such as Ollama, give the reasoning only as its summary. */
const getReasoningText = (item: JsonFields): string => joinTexts(item.content) || joinTexts(item.summary);

/** Reasoning in a nonstandard format, such as Ollama's summary without content, is preserved in `extra`. */
export function readReasoning(item: JsonFields): ReasoningPart {
	const {type: _type, summary, content, ...extraFields} = item;
	const hasStandardContent = getArrayByPath(content).length === 1 && getByPath(content, '0.type') === 'reasoning_text';
	const preservedFields = {
		...(getArrayByPath(summary).length > 0 && {summary}),
		...(!hasStandardContent && {content}),
		...extraFields,
	};
	return {type: 'reasoning', text: getReasoningText(item), ...wrapExtraFields(preservedFields)};
}

const finalEvents: unknown[] = ['response.completed', 'response.incomplete', 'response.failed', 'response.cancelled'];

function isSameJson(firstJson: string, secondJson: string): boolean {
	const value = parseJson(firstJson);
	return value !== undefined && isDeepStrictEqual(value, parseJson(secondJson));
}

/**
 * Whether output of one kind has been received at all (`hasAny`), and since the last finished item of that kind
 * (`hasCurrent`).
 */
type OutputPresence = {hasAny: boolean; hasCurrent: boolean};

export class ResponsesDecoder implements CompletionDecoder {
	readonly #calls: ResponsesToolCallState[] = [];
	/** Tool calls by item ID and by call ID, which llama.cpp sends instead of the item ID. */
	readonly #callsById = new Map<unknown, ResponsesToolCallState>();
	readonly #text: OutputPresence = {hasAny: false, hasCurrent: false};
	readonly #reasoning: OutputPresence = {hasAny: false, hasCurrent: false};
	readonly #finishedCalls = new Set<ResponsesToolCallState | undefined>();
	#hasFullReasoning = false;
	#hasReasoningItem = false;
	#itemCount = 0;

	constructor(readonly sink: CompletionSink) {}

	decodeEvent(json: unknown, name: string | undefined): void {
		const event = json as JsonFields;
		const type = event.type ?? name;
		if (type === 'response.output_text.delta' || type === 'response.refusal.delta') {
			this.#addText(coerceToString(event.delta));
		} else if (type === 'response.reasoning_text.delta') {
			this.#hasFullReasoning = true;
			this.#addReasoning(coerceToString(event.delta));
		} else if (type === 'response.reasoning_summary_text.delta') {
			if (!this.#hasFullReasoning) this.#addReasoning(coerceToString(event.delta));
		} else if (type === 'response.function_call_arguments.delta') {
			const call = this.#findCall(event.item_id, event.output_index);
			if (call) this.#addArguments(call, event.delta);
		} else if (type === 'response.output_item.added') {
			this.#startItem(event.item as JsonFields, event.output_index);
		} else if (type === 'response.output_item.done') {
			this.#finishItem(event.item as JsonFields, event.output_index);
		} else if (finalEvents.includes(type)) {
			this.#finishResponse(event.response as JsonFields, String(type).slice('response.'.length));
			for (const call of this.#calls)
				if (!this.#finishedCalls.has(call)) this.sink.recordDefect(call.index, unfinishedCallDefect);
			this.sink.close();
		} else if (isErrorBody(event)) {
			this.sink.fail(event);
		}
	}

	decodeFullResponse(json: unknown): void {
		this.#finishResponse(json as JsonFields, null);
	}

	#addText(delta: string): void {
		if (delta === '') return;
		this.#text.hasAny = this.#text.hasCurrent = true;
		this.sink.addText(delta);
	}

	#addReasoning(delta: string): void {
		if (delta === '') return;
		this.#reasoning.hasAny = this.#reasoning.hasCurrent = true;
		this.sink.addReasoning(delta);
	}

	/** Clients send back the finished item, so the final response is only a fallback. */
	#storeReasoningExtra(item: JsonFields): void {
		if (this.#hasReasoningItem) return;
		this.#hasReasoningItem = true;
		this.sink.setReasoningExtra(readReasoning(item).extra ?? {});
	}

	#findCall(itemId: unknown, outputIndex: unknown): ResponsesToolCallState | undefined {
		return this.#callsById.get(itemId) ?? this.#calls.findLast(call => call.outputIndex === outputIndex);
	}

	#startItem(item: JsonFields, outputIndex: unknown): void {
		const position = this.#itemCount++;
		if (item.type === 'function_call') this.#startCall(item, outputIndex, outputIndex === position);
	}

	/**
	 * OpenAI's SDK looks up an item by its position in the output and throws if the index matches no item. Such a call
	 * gets a string key instead of its number, which marks it as lacking an index.
	 */
	#startCall(item: JsonFields, outputIndex: unknown, hasValidIndex: boolean): void {
		const callNumber = this.#calls.length;
		const call = {
			index: hasValidIndex ? callNumber : `call ${callNumber}`,
			callId: item.call_id,
			outputIndex,
			arguments: '',
		};
		this.#calls.push(call);
		for (const id of [item.id, item.call_id]) if (id) this.#callsById.set(id, call);
		this.sink.addToolCall(call.index, item.call_id, 'function', item.name, '');
		if (!hasValidIndex)
			this.sink.recordDefect(call.index, "a tool call's output_index is missing, or is not its position in the output");
		this.#addArguments(call, item.arguments);
	}

	#addArguments(call: ResponsesToolCallState, delta: unknown): void {
		if (!delta) return;
		call.arguments = typeof delta === 'string' && call.arguments !== null ? call.arguments + delta : null;
		this.sink.addToolCall(call.index, null, null, null, delta);
	}

	/**
	 * Clients execute the finished item, so its arguments complete the deltas, or replace deltas that contradict them.
	 */
	#finishCall(call: ResponsesToolCallState, item: JsonFields): void {
		if (!call.callId) this.sink.addToolCall(call.index, item.call_id, null, null, '');
		const finalArguments = coerceToString(item.arguments);
		if (call.arguments === '') this.#addArguments(call, item.arguments);
		else if (call.arguments && finalArguments.startsWith(call.arguments)) {
			this.#addArguments(call, finalArguments.slice(call.arguments.length));
		} else if (call.arguments && finalArguments && !isSameJson(call.arguments, finalArguments)) {
			this.sink.recordDefect(call.index, "a tool call's streamed arguments differ from its final ones");
			call.arguments = finalArguments;
			this.sink.replaceArguments(call.index, finalArguments);
		}
	}

	#finishItem(item: JsonFields, outputIndex: unknown): void {
		if (item.type === 'message') {
			if (!this.#text.hasCurrent) this.#addText(joinTexts(item.content));
			this.#text.hasCurrent = false;
		} else if (item.type === 'reasoning') {
			if (!this.#reasoning.hasCurrent) this.#addReasoning(getReasoningText(item));
			this.#reasoning.hasCurrent = false;
			this.#storeReasoningExtra(item);
		} else if (item.type === 'function_call') {
			const callById = this.#callsById.get(item.id) ?? this.#callsById.get(item.call_id);
			const call = callById ?? (outputIndex === undefined ? undefined : this.#findCall(null, outputIndex));
			if (call) this.#finishCall(call, item);
			else this.#startCall(item, outputIndex, false);
			this.#finishedCalls.add(call ?? this.#calls.at(-1));
		}
	}

	#addMissingOutput(output: JsonFields[]): void {
		const hadText = this.#text.hasAny;
		const hadReasoning = this.#reasoning.hasAny;
		let callNumber = 0;
		for (const item of output) {
			if (item.type === 'reasoning') this.#storeReasoningExtra(item);
			if (item.type === 'message' && !hadText) this.#addText(joinTexts(item.content));
			else if (item.type === 'reasoning' && !hadReasoning) this.#addReasoning(getReasoningText(item));
			else if (item.type === 'function_call') {
				const call = this.#calls[callNumber++];
				if (call) this.#finishCall(call, item);
				else this.#startCall(item, undefined, true);
			}
		}
	}

	/** `eventStatus` is the status in the name of the stream's last event. */
	#finishResponse(response: JsonFields, eventStatus: string | null): void {
		const status = eventStatus === 'completed' ? (response.status ?? eventStatus) : (eventStatus ?? response.status);
		addUsage(this.sink.counts, response.usage as UnvalidatedJson);
		if (isErrorBody(response)) this.sink.fail(response);
		this.#addMissingOutput(getArrayByPath(response.output).filter(isObject));
		if (status) this.sink.finish(this.#getFinishReason(status, getByPath(response, 'incomplete_details.reason')));
	}

	#getFinishReason(status: unknown, incompleteReason: unknown): FinishReason {
		if (status === 'incomplete')
			return incompleteReason && incompleteReason !== 'max_output_tokens' ? String(incompleteReason) : 'length';
		if (status === 'failed') return 'error';
		if (status === 'cancelled') return 'abort';
		if (status !== 'completed') return String(status);
		return this.#calls.length > 0 ? 'tool_calls' : 'stop';
	}
}

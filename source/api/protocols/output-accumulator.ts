import {extractErrorDetails} from '../http/error-details.ts';
import {extractErrorMessage} from '../http/transport-errors.ts';
import type {TextInspector} from '../text/inspector.ts';
import {chatProtocol} from './chat.ts';
import type {JsonFields, ReasoningField} from './conversation.ts';
import type {CompletionDecoder, CompletionSink, FinishReason, Protocol} from './protocol.ts';
import {ToolCallAccumulator} from './tool-calls.ts';
import {createEmptyCounts} from './usage.ts';

/** Output that reached the client at one instant. */
type OutputArrival = {at_s: number; events: number; characters: number; tokensSoFar: number | null; hasCall: boolean};

/** Events at most this far apart are treated as one socket read. */
const sameArrival_s = 0.0002;

type NamedModel = {model?: unknown} | undefined;

/** The Messages and Responses APIs nest the name in their first event. */
function findModelName(json: unknown): string {
	const event = json as (NamedModel & {message?: NamedModel; response?: NamedModel}) | null;
	const name = event?.model ?? event?.message?.model ?? event?.response?.model;
	return typeof name === 'string' ? name : '';
}

/** Accumulates the events of one response. */
export class OutputAccumulator implements CompletionSink {
	content = '';
	reasoning = '';
	reasoningField: ReasoningField | undefined;
	reasoningExtra: JsonFields | undefined;
	readonly toolCalls = new ToolCallAccumulator();
	finishReason: string | null = null;
	finished_s = 0;
	error: string | null = null;
	errorDetails: string | undefined;
	/** Whether the stream's last event has been received. */
	isClosed = false;
	readonly counts = createEmptyCounts();
	first: OutputArrival | null = null;
	last_s = 0;
	/** Maximum interval between two outputs. */
	maxGap_s = 0;
	lastTokensSoFar: number | null = null;
	events = 0;
	arrivals = 0;
	characters = 0;
	reasoningCharacters = 0;
	/** The unredacted model name that the response stated, or an empty string. */
	model = '';
	#hasParsedEvent = false;
	#arrival_s = Number.NEGATIVE_INFINITY;
	readonly #decoder: CompletionDecoder;
	/** The next three fields describe the event being decoded. */
	#event_s = 0;
	#eventCharacters = 0;
	#tokensSoFar: number | null = null;

	constructor(
		readonly keepsText: boolean,
		protocol: Protocol = chatProtocol,
		readonly inspector: TextInspector | null = null,
	) {
		this.#decoder = protocol.createDecoder(this);
	}

	/** Adds one parsed stream event. */
	add(json: unknown, at_s: number, name?: string): void {
		this.#beginEvent(at_s);
		this.#hasParsedEvent = true;
		this.model ||= findModelName(json);
		this.#decoder.decodeEvent(json, name);
		this.#endEvent();
	}

	/** Adds one stream event from its JSON text. */
	addRawEvent(data: string, at_s: number, name?: string): void {
		this.#beginEvent(at_s);
		// The fast path skips the model name, so the first event is always parsed.
		if (this.#hasParsedEvent && this.#decoder.tryDecodeRaw?.(data)) this.#endEvent();
		else this.add(JSON.parse(data), at_s, name);
	}

	addFullResponse(json: unknown, at_s: number): void {
		this.#beginEvent(at_s);
		this.model = findModelName(json);
		this.#decoder.decodeFullResponse(json);
		this.#endEvent();
	}

	addText(delta: string): void {
		if (this.keepsText) this.content += delta;
		this.inspector?.content.add(delta);
		this.#eventCharacters += delta.length;
	}

	addReasoning(delta: string, field?: ReasoningField): void {
		if (this.keepsText) this.reasoning += delta;
		this.inspector?.reasoning.add(delta);
		this.reasoningField ??= field;
		this.reasoningCharacters += delta.length;
		this.#eventCharacters += delta.length;
	}

	setReasoningExtra(extra: JsonFields): void {
		if (this.keepsText) this.reasoningExtra = extra;
	}

	addToolCall(index: unknown, id: unknown, type: unknown, name: unknown, delta: unknown): void {
		this.#eventCharacters += this.toolCalls.add(index, id, type, name, delta);
	}

	replaceArguments(index: unknown, finalArguments: string): void {
		const call = this.toolCalls.get(index);
		if (call) call.arguments = finalArguments;
	}

	recordDefect(index: unknown, defect: string): void {
		this.toolCalls.get(index)?.recordDefect(defect);
	}

	recordOutputTokens(tokens: number): void {
		this.#tokensSoFar = tokens;
	}

	finish(reason: FinishReason): void {
		this.finishReason = reason;
		this.finished_s = this.#event_s;
	}

	fail(body: unknown): void {
		if (this.error !== null) return;
		this.error = extractErrorMessage(body);
		this.errorDetails = extractErrorDetails(body);
	}

	close(): void {
		this.isClosed = true;
	}

	#beginEvent(at_s: number): void {
		this.#event_s = at_s;
		this.#eventCharacters = 0;
		this.#tokensSoFar = null;
	}

	#endEvent(): void {
		if (this.#eventCharacters > 0) this.#addOutput(this.#eventCharacters, this.#tokensSoFar, this.#event_s);
	}

	#addOutput(characters: number, tokensSoFar: number | null, at_s: number): void {
		if (at_s - this.#arrival_s > sameArrival_s) {
			this.#arrival_s = at_s;
			this.arrivals++;
		}
		if (this.events > 0) this.maxGap_s = Math.max(this.maxGap_s, at_s - this.last_s);
		this.events++;
		this.characters += characters;
		this.last_s = at_s;
		this.lastTokensSoFar = tokensSoFar;
		if (this.arrivals === 1) {
			const hasCall = this.toolCalls.size > 0;
			this.first = {at_s: this.#arrival_s, events: this.events, characters: this.characters, tokensSoFar, hasCall};
		}
	}
}

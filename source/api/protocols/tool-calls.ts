import {coerceToString} from '../../base/json.ts';

/** Properties of a tool call's deltas that are lost when the deltas are concatenated. */
type ToolCallWireFormat = {
	index: unknown;
	type: unknown;
	lacksIndex: boolean;
	hasSplitName: boolean;
	hasRawArguments: boolean;
};

/** A Responses client runs a call only when its item is done. */
export const unfinishedCallDefect = 'a call has no response.output_item.done event';

/**
 * A tool call as the server sent it. Parsing is lenient, so that a malformed call can be distinguished from an
 * incorrect one.
 */
export class ToolCall {
	id = '';
	name = '';
	arguments = '';
	readonly #wireFormat: ToolCallWireFormat = {
		index: null,
		type: null,
		lacksIndex: false,
		hasSplitName: false,
		hasRawArguments: false,
	};
	readonly #defects = new Set<string>();

	/** Defect messages from the API's decoder, including that API's reason for any `lacksIndex`. */
	get flaws(): string[] {
		return [...this.#defects];
	}

	recordDefect(defect: string): void {
		this.#defects.add(defect);
	}

	get wireFormat(): Readonly<ToolCallWireFormat> {
		return this.#wireFormat;
	}

	/** Returns the number of characters that the delta added. */
	add(index: unknown, id: string, type: unknown, name: string, rawDelta: unknown): number {
		const delta = typeof rawDelta === 'string' ? rawDelta : JSON.stringify(rawDelta);
		const wireFormat = this.#wireFormat;
		wireFormat.index ??= index;
		wireFormat.type = type || wireFormat.type;
		wireFormat.lacksIndex ||= typeof index !== 'number';
		wireFormat.hasRawArguments ||= typeof rawDelta !== 'string';
		this.id ||= id;
		if (name && name !== this.name) {
			wireFormat.hasSplitName ||= this.name !== '';
			this.name += name;
		}
		this.arguments += delta;
		return name.length + delta.length;
	}
}

/** Assembles the tool calls of a response from their deltas. */
export class ToolCallAccumulator {
	readonly #calls = new Map<unknown, ToolCall>();
	#lastCallKey: unknown;

	get size(): number {
		return this.#calls.size;
	}

	get(index: unknown): ToolCall | undefined {
		return this.#calls.get(index);
	}

	values(): Iterable<ToolCall> {
		return this.#calls.values();
	}

	/** Adds a delta, with the parameters of `CompletionSink.addToolCall`. Returns the number of characters added. */
	add(index: unknown, rawId: unknown, type: unknown, rawName: unknown, delta: unknown): number {
		const id = coerceToString(rawId);
		const name = coerceToString(rawName);
		// A non-streamed response has no indexes; there, each name starts a new call.
		const key = index ?? (name ? Symbol() : this.#lastCallKey);
		let call = this.#calls.get(key);
		// Some servers give every call index 0 and distinguish calls only by ID.
		if (call?.id && id && name && id !== call.id) {
			this.#calls.delete(key);
			this.#calls.set(Symbol(), call);
			call = undefined;
		}
		call ??= new ToolCall();
		this.#calls.set(key, call);
		this.#lastCallKey = key;
		return call.add(index, id, type, name, delta ?? '');
	}
}

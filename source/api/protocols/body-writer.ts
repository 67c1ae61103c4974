import {generateNonce} from '../../prompts/nonce.ts';
import type {PromptSegment} from '../../prompts/prompt-builder.ts';
import {chatProtocol} from './chat.ts';
import type {JsonFields, Message, ToolDefinition} from './conversation.ts';
import {type Protocol, writeConversation} from './protocol.ts';

/**
 * A prompt segment made of complete messages, such as a tool call with its reasoning, instead of plain text. `isLast`
 * means that it ends the request, where a client puts its `cache_control`.
 */
export type MessageSegment = PromptSegment & {messages(isLast: boolean): Message[]; envelope?: RequestTemplate};

/** The parts of a coding agent's request other than its messages. */
export type RequestTemplate = {
	protocol: Protocol;
	query: string | undefined;
	headers: Record<string, string>;
	fields: JsonFields | undefined;
	tools: ToolDefinition[];
};

const isMessageSegment = (segment: PromptSegment): segment is MessageSegment => 'messages' in segment;

export const getRequestTemplate = (segment: PromptSegment): RequestTemplate | undefined =>
	isMessageSegment(segment) ? segment.envelope : undefined;

type SerializedSegment = {
	segment: PromptSegment;
	/** Byte offset of the end of the segment. */
	endOffset: number;
	/** JSON that closes the segment's message, which is left open so that the next segment can continue it. */
	closingJson: string;
	/** Whether the message list is non-empty, so the next entry needs a comma. */
	hasEntries: boolean;
	wasLast: boolean;
};

/** Placeholder for a segment's text while the protocol serializes the enclosing message. */
const placeholder = '<the text of the passage>';

const escapeJsonString = (text: string) => JSON.stringify(text).slice(1, -1);

/**
 * Serializes request bodies incrementally. It reuses the prefix shared with the previous prompt, so the cost of a turn
 * is proportional to the added text, not the history. The returned bytes are valid until the next call.
 */
export class BodyWriter {
	#bytes = Buffer.allocUnsafe(4096);
	#protocol = chatProtocol;
	readonly #segments: SerializedSegment[] = [];
	/** Offset and original value of the nonce that a cold request overwrote. */
	#replacedNonce: {at: number; value: string} | null = null;

	/** `cold` replaces the nonce at the start of the prompt, for this request only. */
	write(prompt: PromptSegment, fields: JsonFields, {cold = false, protocol = chatProtocol} = {}): Buffer {
		if (this.#replacedNonce) this.#bytes.write(this.#replacedNonce.value, this.#replacedNonce.at);
		this.#replacedNonce = null;
		if (protocol !== this.#protocol) this.#segments.length = 0;
		this.#protocol = protocol;

		const missingSegments: PromptSegment[] = [];
		for (
			let current: PromptSegment | null = prompt;
			current && !this.#hasSegment(current, current === prompt);
			current = current.previous
		)
			missingSegments.push(current);
		this.#segments.length = prompt.depth + 1 - missingSegments.length;
		for (const segment of missingSegments.reverse()) this.#appendSegment(segment, segment === prompt);

		const lastSegment = this.#segments.at(-1) as SerializedSegment;
		const bodySuffix = `${lastSegment.closingJson}],${JSON.stringify(fields).slice(1)}`;
		const endOffset = this.#writeText(cold ? this.#replaceNonce(bodySuffix) : bodySuffix, lastSegment.endOffset);
		return this.#bytes.subarray(0, endOffset);
	}

	#hasSegment(segment: PromptSegment, isLast: boolean): boolean {
		const serialized = this.#segments[segment.depth];
		return serialized?.segment === segment && (!isMessageSegment(segment) || serialized.wasLast === isLast);
	}

	#appendSegment(segment: PromptSegment, wasLast: boolean): void {
		const previous = this.#segments.at(-1);
		if (previous?.segment.role === segment.role && !isMessageSegment(previous.segment) && !isMessageSegment(segment)) {
			this.#segments.push({
				...previous,
				segment,
				endOffset: this.#writeText(escapeJsonString(`\n${segment.getText()}`), previous.endOffset),
				wasLast,
			});
			return;
		}
		let json = this.#serializeMessages(
			isMessageSegment(segment) ? segment.messages(wasLast) : [{role: segment.role, content: placeholder}],
		);
		const hasEntries = previous ? previous.hasEntries || json !== '' : !json.endsWith('[');
		let closingJson = '';
		if (!isMessageSegment(segment)) {
			const placeholderIndex = json.indexOf(placeholder);
			closingJson = json.slice(placeholderIndex + placeholder.length);
			json = json.slice(0, placeholderIndex) + escapeJsonString(segment.getText());
		}
		const endOffset = this.#writeText((previous?.closingJson ?? '') + json, previous?.endOffset ?? 0);
		this.#segments.push({segment, endOffset, closingJson, hasEntries, wasLast});
	}

	/** Returns the JSON that `messages` add. The first messages start the body, and the message list is left open. */
	#serializeMessages(messages: Message[]): string {
		const previous = this.#segments.at(-1);
		if (!previous) return JSON.stringify(writeConversation(this.#protocol, {messages})).slice(0, -']}'.length);
		const entries = JSON.stringify(messages.flatMap(message => this.#protocol.writeMessage(message))).slice(1, -1);
		return previous.hasEntries && entries !== '' ? `,${entries}` : entries;
	}

	/**
	 * Replaces the nonce in the serialized messages and returns `bodySuffix` with it replaced too, since the tools may
	 * contain it.
	 */
	#replaceNonce(bodySuffix: string): string {
		const newNonce = generateNonce();
		const originalNonce = (this.#segments[0] as SerializedSegment).segment.getText().slice(0, newNonce.length);
		const offset = this.#bytes.indexOf(originalNonce);
		this.#bytes.write(newNonce, offset);
		this.#replacedNonce = {at: offset, value: originalNonce};
		return bodySuffix.replaceAll(originalNonce, newNonce);
	}

	#writeText(text: string, offset: number): number {
		const endOffset = offset + Buffer.byteLength(text);
		if (endOffset > this.#bytes.length) {
			const grownBuffer = Buffer.allocUnsafe(Math.ceil(endOffset * 1.25) + 1024);
			this.#bytes.copy(grownBuffer, 0, 0, offset);
			this.#bytes = grownBuffer;
		}
		this.#bytes.write(text, offset);
		return endOffset;
	}
}

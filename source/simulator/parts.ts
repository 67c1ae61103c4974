import {randomBytes} from 'node:crypto';
import {getTokenFragments, type OutputToken} from './output.ts';

/**
 * Reasoning, text or one tool call, whose `text` is its arguments. Corresponds to a block in Messages and an item in
 * Responses.
 */
export type ResponsePart = {kind: 'text' | 'reasoning' | 'call'; index: number; id: string; name: string; text: string};

export type PartListener = {
	onOpen(part: ResponsePart): void;
	onDelta(part: ResponsePart, text: string): void;
	onClose(part: ResponsePart): void;
};

export const generateId = (): string => randomBytes(8).toString('hex');

/** Groups tokens into the parts of a response. */
export class ResponsePartCollector {
	readonly parts: ResponsePart[] = [];

	constructor(private readonly listener?: PartListener) {}

	add(token: OutputToken): void {
		for (const {kind, text} of getTokenFragments(token)) {
			if (text === '') continue;
			if (kind === 'call') {
				this.openPart(kind, text);
				continue;
			}
			if (kind !== 'arguments' && this.parts.at(-1)?.kind !== kind) this.openPart(kind, '');
			const part = this.parts.at(-1) as ResponsePart;
			part.text += text;
			this.listener?.onDelta(part, text);
		}
	}

	closeLastPart(): void {
		const lastPart = this.parts.at(-1);
		if (lastPart) this.listener?.onClose(lastPart);
	}

	private openPart(kind: ResponsePart['kind'], name: string): void {
		this.closeLastPart();
		const part = {kind, index: this.parts.length, id: generateId(), name, text: ''};
		this.parts.push(part);
		this.listener?.onOpen(part);
	}
}

export function collectResponseParts(tokens: OutputToken[]): ResponsePart[] {
	const collector = new ResponsePartCollector();
	for (const token of tokens) collector.add(token);
	return collector.parts;
}

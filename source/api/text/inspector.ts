/** The detector of degenerate text. Per token it only appends to a bounded window, which it scans when it is full. */
import type {TextDefect} from '../../schema/text-defects.ts';
import {hasMarker, type MarkerDefect} from './markers.ts';
import {findRepetitions} from './repetition.ts';
import {hasMixedScriptNoise} from './scripts.ts';

const windowLength = 8192;
/** Consecutive windows overlap by the longest run that counts as repetition. */
const overlapLength = 2048;
/** The end of a forced response is invisible, so only this many characters are assumed to precede it. */
const forcedHeadLength = 64;

/** Reasoning and tool arguments may legitimately contain template markup. */
const characterMarkers: MarkerDefect[] = ['replacement_characters', 'tokenizer_markers'];
const markersByChannel = {
	content: [...characterMarkers, 'special_tokens', 'reasoning_markup'],
	reasoning: characterMarkers,
	arguments: characterMarkers,
} satisfies Record<string, MarkerDefect[]>;
type Channel = keyof typeof markersByChannel;

/** Inspects one channel of one response. */
class ChannelInspector {
	readonly channel: Channel;
	readonly isForced: boolean;
	readonly defects: Set<TextDefect>;
	#window = '';
	#isStart = true;
	hasVisibleText = false;

	constructor(channel: Channel, isForced: boolean, defects: Set<TextDefect>) {
		this.channel = channel;
		this.isForced = isForced;
		this.defects = defects;
	}

	add(delta: string): void {
		if (this.isForced && this.#window.length >= windowLength) return;
		this.#window += delta;
		while (!this.isForced && this.#window.length > windowLength + overlapLength) {
			this.#scan(this.#window.slice(0, windowLength), false);
			this.#window = this.#window.slice(windowLength - overlapLength);
			this.#isStart = false;
		}
	}

	end(): void {
		if (this.#window !== '') this.#scan(this.#window, true);
		this.#window = '';
	}

	#scan(text: string, isEnd: boolean): void {
		const {defects, isForced} = this;
		this.hasVisibleText ||= /\S/.test(text);
		for (const defect of findRepetitions(text, {isStart: this.#isStart, isEnd}, isForced)) defects.add(defect);
		const trustedText = isForced ? text.slice(0, forcedHeadLength) : text;
		if (hasMixedScriptNoise(trustedText)) defects.add('mixed_scripts');
		for (const marker of markersByChannel[this.channel]) {
			if (isForced && marker === 'special_tokens') continue;
			if (hasMarker(trustedText, marker)) defects.add(marker);
		}
	}
}

export class TextInspector {
	readonly #defects = new Set<TextDefect>();
	readonly content: ChannelInspector;
	readonly reasoning: ChannelInspector;

	/** `isForced` means that the server was told to generate past the end of the response. */
	constructor(isForced = false) {
		this.content = new ChannelInspector('content', isForced, this.#defects);
		this.reasoning = new ChannelInspector('reasoning', isForced, this.#defects);
	}

	/** Call once, at the end of the response. `hasStopped` means that the model ended it, not a limit or an error. */
	finish(toolArguments: string[], hasStopped: boolean): TextDefect[] {
		const {isForced} = this.content;
		this.content.end();
		this.reasoning.end();
		for (const json of toolArguments) {
			const inspector = new ChannelInspector('arguments', isForced, this.#defects);
			// The letter of an escape sequence would adjoin the next word.
			inspector.add(json.replaceAll('\\n', '\n').replaceAll('\\t', '\t'));
			inspector.end();
		}
		if (hasStopped && !isForced && !this.content.hasVisibleText && toolArguments.length === 0)
			this.#defects.add('empty');
		return [...this.#defects];
	}
}

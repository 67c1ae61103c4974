import {parseObject} from '../../base/json.ts';
import {limits} from '../../base/limits.ts';
import {type TraceEntry, TraceEntryError} from './recording.ts';

/** Consumes a file's text in chunks. `getLocation` returns the current position for error messages. */
export type EntrySplitter = {write(text: string): void; end(): void; getLocation(): string};

export type SkipCallback = (location: string, reason: 'invalid' | 'truncated' | 'oversized') => void;

export const entryLimitText = `${limits.traceEntryBytes / 2 ** 20} MiB`;

/**
 * Splits JSON Lines, including entries pretty-printed over several lines as by jq. An unparsable line is skipped, and a
 * line over `limits.traceEntryBytes` is never fully buffered.
 */
export function splitLines(onEntry: (entry: TraceEntry) => void, onSkipped: SkipCallback): EntrySplitter {
	let lineNumber = 0;
	let partialLine: string | null = '';
	let invalidLineNumber: number | undefined;

	let multilineEntry: {lineNumber: number; text: string} | undefined;

	function processLine(text: string | null) {
		lineNumber++;
		if (
			multilineEntry &&
			text !== null &&
			/^(\s|\}\s*$|$)/.test(text) &&
			multilineEntry.text.length <= limits.traceEntryBytes
		) {
			multilineEntry.text += text;
			if (text.startsWith('}')) flushMultilineEntry();
			return;
		}
		flushMultilineEntry();
		if (text?.trimEnd() === '{') multilineEntry = {lineNumber, text};
		else if (text?.trim() !== '') parseEntry(text, lineNumber);
	}

	function flushMultilineEntry() {
		if (multilineEntry) parseEntry(multilineEntry.text, multilineEntry.lineNumber);
		multilineEntry = undefined;
	}

	function parseEntry(text: string | null, firstLine: number) {
		if (invalidLineNumber) onSkipped(`line ${invalidLineNumber}`, 'invalid');
		if (text === null || text.length > limits.traceEntryBytes) {
			invalidLineNumber = undefined;
			onSkipped(`line ${firstLine}`, 'oversized');
			return;
		}
		// Checks for `{` before parsing, because one exception per line of a large non-trace file would take minutes.
		const entry = /^\s*\{/.test(text) ? parseObject(text.trim().replace(/,$/, '')) : undefined;
		invalidLineNumber = entry ? undefined : firstLine;
		if (entry) onEntry(entry);
	}

	const appendToPartialLine = (text: string) =>
		partialLine === null || partialLine.length + text.length > limits.traceEntryBytes ? null : partialLine + text;

	return {
		write(text) {
			let start = 0;
			for (let end = text.indexOf('\n'); end !== -1; end = text.indexOf('\n', start)) {
				processLine(appendToPartialLine(text.slice(start, end)));
				[partialLine, start] = ['', end + 1];
			}
			partialLine = appendToPartialLine(text.slice(start));
		},
		end() {
			const isTruncated = partialLine?.trim() !== '' || multilineEntry !== undefined;
			processLine(partialLine);
			flushMultilineEntry();
			if (invalidLineNumber) onSkipped(`line ${invalidLineNumber}`, isTruncated ? 'truncated' : 'invalid');
		},
		getLocation: () => `line ${lineNumber}`,
	};
}

/** Receives each object nested directly in a top-level object, and the top-level object's text without them. */
export type ObjectReader = {onItem(entry: TraceEntry, partialOuterText: string): void; end(outerText: string): void};

const maxStringLength = 2 ** 20;

/**
 * Streams JSON objects that are too large to buffer, in any layout, by splitting them at their directly nested objects.
 */
export function splitObjects(createReader: () => ObjectReader, onSkipped: SkipCallback): EntrySplitter {
	let reader: ObjectReader | undefined;
	let depth = 0;
	let itemCount = 0;
	let outerText = '';
	let itemText = '';
	let remainder = '';

	function appendText(text: string) {
		if (depth > 1) itemText += text;
		else if (depth === 1) outerText += text;
		if (itemText.length + outerText.length > limits.traceEntryBytes)
			throw new TraceEntryError(`this entry is over the limit of ${entryLimitText}. Remove it.`);
		if (depth > limits.nesting)
			throw new TraceEntryError(`this entry is nested deeper than the limit of ${limits.nesting} levels. Remove it.`);
	}

	function closeObject() {
		if (depth === 2) {
			const entry = parseObject(itemText);
			if (!entry) throw new TraceEntryError('this is not valid JSON.');
			reader?.onItem(entry, outerText);
		}
		if (depth === 1) reader?.end(outerText);
		depth = Math.max(0, depth - 1);
	}

	function openObject() {
		depth++;
		if (depth === 1) [reader, outerText] = [createReader(), ''];
		if (depth === 2) [itemText, itemCount] = ['', itemCount + 1];
	}

	return {
		write(chunk) {
			const text = remainder + chunk;
			let start = 0;
			let end = text.length;
			// Matches a brace, a complete string, or the opening quote of a string that continues in the next chunk.
			for (const {0: token, index} of text.matchAll(/[{}]|"(?:[^"\\]|\\.)*"|"/g)) {
				if (token === '"') {
					end = index;
					break;
				}
				if (token.length > 1) continue;
				const splitIndex = token === '{' ? index : index + 1;
				appendText(text.slice(start, splitIndex));
				start = splitIndex;
				if (token === '{') openObject();
				else closeObject();
			}
			appendText(text.slice(start, end));
			remainder = text.slice(end);
			if (remainder.length > maxStringLength)
				throw new TraceEntryError(
					`a string here is unterminated, or over the limit of ${maxStringLength / 2 ** 20} MiB.`,
				);
		},
		end() {
			if (depth === 0) return;
			onSkipped(`entry ${depth > 1 ? itemCount : itemCount + 1}`, 'truncated');
			reader?.end(outerText);
		},
		getLocation: () => `entry ${itemCount}`,
	};
}

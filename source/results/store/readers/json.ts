import {getErrorMessage} from '../../../base/errors.ts';
import {LargeJsonParser} from '../../../base/files/large-json.ts';
import {formatCount} from '../../../base/format.ts';
import {parseObject} from '../../../base/json.ts';
import {limits} from '../../../base/limits.ts';
import {FileContentError, type UnvalidatedObject} from '../../../schema/validate.ts';

export type LineBatches = AsyncIterable<string[]>;

/** `outline` has no trailing whitespace, so an error at or past its end means that the file is truncated. */
function createSyntaxError(error: unknown, outline: string): FileContentError {
	const position = Number(/at position (\d+)/.exec(getErrorMessage(error))?.[1]);
	if (position >= outline.length || /end of JSON/.test(getErrorMessage(error)))
		return new FileContentError(
			'is truncated: it ends in the middle of its JSON. Copy it again, or open its .journal file.',
		);
	const locationText = Number.isNaN(position) ? '' : ` at line ${outline.slice(0, position).split('\n').length}`;
	return new FileContentError(`is not a result: its JSON is broken${locationText}. Use a file as turnscope saved it.`);
}

export async function parseDocument(lines: LineBatches): Promise<UnvalidatedObject> {
	const document = new LargeJsonParser();
	for await (const lineBatch of lines) {
		for (const line of lineBatch) document.addLine(line);
		if (document.skeletonLength > limits.resultBytes) {
			throw new FileContentError(
				`has over ${formatCount(limits.resultBytes / 2 ** 20)} MiB that are not one row a line. Use the file as turnscope saved it.`,
			);
		}
	}
	try {
		return document.parse() as UnvalidatedObject;
	} catch (error) {
		throw createSyntaxError(error, document.getSkeleton());
	}
}

/**
 * Calls `onRow` with each line's object. Returns whether the last line was truncated, as happens when the writer is
 * killed.
 */
export async function forEachLine(lines: LineBatches, onRow: (row: UnvalidatedObject) => void): Promise<boolean> {
	let lineNumber = 0;
	let invalidLineNumber: number | null = null;
	for await (const lineBatch of lines) {
		for (const line of lineBatch) {
			lineNumber++;
			if (line.trim() === '') continue;
			if (invalidLineNumber !== null)
				throw new FileContentError(
					`is damaged: line ${invalidLineNumber} is not a JSON object. Delete that line to read the rest.`,
				);
			const row = parseObject(line);
			if (row) onRow(row);
			else invalidLineNumber = lineNumber;
		}
	}
	return invalidLineNumber !== null;
}

import {randomUUID} from 'node:crypto';
import {isObject, parseObject} from '../json.ts';
import {readLines} from './lines.ts';

// V8 limits a string to about 512 MB, and a result file can be larger. Large arrays are therefore written with one row
// per line, and those lines are parsed individually.

/** An array with more rows is written with one row per line, regardless of its key. */
const maxIndentedRows = 100;

/**
 * Yields indented JSON in chunks. Arrays whose key is in `rowKeys` are written with one row per line, regardless of
 * length.
 */
export function* serializeJsonChunks(value: unknown, rowKeys: string[], indent = '', key = ''): Generator<string> {
	const childIndent = `${indent}\t`;
	const fields = isObject(value) ? Object.entries(value).filter(([, field]) => field !== undefined) : [];
	if (fields.length > 0) {
		for (const [index, [name, field]] of fields.entries()) {
			yield `${index === 0 ? '{' : ','}\n${childIndent}${JSON.stringify(name)}: `;
			yield* serializeJsonChunks(field, rowKeys, childIndent, name);
		}
		yield `\n${indent}}`;
	} else if (Array.isArray(value) && value.length > 0) {
		const isOneRowPerLine = value.length > maxIndentedRows || rowKeys.includes(key);
		for (const [index, row] of value.entries()) {
			yield `${index === 0 ? '[' : ','}\n${childIndent}`;
			yield* isOneRowPerLine ? [JSON.stringify(row ?? null)] : serializeJsonChunks(row, rowKeys, childIndent);
		}
		yield `\n${indent}]`;
	} else {
		yield JSON.stringify(value ?? null);
	}
}

/**
 * Parses a JSON document line by line, in any layout. Single-line object rows at the start of an array are parsed
 * immediately and stored separately. The remaining text is the skeleton, in which one placeholder string replaces those
 * rows.
 */
export class LargeJsonParser {
	#skeleton = '';
	#followsBracket = false;
	/** Parsed rows of the current array; null after the first line that is not a row. */
	#rows: unknown[] | null = null;
	#lastRowHasComma = false;
	readonly #rowsByPlaceholder = new Map<unknown, unknown[]>();

	addLine(line: string): void {
		const text = line.trim();
		const canBeRow = this.#rows ? this.#lastRowHasComma : this.#followsBracket;
		const hasComma = text.endsWith('},');
		const row = canBeRow && (hasComma || text.endsWith('}')) && parseObject(hasComma ? text.slice(0, -1) : text);
		if (row) {
			this.#rows ??= [];
			this.#rows.push(row);
			this.#lastRowHasComma = hasComma;
		} else {
			this.#flushRows();
			this.#skeleton += `${text}\n`;
		}
		this.#followsBracket = text.endsWith('[');
	}

	get skeletonLength(): number {
		return this.#skeleton.length;
	}

	/** The skeleton has the same line count as the document, so syntax errors report the document's line numbers. */
	getSkeleton(): string {
		this.#flushRows();
		return this.#skeleton.trimEnd();
	}

	/** Throws the errors of JSON.parse, with positions relative to the skeleton. */
	parse(): unknown {
		const skeleton = this.getSkeleton();
		if (this.#rowsByPlaceholder.size === 0) return JSON.parse(skeleton);
		return JSON.parse(skeleton, (_, value) => {
			const rows = Array.isArray(value) && this.#rowsByPlaceholder.get(value[0]);
			return rows ? rows.concat(value.slice(1)) : value;
		});
	}

	#flushRows(): void {
		if (!this.#rows) return;
		const placeholder = randomUUID();
		this.#rowsByPlaceholder.set(placeholder, this.#rows);
		this.#skeleton += `"${placeholder}"${this.#lastRowHasComma ? ',' : ''}${'\n'.repeat(this.#rows.length)}`;
		this.#rows = null;
	}
}

/** Returns undefined if the file is not valid JSON or its skeleton exceeds `maxSkeletonLength`. */
export async function readLargeJson(path: string, maxSkeletonLength: number): Promise<unknown> {
	const parser = new LargeJsonParser();
	for await (const lines of readLines(path, maxSkeletonLength)) {
		for (const line of lines) parser.addLine(line);
		if (parser.skeletonLength > maxSkeletonLength) return undefined;
	}
	try {
		return parser.parse();
	} catch {
		return undefined;
	}
}

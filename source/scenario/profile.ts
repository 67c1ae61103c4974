import {parse} from 'csv-parse/sync';
import {getErrorMessage, UserError} from '../base/errors.ts';
import {formatCount} from '../base/format.ts';
import {limits} from '../base/limits.ts';
import {parseSize} from '../base/size.ts';
import {normalizeKeyName, truncateText} from '../base/text.ts';
import {type TraceRequest, traceRequestSchema} from '../steps/trace.ts';
import {formatThousandsHint} from './coerce.ts';

type ProfileRow = {turn: number; context_tokens: number; output_tokens: number};

type InferredThread = {id: number; row: ProfileRow; index: number};

const maxTrackedThreads = 256;
const staleAfterRows = 32;
/** Maximum size mismatch between a row and a stale thread, as a fraction of the row's `context_tokens`. */
const staleTolerance = 0.01;

/** Cost, in tokens, of matching `row` as the next request of `thread`; infinite if it cannot be. */
function computeMatchCost(row: ProfileRow, index: number, thread: InferredThread): number {
	if (row.context_tokens < thread.row.context_tokens) return Number.POSITIVE_INFINITY;
	const tokenDifference = Math.abs(row.context_tokens - thread.row.context_tokens - thread.row.output_tokens);
	const rowDistance = index - thread.index;
	// Every finished thread is close to some later context size by chance, so a stale thread must match almost exactly.
	if (rowDistance > staleAfterRows && tokenDifference > row.context_tokens * staleTolerance)
		return Number.POSITIVE_INFINITY;
	return (tokenDifference + 1) * Math.sqrt(rowDistance);
}

/**
 * Infers conversation threads from a profile, which has only token counts. A conversation's next prompt is its previous
 * prompt plus the response and a small increment, so each row joins the lowest-cost thread, or starts a new one if the
 * cost reaches half of its context.
 */
function inferThreads(rows: ProfileRow[]): TraceRequest[] {
	let recentThreads: InferredThread[] = [];
	let threadCount = 0;
	return rows.map((row, index) => {
		let bestThread: InferredThread | undefined;
		// Until the context size first decreases, there is no evidence of a second thread, regardless of growth rate.
		let minCost = threadCount === 1 ? Number.POSITIVE_INFINITY : row.context_tokens / 2;
		for (const thread of recentThreads) {
			const cost = computeMatchCost(row, index, thread);
			if (cost >= minCost) continue;
			bestThread = thread;
			minCost = cost;
		}
		const id = bestThread?.id ?? threadCount++;
		const isThreadSwitch = index > 0 && recentThreads[0]?.id !== id;
		recentThreads = [
			{id, row, index},
			...recentThreads.filter(thread => thread !== bestThread).slice(0, maxTrackedThreads),
		];
		return {thread: id, ...row, ...(isThreadSwitch && {after: index})};
	});
}

const columnRanges = {
	turn: [1, Number.MAX_SAFE_INTEGER],
	context_tokens: [1, limits.promptTokens],
	output_tokens: [0, limits.outputTokens],
} as const;

/** Searches for the header row, because spreadsheets put titles above it and choose the delimiter by locale. */
function findHeader(text: string, file: string): {line: number; delimiter: string; names: string[]} {
	for (const [index, line] of text.split('\n', 100).entries()) {
		for (const delimiter of [',', ';', '\t', '|']) {
			const names = line.split(delimiter, 1000).map(name => normalizeKeyName(name.replaceAll('"', '')));
			if (!names.includes('context_tokens') || !names.includes('output_tokens')) continue;
			const duplicateColumn = Object.keys(columnRanges).find(name => names.indexOf(name) !== names.lastIndexOf(name));
			if (duplicateColumn)
				throw new UserError(`${file}:${index + 1}: there are two ${duplicateColumn} columns. Keep one.`);
			return {line: index + 1, delimiter, names};
		}
	}
	throw new UserError(`${file} has no header row with the columns context_tokens and output_tokens. Add one.`);
}

/**
 * Returns a notice for each ignored column that is named like a trace key, since the user probably expected an effect.
 */
export function describeIgnoredColumns(text: string, file: string): string[] {
	return findHeader(text, file)
		.names.filter(name => Object.hasOwn(traceRequestSchema.shape, name) && !Object.hasOwn(columnRanges, name))
		.map(name => `${file}: the column ${name} has no effect: a profile has sizes only. Write a trace instead.`);
}

/** Parses a profile CSV into strictly sequential requests. */
export function parseProfile(text: string, file: string): TraceRequest[] {
	const {line: headerLine, delimiter, names} = findHeader(text, file);
	const rows: ProfileRow[] = [];
	const seenTurns = new Set<number>();

	function addRow(cells: string[], line: number) {
		const createRowError = (message: string) => new UserError(`${file}:${line}: ${message}`);
		if (rows.length === limits.turns)
			throw createRowError(`a profile can have at most ${formatCount(limits.turns)} rows.`);
		if (cells.slice(names.length).some(Boolean))
			throw createRowError('this row has more cells than the header. Write numbers without a thousands separator.');
		const parseCell = (name: keyof typeof columnRanges) => {
			const cell = cells[names.indexOf(name)] ?? '';
			const value = parseSize(cell);
			const [minValue, maxValue] = columnRanges[name];
			if (value !== null && value >= minValue && value <= maxValue) return value;
			const rangeText = name === 'turn' ? 'from 1' : `from ${minValue} to ${formatCount(maxValue)}`;
			const cellDescription = cell ? `"${truncateText(cell, 40)}"` : 'an empty cell';
			throw createRowError(
				`${name} takes a whole number ${rangeText}, not ${cellDescription}.${formatThousandsHint(cell)}`,
			);
		};
		const turn = names.includes('turn') ? parseCell('turn') : rows.length + 1;
		if (seenTurns.has(turn))
			throw createRowError(`turn ${turn} is there twice. Number each row once, or remove the column.`);
		seenTurns.add(turn);
		rows.push({turn, context_tokens: parseCell('context_tokens'), output_tokens: parseCell('output_tokens')});
	}

	try {
		parse(text.split('\n').slice(headerLine).join('\n'), {
			delimiter,
			trim: true,
			relax_column_count: true,
			relax_quotes: true,
			on_record(cells: string[], {lines}) {
				if (cells.some(Boolean)) addRow(cells, headerLine + lines);
				return null;
			},
		});
	} catch (error) {
		throw error instanceof UserError ? error : new UserError(`${file} is not valid CSV: ${getErrorMessage(error)}`);
	}
	if (rows.length === 0) throw new UserError(`${file} has no rows below its header.`);
	return inferThreads(rows.sort((first, second) => first.turn - second.turn));
}

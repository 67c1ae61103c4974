import {stringify} from 'csv-stringify/sync';
import {UserError} from '../../base/errors.ts';
import {sanitizeTerminalText} from '../../base/text.ts';
import {findModeDefinition} from '../../results/all-modes.ts';
import type {Result} from '../../results/schema.ts';
import {emptyRequestRecord} from '../../schema/empty.ts';
import {stepKinds} from '../../steps/all-kinds.ts';
import {findSavedKind, savedKinds} from '../../steps/all-saved.ts';
import type {CsvRow} from '../../steps/saved.ts';

function collectSectionRows(result: Result): CsvRow[] {
	// A loop's turns are the main data of a run, so their columns come first.
	const orderedKinds = savedKinds.toSorted((a, b) => Number(b.name === 'loop') - Number(a.name === 'loop'));
	return [
		...orderedKinds.flatMap(kind => kind.getCsvRows(result)),
		...(findModeDefinition(result)?.getCsvRows?.(result) ?? []),
	];
}

const agentColumns = ['api', 'user_turn'];
const tapColumns = [
	'api',
	'conversation',
	'concurrency',
	'cause',
	'sign',
	'where',
	'lost_tokens',
	'lost_s',
	'loss_estimated',
];

/** Builds the request table, with additional columns for coding-agent and tap requests. */
function buildRequestTable({requests, tap}: Result): {columns: string[]; rows: CsvRow[]} {
	const defaultColumns = Object.keys(emptyRequestRecord);
	if (!tap)
		return {
			columns: requests.some(({api}) => api) ? [...defaultColumns, ...agentColumns] : defaultColumns,
			rows: requests,
		};
	const rows = requests.map(({miss, ...request}) => ({...miss, ...request, loss_estimated: miss?.estimated}));
	return {columns: [...defaultColumns, ...tapColumns], rows};
}

function quoteCell(value: unknown): string {
	const text = sanitizeTerminalText(typeof value === 'string' ? value : JSON.stringify(value));
	return stringify([[text]], {escape_formulas: true, eof: false});
}

/**
 * Only text needs quoting, and a file has few distinct strings among millions of cells, so the quoted strings are
 * cached.
 */
function* generateCsvLines(columns: string[], rows: CsvRow[], gate: CsvRow, constants: CsvRow): Generator<string> {
	const quotedCellCache = new Map<unknown, string>();
	const formatCell = (value: unknown) => {
		if (value === null || value === undefined) return '';
		if (typeof value === 'number' || typeof value === 'boolean') return value;
		if (!quotedCellCache.has(value)) quotedCellCache.set(value, quoteCell(value));
		return quotedCellCache.get(value);
	};
	const linePrefix = Object.values(gate)
		.map(value => `${formatCell(value)},`)
		.join('');
	const lineSuffix = Object.values(constants).map(formatCell).join();
	yield `${[...Object.keys(gate), ...columns, ...Object.keys(constants)].map(formatCell).join()}\n`;
	for (const row of rows) yield `${linePrefix}${columns.map(column => formatCell(row[column])).join()},${lineSuffix}\n`;
}

/** Returns the lines individually, because the output can exceed the maximum string length. */
export default function exportCsv(result: Result): Iterable<string> {
	const {requests, label, simulated} = result;
	const gate = result.gate
		? {gate: result.gate.pass ? 'PASS' : 'FAIL', gate_reasons: result.gate.reasons.join('; ')}
		: {};
	const kindsWithRowOutcomes = stepKinds.filter(kind => findSavedKind(kind.name)?.hasOutcomeInRows);
	const stepsWithRowOutcomes = new Set(
		kindsWithRowOutcomes.flatMap(kind => kind.listSectionSteps(result)).map(({step}) => step),
	);
	if (requests.some(({step}) => !stepsWithRowOutcomes.has(step))) {
		const {columns, rows} = buildRequestTable(result);
		return generateCsvLines(columns, rows, gate, {label, model: result.server.model, simulated});
	}
	const rows = collectSectionRows(result);
	if (rows.length === 0) throw new UserError('The result holds no request or row to export. Try --format md.');
	return generateCsvLines([...new Set(rows.flatMap(Object.keys))], rows, gate, {simulated});
}

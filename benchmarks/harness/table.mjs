const missingValue = '–';

export const formatNumber = value =>
	Number.isFinite(value)
		? value.toLocaleString('en-US', Math.abs(value) < 100 ? {maximumSignificantDigits: 3} : {maximumFractionDigits: 0})
		: missingValue;

/** Collects cells by row and column, and prints them as Markdown with a numbered note for each remark or failure. */
export function createTable() {
	const rows = new Map();
	const columns = new Set();
	const notes = [];
	const appendFootnote = (text, note) => {
		if (!notes.includes(note)) notes.push(note);
		return `${text} (${notes.indexOf(note) + 1})`;
	};

	/**
	 * `measure` returns one cell per position: a number, a string or `{value, note}`. Resolves to whether `measure`
	 * succeeded.
	 */
	async function fillCells(subject, positions, measure) {
		let cells;
		let hasSucceeded = true;
		try {
			cells = (await measure()).map(cell => {
				const {value, note} = typeof cell === 'object' && cell !== null ? cell : {value: cell};
				const text = typeof value === 'string' ? value : formatNumber(value);
				return note ? appendFootnote(text, `${subject}: ${note}.`) : text;
			});
		} catch (error) {
			cells = positions.map(() => appendFootnote('failed', `${subject}: ${error.message}`));
			console.error(`${subject}: ${error.message}`);
			hasSucceeded = false;
		}
		for (const [index, {row, column}] of positions.entries()) {
			columns.add(column);
			rows.set(row, {...rows.get(row), [column]: cells[index]});
			console.error(`${column}: ${row}: ${cells[index] ?? missingValue}`);
		}
		return hasSucceeded;
	}

	const formatRow = cells => `| ${cells.join(' | ')} |`;
	const print = () =>
		[
			formatRow(['', ...columns]),
			`|---|${'--:|'.repeat(columns.size)}`,
			...[...rows].map(([label, cells]) =>
				formatRow([label, ...[...columns].map(name => cells[name] ?? missingValue)]),
			),
			'',
			...notes.map((note, index) => `${index + 1}. ${note}`),
		]
			.join('\n')
			.trimEnd();

	return {
		fillColumn: (column, labels, measure) =>
			fillCells(
				column,
				labels.map(row => ({row, column})),
				measure,
			),
		fillRow: (row, names, measure) =>
			fillCells(
				row,
				names.map(column => ({row, column})),
				measure,
			),
		print,
	};
}

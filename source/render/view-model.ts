import {sanitizeTerminalText} from '../base/text.ts';
import type {FindingCode} from '../schema/finding-codes.ts';

export type Column = {
	title: string;
	align: 'left' | 'right';
	/**
	 * On a narrow screen, columns are dropped in descending order of priority value. A column with 0 is never dropped.
	 */
	priority: number;
};

export type StatusColor = 'good' | 'warning' | 'bad';

/** A table whose text is sanitized for terminals. HTML and spreadsheet exports must still escape it. */
export type Table = {
	title: string;
	columns: Column[];
	rows: string[][];
	/** Footnote explaining the columns and the symbols in the cells. */
	note: string | null;
	/** If set, the table is a heat map: an intensity from 0 to 1 per cell, or null for an unshaded cell. */
	heatmapValues?: (number | null)[][];
	/** Status colour per cell, or null for a cell without highlighting. */
	cellColors?: (StatusColor | null)[][];
	/** Short summary of the table's result. */
	headline?: string;
	/** Index of the row being measured, if it is not the last row. */
	currentRow?: number;
};

/** A null `y` is a gap in the line. */
export type ChartPoint = {x: number; y: number | null};

export type ChartSeries = {
	name: string;
	/** Sorted by `x`. */
	points: ChartPoint[];
	/** True for a reference line that the other series are compared with, as opposed to a measurement. */
	reference?: boolean;
	/** True for a model prediction, which is drawn fainter than a measurement. */
	predicted?: boolean;
	/** True for the selected series. The other series of the chart are then dimmed. */
	highlighted?: boolean;
	/** Chart headline variants to use while this series is highlighted, longest first. */
	headlines?: string[];
};

export type Chart = {
	/** Set for charts that have a dedicated dashboard panel. */
	id?: 'ttft' | 'decode' | 'hits' | 'concurrency';
	title: string;
	/** Unit of `y`, such as `s` or `tok/s`. With `%`, `y` ranges from 0 to 100. */
	unit: string;
	/** One-word x axis label. With `time`, `x` is seconds since the start of the run; with `clock`, Unix seconds. */
	xLabel: string;
	series: ChartSeries[];
	logX?: boolean;
	/** Prompt length in tokens per turn, displayed next to the turn number. */
	promptTokensByTurn?: ChartPoint[];
	/** A horizontal threshold line, such as the SLO. */
	limit?: {y: number; label: string};
	/** Event markers on the x axis, such as a server restart. */
	events?: {x: number; label: string}[];
	/** The chart's key metric, as text. */
	headline?: string;
	/** Shorter fallbacks for when `headline` does not fit; the last is the bare value. */
	shortHeadlines?: string[];
	/** Explanation of why the chart has no points, if known. */
	emptyReason?: string;
	/** Overall percentage per series, displayed if the chart has no points. */
	totals?: {name: string; fraction: number; text: string}[];
};

/**
 * Summary at the top of a page: a one-sentence result, then its cause and the suggested fix, in order of importance.
 */
export type SectionSummary = {
	statusColor: StatusColor | null;
	headline: string;
	details: string[];
	/**
	 * Suggested fix, printed after `details` with an arrow. One line is reserved for it even if `details` fill the
	 * available height.
	 */
	advice?: string;
	/** Codes of the findings that this summary already reports. Other findings are listed below it. */
	coveredFindingCodes?: FindingCode[];
};

/** View model of one step, or of one configuration in a file that contains several. */
export type Section = {
	kind: string;
	/** Step index, or null for a section about the entire run. */
	step: number | null;
	label: string;
	model: string;
	summary?: SectionSummary;
	tables: Table[];
	charts: Chart[];
	/** If true, charts are displayed before tables, because the summary is derived from the charts. */
	showChartsFirst?: boolean;
	/** True if a text summary with other steps may omit the tables, because they show nothing but passed checks. */
	isCollapsible?: boolean;
	/** True if the step failed its pass criterion, even if every request succeeded. */
	failed?: boolean;
};

export type TableCell = string | {text: string; statusColor: StatusColor | null};

type ColumnSpec<Item> = [title: string, cell: (item: Item) => TableCell, priority?: number, align?: Column['align']];

/**
 * Builds a table with one row per item. By default the first column is left-aligned and the others right-aligned.
 * Columns with only empty cells are omitted.
 */
export function buildTable<Item>(
	title: string,
	items: readonly Item[],
	columnSpecs: ColumnSpec<Item>[],
	notes: (string | false | null | undefined)[] = [],
): Table {
	const nonEmptyColumns = columnSpecs
		.map(([heading, getCell, priority = 0, align], index) => ({
			column: {title: sanitizeTerminalText(heading), priority, align: align ?? (index === 0 ? 'left' : 'right')},
			cells: items
				.map(item => getCell(item))
				.map(cellValue => (typeof cellValue === 'string' ? {text: cellValue, statusColor: null} : cellValue)),
		}))
		.filter(({cells}) => cells.some(cell => sanitizeTerminalText(cell.text) !== ''));
	const hasCellColors = nonEmptyColumns.some(({cells}) => cells.some(cell => cell.statusColor !== null));
	return {
		title: sanitizeTerminalText(title),
		columns: nonEmptyColumns.map(({column}) => column),
		rows: items.map((_, rowIndex) =>
			nonEmptyColumns.map(({cells}) => sanitizeTerminalText(cells[rowIndex]?.text ?? '')),
		),
		...(hasCellColors && {
			cellColors: items.map((_, rowIndex) => nonEmptyColumns.map(({cells}) => cells[rowIndex]?.statusColor ?? null)),
		}),
		note: sanitizeTerminalText(notes.filter(Boolean).join(' ')) || null,
	};
}

export const isMeasured = (series: ChartSeries): boolean => !series.reference && !series.predicted;

export const hasPoints = (chart: Chart): boolean =>
	chart.series.some(series => !series.reference && series.points.some(point => point.y !== null));

/** Returns the headline variants of a chart, longest first. */
export const getHeadlines = ({headline = '', shortHeadlines = []}: Chart): string[] => [headline, ...shortHeadlines];

export const hasRows = (table: Table): boolean => table.rows.length > 0;

export const formatTableTitle = ({title, headline}: Table): string => (headline ? `${title}: ${headline}` : title);

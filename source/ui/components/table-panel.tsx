import {memo, useContext} from 'react';
import {wrapText} from '../../render/terminal/lines.ts';
import {style} from '../../render/terminal/style.ts';
import {renderTableLines} from '../../render/terminal/table-text.ts';
import type {Table} from '../../render/view-model.ts';
import type {Size} from '../hooks/use-body.ts';
import {EmptyPanel, Lines, Panel, SlotContext, usePanelSize} from './panel.tsx';
import {computeViewport} from './scrolling-text.tsx';

export type TablePanelProps = {
	table: Table;
	emptyMessage: string;
	/** If true, keeps the table's `currentRow` visible, or else its last row. */
	autoScroll: boolean;
};

/** Rows used by a table panel's border and heading. */
export const tablePanelOverheadRows = 3;
const emptyPanelRows = 3;
const maxColumnSpacing = 6;

function computeTableLayout(table: Table, width: number, shouldWrap: boolean) {
	const {heading, rows, omissionNote} = renderTableLines(table, width, {
		widestGap: maxColumnSpacing,
		wraps: shouldWrap,
	});
	const note = wrapText(`${omissionNote} ${table.note ?? ''}`, width).map(style.gray);
	const linesToCurrentRow = rows.slice(0, (table.currentRow ?? rows.length) + 1).flat().length;
	return {heading, body: [...rows.flat(), ...note], linesToCurrentRow};
}

/** Number of lines that the complete table needs inside a panel. */
export const computeTableHeight = (table: Table, width: number): number =>
	table.rows.length === 0 ? emptyPanelRows : computeTableLayout(table, width, true).body.length + 1;

/** Returns the table heading and the visible rows. */
export function computeTableViewport(
	{table, autoScroll}: TablePanelProps,
	{width, height}: Size,
	scrollOffset: number | null,
) {
	const wrappedLayout = computeTableLayout(table, width, true);
	// If the wrapped table does not fit, cells are truncated instead, so that more rows are visible.
	const {heading, body, linesToCurrentRow} =
		wrappedLayout.body.length < height ? wrappedLayout : computeTableLayout(table, width, false);
	return {heading, ...computeViewport(body, height - 1, scrollOffset, autoScroll ? linesToCurrentRow : 0)};
}

export const TablePanel = memo(function TablePanel(props: TablePanelProps) {
	const {table, emptyMessage} = props;
	const size = usePanelSize();
	const {scrollOffset} = useContext(SlotContext);
	const labels = {title: table.title, headlines: [table.headline ?? '']};
	if (table.rows.length === 0) return <EmptyPanel {...labels} reason={emptyMessage} />;
	const {heading, lines, legend} = computeTableViewport(props, size, scrollOffset);
	return (
		<Panel {...labels} legend={legend}>
			<Lines lines={[heading, ...lines]} />
		</Panel>
	);
});

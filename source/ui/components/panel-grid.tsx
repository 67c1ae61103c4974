/**
 * Charts and tables need their size before rendering, so the grid allocates width and height before Ink lays out the
 * boxes.
 */
import {Box} from 'ink';
import {Children, isValidElement, type ReactElement, type ReactNode, useLayoutEffect, useMemo} from 'react';
import {type Size, useBody, useReportScroll} from '../hooks/use-body.ts';
import {getInnerSize, type PanelSlotLayout, panelInsets, SlotContext} from './panel.tsx';
import {computeTableHeight, computeTableViewport, TablePanel, type TablePanelProps} from './table-panel.tsx';

type SizedPanel = Size & {panel: ReactElement};

const minChartHeight = 8;
/** Minimum fraction of the height that tables leave to charts. */
const minChartHeightRatio = 0.4;

/** If `height` is omitted, the grid derives it from the row's panels. */
type RowProps = {children?: ReactNode; height?: number};

type PanelRow = {panels: ReactElement[]; height?: number | undefined};

/** Declares a row of equal-width panels. It renders nothing itself; the enclosing `PanelGrid` reads its props. */
export const GridRow = (_: RowProps) => null;

const getChildElements = (children: ReactNode) => Children.toArray(children).filter(isValidElement<RowProps>);

const isTable = (panel: ReactElement): panel is ReactElement<TablePanelProps> => panel.type === TablePanel;

const computeColumnWidth = (row: ReactElement[], column: number, totalWidth: number) =>
	Math.floor((totalWidth * (column + 1)) / row.length) - Math.floor((totalWidth * column) / row.length);

/** A row of tables prefers the height of its tallest table. Any other row has an unbounded preferred height. */
function computePreferredHeight({panels: row, height}: PanelRow, width: number): number {
	if (height !== undefined) return height;
	if (!row.every(isTable)) return Number.POSITIVE_INFINITY;
	const heights = row.map(({props}, column) =>
		computeTableHeight(props.table, computeColumnWidth(row, column, width) - panelInsets.width),
	);
	return Math.max(...heights) + panelInsets.height;
}

/** Distributes `lineCount` lines round-robin among the rows, up to each row's preferred height. */
function allocateRoundRobin(lineCount: number, preferredHeights: number[]): number[] {
	const heights = preferredHeights.map(() => 0);
	let remainingLines = lineCount;
	for (
		let height = 1;
		remainingLines > 0 && preferredHeights.some(preferredHeight => preferredHeight >= height);
		height++
	) {
		for (const [row, preferredHeight] of preferredHeights.entries()) {
			if (remainingLines === 0 || preferredHeight < height) continue;
			heights[row] = height;
			remainingLines--;
		}
	}
	return heights;
}

/**
 * Table rows get their preferred height, limited by the height reserved for chart rows. Chart rows get the remainder.
 */
function computeGridLayout(rows: PanelRow[], {width, height}: Size): SizedPanel[][] {
	const preferredHeights = rows.map(row => computePreferredHeight(row, width));
	const chartRowCount = preferredHeights.filter(lineCount => !Number.isFinite(lineCount)).length;
	const reservedChartHeight =
		chartRowCount > 0 ? Math.max(chartRowCount * minChartHeight, Math.floor(height * minChartHeightRatio)) : 0;
	const tableHeights = allocateRoundRobin(
		height - reservedChartHeight,
		preferredHeights.map(lineCount => (Number.isFinite(lineCount) ? lineCount : 0)),
	);
	const chartHeights = allocateRoundRobin(
		tableHeights.reduce((remainingLines, lineCount) => remainingLines - lineCount, height),
		preferredHeights.map(lineCount => (Number.isFinite(lineCount) ? 0 : lineCount)),
	);
	return rows
		.map(({panels: row}, rowIndex) =>
			row.map((panel, column) => ({
				panel,
				width: computeColumnWidth(row, column, width),
				height: (tableHeights[rowIndex] ?? 0) + (chartHeights[rowIndex] ?? 0),
			})),
		)
		.filter(row => row.every(slot => slot.height >= panelInsets.height));
}

/** Returns the first table panel whose content exceeds its height. */
function findScrollablePanel(candidates: SizedPanel[], scrollOffset: number | null) {
	for (const {panel, ...size} of candidates) {
		const scroll = isTable(panel) ? computeTableViewport(panel.props, getInnerSize(size), scrollOffset).scroll : null;
		if (scroll) return {panel, scroll};
	}
	return null;
}

/** Memoizes the context value, so that a memoized child panel does not re-render while the slot is unchanged. */
function PanelSlot({width, height, focused, scrollOffset, children}: PanelSlotLayout & {children: ReactNode}) {
	const slot = useMemo(() => ({width, height, focused, scrollOffset}), [width, height, focused, scrollOffset]);
	return <SlotContext value={slot}>{children}</SlotContext>;
}

/** Lays out `GridRow` children in the body, and highlights, zooms or scrolls the focused panel. */
export function PanelGrid({children}: {children: ReactNode}) {
	const {width, height, view, setPanelCount} = useBody();
	const rows = getChildElements(children)
		.map(({props}) => ({panels: getChildElements(props.children), height: props.height}))
		.filter(row => row.panels.length > 0);
	const panels = rows.flatMap(row => row.panels);
	const focusedPanel = view.focus === null ? undefined : (panels[view.focus] ?? panels[0]);
	const grid = computeGridLayout(focusedPanel && view.zoomed ? [{panels: [focusedPanel]}] : rows, {width, height});
	const scrollablePanel = findScrollablePanel(
		grid.flat().filter(({panel}) => !focusedPanel || panel === focusedPanel),
		view.scrollOffset,
	);
	useReportScroll(scrollablePanel?.scroll ?? null);
	useLayoutEffect(() => setPanelCount(panels.length), [panels.length, setPanelCount]);

	return grid.map((row, rowIndex) => (
		<Box key={rowIndex} flexShrink={0}>
			{row.map(({panel, ...size}) => (
				<PanelSlot
					key={panel.key}
					{...size}
					focused={panel === focusedPanel && !view.zoomed}
					scrollOffset={panel === scrollablePanel?.panel ? view.scrollOffset : null}
				>
					{panel}
				</PanelSlot>
			))}
		</Box>
	));
}

import {Box} from 'ink';
import {clampToRange} from '../../base/statistics.ts';
import {style} from '../../render/terminal/style.ts';
import {useBody, useReportScroll} from '../hooks/use-body.ts';
import type {ScrollPosition} from '../hooks/use-view.ts';
import {getInnerSize, Lines, Panel, SlotContext} from './panel.tsx';

type Viewport = {lines: string[]; legend: string[]; scroll: ScrollPosition | null};

/** Returns the visible part of `lines`. While `scrollOffset` is null, line number `followedLine` is kept visible. */
export function computeViewport(
	lines: string[],
	height: number,
	scrollOffset: number | null,
	followedLine = 0,
): Viewport {
	const maxOffset = lines.length - height;
	if (maxOffset <= 0) return {lines, legend: [], scroll: null};
	const offset = clampToRange(scrollOffset ?? followedLine - height + 2, 0, maxOffset);
	const legend = [offset > 0 && `↑ ${offset} more`, offset < maxOffset && `↓ ${maxOffset - offset} more`].filter(
		text => text !== false,
	);
	return {lines: lines.slice(offset, offset + height), legend: legend.map(style.gray), scroll: {offset, maxOffset}};
}

/** Returns the maximum line width inside a `ScrollingText`. */
export function useTextWidth(): number {
	const body = useBody();
	return body.compact ? body.width - 2 : getInnerSize(body).width;
}

/** Fills the body with scrollable text, inside a panel or, on a small terminal, without a border. */
export function ScrollingText({title = '', lines}: {title?: string; lines: string[]}) {
	const {width, height, compact, view} = useBody();
	const visible = computeViewport(
		lines,
		compact ? height : getInnerSize({width, height}).height,
		view.scrollOffset ?? 0,
	);
	useReportScroll(visible.scroll);
	if (compact) {
		return (
			<Box flexDirection="column" paddingLeft={1}>
				<Lines lines={visible.lines} />
			</Box>
		);
	}
	return (
		<SlotContext value={{width, height, focused: false, scrollOffset: null}}>
			<Panel title={title} legend={visible.legend}>
				<Lines lines={visible.lines} />
			</Panel>
		</SlotContext>
	);
}

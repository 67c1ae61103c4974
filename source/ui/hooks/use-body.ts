import {createContext, useContext, useLayoutEffect} from 'react';
import type {ScrollPosition, ViewState} from './use-view.ts';

export type Size = {width: number; height: number};

/**
 * The screen area between the header and the level strip. Its content reports the panel count and scroll range for key
 * handling.
 */
type BodyLayout = Size & {
	/** True if the terminal is too small for panels. */
	compact: boolean;
	view: ViewState;
	setPanelCount(count: number): void;
	setScroll(scroll: ScrollPosition | null): void;
};

export const BodyContext = createContext<BodyLayout | null>(null);

export function useBody(): BodyLayout {
	const body = useContext(BodyContext);
	if (!body) throw new Error('useBody must be called inside a BodyContext provider.');
	return body;
}

/** Reports the body's scroll range to the arrow key handler and the key hints. */
export function useReportScroll(scroll: ScrollPosition | null): void {
	const {setScroll} = useBody();
	const offset = scroll?.offset;
	const maxOffset = scroll?.maxOffset;
	useLayoutEffect(
		() => setScroll(offset === undefined || maxOffset === undefined ? null : {offset, maxOffset}),
		[offset, maxOffset, setScroll],
	);
}

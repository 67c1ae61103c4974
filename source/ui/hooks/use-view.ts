import {useReducer} from 'react';
import {clampToRange} from '../../base/statistics.ts';
import {reduceWatchView, type WatchViewState} from '../pages/watch/watch-view.ts';
import type {SnapshotFrame} from './use-snapshot.ts';

/** Navigation state of the dashboard. */
export type ViewState = {
	/** Selected page index. Null follows the run's current step. */
	page: number | null;
	/** Index of the panel focused with Tab. */
	focus: number | null;
	zoomed: boolean;
	/** Index of the highlighted series. Null uses the page's default. */
	highlight: number | null;
	overlay: 'help' | 'summary' | 'miss' | null;
	/** Number of the selected cache miss of a tap. Null follows the newest miss. */
	miss: number | null;
	/** Index of the first visible line. Null uses the panel's default. */
	scrollOffset: number | null;
	frozenFrame: SnapshotFrame | null;
	watch: WatchViewState;
};

/** `offset` is the index of the first visible line, and `maxOffset` its maximum. */
export type ScrollPosition = {offset: number; maxOffset: number};

/** Contiguous range of a tap's cache miss numbers. */
export type MissRange = {oldest: number; newest: number};

/** Navigation limits of the displayed frame. */
export type NavigationBounds = {
	page: number;
	defaultPage: number;
	pageCount: number;
	panelCount: number;
	scroll: ScrollPosition | null;
	misses: MissRange | null;
	live: boolean;
	/** Total duration available to a watch's charts. Null unless its panels are displayed. */
	watchDuration_s: number | null;
	/** Returns the next series index to highlight, or null if the page has fewer than two selectable series. */
	getNextHighlight(currentIndex: number | null): number | null;
};

type Keypress = {key: string; bounds: NavigationBounds; frame: SnapshotFrame};

const initialView: ViewState = {
	page: null,
	focus: null,
	zoomed: false,
	highlight: null,
	overlay: null,
	miss: null,
	scrollOffset: null,
	frozenFrame: null,
	watch: {chartPair: 0},
};

const scrollSteps: Record<string, number> = {up: -1, k: -1, down: 1, j: 1, pageup: -10, pagedown: 10};

const clampToMissRange = ({oldest, newest}: MissRange, missNumber: number) => clampToRange(missNumber, oldest, newest);

export const getSelectedMissNumber = (view: ViewState, misses: MissRange): number =>
	clampToMissRange(misses, view.miss ?? misses.newest);

/**
 * The list is newest first. Selecting the newest miss resumes following new misses, unless the detail overlay is open.
 */
function moveMissSelection(view: ViewState, misses: MissRange, step: number): ViewState {
	const miss = clampToMissRange(misses, getSelectedMissNumber(view, misses) - step);
	return {...view, miss: miss === misses.newest && view.overlay === null ? null : miss, scrollOffset: null};
}

/**
 * Several key presses can arrive before the next frame, so the page and scroll offset in `view` take precedence over
 * `bounds`.
 */
function reduceView(view: ViewState, {key, bounds, frame}: Keypress): ViewState {
	const {defaultPage, pageCount, panelCount, scroll, misses, live, watchDuration_s} = bounds;
	const watch = watchDuration_s === null ? null : reduceWatchView(view.watch, key, watchDuration_s, live);
	if (watch) return {...view, watch};
	const step = scrollSteps[key];
	if (step && scroll) {
		const currentOffset = Math.min(scroll.maxOffset, view.scrollOffset ?? scroll.offset);
		return {...view, scrollOffset: clampToRange(currentOffset + step, 0, scroll.maxOffset)};
	}
	if (step && misses && (view.overlay === null || view.overlay === 'miss'))
		return moveMissSelection(view, misses, step);
	const baseView = {...view, overlay: null, scrollOffset: null};
	switch (key) {
		case 'left':
		case 'right': {
			const nextPage = ((view.page ?? defaultPage) + pageCount + (key === 'left' ? -1 : 1)) % pageCount;
			return {
				...baseView,
				page: nextPage === defaultPage ? null : nextPage,
				focus: null,
				zoomed: false,
				highlight: null,
			};
		}
		case 'tab':
			return {...baseView, focus: ((view.focus ?? -1) + 1) % panelCount};
		case 'shift-tab':
			return {...baseView, focus: ((view.focus ?? 0) + panelCount - 1) % panelCount};
		case 'enter':
			if (misses && !view.overlay) return {...baseView, overlay: 'miss', miss: getSelectedMissNumber(view, misses)};
			return view.overlay ? baseView : {...baseView, focus: view.focus ?? 0, zoomed: !view.zoomed};
		case '?':
			return view.overlay === 'help' ? baseView : {...baseView, overlay: 'help'};
		case 't':
			return view.overlay === 'summary' ? baseView : {...baseView, overlay: 'summary'};
		case 'l':
			return {...view, highlight: bounds.getNextHighlight(view.highlight)};
		case 'f':
			return {...view, frozenFrame: live && !view.frozenFrame ? frame : null};
		case 'escape':
			return view.overlay ? baseView : {...initialView, page: live ? null : view.page, watch: view.watch};
		default:
			return view;
	}
}

export const useView = () => useReducer(reduceView, initialView);

const hour_s = 3600;
const day_s = 24 * hour_s;
const zoomRanges_s = [60, 300, 900, hour_s, 6 * hour_s, day_s, 7 * day_s, 30 * day_s];

/** Navigation state of a watch page. */
export type WatchViewState = {
	/** Time range of the charts. Null is the entire watch; undefined until the user zooms. */
	range_s?: number | null;
	/** Number of times the user has switched to the next pair of charts. */
	chartPair: number;
};

/** Defaults to the last hour for a live watch, and to the entire duration for a saved one. */
function getSelectedRange({range_s}: WatchViewState, isLive: boolean): number | null {
	if (range_s !== undefined) return range_s;
	return isLive ? hour_s : null;
}

/** Returns the time range of the charts, or null if it covers the entire watch. */
export function getVisibleRange(view: WatchViewState, watchDuration_s: number, isLive: boolean): number | null {
	const range_s = getSelectedRange(view, isLive);
	return range_s !== null && range_s < watchDuration_s ? range_s : null;
}

/** `+` and `-` zoom the time range, and `c` switches the chart pair. Returns null for any other key. */
export function reduceWatchView(
	view: WatchViewState,
	key: string,
	watchDuration_s: number,
	isLive: boolean,
): WatchViewState | null {
	const visibleRange_s = getVisibleRange(view, watchDuration_s, isLive) ?? watchDuration_s;
	if (key === '+' || key === '=')
		return {...view, range_s: zoomRanges_s.findLast(range_s => range_s < visibleRange_s) ?? view.range_s};
	if (key === '-' || key === '_')
		return {
			...view,
			range_s: zoomRanges_s.find(range_s => range_s > visibleRange_s && range_s < watchDuration_s) ?? null,
		};
	return key === 'c' ? {...view, chartPair: view.chartPair + 1} : null;
}

import type {Tap} from '../../../schema/tap.ts';
import type {MissRange, ViewState} from '../../hooks/use-view.ts';
import {panelIndexes} from './tap-page.tsx';

/** Returns the range of misses that the arrow keys select, or null while another panel has focus. */
export function getSelectableMisses(tap: Tap | null, {focus}: ViewState): MissRange | null {
	const oldest = tap?.latest_misses[0]?.number;
	const newest = tap?.latest_misses.at(-1)?.number;
	if (oldest === undefined || newest === undefined) return null;
	return focus === null || focus === panelIndexes.misses ? {oldest, newest} : null;
}

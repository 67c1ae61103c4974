import {Box, Text} from 'ink';
import {formatPlural} from '../../base/format.ts';
import {getDisplayWidth} from '../../render/terminal/lines.ts';
import {style} from '../../render/terminal/style.ts';
import type {RunControls} from '../hooks/use-keys.ts';
import type {NavigationBounds, ViewState} from '../hooks/use-view.ts';

type KeyHintsProps = {
	view: ViewState;
	bounds: NavigationBounds;
	findingCount: number;
	controls: RunControls;
	/** True if the screen is too short to show all charts of a watch. */
	hasHiddenCharts: boolean;
	width: number;
};

const minWidthForWideGaps = 100;

/** Shows the currently active keys. On a narrow screen the later hints are omitted. */
export function KeyHints({
	view,
	bounds: {live, pageCount, panelCount, scroll, misses, watchDuration_s, getNextHighlight},
	findingCount,
	controls,
	hasHiddenCharts,
	width,
}: KeyHintsProps) {
	const canSelectMiss = misses !== null && (view.overlay === null || view.overlay === 'miss');
	const canFocusPanel = panelCount > 1 && view.overlay === null;
	const hints: [key: string, action: string | false][] = [
		['q', live ? (controls.isReadOnly ? 'stop following' : 'save and quit') : 'quit'],
		['?', 'help'],
		['esc', (view.overlay !== null || view.zoomed) && 'back'],
		['↑↓', canSelectMiss && scroll === null && 'select miss'],
		['enter', canSelectMiss && view.overlay === null && 'explain'],
		['+-', watchDuration_s !== null && 'zoom time'],
		['c', hasHiddenCharts && 'other charts'],
		['t', findingCount > 0 ? formatPlural(findingCount, 'finding') : 'tables'],
		['↑↓', scroll !== null && 'scroll'],
		['←→', pageCount > 1 && 'page'],
		['l', view.overlay === null && getNextHighlight(view.highlight) !== null && 'next line'],
		['f', live && (view.frozenFrame ? 'unfreeze' : 'freeze')],
		['s', live && controls.onSkip !== undefined && 'skip level'],
		['tab', canFocusPanel && 'panel'],
		['enter', canFocusPanel && !view.zoomed && !canSelectMiss && 'zoom'],
	];
	const gap = width < minWidthForWideGaps ? 2 : 3;
	const visibleHints: string[] = [];
	let remainingWidth = width;
	for (const [key, action] of hints) {
		const hint = `${key} ${style.gray(action || '')}`;
		if (!action || getDisplayWidth(hint) > remainingWidth) continue;
		visibleHints.push(hint);
		remainingWidth -= getDisplayWidth(hint) + gap;
	}
	return (
		<Box height={1} columnGap={gap}>
			{visibleHints.map(hint => (
				<Text key={hint}>{hint}</Text>
			))}
		</Box>
	);
}

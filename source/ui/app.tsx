import {Box} from 'ink';
import {useMemo, useState} from 'react';
import type {RepeatPosition} from '../render/describe.ts';
import {findNextHighlightIndex} from '../render/highlight.ts';
import {getWatchDuration_s} from '../watch/report/charts.ts';
import {buildWatchViewModel} from '../watch/report/view-model.ts';
import {renderBannerLines} from './components/banner.ts';
import {CompactPage} from './components/compact-page.tsx';
import {ErrorBoundary} from './components/error-boundary.tsx';
import {Header} from './components/header.tsx';
import {Help} from './components/help.tsx';
import {KeyHints} from './components/key-hints.tsx';
import {LevelStrip} from './components/level-strip.tsx';
import {Page} from './components/page.tsx';
import {Lines} from './components/panel.tsx';
import {Summary} from './components/summary.tsx';
import {BodyContext, type Size} from './hooks/use-body.ts';
import {type RunControls, useKeys, useRunKeys} from './hooks/use-keys.ts';
import {usePage} from './hooks/use-page.ts';
import {type SnapshotStore, useSnapshot} from './hooks/use-snapshot.ts';
import {getSelectedMissNumber, type NavigationBounds, type ScrollPosition, useView} from './hooks/use-view.ts';
import {MissDetail} from './pages/tap/miss-detail.tsx';
import {getSelectableMisses} from './pages/tap/selection.ts';
import {TapPage} from './pages/tap/tap-page.tsx';
import {minTallWatchHeight} from './pages/watch/watch-page.tsx';

type AppProps = {
	store: SnapshotStore;
	controls: RunControls;
	repeat?: RepeatPosition | undefined;
	columns: number;
	rows: number;
};

/** A smaller terminal shows a compact list instead of panels. */
const minPanelLayoutSize = {columns: 72, rows: 22};
/** The header, the level strip and the key hints take one row each. */
const fixedRows = 3;
/** From this height, a blank line separates the banner from the panels. */
const minRowsForGap = 44;

/**
 * Rows for the summary and findings: a fraction of the height or, above panels, up to five of the rows beyond the 19th.
 */
const computeBannerRows = (rows: number, compact: boolean) =>
	compact ? Math.floor(rows / 5) : Math.max(Math.min(5, rows - 19), Math.floor(rows / 6));

function Screen({store, controls, repeat, columns, rows}: AppProps) {
	const [view, dispatch] = useView();
	const {snapshot, tick} = useSnapshot(store, view.frozenFrame);
	const {page, sections, position} = usePage(snapshot, view);
	// A run starts with four panels, so this initial value avoids a second render of the first frame.
	const [panelCount, setPanelCount] = useState(4);
	const [scroll, setScroll] = useState<ScrollPosition | null>(null);

	const compact = columns < minPanelLayoutSize.columns || rows < minPanelLayoutSize.rows;
	const isLive = snapshot.live !== null;
	const tap = page.kind === 'tap' ? snapshot.result.tap : null;
	const misses = getSelectableMisses(tap, view);
	const selectedMissNumber = misses && getSelectedMissNumber(view, misses);
	const getNextHighlight = (currentIndex: number | null) => findNextHighlightIndex(page.charts, currentIndex);
	const watch = page.kind === 'watch' && !compact && !view.overlay ? snapshot.result.watch : null;
	const watchDuration_s = useMemo(
		() => watch && getWatchDuration_s(buildWatchViewModel(snapshot.result, watch)),
		[snapshot.result, watch],
	);
	const bounds: NavigationBounds = {
		...position,
		panelCount: compact ? 1 : panelCount,
		scroll,
		misses,
		live: isLive,
		watchDuration_s,
		getNextHighlight,
	};
	useKeys(key => dispatch({key, bounds, frame: {snapshot, tick}}));

	const width = Math.max(0, columns - 2);
	// A tap page has the most panels, so its banner gets one row less.
	const bannerRows = computeBannerRows(rows, compact) - (tap && !compact ? 1 : 0);
	// A watch page renders its own summary above its table.
	const bannerLines = view.overlay ? [] : renderBannerLines(snapshot, watch ? null : page, width, bannerRows);
	if (bannerLines.length > 0 && rows >= minRowsForGap) bannerLines.push('');
	const bodySize: Size = {width: columns, height: Math.max(0, rows - fixedRows - bannerLines.length)};
	const shouldShowPanels = !view.overlay && !compact;

	return (
		<Box flexDirection="column" width={columns} height={rows}>
			<Header
				snapshot={snapshot}
				page={page}
				bounds={bounds}
				repeat={repeat}
				frozen={!!view.frozenFrame}
				tick={tick}
				width={width}
			/>
			<Box flexShrink={0} marginLeft={1} width={width}>
				<Lines lines={bannerLines} />
			</Box>
			<Box flexDirection="column" flexShrink={0} {...bodySize}>
				<BodyContext value={{...bodySize, compact, view, setPanelCount, setScroll}}>
					{view.overlay === 'help' && <Help controls={controls} snapshot={snapshot} />}
					{view.overlay === 'summary' && <Summary snapshot={snapshot} />}
					{view.overlay === 'miss' && (
						<MissDetail
							snapshot={snapshot}
							selectedMissNumber={selectedMissNumber}
							isReadOnly={!isLive || Boolean(controls.isReadOnly)}
						/>
					)}
					{!view.overlay && compact && <CompactPage snapshot={snapshot} page={page} />}
					{shouldShowPanels && tap && <TapPage snapshot={snapshot} tap={tap} selectedMissNumber={selectedMissNumber} />}
					{shouldShowPanels && !tap && <Page snapshot={snapshot} page={page} />}
				</BodyContext>
			</Box>
			<Box flexDirection="column" flexShrink={0} marginLeft={1} width={width}>
				<LevelStrip snapshot={snapshot} page={page} sections={sections} width={width} />
				<KeyHints
					view={view}
					bounds={bounds}
					findingCount={snapshot.result.findings.length}
					controls={controls}
					hasHiddenCharts={watch !== null && bodySize.height < minTallWatchHeight}
					width={width}
				/>
			</Box>
		</Box>
	);
}

/** The quit keys are handled outside the error boundary, so they work even if rendering fails. */
export function App(props: AppProps) {
	useRunKeys(props.controls);
	return (
		<ErrorBoundary onRetry={props.store.discard}>
			<Screen {...props} />
		</ErrorBoundary>
	);
}

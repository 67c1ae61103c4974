import {useMemo} from 'react';
import {sanitizeTerminalText} from '../../base/text.ts';
import {highlightSeries} from '../../render/highlight.ts';
import type {Section} from '../../render/view-model.ts';
import {buildSections} from '../../report/sections.ts';
import type {Result} from '../../results/schema.ts';
import type {Snapshot} from '../../results/snapshot.ts';
import {isProbe} from '../../schema/run-log.ts';
import {buildLoopCharts} from '../../steps/loop/charts.ts';
import type {ViewState} from './use-view.ts';

/** The section currently displayed. */
export type DisplayedPage = Section & {
	/** True if the live run is currently at this page's step. */
	active: boolean;
	/** Message displayed by a panel that has no data. */
	emptyMessage: string;
};

export type PageProps = {snapshot: Snapshot; page: DisplayedPage};

const createEmptyLoopSection = (step: number | null): Section => ({
	kind: 'loop',
	step,
	label: '',
	model: '',
	tables: [],
	charts: buildLoopCharts([]),
});

/** Builds one page per section. A loop without turns, or a run without steps, shows the four empty panels. */
function buildPages(result: Result): Section[] {
	const pages = buildSections(result).map(page =>
		page.kind === 'loop' && page.charts.length === 0 ? createEmptyLoopSection(page.step) : page,
	);
	return pages.every(page => page.kind === 'gpu') ? [createEmptyLoopSection(null), ...pages] : pages;
}

/**
 * Index of the default page: the current step of a live run; for a saved run, the capacity page or the first page with
 * charts.
 */
function findDefaultPageIndex({result, live}: Snapshot, pages: Section[]): number {
	const capacityIndex = pages.findIndex(page => page.kind === 'capacity');
	if (!live) return capacityIndex >= 0 ? capacityIndex : pages.findIndex(page => page.charts.length > 0);
	const level = live.level ?? result.levels.findLast(({status}) => status !== 'pending') ?? result.levels[0];
	if (!level) return 0;
	if (isProbe(level)) return capacityIndex;
	return pages.findLastIndex(page => page.step === level.step);
}

function getEmptyMessage({result, live}: Snapshot, page: Section, active: boolean): string {
	const levels = result.levels.filter(level => level.step === page.step);
	const [error] = levels.flatMap(level => Object.keys(level.errors));
	if (error !== undefined && levels.every(level => level.requests_ok === 0))
		return `No request succeeded: ${sanitizeTerminalText(error)}`;
	if (!live && levels.some(level => level.requests_over_window > 0)) return 'Nothing fit the context length.';
	if (live && !active && levels.every(level => level.status === 'pending')) return 'This step has not begun.';
	if (!live || !active) return 'Nothing was measured.';
	if (live.phase) return sanitizeTerminalText(`${live.phase[0]?.toUpperCase()}${live.phase.slice(1)}…`);
	return page.kind === 'capacity' ? 'Waiting for a probe to finish…' : 'Waiting for the first response…';
}

/** Tables and charts keep their object identity until the result changes, so that their panels can be memoized. */
export function usePage(snapshot: Snapshot, {page: selectedPage, highlight}: ViewState) {
	const pages = useMemo(() => buildPages(snapshot.result), [snapshot.result]);
	const defaultPage = Math.max(0, findDefaultPageIndex(snapshot, pages));
	const index = Math.min(selectedPage ?? defaultPage, pages.length - 1);
	const section = pages[index] as Section;
	const active = snapshot.live !== null && index === defaultPage;
	const charts = useMemo(
		() => (highlight === null ? section.charts : section.charts.map(chart => highlightSeries(chart, highlight))),
		[section.charts, highlight],
	);
	const page: DisplayedPage = {...section, charts, active, emptyMessage: getEmptyMessage(snapshot, section, active)};
	return {page, sections: pages, position: {page: index, defaultPage, pageCount: pages.length}};
}

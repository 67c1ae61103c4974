import {createSectionHeader, getRunOrigin} from '../../render/origin.ts';
import {summarizeClaims} from '../../render/verdict-summary.ts';
import type {Section} from '../../render/view-model.ts';
import type {BaseResult} from '../../schema/base-result.ts';
import type {Tap} from '../../schema/tap.ts';
import {buildTapCharts} from './charts.ts';
import {buildTapTables} from './tables.ts';

/** Keyed by `tap`, which changes only with a new request, whereas a live result changes with every metrics scrape. */
const sectionCache = new WeakMap<Tap, Pick<Section, 'tables' | 'charts'>>();

export function buildTapSections(result: BaseResult): Section[] {
	const {tap, requests} = result;
	if (!tap) return [];
	const sectionContent = sectionCache.getOrInsertComputed(tap, () => ({
		tables: buildTapTables(tap),
		charts: buildTapCharts(tap, requests),
	}));
	const hasEvidence = tap.requests > 0 || result.claims.some(({total}) => total > 0);
	const summary = hasEvidence ? summarizeClaims(result.claims) : undefined;
	return [{...createSectionHeader('tap', getRunOrigin(result)), summary, ...sectionContent}];
}

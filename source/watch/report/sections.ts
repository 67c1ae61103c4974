import {createSectionHeader, getRunOrigin} from '../../render/origin.ts';
import type {Section} from '../../render/view-model.ts';
import type {BaseResult} from '../../schema/base-result.ts';
import {buildWatchCharts} from './charts.ts';
import {buildWatchSummary} from './summary.ts';
import {buildActivityTable, buildEventsTable, buildFormerServersTable} from './tables.ts';
import {buildWatchViewModel} from './view-model.ts';

/** Chart width in columns when no display width is known. */
const defaultChartColumns = 120;

export function buildWatchSections(result: BaseResult): Section[] {
	if (!result.watch) return [];
	const watchView = buildWatchViewModel(result, result.watch);
	return [
		{
			...createSectionHeader('watch', getRunOrigin(result)),
			summary: buildWatchSummary(watchView),
			tables: [buildActivityTable(watchView), buildEventsTable(watchView), buildFormerServersTable(watchView)],
			charts: buildWatchCharts(watchView, null, defaultChartColumns),
		},
	];
}

import {type Chart, isMeasured} from './view-model.ts';

/** Returns a copy of `chart` with the series at `seriesIndex` highlighted, and with that series' headlines. */
export function highlightSeries(chart: Chart, seriesIndex: number): Chart {
	const [headline, ...shortHeadlines] = chart.series[seriesIndex]?.headlines ?? [];
	return {
		...chart,
		...(headline && {headline, shortHeadlines}),
		series: chart.series.map((series, index) => ({...series, highlighted: index === seriesIndex})),
	};
}

/** Returns the index of the next series to highlight, or null if fewer than two series are selectable. */
export function findNextHighlightIndex(charts: Chart[], previousIndex: number | null): number | null {
	const series = charts.find(chart => chart.series.some(candidateSeries => candidateSeries.highlighted))?.series ?? [];
	const selectableIndexes = series.flatMap((candidateSeries, index) =>
		isMeasured(candidateSeries) && candidateSeries.points.length > 0 ? index : [],
	);
	const currentIndex = previousIndex ?? series.findIndex(candidateSeries => candidateSeries.highlighted);
	return selectableIndexes.length < 2
		? null
		: (selectableIndexes.find(index => index > currentIndex) ?? selectableIndexes[0] ?? null);
}

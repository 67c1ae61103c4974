import type {PrometheusMetrics, PrometheusSeries} from '../api/prometheus.ts';
import type {Histogram} from '../schema/telemetry.ts';

/** Model-parallel ranks report duplicate values. Data-parallel ranks and engines each report their own values. */
const modelParallelLabels = new Set(['tp_rank', 'pp_rank', 'moe_ep_rank']);

function deduplicateRanks(series: PrometheusSeries[]): PrometheusSeries[] {
	const distinct = new Map<string, PrometheusSeries>();
	for (const candidate of series) {
		const key = JSON.stringify(Object.entries(candidate.labels).filter(([label]) => !modelParallelLabels.has(label)));
		if (candidate.value >= (distinct.get(key)?.value ?? 0)) distinct.set(key, candidate);
	}
	return [...distinct.values()];
}

const isCounter = (name: string) => /_(total|sum|count|bucket)$/.test(name);

/** Buckets make up most of a /metrics response, so only the buckets of these histograms are parsed. */
const histogramNames = [
	'time_to_first_token_seconds',
	'inter_token_latency_seconds',
	'time_per_output_token_seconds',
] as const;

export const httpRequestsMetric = 'http_requests_total';

/** Engines export 20 to 40 buckets per histogram. */
const maxBucketCount = 200;

/** `name` excludes the engine's metric prefix. */
export const isUnusedBucket = (name: string): boolean =>
	name.endsWith('_bucket') && !histogramNames.some(histogram => name === `${histogram}_bucket`);

/** Sums the buckets of all series. If their bounds differ, keeps only the bounds common to every series. */
function buildHistogram(buckets: PrometheusSeries[]): Histogram | null {
	const bucketsByBound = Map.groupBy(buckets, ({labels}) => Number(labels.le?.replace(/inf.*/i, 'Infinity')));
	const seriesCount = bucketsByBound.get(Number.POSITIVE_INFINITY)?.length;
	const bounds_s = [...bucketsByBound.keys()]
		.filter(bound => Number.isFinite(bound) && bucketsByBound.get(bound)?.length === seriesCount)
		.sort((a, b) => a - b);
	if (bounds_s.length === 0 || bounds_s.length > maxBucketCount) return null;
	const getCumulativeCount = (bound: number) =>
		(bucketsByBound.get(bound) ?? []).reduce((total, {value}) => total + value, 0);
	return {bounds_s, counts: [...bounds_s, Number.POSITIVE_INFINITY].map(getCumulativeCount)};
}

/** In Prometheus, an empty label value is equivalent to an absent label. */
const getLabelKey = ({labels}: PrometheusSeries, omittedLabel?: string) =>
	JSON.stringify(
		Object.entries(labels)
			.filter(([label, value]) => value !== '' && label !== omittedLabel)
			.sort(),
	);

/**
 * A gauge may be exported together with its breakdown, such as `priority=""` with `priority="0"`. Counters never are:
 * there the series with the empty label counts the events that have no value for that label.
 */
function dropBreakdownSeries(series: PrometheusSeries[]): PrometheusSeries[] {
	if (series.length < 2) return series;
	const keys = new Set(series.map(candidate => getLabelKey(candidate)));
	const isBreakdown = (candidate: PrometheusSeries) =>
		Object.entries(candidate.labels).some(([label, value]) => value !== '' && keys.has(getLabelKey(candidate, label)));
	return series.filter(candidate => !isBreakdown(candidate));
}

/**
 * Creates a view of one model's metrics, addressed by name without `prefix`. Given several names, each method uses the
 * first that exists, because a release that renames a metric temporarily exports both names.
 */
export function createMetricView(metrics: PrometheusMetrics, prefix: string, model: string) {
	function getSeries(...names: string[]): PrometheusSeries[] {
		const name = names.find(candidate => metrics.has(prefix + candidate));
		if (name === undefined) return [];
		const allSeries = metrics.get(prefix + name) ?? [];
		const modelSeries = allSeries.filter(({labels}) => labels.model_name === model);
		const matchingSeries = (modelSeries.length > 0 ? modelSeries : allSeries).filter(({value}) =>
			Number.isFinite(value),
		);
		return deduplicateRanks(isCounter(name) ? matchingSeries : dropBreakdownSeries(matchingSeries));
	}

	function sumMetric(...names: string[]): number | null {
		const matchingSeries = getSeries(...names);
		return matchingSeries.length === 0 ? null : matchingSeries.reduce((total, {value}) => total + value, 0);
	}

	function getMean(...names: string[]): number | null {
		const total = sumMetric(...names);
		return total === null ? null : total / getSeries(...names).length;
	}

	const getHistogram = (...names: (typeof histogramNames)[number][]) =>
		buildHistogram(getSeries(...names.map(name => `${name}_bucket`)));

	/** For a metric of the HTTP framework, which has neither `prefix` nor a model. */
	const getHttpSeries = () => (metrics.get(httpRequestsMetric) ?? []).filter(({value}) => Number.isFinite(value));

	return {getSeries, getHttpSeries, sumMetric, getMean, getHistogram};
}
export type MetricView = ReturnType<typeof createMetricView>;

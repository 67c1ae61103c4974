import type {PrometheusSeries} from '../api/prometheus.ts';
import {computeSum} from '../base/statistics.ts';
import type {ServerMetrics} from '../schema/telemetry.ts';
import type {CacheTier} from '../schema/tier-names.ts';
import type {MetricView} from './metric-view.ts';

type ServingCounters = Partial<ServerMetrics>;

/** Omits the counters that an engine does not export, which keeps journals small. */
export const omitNullCounters = (counters: {[Key in keyof ServingCounters]: number | null}): ServingCounters =>
	Object.fromEntries(Object.entries(counters).filter(([, value]) => value !== null));

/**
 * Sums cached tokens per cache tier from a counter whose `label` names the source. `sources` maps each tier to its
 * label value.
 */
export function sumCachedTokensByTier(
	series: PrometheusSeries[],
	label: string,
	sources: Partial<Record<CacheTier, string>>,
): ServingCounters {
	const sumBySource = (source: string) =>
		computeSum(series.map(({labels, value}) => (labels[label] === source ? value : 0))) ?? 0;
	return Object.fromEntries(
		Object.entries(sources).map(([tier, source]) => [`${tier}_hits_total`, sumBySource(source)]),
	);
}

/** Uses vLLM's metric names, which llama.cpp also exports. */
export const readSpeculationCounters = (metrics: MetricView): ServingCounters =>
	omitNullCounters({
		drafts_total: metrics.sumMetric('spec_decode_num_drafts_total'),
		draft_tokens_total: metrics.sumMetric('spec_decode_num_draft_tokens_total'),
		accepted_tokens_total: metrics.sumMetric('spec_decode_num_accepted_tokens_total'),
	});

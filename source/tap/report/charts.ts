import {formatDuration, formatPercent, formatTokenRate} from '../../base/format.ts';
import {computeMean} from '../../base/statistics.ts';
import {splitIntoChunks} from '../../render/lists.ts';
import {toPercentage} from '../../render/symbols.ts';
import type {Chart} from '../../render/view-model.ts';
import type {RequestRecord} from '../../schema/request.ts';
import type {Tap} from '../../schema/tap.ts';

/** With more turns than this, each point is the mean of several turns. */
const maxChartPoints = 400;

/** Definition of one of the four chart panels, as a per-turn metric. */
export type TurnMetric = Required<Pick<Chart, 'id' | 'title' | 'unit' | 'emptyReason'>> & {
	/**
	 * Omits turns without a value instead of drawing gaps. Set for a metric that many turns lack, such as tool-call
	 * turns.
	 */
	omitMissingValues?: boolean;
	getValue(request: RequestRecord): number | null;
	/** The metric over all turns, with a `label` that names the aggregation. */
	getAggregate(tap: Tap): {label: string; text: string} | null;
};

const formatAggregate = (label: string, value: number | null, formatValue: (value: number) => string) =>
	value === null ? null : {label, text: formatValue(value)};

export const turnMetrics: TurnMetric[] = [
	{
		id: 'ttft',
		title: 'TTFT per turn',
		unit: 's',
		emptyReason: 'No response has been streamed.',
		getValue: request => request.ttft_s,
		getAggregate: tap => formatAggregate('mean', tap.ttft_mean_s, formatDuration),
	},
	{
		id: 'decode',
		title: 'Decode',
		unit: 'tok/s',
		emptyReason: 'No response could be timed.',
		omitMissingValues: true,
		getValue: request => request.decode_tok_s,
		getAggregate: tap => formatAggregate('mean', tap.decode_tok_s, formatTokenRate),
	},
	{
		id: 'hits',
		title: 'Cache hits',
		unit: '%',
		emptyReason: 'No response has reported cached tokens.',
		getValue: request => toPercentage(request.hit_rate),
		getAggregate: tap => formatAggregate('overall', tap.hit_rate, formatPercent),
	},
	{
		id: 'concurrency',
		title: 'Concurrency',
		unit: 'requests',
		emptyReason: 'No request has ended.',
		getValue: request => request.concurrency ?? null,
		getAggregate: () => null,
	},
];

export function buildTapCharts(tap: Tap, requests: RequestRecord[]): Chart[] {
	const sortedRequests = requests.toSorted((a, b) => a.sent_s - b.sent_s);
	const groups = splitIntoChunks(sortedRequests, Math.ceil(sortedRequests.length / maxChartPoints));
	return turnMetrics.map(({getValue, getAggregate, omitMissingValues, ...chart}) => {
		const aggregate = getAggregate(tap);
		const points = groups.map(group => ({x: group[0]?.sent_s ?? 0, y: computeMean(group.map(getValue))}));
		return {
			...chart,
			xLabel: 'time',
			series: [{name: chart.title, points: omitMissingValues ? points.filter(({y}) => y !== null) : points}],
			...(aggregate && {headline: `${aggregate.label} ${aggregate.text}`, shortHeadlines: [aggregate.text]}),
		};
	});
}

/** Reads the counters of how requests ended. */
import type {PrometheusSeries} from '../api/prometheus.ts';
import type {SampleDetail} from '../schema/telemetry.ts';

const inferencePathPattern = /\/(completions|messages|responses|generate|invocations)$/;

const sumValues = (series: PrometheusSeries[]) => series.reduce((total, {value}) => total + value, 0);

/** Counts the responses to inference requests. `series` has one entry per path, method and status, or is empty. */
export function countHttpResponses(series: PrometheusSeries[], pathLabel: string, statusLabel: string): SampleDetail {
	if (series.length === 0) return {};
	const inferenceSeries = series.filter(
		({labels}) => labels.method === 'POST' && inferencePathPattern.test(labels[pathLabel] ?? ''),
	);
	const countStatusClass = (digit: string) =>
		sumValues(inferenceSeries.filter(({labels}) => labels[statusLabel]?.startsWith(digit)));
	return {http_responses: sumValues(inferenceSeries), http_4xx: countStatusClass('4'), http_5xx: countStatusClass('5')};
}

const finishReasons = ['stop', 'length', 'abort', 'error', 'repetition'] as const;

/** Counts finished requests by the label `finished_reason`. */
export function countFinishReasons(series: PrometheusSeries[]): SampleDetail {
	if (series.length === 0) return {};
	const countReason = (reason: string) => sumValues(series.filter(({labels}) => labels.finished_reason === reason));
	return Object.fromEntries(finishReasons.map(reason => [`finished_${reason}`, countReason(reason)]));
}

import {computeMax, computeMedian, computeMin, computeSum} from '../../base/statistics.ts';
import type {MatrixCase, MatrixRound} from './schema.ts';

type RoundMetric = keyof MatrixRound & `${'output' | 'median' | 'p95' | 'request'}_${string}`;

/** An interrupted round is incomplete and never reached its full load. */
export const isRoundComplete = ({completed, failed, num_prompts}: MatrixRound): boolean =>
	completed + failed >= num_prompts;

/** The median, minimum and maximum of each metric over the rounds of one case. */
export function summarizeRounds(rounds: readonly MatrixRound[]): Pick<MatrixCase, 'rounds' | 'failed' | RoundMetric> {
	const summarizeMetric = (metric: RoundMetric) => {
		const values = rounds.map(round => round[metric]);
		return {median: computeMedian(values), min: computeMin(values), max: computeMax(values)};
	};
	return {
		rounds: rounds.length,
		failed: computeSum(rounds.map(round => round.failed)) ?? 0,
		output_throughput: summarizeMetric('output_throughput'),
		median_ttft_ms: summarizeMetric('median_ttft_ms'),
		p95_ttft_ms: summarizeMetric('p95_ttft_ms'),
		p95_tpot_ms: summarizeMetric('p95_tpot_ms'),
		p95_e2el_ms: summarizeMetric('p95_e2el_ms'),
		p95_schedule_delay_ms: summarizeMetric('p95_schedule_delay_ms'),
		request_goodput: summarizeMetric('request_goodput'),
	};
}

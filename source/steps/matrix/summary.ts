import {computePercentile, computeRatio} from '../../base/statistics.ts';
import type {Slo} from '../../schema/fields.ts';
import type {SucceededRequest} from '../../schema/request.ts';
import {computeTpot, isSucceeded, type LevelView, type StepView} from '../../schema/run-log.ts';
import {meetsSlo} from '../../schema/slo.ts';
import {isRoundComplete, summarizeRounds} from './rounds.ts';
import type {MatrixFields, MatrixLevelParams, MatrixRecords, MatrixRound, MatrixShape} from './schema.ts';

type MatrixRoundView = LevelView<MatrixLevelParams>;

function measureRound({params, summary, requests}: MatrixRoundView, shape: MatrixShape, slo: Slo | null): MatrixRound {
	const succeededRequests = requests.filter(isSucceeded);
	const computePercentileMs = (getSeconds: (request: SucceededRequest) => number | null, fraction: number) => {
		const seconds = computePercentile(succeededRequests.map(getSeconds), fraction);
		return seconds === null ? null : seconds * 1000;
	};
	return {
		...params,
		source_sha256: null,
		num_prompts: shape.num_prompts,
		max_concurrency: shape.concurrency,
		completed: summary.requests_ok,
		failed: summary.requests_failed,
		duration: summary.wall_s,
		total_input_tokens: summary.prompt_tokens,
		total_output_tokens: summary.output_tokens,
		output_throughput: summary.output_tok_s,
		median_ttft_ms: computePercentileMs(request => request.ttft_s, 0.5),
		p95_ttft_ms: computePercentileMs(request => request.ttft_s, 0.95),
		p95_tpot_ms: computePercentileMs(computeTpot, 0.95),
		p95_e2el_ms: computePercentileMs(request => request.e2e_s + (request.schedule_delay_s ?? 0), 0.95),
		p95_schedule_delay_ms: computePercentileMs(request => request.schedule_delay_s, 0.95),
		request_goodput:
			slo && computeRatio(succeededRequests.filter(request => meetsSlo(request, slo)).length, summary.wall_s),
		level_index: summary.index,
	};
}

export function summarizeMatrixStep({params, levels, provenance}: StepView<MatrixRecords>): Partial<MatrixFields> {
	if (levels.length === 0) return {};
	const levelsByCase = Map.groupBy(levels, level => level.params.case);
	const cases = params.cases.map(shape => {
		const caseLevels = levelsByCase.get(shape.case) ?? [];
		// Aborted streams are not counted, so the throughput of an incomplete round would be underestimated.
		const rounds = caseLevels
			.map(level => measureRound(level, shape, params.slo))
			.filter(round => round.completed + round.failed > 0)
			.map(round => (isRoundComplete(round) ? round : {...round, output_throughput: null, request_goodput: null}));
		const completeRounds = rounds.filter(isRoundComplete);
		const summary = {
			...shape,
			over_window: shape.over_window || caseLevels.some(level => level.summary.requests_over_window > 0),
			...summarizeRounds(completeRounds.length > 0 ? completeRounds : rounds),
			rounds: completeRounds.length,
			failed: summarizeRounds(rounds).failed,
		};
		return {summary, rounds};
	});
	const core = cases.map(({summary}) => summary);
	const core_round_data = cases.flatMap(({rounds}) => rounds);
	return {matrices: [{...provenance, core, core_round_data}]};
}

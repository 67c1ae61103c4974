import {computeMax, computeMean, computeMedian, computeRatio, computeSum} from '../../base/statistics.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {hasTooFewSuccesses, isSucceeded, type LevelView, type StepView} from '../../schema/run-log.ts';
import {meetsSlo} from '../../schema/slo.ts';
import {computeExpectedHitRate, computeHitRate} from '../../server/analysis/hit-rate.ts';
import {summarizeCapacity} from './capacity/summary.ts';
import {estimateHitRate, noEstimate} from './hit-estimate.ts';
import type {LoopFields, LoopLevel, LoopLevelParams, LoopParams, LoopRecords, LoopTurn} from './schema.ts';

const roundOrNull = (value: number | null) => (value === null ? null : Math.round(value));

function summarizeTurn(turn: number, requests: RequestRecord[]): LoopTurn {
	const hits = computeHitRate(requests);
	return {
		turn,
		...(requests[0]?.api && {user_turn: requests[0].user_turn ?? false}),
		context_tokens: roundOrNull(computeMedian(requests.map(request => request.prompt_tokens))),
		target_context: requests[0]?.target_prompt_tokens ?? null,
		output_tokens: roundOrNull(computeMedian(requests.map(request => request.output_tokens))),
		ttft_p50_s: computeMedian(requests.map(request => request.ttft_s)),
		ttft_max_s: computeMax(requests.map(request => request.ttft_s)),
		decode_tok_s_per_stream: computeMedian(requests.map(request => request.decode_tok_s)),
		prefix_cache_hit_rate: hits.rate,
		prefix_cache_hit_approximate: hits.approximate,
		prefix_cache_expected_hit_rate: computeExpectedHitRate(requests),
	};
}

function summarizeLoopLevel(
	{params, summary, requests}: LevelView<NonNullable<LoopLevelParams>>,
	step: LoopParams,
): LoopLevel {
	const succeededRequests = hasTooFewSuccesses(summary) ? [] : requests.filter(isSucceeded);
	const per_turn = [...Map.groupBy(succeededRequests, request => request.turn ?? 0)]
		.sort(([a], [b]) => a - b)
		.map(([turn, turnRequests]) => summarizeTurn(turn, turnRequests));
	const {slo} = step;
	const overflow = step.overflows.find(({name}) => name === summary.name);
	const requestsWithRate =
		summary.hit_rate === null
			? []
			: succeededRequests.filter(request => !summary.hit_approximate || request.hit_rate !== null);
	return {
		index: summary.index,
		name: summary.name,
		...params,
		status: summary.status,
		turns_requested: summary.requests_planned,
		turns_ok: summary.requests_ok,
		turns_failed: summary.requests_failed,
		turns_over_window: summary.requests_over_window,
		wall_s: summary.wall_s,
		turn_mean_s: computeMean(succeededRequests.map(request => request.e2e_s)),
		ttft_first_turn_s: per_turn[0]?.ttft_p50_s ?? null,
		ttft_last_turn_s: per_turn.at(-1)?.ttft_p50_s ?? null,
		ttft_mean_s: computeMean(succeededRequests.map(request => request.ttft_s)),
		ttft_p95_s: summary.ttft_p95_s,
		decode_tok_s_per_stream: summary.decode_p50_tok_s,
		context_tokens_last: per_turn.at(-1)?.context_tokens ?? null,
		prompt_tokens_total: summary.prompt_tokens,
		turns_per_minute:
			succeededRequests.length === 0 ? null : computeRatio(succeededRequests.length * 60, summary.wall_s),
		prefix_cache_hit_rate: summary.hit_rate,
		prefix_cache_queried_tokens: computeSum(requestsWithRate.map(request => request.prompt_tokens)),
		prefix_cache_hit_source: summary.hit_source,
		prefix_cache_hit_approximate: summary.hit_approximate,
		prefix_cache_expected_hit_rate: summary.expected_hit_rate,
		...noEstimate,
		overflow_turn: overflow?.turn ?? null,
		slo_attainment:
			slo &&
			computeRatio(
				requests.filter(request => meetsSlo(request, slo)).length,
				summary.requests_ok + summary.requests_failed,
			),
		estimated: summary.estimated,
		per_turn,
	};
}

/**
 * Memoizes level summaries. A `LevelView` keeps its identity until it gets new records, so only the running level is
 * recomputed.
 */
const levelSummaryCache = new WeakMap<LevelView, LoopLevel>();

export function summarizeLoopStep(step: StepView<LoopRecords>): Partial<LoopFields> {
	const {params, server, provenance} = step;
	const measuredLevels = step.levels.flatMap(view => {
		if (view.params === null) return [];
		const level = levelSummaryCache.get(view) ?? summarizeLoopLevel({...view, params: view.params}, params);
		levelSummaryCache.set(view, level);
		return [level];
	});
	const rows = step.levels.flatMap(level => level.rows);
	const cacheTests = rows.flatMap(row => ('cacheTest' in row ? [{step: provenance.step, ...row.cacheTest}] : []));
	const levels = measuredLevels.map(level =>
		level.prefix_cache_hit_rate === null && level.mode === 'warm' && cacheTests[0]?.outcome !== 'off'
			? {
					...level,
					...estimateHitRate(
						level,
						measuredLevels.filter(({as}) => as === level.as),
						server.base_ttft_s,
					),
				}
			: level,
	);
	const {workload, imitations} = params;
	const loop = {...provenance, max_model_len: server.window, workload, ...(imitations && {imitations}), levels};
	return {
		loops: levels.length === 0 ? [] : [loop],
		cache_tests: cacheTests,
		capacity: summarizeCapacity(
			params,
			rows,
			server,
			levels.filter(({as}) => as === params.capacity_as),
		),
	};
}

import {clampToRange, computeMax, computeMean, computeMedian, computeMin, computeRatio} from '../../base/statistics.ts';
import type {Slo} from '../../schema/fields.ts';
import {isFailed, isSucceeded, type LevelView, type StepView} from '../../schema/run-log.ts';
import {computeExpectedHitRate, computeHitRate} from '../../server/analysis/hit-rate.ts';
import {identifyTeamBottleneck} from './bottleneck.ts';
import {getCountedRequests} from './counted-requests.ts';
import {
	computeP25DecodeRate,
	computeP95,
	evaluateSlo,
	getLevelSloOutcome,
	getOverdueRequests,
	type RequestTiming,
	type SloResult,
} from './evaluate-slo.ts';
import {extrapolateCapacity} from './extrapolate-capacity.ts';
import {findFirstFailingLevel} from './outcome.ts';
import type {Team, TeamFields, TeamLevel, TeamPrediction, TeamRecords} from './schema.ts';

type MeasuredTeamLevel = {level: TeamLevel; calls: RequestTiming[]};

/** Returns the count nearest to `developers` that is consistent with the measured requests under `slo`. */
function clampToMeasurements(developers: number, slo: Slo, measuredLevels: MeasuredTeamLevel[]): number {
	const outcomes = measuredLevels
		.filter(({level}) => level.meets_slo !== null)
		.map(({level, calls}) => ({count: level.developers, meets: evaluateSlo(calls, slo).isMet}));
	const failingCounts = outcomes.filter(({meets}) => meets === false).map(({count}) => count);
	const upperBound = (computeMin(failingCounts) ?? Number.POSITIVE_INFINITY) - 1;
	const passingCounts = outcomes.filter(({meets, count}) => meets && count <= upperBound).map(({count}) => count);
	return clampToRange(developers, computeMax(passingCounts) ?? 0, upperBound);
}

/** Scales the predicted counts by the ratio of the measured count `developers` to the predicted count. */
function rescalePrediction(
	prediction: TeamPrediction | null,
	developers: number | null,
	measuredLevels: MeasuredTeamLevel[],
): TeamPrediction | null {
	if (!prediction || developers === null) return prediction;
	const scale = prediction.developers === 0 ? 1 : developers / prediction.developers;
	const other_slos = prediction.other_slos.map(otherSlo => ({
		...otherSlo,
		developers: clampToMeasurements(Math.round(otherSlo.developers * scale), otherSlo.slo, measuredLevels),
	}));
	// This count is never scaled up, because the model may have underestimated only by overestimating the cost of missing
	// session affinity.
	const kept_together = prediction.kept_together && Math.round(prediction.kept_together * Math.min(1, scale));
	return {...prediction, other_slos, kept_together};
}

type EvaluatedTeamLevel = {level: TeamLevel; sloResult: SloResult; calls: RequestTiming[]};

function evaluateLevel(
	view: LevelView<TeamRecords['levelParams'], TeamRecords['row']>,
	step: StepView<TeamRecords>,
): EvaluatedTeamLevel {
	const {summary, requests, rows, params} = view;
	const {slo} = step.params;
	const [levelEnd] = rows;
	const settled_s = levelEnd?.settled_s ?? (summary.started_s ?? 0) + params.settle_s;
	const countedRequests = getCountedRequests(requests, settled_s);
	const succeededRequests = countedRequests.filter(isSucceeded);
	const evaluatedRequests = [...countedRequests, ...getOverdueRequests(levelEnd?.open ?? [], slo)];
	const sloResult = evaluateSlo(evaluatedRequests, slo);
	const isComplete = !['running', 'interrupted', 'skipped'].includes(summary.status);
	const isSloMet =
		summary.status === 'running'
			? null
			: getLevelSloOutcome(sloResult, {isWhole: isComplete, isTruncated: summary.requests_truncated > 0});
	const measured_s = Math.max(
		0,
		(levelEnd?.ended_s ?? computeMax(succeededRequests.map(request => request.sent_s + request.e2e_s)) ?? 0) -
			settled_s,
	);
	const overdueCount = evaluatedRequests.length - countedRequests.length;
	const bottleneckContext = {
		params: step.params,
		server: step.server,
		summary,
		calls: countedRequests,
		requests,
		overdueCount,
		sloResult,
		measured_s,
	};
	const getValues = (key: 'ttft_s' | 'decode_tok_s' | 'stall_s' | 'e2e_s') =>
		evaluatedRequests.map(request => request[key]);
	const {late, slow} = sloResult.violations;
	const level: TeamLevel = {
		index: summary.index,
		developers: params.developers,
		status: summary.status,
		meets_slo: isSloMet,
		beyond_noise: isSloMet !== null && sloResult.isSignificant,
		limit: isSloMet === false ? identifyTeamBottleneck(bottleneckContext) : null,
		settled_s,
		measured_s,
		calls: evaluatedRequests.length,
		calls_failed: countedRequests.filter(isFailed).length,
		on_time_share: late && 1 - late.share,
		fast_enough_share: slow && 1 - slow.share,
		ttft_p50_s: computeMedian(getValues('ttft_s')),
		ttft_p95_s: computeP95(evaluatedRequests, 'ttft_s'),
		decode_p50_tok_s: computeMedian(getValues('decode_tok_s')),
		decode_p25_tok_s: computeP25DecodeRate(evaluatedRequests),
		stall_p50_s: computeMedian(getValues('stall_s')),
		stall_p95_s: computeP95(evaluatedRequests, 'stall_s'),
		e2e_mean_s: computeMean(getValues('e2e_s')),
		e2e_p95_s: computeP95(evaluatedRequests, 'e2e_s'),
		hit_rate: computeHitRate(succeededRequests).rate ?? summary.hit_rate,
		expected_hit_rate: computeExpectedHitRate(succeededRequests),
		turns_per_minute: computeRatio(succeededRequests.length * 60, measured_s),
		watts_per_developer: computeRatio(computeRatio(summary.output_tok_s, summary.tokens_per_joule), params.developers),
	};
	return {level, sloResult, calls: evaluatedRequests};
}

function computeTeamCapacity(
	evaluatedLevels: EvaluatedTeamLevel[],
	{searched, max_developers, predicted}: TeamRecords['params'],
) {
	const failingLevels = evaluatedLevels.filter(({level}) => level.meets_slo === false);
	const firstFailingLevel = findFirstFailingLevel(evaluatedLevels.map(({level}) => level));
	const passingLevels = evaluatedLevels.filter(({level}) => level.meets_slo);
	const passingCounts = passingLevels
		.map(({level}) => level.developers)
		.filter(count => count < (firstFailingLevel?.developers ?? count + 1));
	const developers = computeMax(passingCounts) ?? (firstFailingLevel?.developers === 1 ? 0 : null);
	if (developers === null && !firstFailingLevel) return {developers, developers_range: null, limit: null};

	const extrapolateAt = ({level, sloResult}: EvaluatedTeamLevel, bound: 'low' | 'high') =>
		extrapolateCapacity(level.developers, sloResult, bound, predicted?.steepness);
	const getLowerBound = (evaluatedLevel: EvaluatedTeamLevel) =>
		Math.min(evaluatedLevel.level.developers, Math.floor(extrapolateAt(evaluatedLevel, 'high')));
	const getUpperBound = (evaluatedLevel: EvaluatedTeamLevel) =>
		Math.max(evaluatedLevel.level.developers - 1, Math.floor(extrapolateAt(evaluatedLevel, 'low')));
	// Near the KV cache capacity, evictions come in rare long bursts, which the model's long runs include and a short
	// level does not.
	const modeledCapacity = firstFailingLevel?.limit === 'kv_pool' && searched ? predicted?.developers || null : null;
	const lowerBound =
		computeMin([developers ?? 0, computeMax(passingLevels.map(getLowerBound)) ?? 0, modeledCapacity]) ?? 0;
	const upperBound = computeMin(failingLevels.map(getUpperBound));
	const isAtBound = searched && developers !== null && developers >= max_developers;
	return {
		developers,
		developers_range: [
			lowerBound,
			upperBound === null ? null : computeMax([upperBound, ...passingLevels.map(({level}) => level.developers)]),
		],
		limit: firstFailingLevel?.limit ?? (isAtBound ? 'max_developers' : null),
	} satisfies Partial<Team>;
}

export function summarizeTeamStep(step: StepView<TeamRecords>): TeamFields {
	const {max_developers: _, cacheTest, predicted, ...otherParams} = step.params;
	const evaluatedLevels = step.levels.map(level => evaluateLevel(level, step));
	const capacity = computeTeamCapacity(evaluatedLevels, step.params);
	const levels = evaluatedLevels.map(({level}) => level);
	return {
		teams: [
			{
				...step.provenance,
				...capacity,
				...otherParams,
				predicted: rescalePrediction(predicted, capacity.developers, evaluatedLevels),
				levels,
			},
		],
		cache_tests: cacheTest ? [{step: step.provenance.step, ...cacheTest}] : [],
	};
}

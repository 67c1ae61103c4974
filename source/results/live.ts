import {computeMax, computeMean, computeMedian, computeRatio, computeSum} from '../base/statistics.ts';
import type {Level, PlannedLevel} from '../schema/level.ts';
import type {InFlightRequestState, RunActivity} from '../schema/records.ts';
import {countUncachedTokens, isSucceeded} from '../schema/run-log.ts';
import {computeResidentTokens, countAgentsThatFit} from '../steps/loop/capacity/fit.ts';
import type {LoopLevelParams, LoopParams} from '../steps/loop/schema.ts';
import type {Result} from './schema.ts';
import type {AgentState, LiveState} from './snapshot.ts';
import type {StepLog} from './step-log.ts';

const recentRequestCount = 256;

/** Estimates the seconds per prefill token (without contention) and per output token from the most recent requests. */
function estimateTokenCosts({levels, requests}: Result): {prefill_s: number; decode_s: number} | null {
	const recentSucceeded = requests
		.slice(-recentRequestCount)
		.filter(isSucceeded)
		.filter(request => request.ttft_s !== null && request.target_prompt_tokens);
	const concurrencyByLevel = new Map(levels.map(level => [`${level.step} ${level.index}`, level.concurrency]));
	const prefilledTokens = recentSucceeded.map(countUncachedTokens);
	// Concurrent prefills share the server, so each also waits for about half of the others.
	const uncontendedTtfts_s = recentSucceeded.map(
		request =>
			(2 * (request.ttft_s ?? 0)) / (1 + (concurrencyByLevel.get(`${request.step} ${request.level_index}`) ?? 1)),
	);
	const prefill_s = computeRatio(computeSum(uncontendedTtfts_s), computeSum(prefilledTokens));
	const decode_s = computeMedian(
		recentSucceeded.map(request => computeRatio(request.e2e_s - (request.ttft_s ?? 0), request.output_tokens)),
	);
	return prefill_s === null || decode_s === null ? null : {prefill_s, decode_s};
}

function computeTimedLevelRemaining(
	{status, started_s}: Level,
	{duration_s = 0, lead_s = 0}: PlannedLevel,
	now_s: number,
): number {
	if (status === 'pending') return lead_s + duration_s;
	return status === 'running' ? Math.max(0, duration_s - (now_s - (started_s ?? now_s))) : 0;
}

/** Assumes that a level's prefills run sequentially and its decodes run in parallel. */
function estimateRemainingTime(result: Result, plans: PlannedLevel[], now_s: number): number | null {
	const tokenCosts = estimateTokenCosts(result);
	if (!tokenCosts && !(plans.length > 0 && plans.every(plan => plan.duration_s))) return null;
	const estimateLevelRemaining = (level: Level, plan: PlannedLevel) => {
		if (plan.duration_s || !tokenCosts) return computeTimedLevelRemaining(level, plan, now_s);
		const predictedTotal_s =
			plan.uncached_tokens * tokenCosts.prefill_s + (plan.output_tokens / plan.concurrency) * tokenCosts.decode_s;
		if (level.status !== 'running') return level.status === 'pending' ? predictedTotal_s : 0;
		const elapsed_s = now_s - (level.started_s ?? now_s);
		const requestProgress =
			(level.requests_ok + level.requests_failed) / Math.max(1, plan.requests - level.requests_over_window);
		const progress = Math.min(
			1,
			(requestProgress + (computeRatio(level.prompt_tokens, plan.prompt_tokens) ?? requestProgress)) / 2,
		);
		// The level's own rate gains weight as the level progresses.
		const extrapolated_s = progress > 0 ? (elapsed_s * (1 - progress)) / progress : 0;
		const extrapolationWeight = Math.min(1, progress * 3);
		return extrapolationWeight * extrapolated_s + (1 - extrapolationWeight) * predictedTotal_s * (1 - progress);
	};
	return computeSum(result.levels.map((level, index) => estimateLevelRemaining(level, plans[index] as PlannedLevel)));
}

/** The server reports only the number of waiting requests, so the most recently sent ones are assumed to be waiting. */
function computeAgentStates(
	agentCount: number,
	{requests, t_s}: RunActivity,
	serverWaitingCount: number,
): AgentState[] {
	const awaitingFirstToken = requests.filter(request => !request.decoding).sort((a, b) => b.sent_s - a.sent_s);
	const waitingRequests = new Set(awaitingFirstToken.slice(0, serverWaitingCount));
	const byAgent = Map.groupBy(requests, request => request.agent);
	return Array.from({length: agentCount}, (_, index) => {
		const request = byAgent.get(index + 1)?.[0];
		if (!request) return {agent: index + 1, state: 'idle', elapsed_s: null};
		const state = request.decoding ? 'decode' : waitingRequests.has(request) ? 'wait' : 'prefill';
		return {agent: index + 1, state, elapsed_s: Math.max(0, t_s - request.sent_s)};
	});
}

/**
 * `plans` is parallel to `result.levels`; `step` is the most recently started step. The dashboard's panels depend on
 * the parameters of the loop step.
 */
export function buildLiveState(
	result: Result,
	activity: RunActivity,
	plans: PlannedLevel[],
	step: StepLog | undefined,
): LiveState {
	const loopParams = step?.kind === 'loop' ? (step.params as LoopParams) : null;
	const level = result.levels.find(({status}) => status === 'running') ?? null;
	const loopLevelParams = loopParams && level ? (step?.runningLevel?.params as LoopLevelParams) : null;
	const lastTurn = loopLevelParams ? result.loops.at(-1)?.levels.at(-1)?.per_turn.at(-1) : undefined;
	const pickInFlightField = <Key extends keyof InFlightRequestState>(key: Key) =>
		activity.requests.map(request => request[key]);
	const agentCount = loopLevelParams?.agents ?? computeMax(pickInFlightField('agent')) ?? 0;
	const contextTokens = loopLevelParams
		? (computeMean(pickInFlightField('tokens')) ?? lastTurn?.context_tokens ?? null)
		: null;
	const sharedTokens = loopParams?.shared_tokens ?? 0;
	const fixedCountPlans = plans.filter(plan => !plan.duration_s);
	const sumPlanField = (key: 'requests' | 'prompt_tokens' | 'output_tokens') =>
		computeSum(fixedCountPlans.map(plan => plan[key])) ?? 0;
	return {
		elapsed_s: activity.t_s,
		remaining_s: estimateRemainingTime(result, plans, activity.t_s),
		phase: level ? null : activity.phase,
		isAwaitingServer: activity.isAwaitingServer ?? false,
		level,
		isTimeLimited: Boolean(step?.runningLevel?.plan.duration_s),
		turn: loopLevelParams &&
			loopParams && {
				current: computeMax([1, lastTurn?.turn, ...pickInFlightField('turn')]) ?? 1,
				last: loopParams.last_turn,
			},
		agents: computeAgentStates(agentCount, activity, result.telemetry.server.at(-1)?.waiting ?? 0),
		context_in_use_tokens:
			contextTokens &&
			Math.round(computeResidentTokens(agentCount, contextTokens, loopLevelParams?.mode === 'warm' ? sharedTokens : 0)),
		agents_fit_now: countAgentsThatFit(result.capacity.pool_tokens, contextTokens, sharedTokens, result.server.slots),
		planned: {
			requests: sumPlanField('requests'),
			prompt_tokens: sumPlanField('prompt_tokens'),
			output_tokens: sumPlanField('output_tokens'),
		},
	};
}

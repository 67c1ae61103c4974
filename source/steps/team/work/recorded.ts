/**
 * Workload from a recording. Each developer replays the recorded conversations in sequence, from its own starting
 * offset.
 */
import {computeMax, computeMean, computeMedian, computeRatio} from '../../../base/statistics.ts';
import type {TraceRequest} from '../../trace.ts';
import {
	type DeveloperRequest,
	maxOutputRatio,
	skipToTime,
	type TeamWorkloadSource,
	type TokenLimits,
	usableContextRatio,
} from './workload-source.ts';

/** Pauses are capped here: after a longer pause the user is no longer an active developer. */
const maxPause_s = 300;

/** A pause at least this long is classified as user think time, a shorter one as tool time. */
const minThinkTime_s = 10;

/** A developer starts up to this many requests after the offset given by its session age. */
const burnInRequests = 20;

function convertThread(trace: TraceRequest[], indexes: number[]): DeveloperRequest[] {
	return indexes.map((index, position) => {
		const request = trace[index] as TraceRequest;
		const previousIndex = indexes[position - 1] ?? -1;
		const previous = trace[previousIndex];
		const parent = request.parent === undefined ? previous : trace[request.parent - 1];
		const sharedTokens = previous && parent?.thread === request.thread ? parent.context_tokens : 0;
		const gap_s = (request.at_s ?? 0) - (previous?.at_s ?? request.at_s ?? 0);
		const pause_s = Math.max(0, Math.min(request.pause_s ?? gap_s, maxPause_s));
		return {
			pause_s,
			userTurn: !previous || pause_s >= minThinkTime_s,
			context: request.context_tokens,
			prefixTokens: Math.min(request.prefix_tokens ?? sharedTokens, sharedTokens, previous?.context_tokens ?? 0),
			output: request.output_tokens,
		};
	});
}

/** Median size of the first prompts of the recorded conversations. */
export const getMedianFirstContext = (trace: TraceRequest[]): number =>
	computeMedian([...Map.groupBy(trace, request => request.thread).values()].map(([first]) => first?.context_tokens)) ??
	0;

function scaleRequests(
	requests: DeveloperRequest[],
	tokenLimits: TokenLimits,
	scale: number,
	maxContextTokens: number,
	maxOutputTokens: number,
): DeveloperRequest[] {
	let previous = {recorded: 0, context: 0};
	return requests.map(request => {
		const extendsPrevious =
			request.prefixTokens > 0 && request.prefixTokens === previous.recorded && request.context >= request.prefixTokens;
		const scaledContext = Math.max(tokenLimits.minContextTokens, Math.round(request.context * scale));
		const context = Math.min(
			maxContextTokens,
			extendsPrevious ? Math.max(scaledContext, previous.context + tokenLimits.minGrowthTokens) : scaledContext,
		);
		const prefixTokens = Math.min(
			extendsPrevious ? previous.context : Math.round(request.prefixTokens * scale),
			context - tokenLimits.minGrowthTokens,
		);
		previous = {recorded: request.context, context};
		return {...request, context, prefixTokens, output: Math.max(1, Math.min(request.output, maxOutputTokens))};
	});
}

/** Returns null if the agent's shortest prompt does not fit the context length. */
export function createRecordedWorkload(trace: TraceRequest[], tokenLimits: TokenLimits): TeamWorkloadSource | null {
	const threads = Map.groupBy([...trace.keys()], index => trace[index]?.thread);
	const recordedRequests = [...threads.values()].flatMap(indexes => convertThread(trace, indexes));
	const maxRecordedOutput = computeMax(recordedRequests.map(request => request.output)) ?? 0;
	const maxOutputTokens = Math.max(
		1,
		Math.floor(Math.min(maxRecordedOutput, tokenLimits.contextLength * maxOutputRatio)),
	);
	const maxContextTokens = Math.floor(tokenLimits.contextLength * usableContextRatio - maxOutputTokens);
	if (maxContextTokens < tokenLimits.minContextTokens) return null;
	const scale = Math.min(1, maxContextTokens / (computeMax(recordedRequests.map(request => request.context)) ?? 1));
	const requests = scaleRequests(recordedRequests, tokenLimits, scale, maxContextTokens, maxOutputTokens);

	function* iterateRequestsFrom(startIndex: number): Generator<DeveloperRequest & {index: number}, never> {
		for (let index = startIndex % requests.length; ; index = (index + 1) % requests.length)
			yield {...(requests[index] as DeveloperRequest), index};
	}

	const contexts = requests.map(request => request.context);
	const extendingRequests = requests.filter(request => request.prefixTokens > 0);
	const getPauses = (userTurn: boolean) =>
		extendingRequests.filter(request => request.userTurn === userTurn).map(request => request.pause_s);
	const meanPause_s = computeMean(requests.map(request => request.pause_s)) ?? 0;
	return {
		description: {
			context_tokens: [contexts.reduce((a, b) => Math.min(a, b)), computeMax(contexts) ?? 0],
			context_scale: scale,
			mean_context_tokens: Math.round(computeMean(contexts) ?? 0),
			growth_tokens: computeMedian(extendingRequests.map(request => request.context - request.prefixTokens)),
			output_tokens: computeMedian(requests.map(request => request.output)),
			tool_s: computeMedian(getPauses(false)),
			think_s: computeMedian(getPauses(true)),
			calls_per_message: computeRatio(requests.length, requests.filter(request => request.userTurn).length),
		},
		maxOutputTokens,
		createStartState(age, random, call_s) {
			const laterRequests = iterateRequestsFrom(Math.floor(age * requests.length));
			const firstRequest = skipToTime(
				laterRequests,
				(meanPause_s + call_s) * burnInRequests * random.generateFloat(),
				call_s,
			);
			function* generateRequests(): Generator<DeveloperRequest, never> {
				yield firstRequest;
				return yield* laterRequests;
			}
			return {context: (requests.at(firstRequest.index - 1) as DeveloperRequest).context, calls: generateRequests()};
		},
	};
}

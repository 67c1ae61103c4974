/** Synthetic workload sampled from log-normal distributions with the step's medians. */
import type {Random} from '../../../base/random.ts';
import type {TeamStep} from '../settings.ts';
import {
	type DeveloperRequest,
	maxOutputRatio,
	skipToTime,
	type TeamWorkloadSource,
	type TokenLimits,
	usableContextRatio,
} from './workload-source.ts';

/** Standard deviations of the logarithms. */
const logStdDevs = {growth_tokens: 1, output_tokens: 0.9, tool_s: 1, think_s: 0.8, calls_per_message: 0.5};

/** Samples are clamped to this many standard deviations from the median. */
const maxDeviations = 2.5;

/** Length of a compaction summary, as a multiple of the median output. */
const summaryOutputMultiple = 4;

/**
 * Burn-in: a developer starts after one to two times this many user messages, when the initial state no longer matters.
 */
const burnInMessages = 4;

type RequestPacing = Pick<DeveloperRequest, 'pause_s' | 'userTurn'>;

function sampleLogNormal(step: TeamStep, key: keyof typeof logStdDevs, random: Random): number {
	// Box-Muller transform: two uniform samples give one normal sample.
	const normal = Math.sqrt(-2 * Math.log(1 - random.generateFloat())) * Math.cos(2 * Math.PI * random.generateFloat());
	const deviations = Math.max(-maxDeviations, Math.min(maxDeviations, normal));
	return step[key] * Math.exp(logStdDevs[key] * deviations);
}

function* generatePacings(step: TeamStep, random: Random): Generator<RequestPacing, never> {
	for (;;) {
		yield {userTurn: true, pause_s: sampleLogNormal(step, 'think_s', random)};
		const requestCount =
			step.calls_per_message === 1 ? 1 : Math.round(sampleLogNormal(step, 'calls_per_message', random));
		for (let requestIndex = 1; requestIndex < requestCount; requestIndex++)
			yield {userTurn: false, pause_s: sampleLogNormal(step, 'tool_s', random)};
	}
}

/** Returns null if no session fits the context length. */
export function createSyntheticWorkload(step: TeamStep, tokenLimits: TokenLimits): TeamWorkloadSource | null {
	const {growth_tokens, output_tokens, tool_s, think_s, calls_per_message} = step;
	const [requestedFirst = 0, requestedLast = 0] = step.context_tokens;
	const maxSampledOutput = output_tokens * Math.exp(logStdDevs.output_tokens * maxDeviations);
	const maxOutputTokens = Math.ceil(
		Math.min(maxSampledOutput, Math.max(output_tokens, tokenLimits.contextLength * maxOutputRatio)),
	);
	const maxContextTokens = Math.floor(tokenLimits.contextLength * usableContextRatio - maxOutputTokens);
	const scale = Math.min(1, maxContextTokens / requestedLast);
	const firstContext = Math.max(Math.round(requestedFirst * scale), tokenLimits.minContextTokens);
	// If the agent's prompt prefix exceeds the first size, a session still grows by the requested amount.
	const lastContext = Math.min(maxContextTokens, firstContext + Math.round((requestedLast - requestedFirst) * scale));
	if (lastContext < firstContext + tokenLimits.minGrowthTokens) return null;

	function* generateRequests(
		startContext: number,
		firstPacing: RequestPacing,
		pacings: Iterator<RequestPacing, never>,
		random: Random,
	) {
		const clampOutput = (tokens: number) => Math.max(1, Math.min(maxOutputTokens, Math.round(tokens)));
		let context = startContext;
		for (let pacing = firstPacing; ; pacing = pacings.next().value) {
			const nextContext =
				context + Math.max(tokenLimits.minGrowthTokens, Math.round(sampleLogNormal(step, 'growth_tokens', random)));
			const output = clampOutput(sampleLogNormal(step, 'output_tokens', random));
			if (nextContext <= lastContext - tokenLimits.minGrowthTokens) {
				yield {...pacing, context: nextContext, prefixTokens: context, output};
				context = nextContext;
				continue;
			}
			yield {
				...pacing,
				context: Math.min(nextContext, lastContext),
				prefixTokens: context,
				output: clampOutput(output_tokens * summaryOutputMultiple),
			};
			yield {pause_s: 0, userTurn: true, context: firstContext, prefixTokens: 0, output};
			context = firstContext;
		}
	}

	return {
		description: {
			context_tokens: [firstContext, lastContext],
			context_scale: scale,
			mean_context_tokens: Math.round((firstContext + lastContext) / 2),
			growth_tokens,
			output_tokens,
			tool_s,
			think_s,
			calls_per_message,
		},
		maxOutputTokens,
		createStartState(age, random, call_s) {
			const context = Math.round(firstContext + age * (lastContext - tokenLimits.minGrowthTokens - firstContext));
			const pacings = generatePacings(step, random);
			const message_s = think_s + calls_per_message * (tool_s + call_s);
			const pacing = skipToTime(pacings, message_s * burnInMessages * (1 + random.generateFloat()), call_s);
			return {context, calls: generateRequests(context, pacing, pacings, random) as Generator<DeveloperRequest, never>};
		},
	};
}

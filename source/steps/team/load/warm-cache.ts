/** Loads a team's conversations into the server's KV cache, and measures the cache capacity while doing so. */
import {formatCount} from '../../../base/format.ts';
import {createRandom} from '../../../base/random.ts';
import {computeSum} from '../../../base/statistics.ts';
import type {PromptSegment} from '../../../prompts/prompt-builder.ts';
import {measureCacheHit} from '../../shared/cache-test/sampling.ts';
import {runWithConcurrency} from '../../slots.ts';
import type {StepContext} from '../../workload.ts';
import {computeCostSeconds, computePrefillSeconds, type ServerModel} from '../model/server-model.ts';
import type {DeveloperStartState} from '../work/workload-source.ts';
import type {DeveloperConversation} from './developer.ts';
import {sendUnmeasured} from './unmeasured.ts';

/** A developer and the point in the workload where it starts. */
export type SessionAssignment = {developer: DeveloperConversation; start: DeveloperStartState};

/** `hasOverflowed` means that the cache could hold no more than `tokens`. */
export type ResidentTokens = {tokens: number; hasOverflowed: boolean};

type WarmedConversation = {developer: DeveloperConversation; prompt: PromptSegment};

/** A conversation counts as cached if this fraction of its unique tokens is cached. */
const minCachedRatio = 0.5;

/** The cache is probed after this many developers, and again each time their number doubles. */
const firstProbeCount = 4;

/** Assigns the longest conversation to the longest starting context, which minimizes prefill. */
export function assignSessions(
	developers: DeveloperConversation[],
	starts: DeveloperStartState[],
): SessionAssignment[] {
	const longestFirst = developers.toSorted((a, b) => b.tokens - a.tokens);
	return starts
		.toSorted((a, b) => b.context - a.context)
		.map((start, index) => ({start, developer: longestFirst[index] as DeveloperConversation}));
}

export function estimateWarmUpSeconds(model: ServerModel, assignments: SessionAssignment[]): number {
	const durations = assignments.map(({developer, start}) => {
		const cachedTokens = Math.min(start.context, Math.max(developer.tokens, model.sharedTokens));
		return (
			computePrefillSeconds(model, cachedTokens, start.context) + computeCostSeconds(model.request, 1, start.context)
		);
	});
	return model.hasPrefixCache
		? ((computeSum(durations) ?? 0) * (model.lacksSessionAffinity ? model.replicas : 1)) / getWarmUpConcurrency(model)
		: 0;
}

const getWarmUpConcurrency = ({lacksSessionAffinity, replicas}: ServerModel) => (lacksSessionAffinity ? 1 : replicas);

const getUniqueTokens = ({developer, prompt}: WarmedConversation) => prompt.tokens - developer.agent.root.tokens;

/** Measures how many of a conversation's unique tokens are still cached. */
async function measureCachedTokens(
	context: StepContext,
	model: ServerModel,
	conversation: WarmedConversation,
): Promise<number> {
	const {developer, prompt} = conversation;
	const probePrompt = developer.agent.promptBuilder.appendNonce(prompt, 'user');
	const {sample} = await measureCacheHit(context, () =>
		sendUnmeasured(context, developer, probePrompt, 'measuring the KV cache'),
	);
	const sharedTokens = developer.agent.root.tokens;
	if (sample.rate !== null)
		return Math.max(0, Math.min(sample.rate * probePrompt.tokens - sharedTokens, getUniqueTokens(conversation)));
	const coldPrefill_s = computePrefillSeconds(model, sharedTokens, prompt.tokens);
	return sample.ttft_s - computeCostSeconds(model.request, 1, probePrompt.tokens) < coldPrefill_s * minCachedRatio
		? getUniqueTokens(conversation)
		: 0;
}

/**
 * A full cache evicts the oldest conversation first. If that one is evicted, the others are probed from the newest
 * until two consecutive ones miss. One miss is weak evidence, since llama.cpp may give a conversation's slot to a
 * similar prompt.
 */
async function measureResidentTokens(
	context: StepContext,
	model: ServerModel,
	conversations: WarmedConversation[],
): Promise<ResidentTokens> {
	const oldest = conversations.shift() as WarmedConversation;
	const newestFirst = conversations.toReversed();
	conversations.push(oldest);
	const isCached = (conversation: WarmedConversation, cachedTokens: number) =>
		cachedTokens >= getUniqueTokens(conversation) * minCachedRatio;
	const oldestCachedTokens = await measureCachedTokens(context, model, oldest);
	if (isCached(oldest, oldestCachedTokens))
		return {
			tokens: model.sharedTokens + oldestCachedTokens + (computeSum(newestFirst.map(getUniqueTokens)) ?? 0),
			hasOverflowed: false,
		};

	// The oldest conversation is cached again, because the probe recomputed it.
	let cumulativeTokens = model.sharedTokens + getUniqueTokens(oldest);
	let tokensAtFirstMiss: number | null = null;
	for (const conversation of newestFirst) {
		const cachedTokens = await measureCachedTokens(context, model, conversation);
		if (isCached(conversation, cachedTokens)) tokensAtFirstMiss = null;
		else if (tokensAtFirstMiss === null) tokensAtFirstMiss = cumulativeTokens + cachedTokens;
		else break;
		cumulativeTokens += getUniqueTokens(conversation);
	}
	return {tokens: tokensAtFirstMiss ?? cumulativeTokens, hasOverflowed: tokensAtFirstMiss !== null};
}

/**
 * Sends each developer's starting context. `onMeasurement` receives the resident token count and returns false to stop
 * the warm-up. Resolves to whether the warm-up completed.
 */
export async function warmUpCache(
	context: StepContext,
	model: ServerModel,
	assignments: SessionAssignment[],
	onMeasurement: ((residentTokens: ResidentTokens) => boolean) | null,
): Promise<boolean> {
	const random = createRandom(context.seed);
	const shuffled = assignments
		.map(assignment => ({assignment, key: random.generateFloat()}))
		.sort((a, b) => a.key - b.key);
	const conversations: WarmedConversation[] = [];
	const jobs = shuffled.map(({assignment: {developer, start}}, index) => async () => {
		const prompt = developer.resize(start.context);
		const phase = `filling the cache (${formatCount(index + 1)} of ${formatCount(assignments.length)})`;
		const copies = model.hasPrefixCache ? (model.lacksSessionAffinity ? model.replicas : 1) : 0;
		for (let copy = 0; copy < copies; copy++) await sendUnmeasured(context, developer, prompt, phase);
		conversations.push({developer, prompt});
	});
	for (let shouldMeasure = onMeasurement !== null; jobs.length > 0;) {
		const batch = jobs.splice(0, shouldMeasure ? Math.max(firstProbeCount, conversations.length) : jobs.length);
		await runWithConcurrency(getWarmUpConcurrency(model), batch);
		if (!shouldMeasure || conversations.length < 2) continue;
		const residentTokens = await measureResidentTokens(context, model, conversations);
		if (!onMeasurement?.(residentTokens)) return false;
		shouldMeasure = !residentTokens.hasOverflowed;
	}
	return true;
}

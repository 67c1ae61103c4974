import {BodyWriter} from '../../../api/protocols/body-writer.ts';
import {computeMin} from '../../../base/statistics.ts';
import type {PromptBuilder, PromptSegment} from '../../../prompts/prompt-builder.ts';
import {waitForRetryAfter} from '../../retry-after.ts';
import type {StepContext} from '../../workload.ts';
import {type CacheHitSample, type CacheTestConversation, evaluateCacheTest, maxConversations} from './evaluate.ts';
import {buildFollowUp, getFollowUpTokens, measureCacheHit} from './sampling.ts';
import type {CacheTestRow} from './schema.ts';

/** Long enough for prefill to be measurable in TTFT, and short enough to be cheap without cache hits. */
const defaultPromptTokens = 4096;

/** Some caches resume only at checkpoints, which can be this many tokens apart. */
const maxCheckpointInterval = 34_000;

/**
 * Caps the long prompt at this multiple of the workload's context, to keep the test proportional to the requested load.
 */
const maxContextMultiple = 8;

/** The first conversation has enough follow-ups to return to the same one of eight replicas. */
const followUpCounts = {
	standard: [8, ...Array<number>(maxConversations - 1).fill(3)],
	long: [1, 2, 2],
};

const maxAttempts = 3;

/**
 * Tests whether a conversation's previous prompt is cached, using one-token requests that are excluded from all other
 * metrics.
 */
class CacheTester {
	readonly #writer = new BodyWriter();

	constructor(
		readonly context: StepContext,
		readonly promptBuilder: PromptBuilder,
		readonly thinking: boolean,
	) {}

	/** Returns null if the server fails, rejects or truncates prompts of `tokens` tokens. */
	async testAtSize(tokens: number, followUpsPerConversation: number[]): Promise<CacheTestRow | null> {
		const conversations: CacheTestConversation[] = [];
		let latestResult: CacheTestRow | null = null;
		for (const followUpCount of followUpsPerConversation) {
			const conversation = await this.#runConversation(tokens, followUpCount);
			if (!conversation) return null;
			conversations.push(conversation);
			const {test, isFinal} = evaluateCacheTest(conversations, tokens, this.context.session.server.base_ttft_s);
			latestResult = test;
			// The long prompt only looks for evidence of a cache, so one conversation without any is sufficient.
			if (isFinal || (followUpsPerConversation === followUpCounts.long && test.outcome === 'off')) break;
		}
		return latestResult;
	}

	async #runConversation(tokens: number, followUpCount: number): Promise<CacheTestConversation | null> {
		const {promptBuilder} = this;
		let prompt = promptBuilder.fillToSize(
			promptBuilder.appendNonce(null),
			tokens - followUpCount * getFollowUpTokens(promptBuilder),
		);
		const samples: CacheHitSample[] = [];
		while (samples.length <= followUpCount) {
			const measurement = await this.#sendPrompt(prompt);
			if (!measurement) return null;
			samples.push(measurement.sample);
			prompt = buildFollowUp(promptBuilder, prompt, measurement.reply);
		}
		const [cold, ...followUpSamples] = samples as [CacheHitSample, ...CacheHitSample[]];
		return {cold, followUps: followUpSamples};
	}

	async #sendPrompt(prompt: PromptSegment) {
		const {context, thinking} = this;
		const {session, signal} = context;
		const generationOptions = {maxTokens: 1, forced: true, thinking, allowEmpty: true, keepText: true, signal};
		const promptInput = {passage: prompt, writer: this.#writer};
		for (let attempt = 0; attempt < maxAttempts && !signal.aborted; attempt++) {
			const measurement = await measureCacheHit(context, () =>
				context.warmUp(session.sendRequest(promptInput, generationOptions), 'testing the cache'),
			);
			const {outcome, status, usage} = measurement.reply;
			if (outcome === 'ok') return (usage.prompt ?? prompt.tokens) < prompt.tokens * 0.6 ? null : measurement;
			// Retry only on 429 and 503: a request that reached the engine may have filled the cache, so its retry would be
			// mistaken for a cold request.
			if (status !== 429 && status !== 503) return null;
			await waitForRetryAfter(measurement.reply, context);
		}
		return null;
	}
}

/**
 * Tests the cache with one conversation at a time, and retries with a longer prompt before concluding that the cache is
 * off.
 */
export async function testCache(
	context: StepContext,
	promptBuilder: PromptBuilder,
	{contextTokens, thinking}: {contextTokens: number; thinking: boolean},
): Promise<CacheTestRow | null> {
	const {server} = context.session;
	const tokenBudget = Math.floor((computeMin([server.window, server.pool_tokens]) ?? Number.POSITIVE_INFINITY) * 0.95);
	const tester = new CacheTester(context, promptBuilder, thinking);
	const tokens = Math.min(Math.max(contextTokens, 512), defaultPromptTokens, tokenBudget);
	await context.monitor.waitForCounters(context.signal);
	const defaultResult = await tester.testAtSize(tokens, followUpCounts.standard);
	if (!defaultResult || server.prefix_caching === false) return defaultResult;

	if (defaultResult.outcome === 'unknown' && contextTokens >= tokens * 2) {
		return (await tester.testAtSize(Math.min(contextTokens, tokenBudget), followUpCounts.long)) ?? defaultResult;
	}
	if (defaultResult.outcome !== 'off') return defaultResult;
	const maxPromptTokens = Math.min(
		Math.max(contextTokens, Math.min(maxCheckpointInterval, contextTokens * maxContextMultiple)),
		tokenBudget,
	);
	// Halve the size on failure, because an unreported context length shows only as a rejection.
	for (let longTokens = maxPromptTokens; longTokens >= tokens * 1.5; longTokens = Math.floor(longTokens / 2)) {
		const longResult = await tester.testAtSize(longTokens, followUpCounts.long);
		if (!longResult) continue;
		const hasHits = longResult.outcome !== 'off' && longResult.outcome !== 'unknown';
		if (hasHits) return {...longResult, outcome: longResult.outcome === 'works' ? 'coarse' : longResult.outcome};
		return {...defaultResult, longest_tokens: longTokens};
	}
	return defaultResult;
}

import type {Completion} from '../../../api/protocols/completion.ts';
import type {PromptBuilder, PromptSegment} from '../../../prompts/prompt-builder.ts';
import {computeCacheLookups, matchesPromptTokens} from '../../../server/analysis/counters.ts';
import type {StepContext} from '../../workload.ts';
import type {CacheHitSample} from './evaluate.ts';

const followUpText = 'Go on.';
const followUpTextTokens = 3;

/** Tokens that `buildFollowUp` adds to a prompt whose response had one token. */
export const getFollowUpTokens = ({corpus}: PromptBuilder): number => corpus.pairTokens + 1 + followUpTextTokens;

/** Appends the model's own response to `prompt`, as an agent would. Some caches can resume only from that position. */
export const appendReply = (
	promptBuilder: PromptBuilder,
	prompt: PromptSegment,
	{content}: Completion,
): PromptSegment => promptBuilder.appendText(prompt, 'assistant', content.trim() === '' ? 'OK' : content, 1);

/**
 * Builds the conversation's next request. No request is sent twice, because a gateway may replay its cached response.
 */
export const buildFollowUp = (promptBuilder: PromptBuilder, prompt: PromptSegment, reply: Completion): PromptSegment =>
	promptBuilder.appendText(appendReply(promptBuilder, prompt, reply), 'user', followUpText, followUpTextTokens);

/**
 * Sends one exclusive request and measures its hit rate from usage, else from server metrics, else leaves it to timing.
 */
export async function measureCacheHit(
	{session, monitor, signal}: StepContext,
	sendRequest: () => Promise<Completion>,
): Promise<{reply: Completion; sample: CacheHitSample}> {
	const sampleBefore = monitor.latest;
	const reply = await sendRequest();
	const ttft_s = (reply.first_s ?? reply.last_s) - reply.sent_s;
	const {prompt} = reply.usage;
	const omitsMisses = (reply.api ?? 'chat') === 'chat' && session.server.cached_reporting === 'hits_only';
	const cachedTokens = reply.usage.cached ?? (omitsMisses ? 0 : null);
	if (prompt && cachedTokens !== null) return {reply, sample: {rate: cachedTokens / prompt, source: 'usage', ttft_s}};

	if (monitor.usesCountersForHitRate) await monitor.waitForCounters(signal);
	const cacheLookups = sampleBefore && monitor.latest && computeCacheLookups(sampleBefore, monitor.latest);
	if (!prompt || !cacheLookups || !matchesPromptTokens(cacheLookups, prompt))
		return {reply, sample: {rate: null, source: 'timing', ttft_s}};
	return {reply, sample: {rate: cacheLookups.cachedTokens / cacheLookups.tokens, source: 'metrics', ttft_s}};
}

import type {ServerSample} from '../../schema/telemetry.ts';

type CounterName = Extract<keyof ServerSample, `${string}_total`>;

/** Returns the counter's increase, or null if either sample lacks the counter or it decreased. */
export function computeCounterDelta(before: ServerSample, after: ServerSample, counter: CounterName): number | null {
	const from = before[counter] ?? null;
	const to = after[counter] ?? null;
	return from === null || to === null || to < from ? null : to - from;
}

export const listCounterNames = (sample: ServerSample): CounterName[] =>
	Object.keys(sample).filter((key): key is CounterName => key.endsWith('_total'));

/** Whether two samples come from different server processes: a counter decreased or the process start time changed. */
export function hasCounterReset(before: ServerSample, after: ServerSample): boolean {
	const hasDifferentStartTime =
		before.process_start && after.process_start && before.process_start !== after.process_start;
	if (hasDifferentStartTime) return true;
	return listCounterNames(before).some(
		counter => (after[counter] ?? Number.POSITIVE_INFINITY) < (before[counter] ?? 0),
	);
}

/** Prompt tokens of the requests that the server accepted between two samples. */
export const computePromptTokenDelta = (before: ServerSample, after: ServerSample): number | null =>
	computeCounterDelta(
		before,
		after,
		after.prompt_tokens_total === null ? 'queried_tokens_total' : 'prompt_tokens_total',
	);

/**
 * `excessTokens` is the queried tokens minus the accepted prompt tokens. A lookup precedes the counting of its prompt,
 * so one prompt per in-flight request is normal. A larger excess means that a server with a full KV cache repeated the
 * lookup of its waiting requests at every step, which makes the hit rate meaningless.
 */
export type CacheLookupDelta = {cachedTokens: number; tokens: number; excessTokens: number};

/** Cached and queried tokens between two samples. A server with prefix caching disabled performs no lookups. */
export function computeCacheLookups(before: ServerSample, after: ServerSample): CacheLookupDelta | null {
	const cachedTokens = computeCounterDelta(before, after, 'hit_tokens_total');
	// A prompt is counted after its prefill, which can be many samples after its lookup.
	const hasLookupCounter = Boolean(after.queried_tokens_total) && before.queried_tokens_total !== null;
	const tokens = hasLookupCounter
		? computeCounterDelta(before, after, 'queried_tokens_total')
		: computePromptTokenDelta(before, after);
	return cachedTokens !== null && tokens && cachedTokens <= tokens
		? {cachedTokens, tokens, excessTokens: tokens - (computePromptTokenDelta(before, after) ?? tokens)}
		: null;
}

/** Whether the queried token count matches `promptTokens` within 1%. */
export const matchesPromptTokens = ({tokens}: CacheLookupDelta, promptTokens: number): boolean =>
	Math.abs(tokens - promptTokens) <= promptTokens * 0.01 + 1;

/** Queried tokens may exceed prompt tokens by this factor before lookups count as repeated. */
const maxLookupsPerToken = 1.25;

/** Detects repeated lookups when the in-flight requests are unknown. See `CacheLookupDelta`. */
export const hasRepeatedLookups = (queriedTokens: number | null, promptTokens: number | null): boolean =>
	promptTokens !== null && (queriedTokens ?? 0) > promptTokens * maxLookupsPerToken;

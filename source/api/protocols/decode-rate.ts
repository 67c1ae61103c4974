import type {OutputAccumulator} from './output-accumulator.ts';

/** Events with a smaller mean gap, after a long TTFT, were replayed from a buffer instead of streamed. */
const replayedEventGap_s = 0.0002;

/** Whether the server or a proxy buffered the stream. */
export function isBuffered(
	{first, last_s, events, arrivals, counts, characters, toolCalls}: OutputAccumulator,
	sent_s: number,
) {
	if (!first) return false;
	// Tool calls are excluded: tool parsers hold a call back until it is complete.
	const arrivedInOneRead =
		arrivals === 1 && toolCalls.size === 0 && characters >= 16 && (counts.output ?? characters / 4) >= 8;
	const arrivedInBatches = first.events >= 4 && events / arrivals >= 3;
	const duration_s = last_s - first.at_s;
	const wasReplayed = events >= 6 && duration_s < events * replayedEventGap_s && duration_s * 10 < first.at_s - sent_s;
	return arrivedInOneRead || arrivedInBatches || wasReplayed;
}

/** A few tokens may be markup that produces no event. From this output length on, the resulting error is negligible. */
const minTokensWithMarkup = 48;

/**
 * Estimates the tokens in the first arrival when events carry no usage. Returns null if the estimate is too uncertain.
 */
function estimateFirstArrivalTokens(output: OutputAccumulator, tokens: number): number | null {
	const {first, events, characters, reasoningCharacters, toolCalls} = output;
	if (!first) return null;
	// An end-of-text token, or a character split over two tokens, produces no event.
	const tokensWithoutEvent = tokens - events;
	if (tokensWithoutEvent <= 2)
		return tokensWithoutEvent >= 0 ? first.events : Math.round((first.events * tokens) / events);
	// A parser has consumed markup tokens whose generation time is unknown.
	if (toolCalls.size > 0 || characters < tokens) return null;
	if (reasoningCharacters > 0 && tokens < minTokensWithMarkup) return null;
	const firstArrivalRatio = first.characters / characters;
	if (firstArrivalRatio > 1 / 3) return null;
	return Math.min(Math.max(Math.round(firstArrivalRatio * tokens), first.events), first.events + tokensWithoutEvent);
}

/** A text delta with more characters is assumed to span several tokens. */
const maxTokenCharacters = 16;

/**
 * Decode rate of a response that starts with one text token and continues with a tool call. All other tokens, including
 * the call's hidden markup, were generated between the first output and the finish reason.
 */
function computeRateUntilFinish({first, finished_s, toolCalls}: OutputAccumulator, tokens: number): number | null {
	const startsWithText = first !== null && !first.hasCall && first.events === 1 && toolCalls.size > 0;
	if (!startsWithText || tokens < minTokensWithMarkup || finished_s <= first.at_s) return null;
	return first.characters > maxTokenCharacters ? null : (tokens - 1) / (finished_s - first.at_s);
}

/**
 * Decode rate in tokens/s: the tokens after the first output, divided by the time from the first to the last output.
 */
export function computeDecodeRate(output: OutputAccumulator): number | null {
	const {first, last_s, lastTokensSoFar, counts} = output;
	if (!first || output.arrivals < 2) return null;
	const duration_s = last_s - first.at_s;
	if (first.tokensSoFar !== null && lastTokensSoFar !== null && lastTokensSoFar > first.tokensSoFar) {
		return (lastTokensSoFar - first.tokensSoFar) / duration_s;
	}
	if (counts.output === null) return null;
	// Reasoning tokens that are counted but not streamed preceded the first output.
	const tokens = counts.output - (output.reasoningCharacters === 0 ? (counts.reasoning ?? 0) : 0);
	const firstArrivalTokens = estimateFirstArrivalTokens(output, tokens);
	if (firstArrivalTokens === null) return computeRateUntilFinish(output, tokens);
	return tokens > firstArrivalTokens ? (tokens - firstArrivalTokens) / duration_s : null;
}

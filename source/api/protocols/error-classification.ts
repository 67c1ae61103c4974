import type {RequestErrorCode} from '../../schema/request.ts';
import {findAdmissionLimit} from './admission-limits.ts';
import type {Completion} from './completion.ts';

/** Prefers the unredacted `errorDetails`, since redaction may have removed keywords from `error`. */
export const getErrorText = ({errorDetails, error}: Completion): string => errorDetails ?? error ?? '';

/**
 * A gateway may report a rate limit with HTTP 413 or inside a stream, in a message that resembles a context overflow.
 */
const rateLimitPattern = /rate.?limit|too many requests|(tokens|requests) per (min|hour|day)|\bcode 429\b/i;

/** llama.cpp's error when concurrent requests have filled their shared KV cache. */
const kvCacheFullPattern = /context size has been exceeded/i;

/** Unambiguous context overflow messages. Go's "context deadline exceeded" must not match. */
const definiteOverflowPatterns = [
	/(exceed|maximum|longer than|greater than|larger than|overflow|beyond).{0,60}context.?(length|size|window|limit)/i,
	/context.?(length|size|window|limit).{0,60}(exceed|overflow|too small|(is|of) only|not enough|reached)/i,
	/context.?overflow|exceeds? (the )?(model'?s? )?(available |max(imum)? )?context\b|overflows the context/i,
	/\b(prompt|input|conversation|context|sequence|messages?)s?[ _](length |size )?((is|are|was) )?too[ _](long|large|big)/i,
	/too many (input|prompt) tokens|reduce the length of the (input|messages|prompt)/i,
	/\b(prompt|inputs?|total)\b.{0,30}\b(tokens?|length)\b.{0,60}(exceeds?|longer than|greater than|must be (<|less than))/i,
	/\binputs?\b.{0,20}must have less than \d+ tokens|range of input length should be/i,
	/maximum (model|prompt|input|sequence) length (is|of) \d/i,
	/(exceeds?|longer than|greater than).{0,40}(maximum (allowed|model) length|max_(model_len|num_tokens|seq_len|input_len))/i,
	/exceed(s|ed) (the )?model('s)? token limit/i,
];

/**
 * Messages that indicate a context overflow only in a rejection. A crash message may name the same settings in its
 * advice.
 */
const probableOverflowPatterns = [
	/context.?(length|size|window|limit)|\bn_ctx\b/i,
	/max(imum)?[ _](model|prompt|input|seq(uence)?|num|total|allowed)[ _](len|length|tokens)\b/i,
	/(?<!took |takes |taking |waited )too[ _]long/i,
	/too many tokens|tokens?[ _]limit|\btokens\b.{0,40}exceed|exceed.{0,40}\btokens\b/i,
];

/** A limit on output tokens only, which a shorter prompt would not satisfy either. */
const outputLimitPattern = /(at most|maximum( number)?( of)?( allowed)?|limit of) (\d+ )?(completion|output) tokens/i;

const rejectionStatuses = [400, 422];
/** An engine's rejection can arrive inside a stream (200) or be wrapped by a gateway (5xx). */
const wrappingStatuses = [200, 500, 502, 503];

function isContextOverflowMessage(status: number, errorText: string): boolean {
	if (status === 413) return true;
	const isRejection =
		rejectionStatuses.includes(status) || (status === 200 && /\bcode (400|413|422)\b/.test(errorText));
	if (!isRejection && !wrappingStatuses.includes(status)) return false;
	if (definiteOverflowPatterns.some(pattern => pattern.test(errorText))) return true;
	return (
		isRejection &&
		probableOverflowPatterns.some(pattern => pattern.test(errorText)) &&
		!outputLimitPattern.test(errorText)
	);
}

/** Returns the error code of a failed request; null if it succeeded or was cancelled. */
export function classifyFailure(completion: Completion): RequestErrorCode | null {
	const {outcome, transportErrorKind, status} = completion;
	if (outcome === 'ok' || outcome === 'aborted' || transportErrorKind === 'aborted') return null;
	const errorText = getErrorText(completion);
	if (status === 429 || rateLimitPattern.test(errorText) || findAdmissionLimit(errorText)) return 'rate_limited';
	if (kvCacheFullPattern.test(errorText)) return 'pool_full';
	if (status !== null && isContextOverflowMessage(status, errorText)) return 'over_window';
	if (transportErrorKind) return transportErrorKind;
	if (status === null || status < 400) return 'bad_reply';
	return status < 500 ? 'rejected' : 'server_error';
}

export const isOverContextLength = (completion: Completion): boolean => classifyFailure(completion) === 'over_window';

/** The first capture group is the limit. Most rejections also state the request's size, which must not match. */
const contextLimitPatterns = [
	/context (?:length|size|window|limit) (?:(?:is|of) (?:only )?|\()(\d[\d,]*)(?![\d,]*(?: tokens)?\)? (?:exceeds|is (?:longer|greater|larger|more)))/i,
	/max_(?:model_len|num_tokens|seq_len|input_len)\W{1,3}(\d+)/i,
	/maximum (?:allowed|model|prompt|input|sequence) length (?:is |of |\()(\d[\d,]*)/i,
	/maximum number of tokens allowed \((\d+)/i,
	/(?:must be <=?|must have less than|limit of|limit is|token limit:|the maximum of) (\d[\d,]*)/i,
	/tokens > (\d+) maximum/i,
	/input length should be \[1, (\d+)/i,
	/\bn_ctx\W{1,3}(\d+)/i,
];

/** A smaller number is not a context length, and a number followed by a unit is not a token count. */
const minContextLength = 64;
const nonTokenUnitPattern = /^(\.\d+)? ?(bytes|characters|[kmg]i?b?)\b/i;

function matchTokenLimit(pattern: RegExp, errorText: string): number | null {
	const match = pattern.exec(errorText);
	const digits = match?.[1];
	if (!digits) return null;
	const followingText = errorText.slice(match.index + match[0].lastIndexOf(digits) + digits.length);
	const limit = Number(digits.replaceAll(',', ''));
	return limit >= minContextLength && !nonTokenUnitPattern.test(followingText) ? limit : null;
}

/** Returns the context length stated in a context overflow error, or null. */
export function parseContextLengthFromError(completion: Completion): number | null {
	const errorText = getErrorText(completion);
	return contextLimitPatterns.map(pattern => matchTokenLimit(pattern, errorText)).find(limit => limit !== null) ?? null;
}

import type {RecordedRequest} from './recording.ts';
import type {ImportWarnings} from './warnings.ts';

/** A prompt shrinks by less than this fraction when an agent only strips the reasoning of its last turn. */
const maxReasoningShrinkRatio = 0.05;

type RewriteIndicators = {cachedTokens: number; isRewriteMarked: boolean};

/**
 * A prompt does not extend its parent if the transcript marks a rewrite, or if it is significantly shorter. The shared
 * prefix length is then taken from the provider's `cachedTokens`.
 */
export function limitRewrittenPrefix(
	request: RecordedRequest,
	{cachedTokens, isRewriteMarked}: RewriteIndicators,
	warnings: ImportWarnings,
): void {
	if (!request.parent) return;
	if (!isRewriteMarked && request.contextTokens >= request.parent.contextTokens * (1 - maxReasoningShrinkRatio)) return;
	request.prefixTokens = cachedTokens;
	warnings.add('rewritten');
}

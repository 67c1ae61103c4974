/** Chooses the prompt size of the `depth` and `cached` conditions. */
import type {ServerSession} from '../../server/session.ts';
import {clampToContextLength} from '../send-prompt.ts';
import type {Trial} from './schema.ts';
import type {IntegrityStep} from './settings.ts';

export type Depth = {promptTokens: number; limitedBy: Trial['limited_by']};

/** `max_prefill_s` never shortens the depth below this, because position-dependent faults need some distance. */
const minDepthTokens = 3000;
/** Assumed context at which attention halves the prefill rate of a short prompt. */
const prefillHalvingTokens = 16_384;

/** Solves `tokens * (1 + tokens / (2 * prefillHalvingTokens)) = prefill_tok_s * duration_s` for `tokens`. */
const predictPrefilledTokens = (prefill_tok_s: number, duration_s: number) =>
	prefillHalvingTokens * (Math.sqrt(1 + (2 * prefill_tok_s * duration_s) / prefillHalvingTokens) - 1);

/** `prefill_tok_s` is the rate for a short prompt, or null if it is unknown. */
export function chooseDepth(
	step: IntegrityStep,
	session: ServerSession,
	outputTokens: number,
	prefill_tok_s: number | null,
): Depth {
	const contextTokens = Math.min(step.depth_tokens, session.server.window ?? step.depth_tokens);
	const fittingTokens = clampToContextLength(session, contextTokens - outputTokens, outputTokens);
	const affordableTokens = predictPrefilledTokens(prefill_tok_s ?? Number.POSITIVE_INFINITY, step.max_prefill_s);
	const timeLimitTokens = Math.max(minDepthTokens, Math.floor(affordableTokens / 1000) * 1000);
	if (timeLimitTokens < fittingTokens) return {promptTokens: timeLimitTokens, limitedBy: 'time'};
	return {promptTokens: fittingTokens, limitedBy: contextTokens < step.depth_tokens ? 'context_length' : null};
}

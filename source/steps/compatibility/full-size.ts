import type {AgentRequest} from '../../agents/session.ts';
import {isOverContextLength} from '../../api/protocols/error-classification.ts';
import {formatCount, formatDuration, formatTokens} from '../../base/format.ts';
import type {AgentCheckContext} from './check-context.ts';
import type {FirstPromptMeasurement} from './context-length.ts';
import {type AgentCheckOutcome, createFailedOutcome, createUndecidedOutcome} from './outcome.ts';
import {createTruncationOutcome} from './prompt-counts.ts';
import {buildAgentRequestBody} from './sender.ts';

/**
 * Some servers send no HTTP status until the prefill ends. If that would take longer than `maxPrefill_s`, the request
 * waits only `rejection_s` for a rejection.
 */
const waitLimits = {maxPrefill_s: 20, rejection_s: 2};

/** A count below this fraction of the estimated size indicates truncation. */
const minCountRatio = 0.7;

const measureBodyBytes = (request: AgentRequest) => Buffer.byteLength(JSON.stringify(buildAgentRequestBody(request)));

/**
 * Sends the full first request of a client whose other requests were shortened, and aborts it once it is accepted.
 * Returns null if it was accepted, or if `acceptedRequest` was at least as large.
 */
export async function checkFullSizeRequest(
	context: AgentCheckContext,
	request: AgentRequest,
	acceptedRequest: AgentRequest,
	{tokens, coldTtft_s, hasCredibleCount}: FirstPromptMeasurement,
): Promise<AgentCheckOutcome | null> {
	const bytes = measureBodyBytes(request);
	if (bytes <= measureBodyBytes(acceptedRequest)) return null;
	const isSlow = (coldTtft_s ?? 0) > waitLimits.maxPrefill_s;
	const {reply, isAccepted} = await context.sender.probeSize(request, isSlow ? waitLimits.rejection_s : null);
	if (isAccepted) {
		const countedTokens = (reply.outcome === 'ok' && hasCredibleCount && reply.usage.prompt) || tokens;
		return countedTokens < tokens * minCountRatio ? createTruncationOutcome(context, countedTokens) : null;
	}
	if (reply.outcome === 'aborted')
		return createUndecidedOutcome(
			`its full-size prompt was not awaited, as it would take ${formatDuration(coldTtft_s)}`,
			`Test it with --as ${context.agent.id}.`,
		);
	if (reply.status === 413)
		return createFailedOutcome(
			`the server rejects its first request of ${formatCount(bytes)} bytes (HTTP 413)`,
			'Raise the request body limit of the proxy or gateway (nginx: client_max_body_size).',
		);
	return isOverContextLength(reply)
		? createFailedOutcome(
				`its first prompt (about ${formatTokens(tokens)} tokens) does not fit the context length`,
				`${context.advice.growWindow}.`,
			)
		: createUndecidedOutcome(`its full-size request failed (${reply.error})`);
}

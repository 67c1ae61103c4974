import {formatCount, formatDuration, formatPlural} from '../../base/format.ts';
import {computeMax} from '../../base/statistics.ts';
import type {RequestRecord, SucceededRequest} from '../../schema/request.ts';
import type {FindingRule} from '../../schema/rule.ts';
import {countUncachedTokens, createLevelLookup, isSucceeded} from '../../schema/run-log.ts';

/** A shorter delay is normal for a healthy server on a busy machine. */
export const minAbnormalDelay_s = 1;

/** A TTFT is abnormal if it exceeds the value predicted from the prompt size by this factor. */
const slowTtftFactor = 4;

/** An inter-token gap is a stall if it exceeds the stream's other gaps by this factor. */
export const stallFactor = 20;

/** A single slow request can be a one-time kernel compilation. */
export const minSlowRequests = 2;

/** At least 1, because the last prompt token is always computed. */
export const countPrefilledTokens = (request: RequestRecord) => Math.max(1, countUncachedTokens(request));

/** Predicts the TTFT of `request` from `referenceRequest`. The per-token prefill cost grows with the context length. */
function predictTtft_s(request: RequestRecord, referenceRequest: RequestRecord): number {
	const tokenFactor = Math.max(1, countPrefilledTokens(request) / countPrefilledTokens(referenceRequest));
	const contextFactor = Math.max(1, (request.prompt_tokens ?? 0) / (referenceRequest.prompt_tokens || 1));
	return (referenceRequest.ttft_s ?? 0) * tokenFactor * contextFactor;
}

/** Each request is compared with the last normal request before it, so later requests cannot change the outcome. */
function findSlowTtftRequests(requests: RequestRecord[]): RequestRecord[] {
	const slowTtftRequests: RequestRecord[] = [];
	let referenceRequest: RequestRecord | undefined;
	for (const request of requests) {
		// A chat template may rewrite the prompt at a user message, so the prefill size is unknown without `cached_tokens`.
		if (request.user_turn && request.cached_tokens === null) continue;
		if (
			referenceRequest &&
			(request.ttft_s ?? 0) > minAbnormalDelay_s + slowTtftFactor * predictTtft_s(request, referenceRequest)
		)
			slowTtftRequests.push(request);
		else referenceRequest = request;
	}
	return slowTtftRequests;
}

function hasStalled({stall_s, ttft_s, e2e_s, output_tokens, buffered}: SucceededRequest): boolean {
	if (stall_s === null || stall_s < minAbnormalDelay_s || buffered || !output_tokens || output_tokens < 4) return false;
	const otherGaps_s = (e2e_s - (ttft_s ?? 0) - stall_s) / (output_tokens - 2);
	return stall_s > otherGaps_s * stallFactor;
}

/** Evaluates only levels with concurrency 1, because concurrent agents delay each other. */
const detectSlowTail: FindingRule = ({result}) => {
	const levels = result.levels.filter(
		({kind, role, concurrency}) => kind === 'loop' && role === 'load' && concurrency === 1,
	);
	if (!levels.some(level => (computeMax([level.ttft_max_s, level.stall_max_s]) ?? 0) >= minAbnormalDelay_s))
		return null;
	const requestsByLevel = levels.map(
		createLevelLookup(result.requests.filter(isSucceeded).filter(request => request.ttft_s !== null)),
	);
	const slowTtftRequests = requestsByLevel.flatMap(findSlowTtftRequests);
	const stalledRequests = requestsByLevel.flat().filter(hasStalled);
	const slowRequests = [...new Set([...slowTtftRequests, ...stalledRequests])];
	if (!slowRequests[0] || slowRequests.length < minSlowRequests) return null;
	const symptoms = [
		slowTtftRequests.length > 0 &&
			`${formatCount(slowTtftRequests.length)} waited far longer for the first token than the turns before, up to ${formatDuration(computeMax(slowTtftRequests.map(request => request.ttft_s)))}`,
		stalledRequests.length > 0 &&
			`${formatCount(stalledRequests.length)} stalled in mid-response, for up to ${formatDuration(computeMax(stalledRequests.map(request => request.stall_s)))}`,
	];
	return {
		code: 'slow_tail',
		severity: 'warning',
		at: {step: slowRequests[0].step, name: slowRequests[0].level},
		message: `Some requests hang. Of ${formatPlural(requestsByLevel.flat().length, 'turn')} that had the server to themselves, ${symptoms.filter(Boolean).join(', and ')}.`,
		advice: "Look for other clients, a slow replica or swapping, and at the server's log at those times.",
	};
};

export const tailRules = [detectSlowTail];

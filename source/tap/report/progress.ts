import {formatCount, formatDuration, formatPercent, formatTokenRate, formatTokens} from '../../base/format.ts';
import {joinWithDots, markIfEstimated} from '../../render/symbols.ts';
import type {BaseResult} from '../../schema/base-result.ts';
import type {Claim} from '../../schema/claims.ts';
import type {RequestRecord} from '../../schema/request.ts';
import type {Tap} from '../../schema/tap.ts';
import {getCauseLabel} from '../result/miss-cost.ts';
import {formatAgentName, formatMissCost} from './format.ts';

function formatRequestMetrics(request: RequestRecord): string {
	const {outcome, error, prompt_tokens, hit_rate, ttft_s, e2e_s, decode_tok_s} = request;
	if (outcome === 'aborted') return 'the client disconnected';
	if (outcome !== 'ok') return `failed: ${error ?? outcome}`;
	return joinWithDots([
		prompt_tokens !== null && markIfEstimated(`${formatTokens(prompt_tokens)} tokens`, request.estimated),
		hit_rate !== null && `hits ${formatPercent(hit_rate)}`,
		ttft_s === null ? `took ${formatDuration(e2e_s)}` : `TTFT ${formatDuration(ttft_s)}`,
		decode_tok_s !== null && `decode ${markIfEstimated(formatTokenRate(decode_tok_s), request.estimated)}`,
	]);
}

function formatRequestLines(request: RequestRecord, tap: Tap): string[] {
	const {conversation, turn, miss} = request;
	const agent = tap.conversations.findLast(candidate => candidate.conversation === conversation)?.agent ?? null;
	const line = `conversation ${conversation} (${formatAgentName(agent)}), turn ${formatCount(turn)}: ${formatRequestMetrics(request)}`;
	if (!miss) return [line];
	const missDetails = tap.latest_misses.findLast(
		candidate => candidate.conversation === conversation && candidate.turn === turn,
	);
	const locationSuffix = miss.where === null ? '' : ` at ${miss.where}`;
	return [
		line,
		`  miss: ${getCauseLabel(miss.cause)}${locationSuffix} cost ${formatMissCost(miss)}. ${missDetails?.description ?? ''}`.trimEnd(),
	];
}

/** Returns a line for each claim that is newly contradicted, has doubled its count, or has stopped failing. */
function createClaimChangeFormatter(): (claims: Claim[]) => string[] {
	const printedClaims = new Map<string, Claim>();
	return claims =>
		claims.flatMap(claim => {
			const {id, subject, status, observed, detail} = claim;
			const key = `${id} ${subject}`;
			const printed = printedClaims.get(key);
			const isContradicted = status === 'fail' || status === 'warning';
			// Each miss already has a line.
			if (id === 'cache' || !(isContradicted || printed?.status === 'fail')) return [];
			if (printed?.status === status && observed < Math.max(1, printed.observed) * 2) return [];
			printedClaims.set(key, claim);
			return `${{fail: 'error', warning: 'warning', unknown: 'ended', pass: 'ended'}[status]}: ${isContradicted ? detail : printed?.detail}`;
		});
}

/** Each call returns the lines of the requests that completed since the previous call, and of the changed claims. */
export function createTapProgressFormatter(): (result: BaseResult) => string[] {
	const formatClaimChanges = createClaimChangeFormatter();
	let printedCount = 0;
	return ({tap, requests, claims}) => {
		if (!tap) return [];
		const newRequests = tap.requests > printedCount ? requests.slice(printedCount - tap.requests) : [];
		printedCount = tap.requests;
		return [...newRequests.flatMap(request => formatRequestLines(request, tap)), ...formatClaimChanges(claims)];
	};
}

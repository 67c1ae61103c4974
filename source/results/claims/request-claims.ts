/** The claims about a run's requests. A result without a request audit has only the requests of its levels as evidence. */
import {formatCount, formatDuration, formatPlural} from '../../base/format.ts';
import {type Claim, createClaim, createUnknownClaim} from '../../schema/claims.ts';
import {sumLevelField} from '../../schema/rule.ts';
import {isSucceeded} from '../../schema/run-log.ts';
import {countRequests} from '../request-counts.ts';
import type {Result} from '../schema.ts';

const formatShare = (count: number, total: number, noun: string) =>
	`${formatCount(count)} of ${formatPlural(total, noun)}`;

export function buildRequestsClaim(result: Result): Claim {
	const {failedCount: observed, succeededCount} = countRequests(result);
	const total = observed + succeededCount;
	if (total === 0) return createUnknownClaim('requests', 'Nothing was measured.');
	if (observed === 0)
		return createClaim('requests', 'pass', `${formatPlural(total, 'request')} succeeded.`, {observed, total});
	const fix = result.findings.find(({code}) => ['requests_failed', 'rate_limited', 'pool_full'].includes(code))?.advice;
	const detail = `${formatShare(observed, total, 'request')} failed.`;
	return createClaim('requests', 'fail', detail, {observed, total, fix: fix ?? null});
}

const countReportedUsages = ({audit, requests}: Result): number =>
	Math.max(
		audit?.token_counts.checked ?? 0,
		requests.reduce((count, request) => count + Number(isSucceeded(request) && !request.estimated), 0),
	);

const noUsageDetail = 'No response reported its token counts.';

/** Returns the `prompts` and `usage` claims. Too low a count is attributed to truncation only if a level showed that. */
export function buildTokenCountClaims(result: Result): Claim[] {
	const total = countReportedUsages(result);
	if (total === 0) return [createUnknownClaim('prompts', noUsageDetail), createUnknownClaim('usage', noUsageDetail)];
	const {undercounted = 0, example = null, constant = 0, zero_output = 0} = result.audit?.token_counts ?? {};
	const truncatedCount = sumLevelField(result.levels, 'requests_truncated');
	const promptsText = formatPlural(total, 'prompt');
	let prompts = createClaim('prompts', 'pass', `The server counted ${promptsText} in full.`, {observed: 0, total});
	let usage = createClaim('usage', 'pass', `The token counts of ${promptsText} are credible.`, {observed: 0, total});
	if (constant > 0 || zero_output > 0) {
		const detail =
			constant > 0
				? `${formatShare(constant, total, 'prompt')} had the same token count as a far smaller prompt.`
				: `${formatShare(zero_output, total, 'response')} had output but reported no output tokens.`;
		const fix = 'Check the usage that the server, or an API adapter in front of it, reports.';
		usage = createClaim('usage', 'warning', detail, {observed: constant || zero_output, total, fix});
	}
	if (truncatedCount > 0) {
		const detail = `The server truncated ${formatShare(truncatedCount, total, 'prompt')}.`;
		const fix = result.findings.find(({code}) => code === 'prompt_truncated')?.advice ?? null;
		prompts = createClaim('prompts', 'fail', detail, {observed: truncatedCount, total, fix});
	} else if (example) {
		const detail = `The server counted too few tokens for ${formatShare(undercounted, total, 'prompt')}, such as ${formatCount(example.counted_tokens)} for at least ${formatCount(example.min_tokens)}.`;
		const fix = 'It drops part of the prompt or misreports usage. Check its chat template and any API adapter.';
		usage = createClaim('usage', 'warning', detail, {observed: undercounted, total, fix});
		prompts = createUnknownClaim('prompts', detail);
	}
	return [prompts, usage];
}

/** A shorter response changes the load significantly, even if it is the only one. */
const minOutputRatio = 0.5;

/** Applies only to a run that forces output lengths. */
export function buildOutputsClaims({requests}: Result): Claim[] {
	const forcedRequests = requests.filter(request => isSucceeded(request) && request.target_output_tokens !== null);
	const total = forcedRequests.length;
	if (total === 0) return [];
	const observed = forcedRequests.filter(
		({estimated, output_tokens, target_output_tokens}) =>
			!estimated && (output_tokens ?? 0) < (target_output_tokens ?? 0) * minOutputRatio,
	).length;
	const detail = `${formatShare(observed, total, 'response')} ended before half of the requested length.`;
	return [createClaim('outputs', observed > 0 ? 'warning' : 'pass', detail, {observed, total})];
}

/** Up to this fraction of requests can exceed their predicted duration through noise. */
const maxInconclusiveRatio = 0.005;

/** A single slow request can be a one-time kernel compilation, so it leaves the claim unknown. */
export function buildLatencyClaims({audit, levels}: Result): Claim[] {
	if (!audit) return [];
	const {checked: total, exclusive, concurrent, inconclusive = 0} = audit.latency;
	if (total === 0) return [createUnknownClaim('latency', 'No two requests were comparable in latency.')];
	// Preemption delays concurrent requests, and has a finding wherever a level did not provoke it.
	const hasPreemptions = levels.some(level => level.preemptions);
	const groups = hasPreemptions ? [exclusive] : [exclusive, concurrent];
	const observed = groups.reduce((sum, {count}) => sum + count, 0);
	const example = groups.find(({count}) => count > 0);
	const detail = `${formatShare(observed, total, 'request')} took far longer than comparable requests of this run`;
	if (!example && !hasPreemptions && inconclusive > total * maxInconclusiveRatio) {
		const inconclusiveDetail = `${formatPlural(inconclusive, 'request')} took longer than expected from the rest of this run, which load or noise can explain.`;
		return [createClaim('latency', 'unknown', inconclusiveDetail, {observed: 0, total})];
	}
	if (!example) return [createClaim('latency', 'pass', `${detail}.`, {observed, total})];
	const exampleText = `${formatDuration(example.max_s)} instead of at most ${formatDuration(example.predicted_s)}`;
	const fix = observed > 1 ? "Look for other clients, a slow replica or swapping, and at the server's log." : null;
	return [
		createClaim('latency', observed > 1 ? 'warning' : 'unknown', `${detail}: ${exampleText}.`, {observed, total, fix}),
	];
}

/** The claims about a server's traffic, as far as its counters support them. Events lower them afterwards. */
import {formatCount, formatPercent, formatPlural, formatTokenRate} from '../../base/format.ts';
import {computeRatio, computeSum} from '../../base/statistics.ts';
import {type Claim, type ClaimId, createClaim, createUnknownClaim} from '../../schema/claims.ts';
import {computeMinAgentHitRate} from '../result/interval-metrics.ts';
import {countEndedRequests, countErrors, describeErrors, errorAdvice} from '../result/request-errors.ts';
import type {ClaimScope} from './scope.ts';

/** Above these fractions, an observation with both a harmless and a harmful explanation withholds `pass`. */
const ambiguityLimits = {slowDecode: 0.02, fullPrefills: 0.01, cancelled: 0.1};

/** Hit rates from this value up pass, even where short prompts would permit less. */
const minPassingHitRate = 0.8;

/** Requests in flight at the boundaries of a period can explain any inconsistency among fewer requests. */
const minConsistencyRequests = 8;

/** Hit tokens can exceed prompt tokens by this factor, because a lookup precedes the counting of its prompt. */
const maxHitsPerPromptToken = 1.25;

const noOutcomesMessage = 'The metrics do not show how requests ended; turnscope tap does.';

const getNoTrafficMessage = ({isRecent}: ClaimScope) =>
	`No request finished${isRecent ? ' in the last 5 min' : ' during the watch'}.`;

/** An engine without a request counter counts as one observation. */
const countObservations = ({period}: ClaimScope) => period.requests || 1;

function buildRequestsClaim(scope: ClaimScope): Claim {
	const {outcomes} = scope.period;
	if (!outcomes) return createUnknownClaim('requests', noOutcomesMessage);
	const evidence = {observed: countErrors(outcomes), total: countEndedRequests(outcomes), fix: errorAdvice};
	if (evidence.observed > 0)
		return createClaim('requests', outcomes.failed ? 'fail' : 'warning', describeErrors(outcomes), evidence);
	if (outcomes.responses === null) return createUnknownClaim('requests', noOutcomesMessage);
	if (evidence.total === 0) return createUnknownClaim('requests', getNoTrafficMessage(scope));
	return createClaim('requests', 'pass', `None of ${formatPlural(evidence.total, 'request')} got an error.`, evidence);
}

function buildLatencyClaim(scope: ClaimScope): Claim {
	const {decode_tok_s, slow_decode_ratio: ratio = null} = scope.period;
	if (scope.watch.unavailable.decode) return createUnknownClaim('latency', scope.watch.unavailable.decode);
	if (ratio === null) return createUnknownClaim('latency', 'There is too little traffic to detect a slowdown.');
	const total = countObservations(scope);
	if (ratio > ambiguityLimits.slowDecode) {
		const detail = `Slow tokens added ${formatPercent(ratio / (1 - ratio))} to the decode time, but no slowdown lasted.`;
		return createClaim('latency', 'unknown', detail, {observed: 1, total});
	}
	return createClaim('latency', 'pass', `Decode was steady at ${formatTokenRate(decode_tok_s)} per stream.`, {
		observed: 0,
		total,
	});
}

function buildCacheClaim(scope: ClaimScope): Claim {
	const {prefix_cache_hit_rate: hitRate = null, requests, prompt_tokens, full_prefills} = scope.period;
	if (hitRate === null) return createUnknownClaim('cache', scope.watch.unavailable.hits ?? getNoTrafficMessage(scope));
	const evidence = {observed: full_prefills ?? 0, total: Math.max(full_prefills ?? 0, countObservations(scope))};
	const minHitRate = Math.max(minPassingHitRate, computeMinAgentHitRate(computeRatio(prompt_tokens, requests) ?? 0));
	const hitRateText = `Cache hits were ${formatPercent(hitRate)}`;
	const hasFullPrefills = evidence.observed > evidence.total * ambiguityLimits.fullPrefills;
	if (hitRate >= minHitRate && !hasFullPrefills) return createClaim('cache', 'pass', `${hitRateText}.`, evidence);
	const prefillText = hasFullPrefills ? `, with ${formatPlural(evidence.observed, 'full prefill')}` : '';
	const detail = `${hitRateText}${prefillText}; turnscope tap tells misses from new prompts.`;
	return createClaim('cache', 'unknown', detail, evidence);
}

function buildOutputsClaim(scope: ClaimScope): Claim {
	const {completed = null, cancelled, empty, repetitive, responses = null} = scope.period.outcomes ?? {};
	if (completed === null)
		return createUnknownClaim(
			'outputs',
			responses === null ? noOutcomesMessage : 'The metrics have no finish reasons.',
		);
	const total = computeSum([completed, cancelled, repetitive]) ?? 0;
	if (total === 0) return createUnknownClaim('outputs', getNoTrafficMessage(scope));
	const createOutputsClaim = (status: Claim['status'], observed: number, predicate: string) =>
		createClaim('outputs', status, `${formatCount(observed)} of ${formatPlural(total, 'response')} ${predicate}.`, {
			observed,
			total,
		});
	if (repetitive) return createOutputsClaim('warning', repetitive, 'ended because the text repeated');
	if (empty && empty >= minConsistencyRequests) return createOutputsClaim('warning', empty, 'ended at the first token');
	const isCommon = (cancelled ?? 0) > total * ambiguityLimits.cancelled;
	return createOutputsClaim(isCommon ? 'unknown' : 'pass', cancelled ?? 0, 'were cancelled or timed out');
}

function buildUsageClaim(scope: ClaimScope): Claim {
	const {requests, prompt_tokens = null, reported_hit_tokens, decode_tok_s} = scope.period;
	const total = countObservations(scope);
	const hasExcessHits = prompt_tokens !== null && (reported_hit_tokens ?? 0) > prompt_tokens * maxHitsPerPromptToken;
	// Repeated lookups of waiting requests inflate the hit counter.
	const isContradictory = prompt_tokens === 0 || (hasExcessHits && !scope.watch.unavailable.hits);
	if (isContradictory && (requests ?? 0) >= minConsistencyRequests) {
		const detail = `The metrics count ${formatCount(prompt_tokens)} prompt tokens and ${formatCount(reported_hit_tokens ?? 0)} cached tokens for ${formatPlural(total, 'request')}.`;
		return createClaim('usage', 'warning', detail, {observed: 1, total});
	}
	if (!prompt_tokens && !decode_tok_s) return createUnknownClaim('usage', getNoTrafficMessage(scope));
	return createClaim('usage', 'pass', 'The token counters are consistent.', {observed: 0, total});
}

const claimBuilders = {
	requests: buildRequestsClaim,
	latency: buildLatencyClaim,
	cache: buildCacheClaim,
	outputs: buildOutputsClaim,
	usage: buildUsageClaim,
} satisfies Partial<Record<ClaimId, (scope: ClaimScope) => Claim>>;

/** If the evidence is missing for one reason, all unknown claims share one sentence, which the verdict prints once. */
export function buildTrafficClaims(scope: ClaimScope): Claim[] {
	const {requests, prompt_tokens, decode_tok_s, prefix_cache_hit_rate} = scope.period;
	const hasTraffic = requests || prompt_tokens || decode_tok_s || prefix_cache_hit_rate;
	const versionReason = scope.period.outcomes
		? null
		: 'The version that saved this result did not record errors or slowdowns.';
	const sharedReason = scope.missingMetricsReason ?? (hasTraffic ? versionReason : getNoTrafficMessage(scope));
	return Object.values(claimBuilders)
		.map(buildClaim => buildClaim(scope))
		.map(claim => (sharedReason && claim.status === 'unknown' ? {...claim, detail: sharedReason} : claim));
}

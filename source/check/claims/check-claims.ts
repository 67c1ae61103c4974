/** Builds the claims of a check: those of its run, judged more strictly, and the criteria that the user set. */
import {formatDuration, formatPercent, formatPlural, formatTokens} from '../../base/format.ts';
import {computeMax, computeMin} from '../../base/statistics.ts';
import {stripTrailingPeriod} from '../../base/text.ts';
import {buildResultClaims} from '../../results/claims/all-claims.ts';
import type {Result} from '../../results/schema.ts';
import {type Claim, createClaim} from '../../schema/claims.ts';
import type {Requirements} from '../../schema/requirements.ts';
import {sumLevelField} from '../../schema/rule.ts';
import {findCacheProblemFinding} from '../../steps/loop/level-status.ts';
import type {BaselineEvidence} from '../baseline/claims.ts';
import {buildClientCoverageClaims} from './clients.ts';
import {buildRequirementClaims, buildSloClaims} from './thresholds.ts';

export type CheckCriteria = {requirements?: Requirements; baseline?: BaselineEvidence};

/** Turns the warnings that a run tolerates and a check does not into failures. */
function escalateWarning(claim: Claim, result: Result, {hit_rate}: Requirements): Claim {
	if (claim.status !== 'warning') return claim;
	const hasSkippedTurns = sumLevelField(result.levels, 'requests_over_window') > 0;
	if (claim.id === 'finished' || (claim.id === 'prompts' && hasSkippedTurns)) return {...claim, status: 'fail'};
	const cacheFinding = claim.id === 'cache' && claim.subject === null && findCacheProblemFinding(result);
	if (!cacheFinding || hit_rate === 0) return claim;
	const fix = `${cacheFinding.advice} --require hit_rate=0 accepts a server without a cache.`.trim();
	return {...claim, status: 'fail', fix};
}

function buildSkippedLevelClaims({levels, compatibility}: Result): Claim[] {
	// A level in which the server rejected every client has no requests, but it has a compatibility result.
	const skippedLevels = levels.filter(
		({status, requests_over_window, step}) =>
			status === 'skipped' && requests_over_window === 0 && !compatibility.some(client => client.step === step),
	);
	return skippedLevels.slice(0, 1).map(({name}) => {
		const evidence = {subject: name, observed: skippedLevels.length, total: levels.length};
		return createClaim('finished', 'fail', `"${name}" was skipped.`, evidence);
	});
}

/** States what the check verified, in place of the loop's latencies by agent count. */
function describeVerifiedWork({levels, loops}: Result, claims: Claim[]): string {
	const loadLevels = levels.filter(level => level.kind === 'loop' && level.role === 'load');
	const loopLevels = loops.flatMap(loop => loop.levels);
	const toolClaim = claims.find(({id, status}) => id === 'tool_calls' && status === 'pass');
	const maxContextTokens = computeMax(loopLevels.map(level => level.context_tokens_last));
	const maxTtft_s = computeMax(loadLevels.map(level => level.ttft_max_s ?? level.ttft_p95_s));
	const hitRate = computeMin(loopLevels.map(level => (level.mode === 'warm' ? level.prefix_cache_hit_rate : null)));
	const toolText = toolClaim ? `${stripTrailingPeriod(toolClaim.detail)}, and ` : '';
	const turnsText = `${formatPlural(sumLevelField(loadLevels, 'requests_ok'), 'turn')} of up to ${formatTokens(maxContextTokens)} tokens`;
	const hitRateText = hitRate === null ? '' : `, with ${formatPercent(hitRate)} cache hits`;
	return `${toolText}${turnsText} had a TTFT of at most ${formatDuration(maxTtft_s)}${hitRateText}.`;
}

export function buildCheckClaims(result: Result, {requirements = {}, baseline}: CheckCriteria = {}): Claim[] {
	// A check judges each key of the SLO separately.
	const runClaims = buildResultClaims(result).filter(({id}) => id !== 'slo');
	const ownClaims = [
		...runClaims.map(claim =>
			claim.id === 'performance' && claim.status === 'pass'
				? {...claim, detail: describeVerifiedWork(result, runClaims)}
				: escalateWarning(claim, result, requirements),
		),
		...buildSkippedLevelClaims(result),
		...buildClientCoverageClaims(result),
		...buildSloClaims(result),
		...buildRequirementClaims(result, requirements),
	];
	// The comparison with the baseline is the answer, unless the server is broken.
	const baselineClaims = baseline?.claims ?? [];
	const isBroken = ownClaims.some(({status}) => status === 'fail');
	return isBroken ? [...ownClaims, ...baselineClaims] : [...baselineClaims, ...ownClaims];
}

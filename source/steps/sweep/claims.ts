import {formatNumber, formatPlural, formatTokenRate} from '../../base/format.ts';
import type {Claim} from '../../schema/claims.ts';
import {findMaxBy} from '../../schema/rule.ts';
import {createPerformanceClaim} from '../performance-claim.ts';
import type {Sweep} from './schema.ts';

export function buildSweepClaims({cases, logprobs_cost, reuse_gain}: Sweep): Claim[] {
	const fastestCase = findMaxBy(cases, sweepCase => sweepCase.output_tok_s);
	if (!fastestCase) return [];
	const shape = `${formatPlural(fastestCase.n_prompts, 'prompt')} × ${formatPlural(fastestCase.n_samples, 'sample')}`;
	const clauses = [
		`sampling peaks at ${formatTokenRate(fastestCase.output_tok_s)} with ${shape}`,
		logprobs_cost !== null && `prompt logprobs take ${formatNumber(logprobs_cost)}× the time`,
		reuse_gain !== null && `unique prompts take ${formatNumber(reuse_gain)}× the time of a shared one`,
	];
	const failedCount = cases.filter(sweepCase => sweepCase.requests_failed > 0).length;
	return [createPerformanceClaim(clauses, cases.length, failedCount)];
}

import {type Claim, createClaim} from '../schema/claims.ts';
import {formatSentence} from '../schema/rule.ts';
import {type Clauses, joinClauses} from './page-helpers.ts';

/**
 * Creates the claim that states a step's metrics. `total` counts the step's cases or levels, and `incompleteCount` those
 * whose metrics are incomplete. The claim that explains an incomplete one carries the warning, so this one is `unknown`.
 */
export const createPerformanceClaim = (clauses: Clauses, total: number, incompleteCount: number): Claim =>
	createClaim('performance', incompleteCount > 0 ? 'unknown' : 'pass', formatSentence(joinClauses(clauses) ?? ''), {
		observed: incompleteCount,
		total,
	});

import {getFirstSentence} from '../base/text.ts';
import {type Claim, createClaim} from './claims.ts';
import type {Finding} from './finding.ts';
import {getFindingClaimId} from './finding-codes.ts';

/** Creates the claim that a warning or an error states by itself. */
export const createFindingClaim = ({code, severity, message, advice}: Finding, total = 1): Claim =>
	createClaim(getFindingClaimId(code), severity === 'error' ? 'fail' : 'warning', getFirstSentence(message), {
		observed: 1,
		total: Math.max(1, total),
		fix: advice,
	});

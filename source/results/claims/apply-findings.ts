import {type Claim, claimStatuses} from '../../schema/claims.ts';
import type {Finding} from '../../schema/finding.ts';
import {createFindingClaim} from '../../schema/finding-claim.ts';

/**
 * Ensures that each warning or error in `findings` has a claim with its id that is at least as bad. Otherwise the
 * finding replaces the claim with that id and no subject, or is appended. `claims[0]`, the answer, is never replaced.
 */
export function applyFindings(claims: readonly Claim[], findings: readonly Finding[]): Claim[] {
	const loweredClaims = [...claims];
	for (const finding of findings.filter(({severity}) => severity !== 'info')) {
		const {id, status} = createFindingClaim(finding);
		const isAtLeastAsBad = (claim: Claim) => claimStatuses.indexOf(claim.status) <= claimStatuses.indexOf(status);
		if (loweredClaims.some(claim => claim.id === id && isAtLeastAsBad(claim))) continue;
		const index = loweredClaims.findIndex((claim, position) => position > 0 && claim.id === id && !claim.subject);
		if (index < 0) loweredClaims.push({...createFindingClaim(finding), subject: finding.code});
		else loweredClaims[index] = createFindingClaim(finding, loweredClaims[index]?.total);
	}
	return loweredClaims;
}

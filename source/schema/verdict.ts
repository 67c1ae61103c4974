/** Derives a command's verdict from its claims. Headline, symbol, exit status, gate and exports all use this. */
import {type Claim, type ClaimId, type ClaimStatus, sortClaims} from './claims.ts';

export type VerdictPolicy = {
	/** The claims whose failure gives exit status 1. Defaults to all. */
	gatingIds?: readonly ClaimId[];
	/** The claims that also give exit status 1 when they are `unknown`. */
	requiredIds?: readonly ClaimId[];
};

export type Verdict = {
	/** The worst status of any claim. `pass` requires at least one claim. */
	status: ClaimStatus;
	headline: string;
	/** The other sentences that a reader needs, worst first and each once. */
	details: string[];
	/** The fix for the headline's claim. */
	fix: string | null;
	/** The claims that give exit status 1. */
	blockingClaims: Claim[];
};

/**
 * `claims[0]` answers the command's question. It is the headline unless a claim is blocking, failed or a warning; an
 * `unknown` claim that is not required only withholds the `pass` status and adds its sentence to the details.
 */
export function computeVerdict(claims: readonly Claim[], {gatingIds, requiredIds = []}: VerdictPolicy = {}): Verdict {
	const sortedClaims = sortClaims(claims);
	const blockingClaims = sortedClaims.filter(({id, status}) =>
		status === 'fail' ? (gatingIds?.includes(id) ?? true) : status === 'unknown' && requiredIds.includes(id),
	);
	const filterByStatus = (...statuses: ClaimStatus[]) => sortedClaims.filter(({status}) => statuses.includes(status));
	const reportedClaims = [
		...blockingClaims,
		...filterByStatus('fail', 'warning'),
		...claims.slice(0, 1),
		...filterByStatus('unknown'),
	];
	const [headline = 'Nothing was measured.', ...details] = new Set(reportedClaims.map(({detail}) => detail));
	return {
		status: blockingClaims.length > 0 ? 'fail' : (sortedClaims[0]?.status ?? 'unknown'),
		headline,
		details,
		fix: reportedClaims[0]?.fix ?? null,
		blockingClaims,
	};
}

/** Joins the sentences of a verdict, as the `verdict` field of a result has them. */
export const formatVerdictText = ({headline, details}: Verdict): string => [headline, ...details].join(' ');

import type {Claim, ClaimStatus} from '../schema/claims.ts';
import {computeVerdict, type Verdict} from '../schema/verdict.ts';
import type {SectionSummary, StatusColor} from './view-model.ts';

export const claimStatusColors: Record<ClaimStatus, StatusColor | null> = {
	pass: 'good',
	warning: 'warning',
	fail: 'bad',
	unknown: null,
};

export const buildVerdictSummary = ({status, headline, details, fix}: Verdict): SectionSummary => ({
	statusColor: claimStatusColors[status],
	headline,
	details,
	...(fix && {advice: fix}),
});

/** Builds the summary of a page from the claims of its step. */
export const summarizeClaims = (claims: Claim[]): SectionSummary | undefined =>
	claims.length === 0 ? undefined : buildVerdictSummary(computeVerdict(claims));

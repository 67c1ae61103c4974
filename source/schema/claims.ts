/** Claims are the statements about a server from which every command derives its verdict. */

/** What each claim states when it passes. */
const claimStatements = {
	finished: 'The run completed its plan',
	requests: 'Every request succeeded',
	prompts: 'Prompts were processed in full',
	outputs: 'Responses had the requested length',
	text: 'Response text is not degenerate',
	usage: 'Token counts are credible',
	latency: 'No request stalled or slowed down',
	cache: 'The prefix cache works',
	server: 'The server stayed up and unchanged',
	measurement: 'The measurement is complete and undisturbed',
	tool_calls: 'Tool calls are parsed correctly',
	client: 'The client works',
	integrity: 'Tasks with a known answer are answered correctly',
	recall: 'Planted values are recalled from a long context',
	kv_transfer: 'The KV cache is transferred',
	performance: 'The performance was measured',
	capacity: 'The capacity was determined',
	slo: 'The SLO is met',
	requirement: 'The requirement is met',
	baseline: 'Nothing is worse than the baseline',
	outcome: 'Nothing fails that passed before',
	speed: 'Speed has not regressed',
	distribution: 'The output distribution has not changed',
};
export type ClaimId = keyof typeof claimStatements;

/** From worst to best. */
export const claimStatuses = ['fail', 'warning', 'unknown', 'pass'] as const;
export type ClaimStatus = (typeof claimStatuses)[number];

export type Claim = {
	id: ClaimId;
	/** Distinguishes claims with the same `id`: a client, a condition, a level or a requirement key. */
	subject: string | null;
	status: ClaimStatus;
	/** The number of observations that contradict the claim. */
	observed: number;
	/** The number of observations that could have contradicted the claim. */
	total: number;
	/** One complete sentence that can serve as a headline. */
	detail: string;
	fix: string | null;
};

type ClaimEvidence = Pick<Claim, 'observed' | 'total'> & Partial<Pick<Claim, 'subject' | 'fix'>>;

/** Creates a claim. A `pass` without any observation becomes `unknown`, so that only evidence passes a claim. */
export function createClaim(id: ClaimId, status: ClaimStatus, detail: string, evidence: ClaimEvidence): Claim {
	const {observed, total, subject = null, fix = null} = evidence;
	const supportedStatus = status === 'pass' && total === 0 ? 'unknown' : status;
	return {id, subject, status: supportedStatus, observed, total, detail, fix: status === 'pass' ? null : fix || null};
}

export const createUnknownClaim = (id: ClaimId, detail: string, subject: string | null = null): Claim =>
	createClaim(id, 'unknown', detail, {observed: 0, total: 0, subject});

/** Sorts from worst to best, and keeps the order of claims with the same status. */
export const sortClaims = (claims: readonly Claim[]): Claim[] =>
	claims.toSorted((a, b) => claimStatuses.indexOf(a.status) - claimStatuses.indexOf(b.status));

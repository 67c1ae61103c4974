import type {ClaimId} from '../schema/claims.ts';
import type {GateLine} from '../schema/gate.ts';

/**
 * One observation in the report of a check. It fails the check only through the blocking claim that `claim` selects,
 * which also supplies its `reason`.
 */
export type GateObservation = Omit<GateLine, 'reason'> & {claim: {id: ClaimId; subject: string | null} | null};

export const createObservation = (
	status: GateLine['status'],
	name: string,
	text: string,
	claimId?: ClaimId,
	subject: string | null = null,
): GateObservation => ({name, status, text, claim: claimId ? {id: claimId, subject} : null});

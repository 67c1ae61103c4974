import type {Claim, ClaimId} from '../../schema/claims.ts';
import {stepKinds} from '../../steps/all-kinds.ts';
import {findModeDefinition} from '../all-modes.ts';
import type {Result} from '../schema.ts';
import {applyFindings} from './apply-findings.ts';
import {buildRunClaims} from './run-claims.ts';
import {buildTextClaims} from './text-claim.ts';

/** The claims of pass-or-fail checks, which answer a scenario's question only if it measures nothing else. */
const checkClaimIds: ClaimId[] = ['tool_calls', 'text', 'client', 'integrity', 'distribution'];

function buildScenarioClaims(result: Result): Claim[] {
	const stepClaims = stepKinds.flatMap(kind => kind.buildClaims?.(result) ?? []);
	// Corrupt output leads, because it explains the failures of other steps.
	const getRank = ({id, status}: Claim) =>
		id === 'integrity' && status === 'fail' ? -1 : Number(checkClaimIds.includes(id));
	return [...stepClaims.toSorted((a, b) => getRank(a) - getRank(b)), ...buildRunClaims(result)];
}

/** Builds the claims of a possibly incomplete result. Requires `result.findings`. */
export function buildResultClaims(result: Result): Claim[] {
	const mode = findModeDefinition(result);
	const claims = mode ? mode.buildClaims(result) : buildScenarioClaims(result);
	return applyFindings([...claims, ...buildTextClaims(result)], result.findings);
}

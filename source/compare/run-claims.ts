/** Reads the claims of saved runs, for `compare` and `history`. */
import {formatTruncatedList} from '../base/format-list.ts';
import {deduplicateBy} from '../base/statistics.ts';
import type {Result} from '../results/schema.ts';
import {type Claim, type ClaimId, createClaim, sortClaims} from '../schema/claims.ts';

/** Unless these claims pass, a run's metrics may be wrong, so it is not a reliable reference either. */
const validityIds: ClaimId[] = ['finished', 'prompts', 'outputs', 'usage', 'server', 'measurement'];

/** These claims restate a measured speed or an earlier comparison, and noise can change their status. */
const derivedIds: ClaimId[] = ['capacity', 'slo', 'baseline', 'speed', 'distribution'];

const getClaimKey = ({id, subject}: Claim) => `${id}\n${subject}`;

/** A check's gate counts as a claim, because it can fail on a criterion that no other claim fails on. */
function listClaims({claims, gate}: Result): Claim[] {
	const ownClaims = claims.filter(({id}) => !derivedIds.includes(id));
	if (!gate) return ownClaims;
	const evidence = {observed: Number(!gate.pass), total: 1, subject: 'check'};
	return [...ownClaims, createClaim('requirement', gate.pass ? 'pass' : 'fail', gate.verdict, evidence)];
}

/** Returns the claims that fail in `after`, and that `before` evaluated without a failure. */
export function findNewFailures(before: Result[], after: Result[]): Claim[] {
	const failures = after.flatMap(listClaims).filter(({status}) => status === 'fail');
	if (failures.length === 0) return [];
	const earlierClaims = before.flatMap(listClaims);
	const newFailures = failures.filter(claim => {
		// A finding adds a claim with its code as the subject, which has no counterpart in a run without that finding.
		const counterparts = earlierClaims.filter(
			({id, subject}) => id === claim.id && (subject === claim.subject || subject === null),
		);
		const statuses = counterparts.map(({status}) => status);
		return !statuses.includes('fail') && statuses.some(status => status !== 'unknown');
	});
	return deduplicateBy(newFailures, getClaimKey);
}

/** `isReference` marks a run that only supplies values to compare with, so that only its validity matters. */
export type ExaminedRun = {title: string; result: Result; isReference: boolean};

/** More sentences than this would displace the conclusion. */
const maxPropagatedClaims = 2;

/**
 * Propagates the worst non-passing claims of `runs` as `measurement` claims. `reportedClaims` are excluded, because
 * another claim reports them.
 */
export function buildMeasurementClaims(runs: ExaminedRun[], reportedClaims: Claim[]): Claim[] {
	const reportedKeys = new Set(reportedClaims.map(getClaimKey));
	const occurrences = runs.flatMap(({title, result, isReference}) => {
		const claims = listClaims(result).filter(
			({id, status}) => status !== 'pass' && (!isReference || validityIds.includes(id)),
		);
		const unreportedClaims = claims.filter(claim => !reportedKeys.has(getClaimKey(claim)));
		// The other claims of a run with a reported failure are mostly consequences of that failure.
		return unreportedClaims.length < claims.length ? [] : claims.map(claim => ({title, result, claim}));
	});
	const total = runs.length;
	if (occurrences.length === 0)
		return [createClaim('measurement', 'pass', 'No run reports another problem.', {observed: 0, total})];
	return sortClaims(deduplicateBy(occurrences, ({claim}) => `${claim.id} ${claim.status}`).map(({claim}) => claim))
		.slice(0, maxPropagatedClaims)
		.map(({id, status, detail, fix}) => {
			const matches = occurrences.filter(({claim}) => claim.detail === detail);
			const titles = formatTruncatedList([...new Set(matches.map(({title}) => title))]);
			const observed = status === 'unknown' ? 0 : new Set(matches.map(({result}) => result)).size;
			const evidence = {observed, total, subject: id, fix};
			return createClaim('measurement', status === 'unknown' ? status : 'warning', `In ${titles}: ${detail}`, evidence);
		});
}

/** Derives the `gate` of a check from its claims. */
import {stripTrailingPeriod} from '../base/text.ts';
import type {Result} from '../results/schema.ts';
import {checkPolicy} from '../results/verdict.ts';
import {type Claim, createClaim} from '../schema/claims.ts';
import {getFindingClaimId, getShortDescription} from '../schema/finding-codes.ts';
import type {Gate, GateLine} from '../schema/gate.ts';
import {formatSentence} from '../schema/rule.ts';
import {computeVerdict, formatVerdictText} from '../schema/verdict.ts';
import type {GateObservation} from '../steps/gate-observation.ts';
import {buildCheckClaims, type CheckCriteria} from './claims/check-claims.ts';
import {listObservations} from './observations.ts';

const getReason = ({detail}: Claim) => stripTrailingPeriod(detail);

/** Returns the claim that `observation` is evidence for, preferably the one with the same subject. */
function findObservedClaim({claim: reference}: GateObservation, claims: Claim[]): Claim | undefined {
	const candidates = claims.filter(({id}) => id === reference?.id);
	return candidates.find(({subject}) => subject === reference?.subject) ?? candidates[0];
}

/** Line names that differ from the claim's id. The line `server` is the server's description. */
const lineNames: Partial<Record<Claim['id'], string>> = {
	requirement: 'require',
	server: 'stability',
	distribution: 'drift',
};

export const getClaimLineName = ({id, subject}: Claim): string =>
	[lineNames[id] ?? id, subject].filter(Boolean).join(' ');

function createClaimLine(claim: Claim, isBlocking: boolean): GateLine {
	const unknownStatus = isBlocking ? 'untested' : 'info';
	return {
		name: getClaimLineName(claim),
		status: claim.status === 'unknown' ? unknownStatus : claim.status,
		text: claim.detail,
		reason: isBlocking ? getReason(claim) : null,
	};
}

/** Builds a line per observation, and one for each claim whose status no observation shows. */
function buildGateLines(observations: GateObservation[], claims: Claim[], blockingClaims: Claim[]): GateLine[] {
	const shownClaims = new Set<Claim | undefined>();
	const observedLines = observations.map((observation): GateLine => {
		const {name, status, text} = observation;
		const isFailed = status === 'fail' || status === 'untested';
		const blockingClaim = isFailed ? findObservedClaim(observation, blockingClaims) : undefined;
		shownClaims.add(blockingClaim);
		return {
			name,
			status: isFailed && !blockingClaim ? 'warning' : status,
			text,
			reason: blockingClaim ? getReason(blockingClaim) : null,
		};
	});
	const isObserved = (claim: Claim) =>
		blockingClaims.includes(claim)
			? shownClaims.has(claim)
			: observations.some(
					({claim: reference, status}) =>
						reference?.id === claim.id && (claim.status !== 'warning' || status !== 'pass'),
				);
	const unobservedClaims = claims.filter(claim => claim.id !== 'performance' && !isObserved(claim));
	return [...observedLines, ...unobservedClaims.map(claim => createClaimLine(claim, blockingClaims.includes(claim)))];
}

/** Returns the codes of the warnings and errors, and the sentences of the warning claims that have no finding. */
function listWarnings(findings: Result['findings'], claims: Claim[]): string[] {
	const codes = findings.filter(({severity}) => severity !== 'info').map(({code}) => code);
	const otherClaims = claims.filter(
		({id, status}) => status === 'warning' && !codes.some(code => getFindingClaimId(code) === id),
	);
	return [...new Set([...codes, ...otherClaims.map(getReason)])];
}

/**
 * States the answer and what is unknown, and then names the warnings, which the report describes in full. A regression
 * against the baseline is the answer.
 */
function formatPassSentence(claims: Claim[], allWarnings: string[]): string {
	const regressions = claims.filter(
		({id, status}) => status === 'warning' && ['baseline', 'distribution'].includes(id),
	);
	const otherClaims = claims.filter(({status}) =>
		regressions.length > 0 ? status === 'unknown' : status !== 'warning',
	);
	const text = formatVerdictText(computeVerdict([...regressions, ...otherClaims]));
	const warnings = allWarnings.filter(warning => !regressions.map(getReason).includes(warning));
	const label = warnings.length === 1 ? 'Warning' : 'Warnings';
	return `PASS: ${text}${
		warnings.length > 0
			? ` ${label}: ${warnings
					.map(getShortDescription)
					.join('; ')
					.replaceAll(/(?<=^|; )The /g, 'the ')}.`
			: ''
	}`;
}

function buildGate(claims: Claim[], observations: GateObservation[], findings: Result['findings']): Gate {
	const verdict = computeVerdict(claims, checkPolicy);
	const reasons = [...new Set(verdict.blockingClaims.map(getReason))];
	const pass = reasons.length === 0;
	const warnings = listWarnings(findings, claims);
	return {
		pass,
		reasons,
		warnings,
		verdict: pass ? formatPassSentence(claims, warnings) : `FAIL: ${reasons.join('. ')}.`,
		lines: buildGateLines(observations, claims, verdict.blockingClaims),
	};
}

/** Returns `result` with the claims, the verdict and the gate of a check. */
export function evaluateCheck(result: Result, criteria: CheckCriteria = {}): Result & {gate: Gate} {
	const claims = buildCheckClaims(result, criteria);
	const observations = [...listObservations(result), ...(criteria.baseline?.observations ?? [])];
	const gate = buildGate(claims, observations, result.findings);
	return {...result, claims, verdict: formatVerdictText(computeVerdict(claims, checkPolicy)), gate};
}

/** Creates the failed gate of a check that produced no result. */
export const createFailedGate = (reason: string): Gate =>
	buildGate([createClaim('finished', 'fail', formatSentence(reason), {observed: 1, total: 1})], [], []);

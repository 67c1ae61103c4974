import {findContradictedCauses, findWrongCounts} from './causes.js';
import {findUnreportedHarms} from './coverage.js';
import {getHarm, summarizeLogs} from './harm.js';
import {findInformationLimit} from './limits.js';
import {findHeadline, findInconsistencies, isEveryClaimPassed, readVerdict} from './verdict.js';

/** Returns the claim ids without which the remaining claims would all pass. */
function findDecisiveClaimIds(claims) {
	const ids = new Set(claims.map(({id}) => id));
	return isEveryClaimPassed(claims)
		? []
		: [...ids].filter(id => isEveryClaimPassed(claims.filter(claim => claim.id !== id)));
}

/** Compares a command's `output` with the injector's logs. `classes` has a boolean for each class of the report. */
export function judgeOutput(combination, output) {
	const facts = summarizeLogs(output.logs);
	const verdict = readVerdict(output);
	const harmed = facts.requests.filter(getHarm);
	const detectable = harmed.filter(entry => !findInformationLimit(entry, facts, combination));
	const result = output.result ?? {};
	const claims = result.claims ?? [];
	const findUnreported = reportedClaims => findUnreportedHarms(reportedClaims, detectable, facts, combination);
	const unreportedHarms = result.claims ? findUnreported(claims) : [];
	const decisiveClaimIds = detectable.length > 0 ? findDecisiveClaimIds(claims) : [];
	const isNecessary = id =>
		decisiveClaimIds.includes(id) ||
		findUnreported(claims.filter(claim => claim.id !== id)).length > unreportedHarms.length;
	const wrongCauses = [
		...unreportedHarms,
		...findContradictedCauses(result, facts),
		...findWrongCounts(result, facts, combination),
		...findInconsistencies(output),
	];
	return {
		combination,
		headline: findHeadline(output.stdout) ?? `no headline, exit status ${output.status}`,
		harm: `${harmed.length} of ${facts.requests.length} harmed${harmed.length > 0 ? ` (${[...new Set(harmed.map(getHarm))]})` : ''}`,
		wrongCauses,
		decisiveClaimIds,
		necessaryClaimIds: [...new Set(claims.map(({id}) => id))].filter(isNecessary),
		classes: {
			healthy: facts.isHealthy,
			harmed: detectable.length > 0,
			undetectable: harmed.length > 0 && detectable.length === 0,
			false_green: detectable.length > 0 && verdict === 'pass',
			false_warning: facts.isHealthy && (verdict === 'warning' || verdict === 'fail'),
			wrong_cause: wrongCauses.length > 0,
			healthy_unknown: facts.isHealthy && verdict === 'unknown',
		},
	};
}

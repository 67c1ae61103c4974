import {type Claim, createClaim} from '../../schema/claims.ts';
import {formatSentence} from '../../schema/rule.ts';
import {describeStatusCause, formatAgentsVerdict, getAgentDisplayName, listAgentFixes} from './messages.ts';
import type {AgentCompatibility, CompatibilityResult} from './schema.ts';

const isSelectedAndFailing = ({named, status}: AgentCompatibility) => named && status === 'fails';

/** A client selected with `as` that fails gets a failed claim. The other clients share one claim. */
export function buildClientClaims(result: CompatibilityResult): Claim[] {
	const failedClaims = result.compatibility.filter(isSelectedAndFailing).map(client => {
		const detail = `${getAgentDisplayName(client)} cannot work, as ${describeStatusCause(client)}.`;
		const fix = listAgentFixes({...result, compatibility: [client]})[0]?.cure ?? null;
		return createClaim('client', 'fail', detail, {subject: client.agent, observed: 1, total: 1, fix});
	});
	const clients = result.compatibility.filter(client => !isSelectedAndFailing(client));
	const clause = formatAgentsVerdict({...result, compatibility: clients});
	if (!clause) return failedClaims;
	const observed = clients.filter(({status}) => status === 'fails' || status === 'degraded').length;
	const undecidedStatus = clients.every(({status}) => status === 'works') ? 'pass' : 'unknown';
	const status = observed > 0 ? 'warning' : undecidedStatus;
	return [...failedClaims, createClaim('client', status, formatSentence(clause), {observed, total: clients.length})];
}

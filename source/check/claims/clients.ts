import {type Claim, createClaim} from '../../schema/claims.ts';
import {formatAgentNames, isVerifiedToRun} from '../../steps/compatibility/messages.ts';
import type {AgentCompatibility, CompatibilityResult} from '../../steps/compatibility/schema.ts';

const wasUntested = ({checks}: AgentCompatibility) =>
	checks.some(({name, pass}) => name === 'accepted' && pass === null);

/** Whether `client` fails the check: it was selected with --as and is unusable, or no client is shown to work. */
export const isBlockingClient = (client: AgentCompatibility, {compatibility}: CompatibilityResult): boolean =>
	!compatibility.some(isVerifiedToRun) || (client.named && (client.status === 'fails' || wasUntested(client)));

/** Returns the failure that a check adds to the claims of the compatibility step, which fail only for --as. */
export function buildClientCoverageClaims(result: CompatibilityResult): Claim[] {
	const {compatibility} = result;
	const clients = compatibility.filter(
		client => isBlockingClient(client, result) && !(client.named && client.status === 'fails'),
	);
	if (clients.length === 0) return [];
	const detail = clients.some(client => client.named)
		? `${formatAgentNames(clients)} could not be shown to work.`
		: 'No client is shown to work.';
	return [createClaim('client', 'fail', detail, {observed: clients.length, total: compatibility.length})];
}

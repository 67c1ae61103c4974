import {findAgentName} from '../../agents/names.ts';
import {formatList} from '../../base/format-list.ts';
import {hasPassedToolCall, requiredChecks} from './outcome.ts';
import type {AgentCheck, AgentCompatibility, CompatibilityResult} from './schema.ts';

/** Falls back to the agent id, because a result file from a later release may contain an unknown agent. */
export const getAgentDisplayName = ({agent}: AgentCompatibility): string => findAgentName(agent) ?? agent;

export const formatAgentNames = (agents: AgentCompatibility[]): string =>
	formatList([...new Set(agents.map(getAgentDisplayName))]);

/** Returns the failed checks that determine an agent's status. */
export function getDecisiveFailures({status, checks}: AgentCompatibility): AgentCheck[] {
	const failedChecks = checks.filter(check => check.pass === false);
	return status === 'fails' ? failedChecks.filter(({name}) => requiredChecks.includes(name)) : failedChecks;
}

/** Returns the first undecided check that prevents verifying that the agent works; empty if the agent fails. */
export const getBlockingUndecidedChecks = ({status, checks}: AgentCompatibility): AgentCheck[] =>
	status === 'fails'
		? []
		: checks.filter(({name, pass}) => pass === null && (name === 'accepted' || name === 'tool_call')).slice(0, 1);

/** If later checks ran, the agent may have recovered from its rejection, so any other failure takes precedence. */
function getFatalFailure(agent: AgentCompatibility): AgentCheck[] {
	const failures = getDecisiveFailures(agent);
	const ranLaterChecks = agent.checks.some(({name, pass}) => name !== 'accepted' && name !== 'window' && pass !== null);
	const otherFailures = failures.filter(({name}) => name !== 'accepted');
	return (ranLaterChecks && otherFailures.length > 0 ? otherFailures : failures).slice(0, 1);
}

/** Describes the cause of an agent's status, or the checks that remain undecided. */
export function describeStatusCause(agent: AgentCompatibility): string {
	const undecidedChecks = agent.checks.filter(check => check.pass === null);
	const failures = agent.status === 'fails' ? getFatalFailure(agent) : getDecisiveFailures(agent);
	const details = [...new Set([...failures, ...getBlockingUndecidedChecks(agent)].map(check => check.detail))];
	if (details.length > 0) return details.join('; ');
	const tip = undecidedChecks.find(check => check.tip)?.cure;
	if (tip) return `tip: ${tip}`;
	const unverifiedNames = new Set(
		undecidedChecks.map(({name}) => (name.startsWith('cache_') ? 'the cache' : name.replace('_', ' '))),
	);
	return unverifiedNames.size > 0 ? `not shown: ${[...unverifiedNames].join(', ')}` : '';
}

export const formatAgentStatus = (agent: AgentCompatibility) =>
	[agent.status, describeStatusCause(agent)].filter(Boolean).join(': ');

/** A degraded agent for which the model made no tool call may not run at all, so its status is 'unknown'. */
const getVerifiedStatus = ({status, checks}: AgentCompatibility) =>
	status === 'degraded' && !hasPassedToolCall(checks) ? 'unknown' : status;

export const isVerifiedToRun = (agent: AgentCompatibility): boolean =>
	['works', 'degraded'].includes(getVerifiedStatus(agent));

/** Such as "the server works for OpenCode and pi; it fails for Codex". */
export function formatAgentsVerdict({compatibility}: CompatibilityResult): string | null {
	const groups = Map.groupBy(compatibility, getVerifiedStatus);
	const phrases = [
		['works', 'works for'],
		['degraded', 'is degraded for'],
		['fails', 'fails for'],
		['unknown', 'is not shown to work for'],
	] as const;
	const parts = phrases.flatMap(([status, phrase]) => {
		const agents = groups.get(status);
		return agents ? `${phrase} ${formatAgentNames(agents)}` : [];
	});
	return parts.length > 0 ? `the server ${parts.join('; it ')}` : null;
}

type AgentFix = {cure: string; text: string; parting: AgentCheck['parting']};

/**
 * Lists each distinct fix. `text` also names the affected agents. For a cache miss, `parting` is the divergence point
 * of the two prompts.
 */
export function listAgentFixes({compatibility}: CompatibilityResult): AgentFix[] {
	const failures = compatibility.flatMap(agent => getDecisiveFailures(agent).map(check => ({agent, ...check})));
	return [...Map.groupBy(failures, failure => failure.cure)].flatMap(([cure, matchingFailures]) => {
		if (cure === null) return [];
		const parting = matchingFailures.find(failure => failure.parting)?.parting ?? null;
		return {cure, text: `${formatAgentNames(matchingFailures.map(failure => failure.agent))}: ${cure}`, parting};
	});
}

export const formatPromptDivergence = ({shared, before, after}: NonNullable<AgentCheck['parting']>): string =>
	`The prompts diverge after "${shared}": the first continues "${before}", the next "${after}".`;

import type {AgentCheck, AgentCompatibility} from './schema.ts';

export const agentCheckNames = [
	'accepted',
	'nothing_dropped',
	'tool_call',
	'cache_tool_turn',
	'cache_user_turn',
	'cache_new_session',
	'window',
	'usage',
] as const;

/** Checks that a result lists only if they were run. */
export const conditionalChecks: string[] = ['usage'] satisfies AgentCheckName[];

export type AgentCheckName = (typeof agentCheckNames)[number];

export type AgentCheckOutcome = Omit<AgentCheck, 'name'>;

export const createPassedOutcome = (detail: string): AgentCheckOutcome => ({
	pass: true,
	detail,
	cure: null,
	parting: null,
});

export const createFailedOutcome = (detail: string, cure: string | null): AgentCheckOutcome => ({
	pass: false,
	detail,
	cure,
	parting: null,
});

export const createUndecidedOutcome = (detail: string, cure: string | null = null): AgentCheckOutcome => ({
	pass: null,
	detail,
	cure,
	parting: null,
});

/** Checks that must pass for an agent to work. */
export const requiredChecks: string[] = ['accepted', 'tool_call', 'window'] satisfies AgentCheckName[];

/** Whether the `tool_call` check passed. Without it there is no evidence that the agent works. */
export const hasPassedToolCall = (checks: AgentCheck[]): boolean =>
	checks.some(({name, pass}) => name === 'tool_call' && pass);

/** `hasWorkaround` means that the agent has a workaround for the only rejection that occurred. */
export function getCompatibilityStatus(checks: AgentCheck[], hasWorkaround: boolean): AgentCompatibility['status'] {
	const failedChecks = checks.filter(check => check.pass === false);
	if (failedChecks.some(({name}) => requiredChecks.includes(name) && !(name === 'accepted' && hasWorkaround)))
		return 'fails';
	if (failedChecks.length > 0) return 'degraded';
	const wasAccepted = checks.some(({name, pass}) => name === 'accepted' && pass);
	return wasAccepted && hasPassedToolCall(checks) ? 'works' : 'unknown';
}

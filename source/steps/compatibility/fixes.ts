import type {Ablation} from '../../agents/ablations.ts';
import {getCacheTraits} from '../../engines/cache-traits.ts';
import type {AgentCheckContext} from './check-context.ts';

/** Joins the server-side fix and the optional agent-side fix as alternatives. */
export const combineFixes = (serverFix: string, agentFix: string | undefined): string =>
	agentFix ? `${serverFix} Or ${agentFix.charAt(0).toLowerCase()}${agentFix.slice(1)}` : serverFix;

function formatTemplateFix({session}: AgentCheckContext, change: string): string {
	const flag = getCacheTraits(session.engine.id).templateFlag;
	return `Edit the chat template so that it ${change}${flag ? `, and give it with ${flag}` : ''}.`;
}

/** Returns the fix for a request part that the server rejects or drops; null if no fix is known. */
export function getFixForRequestPart(context: AgentCheckContext, {kind, name, index}: Ablation) {
	const {agent, advice} = context;
	const roleFix =
		agent.remediations.developer_role ?? formatTemplateFix(context, 'renders the role developer as system');
	switch (kind) {
		case 'role':
			return roleFix;
		case 'message':
			if (index !== 0) return formatTemplateFix(context, 'renders a later system message where it stands');
			return name === 'developer' ? roleFix : formatTemplateFix(context, 'renders the system message');
		case 'tool_type':
			return agent.remediations.tool_type ?? null;
		case 'tools':
			return advice.toolParser;
		case 'field':
			if (name === 'thinking') return 'Start the server with a reasoning parser: on SGLang, --reasoning-parser.';
			if (name === 'reasoning_effort') return agent.remediations.reasoning_effort ?? null;
			return name === 'tool_choice' ? advice.toolParser : null;
		default:
			return null;
	}
}

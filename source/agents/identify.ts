import {getStringByPath, parseJson} from '../base/json.ts';
import {allAgents} from './all-agents.ts';
import type {AgentId} from './names.ts';

export type RequestSender = {
	agent: AgentId | null;
	/** Shared by a session's subagent, title and compaction requests. */
	sessionId: string | null;
	subagentId: string | null;
};

/**
 * Identifies the agent and session of a request. Header names are lower-case, as in Node, and `body` is unvalidated
 * JSON.
 */
export function identifySender(headers: Record<string, string | string[] | undefined>, body: unknown): RequestSender {
	const getHeader = (name: string) => String(headers[name] ?? '');
	// The IDs in the body are a fallback for requests whose headers a gateway has removed.
	const threadId =
		getHeader('x-claude-code-session-id') ||
		getHeader('thread-id') ||
		getHeader('x-session-id') ||
		getStringByPath(parseJson(getStringByPath(body, 'metadata.user_id') ?? ''), 'session_id') ||
		getStringByPath(body, 'prompt_cache_key');
	// A Codex or OpenCode subagent has its own ID and sends its parent's ID in a header.
	const parentId = getHeader('x-parent-session-id') || getHeader('x-codex-parent-thread-id');
	return {
		agent: allAgents.find(agent => agent.matchesRequest(getHeader, body))?.id ?? null,
		sessionId: parentId || threadId,
		subagentId: getHeader('x-claude-code-agent-id') || (parentId ? threadId : null),
	};
}

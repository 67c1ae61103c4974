/** The agent IDs accepted by `--as` and the scenario key `as`. */
export const agentIds = ['claude-code', 'codex', 'opencode', 'pi', 'qwen-code'] as const;

export type AgentId = (typeof agentIds)[number];

export const agentNames: Record<AgentId, string> = {
	'claude-code': 'Claude Code',
	codex: 'Codex',
	opencode: 'OpenCode',
	pi: 'pi',
	'qwen-code': 'Qwen Code',
};

/** Returns undefined for an ID introduced by a later turnscope release. */
export const findAgentName = (id: string | null): string | undefined =>
	id !== null && Object.hasOwn(agentNames, id) ? agentNames[id as AgentId] : undefined;

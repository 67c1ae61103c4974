import type {AgentProfile} from './agent.ts';
import {claudeCode} from './claude-code.ts';
import {codex} from './codex.ts';
import {type AgentId, agentIds} from './names.ts';
import {opencode} from './opencode.ts';
import {pi} from './pi.ts';
import {qwenCode} from './qwen-code.ts';

export const agentsById: Record<AgentId, AgentProfile> = {
	'claude-code': claudeCode,
	codex,
	opencode,
	pi,
	'qwen-code': qwenCode,
};

export const allAgents: AgentProfile[] = agentIds.map(id => agentsById[id]);

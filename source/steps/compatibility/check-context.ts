import type {AgentProfile} from '../../agents/agent.ts';
import type {Advice} from '../../schema/server.ts';
import type {ServerSession} from '../../server/session.ts';
import type {AgentRequestSender} from './sender.ts';

/** Context shared by all checks of one agent. If `named` is true, prompts are sent at full size. */
export type AgentCheckContext = {
	agent: AgentProfile;
	named: boolean;
	session: ServerSession;
	advice: Advice;
	sender: AgentRequestSender;
};

import type {AgentProfile} from '../../agents/agent.ts';
import {generateProse} from '../../agents/prose.ts';
import {type AgentSessionOptions, openSession} from '../../agents/session.ts';
import {fileReaderName} from '../../agents/tools.ts';
import type {ReasoningField} from '../../api/protocols/conversation.ts';
import {generateNonce} from '../../prompts/nonce.ts';
import {fileQuestion, requestedFilePath} from '../file-question.ts';

/** Some chat templates require a tool call id of nine alphanumeric characters. */
const scriptedToolCall = {id: 'call00001', name: fileReaderName, arguments: JSON.stringify({path: requestedFilePath})};

/** Long enough that a prompt rewritten anywhere before this text causes a clear cache miss. */
export const fileText = 'export const getSettings = (user: User) => store.read(user.id);\n'.repeat(12);

/** Far longer than a user turn, so a chat template that drops reasoning makes the prompt shorter. */
const reasoningCharacters = 1400;

export type CompatibilityScriptOptions = Pick<AgentSessionOptions, 'tokens' | 'afterRefusal'> & {
	model: string;
	reasoningField: ReasoningField;
};

/**
 * Builds the requests of one short session and two first requests of other sessions. The assistant messages are
 * scripted, so the history contains reasoning and a tool call regardless of the model's output.
 */
export function buildCompatibilityScript(agent: AgentProfile, options: CompatibilityScriptOptions) {
	const {model, reasoningField} = options;
	const nonce = generateNonce();
	const session = openSession(agent, {...options, nonce});
	const otherSession = openSession(agent, {...options, nonce, number: 1});
	const initialMessages = session.buildInitialMessages(fileQuestion);
	const messagesAfterTool = [
		...initialMessages,
		...session.buildToolTurn(
			{reasoning: generateProse(reasoningCharacters, 1), reasoningField, text: 'I will read the file.'},
			scriptedToolCall,
			fileText,
		),
	];
	const assistantMessage = {reasoning: 'The file is short.', reasoningField, text: "It reads a user's settings."};
	const firstUserIndex = initialMessages.findIndex(message => message.role === 'user');
	return {
		session,
		initialMessages,
		first: session.buildRequest(model, initialMessages),
		toolTurn: session.buildRequest(model, messagesAfterTool),
		userTurn: session.buildRequest(model, [
			...messagesAfterTool,
			...session.buildUserTurn(assistantMessage, 'Thanks. Is it tested?'),
		]),
		/** Contains little besides the system prompt and tools, so its token count approximates theirs. */
		head: session.buildRequest(model, [...initialMessages.slice(0, firstUserIndex), {role: 'user', content: 'Hi'}]),
		newSession: otherSession.buildRequest(model, otherSession.buildInitialMessages('List the open branches.')),
	};
}

export type CompatibilityScript = ReturnType<typeof buildCompatibilityScript>;

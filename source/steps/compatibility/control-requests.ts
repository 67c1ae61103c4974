/** Variants of a client's request that show whether a defect depends on its content or on its API. */
import type {AgentRequest} from '../../agents/session.ts';
import {chatProtocol} from '../../api/protocols/chat.ts';
import {getMessageParts, type Message} from '../../api/protocols/conversation.ts';

const withoutFields = ({settings}: AgentRequest) => ({...settings, fields: {}});

export const buildMinimalRequest = (request: AgentRequest): AgentRequest => ({
	...request,
	conversation: {messages: [{role: 'user', content: 'Hi'}]},
	settings: withoutFields(request),
});

const joinTexts = (messages: Message[]) =>
	messages
		.flatMap(getMessageParts)
		.flatMap(part => (part.type === 'text' ? part.text : []))
		.join('\n\n');

/** Converts a first request to Chat Completions, with the same texts and function tools. */
export function convertToChatRequest(request: AgentRequest): AgentRequest {
	const {messages, tools} = request.conversation;
	const {system = [], user = []} = Object.groupBy(messages, ({role}) => (role === 'user' ? 'user' : 'system'));
	return {
		protocol: chatProtocol,
		path: chatProtocol.path,
		headers: {},
		conversation: {
			messages: [
				...(system.length > 0 ? [{role: 'system', content: joinTexts(system)} as const] : []),
				{role: 'user', content: joinTexts(user)},
			],
			tools: tools?.flatMap(tool =>
				tool.type === 'function' && tool.parameters
					? {type: tool.type, name: tool.name, description: tool.description ?? '', parameters: tool.parameters}
					: [],
			),
		},
		settings: withoutFields(request),
	};
}

import type {Conversation, Message, ToolDefinition} from '../api/protocols/conversation.ts';
import {getStringByPath} from '../base/json.ts';
import type {AgentRequest} from './session.ts';

/** A request with one component removed, used to find the component that a server rejects or drops. */
export type Ablation = {
	/**
	 * `message` removes one system or developer message, and `role` sends developer messages as system messages. `tools`
	 * removes all tools, `tool_type` all tools of one type, and `tool` a single tool.
	 */
	kind: 'message' | 'role' | 'reasoning' | 'tools' | 'tool_type' | 'tool' | 'field';
	/** The role, tool type, tool name or field name, depending on `kind`. */
	name: string;
	/** Index of the removed message or tool in the conversation. */
	index?: number;
	/** Description of the component, phrased to follow "the server refuses". */
	label: string;
	request: AgentRequest;
};

const getToolType = (tool: ToolDefinition) =>
	tool.type === 'other' ? (getStringByPath(tool.value, 'type') ?? 'other') : tool.type;

const getToolName = (tool: ToolDefinition) =>
	tool.type === 'other' ? (getStringByPath(tool.value, 'name') ?? getToolType(tool)) : tool.name;

const updateConversation = (request: AgentRequest, overrides: Partial<Conversation>): AgentRequest => ({
	...request,
	conversation: {...request.conversation, ...overrides},
});

const hasReasoning = ({content}: Message) => Array.isArray(content) && content.some(part => part.type === 'reasoning');

function* generateMessageAblations(request: AgentRequest): Generator<Ablation> {
	const {messages} = request.conversation;
	// Iterate in reverse: when a chat template accepts only one such message, the second is the one to remove.
	for (const [index, {role}] of [...messages.entries()].reverse()) {
		if (role !== 'system' && role !== 'developer') continue;
		const label = `its ${index === 0 ? 'first' : 'second'} ${role} message`;
		yield {
			kind: 'message',
			name: role,
			index,
			label,
			request: updateConversation(request, {messages: messages.toSpliced(index, 1)}),
		};
	}
	if (messages.some(({role}) => role === 'developer')) {
		const remappedMessages = messages.map(
			(message): Message => (message.role === 'developer' ? {...message, role: 'system'} : message),
		);
		yield {
			kind: 'role',
			name: 'developer',
			label: 'the role developer',
			request: updateConversation(request, {messages: remappedMessages}),
		};
	}
	if (messages.some(hasReasoning)) {
		const messagesWithoutReasoning = messages.map(({content, ...message}) => ({
			...message,
			content: Array.isArray(content) ? content.filter(part => part.type !== 'reasoning') : content,
		}));
		const label = 'the reasoning that it sends back';
		yield {
			kind: 'reasoning',
			name: 'reasoning',
			label,
			request: updateConversation(request, {messages: messagesWithoutReasoning}),
		};
	}
}

function* generateToolAblations(request: AgentRequest): Generator<Ablation> {
	const {tools} = request.conversation;
	if (!tools) return;
	for (const type of new Set(tools.map(getToolType))) {
		if (type === 'function') continue;
		const remainingTools = tools.filter(tool => getToolType(tool) !== type);
		yield {
			kind: 'tool_type',
			name: type,
			label: `its tools of type ${type}`,
			request: updateConversation(request, {tools: remainingTools}),
		};
	}
	for (const [index, tool] of tools.entries()) {
		const remainingTools = tools.toSpliced(index, 1);
		yield {
			kind: 'tool',
			name: getToolName(tool),
			index,
			label: 'one of its tools',
			request: updateConversation(request, {tools: remainingTools}),
		};
	}
	// Servers reject `tool_choice` and `parallel_tool_calls` in a request without tools.
	const {tool_choice: _choice, parallel_tool_calls: _parallel, ...fields} = request.settings.fields ?? {};
	const requestWithoutTools = {
		...updateConversation(request, {tools: undefined}),
		settings: {...request.settings, fields},
	};
	yield {kind: 'tools', name: 'tools', label: 'its tools', request: requestWithoutTools};
}

function* generateFieldAblations(request: AgentRequest): Generator<Ablation> {
	const {settings} = request;
	const omitField = (name: string) =>
		Object.fromEntries(Object.entries(settings.fields ?? {}).filter(([key]) => key !== name));
	for (const name of Object.keys(settings.fields ?? {})) {
		yield {
			kind: 'field',
			name,
			label: `its field ${name}`,
			request: {...request, settings: {...settings, fields: omitField(name)}},
		};
	}
}

/** Lists every single-component ablation of `request`. Apply it to an ablation's request to remove two components. */
export const listAblations = (request: AgentRequest): Ablation[] => [
	...generateMessageAblations(request),
	...generateFieldAblations(request),
	...generateToolAblations(request),
];

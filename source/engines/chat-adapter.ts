import {coerceToString, getArrayByPath, getByPath, getStringByPath, isObject} from '../base/json.ts';

type ChatJsonObject = Record<string, unknown>;

/** Describes how an engine converts a Messages or Responses request to the chat request passed to its template. */
export type ChatAdapter = {
	/** Separator between the blocks of the system prompt. */
	systemSeparator: string;
	/** Transforms one system block. An empty result omits the block. */
	transformSystemBlock?(text: string): string;
	/**
	 * Whether a mid-conversation system message is kept, merged into the system prompt, or appended to the previous
	 * message.
	 */
	laterSystem: 'kept' | 'hoisted' | 'appended';
	/** Whether tool results follow the text of their message instead of preceding it. */
	resultsLast?: boolean;
	/** Transforms the text of a `developer` message, for an engine that converts it to a system message. */
	transformDeveloperText?(text: string): string;
	/** The field that carries earlier reasoning, or null if reasoning is dropped. */
	reasoningField: 'reasoning' | 'reasoning_content' | null;
	/** Separator between a namespace name and its tool names. If unset, namespaced tools are skipped. */
	namespaceSeparator?: string;
	/** Transforms the fields of a function tool, for an engine that adds or reorders fields. */
	transformFunctionFields?(fields: ChatJsonObject): ChatJsonObject;
};

const extractTexts = (content: unknown): string[] =>
	typeof content === 'string'
		? [content]
		: getArrayByPath(content).flatMap(part => getStringByPath(part, 'text') ?? []);

function buildContent(texts: string[]): unknown {
	return texts.length > 1 ? texts.map(text => ({type: 'text', text})) : (texts[0] ?? '');
}

const buildFunctionTool = (fields: ChatJsonObject, adapter: ChatAdapter) => ({
	type: 'function',
	function: adapter.transformFunctionFields?.(fields) ?? fields,
});

const buildToolCall = (id: unknown, name: unknown, text: unknown) => ({
	id,
	type: 'function',
	function: {name, arguments: text},
});

const buildReasoningFields = (text: string, {reasoningField}: ChatAdapter): ChatJsonObject =>
	text && reasoningField ? {[reasoningField]: text} : {};

/** Converts a message of content blocks to one message per tool result plus one message with the other blocks. */
function convertBlockMessage(message: unknown, adapter: ChatAdapter): ChatJsonObject[] {
	const role = getByPath(message, 'role');
	const content = getByPath(message, 'content');
	if (!Array.isArray(content)) return [{role, content}];
	const filterBlocks = (type: string): ChatJsonObject[] => content.filter(block => getByPath(block, 'type') === type);
	const results = filterBlocks('tool_result').map(block => ({
		role: 'tool',
		tool_call_id: block.tool_use_id,
		content: extractTexts(block.content).join(adapter.systemSeparator),
	}));
	const calls = filterBlocks('tool_use').map(block =>
		buildToolCall(block.id, block.name, JSON.stringify(block.input ?? {})),
	);
	const texts = extractTexts(filterBlocks('text'));
	const thinking = filterBlocks('thinking').map(block => coerceToString(block.thinking));
	if (texts.length + calls.length + thinking.length === 0) return results;
	const extraFields = {
		...buildReasoningFields(thinking.join(''), adapter),
		...(calls.length > 0 && {tool_calls: calls}),
	};
	const chatMessage = {role, content: buildContent(texts), ...extraFields};
	return adapter.resultsLast ? [chatMessage, ...results] : [...results, chatMessage];
}

/** Prepends the system prompt and positions each later system message according to `adapter.laterSystem`. */
function mergeSystemMessages(blocks: string[], messages: ChatJsonObject[], adapter: ChatAdapter): ChatJsonObject[] {
	const systemTexts = blocks.map(text => adapter.transformSystemBlock?.(text) ?? text).filter(Boolean);
	const orderedMessages: ChatJsonObject[] = [];
	for (const message of messages) {
		const lastMessage = orderedMessages.at(-1);
		const texts = extractTexts(message.content);
		if (message.role !== 'system' || adapter.laterSystem === 'kept') orderedMessages.push(message);
		else if (adapter.laterSystem === 'hoisted' || !lastMessage) systemTexts.push(...texts);
		else {
			const taggedText = `<system>${texts.join('\n')}</system>`;
			lastMessage.content =
				typeof lastMessage.content === 'string'
					? `${lastMessage.content}\n\n${taggedText}`
					: buildContent([...extractTexts(lastMessage.content), taggedText]);
		}
	}
	return systemTexts.length > 0
		? [{role: 'system', content: systemTexts.join(adapter.systemSeparator)}, ...orderedMessages]
		: orderedMessages;
}

function buildChatRequest(
	body: ChatJsonObject,
	messages: ChatJsonObject[],
	tools: ChatJsonObject[],
	effort: unknown,
): ChatJsonObject {
	const {model, chat_template_kwargs} = body;
	return {model, messages, ...(tools.length > 0 && {tools}), chat_template_kwargs, reasoning_effort: effort};
}

export function convertMessagesToChat(body: ChatJsonObject, adapter: ChatAdapter): ChatJsonObject {
	const messages = getArrayByPath(body.messages).flatMap(message => convertBlockMessage(message, adapter));
	const tools = getArrayByPath(body.tools)
		.filter(isObject)
		.map(({name, description, input_schema}) =>
			buildFunctionTool({name, description, parameters: input_schema ?? {}}, adapter),
		);
	const orderedMessages = mergeSystemMessages(extractTexts(body.system), messages, adapter);
	return buildChatRequest(body, orderedMessages, tools, getByPath(body, 'output_config.effort'));
}

function convertResponsesTools(tools: unknown, adapter: ChatAdapter, prefix = ''): ChatJsonObject[] {
	return getArrayByPath(tools)
		.filter(isObject)
		.flatMap(({type, ...fields}) => {
			if (type === 'function')
				return [buildFunctionTool({...fields, name: prefix + coerceToString(fields.name)}, adapter)];
			if (type !== 'namespace' || prefix || !adapter.namespaceSeparator) return [];
			return convertResponsesTools(fields.tools, adapter, coerceToString(fields.name) + adapter.namespaceSeparator);
		});
}

/** Merges the items of one response (reasoning, text and tool calls) into one assistant message. */
function convertItemsToMessages(items: ChatJsonObject[], adapter: ChatAdapter): ChatJsonObject[] {
	const messages: ChatJsonObject[] = [];
	function ensureAssistantMessage(): ChatJsonObject {
		if (messages.at(-1)?.role !== 'assistant') messages.push({role: 'assistant', content: ''});
		return messages.at(-1) as ChatJsonObject;
	}
	for (const item of items) {
		const texts = extractTexts(item.content);
		if (item.type === 'reasoning')
			Object.assign(ensureAssistantMessage(), buildReasoningFields(texts.join(''), adapter));
		else if (item.type === 'function_call') {
			const message = ensureAssistantMessage();
			message.tool_calls = [
				...getArrayByPath(message.tool_calls),
				buildToolCall(item.call_id, item.name, item.arguments),
			];
		} else if (item.type === 'function_call_output') {
			messages.push({role: 'tool', tool_call_id: item.call_id, content: buildContent(extractTexts(item.output))});
		} else if (item.role === 'assistant') ensureAssistantMessage().content = buildContent(texts);
		else if (item.role === 'developer' && adapter.transformDeveloperText) {
			const [firstText = '', ...remainingTexts] = texts;
			messages.push({
				role: 'system',
				content: buildContent([adapter.transformDeveloperText(firstText), ...remainingTexts]),
			});
		} else messages.push({role: item.role, content: buildContent(texts)});
	}
	return messages;
}

export function convertResponsesToChat(body: ChatJsonObject, adapter: ChatAdapter): ChatJsonObject {
	const items = typeof body.input === 'string' ? [{role: 'user', content: body.input}] : getArrayByPath(body.input);
	const orderedMessages = mergeSystemMessages(
		extractTexts(body.instructions),
		convertItemsToMessages(items.filter(isObject), adapter),
		adapter,
	);
	return buildChatRequest(
		body,
		orderedMessages,
		convertResponsesTools(body.tools, adapter),
		getByPath(body, 'reasoning.effort'),
	);
}

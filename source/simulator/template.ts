import {isBillingLine} from '../api/protocols/billing-line.ts';
import {
	type Conversation,
	getMessageParts,
	type Message,
	type MessagePart,
	type ToolDefinition,
} from '../api/protocols/conversation.ts';
import {coerceToString, getStringByPath} from '../base/json.ts';
import {HttpError} from './http.ts';
import type {SimulatorSettings} from './settings.ts';
import {encodeText, specialTokenIds, type Token, tokenizeText} from './tokenizer.ts';

export const callEndMarker = '</tool_call>';

/** Returns the markup before and after a tool call's arguments in the raw model output. */
export const getCallMarkup = (name: string) => ({
	before: `<tool_call>\n{"name": "${name}", "arguments": `,
	after: `}\n${callEndMarker}`,
});

export const reasoningMarkup = {before: '<think>\n', after: '\n</think>\n\n'};

/** An API-neutral message as passed to the chat template. A tool result has the role `tool`. */
export type TemplateMessage = {role: string; reasoning: string; texts: string[]; calls: string};

/** A rendered prompt: text interleaved with the special tokens that open and close each message. */
export type TemplateOutput = (string | Token)[];

const messageStart: Token = {id: specialTokenIds.start, text: '<|im_start|>'};
const messageEnd: Token = {id: specialTokenIds.end, text: '<|im_end|>'};

function extractTexts(parts: MessagePart[]): string[] {
	return parts.flatMap(part => {
		if (part.type === 'other' && /image|audio|video/.test(getStringByPath(part.value, 'type') ?? '')) {
			throw new HttpError(400, 'This model is not a multimodal model.');
		}
		return part.type === 'text' ? part.text : [];
	});
}

function flattenMessage(message: Message): TemplateMessage[] {
	const parts = getMessageParts(message);
	const results: TemplateMessage[] = [];
	const mainMessage = {
		role: coerceToString(message.extra?.role) || message.role,
		reasoning: '',
		texts: extractTexts(parts),
		calls: '',
	};
	for (const part of parts) {
		if (part.type === 'tool_result')
			results.push({role: 'tool', reasoning: '', texts: extractTexts(getMessageParts(part)), calls: ''});
		// A client may send the same reasoning in both `reasoning` and `reasoning_content`.
		if (part.type === 'reasoning' && part.text !== mainMessage.reasoning) mainMessage.reasoning += part.text;
		if (part.type === 'tool_call') {
			const {before, after} = getCallMarkup(part.name);
			mainMessage.calls += before + part.arguments + after;
		}
	}
	return results.length > 0 && mainMessage.texts.length === 0 ? results : [...results, mainMessage];
}

export const isSystemMessage = ({role}: TemplateMessage): boolean => role === 'system' || role === 'developer';

/** Returns the messages that the chat template renders, after applying the settings that drop or strip content. */
export function buildTemplateMessages({messages}: Conversation, settings: SimulatorSettings): TemplateMessage[] {
	const allMessages = messages.flatMap(flattenMessage);
	const isLateSystem = (message: TemplateMessage, index: number) => index > 0 && isSystemMessage(message);
	if (settings.second_system === 'refuse' && allMessages.some(isLateSystem)) {
		throw new HttpError(400, 'System message must be at the beginning.');
	}
	const lastUserIndex = allMessages.findLastIndex(message => message.role === 'user');
	for (const [index, message] of allMessages.entries()) {
		if (settings.strip_reasoning && !settings.preserve_thinking && index < lastUserIndex) message.reasoning = '';
		if (settings.strip_billing_line && isSystemMessage(message)) {
			message.texts = message.texts.filter(text => !isBillingLine(text));
		}
	}
	return settings.second_system === 'drop'
		? allMessages.filter((message, index) => !isLateSystem(message, index))
		: allMessages;
}

function toToolJson(tool: ToolDefinition): unknown {
	if (tool.type === 'other') return tool.value;
	const {name, description, parameters, extra} = tool;
	return {function: {name, description, parameters, ...extra}, type: 'function'};
}

/** Renders ChatML. The tools form a system message near the start, so different tools produce a different prefix. */
export function renderChatTemplate(
	messages: TemplateMessage[],
	tools: ToolDefinition[],
	settings: SimulatorSettings,
): TemplateOutput {
	const renderTurn = (role: string, text: string) => [messageStart, `${role}\n`, text, messageEnd, '\n'];
	const turns = messages.map(({role, reasoning, texts, calls}) => {
		const reasoningText = reasoning && reasoningMarkup.before + reasoning + reasoningMarkup.after;
		return renderTurn(role, reasoningText + texts.join('\n') + calls);
	});
	const renderedTools = tools.filter(tool => tool.type === 'function' || settings.other_tools === 'keep');
	if (renderedTools.length > 0) {
		const followsSystem = settings.tools_position === 'after_system' && messages[0] && isSystemMessage(messages[0]);
		turns.splice(
			followsSystem ? 1 : 0,
			0,
			renderTurn('system', `<tools>\n${JSON.stringify(renderedTools.map(toToolJson))}\n</tools>`),
		);
	}
	return turns.flat();
}

export const generationPrompt: TemplateOutput = [messageStart, 'assistant\n'];

export function encodePrompt(prompt: TemplateOutput): number[] {
	const ids: number[] = [];
	for (const item of prompt) {
		if (typeof item === 'string') encodeText(item, ids);
		else ids.push(item.id);
	}
	return ids;
}

export const tokenizePrompt = (prompt: TemplateOutput): Token[] =>
	prompt.flatMap(item => (typeof item === 'string' ? tokenizeText(item) : item));

import type {Completion} from '../../../api/protocols/completion.ts';
import {parseObject} from '../../../base/json.ts';
import {estimateTokens} from '../../../prompts/corpus.ts';
import type {AssistantMessageSpec} from './agent-prompt-builder.ts';

/**
 * Converts a response into the assistant message that an agent would send back. A truncated tool call is replaced with
 * a scripted one.
 */
export function toAssistantMessage({
	content,
	reasoning = '',
	reasoningField,
	reasoningExtra,
	toolCalls,
	usage,
}: Completion): AssistantMessageSpec {
	const validCall = toolCalls.find(call => call.id && call.name && parseObject(call.arguments));
	const outputText = reasoning + content + toolCalls.map(call => call.arguments).join('');
	const tokensPerCharacter = (usage.output ?? estimateTokens(outputText)) / Math.max(1, outputText.length);
	const text = content.trim() === '' ? {} : {text: content};
	return {
		buildMessage: () => ({reasoning, reasoningField, reasoningExtra, ...text}),
		call: validCall && {id: validCall.id, name: validCall.name, arguments: validCall.arguments},
		reasoningTokens: Math.round(reasoning.length * tokensPerCharacter),
		otherTokens: Math.round((content.length + (validCall?.arguments.length ?? 0)) * tokensPerCharacter),
	};
}

import type {Completion} from '../api/protocols/completion.ts';

const inlineReasoningPattern = /^\s*<think(ing)?>.*?(<\/think(ing)?>|$)|^.*?<\/think>/s;

/**
 * Returns the completion text without the inline reasoning that a server with no reasoning parser leaves in `content`.
 */
export const getAnswerText = ({content}: Completion) => content.replace(inlineReasoningPattern, '').trim();

export const hasReasoning = (reply: Completion) =>
	reply.hasReasoning || !!reply.usage.reasoning || inlineReasoningPattern.test(reply.content);

/**
 * Whether `text` contains the tool-call markup of a common model family, which the server's tool parser should have
 * removed.
 */
export const hasToolCallMarkup = (text: string): boolean =>
	/<\/?(minimax:)?tool_call|\[TOOL_CALLS]|<function[=_ ]|<invoke|<\|python_tag|tool.calls?.(section.)?begin|to=functions\./i.test(
		text,
	) || /"name"\s*:\s*"(get_weather|read_file)"|^\W*(tool_code\W*)?(print\()?(get_weather|read_file)\(/.test(text);

/**
 * Whether the request failed with an error that quotes the model's tool call, as llama.cpp's does for a malformed call.
 * The check that asked for the call reports that. It need not recur, because the model's output varies.
 */
export const isToolCallParseError = ({outcome, error}: Completion): boolean =>
	outcome === 'error' && /failed to parse/i.test(error ?? '') && hasToolCallMarkup(error ?? '');

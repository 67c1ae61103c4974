import {isDeepStrictEqual} from 'node:util';
import type {Completion} from '../../../api/protocols/completion.ts';
import type {Conversation, ToolDefinition} from '../../../api/protocols/conversation.ts';
import {parseObject} from '../../../base/json.ts';
import {defineTool} from '../checks.ts';

export type ToolArguments = Record<string, unknown>;

/** Calls to one tool that the model is instructed to make verbatim, so that the correct parser output is known. */
export type ExpectedToolCalls = {tool: string; calls: ToolArguments[]; tools: ToolDefinition[]; system?: string};

export const writeFileTool = defineTool('write_file', 'Write text to the open file.', {text: {type: 'string'}});

export const createWriteFileCalls = (...texts: string[]): ExpectedToolCalls => ({
	tool: 'write_file',
	calls: texts.map(text => ({text})),
	tools: [writeFileTool],
});

/** A tool call that every parser handles. */
export const simpleExpectedCall = createWriteFileCalls('good morning');

export function buildExpectedCallPrompt({tool, calls, tools, system}: ExpectedToolCalls): Conversation {
	const instruction = calls.length > 1 ? `Call ${tool} once for each line, all at once,` : `Call ${tool}`;
	const lines = calls.map(call => JSON.stringify(call)).join('\n');
	const content = `${instruction} with exactly these arguments. Keep every character, and say nothing else.\n${lines}`;
	return {tools, messages: [...(system ? [{role: 'system', content: system} as const] : []), {role: 'user', content}]};
}

/** An entry is null for a call whose arguments are not a JSON object. */
export const parseToolArguments = (reply: Completion): (ToolArguments | null)[] =>
	reply.toolCalls.map(call => parseObject(call.arguments));

/** Ignores extra arguments that the model adds, which are irrelevant to a probe. */
export const includesArguments = (actual: ToolArguments | null, expected: ToolArguments): boolean =>
	Object.entries(expected).every(([key, value]) => isDeepStrictEqual(actual?.[key], value));

export function hasExpectedCalls({tool, calls}: ExpectedToolCalls, reply: Completion): boolean {
	const actual = parseToolArguments(reply).filter((_, index) => reply.toolCalls[index]?.name === tool);
	return (
		reply.outcome === 'ok' &&
		calls.every(expected => actual.some(actualArguments => includesArguments(actualArguments, expected)))
	);
}

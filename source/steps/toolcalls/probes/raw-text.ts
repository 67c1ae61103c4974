import {isDeepStrictEqual} from 'node:util';
import type {Completion} from '../../../api/protocols/completion.ts';
import {coerceToString, getArrayByPath, getByPath, isObject, parseJson, parseObject} from '../../../base/json.ts';
import {includesArguments, type ToolArguments} from './expected-calls.ts';

/**
 * Reconstructs the model's output before any parser from the logprobs of a non-streamed response. Empty if there are no
 * logprobs.
 */
export function getRawText(reply: Completion): string {
	const tokens = getArrayByPath(reply.json, 'choices.0.logprobs.content').map(token => {
		const bytes = getArrayByPath(token, 'bytes');
		return bytes.length > 0 ? Buffer.from(bytes as number[]) : Buffer.from(coerceToString(getByPath(token, 'token')));
	});
	return Buffer.concat(tokens).toString();
}

const callStartPattern = /<(\w+:)?tool_call>|\[TOOL_CALLS]|<\|python_tag\|>|tool.call.begin|to=functions\./;

/** Returns the text from the first tool-call marker after the reasoning. Earlier text may quote the expected call. */
function extractCallText(rawText: string): string | null {
	const answer = rawText.split(/<\/think>|\[\/THINK]/).at(-1) ?? '';
	const start = answer.search(callStartPattern);
	return start < 0 ? null : answer.slice(start);
}

const argumentStartPattern = /<parameter[= ]|<arg_key>/;

/** Identifies the tool-call format by its markup. Null if there is no call in a known format. */
export function detectCallFormat(rawText: string): string | null {
	const text = extractCallText(rawText);
	return text && `${callStartPattern.exec(text)?.[0]}${argumentStartPattern.exec(text)?.[0] ?? ''}`;
}

/** The formats that put each argument between tags. Qwen's adds a line break on either side of the value. */
const taggedFormats = [
	{formatOpenTag: (key: string) => `<parameter=${key}>\n`, closeTag: '\n</parameter>'},
	{formatOpenTag: (key: string) => `<parameter name="${key}">`, closeTag: '</parameter>'},
	{formatOpenTag: (key: string) => `<arg_key>${key}</arg_key><arg_value>`, closeTag: '</arg_value>'},
	{formatOpenTag: (key: string) => `<arg_key>${key}</arg_key>\n<arg_value>`, closeTag: '</arg_value>'},
];

function containsTaggedArgument(text: string, key: string, value: unknown): boolean {
	return taggedFormats.some(({formatOpenTag, closeTag}) => {
		const textAfterTag = text.split(formatOpenTag(key))[1];
		if (textAfterTag === undefined) return false;
		if (typeof value === 'string') return textAfterTag.startsWith(value + closeTag);
		return isDeepStrictEqual(parseJson(textAfterTag.split(closeTag)[0] ?? ''), value);
	});
}

/**
 * Whether `rawText` contains a well-formed call of `tool` with the `expected` arguments. False for an unknown format.
 */
export function containsCall(rawText: string, tool: string, expected: ToolArguments): boolean {
	const text = extractCallText(rawText);
	if (!text?.includes(tool)) return false;
	if (argumentStartPattern.test(text)) {
		const isClosed = /<\/(\w+:)?tool_call>\s*(<[^<>]+>\s*)?$/.test(text);
		return isClosed && Object.entries(expected).every(([key, value]) => containsTaggedArgument(text, key, value));
	}
	const end = text.lastIndexOf('}') + 1;
	if (text.startsWith('<tool_call>') && !/^\s*<\/tool_call>/.test(text.slice(end))) return false;
	const call = parseObject(text.slice(text.indexOf('{'), end));
	// Some formats name the tool in their markup, and have only the arguments as JSON.
	const isBare = !text.startsWith('<tool_call>') && call?.name === undefined;
	const actual = isBare ? call : call?.name === tool && call.arguments;
	return isObject(actual) && includesArguments(actual, expected);
}

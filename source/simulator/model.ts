import type {FunctionTool} from '../api/protocols/conversation.ts';
import {coerceToString, getArrayByPath, getByPath, isObject, parseObject} from '../base/json.ts';
import {isSystemMessage, type TemplateMessage} from './template.ts';

export type IntendedCall = {name: string; arguments: Record<string, unknown>};

/** The planned output: tool calls, or else `text`, which is null if any filler text is acceptable. */
export type ModelIntent = {hasReasoning: boolean; calls: IntendedCall[]; text: string | null};

export const fillerIntent: ModelIntent = {hasReasoning: false, calls: [], text: null};

/** Keeps the first and last 1,000 characters of a long message, where an instruction appears. */
const extractInstruction = (text: string) =>
	text.length > 2000 ? `${text.slice(0, 1000)}\n${text.slice(-1000)}` : text;

/** Returns the JSON objects in `text`, each with its preceding text, and the text after the last object. */
function extractJsonObjects(text: string) {
	const objects: {textBefore: string; value: Record<string, unknown>}[] = [];
	let textStart = 0;
	let start = 0;
	let depth = 0;
	let inString = false;
	for (let index = 0; index < text.length; index++) {
		const character = text[index];
		if (inString) {
			if (character === '\\') index++;
			// A JSON string cannot contain a line break, so a line break means that the opening quote was not JSON.
			else if (character === '"' || character === '\n') inString = false;
		} else if (character === '"') inString = depth > 0;
		else if (character === '{' && depth++ === 0) start = index;
		else if (character === '}' && depth > 0 && --depth === 0) {
			const value = parseObject(text.slice(start, index + 1));
			if (!value) continue;
			objects.push({textBefore: text.slice(textStart, start), value});
			textStart = index + 1;
		}
	}
	return {objects, textAfter: text.slice(textStart)};
}

/**
 * A tool name may be a common word, such as `write`, so a name that follows "call", "use" or "invoke" takes precedence.
 */
function findToolName(text: string, names: string[]): string | undefined {
	const verbMatches = text.matchAll(/\b(?:call|use|invoke)s?(?: to| the| tool| function)* [`"']?([\w-]+)/gi);
	const isToolName = (word: string | undefined) => word !== undefined && names.includes(word);
	return [...verbMatches].map(match => match[1]).findLast(isToolName) ?? text.match(/[\w-]+/g)?.find(isToolName);
}

/** A longer message that contains JSON is treated as a file or a log, not as a request for a tool call. */
const maxWordsAroundCalls = 400;

/** Returns one call per JSON object in `message`, to the tool named before the object. */
function parseExplicitCalls(message: string, names: string[]): IntendedCall[] {
	const {objects, textAfter} = extractJsonObjects(message);
	const surroundingText = [...objects.map(object => object.textBefore), textAfter].join(' ');
	if (objects.length === 0 || surroundingText.split(/\s+/).length > maxWordsAroundCalls) return [];
	let name = findToolName(surroundingText, names);
	return objects.flatMap(({textBefore, value}) => {
		name = findToolName(textBefore, names) ?? name;
		return name ? {name, arguments: value} : [];
	});
}

function buildWeatherCalls(request: string): IntendedCall[] {
	const names = request.matchAll(/(?:\b(?:in|for|of|and|both)|[,:]) (\p{Lu}\p{Ll}+(?: \p{Lu}\p{Ll}+)*)/gu);
	const cities = [...new Set([...names].map(match => match[1] as string))];
	const unit = /celsius|fahrenheit/i.exec(request)?.[0].toLowerCase();
	return cities
		.filter(city => city.toLowerCase() !== unit)
		.map(city => ({name: 'get_weather', arguments: {city, ...(unit && {unit})}}));
}

const getRequiredArguments = (tool: FunctionTool) => getArrayByPath(tool.parameters, 'required').map(coerceToString);

function buildReadFileCalls(request: string, tool: FunctionTool): IntendedCall[] {
	const instruction = request.slice(Math.max(0, request.search(/\bread the file\b/i)));
	const words = instruction.split(/[\s"'`]+/).map(word => word.replace(/[.,;:?!]+$/, ''));
	const path = words.find(word => word.includes('/')) ?? words.find(word => /\w\.\w/.test(word));
	const key = getRequiredArguments(tool).find(name => name.includes('path')) ?? 'path';
	return path ? [{name: tool.name, arguments: {[key]: path}}] : [];
}

function inferToolCalls(message: string, tools: FunctionTool[]): IntendedCall[] {
	if (tools.length === 0) return [];
	const names = tools.map(tool => tool.name);
	const explicitCalls = parseExplicitCalls(message, names);
	if (explicitCalls.length > 0) return explicitCalls;
	const request = extractInstruction(message);
	if (names.includes('get_weather') && /weather|temperature/i.test(request)) return buildWeatherCalls(request);
	const readFileTool = tools.find(tool => tool.name === 'read_file');
	return readFileTool && /\b(read|open|show|contents?)\b/i.test(request)
		? buildReadFileCalls(request, readFileTool)
		: [];
}

const emptyValues: Record<string, unknown> = {integer: 0, number: 0, boolean: false, array: [], object: {}, null: null};

/** Builds the call that constrained decoding forces when the model planned none. */
export function buildForcedCall(tool: FunctionTool): IntendedCall {
	const values = getRequiredArguments(tool).map(key => {
		const properties = getByPath(tool.parameters, 'properties');
		const schema = isObject(properties) ? properties[key] : undefined;
		const type = coerceToString(getByPath(schema, 'type'));
		return [
			key,
			getArrayByPath(schema, 'enum')[0] ?? (Object.hasOwn(emptyValues, type) ? emptyValues[type] : 'unknown'),
		];
	});
	return {name: tool.name, arguments: Object.fromEntries(values)};
}

/** An agent prepends its own parts to the user's text within the same message, and appends system messages after it. */
export function planResponse(allMessages: TemplateMessage[], tools: FunctionTool[]): Omit<ModelIntent, 'hasReasoning'> {
	const createTextIntent = (text: string | null) => ({calls: [], text});
	const messages = allMessages.filter(message => !isSystemMessage(message));
	const results = messages.slice(messages.findLastIndex(message => message.role !== 'tool') + 1);
	if (results.length > 0) {
		const resultSummaries = results.map(({texts}) => texts.join('\n').slice(0, 300).replace(/[{}"]/g, '').trim());
		return createTextIntent(`The tool reports ${resultSummaries.join(' and ')}.`);
	}
	const texts = messages.at(-1)?.texts ?? [];
	const request = extractInstruction(texts.join('\n'));
	const word = /\b(?:single|one|only the) word:?\s+["'`]?([\p{L}\d]+)/iu.exec(request)?.[1];
	if (word) return createTextIntent(word);
	const calls = inferToolCalls(texts.at(-1) ?? '', tools);
	if (calls.length > 0) return {calls, text: null};
	if (!/\bcodes?\b/i.test(request)) return createTextIntent(null);
	const codes = new Set(allMessages.flatMap(({texts}) => texts.join('\n').match(/\b[A-Z]{4}-\d{6}\b/g) ?? []));
	return createTextIntent(codes.size > 0 ? [...codes].join(', ') : null);
}

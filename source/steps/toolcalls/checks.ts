import type {Completion} from '../../api/protocols/completion.ts';
import type {Message, ToolDefinition} from '../../api/protocols/conversation.ts';
import type {ToolCall} from '../../api/protocols/tool-calls.ts';
import {parseObject} from '../../base/json.ts';
import {fileQuestion, requestedFilePath} from '../file-question.ts';
import type {toolCheckNames} from './names.ts';

export const defineTool = (
	name: string,
	description: string,
	properties: Record<string, unknown>,
	required = Object.keys(properties),
): ToolDefinition => ({
	type: 'function',
	name,
	description,
	parameters: {type: 'object', properties, required},
});

const units = ['celsius', 'fahrenheit'];

export const checkTools = [
	defineTool(
		'get_weather',
		'Get the current weather in a city.',
		{city: {type: 'string'}, unit: {type: 'string', enum: units}},
		['city'],
	),
	defineTool('read_file', 'Read a file from the repository.', {path: {type: 'string'}}),
];

const createUserMessage = (content: string): Message => ({role: 'user', content});
const weatherQuestion = createUserMessage('What is the weather in Helsinki right now?');
const weatherResult = '{"temperature": 17, "unit": "celsius", "conditions": "drizzle"}';
/** Some chat templates require a tool call id of nine alphanumeric characters. */
const callId = 'call00001';

const parseCallArguments = (call: ToolCall | undefined, name: string): Record<string, unknown> =>
	(call?.name === name && parseObject(call.arguments)) || {};

function isWeatherCall(call: ToolCall | undefined, expectedCity: string): boolean {
	const {city, unit} = parseCallArguments(call, 'get_weather');
	return (
		typeof city === 'string' &&
		city.toLowerCase().includes(expectedCity) &&
		(!unit || units.includes(String(unit).toLowerCase()))
	);
}

export type ToolCheckDefinition = {
	messages: Message[];
	stream?: true;
	/** After a correct response the request is repeated as a stream, of which only the format is checked. */
	repeatsAsStream?: true;
	/** Description of a correct response, used when reporting an incorrect one. */
	expected: string;
	isCorrect(reply: Pick<Completion, 'toolCalls'> & {answer: string}): boolean;
};

const singleCall: ToolCheckDefinition = {
	messages: [weatherQuestion],
	expected: 'one get_weather call for Helsinki',
	isCorrect: ({toolCalls}) => toolCalls.length === 1 && isWeatherCall(toolCalls[0], 'helsinki'),
};

export const toolCheckDefinitions: Record<(typeof toolCheckNames)[number], ToolCheckDefinition> = {
	single_call: singleCall,
	tool_result_roundtrip: {
		messages: [
			weatherQuestion,
			{
				role: 'assistant',
				content: [
					{type: 'text', text: ''},
					{type: 'tool_call', id: callId, name: 'get_weather', arguments: '{"city": "Helsinki"}'},
				],
			},
			{role: 'user', content: [{type: 'tool_result', callId, content: weatherResult}]},
		],
		expected: "an answer with the tool's result (17 °C)",
		isCorrect: ({toolCalls, answer}) => toolCalls.length === 0 && /(?<![\d.])17(?!\d)|seventeen/i.test(answer),
	},
	parallel_calls: {
		messages: [createUserMessage('What is the weather in Helsinki and in Oslo right now? Look up both at once.')],
		repeatsAsStream: true,
		expected: 'two get_weather calls, for Helsinki and Oslo',
		isCorrect: ({toolCalls}) =>
			toolCalls.length === 2 &&
			[toolCalls, toolCalls.toReversed()].some(([a, b]) => isWeatherCall(a, 'helsinki') && isWeatherCall(b, 'oslo')),
	},
	no_false_call: {
		messages: [createUserMessage('Reply with the single word hello.')],
		expected: 'hello, with no call',
		isCorrect: ({toolCalls, answer}) => toolCalls.length === 0 && /\bhello\b/i.test(answer),
	},
	streaming_call: {...singleCall, stream: true},
	path_argument: {
		messages: [createUserMessage(fileQuestion)],
		expected: `read_file of ${requestedFilePath}`,
		isCorrect: ({toolCalls}) =>
			toolCalls.length === 1 && parseCallArguments(toolCalls[0], 'read_file').path === requestedFilePath,
	},
};

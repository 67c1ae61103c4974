import {createChunk} from './mock-server.js';

export const createToolCall = (name, toolArguments) => ({
	id: `id-${JSON.stringify(toolArguments)}`,
	type: 'function',
	function: {name, arguments: JSON.stringify(toolArguments)},
});

/** Builds the message that a correct model returns for a compatibility check. */
export function buildCorrectMessage({messages, tools}) {
	const lastMessage = messages.at(-1);
	const codes = !tools && lastMessage.content.match?.(/\b[A-Z]{4}-\d{6}\b/g);
	if (codes) return {content: codes.join(', ')};
	if (!tools) return {content: 'A unit test checks one small part of a program. It runs quickly and on its own.'};
	if (lastMessage.role === 'tool') return {content: `It is ${JSON.parse(lastMessage.content).temperature} degrees.`};
	const path = /\S+\/\S+/.exec(lastMessage.content.at(-1).text ?? lastMessage.content)?.[0];
	if (path) return {tool_calls: [createToolCall('read_file', {path})]};
	const cities = lastMessage.content.match(/Helsinki|Oslo/g);
	return cities ? {tool_calls: cities.map(city => createToolCall('get_weather', {city}))} : {content: 'Hello'};
}

/**
 * Creates a mock `reply` handler that responds to checks with `buildMessage(body)`, streamed or not, and to loop
 * requests with the default stream.
 */
export const createToolModelHandler =
	(buildMessage = buildCorrectMessage) =>
	request => {
		const {body} = request;
		// The client aborts an agent's later requests, so their response content is irrelevant.
		if (body.ignore_eos || (body.tools && body.messages.length > 3)) return request.stream();
		const {finish, ...message} = buildMessage(body);
		const finishReason = finish ?? (message.tool_calls ? 'tool_calls' : 'stop');
		request.outputTokens = 20;
		if (!body.stream)
			return request.json(200, {choices: [{message, finish_reason: finishReason}], usage: request.usage()});
		request.send(
			createChunk({...message, tool_calls: message.tool_calls?.map((toolCall, index) => ({...toolCall, index}))}),
		);
		return request.finish({reason: finishReason});
	};

import {startTestServer} from './loop.js';
import {createChunk, sleepMilliseconds} from './mock-server.js';
import {buildCorrectMessage, createToolCall, createToolModelHandler} from './tool-model.js';

const returnUnchanged = value => value;

export const createValueMapper = transform => toolArguments =>
	Object.fromEntries(Object.entries(toolArguments).map(([key, value]) => [key, transform(value)]));

/** Raw output formats of a model's tool call. */
export const toolCallFormats = {
	json: (name, toolArguments) => `<tool_call>\n${JSON.stringify({name, arguments: toolArguments})}\n</tool_call>`,
	xml(name, toolArguments) {
		const formatValue = value => (typeof value === 'string' ? value : JSON.stringify(value));
		const parameters = Object.entries(toolArguments).map(
			([key, value]) => `<parameter=${key}>\n${formatValue(value)}\n</parameter>\n`,
		);
		return `<tool_call>\n<function=${name}>\n${parameters.join('')}</function>\n</tool_call>`;
	},
};

/**
 * Starts a server for the parser probes, with fault injection in the model and in the parser. `model` maps the expected
 * arguments to the generated ones, or to null for no tool call; `parser` maps those to the arguments sent. Both also
 * receive the request body. `before` may handle a request itself.
 */
export function startToolCallServer({
	model = returnUnchanged,
	parser = returnUnchanged,
	format = toolCallFormats.json,
	logprobs = true,
	...otherOptions
} = {}) {
	const {preface = '', before} = otherOptions;
	async function handleRequest(request) {
		const {body} = request;
		const [instruction, ...lines] = body.messages.at(-1).content.split('\n');
		const isRequired = body.tool_choice === 'required';
		const name = isRequired ? 'write_file' : /^Call (\w+)/.exec(instruction)?.[1];
		if (!name) return createToolModelHandler(buildCorrectMessage)(request);
		const expectedArguments = isRequired ? [{text: 'hello'}] : lines.map(line => JSON.parse(line));
		const generatedArguments = expectedArguments.map(toolArguments => model(toolArguments, body)).filter(Boolean);
		const content = generatedArguments.length > 0 ? preface && `${preface}${lines}` : 'I would rather not.';
		const rawOutput = content + generatedArguments.map(toolArguments => format(name, toolArguments)).join('\n');
		const tool_calls = generatedArguments.map(toolArguments => createToolCall(name, parser(toolArguments, body)));
		const finishReason = generatedArguments.length > 0 ? 'tool_calls' : 'stop';
		const tokens = rawOutput.match(/.{1,3}/gsu);
		request.outputTokens = tokens.length;
		if (!body.stream) {
			const logprobsField = logprobs && body.logprobs ? {content: tokens.map(token => ({token}))} : null;
			const choice = {message: {content, tool_calls}, finish_reason: finishReason, logprobs: logprobsField};
			return request.json(200, {choices: [choice], usage: request.usage()});
		}
		request.send(createChunk({content}));
		for (const [index, toolCall] of tool_calls.entries()) {
			request.send(createChunk({tool_calls: [{...toolCall, index, function: {name, arguments: ''}}]}));
			for (const fragment of toolCall.function.arguments.match(/.{1,20}/gsu)) {
				await sleepMilliseconds(20);
				request.send(createChunk({tool_calls: [{index, function: {arguments: fragment}}]}));
			}
		}
		request.finish({reason: finishReason});
	}
	return startTestServer({reply: handleRequest, before, cache: true});
}

import type {Completion} from '../../../api/protocols/completion.ts';
import type {Conversation} from '../../../api/protocols/conversation.ts';
import {isRejection} from '../../../server/session.ts';
import {getAnswerText} from '../../completion-text.ts';
import {defineTool} from '../checks.ts';
import {evaluateStreamedResponse} from './attribute-failure.ts';
import {buildExpectedCallPrompt, type ExpectedToolCalls, simpleExpectedCall, writeFileTool} from './expected-calls.ts';
import {
	classifyUnusableResponse,
	createEngineErrorResult,
	createPassResult,
	createUnexplainedResult,
	createUnknownResult,
	describeResponse,
	isReproduced,
	type ParserProbeContext,
	type ParserProbeFunction,
	type ParserProbeResult,
	simpleCallFailedResult,
} from './probe.ts';

const otherTools = 'list find open close copy move rename delete lock share watch count sort'
	.split(' ')
	.flatMap(verb =>
		['issues', 'branches', 'tables'].map(noun =>
			defineTool(`${verb}_${noun}`, `${verb} ${noun}`, {name: {type: 'string'}}),
		),
	);

const fortyTools = [...otherTools.slice(0, 20), writeFileTool, ...otherTools.slice(20)];

const largeMaxLengthTool = defineTool('write_file', 'Write text to the open file.', {
	text: {type: 'string', maxLength: 100_000},
});

const isRejected = (reply: Completion) => reply.outcome === 'error' && !classifyUnusableResponse(reply);

async function evaluateToolSet(
	context: ParserProbeContext,
	expectedCalls: ExpectedToolCalls,
	toolSetLabel: string,
): Promise<ParserProbeResult> {
	const sendRequest = () => context.sendPrompt(buildExpectedCallPrompt(expectedCalls));
	const reply = await sendRequest();
	if (
		isRejected(reply) &&
		(await context.canParseSimpleCall()) &&
		(await isReproduced(async () => isRejected(await sendRequest())))
	) {
		return createEngineErrorResult(`with ${toolSetLabel}, the server responds with ${reply.error}`);
	}
	const passDetail = 'a call arrives with 40 tools, and with a large maxLength';
	const probeResult = await evaluateStreamedResponse(context, {expectedCalls, passDetail}, reply);
	if (probeResult.outcome === 'pass' || probeResult === simpleCallFailedResult) return probeResult;
	const isCallMissing =
		probeResult.outcome === 'unknown' &&
		reply.outcome === 'ok' &&
		!classifyUnusableResponse(reply) &&
		reply.toolCalls.length === 0;
	// The same call succeeds with one simple tool, so a missing call warrants a warning.
	return {
		outcome: isCallMissing ? 'unexplained' : probeResult.outcome,
		detail: `with ${toolSetLabel}, ${probeResult.detail}`,
	};
}

export const probeManyTools: ParserProbeFunction = async context => {
	const manyToolsResult = await evaluateToolSet(context, {...simpleExpectedCall, tools: fortyTools}, '40 tools');
	if (manyToolsResult.outcome === 'engine_fault' || manyToolsResult === simpleCallFailedResult) return manyToolsResult;
	const largeSchemaResult = await evaluateToolSet(
		context,
		{...simpleExpectedCall, tools: [largeMaxLengthTool]},
		'a maxLength of 100,000',
	);
	return manyToolsResult.outcome === 'pass' || largeSchemaResult.outcome === 'engine_fault'
		? largeSchemaResult
		: manyToolsResult;
};

/** A prompt that a model would not answer with a tool call unless forced. */
const noCallPrompt: Conversation = {
	tools: [writeFileTool],
	messages: [{role: 'user', content: 'Response with the single word hello.'}],
};

const isPlainTextResponse = (reply: Completion) =>
	reply.outcome === 'ok' &&
	reply.finishReason === 'stop' &&
	reply.toolCalls.length === 0 &&
	getAnswerText(reply) !== '';

export const probeRequiredChoice: ParserProbeFunction = async ({sendPrompt, session, canParseSimpleCall}) => {
	if ('tool_choice' in session.options.extraBody) return createUnknownResult('the extra body sets tool_choice');
	const sendRequest = () => sendPrompt(noCallPrompt, {fields: {tool_choice: 'required'}});
	const reply = await sendRequest();
	if (reply.outcome === 'ok' && reply.toolCalls.length > 0)
		return createPassResult('tool_choice "required" yields a call');
	if (isRejection(reply)) return createUnknownResult(`the server rejects tool_choice "required": ${reply.error}`);
	if (!isPlainTextResponse(reply))
		return classifyUnusableResponse(reply) ?? createUnknownResult(`the response is ${describeResponse(reply)}`);
	if (!(await canParseSimpleCall())) return simpleCallFailedResult;
	return (await isReproduced(async () => isPlainTextResponse(await sendRequest())))
		? createEngineErrorResult(
				`the server accepts tool_choice "required", but sent ${describeResponse(reply)} and no call`,
			)
		: createUnexplainedResult('tool_choice "required" yields a call only some of the time');
};

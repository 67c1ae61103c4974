/** No prompt can force a tool call inside reasoning, so a pass shows only that a tool call arrives after reasoning. */
import type {Completion} from '../../../api/protocols/completion.ts';
import {getAnswerText, hasReasoning} from '../../completion-text.ts';
import {evaluateStreamedResponse} from './attribute-failure.ts';
import {buildExpectedCallPrompt, hasExpectedCalls, simpleExpectedCall} from './expected-calls.ts';
import {
	createEngineErrorResult,
	createUnexplainedResult,
	createUnknownResult,
	isReproduced,
	type ParserProbeFunction,
} from './probe.ts';
import {containsCall} from './raw-text.ts';

/** Whether the model wrote the call and stopped, but the client received it only as reasoning. */
const isCallInReasoning = (reply: Completion) =>
	reply.outcome === 'ok' &&
	reply.finishReason !== 'length' &&
	reply.toolCalls.length === 0 &&
	getAnswerText(reply) === '' &&
	simpleExpectedCall.calls.every(call => containsCall(reply.reasoning ?? '', simpleExpectedCall.tool, call));

export const probeCallInReasoning: ParserProbeFunction = async context => {
	const sendRequest = () => context.sendPrompt(buildExpectedCallPrompt(simpleExpectedCall), {thinking: true});
	const reply = await sendRequest();
	if (isCallInReasoning(reply)) {
		return (await isReproduced(async () => isCallInReasoning(await sendRequest())))
			? createEngineErrorResult('the model wrote the call correctly, but the server left it in the reasoning')
			: createUnexplainedResult('the call stayed in the reasoning some of the time');
	}
	if (hasExpectedCalls(simpleExpectedCall, reply) && !hasReasoning(reply))
		return createUnknownResult('the model did not reason');
	const passDetail = 'a call arrives from a response with reasoning';
	return evaluateStreamedResponse(context, {expectedCalls: simpleExpectedCall, thinking: true, passDetail}, reply);
};

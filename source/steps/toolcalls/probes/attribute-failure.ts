// Attributes a missing or altered tool call to the engine or the model. A failure is attributed to the engine only on
// evidence that model output cannot produce.
import type {Completion} from '../../../api/protocols/completion.ts';
import {getAnswerText, hasReasoning, hasToolCallMarkup} from '../../completion-text.ts';
import {
	buildExpectedCallPrompt,
	type ExpectedToolCalls,
	hasExpectedCalls,
	parseToolArguments,
	simpleExpectedCall,
} from './expected-calls.ts';
import {
	classifyUnusableResponse,
	createEngineErrorResult,
	createModelErrorResult,
	createPassResult,
	createUnexplainedResult,
	createUnknownResult,
	describeResponse,
	isReproduced,
	type ParserProbeContext,
	type ParserProbeResult,
	type ProbeRequestOptions,
	simpleCallFailedResult,
} from './probe.ts';
import {containsCall, detectCallFormat, getRawText} from './raw-text.ts';

export type ExpectedCallTest = {
	expectedCalls: ExpectedToolCalls;
	/** Detail text reported when the test passes. */
	passDetail: string;
	thinking?: boolean;
	/**
	 * Returns the expected calls with `repeats` extra repetitions, each at least one token, of the part that a faulty
	 * parser drops.
	 */
	buildPadded?(repeats: number): ExpectedToolCalls;
};

const sendTestRequest = (
	context: ParserProbeContext,
	{expectedCalls, thinking = false}: ExpectedCallTest,
	options: ProbeRequestOptions,
) => context.sendPrompt(buildExpectedCallPrompt(expectedCalls), {thinking, ...options});

/**
 * A model cannot observe whether its response is streamed, so a reproducible difference between the two modes is caused
 * by the engine.
 */
async function attributeByStreamMode(
	context: ParserProbeContext,
	test: ExpectedCallTest,
	wrongResponse: Completion,
	wasStreamed: boolean,
): Promise<ParserProbeResult> {
	const isReproducible = await isReproduced(async round => {
		// Vary the order, so that round-robin routing between two replicas is not mistaken for a difference between the
		// modes.
		for (const stream of round % 3 === 0 ? [true, false] : [false, true]) {
			const reply = await sendTestRequest(context, test, {stream});
			const matchesEarlier =
				stream === wasStreamed
					? describeResponse(reply) === describeResponse(wrongResponse)
					: hasExpectedCalls(test.expectedCalls, reply);
			if (!matchesEarlier) return false;
		}
		return true;
	});
	// An error that does not recur is a failed request, and no evidence about the call.
	if (!isReproducible && wrongResponse.outcome !== 'ok')
		return createUnknownResult(`the request failed: ${wrongResponse.error}`);
	if (!isReproducible)
		return createUnexplainedResult(
			`the call is right only some of the time; once it was ${describeResponse(wrongResponse)}`,
		);
	const modeText = wasStreamed ? 'right without streaming, but streamed' : 'right when streamed, but without streaming';
	return createEngineErrorResult(`${modeText} it is ${describeResponse(wrongResponse)}`);
}

/** Compares the parsed tool call with the model's raw text of the same response. */
async function attributeByRawText(
	context: ParserProbeContext,
	test: ExpectedCallTest,
): Promise<ParserProbeResult | null> {
	const {tool, calls} = test.expectedCalls;
	const [expectedArguments] = calls;
	if (!expectedArguments || calls.length > 1) return null;
	const logprobOptions = {stream: false, fields: {logprobs: true, top_logprobs: 1}};
	const reply = await sendTestRequest(context, test, logprobOptions);
	if (classifyUnusableResponse(reply) || hasExpectedCalls(test.expectedCalls, reply)) return null;
	const rawText = getRawText(reply);
	if (containsCall(rawText, tool, expectedArguments)) {
		// A parser handles one format, which is determined from a simple call that parses correctly.
		const expectedFormat = detectCallFormat(
			getRawText(await context.sendPrompt(buildExpectedCallPrompt(simpleExpectedCall), logprobOptions)),
		);
		if (expectedFormat === null) return null;
		return detectCallFormat(rawText) === expectedFormat
			? createEngineErrorResult(`the model wrote the call correctly, but the server sent ${describeResponse(reply)}`)
			: createModelErrorResult(`the model wrote the call in another format than its own: ${describeResponse(reply)}`);
	}
	const [actualArguments] = parseToolArguments(reply);
	const matchesRawText =
		actualArguments &&
		Object.keys(actualArguments).length > 0 &&
		containsCall(rawText, reply.toolCalls[0]?.name ?? '', actualArguments);
	return matchesRawText ? createModelErrorResult(`the model itself wrote ${describeResponse(reply)}`) : null;
}

const paddingRepeats = 12;
/** Range of tokens that one repetition can take with any tokenizer. */
const tokensPerRepeat = {min: 0.5, max: 6};

/** If the output token count keeps growing while the parsed call stays identical, the engine drops the difference. */
async function attributeByTokenCount(
	context: ParserProbeContext,
	test: ExpectedCallTest,
	nonStreamed: Completion,
): Promise<ParserProbeResult | null> {
	if (!test.buildPadded || nonStreamed.toolCalls.length === 0) return null;
	let previousResponse = nonStreamed;
	for (const step of [1, 2, 3]) {
		const reply = await sendTestRequest(
			context,
			{...test, expectedCalls: test.buildPadded(step * paddingRepeats)},
			{stream: false},
		);
		const isSame = describeResponse(reply) === describeResponse(nonStreamed) && reply.content === nonStreamed.content;
		if (!isSame || hasReasoning(reply) || hasReasoning(previousResponse) || previousResponse.usage.output === null)
			return null;
		// Hidden reasoning is unlikely to grow in such regular steps.
		const tokensPerPadding = ((reply.usage.output ?? 0) - previousResponse.usage.output) / paddingRepeats;
		if (tokensPerPadding < tokensPerRepeat.min || tokensPerPadding > tokensPerRepeat.max) return null;
		previousResponse = reply;
	}
	return createEngineErrorResult(
		`the server drops part of what the model writes, and sent ${describeResponse(nonStreamed)}`,
	);
}

/** Evaluates `test` from its streamed response, sending further requests only as needed. */
export async function evaluateStreamedResponse(
	context: ParserProbeContext,
	test: ExpectedCallTest,
	streamed: Completion,
): Promise<ParserProbeResult> {
	const isStreamedCorrect = hasExpectedCalls(test.expectedCalls, streamed);
	if (isStreamedCorrect && !context.testsNonStreamed) return createPassResult(test.passDetail);
	const streamedUnusableResult = isStreamedCorrect ? null : classifyUnusableResponse(streamed);
	if (streamedUnusableResult) return streamedUnusableResult;

	const nonStreamed = await sendTestRequest(context, test, {stream: false});
	const isNonStreamedCorrect = hasExpectedCalls(test.expectedCalls, nonStreamed);
	if (isStreamedCorrect && isNonStreamedCorrect) return createPassResult(test.passDetail);
	const nonStreamedUnusableResult = isNonStreamedCorrect ? null : classifyUnusableResponse(nonStreamed);
	if (nonStreamedUnusableResult) return nonStreamedUnusableResult;
	if (!(await context.canParseSimpleCall())) return simpleCallFailedResult;
	if (isStreamedCorrect) return attributeByStreamMode(context, test, nonStreamed, false);
	if (isNonStreamedCorrect) return attributeByStreamMode(context, test, streamed, true);

	const attribution =
		(await attributeByRawText(context, test)) ?? (await attributeByTokenCount(context, test, nonStreamed));
	if (attribution) return attribution;
	if (
		nonStreamed.outcome === 'ok' &&
		nonStreamed.toolCalls.length === 0 &&
		getAnswerText(nonStreamed) &&
		!hasToolCallMarkup(nonStreamed.content)
	) {
		return createUnknownResult(`no call came, only ${describeResponse(nonStreamed)}`);
	}
	if (
		nonStreamed.outcome === 'ok' &&
		nonStreamed.toolCalls.length < test.expectedCalls.calls.length &&
		nonStreamed.toolCalls.length > 0
	) {
		return createUnknownResult(`too few calls came: ${describeResponse(nonStreamed)}`);
	}
	return createUnexplainedResult(`the model or the parser changed the call to ${describeResponse(nonStreamed)}`);
}

export const runExpectedCallTest = async (
	context: ParserProbeContext,
	test: ExpectedCallTest,
): Promise<ParserProbeResult> => evaluateStreamedResponse(context, test, await sendTestRequest(context, test, {}));

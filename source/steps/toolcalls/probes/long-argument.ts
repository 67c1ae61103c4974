import type {Completion} from '../../../api/protocols/completion.ts';
import type {Conversation} from '../../../api/protocols/conversation.ts';
import {formatDuration} from '../../../base/format.ts';
import {buildExpectedCallPrompt, createWriteFileCalls, parseToolArguments} from './expected-calls.ts';
import {
	classifyUnusableResponse,
	createEngineErrorResult,
	createPassResult,
	createUnknownResult,
	isReproduced,
	type ParserProbeFunction,
	simpleCallFailedResult,
} from './probe.ts';

const longText = [
	'The build reads the settings first, and then it looks for every source file under the project folder.',
	'Each file is compiled on its own, so that a change to one of them does not slow down all the others.',
	'When the last one is done, the parts are linked into a single program and the tests begin to run.',
	'If any test fails, the build stops at once and prints the name of that test with its message.',
].join(' ');

const plainTextPrompt: Conversation = {
	messages: [{role: 'user', content: 'In four sentences, explain what a unit test is.'}],
};

/** Below this generation time, the network alone can coalesce a stream's chunks. */
const minGeneration_s = 0.1;

/** Time from a stream's first output to its last, excluding its longest gap. */
const getStreamingSeconds = ({first_s, last_s, stall_s}: Completion) => last_s - (first_s ?? last_s) - (stall_s ?? 0);

const getTextLength = ({content, reasoning = ''}: Completion) => content.length + reasoning.length;

/** The longest wait for output. TTFT counts only if the tool call is the first output. */
const getLongestGapSeconds = (reply: Completion) =>
	Math.max(reply.stall_s ?? 0, getTextLength(reply) === 0 ? (reply.first_s ?? reply.last_s) - reply.sent_s : 0);

const getArgumentLength = (reply: Completion) => reply.toolCalls[0]?.arguments.length ?? 0;

/** Checks only the length; copying errors are irrelevant to this probe. */
const hasLongArgument = (reply: Completion) =>
	reply.outcome === 'ok' && Boolean(parseToolArguments(reply)[0]) && getArgumentLength(reply) > longText.length / 2;

export const probeLongArgument: ParserProbeFunction = async ({sendPrompt, canParseSimpleCall}) => {
	const prompt = buildExpectedCallPrompt(createWriteFileCalls(longText));
	const passResult = createPassResult('a long argument is streamed as it is written');
	const reply = await sendPrompt(prompt);
	if (!hasLongArgument(reply)) {
		return (
			classifyUnusableResponse(reply) ??
			((await canParseSimpleCall()) ? createUnknownResult('no long argument came') : simpleCallFailedResult)
		);
	}
	const argumentRatio = getArgumentLength(reply) / (getArgumentLength(reply) + getTextLength(reply));
	if (getLongestGapSeconds(reply) < ((reply.last_s - reply.sent_s) * argumentRatio) / 2) return passResult;

	// The gap may have been queueing, so a plain-text request measures the actual generation speed.
	const plainResponse = await sendPrompt(plainTextPrompt);
	const perCharacter_s =
		plainResponse.outcome === 'ok' && !plainResponse.buffered
			? getStreamingSeconds(plainResponse) / (getTextLength(plainResponse) || 1)
			: 0;
	const generation_s = perCharacter_s * getArgumentLength(reply);
	if (generation_s < minGeneration_s) return createUnknownResult('plain text is buffered too, so the cause is unknown');
	const getArgumentStreamingSeconds = (response: Completion) =>
		getStreamingSeconds(response) - perCharacter_s * getTextLength(response);
	if (getArgumentStreamingSeconds(reply) >= generation_s / 4) return passResult;
	const isBuffered = (response: Completion) =>
		hasLongArgument(response) &&
		getLongestGapSeconds(response) > generation_s / 2 &&
		getArgumentStreamingSeconds(response) < generation_s / 4;
	if (!isBuffered(reply)) return createUnknownResult('the argument came too fast to detect buffering');
	if (!(await isReproduced(async () => isBuffered(await sendPrompt(prompt)))))
		return createUnknownResult('it was buffered only some of the time');
	return createEngineErrorResult(
		`the argument was buffered for ${formatDuration(getLongestGapSeconds(reply))}, though plain text is streamed`,
	);
};

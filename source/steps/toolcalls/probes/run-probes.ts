import type {Completion} from '../../../api/protocols/completion.ts';
import type {Conversation} from '../../../api/protocols/conversation.ts';
import {confirmFailureCause, isSameFailure} from '../../../server/audit/confirm-cause.ts';
import {isToolCallParseError} from '../../completion-text.ts';
import {runWithConcurrency} from '../../slots.ts';
import type {StepKindContext} from '../../workload.ts';
import {type ProbeName, probeSets} from '../names.ts';
import {sendWithOutputLimit} from '../responses.ts';
import type {ToolcallsRecords} from '../schema.ts';
import type {ToolcallsStep} from '../settings.ts';
import {parserProbes} from './all-probes.ts';
import {buildExpectedCallPrompt, hasExpectedCalls, simpleExpectedCall} from './expected-calls.ts';
import {isPossibleParserError, type ParserProbeContext, type ProbeRequestOptions} from './probe.ts';

/** Run sequentially: `long_argument` depends on stream timing, and `cache_hit` needs its prompt to stay cached. */
const sequentialProbes: ProbeName[] = ['long_argument', 'cache_hit'];

type ProbeFailure = {reply: Completion; prompt: Conversation; options: ProbeRequestOptions | undefined};

/** A rejection is a probe result, so probe requests belong to no level. */
export async function runParserProbes(
	probeSet: ToolcallsStep['parser_probes'],
	{session, warmUp, recordRow, signal}: StepKindContext<ToolcallsRecords>,
	slots: number,
): Promise<void> {
	const sendRequest = (prompt: Conversation, maxTokens: number, options?: ProbeRequestOptions) => {
		const generationOptions = {thinking: false, ...options, maxTokens, signal, keepText: true, allowEmpty: true};
		return warmUp(session.sendRequest(prompt, generationOptions), 'probing the tool parser');
	};
	const failures: ProbeFailure[] = [];
	const sendPrompt: ParserProbeContext['sendPrompt'] = async (prompt, options) => {
		const reply = await sendWithOutputLimit(session, maxTokens => sendRequest(prompt, maxTokens, options));
		if (isToolCallParseError(reply)) session.audit.markExpected([reply]);
		else if (isPossibleParserError(reply)) failures.push({reply, prompt, options});
		return reply;
	};

	/** A failure is expected if it recurs while the same messages are accepted without tools. */
	async function markProvokedFailures(): Promise<void> {
		const testedReplies: Completion[] = [];
		// Iterates over a copy, because each repetition appends to `failures`.
		for (const {reply, prompt, options} of [...failures]) {
			if (testedReplies.some(testedReply => isSameFailure(testedReply, reply))) continue;
			testedReplies.push(reply);
			const sendControl = () => sendRequest({messages: prompt.messages}, 1);
			if (await confirmFailureCause(reply, () => sendPrompt(prompt, options), sendControl))
				session.audit.markExpected(failures.map(failure => failure.reply).filter(other => isSameFailure(reply, other)));
		}
	}

	// Sent twice, because the second request is served from the cache like most probe requests.
	const sendSimpleCall = async () =>
		hasExpectedCalls(
			simpleExpectedCall,
			await sendPrompt(buildExpectedCallPrompt(simpleExpectedCall), {stream: false}),
		);
	const sendTwice = async () => (await sendSimpleCall()) && sendSimpleCall();
	let simpleCallPromise: Promise<boolean> | undefined;
	const canParseSimpleCall = () => {
		simpleCallPromise ??= sendTwice();
		return simpleCallPromise;
	};
	const context: ParserProbeContext = {session, sendPrompt, canParseSimpleCall, testsNonStreamed: probeSet === 'all'};

	const createProbeJob = (name: ProbeName) => async () => {
		if (signal.aborted) return;
		const {outcome, detail} = await parserProbes[name](context);
		if (!signal.aborted) recordRow({probe: {name, outcome, detail: session.http.redactText(detail, 240)}});
	};
	const names: readonly ProbeName[] = probeSets[probeSet];
	await runWithConcurrency(slots, names.filter(name => !sequentialProbes.includes(name)).map(createProbeJob));
	await runWithConcurrency(1, names.filter(name => sequentialProbes.includes(name)).map(createProbeJob));
	await markProvokedFailures();
}

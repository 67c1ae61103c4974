/** Records the server's top logprobs for fixed prompts, and how much they vary without any change to the server. */
import type {Completion} from '../../api/protocols/completion.ts';
import type {PlannedLevel} from '../../schema/level.ts';
import {type GenerationOptions, isRejection, type ServerSession} from '../../server/session.ts';
import {runWithConcurrency} from '../slots.ts';
import {planUniformLevel, type RunningLevel, type StepContext, type StepKindContext} from '../workload.ts';
import {estimateDivergence} from './drift-divergence.ts';
import {encodePosition} from './fingerprint-encoding.ts';
import {findLogprobDefect, positionsPerPrompt, readPositions, topLogprobCount} from './fingerprint-logprobs.ts';
import {fingerprintLevelName} from './fingerprint-page.ts';
import {fingerprintPrompts, fingerprintVersion} from './fingerprint-prompts.ts';
import type {MeasuredFingerprint} from './fingerprint-schema.ts';
import type {IntegrityRecords} from './schema.ts';

const firstPassConcurrency = 4;
/** The last prompts are sent again, all at once. They are the most likely to be cached still. */
const repeatedPromptCount = 12;
/** On a slow server, the first pass starts no request after this time, and the fingerprint has fewer responses. */
const firstPassTimeout_s = 90;
/** Used only for the plan. */
const typicalPromptTokens = 50;
const notImplementedStatus = 501;

export const fingerprintLevelPlan = planUniformLevel(fingerprintLevelName, {
	concurrency: repeatedPromptCount,
	requests: fingerprintPrompts.length + repeatedPromptCount,
	prompt: typicalPromptTokens,
	output: positionsPerPrompt,
});

const requestLogprobs = (session: ServerSession, content: string, options: GenerationOptions) =>
	session.sendRequest(
		{messages: [{role: 'user', content}]},
		{
			...options,
			stream: false,
			thinking: false,
			allowEmpty: true,
			keepText: true,
			fields: {logprobs: true, top_logprobs: topLogprobCount},
		},
	);

const createUnavailableFingerprint = (reason: string): MeasuredFingerprint => ({
	version: fingerprintVersion,
	unavailable_reason: reason,
	noise_kl: null,
	responses: [],
});

/** Returns why the server cannot be fingerprinted, or null. The request is unmeasured, since it may be rejected. */
async function probeLogprobs({session, warmUp, signal}: StepContext): Promise<string | null> {
	const completion = await warmUp(requestLogprobs(session, 'Name any city.', {maxTokens: 2, signal}));
	if (isRejection(completion) || completion.status === notImplementedStatus) {
		session.audit.markExpected([completion]);
		return 'the server rejects requests for logprobs';
	}
	if (completion.outcome !== 'ok') return 'the request for logprobs failed';
	return findLogprobDefect(readPositions(completion.json));
}

/** Returns one element per prompt, which is null unless the prompt was sent and its request succeeded. */
async function sendPrompts(
	session: ServerSession,
	level: RunningLevel,
	{indexes, concurrency, timeout_s}: {indexes: number[]; concurrency: number; timeout_s: number},
): Promise<(Completion | null)[]> {
	const completions: (Completion | null)[] = fingerprintPrompts.map(() => null);
	const deadline_s = level.clock.now() + timeout_s;
	const jobs = indexes.map(index => async () => {
		if (level.signal.aborted || level.clock.now() > deadline_s) return;
		const {reply} = await level.measure({}, hooks =>
			requestLogprobs(session, fingerprintPrompts[index] as string, {maxTokens: positionsPerPrompt, ...hooks}),
		);
		if (reply.outcome === 'ok') completions[index] = reply;
	});
	await runWithConcurrency(Math.min(concurrency, session.server.slots ?? concurrency), jobs);
	return completions;
}

async function measureFingerprint(session: ServerSession, level: RunningLevel): Promise<MeasuredFingerprint> {
	const completions = await sendPrompts(session, level, {
		indexes: [...fingerprintPrompts.keys()],
		concurrency: firstPassConcurrency,
		timeout_s: firstPassTimeout_s,
	});
	const completedIndexes = completions.flatMap((completion, index) => (completion ? index : []));
	if (completedIndexes.length === 0) return createUnavailableFingerprint('no request for logprobs succeeded');
	const positions = completions.map(completion => readPositions(completion?.json));
	const defect = findLogprobDefect(positions.flat());
	if (defect) return createUnavailableFingerprint(defect);

	const repeats = await sendPrompts(session, level, {
		indexes: completedIndexes.slice(-repeatedPromptCount).toReversed(),
		concurrency: repeatedPromptCount,
		timeout_s: Number.POSITIVE_INFINITY,
	});
	const repeatedPositions = repeats.map(completion => readPositions(completion?.json));
	return {
		version: fingerprintVersion,
		unavailable_reason: null,
		noise_kl: estimateDivergence(positions, repeatedPositions)?.kl ?? null,
		responses: positions.map((responsePositions, index) => ({
			prompt_tokens: completions[index]?.usage.prompt ?? null,
			positions: responsePositions.map(encodePosition),
		})),
	};
}

/** `otherLevels` are the rest of the step's plan, which is all that remains of it if the server has no logprobs. */
export async function recordFingerprint(
	context: StepKindContext<IntegrityRecords>,
	otherLevels: PlannedLevel[],
): Promise<void> {
	if (context.signal.aborted) return;
	const unavailableReason = await probeLogprobs(context);
	if (context.signal.aborted) return;
	if (unavailableReason)
		return context.updatePlan({
			levels: otherLevels,
			params: {fingerprint: createUnavailableFingerprint(unavailableReason)},
		});
	await context.runLevel(fingerprintLevelPlan, null, async level => {
		const fingerprint = await measureFingerprint(context.session, level);
		if (!level.signal.aborted) context.recordRow({fingerprint});
	});
}

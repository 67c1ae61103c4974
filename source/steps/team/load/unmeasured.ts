import {getRequestTemplate} from '../../../api/protocols/body-writer.ts';
import type {Completion} from '../../../api/protocols/completion.ts';
import {isOverContextLength} from '../../../api/protocols/error-classification.ts';
import type {PromptSegment} from '../../../prompts/prompt-builder.ts';
import type {GenerationOptions} from '../../../server/session.ts';
import {waitForRetryAfter} from '../../retry-after.ts';
import type {StepContext} from '../../workload.ts';
import type {DeveloperConversation} from './developer.ts';

/** The step cannot continue. The message gives the reason, and is empty if the run was stopped. */
export class CalibrationError extends Error {}

/** The server rejected a prompt of `tokens` tokens as too long. */
export class PromptTooLongError extends Error {
	constructor(readonly tokens: number) {
		super();
	}
}

export const maxAttempts = 3;

/** A reported count that deviates more than this from the estimate indicates truncation, or excludes cached tokens. */
const maxSizingErrorRatio = 0.1;

export const getTtft = ({first_s, last_s, sent_s}: Completion): number => (first_s ?? last_s) - sent_s;

/** Sends one of a developer's prompts outside any level. Requests one output token by default. */
export async function sendUnmeasured(
	context: StepContext,
	{agent, writer}: DeveloperConversation,
	prompt: PromptSegment,
	phase: string,
	options: Partial<GenerationOptions> = {},
): Promise<Completion> {
	const {session, signal} = context;
	const mergedOptions = {maxTokens: 1, forced: true, thinking: false, allowEmpty: true, signal, ...options};
	for (let attempt = 1; ; attempt++) {
		const reply = await context.warmUp(session.sendRequest({passage: prompt, writer}, mergedOptions), phase);
		const semantics = session.getUsageSemantics(getRequestTemplate(prompt)?.protocol);
		if (agent.promptBuilder.corpus.calibrated)
			session.audit.tokenCounts.compareCount(semantics, reply, prompt.tokens * (1 - maxSizingErrorRatio));
		if (signal.aborted) throw new CalibrationError();
		if (reply.outcome === 'ok') {
			const reportedTokens = reply.usage.prompt ?? prompt.tokens;
			if (Math.abs(reportedTokens - prompt.tokens) < prompt.tokens * maxSizingErrorRatio)
				prompt.tokens = reportedTokens;
			for (let segment: PromptSegment | null = prompt; segment && !segment.sent; segment = segment.previous)
				segment.sent = true;
			return reply;
		}
		session.recordContextOverflow(reply, prompt.tokens + mergedOptions.maxTokens);
		if (isOverContextLength(reply)) throw new PromptTooLongError(prompt.tokens);
		if (attempt === maxAttempts || reply.outcome === 'timeout')
			throw new CalibrationError(`a request failed while ${phase}: ${reply.error}`);
		await waitForRetryAfter(reply, context);
	}
}

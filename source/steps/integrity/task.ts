/** The task with a known answer: list the codes that are planted in a text. */

import {BodyWriter} from '../../api/protocols/body-writer.ts';
import type {Completion} from '../../api/protocols/completion.ts';
import {parseContextLengthFromError} from '../../api/protocols/error-classification.ts';
import {formatCount} from '../../base/format.ts';
import type {PromptBuilder, PromptSegment} from '../../prompts/prompt-builder.ts';
import {isDegenerate} from '../../schema/text-defects.ts';
import {getAnswerText, hasReasoning} from '../completion-text.ts';
import {createPromptSender, type SendPromptOptions} from '../send-prompt.ts';
import {buildHaystack, containsCode} from '../shared/haystack.ts';
import type {MeasuredRequest, RunningLevel, StepContext} from '../workload.ts';
import type {Trial} from './schema.ts';

export type Task = {prompt: PromptSegment; promptTokens: number; codes: string[]};
export type TaskScore = Pick<Trial, 'correct' | 'total' | 'defects' | 'reason' | 'example' | 'has_first_value'>;

/** Positions of the codes, as fractions of the prompt. */
const codePositions = [0.1, 0.35, 0.65, 0.9];
const outputLimits = {answer: 128, reasoning: 2048};

export const getOutputLimit = ({session}: Pick<StepContext, 'session'>): number =>
	session.isReasoningModel
		? Math.min(outputLimits.reasoning, Math.floor((session.server.window ?? Number.POSITIVE_INFINITY) / 4))
		: outputLimits.answer;

export const createUnscoredResult = (reason: string | null, defects: string[] = []): TaskScore => ({
	correct: 0,
	total: 0,
	defects,
	reason,
	example: null,
});

/** HTTP 413 without a context length is a proxy's body limit, which an agent would hit too. */
export const isTooLongForModel = ({reply, exceedsContextLength}: MeasuredRequest): boolean =>
	exceedsContextLength && (reply.status !== 413 || parseContextLengthFromError(reply) !== null);

/** Builds, sends and scores tasks. Each task has its own codes, so a code from another task proves a leak. */
export class TaskRunner {
	readonly #plantedCodes: string[] = [];
	#taskCount = 0;

	constructor(
		readonly context: StepContext,
		readonly promptBuilder: PromptBuilder,
	) {}

	async buildTask(promptTokens: number): Promise<Task> {
		const {session, seed} = this.context;
		const {text, codes} = await buildHaystack(
			this.promptBuilder.corpus,
			{context: this.#taskCount++, promptTokens, depths: codePositions, seed},
			async line => (await session.tokenize(line))?.count ?? null,
		);
		this.#plantedCodes.push(...codes);
		const nonce = this.promptBuilder.appendNonce(null);
		return {
			prompt: this.promptBuilder.appendText(nonce, 'user', text, promptTokens - nonce.tokens),
			promptTokens,
			codes,
		};
	}

	sendTask(
		level: RunningLevel,
		{prompt, promptTokens}: Task,
		overrides: Partial<SendPromptOptions> = {},
	): Promise<MeasuredRequest> {
		const sendPrompt = createPromptSender(this.context, this.promptBuilder, level);
		const maxTokens = getOutputLimit(this.context);
		const options = {maxTokens, thinking: false, keepText: true, allowEmpty: true};
		return sendPrompt({prompt, promptTokens, agent: 1, writer: new BodyWriter(), ...options, ...overrides});
	}

	scoreResponse({codes}: Task, measured: MeasuredRequest): TaskScore {
		const {reply, record} = measured;
		if (isTooLongForModel(measured)) return createUnscoredResult('the prompt exceeds the context length');
		const defects = this.#listDefects(reply, codes);
		// Some servers abort a response that repeats itself.
		if (reply.outcome !== 'ok')
			return createUnscoredResult(
				reply.error,
				defects.length > 0 || record.fault === 'rate_limited' ? defects : ['request_failed'],
			);
		if (record.truncated) {
			const sizes = `${formatCount(record.prompt_tokens)} of ${formatCount(record.target_prompt_tokens)}`;
			return createUnscoredResult(`the server read ${sizes} prompt tokens`, ['truncated']);
		}
		const answer = getAnswerText(reply);
		const correct = codes.filter(code => containsCode(answer, code)).length;
		const example = this.context.session.http.redactText(answer, 60);
		if (correct < codes.length && reply.finishReason === 'length' && hasReasoning(reply))
			return {...createUnscoredResult('the response reached its output limit while reasoning', defects), example};
		const has_first_value = containsCode(answer, codes[0] as string);
		return {correct, total: codes.length, defects, reason: null, example, has_first_value};
	}

	#listDefects(reply: Completion, ownCodes: string[]): string[] {
		const text = `${reply.reasoning ?? ''}\n${reply.content}`;
		const hasLeak = this.#plantedCodes.some(code => !ownCodes.includes(code) && containsCode(text, code));
		return [...(reply.textDefects ?? []).filter(isDegenerate), ...(hasLeak ? ['leak'] : [])];
	}
}

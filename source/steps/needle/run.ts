import {BodyWriter} from '../../api/protocols/body-writer.ts';
import {formatCount, formatPercent, formatTokens} from '../../base/format.ts';
import {sortUniqueAscending} from '../../render/lists.ts';
import type {ServerSession} from '../../server/session.ts';
import {getAnswerText, hasReasoning} from '../completion-text.ts';
import {toUniqueList} from '../fields.ts';
import {clampToContextLength, createPromptSender} from '../send-prompt.ts';
import {buildHaystack, containsCode} from '../shared/haystack.ts';
import {type MeasuredRequest, planUniformLevel, type StepWorkload} from '../workload.ts';
import type {Needle, NeedleRecords} from './schema.ts';
import {canFitReserve, type NeedleStep, needleSettings} from './settings.ts';

/** Typical output length; used only for the plan. */
const typicalOutputTokens = 100;
/** Maximum fraction of the reserved output tokens that the safety margin at the context limit may use. */
const maxMarginRatio = 0.75;
/** Output tokens per code: at minimum, and in a verbose answer. */
const tokensPerCode = {min: 12, verbose: 40};

/**
 * If the context length is below every requested context, a test at the context length is added. It runs last, because
 * a rejection may be what reveals the context length.
 */
function planNeedleTests(step: NeedleStep, session: ServerSession) {
	const contexts = sortUniqueAscending(toUniqueList(step.contexts));
	const {window: contextLength} = session.server;
	if (contextLength !== null && contexts.every(context => context > contextLength)) contexts.push(contextLength);
	return contexts.flatMap(context => {
		const reservedTokens = canFitReserve(context, step) ? step.reserve_tokens : Math.ceil(context / 4);
		const fits = session.fitsContextLength(context);
		const sizes = {
			prompt: fits ? context - reservedTokens : 0,
			output: fits ? Math.min(reservedTokens, typicalOutputTokens) : 0,
		};
		return Array.from({length: step.repeats}, (_, repeat) => {
			const size =
				context % 1024 === 0 && context % 1000 !== 0 && context < 2 ** 20
					? formatTokens(context)
					: formatCount(context);
			const name = `needle ${size}${step.repeats > 1 ? ` r${repeat + 1}` : ''}`;
			return {
				context,
				reservedTokens,
				repeat,
				fits,
				plan: planUniformLevel(name, {concurrency: 1, requests: 1, ...sizes}),
			};
		});
	});
}

type NeedleOutcome = Pick<Needle, 'status' | 'reason' | 'missed_depths'>;

type NeedleExpectation = {codes: string[]; depths: number[]; maxTokens: number};

function evaluateNeedleResponse(
	{reply, record}: MeasuredRequest,
	{codes, depths, maxTokens}: NeedleExpectation,
	session: ServerSession,
): NeedleOutcome {
	const createOutcome = (status: Needle['status'], reason: string | null) => ({status, reason, missed_depths: []});
	if (reply.outcome !== 'ok') return createOutcome('ERROR', reply.error);
	if (record.truncated) {
		const sizeText = `${formatCount(record.prompt_tokens)} of ${formatCount(record.target_prompt_tokens)} tokens`;
		return createOutcome('INCONCLUSIVE', `the prompt was truncated to ${sizeText}`);
	}
	const answer = getAnswerText(reply);
	const missedDepths = depths.filter((_, index) => !containsCode(answer, codes[index] as string));
	if (missedDepths.length === 0) return createOutcome('PASS', null);
	if (reply.finishReason === 'length' && (hasReasoning(reply) || answer === '')) {
		return createOutcome('INCONCLUSIVE', 'the response ran out of tokens while reasoning');
	}
	const isLimitTooLow = maxTokens < codes.length * tokensPerCode.min;
	// A response cut off after some of the codes does not count as missing the others.
	const wasCutOffMidAnswer =
		missedDepths.length < depths.length && (record.output_tokens ?? 0) < codes.length * tokensPerCode.verbose;
	if (reply.finishReason === 'length' && (isLimitTooLow || wasCutOffMidAnswer)) {
		return createOutcome('INCONCLUSIVE', 'the response ran out of tokens');
	}
	const reason = `missed ${missedDepths.map(formatPercent).join(', ')}; the response was "${session.http.redactText(answer, 60)}"`;
	return {status: 'FAIL', reason, missed_depths: missedDepths};
}

const skippedRowFields = {
	seed: null,
	fixture_sha256: null,
	prompt_tokens: null,
	completion_tokens: null,
	reasoning_tokens: null,
	ttft_s: null,
	elapsed_s: null,
	status: 'SKIPPED',
	reason: 'over the context length',
	needle_fractions: [],
	missed_depths: [],
} satisfies Partial<Needle>;

const planNeedleStep = (step: NeedleStep, session: ServerSession) => ({
	levels: planNeedleTests(step, session).map(test => test.plan),
});

export const needleWorkload: StepWorkload<typeof needleSettings.schema, NeedleRecords> = {
	...needleSettings,
	plan: planNeedleStep,

	async run(step, stepContext) {
		const {session} = stepContext;
		const depths = sortUniqueAscending(toUniqueList(step.depths));
		const promptBuilder = await stepContext.createPromptBuilder(
			Math.max(...planNeedleTests(step, session).map(test => test.plan.prompt_tokens)),
		);
		const countTokens = async (text: string) => (await session.tokenize(text))?.count ?? null;

		for (let index = 0; !stepContext.signal.aborted; index++) {
			const test = planNeedleTests(step, session)[index];
			if (!test) return;
			const {context, reservedTokens, plan} = test;
			if (!test.fits) {
				await stepContext.runLevel(plan, null, async level => {
					level.recordOverContextLength(1);
					stepContext.recordRow({target_context: context, ...skippedRowFields, depths});
				});
				continue;
			}

			// At the context limit, the margin for an inexact prompt size is taken from the reserved output tokens first.
			const targetPromptTokens = context - reservedTokens;
			const maxTokens =
				reservedTokens -
				Math.min(
					targetPromptTokens - clampToContextLength(session, targetPromptTokens, reservedTokens),
					Math.floor(reservedTokens * maxMarginRatio),
				);
			const promptTokens = clampToContextLength(session, targetPromptTokens, maxTokens);
			const seed = stepContext.seed + test.repeat;
			const haystack = await buildHaystack(promptBuilder.corpus, {context, promptTokens, depths, seed}, countTokens);
			const noncePrefix = promptBuilder.appendNonce(null);
			const prompt = promptBuilder.appendText(noncePrefix, 'user', haystack.text, promptTokens - noncePrefix.tokens);
			const {window: contextLength} = session.server;

			await stepContext.runLevel(plan, null, async level => {
				const requestOptions = {
					prompt,
					writer: new BodyWriter(),
					agent: 1,
					maxTokens,
					keepText: true,
					allowEmpty: true,
				};
				const measured = await createPromptSender(
					stepContext,
					promptBuilder,
					level,
				)({...requestOptions, promptTokens: targetPromptTokens});
				const {record} = measured;
				if (record.outcome === 'aborted') return;
				if (measured.exceedsContextLength)
					return stepContext.recordRow({target_context: context, ...skippedRowFields, depths});
				stepContext.recordRow({
					target_context: context,
					seed,
					fixture_sha256: haystack.sha256,
					prompt_tokens: record.prompt_tokens,
					completion_tokens: record.output_tokens,
					reasoning_tokens: record.reasoning_tokens,
					ttft_s: record.ttft_s,
					elapsed_s: record.e2e_s,
					...evaluateNeedleResponse(measured, {codes: haystack.codes, depths, maxTokens}, session),
					depths,
					needle_fractions: haystack.fractions,
				});
			});
			if (session.server.window !== contextLength) stepContext.updatePlan(planNeedleStep(step, session));
		}
	},
};

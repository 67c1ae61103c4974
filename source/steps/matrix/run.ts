import {BodyWriter} from '../../api/protocols/body-writer.ts';
import {limits} from '../../base/limits.ts';
import {createRandom} from '../../base/random.ts';
import type {PromptSegment} from '../../prompts/prompt-builder.ts';
import type {PlannedLevel} from '../../schema/level.ts';
import type {ServerSession} from '../../server/session.ts';
import {clampToContextLength, createPromptSender} from '../send-prompt.ts';
import {planUniformLevel, type StepWorkload} from '../workload.ts';
import {dispatchRequests, generatePoissonArrivals} from './arrivals.ts';
import type {MatrixRecords, MatrixShape} from './schema.ts';
import {type MatrixStep, matrixSettings} from './settings.ts';

type PooledRequestBody = {prompt: PromptSegment; writer: BodyWriter};

/** About 32 MB of text. Each body counts as at least `minTokensPerBody` tokens. */
const maxPoolTokens = 8_000_000;
const minTokensPerBody = 1000;

/**
 * A round's request bodies, serialized before timing starts so that serialization delays no stream. A round larger than
 * the pool reuses the bodies in rotation, each time with a new nonce line.
 */
class RequestBodyPool {
	readonly #bodies: PooledRequestBody[];

	constructor(
		buildPrompt: (index: number) => PromptSegment,
		tokens: number,
		requestCount: number,
		concurrency: number,
	) {
		const length = Math.min(
			requestCount,
			Math.max(concurrency, Math.floor(maxPoolTokens / Math.max(tokens, minTokensPerBody))),
		);
		this.#bodies = Array.from({length}, (_, index) => {
			const body = {prompt: buildPrompt(index), writer: new BodyWriter()};
			body.writer.write(body.prompt, {});
			return body;
		});
	}

	acquire(): PooledRequestBody {
		return this.#bodies.shift() as PooledRequestBody;
	}

	release(body: PooledRequestBody): void {
		this.#bodies.push(body);
	}
}

const getCaseShape = (matrixCase: MatrixStep['cases'][number], session: ServerSession): MatrixShape => ({
	case: matrixCase.name,
	input_tokens: matrixCase.input_tokens,
	output_tokens: matrixCase.output_tokens,
	concurrency: matrixCase.concurrency ?? (matrixCase.rate ? null : 1),
	rate: matrixCase.rate ?? null,
	num_prompts: matrixCase.num_prompts,
	over_window: !session.fitsContextLength(matrixCase.input_tokens + matrixCase.output_tokens),
});

function planRound(shape: MatrixShape, repeat: number): PlannedLevel {
	const {num_prompts: requests, over_window} = shape;
	const level = planUniformLevel(`${shape.case} r${repeat}`, {
		concurrency: Math.min(shape.concurrency ?? limits.agents, requests),
		requests,
		prompt: over_window ? 0 : shape.input_tokens,
		output: over_window ? 0 : shape.output_tokens,
	});
	return {...level, back_to_back: true};
}

/**
 * Interleaves rounds: every case runs round 1 before any runs round 2, so server drift shows in the variance between
 * rounds.
 */
const listRounds = ({cases, rounds}: MatrixStep) =>
	Array.from({length: rounds}, (_, index) => cases.map(matrixCase => ({matrixCase, repeat: index + 1}))).flat();

export const matrixWorkload: StepWorkload<typeof matrixSettings.schema, MatrixRecords> = {
	...matrixSettings,

	plan: (step, session) => ({
		levels: listRounds(step).map(({matrixCase, repeat}) => planRound(getCaseShape(matrixCase, session), repeat)),
		params: {cases: step.cases.map(matrixCase => getCaseShape(matrixCase, session)), slo: step.slo ?? null},
	}),

	async run(step, context) {
		const {session, seed, signal} = context;
		const sizes = step.cases.map(matrixCase =>
			getCaseShape(matrixCase, session).over_window ? 0 : matrixCase.input_tokens,
		);
		const promptBuilder = await context.createPromptBuilder(Math.max(...sizes));
		const warmedSizes = new Set<number>();

		for (const [index, {matrixCase, repeat}] of listRounds(step).entries()) {
			if (signal.aborted) return;
			const {input_tokens, output_tokens, num_prompts} = matrixCase;
			const buildPrompt = (requestIndex: number) =>
				promptBuilder.fillToSize(
					promptBuilder.appendNonce(null),
					clampToContextLength(session, input_tokens, output_tokens),
					index * limits.requestsPerLevel + requestIndex,
				);

			// Warm up, because an engine may compile kernels for the first prompt of each size.
			if (!getCaseShape(matrixCase, session).over_window && !warmedSizes.has(input_tokens)) {
				warmedSizes.add(input_tokens);
				const generationOptions = {
					maxTokens: Math.min(2, output_tokens),
					forced: true,
					thinking: false,
					allowEmpty: true,
				};
				const reply = await context.warmUp(
					session.sendRequest({passage: buildPrompt(-1), writer: new BodyWriter()}, generationOptions),
				);
				session.recordContextOverflow(reply, input_tokens + generationOptions.maxTokens);
			}

			const shape = getCaseShape(matrixCase, session);
			const plan = planRound(shape, repeat);
			const bodyPool = new RequestBodyPool(
				buildPrompt,
				input_tokens,
				shape.over_window ? 0 : num_prompts,
				plan.concurrency,
			);
			const arrivals = shape.rate ? generatePoissonArrivals(num_prompts, shape.rate, createRandom(seed, repeat)) : null;
			await context.runLevel(plan, {case: shape.case, repeat}, async level => {
				if (shape.over_window) return level.recordOverContextLength(num_prompts);
				const sendRequest = createPromptSender(context, promptBuilder, level);
				await dispatchRequests(plan, arrivals, level, async (agent, due_s) => {
					if (!session.fitsContextLength(input_tokens + output_tokens)) return level.recordOverContextLength(1);
					const body = bodyPool.acquire();
					await sendRequest({
						...body,
						cold: true,
						agent,
						due_s,
						promptTokens: input_tokens,
						maxTokens: output_tokens,
						forced: true,
						thinking: false,
						allowEmpty: output_tokens === 1,
					});
					bodyPool.release(body);
				});
			});
		}
	},
};

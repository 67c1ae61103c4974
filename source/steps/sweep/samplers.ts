import {extractErrorMessage} from '../../api/http/transport-errors.ts';
import type {Completion} from '../../api/protocols/completion.ts';
import {UserError} from '../../base/errors.ts';
import {getArrayByPath, getByPath, getSizeByPath, getStringByPath} from '../../base/json.ts';
import {createRandom} from '../../base/random.ts';
import {createTokenIdGenerator, type RawPromptGenerator} from '../../prompts/plain.ts';
import {throwIfUnreachable} from '../../server/fatal-errors.ts';
import {createCompletionPromptGenerator} from '../completion-prompts.ts';
import type {RequestHooks, StepContext} from '../workload.ts';
import {TinkerClient, type TinkerSamplingParams} from './tinker.ts';

export type SampleRequest = Omit<TinkerSamplingParams, 'tokens'>;

/** `logprobCount` is the number of prompt tokens returned with a logprob. */
export type SamplingResponse = Completion & {
	requestId: string | null;
	firstToken: number | null;
	sequences: number;
	logprobCount: number;
};

/**
 * Client for one sampling API. `createPromptSender` generates a prompt and returns a function that can send it
 * repeatedly.
 */
export type Sampler = {
	createPromptSender(
		tokens: number,
	): (sampleRequest: SampleRequest, hooks: Partial<RequestHooks> & {signal: AbortSignal}) => Promise<SamplingResponse>;
	close(): void;
};

type SamplerSettings = {prompt_len: number; model_path?: string | undefined};

/** Some servers report usage for the first sample only. If all samples reached `maxTokens`, each has that length. */
function getTotalOutputTokens({usage}: Completion, choices: unknown[], maxTokens: number): number | null {
	const isAllAtLimit = choices.every(choice => getByPath(choice, 'finish_reason') === 'length');
	return isAllAtLimit && usage.output === maxTokens ? maxTokens * choices.length : usage.output;
}

async function createOpenAiSampler(context: StepContext, {prompt_len, model_path}: SamplerSettings): Promise<Sampler> {
	const {session} = context;
	const generatePrompt = await createCompletionPromptGenerator(context, prompt_len);
	return {
		close() {},
		createPromptSender(tokens) {
			const prompt = generatePrompt(tokens);
			return async ({samples, maxTokens, promptLogprobs}, hooks) => {
				const fields = {
					prompt,
					n: samples,
					// Greedy samples would be identical, and servers reject n > 1 with greedy sampling.
					temperature: 1,
					// Omit the field when disabled, because a value of 0 enables prompt logprobs.
					...(promptLogprobs > 0 && {prompt_logprobs: promptLogprobs}),
					...(model_path && {model: model_path}),
				};
				const generationOptions = {maxTokens, forced: true, stream: false, allowEmpty: true};
				const reply = await session.sendRequest(fields, {
					...hooks,
					...generationOptions,
					countedArrayKey: 'prompt_logprobs',
				});
				const choices = getArrayByPath(reply.json, 'choices');
				const id = getStringByPath(reply.json, 'id');
				return {
					...reply,
					usage: {...reply.usage, output: getTotalOutputTokens(reply, choices, maxTokens)},
					requestId: id && session.http.redactText(id, 100),
					firstToken: typeof prompt === 'string' ? null : (prompt[0] ?? null),
					sequences: choices.length,
					logprobCount:
						getSizeByPath(choices[0], 'prompt_logprobs') ?? getSizeByPath(reply.json, 'prompt_logprobs') ?? 0,
				};
			};
		},
	};
}

/** The Tinker API has no tokenizer. These ids are ordinary subword tokens in any vocabulary of 8,000 or more. */
const safeTokenIdRange = {first: 1000, count: 7000};

async function createTinkerSampler(
	{session, target, seed, signal}: StepContext,
	{model_path}: SamplerSettings,
): Promise<Sampler> {
	const {http} = session;
	const client = new TinkerClient(http, target.tinkerKey, session.options.timeout_s);
	const rejection = await client.open(model_path ? {model_path} : {base_model: session.model});
	if (rejection && !signal.aborted) {
		client.close();
		throwIfUnreachable(http, rejection);
		const cause = rejection.error ?? http.redactText(extractErrorMessage(rejection.json ?? rejection.text));
		const isInputError = rejection.status === 400 || rejection.status === 422;
		throw new UserError(
			`${http.address.displayUrl} opens no Tinker sampling session (${cause}).\nCheck ${isInputError ? '--model and model_path' : '--url, or use --set api=openai'}.`,
			isInputError ? 'input' : 'server',
		);
	}
	const random = createRandom(seed);
	const sampleIds = Array.from(
		{length: safeTokenIdRange.count},
		() => safeTokenIdRange.first + random.generateInteger(safeTokenIdRange.count),
	);
	const generatePrompt = createTokenIdGenerator(sampleIds, random) as RawPromptGenerator<number[]>;
	return {
		close: () => client.close(),
		createPromptSender(length) {
			const tokens = generatePrompt(length);
			return async (sampleRequest, hooks) => {
				const reply = await session.audit.track(() => client.sample({...sampleRequest, tokens}, hooks));
				const sequences = getArrayByPath(reply.json, 'sequences').length;
				return {
					...reply,
					firstToken: tokens[0] ?? null,
					sequences,
					logprobCount: getSizeByPath(reply.json, 'prompt_logprobs') ?? 0,
				};
			};
		},
	};
}

export const samplers = {openai: createOpenAiSampler, tinker: createTinkerSampler};

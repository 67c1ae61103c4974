import type {PlannedLevel} from '../../schema/level.ts';
import type {ServerSession} from '../../server/session.ts';
import {toUniqueList} from '../fields.ts';
import type {RunningLevel, StepKindContext, StepWorkload} from '../workload.ts';
import {type SampleRequest, type Sampler, type SamplingResponse, samplers} from './samplers.ts';
import type {SweepLevelParams, SweepParams, SweepRecords, SweepRow} from './schema.ts';
import {type SweepStep, sweepSettings} from './settings.ts';

const getSweepAxes = (step: SweepStep) => ({
	n_prompts: toUniqueList(step.n_prompts),
	n_samples: toUniqueList(step.n_samples),
	prompt_logprobs: toUniqueList(step.prompt_logprobs),
	prompt_reuse: toUniqueList(step.prompt_reuse),
});

function listBatches(step: SweepStep): SweepLevelParams[] {
	const axes = getSweepAxes(step);
	const cases = axes.n_prompts.flatMap(n_prompts =>
		axes.n_samples.flatMap(n_samples =>
			axes.prompt_reuse.flatMap(prompt_reuse =>
				axes.prompt_logprobs.map(prompt_logprobs => ({n_prompts, n_samples, prompt_logprobs, prompt_reuse})),
			),
		),
	);
	return Array.from({length: step.repeats}, (_, repeat) =>
		cases.map((shape, index) => ({case_idx: index + 1, ...shape, repeat})),
	).flat();
}

const fitsContextLength = (step: SweepStep, session: ServerSession) =>
	session.fitsContextLength(step.prompt_len + step.gen_max_tokens);

/** Each sample counts as a separate sequence on the server. */
function planBatch(step: SweepStep, session: ServerSession, batch: SweepLevelParams): PlannedLevel {
	const {n_prompts, n_samples, prompt_logprobs, prompt_reuse, repeat} = batch;
	const isSamePrompt = prompt_reuse === 'same_prompt';
	const logprobs = prompt_logprobs > 0 ? ` +logprobs${prompt_logprobs > 1 ? ` ${prompt_logprobs}` : ''}` : '';
	const sequences = n_prompts * n_samples;
	const prefilledPrompts = prompt_logprobs > 0 ? sequences : isSamePrompt ? 1 : n_prompts;
	const sendFactor = fitsContextLength(step, session) ? 1 : 0;
	return {
		name: `${n_prompts}×${n_samples} ${isSamePrompt ? 'same' : 'unique'}${logprobs}${step.repeats > 1 ? ` r${repeat + 1}` : ''}`,
		role: 'load',
		concurrency: sequences,
		requests: n_prompts,
		prompt_tokens: sendFactor * sequences * step.prompt_len,
		uncached_tokens: sendFactor * prefilledPrompts * step.prompt_len,
		output_tokens: sendFactor * sequences * step.gen_max_tokens,
		back_to_back: true,
	};
}

/** Logprobs count as returned if this fraction of the prompt tokens has one. The first token never does. */
const minLogprobRatio = 0.9;

function findIgnoredSetting(
	reply: SamplingResponse,
	sampleRequest: SampleRequest,
	promptLength: number,
): SweepRow['ignored'] {
	if (reply.outcome !== 'ok') return null;
	const lacksLogprobs =
		sampleRequest.promptLogprobs > 0 && reply.logprobCount < (reply.usage.prompt ?? promptLength) * minLogprobRatio - 1;
	return reply.sequences < sampleRequest.samples ? 'n_samples' : lacksLogprobs ? 'prompt_logprobs' : null;
}

async function runBatch(
	step: SweepStep,
	context: StepKindContext<SweepRecords>,
	sampler: Sampler,
	batch: SweepLevelParams,
): Promise<void> {
	const {session} = context;
	const {prompt_len, gen_max_tokens} = step;
	const plan = planBatch(step, session, batch);
	if (!fitsContextLength(step, session)) {
		await context.runLevel(plan, null, async level => level.recordOverContextLength(batch.n_prompts));
		return;
	}
	const sampleRequest = {samples: batch.n_samples, maxTokens: gen_max_tokens, promptLogprobs: batch.prompt_logprobs};
	const sharedSender = batch.prompt_reuse === 'same_prompt' ? sampler.createPromptSender(prompt_len) : null;
	const senders = Array.from({length: batch.n_prompts}, () => sharedSender ?? sampler.createPromptSender(prompt_len));

	async function sendSampleRequest(
		level: RunningLevel,
		sendPrompt: (typeof senders)[number],
		index: number,
	): Promise<void> {
		const intent = {agent: index + 1, promptTokens: prompt_len, outputTokens: gen_max_tokens * batch.n_samples};
		const measured = await level.measure(intent, hooks => sendPrompt(sampleRequest, hooks));
		const {record} = measured;
		const reply = measured.reply as SamplingResponse;
		if (record.outcome === 'aborted') return;
		session.recordContextOverflow(reply, prompt_len + gen_max_tokens);
		if (measured.exceedsContextLength) return;
		context.recordRow({
			req_idx: index,
			request_id: reply.requestId,
			prompt_token0: reply.firstToken,
			ok: record.outcome === 'ok' && !record.truncated,
			error: record.truncated ? 'the server truncated the prompt' : record.error,
			client_total_s: record.e2e_s,
			output_tokens: record.output_tokens,
			sequences: reply.sequences,
			ignored: findIgnoredSetting(reply, sampleRequest, prompt_len),
			ts: new Date(context.clock.toUnixTime(reply.last_s) * 1000).toISOString(),
		});
	}

	await context.runLevel(plan, batch, level =>
		Promise.all(senders.map((sendPrompt, index) => sendSampleRequest(level, sendPrompt, index))),
	);
}

export const sweepWorkload: StepWorkload<typeof sweepSettings.schema, SweepRecords> = {
	...sweepSettings,
	hasOwnApi: step => step.api === 'tinker',

	plan(step, session) {
		const {api, model_path = null, prompt_len, gen_max_tokens, repeats} = step;
		const params: SweepParams = {api, model_path, prompt_len, gen_max_tokens, ...getSweepAxes(step), repeats};
		return {levels: listBatches(step).map(batch => planBatch(step, session, batch)), params};
	},

	async run(step, context) {
		const {session, signal} = context;
		const sampler = await samplers[step.api](context, step);
		try {
			// Warm up at full prompt size, with and without logprobs, because the first such request loads adapters and
			// compiles kernels.
			for (const promptLogprobs of toUniqueList(step.prompt_logprobs)) {
				if (!fitsContextLength(step, session)) break;
				const sampleRequest = {samples: 1, maxTokens: Math.min(step.gen_max_tokens, 4), promptLogprobs};
				const reply = await context.warmUp(sampler.createPromptSender(step.prompt_len)(sampleRequest, {signal}));
				session.recordContextOverflow(reply, step.prompt_len + sampleRequest.maxTokens);
			}
			for (const batch of listBatches(step)) {
				if (signal.aborted) return;
				await runBatch(step, context, sampler, batch);
			}
		} finally {
			sampler.close();
		}
	},
};

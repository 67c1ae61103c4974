import * as z from 'zod';
import type {BaseResult} from '../../schema/base-result.ts';
import {dictionary, optionalNumber, optionalText, provenanceFields} from '../../schema/fields.ts';
import type {InferStepRecords} from '../../schema/run-log.ts';

export const sweepCaseSchema = z.object({
	case_idx: z.int(),
	n_prompts: z.int(),
	n_samples: z.int(),
	prompt_logprobs: z.int(),
	prompt_reuse: z.enum(['same_prompt', 'unique_prompts']),
	repeats: z.int(),
	requests_ok: z.int(),
	requests_failed: z.int(),
	batch_wall_s: optionalNumber.describe('Median over the repeats in which every request succeeded'),
	output_tokens: optionalNumber,
	output_tok_s: optionalNumber,
});
export type SweepCase = z.infer<typeof sweepCaseSchema>;

export const sweepSchema = z.object({
	...provenanceFields,
	api: z.enum(['openai', 'tinker']),
	prompt_len: z.int(),
	gen_max_tokens: z.int(),
	logprobs_cost: optionalNumber.describe(
		'Wall time with prompt logprobs divided by wall time without: geometric mean over matching cases',
	),
	reuse_gain: optionalNumber.describe(
		'Wall time with unique prompts divided by wall time with one shared prompt: geometric mean over matching cases',
	),
	records: z.array(dictionary).describe('Rows of kind meta, case and request'),
	cases: z.array(sweepCaseSchema),
});
export type Sweep = z.infer<typeof sweepSchema>;

const {case_idx, n_prompts, n_samples, prompt_logprobs, prompt_reuse} = sweepCaseSchema.shape;

const paramsSchema = sweepSchema.pick({api: true, prompt_len: true, gen_max_tokens: true}).extend({
	n_prompts: z.array(n_prompts),
	n_samples: z.array(n_samples),
	prompt_logprobs: z.array(prompt_logprobs),
	prompt_reuse: z.array(prompt_reuse),
	model_path: optionalText,
	repeats: z.int(),
});
export type SweepParams = z.infer<typeof paramsSchema>;

/** One batch of a case. `repeat` counts from 0. */
const levelParamsSchema = z.object({case_idx, n_prompts, n_samples, prompt_logprobs, prompt_reuse, repeat: z.int()});
export type SweepLevelParams = z.infer<typeof levelParamsSchema>;

const rowSchema = z.object({
	req_idx: z.int(),
	request_id: optionalText,
	/** The id of the prompt's first token; null where the prompt was text. */
	prompt_token0: optionalNumber,
	ok: z.boolean(),
	error: optionalText,
	client_total_s: optionalNumber,
	output_tokens: optionalNumber,
	sequences: z.int(),
	/** A setting of the case that the server ignored, judging by the response. */
	ignored: z.enum(['n_samples', 'prompt_logprobs']).nullable(),
	ts: z.string(),
});
export type SweepRow = z.infer<typeof rowSchema>;

/** `levelParams` is null for a batch that exceeded the context length. */
export const sweepRecordSchemas = {
	params: paramsSchema,
	levelParams: levelParamsSchema.nullable(),
	row: rowSchema,
};
export type SweepRecords = InferStepRecords<typeof sweepRecordSchemas>;

/** The result fields of the sweep step. */
export type SweepFields = {sweeps: Sweep[]};
export type SweepResult = BaseResult & SweepFields;

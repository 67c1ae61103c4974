import * as z from 'zod';
import {
	agentCountSchema,
	createOneOrMoreSchema,
	outputTokensSchema,
	promptTokensSchema,
	repeatsSchema,
	toUniqueList,
} from '../fields.ts';
import type {StepSettings} from '../settings.ts';

const maxBatches = 10_000;

const schema = z
	.strictObject({
		kind: z.literal('sweep'),
		api: z.enum(['openai', 'tinker']).default('openai'),
		model_path: z.string().min(1).optional().describe('A LoRA adapter: its Tinker path, or its served name'),
		prompt_len: promptTokensSchema.min(8).default(32_000),
		gen_max_tokens: outputTokensSchema.default(256),
		n_prompts: createOneOrMoreSchema(agentCountSchema).default([1, 2, 4, 8]).describe('Number of concurrent requests'),
		n_samples: createOneOrMoreSchema(agentCountSchema).default([1, 2, 4, 8]).describe('Number of samples per request'),
		prompt_logprobs: createOneOrMoreSchema(z.int().min(0).max(100))
			.default([0, 1])
			.describe('Value of the prompt_logprobs request field; 0 omits the field'),
		prompt_reuse: createOneOrMoreSchema(z.enum(['same_prompt', 'unique_prompts'])).default([
			'same_prompt',
			'unique_prompts',
		]),
		repeats: repeatsSchema.default(1),
	})
	.refine(
		({n_prompts, n_samples, prompt_logprobs, prompt_reuse, repeats}) =>
			[n_prompts, n_samples, prompt_logprobs, prompt_reuse].reduce(
				(batches: number, values) => batches * toUniqueList<unknown>(values).length,
				repeats,
			) <= maxBatches,
		`a sweep may have at most ${maxBatches} cases, repeats included`,
	);
export type SweepStep = z.infer<typeof schema>;

export const sweepSettings: StepSettings<typeof schema> = {schema};

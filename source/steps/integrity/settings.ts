import * as z from 'zod';
import {limits} from '../../base/limits.ts';
import {ScenarioError, type StepSettings} from '../settings.ts';

const schema = z.strictObject({
	kind: z.literal('integrity'),
	depth_tokens: z
		.int()
		.min(1024)
		.max(limits.promptTokens)
		.default(32_768)
		.describe('Context of the depth and cached conditions, if the context length and max_prefill_s allow'),
	max_prefill_s: z
		.number()
		.positive()
		.default(20)
		.describe('The depth is shortened so that its prefill is predicted to take at most this long'),
	batch_size: z.int().min(2).max(64).default(4).describe('Concurrent requests of the batch condition'),
	tasks: z.boolean().default(true).describe('Run the tasks with a known answer'),
	fingerprint: z.boolean().default(true).describe('Save top logprobs, from which compare and check compute drift'),
});
export type IntegrityStep = z.infer<typeof schema>;

export const integritySettings: StepSettings<typeof schema> = {
	schema,
	validate({tasks, fingerprint}, path) {
		if (!tasks && !fingerprint)
			throw new ScenarioError([...path, 'tasks'], 'tasks and fingerprint cannot both be false.');
	},
};

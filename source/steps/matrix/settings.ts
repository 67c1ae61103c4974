import * as z from 'zod';
import {limits} from '../../base/limits.ts';
import {sloSchema} from '../../schema/fields.ts';
import {agentCountSchema, outputTokensSchema, promptTokensSchema, repeatsSchema} from '../fields.ts';
import type {StepSettings} from '../settings.ts';

const caseSchema = z.strictObject({
	name: z.string().regex(/^[^\s\p{C}]{1,60}$/u, 'must be one word of up to 60 characters, such as short-c4'),
	input_tokens: promptTokensSchema,
	output_tokens: outputTokensSchema,
	concurrency: agentCountSchema
		.optional()
		.describe('Maximum concurrent requests. The default is 1, or unlimited with a rate'),
	rate: z.number().min(0.0001).optional().describe('Requests per second, as Poisson arrivals'),
	num_prompts: z.int().min(1).max(limits.requestsPerLevel),
});

const schema = z.strictObject({
	kind: z.literal('matrix'),
	cases: z
		.array(caseSchema)
		.min(1)
		.max(1000)
		.refine(cases => new Set(cases.map(({name}) => name)).size === cases.length, 'each case needs a name of its own'),
	rounds: repeatsSchema.default(3),
	slo: sloSchema.optional(),
});
export type MatrixStep = z.infer<typeof schema>;

export const matrixSettings: StepSettings<typeof schema> = {
	schema,
	findIneffectiveKeys(step) {
		const undersizedCase = step.cases.find(({concurrency = 1, num_prompts}) => concurrency > num_prompts);
		const reason = 'with fewer num_prompts than its concurrency, which it therefore never reaches.';
		return {cases: undersizedCase !== undefined && `has ${undersizedCase.name} ${reason}`};
	},
};

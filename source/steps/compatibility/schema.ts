import * as z from 'zod';
import type {BaseResult} from '../../schema/base-result.ts';
import {optionalNumber, optionalText} from '../../schema/fields.ts';
import type {InferStepRecords} from '../../schema/run-log.ts';

const checkSchema = z.object({
	name: z.string(),
	pass: z.boolean().nullable().describe('null if undetermined'),
	detail: z.string().describe('What was observed'),
	cure: optionalText.describe("Suggested fix, using this engine's flags or the agent's settings"),
	tip: z.literal(true).optional().describe('The outcome depends on a client setting that turnscope cannot see'),
	parting: z
		.object({shared: z.string(), before: z.string(), after: z.string()})
		.nullable()
		.describe(
			'For a cache miss, the divergence point of the two rendered prompts: the shared text and each continuation',
		),
});
export type AgentCheck = z.infer<typeof checkSchema>;

export const compatibilitySchema = z.object({
	step: z.int(),
	agent: z.string(),
	api: z.enum(['chat', 'messages', 'responses']),
	named: z.boolean().describe('The agent was selected with --as or the key as, so its prompts were sent at full size'),
	status: z.enum(['works', 'degraded', 'fails', 'unknown']),
	first_prompt_tokens: optionalNumber.describe(
		"Token count of the agent's full first prompt; an estimate unless named is true",
	),
	checks: z.array(checkSchema),
});
export type AgentCompatibility = z.infer<typeof compatibilitySchema>;

export const compatibilityRecordSchemas = {
	params: z.undefined(),
	levelParams: z.null(),
	row: compatibilitySchema.omit({step: true}),
};
export type CompatibilityRecords = InferStepRecords<typeof compatibilityRecordSchemas>;

/** The result fields of the compatibility step. */
export type CompatibilityFields = {compatibility: AgentCompatibility[]};
export type CompatibilityResult = BaseResult & CompatibilityFields;

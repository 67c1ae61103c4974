import * as z from 'zod';
import {limits} from '../../base/limits.ts';
import {sloSchema} from '../../schema/fields.ts';
import {
	agentCountSchema,
	agentListSchema,
	createOneOrMoreSchema,
	outputTokensSchema,
	promptTokensSchema,
} from '../fields.ts';
import {describeIfIneffective, ScenarioError, type StepSettings} from '../settings.ts';
import {traceRequestSchema} from '../trace.ts';

const pauseSchema = z.number().min(0).max(86_400);

const teamStepSchema = z.strictObject({
	kind: z.literal('team'),
	developers: z
		.union([z.literal('auto'), createOneOrMoreSchema(agentCountSchema)])
		.default('auto')
		.describe('Developer counts to run; auto searches for the highest count that meets the SLO'),
	max_developers: agentCountSchema.default(256).describe('Upper bound of the search'),
	context_tokens: z
		.array(promptTokensSchema)
		.min(2)
		.max(2)
		.default([20_000, 120_000])
		.describe(
			'A session starts at the first size and is compacted at the second; both are scaled down to fit the context length',
		),
	growth_tokens: promptTokensSchema
		.default(900)
		.describe('Median number of tokens that one request adds to the context'),
	output_tokens: outputTokensSchema.default(220).describe('Median output length'),
	tool_s: pauseSchema.default(1).describe('The median pause after a tool call'),
	think_s: pauseSchema.default(30).describe('Median user think time after an answer'),
	calls_per_message: z.int().min(1).max(limits.turns).default(9).describe('Median number of requests per user message'),
	from: z.string().optional().describe("A tap's result, a transcript or an imported scenario, for sizes and pauses"),
	trace: z
		.array(traceRequestSchema)
		.min(1)
		.max(limits.requestsPerLevel)
		.optional()
		.describe('The requests parsed from the file named in from'),
	as: agentListSchema
		.default('opencode')
		.describe('The coding agent that the developers use; several agents are distributed evenly'),
	slo: sloSchema.default({ttft_s: 5, decode_tok_s: 20}),
	duration_s: z.number().positive().max(86_400).optional().describe('Measurement duration per developer count'),
});
export type TeamStep = z.infer<typeof teamStepSchema>;

const syntheticWorkloadKeys = [
	'context_tokens',
	'growth_tokens',
	'output_tokens',
	'tool_s',
	'think_s',
	'calls_per_message',
];

export const teamSettings: StepSettings<typeof teamStepSchema> = {
	schema: teamStepSchema,
	validate({context_tokens: [firstTokens = 0, lastTokens = 0], slo}, path) {
		if (firstTokens >= lastTokens) {
			const example = 'such as [20000, 120000]';
			throw new ScenarioError(
				[...path, 'context_tokens'],
				`context_tokens takes a smaller size, then a larger one, ${example}.`,
			);
		}
		if (Object.keys(slo).length === 0)
			throw new ScenarioError([...path, 'slo'], 'slo needs at least one limit, such as {ttft_s: 5, decode_tok_s: 20}.');
	},
	findIneffectiveKeys: step => ({
		...Object.fromEntries(
			syntheticWorkloadKeys.map(key => [key, describeIfIneffective(step.trace, 'the recorded traffic replaces it.')]),
		),
		max_developers: describeIfIneffective(
			step.developers !== 'auto',
			'it bounds the search, and developers is not auto.',
		),
	}),
};

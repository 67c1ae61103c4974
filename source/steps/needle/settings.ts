import * as z from 'zod';
import {limits} from '../../base/limits.ts';
import {createOneOrMoreSchema, outputTokensSchema, repeatsSchema, toUniqueList} from '../fields.ts';
import {describeIfIneffective, type StepSettings} from '../settings.ts';

const schema = z.strictObject({
	kind: z.literal('needle'),
	contexts: createOneOrMoreSchema(z.int().min(512).max(limits.promptTokens)).default([
		65_536, 131_072, 262_144, 524_288, 1_048_576,
	]),
	depths: createOneOrMoreSchema(z.number().min(0).max(1))
		.default([0.1, 0.5, 0.9])
		.describe('Positions of the codes in the prompt, from 0 to 1'),
	reserve_tokens: outputTokensSchema.default(8192).describe('Tokens of the context reserved for the response'),
	repeats: repeatsSchema.default(1).describe('Number of tests per context, with consecutive seeds'),
});
export type NeedleStep = z.infer<typeof schema>;

const minPromptTokens = 256;

/** Whether `contextTokens` minus the step's `reserve_tokens` leaves at least `minPromptTokens`. */
export const canFitReserve = (contextTokens: number, {reserve_tokens}: NeedleStep): boolean =>
	contextTokens - reserve_tokens >= minPromptTokens;

export const needleSettings: StepSettings<typeof schema> = {
	schema,
	findIneffectiveKeys: step => ({
		reserve_tokens: describeIfIneffective(
			toUniqueList(step.contexts).every(contextTokens => !canFitReserve(contextTokens, step)),
			'no context has room for it, so each reserves a quarter.',
		),
	}),
};

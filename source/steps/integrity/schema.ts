import * as z from 'zod';
import type {BaseResult} from '../../schema/base-result.ts';
import {claimStatuses} from '../../schema/claims.ts';
import {optionalNumber, optionalText} from '../../schema/fields.ts';
import type {InferStepRecords} from '../../schema/run-log.ts';
import {conditions} from './conditions.ts';
import {type Fingerprint, fingerprintRowSchema} from './fingerprint-schema.ts';

export const integritySchema = z.object({
	step: z.int(),
	condition: z.enum(conditions),
	context_tokens: optionalNumber.describe('Size of each prompt'),
	limited_by: z
		.enum(['context_length', 'time'])
		.nullable()
		.describe("Why context_tokens is below the step's depth_tokens"),
	status: z.enum(claimStatuses),
	correct: z.int().describe('Planted values that the responses contained'),
	total: z.int().describe('Planted values in the prompts of all scored responses'),
	requests: z.int(),
	defective_requests: z.int().describe('Requests with at least one of defects'),
	defects: z.array(z.string()).describe('Kinds of degenerate text, or leak, truncated or request_failed'),
	reason: optionalText.describe('Why the status is unknown, or the error of a failed request'),
	example: optionalText.describe('The beginning of one defective or incorrect response'),
});
export type ConditionResult = z.infer<typeof integritySchema>;

/** One request with a known answer. `total` is 0 if the response cannot be scored, and `reason` then says why. */
const trialSchema = integritySchema
	.pick({
		condition: true,
		context_tokens: true,
		limited_by: true,
		correct: true,
		total: true,
		defects: true,
		reason: true,
		example: true,
	})
	.extend({has_first_value: z.boolean().optional().describe('The response contains the most distant value')});
export type Trial = z.infer<typeof trialSchema>;

export const integrityRecordSchemas = {
	params: fingerprintRowSchema.optional(),
	levelParams: z.null(),
	row: z.union([trialSchema, fingerprintRowSchema]),
};
export type IntegrityRecords = InferStepRecords<typeof integrityRecordSchemas>;

/** The result fields of the integrity step. */
export type IntegrityFields = {integrity: ConditionResult[]; fingerprint: Fingerprint | null};
export type IntegrityResult = BaseResult & IntegrityFields;

import * as z from 'zod';
import type {BaseResult} from '../../schema/base-result.ts';
import {optionalNumber, optionalText} from '../../schema/fields.ts';
import type {InferStepRecords} from '../../schema/run-log.ts';

export const needleSchema = z.object({
	step: z.int(),
	target_context: z.int(),
	seed: optionalNumber,
	fixture_sha256: optionalText,
	prompt_tokens: optionalNumber,
	completion_tokens: optionalNumber,
	reasoning_tokens: optionalNumber,
	ttft_s: optionalNumber,
	elapsed_s: optionalNumber,
	stall_s: optionalNumber.optional().describe('The maximum gap between two consecutive output chunks of the response'),
	status: z.enum(['PASS', 'FAIL', 'INCONCLUSIVE', 'ERROR', 'SKIPPED']),
	reason: optionalText,
	depths: z.array(z.number()).describe('Requested depths, from 0 to 1'),
	needle_fractions: z.array(z.number()).describe('Actual positions of the codes, as fractions of the prompt'),
	missed_depths: z.array(z.number()),
});
export type Needle = z.infer<typeof needleSchema>;

export const needleRecordSchemas = {
	params: z.undefined(),
	levelParams: z.null(),
	row: needleSchema.omit({step: true}),
};
export type NeedleRecords = InferStepRecords<typeof needleRecordSchemas>;

/** The result fields of the needle step. */
export type NeedleFields = {long_context: Needle[]};
export type NeedleResult = BaseResult & NeedleFields;

import * as z from 'zod';
import type {BaseResult} from '../../schema/base-result.ts';
import {optionalNumber, optionalText, provenanceFields, sloSchema} from '../../schema/fields.ts';
import type {InferStepRecords} from '../../schema/run-log.ts';

const roundStatisticsSchema = z.object({median: optionalNumber, min: optionalNumber, max: optionalNumber});

export const matrixRoundSchema = z.object({
	case: z.string(),
	repeat: z.int(),
	source_sha256: optionalText.describe(
		'SHA-256 of the file that the round was read from; null if turnscope measured it',
	),
	num_prompts: z.int(),
	max_concurrency: optionalNumber,
	completed: z.int(),
	failed: z.int(),
	duration: optionalNumber,
	total_input_tokens: optionalNumber,
	total_output_tokens: optionalNumber,
	output_throughput: optionalNumber,
	median_ttft_ms: optionalNumber,
	p95_ttft_ms: optionalNumber,
	p95_tpot_ms: optionalNumber,
	p95_e2el_ms: optionalNumber,
	p95_schedule_delay_ms: optionalNumber.describe(
		'With a rate: the delay between due time and send time. Included in e2el but not in TTFT',
	),
	request_goodput: optionalNumber,
	level_index: z.int().optional().describe('Index of the corresponding entry in levels, if the result has one'),
});
export type MatrixRound = z.infer<typeof matrixRoundSchema>;

const matrixCaseSchema = z.object({
	case: z.string(),
	input_tokens: z.int(),
	output_tokens: z.int(),
	concurrency: optionalNumber,
	rate: optionalNumber,
	num_prompts: z.int(),
	rounds: z.int(),
	failed: z.int(),
	over_window: z.boolean(),
	output_throughput: roundStatisticsSchema,
	median_ttft_ms: roundStatisticsSchema,
	p95_ttft_ms: roundStatisticsSchema,
	p95_tpot_ms: roundStatisticsSchema,
	p95_e2el_ms: roundStatisticsSchema,
	p95_schedule_delay_ms: roundStatisticsSchema,
	request_goodput: roundStatisticsSchema,
});
export type MatrixCase = z.infer<typeof matrixCaseSchema>;

export const matrixSchema = z.object({
	...provenanceFields,
	core: z.array(matrixCaseSchema),
	core_round_data: z.array(matrixRoundSchema),
});
export type Matrix = z.infer<typeof matrixSchema>;

const shapeSchema = matrixCaseSchema.pick({
	case: true,
	input_tokens: true,
	output_tokens: true,
	concurrency: true,
	rate: true,
	num_prompts: true,
	over_window: true,
});
export type MatrixShape = z.infer<typeof shapeSchema>;

export const matrixRecordSchemas = {
	params: z.object({cases: z.array(shapeSchema), slo: sloSchema.nullable()}),
	levelParams: matrixRoundSchema.pick({case: true, repeat: true}),
	row: z.never(),
};
export type MatrixRecords = InferStepRecords<typeof matrixRecordSchemas>;
export type MatrixLevelParams = MatrixRecords['levelParams'];

/** The result fields of the matrix step. */
export type MatrixFields = {matrices: Matrix[]};
export type MatrixResult = BaseResult & MatrixFields;

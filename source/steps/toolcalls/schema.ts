import * as z from 'zod';
import type {BaseResult} from '../../schema/base-result.ts';
import {optionalNumber, optionalText, provenanceFields} from '../../schema/fields.ts';
import type {InferStepRecords} from '../../schema/run-log.ts';

const toolCheckSchema = z.object({
	name: z.string(),
	pass: z
		.boolean()
		.nullable()
		.describe('Null if the request did not reach the model, or the model could not finish its answer'),
	detail: z.string(),
	cause: z
		.enum([
			'call_as_text',
			'tools_rejected',
			'request_failed',
			'out_of_tokens',
			'garbled',
			'wrong_answer',
			'malformed_call',
		])
		.nullable(),
	flaws: z.array(z.string()).describe('With malformed_call: the protocol violations that would break a strict client'),
	finish: optionalText,
	output_tokens: optionalNumber,
	latency_s: optionalNumber,
	reasoning_tokens_seen: z.boolean(),
});
export type ToolCheck = z.infer<typeof toolCheckSchema>;

const parserProbeSchema = z.object({
	name: z.string(),
	outcome: z
		.enum(['pass', 'engine_fault', 'model_fault', 'unexplained', 'unknown'])
		.describe(
			'Only engine_fault fails a run. unexplained is a failure of either the engine or the model; unknown means that the probe could not be run',
		),
	detail: z.string(),
});
export type ParserProbe = z.infer<typeof parserProbeSchema>;

export const toolcallsSchema = z.object({
	...provenanceFields,
	passed: z.int(),
	total: z.int(),
	reasoning_field_seen: z.boolean(),
	checks: z.array(toolCheckSchema),
	plain_reply: toolCheckSchema
		.nullable()
		.describe('Whether an ordinary response is well-formed; not counted in passed and total'),
	parser_probes: z.array(parserProbeSchema).describe('Not counted in passed and total'),
});
export type Toolcalls = z.infer<typeof toolcallsSchema>;

export const toolcallsRecordSchemas = {
	params: z.undefined(),
	levelParams: z.null(),
	row: z.union([toolCheckSchema, z.object({probe: parserProbeSchema})]),
};
export type ToolcallsRecords = InferStepRecords<typeof toolcallsRecordSchemas>;

/** The result fields of the toolcalls step. */
export type ToolcallsFields = {toolcalls: Toolcalls[]};
export type ToolcallsResult = BaseResult & ToolcallsFields;

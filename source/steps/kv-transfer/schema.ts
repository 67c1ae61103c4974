import * as z from 'zod';
import type {BaseResult} from '../../schema/base-result.ts';
import {optionalNumber, optionalText, provenanceFields} from '../../schema/fields.ts';
import type {InferStepRecords} from '../../schema/run-log.ts';

export const kvRowSchema = z.object({
	input_tokens: z.int(),
	session: z.string(),
	t_step1_client_unix: optionalNumber,
	t_step2_client_unix: optionalNumber,
	t_step2_end_unix: optionalNumber,
	t_prefill_s: optionalNumber,
	t_transfer_s: optionalNumber,
	t_followup_s: optionalNumber,
	cached_followup: optionalNumber,
	pull_completion_tokens: optionalNumber,
	ok: z.boolean().nullable().describe('Whether the blocks were received; null if the server does not report it'),
	proof: optionalText.describe('The evidence for ok'),
	error: optionalText,
	gb_per_s: optionalNumber,
});
export type KvRow = z.infer<typeof kvRowSchema>;

/** Durations cover the verified and unverified rows; rows with `ok: false` are excluded. */
const kvSummarySchema = z.object({
	input_tokens: z.int(),
	n_ok: z.int(),
	n_unknown: z.int(),
	n_failed: z.int(),
	transfer_s_mean: optionalNumber,
	transfer_s_p50: optionalNumber,
	transfer_s_p90: optionalNumber,
	transfer_s_min: optionalNumber,
	transfer_s_max: optionalNumber,
	prefill_s_p50: optionalNumber,
	followup_s_p50: optionalNumber,
	gb_per_s: optionalNumber,
	speedup: optionalNumber.describe('Median prefill time divided by median transfer time'),
});
export type KvSummary = z.infer<typeof kvSummarySchema>;

export const kvTransferSchema = z.object({
	...provenanceFields,
	connector: optionalText,
	kv_bytes_per_token: optionalNumber,
	src_host: z.string(),
	src_port: z.int(),
	dst_host: z.string(),
	dst_port: z.int(),
	config_label: z.string(),
	raw: z.array(kvRowSchema),
	summary: z.array(kvSummarySchema),
});
export type KvTransfer = z.infer<typeof kvTransferSchema>;

const paramsSchema = kvTransferSchema.pick({
	connector: true,
	kv_bytes_per_token: true,
	src_host: true,
	src_port: true,
	dst_host: true,
	dst_port: true,
});
export type KvParams = z.infer<typeof paramsSchema>;

/** `params` is undefined until the step has started. */
export const kvTransferRecordSchemas = {
	params: paramsSchema.optional(),
	levelParams: z.null(),
	row: kvRowSchema.omit({gb_per_s: true}),
};
export type KvTransferRecords = InferStepRecords<typeof kvTransferRecordSchemas>;
export type KvRowMeasured = KvTransferRecords['row'];

/** The result fields of the kv-transfer step. */
export type KvTransferFields = {kv_transfers: KvTransfer[]};
export type KvTransferResult = BaseResult & KvTransferFields;

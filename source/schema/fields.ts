import * as z from 'zod';

/** A number that may not have been measured. Unknown is null, never 0. */
export const optionalNumber = z.number().nullable();

export const optionalText = z.string().nullable();

export const dictionary = z.record(z.string(), z.unknown());

/** Identifies the run of a section, so that one file can hold sections from several runs. */
export const provenanceFields = {
	step: z.int(),
	label: z.string(),
	model: z.string(),
	generated: z.string(),
	vllm_version: optionalText,
	dimensions: z.record(z.string(), z.string()),
};

export type Provenance = z.infer<z.ZodObject<typeof provenanceFields>>;

export const sloSchema = z.strictObject({
	ttft_s: z.number().positive().optional(),
	decode_tok_s: z.number().positive().optional(),
	e2e_s: z.number().positive().optional(),
	stall_s: z.number().positive().optional(),
});
export type Slo = z.infer<typeof sloSchema>;

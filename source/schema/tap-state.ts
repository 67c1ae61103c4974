/** The state of a tap's aggregator, which a compacted journal stores instead of the original records. */

import * as z from 'zod';
import {optionalNumber} from './fields.ts';
import {missSchema} from './miss.ts';
import {requestSchema} from './request.ts';
import {
	conversationFields,
	latestMissSchema,
	missCostFields,
	tapEvidenceSchema,
	tapSchema,
	variantSchema,
} from './tap.ts';

/** Additive totals over requests, from which rates and means are derived. */
const sumsSchema = z.object({
	requests: z.int(),
	failed: z.int(),
	prompt: optionalNumber,
	/** Total tokens of the prompts whose cached token count is known. */
	lookedUp: z.number(),
	cached: optionalNumber,
	output: optionalNumber,
	waited_s: optionalNumber,
	firstTokens: z.int(),
	decoded: z.number(),
	decode_s: z.number(),
	loss: z.object(missCostFields),
});
export type TapSums = z.infer<typeof sumsSchema>;

const conversationLogSchema = z.object({...conversationFields, sums: sumsSchema});
export type ConversationLog = z.infer<typeof conversationLogSchema>;

const stateSchema = z.object({
	url: z.string(),
	sums: sumsSchema,
	responses: tapSchema.shape.responses,
	aborted: z.int(),
	errors: tapSchema.shape.errors,
	unmeasured: tapSchema.shape.unmeasured,
	conversationsSeen: z.int(),
	evidence: tapEvidenceSchema.exactOptional(),
	variants: z.record(z.string(), variantSchema.extend({cause: missSchema.shape.cause})),
	misses: z.array(latestMissSchema),
	latest: z.array(requestSchema),
	older: z.array(requestSchema),
	/** `thinned` counts the requests removed from `latest`; every `stride`-th of them is retained in `older`. */
	thinned: z.int(),
	stride: z.int(),
	thinnedUntil_s: optionalNumber,
});
export type TapState = z.infer<typeof stateSchema>;

/** The first part holds the totals, with empty lists. */
export const tapStatePartSchema = z.union([
	z.object({list: z.null(), state: stateSchema}),
	z.object({list: z.enum(['older', 'latest']), rows: z.array(requestSchema)}),
	z.object({list: z.literal('conversations'), rows: z.array(conversationLogSchema)}),
]);
export type TapStatePart = z.infer<typeof tapStatePartSchema>;

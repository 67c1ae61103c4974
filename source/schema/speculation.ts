import * as z from 'zod';
import {optionalNumber} from './fields.ts';

const counter = z.number().optional();

/** Metrics sample fields for engines with speculative decoding. */
export const speculationCounters = {
	drafts_total: counter.describe('Decoding steps that verified a draft'),
	draft_tokens_total: counter,
	accepted_tokens_total: counter,
};

/** Draft token counts reported in a single response, as llama.cpp does. */
export type DraftTokenCounts = {draft_tokens: number; accepted_tokens: number};

export const speculationSchema = z.object({
	draft_tokens: optionalNumber,
	accepted_tokens: optionalNumber,
	acceptance: optionalNumber.describe('Fraction of the draft tokens that were accepted'),
	tokens_per_step: optionalNumber.describe('Output tokens per step that verified a draft; 1 means no gain'),
});
export type Speculation = z.infer<typeof speculationSchema>;

import * as z from 'zod';
import {optionalNumber} from './fields.ts';
import {hitSourceSchema} from './request.ts';

/**
 * `partial`: some requests failed. `failed`: all requests failed. `skipped`: no request fitted the context length, or
 * the user skipped the level. `truncated`: the server truncated prompts, so the metrics reflect smaller prompts than
 * requested.
 */
export const levelStatusSchema = z.enum([
	'pending',
	'running',
	'ok',
	'partial',
	'truncated',
	'failed',
	'skipped',
	'interrupted',
]);
export type LevelStatus = z.infer<typeof levelStatusSchema>;

/** A probe is one trial of a capacity search, which intentionally overloads the server. */
const roleSchema = z.enum(['load', 'probe']);

/** The planned load of a level, known before it starts. */
export const plannedLevelSchema = z.object({
	name: z.string(),
	role: roleSchema,
	concurrency: z.int(),
	requests: z.int(),
	prompt_tokens: z.number(),
	uncached_tokens: z.number().describe('The part of prompt_tokens that must be prefilled even with a perfect cache'),
	output_tokens: z.number(),
	duration_s: z.number().optional().describe('Set if the level is time-limited; requests is then an estimate'),
	lead_s: z.number().optional().describe('Duration of the unmeasured warm-up before the level'),
	back_to_back: z
		.boolean()
		.optional()
		.describe('Metrics are not scraped between requests, so the counters yield a hit rate only for the entire level'),
});
export type PlannedLevel = z.infer<typeof plannedLevelSchema>;

/** A level is a period of a step under one load. Every kind of step gets this summary for each level. */
export const levelSchema = z.object({
	step: z.int(),
	index: z.int().describe('Zero-based index within the step'),
	kind: z.string(),
	role: roleSchema,
	name: z.string(),
	status: levelStatusSchema,
	concurrency: z.int(),
	started_s: optionalNumber,
	wall_s: optionalNumber,
	requests_planned: z.int(),
	requests_ok: z.int(),
	requests_failed: z.int(),
	requests_over_window: z.int(),
	requests_truncated: z.int(),
	requests_buffered: z.int(),
	requests_short: z.int().describe('Responses that ended before the forced output length'),
	errors: z.record(z.string(), z.int()).describe('Failures, counted by message'),
	ttft_p50_s: optionalNumber,
	ttft_p95_s: optionalNumber,
	ttft_max_s: optionalNumber,
	stall_max_s: optionalNumber.describe('Maximum interval between two output chunks of any stream'),
	e2e_p50_s: optionalNumber,
	decode_p50_tok_s: optionalNumber,
	output_tok_s: optionalNumber.describe("Output tokens of all successful requests over the level's wall time"),
	prompt_tokens: optionalNumber,
	output_tokens: optionalNumber,
	hit_rate: optionalNumber,
	hit_source: hitSourceSchema,
	hit_approximate: z.boolean(),
	expected_hit_rate: optionalNumber,
	estimated: z.boolean(),
	hits_recounted: z
		.boolean()
		.describe(
			'The server repeated the cache lookup of waiting requests at every step, as it does with a full KV cache',
		),
	other_traffic: z.boolean(),
	peak_waiting: optionalNumber,
	waiting_share: optionalNumber.describe('Fraction of the time during which the server had a waiting request'),
	peak_decoding: optionalNumber.describe('Maximum number of concurrently decoding streams'),
	peak_decoding_share: optionalNumber.describe('Fraction of the time spent at peak_decoding'),
	preemptions: optionalNumber,
	tokens_per_joule: optionalNumber.describe('Output tokens divided by the energy use of the monitored GPUs'),
});
export type Level = z.infer<typeof levelSchema>;

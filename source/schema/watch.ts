import * as z from 'zod';
import {optionalNumber, optionalText} from './fields.ts';
import {findingSchema} from './finding.ts';
import type {FindingCode} from './finding-codes.ts';
import {serverSchema} from './server.ts';

/**
 * Metrics derived from the server's counters over a time range. A value is null if there was no activity or the server
 * does not expose it.
 */
const activityFields = {
	requests: optionalNumber,
	ttft_mean_s: optionalNumber,
	decode_tok_s: optionalNumber.describe('Per stream'),
	output_tok_s: optionalNumber,
	prompt_tokens: optionalNumber,
	prefix_cache_hit_rate: optionalNumber,
	preemptions: optionalNumber,
};

/** Gauges, averaged over the time range. */
const gaugeFields = {running: optionalNumber, waiting: optionalNumber, kv_usage: optionalNumber};

const intervalSchema = z.object({
	t_s: z.number().describe('End time'),
	from_s: z.number().optional(),
	...activityFields,
	...gaugeFields,
	lookup_tokens: optionalNumber.optional().describe('Weight of prefix_cache_hit_rate'),
	decode_s: optionalNumber.optional().describe('Weight of decode_tok_s'),
});
export type WatchInterval = z.infer<typeof intervalSchema>;

const boundsSchema = z
	.object({above_s: z.number(), up_to_s: optionalNumber.describe('Null for the last bucket, which is unbounded')})
	.describe("The bucket of the server's histogram that holds the percentile");
export type BucketBounds = z.infer<typeof boundsSchema>;

const outcomesSchema = z.object({
	responses: optionalNumber.describe('HTTP responses to inference requests'),
	rejected: optionalNumber.describe('HTTP 4xx'),
	failed: optionalNumber.describe("HTTP 5xx or the engine's errors, whichever is larger"),
	completed: optionalNumber.describe('Ended at a stop token or at the output limit'),
	cancelled: optionalNumber.describe('Ended because the client disconnected'),
	empty: optionalNumber.describe('Ended at a stop token that was the first token'),
	repetitive: optionalNumber.describe('Ended by the engine because the text repeats'),
});

const periodSchema = z.object({
	coverage: optionalNumber.optional().describe('Fraction of the wall-clock time for which metrics were scraped'),
	outcomes: outcomesSchema.optional().describe('How requests ended. Null where the server has no such counter'),
	full_prefills: optionalNumber
		.optional()
		.describe('Prompts of about the recent mean length that were computed in full'),
	slow_decode_ratio: optionalNumber
		.optional()
		.describe('Fraction of the decode time in excess of the earlier speed. Null without an earlier speed'),
	reported_hit_tokens: optionalNumber.optional().describe('Also where they exceed the prompt tokens'),
	...activityFields,
	...gaugeFields,
	ttft_p50: boundsSchema.nullable(),
	ttft_p95: boundsSchema.nullable(),
	token_gap_p50: boundsSchema.nullable(),
	token_gap_p95: boundsSchema.nullable(),
	time_split: z
		.object({
			queue_s: z.number(),
			prefill_s: z.number(),
			decode_s: z.number(),
			requests: optionalNumber.describe('Number of requests covered by the three sums'),
			queue_estimated: z.boolean().describe('queue_s is estimated from the number of waiting requests in each sample'),
		})
		.nullable(),
});
export type WatchPeriod = z.infer<typeof periodSchema>;

const watchedServerSchema = serverSchema.pick({
	engine: true,
	engine_name: true,
	version: true,
	model: true,
	model_detail: true,
	window: true,
	pool_tokens: true,
	slots: true,
});
export type WatchedServer = z.infer<typeof watchedServerSchema>;

const changeSchema = z.object({
	t_s: z.number().describe('When the new server was first seen'),
	from: watchedServerSchema,
	to: watchedServerSchema,
	before: z
		.object({duration_s: z.number(), ...activityFields})
		.describe('Activity of the old server while it was watched'),
});
export type ServerChange = z.infer<typeof changeSchema>;

const recordedEventSchema = z.object({
	id: z.int().describe('One-based sequence number'),
	code: z.string().describe('Code of the corresponding finding') as z.ZodType<
		FindingCode | 'watch_paused' | 'clock_changed'
	>,
	title: z.string().describe('Display name'),
	severity: findingSchema.shape.severity,
	began_s: z.number(),
	last_seen_s: z.number().describe('When the condition was last observed'),
	ended_s: optionalNumber.describe('Null while the event is active; equals began_s for an instantaneous event'),
	message: findingSchema.shape.message,
	advice: findingSchema.shape.advice,
});
export type RecordedEvent = z.infer<typeof recordedEventSchema>;

const eventSchema = recordedEventSchema.extend({
	began: z.string().describe('Wall-clock time, in UTC'),
	ended: optionalText,
});

const requirementSchema = z.object({
	key: z.string(),
	limit: z.number(),
	status: z
		.enum(['pending', 'met', 'unmeasured', 'missed'])
		.describe('The worst status so far; pending until there is traffic to evaluate'),
});
export type WatchedRequirement = z.infer<typeof requirementSchema>;

const clockSyncPointSchema = z.object({t_s: z.number(), unix_s: z.number()});
export type ClockSyncPoint = z.infer<typeof clockSyncPointSchema>;

/** Why two consecutive samples are discontinuous: a server outage, or a suspension of the local machine. */
const sampleGapSchema = z.enum(['outage', 'pause']);
export type SampleGap = z.infer<typeof sampleGapSchema>;

/** An observation by the measuring thread, which sees every sample, whereas the journal is downsampled. */
export const watchRecordSchema = z.object({
	type: z.literal('watch_note'),
	t_s: z.number(),
	/** Replaces an earlier event with the same `id`. */
	event: recordedEventSchema.exactOptional(),
	/** Wall-clock time at `t_s`. */
	unix_s: z.number().exactOptional(),
	gap: sampleGapSchema.exactOptional(),
	requirements: z.array(requirementSchema).exactOptional(),
});
export type WatchRecord = z.infer<typeof watchRecordSchema>;

/** The overall metrics and `intervals` cover only the current server, since the last entry of `changes`. */
export const watchSchema = z.object({
	duration_s: z.number(),
	...activityFields,
	intervals: z.array(intervalSchema),
	former_intervals: z.array(intervalSchema).describe('Intervals of the servers that were replaced'),
	changes: z.array(changeSchema).describe('The latest 100 times that the server was replaced by another'),
	periods: z
		.object({now: periodSchema.describe('The last 30 seconds'), last_5_minutes: periodSchema, overall: periodSchema})
		.optional(),
	events: z.array(eventSchema).optional().describe('Events of all servers: the latest 500, plus all active events'),
	events_left_out: z.int().optional(),
	requirements: z.array(requirementSchema).optional().describe('Requirements passed with --require'),
	clock: z
		.array(clockSyncPointSchema)
		.optional()
		.describe('Wall-clock time at the start and after each system suspend or clock change'),
	unreachable_since_s: optionalNumber,
	unavailable: z
		.object({ttft: z.string(), decode: z.string(), hits: z.string(), concurrency: z.string()})
		.partial()
		.describe('Why a panel is empty'),
});
export type Watch = z.infer<typeof watchSchema>;

import * as z from 'zod';
import {optionalNumber} from './fields.ts';
import {speculationCounters} from './speculation.ts';
import {tierCounters} from './tiers.ts';

const histogramSchema = z.object({
	bounds_s: z.array(z.number()).describe('Ascending upper bounds of the buckets; one additional bucket is unbounded'),
	counts: z.array(z.number()).describe('Cumulative count for each bucket'),
});
export type Histogram = z.infer<typeof histogramSchema>;

/**
 * Counters that only a watch uses. They are separate because a decrease does not indicate a restart: an engine may add
 * a negative duration for a request that it never ran.
 */
const detailSchema = z
	.object({
		queue_s: optionalNumber.describe('Total queueing time'),
		prefill_s: optionalNumber,
		decode_s: optionalNumber,
		timed_requests: optionalNumber.describe('Number of requests covered by queue_s, prefill_s and decode_s'),
		evicted_tokens: optionalNumber,
		deferred_output_tokens: optionalNumber.describe(
			'output_tokens_total, where it increases only when a request completes',
		),
		engine_steps: optionalNumber.describe('Forward passes, of prefill or decode'),
		http_responses: optionalNumber.describe('Responses to inference requests, with any status'),
		http_4xx: optionalNumber,
		http_5xx: optionalNumber,
		finished_stop: optionalNumber.describe('Requests that the engine finished for this reason'),
		finished_length: optionalNumber,
		finished_abort: optionalNumber,
		finished_error: optionalNumber,
		finished_repetition: optionalNumber,
		ttft: histogramSchema.nullable(),
		token_gap: histogramSchema.nullable(),
	})
	.partial();

/**
 * One scrape of the server's metrics, summed over its engines. Fields named `_total` are counters since the server
 * started.
 */
export const serverSampleSchema = z.object({
	asked_s: z.number().describe('When the scrape request was sent'),
	t_s: z.number().describe('When the scrape response arrived'),
	process_start: z.number().optional().describe("When the server's process started, on its own clock"),
	running: optionalNumber,
	waiting: optionalNumber,
	kv_usage: optionalNumber.describe('0 to 1; running requests only'),
	prompt_tokens_total: optionalNumber.describe('Includes cached tokens'),
	queried_tokens_total: optionalNumber,
	hit_tokens_total: optionalNumber,
	output_tokens_total: optionalNumber,
	preemptions_total: optionalNumber,
	ttft_s_total: optionalNumber,
	ttft_count_total: optionalNumber,
	decode_s_total: optionalNumber.describe('Time that streams spent decoding decode_tokens_total'),
	decode_tokens_total: optionalNumber,
	external_tokens_total: optionalNumber.describe('Prompt tokens that came through a KV connector'),
	transfer_bytes_total: optionalNumber,
	failed_transfers_total: optionalNumber,
	...tierCounters,
	...speculationCounters,
	detail: detailSchema.optional().describe('In a journal only'),
});
export type ServerSample = z.infer<typeof serverSampleSchema>;
export type SampleDetail = NonNullable<ServerSample['detail']>;
export type ServerMetrics = Omit<ServerSample, 'asked_s' | 't_s'>;

const gpuMetricsSchema = z.object({
	index: z.int(),
	name: z.string(),
	utilization: optionalNumber.describe('0 to 1'),
	vram_used_mib: optionalNumber,
	vram_total_mib: optionalNumber,
	power_w: optionalNumber,
	power_limit_w: optionalNumber,
	temperature_c: optionalNumber,
	throttle: z.array(z.string()).nullable().describe('Throttle reasons: power, thermal, hardware'),
});
export type GpuMetrics = z.infer<typeof gpuMetricsSchema>;

export const gpuSampleSchema = z.object({t_s: z.number(), gpus: z.array(gpuMetricsSchema)});
export type GpuSample = z.infer<typeof gpuSampleSchema>;

/** Load of the measuring thread since the previous sample. */
export const clientSampleSchema = z.object({
	t_s: z.number(),
	cpu_s: z.number().describe('CPU time of the entire process since its start'),
	rss_mib: z.number(),
	utilization: z.number().describe('Fraction of the time that the measuring thread was busy'),
	delay_max_ms: z.number(),
});
export type ClientSample = z.infer<typeof clientSampleSchema>;

export const telemetrySchema = z.object({
	server: z.array(serverSampleSchema),
	gpu: z.array(gpuSampleSchema),
	restarts_s: z
		.array(z.number())
		.describe('Times at which a server restart was detected: the first and the most recent'),
	restarts_left_out: z.int().optional().describe('Restarts beyond the 1,000 that restarts_s holds'),
});

export const clientSchema = z.object({
	cpu_s: optionalNumber,
	cpu_share: optionalNumber.describe('Fraction of one CPU core'),
	peak_rss_mib: optionalNumber,
	peak_utilization: optionalNumber,
	event_loop_delay_p99_ms: optionalNumber,
	event_loop_delay_max_ms: optionalNumber,
	pauses: z
		.array(z.object({from_s: z.number(), to_s: z.number()}))
		.optional()
		.describe('The longest intervals, up to 100, for which the measuring thread was blocked during a level'),
});
export type ClientLoad = z.infer<typeof clientSchema>;

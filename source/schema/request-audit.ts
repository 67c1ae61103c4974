import * as z from 'zod';
import {optionalNumber} from './fields.ts';
import {requestSchema} from './request.ts';
import {responseTallySchema} from './tap.ts';

const failureGroupSchema = z.object({
	message: z.string(),
	fault: requestSchema.shape.fault,
	count: z.int(),
});
export type FailureGroup = z.infer<typeof failureGroupSchema>;

const tokenCountAuditSchema = z.object({
	checked: z.int().describe('Completed requests whose prompt token count was compared with the size of the prompt'),
	undercounted: z.int().describe('Those with far fewer prompt tokens than were sent'),
	example: z.object({counted_tokens: z.number(), min_tokens: z.number()}).nullable(),
	constant: z.int().describe('Those with the same count as a far smaller prompt'),
	zero_output: z.int().describe('Those that had output and reported no output tokens'),
});
export type TokenCountAudit = z.infer<typeof tokenCountAuditSchema>;

const slowRequestsSchema = z.object({
	count: z.int(),
	max_s: optionalNumber.describe('Duration of the request with the longest delay'),
	predicted_s: optionalNumber.describe("That request's duration as predicted from the run's fastest requests"),
});
export type SlowRequests = z.infer<typeof slowRequestsSchema>;

const latencyAuditSchema = z.object({
	checked: z.int().describe("Completed requests that were compared with the run's fastest requests"),
	exclusive: slowRequestsSchema.describe('Slow requests that had no concurrent request'),
	concurrent: slowRequestsSchema.describe('Slow requests that had concurrent requests'),
	inconclusive: z
		.int()
		.optional()
		.describe('Other requests that took longer than predicted, or were cancelled after a long time without output'),
});
export type LatencyAudit = z.infer<typeof latencyAuditSchema>;

/** Every generation request of a run, including probes, warm-ups and retries. The six outcomes add up to `sent`. */
export const requestAuditSchema = z.object({
	sent: z.int(),
	completed: z.int(),
	rejected: z.int().describe('HTTP 4xx, a rate limit or a context overflow'),
	failed: z.int().describe('HTTP 5xx, a lost connection or a malformed response'),
	timed_out: z.int(),
	cancelled: z.int().describe('Aborted by turnscope'),
	unmeasured: z.int().describe('No known outcome: still in flight, or written to an idle connection that was closed'),
	expected: z.int().describe('The rejected, failed and timed-out requests that a probe provoked'),
	failures: z.array(failureGroupSchema).describe('The other unsuccessful requests by message, most frequent first'),
	models: responseTallySchema.shape.models,
	token_counts: tokenCountAuditSchema,
	latency: latencyAuditSchema,
});
export type RequestAudit = z.infer<typeof requestAuditSchema>;

/** A tap compares each request with an independent expectation, once per claim, and counts the disagreements. */
import * as z from 'zod';
import {optionalNumber, optionalText} from './fields.ts';

const checkIdSchema = z.enum(['prompts', 'outputs', 'usage', 'tool_calls', 'latency']);
export type CheckId = z.infer<typeof checkIdSchema>;

const anomalySchema = z.object({
	description: z.string().describe('A clause with the observed and the expected value. Contains no server text'),
	fix: optionalText,
	needs_repeat: z.boolean().optional().describe('A single occurrence can be noise'),
});
export type Anomaly = z.infer<typeof anomalySchema>;

/** A key is null if the request met the expectation, and absent if it could not be checked. */
export const requestChecksSchema = z.partialRecord(checkIdSchema, anomalySchema.nullable());
export type RequestChecks = z.infer<typeof requestChecksSchema>;

const checkTallySchema = z.object({
	total: z.int().describe('Requests that could be checked'),
	observed: z.int().describe('Requests with an anomaly'),
	recent_rate: z.number().describe('Exponential moving average of the anomaly rate, over about 20 requests'),
	peak_rate: z.number().describe('Maximum of recent_rate'),
	last_s: optionalNumber.describe('When the latest request with an anomaly ended'),
	latest: anomalySchema.nullable(),
});
export type CheckTally = z.infer<typeof checkTallySchema>;

export const checkTalliesSchema = z.partialRecord(checkIdSchema, checkTallySchema);
export type CheckTallies = z.infer<typeof checkTalliesSchema>;

export const livenessSchema = z.object({
	stalled_requests: z.int().describe('In-flight requests whose output is overdue'),
	stalled_since_s: optionalNumber.describe('The earliest last output among them'),
	unresponsive_since_s: optionalNumber.describe('The last response of a server that has stopped responding'),
});
export type Liveness = z.infer<typeof livenessSchema>;

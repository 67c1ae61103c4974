import * as z from 'zod';
import type {DiffExcerpt} from '../base/text-diff.ts';
import {optionalNumber, optionalText} from './fields.ts';
import {missSchema} from './miss.ts';
import {requestSchema} from './request.ts';
import {checkTalliesSchema, livenessSchema, requestChecksSchema} from './tap-checks.ts';

const agent = optionalText.describe('Such as claude-code; null if the client is not a known agent');

const {cause, sign, where} = missSchema.shape;

export const missCostFields = {
	misses: z.int(),
	lost_tokens: z.number(),
	lost_s: optionalNumber.describe("Null where the server's prefill speed was not known for any of the misses"),
	estimated: z.boolean().describe('Part of the loss is estimated'),
};
export type MissCost = z.infer<z.ZodObject<typeof missCostFields>>;

const explanationFields = {
	description: z.string().describe('Description of the miss, in complete sentences'),
	cure: optionalText.describe('Suggested fix; null if none is known or needed'),
};

/** Totals over requests. The miss count and cost exclude compactions, which are expected. */
const tapTotalsFields = {
	requests: z.int().describe('Includes failed requests and requests aborted by the client'),
	requests_failed: z.int(),
	prompt_tokens: optionalNumber,
	cached_tokens: optionalNumber.describe('Null if the server reports no cached tokens'),
	output_tokens: optionalNumber,
	hit_rate: optionalNumber.describe('Over the requests for which the server reported cached tokens'),
	ttft_mean_s: optionalNumber,
	decode_tok_s: optionalNumber.describe('Per stream'),
	...missCostFields,
};
export type TapTotals = z.infer<z.ZodObject<typeof tapTotalsFields>>;

export const conversationFields = {
	conversation: z.int().describe('One-based conversation number'),
	agent,
	api: requestSchema.shape.api.unwrap(),
	model: z.string().describe('Model name in the latest request'),
	started_s: z.number(),
	last_s: z.number().describe('End time of the latest request'),
	context_tokens: optionalNumber.describe('Size of the latest prompt'),
};

const conversationSchema = z.object({...conversationFields, ...tapTotalsFields});
export type TapConversation = z.infer<typeof conversationSchema>;

export const variantSchema = z.object({sign, agent, where, ...explanationFields, ...missCostFields});
export type CauseVariant = z.infer<typeof variantSchema>;

const tapCauseSchema = z.object({
	cause,
	expected: z.boolean().describe('The miss is expected, as with a compaction'),
	...missCostFields,
	where,
	...explanationFields,
	variants: z
		.array(variantSchema)
		.describe(
			'Grouped by sign and agent, costliest first. The where, description and cure of the cause are those of the first variant',
		),
});
export type TapCause = z.infer<typeof tapCauseSchema>;

export const latestMissSchema = z.object({
	number: z.int().describe('One-based sequence number among all misses of the tap'),
	t_s: z.number().describe('When the request ended'),
	conversation: z.int(),
	turn: z.int(),
	agent,
	prompt_tokens: optionalNumber,
	...missSchema.shape,
	...explanationFields,
});
export type LatestMiss = z.infer<typeof latestMissSchema>;

export const unmeasuredSchema = z.enum([
	'request_too_large',
	'reply_too_large',
	'request_cut_short',
	'backlog',
	'unreadable',
	'failed',
	'websocket',
	'measuring_stopped',
	'journal_gap',
]);
/** Why a request was forwarded without being measured. */
export type UnmeasuredReason = z.infer<typeof unmeasuredSchema>;

export const responseTallySchema = z.object({
	inspected: z.int().describe('Responses that the detector of degenerate text read'),
	degenerate: z.int(),
	corrupt: z.int().describe('Degenerate responses, except those that a weak model can explain'),
	defects: z.record(z.string(), z.int()).describe('Responses, counted by text defect'),
	models: z
		.array(
			z.object({
				api: z.string(),
				requested: z.string(),
				reported: z.array(z.object({name: z.string(), responses: z.int()})),
			}),
		)
		.describe('The model names in responses, for each API and requested model'),
});
export type ResponseTally = z.infer<typeof responseTallySchema>;
/** Absent from results up to version 0.2.0. */
export const tapEvidenceSchema = z
	.object({
		requests_counted: z.int().describe('Requests with a usable count of cached tokens'),
		follow_ups_counted: z.int().describe('Those of them that continue a conversation'),
		checks: checkTalliesSchema.describe('By claim: how many requests were checked, and how many had an anomaly'),
		liveness: livenessSchema.describe('The latest state'),
		outages: z.int().describe('How often the server stopped responding'),
		last_outage_s: z.number(),
	})
	.exactPartial();

/** The totals cover all requests, including those that downsampling removed from the result's `requests`. */
export const tapSchema = z.object({
	url: z.string().describe('URL on which the tap listened'),
	...tapTotalsFields,
	responses: responseTallySchema.optional(),
	requests_aborted: z.int().describe('Requests aborted by the client'),
	errors: z.record(z.string(), z.int()).describe('Failures, counted by message'),
	unmeasured: z.partialRecord(unmeasuredSchema, z.int()).describe('Forwarded but not measured, counted by reason'),
	waited_s: optionalNumber.describe('The sum of all TTFTs'),
	thinned_until_s: optionalNumber.describe(
		'Requests that ended before this time are uniformly downsampled in requests',
	),
	server_replaced_s: optionalNumber.describe('When the server was last replaced. The totals cover all servers'),
	...tapEvidenceSchema.shape,
	conversations_seen: z.int(),
	conversations: z.array(conversationSchema).describe('The most recently active conversations, ordered by number'),
	causes: z.array(tapCauseSchema).describe('Costliest first'),
	latest_misses: z.array(latestMissSchema).describe('Oldest first'),
});
export type Tap = z.infer<typeof tapSchema>;

/** A request proxied by a tap. The aggregator assigns its `turn`. */
export const tappedRequestSchema = z.object({
	t_s: z.number(),
	request: requestSchema.required({conversation: true, api: true, miss: true}),
	agent,
	model: z.string(),
	/** Explanation of the request's miss. Stored in the journal, so that findings can be regenerated. */
	explanation: z.object(explanationFields).nullable(),
	checks: requestChecksSchema.exactOptional(),
});
export type TappedRequest = z.infer<typeof tappedRequestSchema>;

/** An in-flight request of a tap. Its conversation is known only after it ends. */
export type InFlightTapRequest = {agent: string | null; sent_s: number; isResponding: boolean};

/** `excerpt` is user text and is for display only. Null if it is unavailable or must not be shown. */
export type MissFeedEntry = LatestMiss & {excerpt: DiffExcerpt | null};

export type TapLiveState = {
	/** The most recent misses, oldest first. */
	feed: MissFeedEntry[];
	running: InFlightTapRequest[];
};

import * as z from 'zod';
import {agentIds} from '../../agents/names.ts';
import type {BaseResult} from '../../schema/base-result.ts';
import {optionalNumber, optionalText, provenanceFields, sloSchema} from '../../schema/fields.ts';
import {levelStatusSchema} from '../../schema/level.ts';
import type {InferStepRecords} from '../../schema/run-log.ts';
import {type CacheTest, cacheTestRowSchema} from '../shared/cache-test/schema.ts';

const bottleneckSchema = z.enum([
	'kv_pool',
	'prefill',
	'decode',
	'slots',
	'routing',
	'rate_limit',
	'errors',
	'max_developers',
]);
export type TeamBottleneck = z.infer<typeof bottleneckSchema>;

/** One developer count under load. Its metrics cover the requests that ended after the load had settled. */
const teamLevelSchema = z.object({
	index: z.int().describe('Index of the corresponding entry in levels'),
	developers: z.int(),
	status: levelStatusSchema,
	meets_slo: z.boolean().nullable().describe('Null if there were too few measurements to decide'),
	beyond_noise: z.boolean().describe('A longer run would very likely give the same meets_slo'),
	limit: bottleneckSchema.nullable().describe('The bottleneck that caused the SLO violation'),
	settled_s: z.number().describe('Start of the measurement interval, in seconds from the start of the run'),
	measured_s: optionalNumber,
	calls: z.int(),
	calls_failed: z.int(),
	on_time_share: optionalNumber.describe(
		'Fraction of requests that succeeded within ttft_s, stall_s and e2e_s; the SLO requires 95%',
	),
	fast_enough_share: optionalNumber.describe('Fraction of requests that met decode_tok_s; the SLO requires 75%'),
	ttft_p50_s: optionalNumber,
	ttft_p95_s: optionalNumber,
	decode_p50_tok_s: optionalNumber,
	decode_p25_tok_s: optionalNumber.describe(
		'25th percentile of the decode rate: 75% of requests were at least this fast',
	),
	stall_p50_s: optionalNumber,
	stall_p95_s: optionalNumber,
	e2e_mean_s: optionalNumber.describe('Mean end-to-end time per turn'),
	e2e_p95_s: optionalNumber,
	hit_rate: optionalNumber,
	expected_hit_rate: optionalNumber,
	turns_per_minute: optionalNumber,
	watts_per_developer: optionalNumber,
});
export type TeamLevel = z.infer<typeof teamLevelSchema>;

const workloadSchema = z.object({
	as: z.array(z.enum(agentIds)),
	from: optionalText,
	context_tokens: z
		.array(z.number())
		.describe('The minimum and maximum context size, after scaling to the context length'),
	context_scale: z.number().describe('The factor applied to the context sizes to fit the context length'),
	mean_context_tokens: z.number(),
	shared_tokens: z
		.number()
		.describe("Token count of the agent's system prompt and tools, shared by all its developers"),
	growth_tokens: optionalNumber.describe('Median, as are output_tokens, tool_s, think_s and calls_per_message'),
	output_tokens: optionalNumber,
	tool_s: optionalNumber,
	think_s: optionalNumber,
	calls_per_message: optionalNumber,
});
export type TeamWorkload = z.infer<typeof workloadSchema>;

/** Measurement of one uncached prompt sent while another response was streaming. */
const stallSchema = z.object({
	prompt_tokens: z.number(),
	prefill_s: z.number(),
	stall_s: z.number().describe('The longest gap in the concurrent response'),
	delay_s: z.number().describe('The total delay added to the concurrent response'),
});
export type StallMeasurement = z.infer<typeof stallSchema>;

const calibrationSchema = z.object({
	prefill: z
		.array(z.object({from_tokens: z.number().optional(), context_tokens: z.number(), tok_s: z.number()}))
		.describe('Mean prefill rate from from_tokens to context_tokens'),
	hits_save_time: z
		.boolean()
		.describe('Whether cache hits reduce TTFT; if false, prefill is the rate over whole prompts'),
	rewrites_at_user_turn: z.boolean().describe('The chat template changes earlier messages when a user message follows'),
	decode: z.array(z.object({streams: z.int(), context_tokens: z.number(), tok_s: z.number()})),
	slots: optionalNumber.describe('Slot count as reported by the server, or else as observed'),
	pool_tokens: optionalNumber.describe('KV cache capacity observed at overflow; null if the cache never overflowed'),
	stall: stallSchema.nullable(),
});
export type ServerCalibration = z.infer<typeof calibrationSchema>;

const predictionSchema = z.object({
	developers: z.int(),
	curve: z.array(z.object({developers: z.int(), ttft_p95_s: optionalNumber, decode_p25_tok_s: optionalNumber})),
	steepness: z
		.number()
		.describe(
			'Elasticity: the exponent with which the odds of an SLO violation grow with the developer count, at most 6',
		),
	kept_together: optionalNumber.describe('Under round-robin routing: the predicted count with session affinity'),
	other_slos: z.array(z.object({name: z.enum(['stricter', 'looser']), slo: sloSchema, developers: z.int()})),
});
export type TeamPrediction = z.infer<typeof predictionSchema>;

export const teamSchema = z.object({
	...provenanceFields,
	developers: optionalNumber.describe('The highest developer count that met the SLO under load'),
	developers_range: z
		.array(optionalNumber)
		.length(2)
		.nullable()
		.describe('Lower and upper confidence bounds. The upper bound is null if no count violated the SLO'),
	limit: bottleneckSchema.nullable(),
	searched: z.boolean().describe('The developer counts were chosen by the search'),
	finished: z.boolean(),
	server_s: optionalNumber.describe('How long the step kept the server busy'),
	expected_s: optionalNumber.describe('Expected value of server_s when the levels were last planned'),
	slo: sloSchema,
	workload: workloadSchema.nullable(),
	obstacle: optionalText.describe('Why no load could be run'),
	calibration: calibrationSchema.nullable(),
	predicted: predictionSchema.nullable().describe('Prediction of a server model fitted to all measurements'),
	levels: z.array(teamLevelSchema),
});
export type Team = z.infer<typeof teamSchema>;

/** The parameters that the workload has determined so far. It writes a new plan on every update. */
const paramsSchema = teamSchema
	.pick({
		searched: true,
		finished: true,
		server_s: true,
		expected_s: true,
		slo: true,
		workload: true,
		obstacle: true,
		calibration: true,
		predicted: true,
	})
	.extend({max_developers: z.int(), cacheTest: cacheTestRowSchema.nullable()});
export type TeamParams = z.infer<typeof paramsSchema>;

/** A request still in flight when its level ended. `output_tokens` is the requested output length. */
const inFlightRequestSchema = z.object({age_s: z.number(), ttft_s: optionalNumber, output_tokens: z.number()});
export type InFlightRequest = z.infer<typeof inFlightRequestSchema>;

export const teamRecordSchemas = {
	params: paramsSchema,
	levelParams: z.object({developers: z.int(), settle_s: z.number()}),
	row: z.object({settled_s: z.number(), ended_s: z.number(), open: z.array(inFlightRequestSchema)}),
};
export type TeamRecords = InferStepRecords<typeof teamRecordSchemas>;

/** The result fields of the team step. */
export type TeamFields = {teams: Team[]; cache_tests: CacheTest[]};
export type TeamResult = BaseResult & TeamFields;

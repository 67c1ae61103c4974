import * as z from 'zod';
import {agentIds} from '../../agents/names.ts';
import type {BaseResult} from '../../schema/base-result.ts';
import {dictionary, optionalNumber, optionalText, provenanceFields, sloSchema} from '../../schema/fields.ts';
import {levelStatusSchema} from '../../schema/level.ts';
import {hitSourceSchema} from '../../schema/request.ts';
import type {InferStepRecords} from '../../schema/run-log.ts';
import {type CacheTest, cacheTestRowSchema} from '../shared/cache-test/schema.ts';

export const cacheModeSchema = z.enum(['warm', 'cold']);
export type CacheMode = z.infer<typeof cacheModeSchema>;

/** Metrics of one turn, aggregated over all agents of a level. */
const turnSchema = z.object({
	turn: z.int(),
	user_turn: z
		.boolean()
		.optional()
		.describe('When emulating a coding agent: the turn adds a user message instead of a tool result'),
	context_tokens: optionalNumber,
	target_context: optionalNumber,
	output_tokens: optionalNumber,
	ttft_p50_s: optionalNumber,
	ttft_max_s: optionalNumber,
	decode_tok_s_per_stream: optionalNumber,
	prefix_cache_hit_rate: optionalNumber,
	prefix_cache_hit_approximate: z.boolean(),
	prefix_cache_expected_hit_rate: optionalNumber,
});
export type LoopTurn = z.infer<typeof turnSchema>;

export const loopLevelSchema = z.object({
	index: z.int().describe('Index of the corresponding entry in levels'),
	name: z.string(),
	agents: z.int(),
	mode: cacheModeSchema,
	as: z.enum(agentIds).optional().describe('The coding agent that this level emulated'),
	status: levelStatusSchema,
	turns_requested: z.int(),
	turns_ok: z.int(),
	turns_failed: z.int(),
	turns_over_window: z.int(),
	wall_s: optionalNumber,
	turn_mean_s: optionalNumber.optional().describe('The mean end-to-end time of a successful turn'),
	ttft_first_turn_s: optionalNumber,
	ttft_last_turn_s: optionalNumber,
	ttft_mean_s: optionalNumber,
	ttft_p95_s: optionalNumber,
	decode_tok_s_per_stream: optionalNumber,
	context_tokens_last: optionalNumber,
	prompt_tokens_total: optionalNumber,
	turns_per_minute: optionalNumber,
	prefix_cache_hit_rate: optionalNumber,
	prefix_cache_queried_tokens: optionalNumber,
	prefix_cache_hit_source: hitSourceSchema,
	prefix_cache_hit_approximate: z.boolean(),
	prefix_cache_expected_hit_rate: optionalNumber,
	prefix_cache_hit_estimate: optionalNumber.describe(
		'Hit rate estimated from warm and cold latencies, if the server reports none',
	),
	prefix_cache_hit_range: z
		.object({low: z.number(), high: z.number()})
		.nullable()
		.describe('Hit-rate range consistent with the latencies. The estimate is given only if this range is narrow'),
	prefill_time_saved: optionalNumber.describe(
		"If no hit rate is reported: the fraction of the cold level's prefill time that the cache saved",
	),
	overflow_turn: optionalNumber.describe('The turn at which the agents are predicted to exceed the KV cache capacity'),
	slo_attainment: optionalNumber.describe('Fraction of the sent turns that succeeded within the SLO'),
	estimated: z.boolean(),
	per_turn: z.array(turnSchema),
});
export type LoopLevel = z.infer<typeof loopLevelSchema>;

/** How the server handles one coding agent's requests. */
const emulationSchema = z.object({
	agent: z.enum(agentIds),
	api: z.enum(['chat', 'messages', 'responses']),
	first_prompt_tokens: z.number().describe("Token count of the agent's system prompt, tools and notes"),
	first_prompt_estimated: z
		.boolean()
		.describe('first_prompt_tokens is an estimate because the server did not count the prompt'),
	turns_raised: z.int().describe("Number of turns planned larger than requested to fit the agent's own text"),
	openings_cut: z
		.int()
		.describe("Number of recorded conversations too small for the agent's prompt prefix, which was truncated"),
	drops_reasoning: z
		.boolean()
		.describe('Token counts show that the chat template removes earlier reasoning at a new user message'),
	can_force_output: z.boolean().describe('The requests included a field that forces the output length'),
	worked_round: optionalText.describe('A rejection for which the agent has a workaround, which the loop also applied'),
	refusal: z.object({http_status: z.int().nullable(), error: z.string()}).nullable(),
});
export type AgentEmulation = z.infer<typeof emulationSchema>;

export const loopSchema = z.object({
	...provenanceFields,
	max_model_len: optionalNumber,
	workload: dictionary,
	imitations: z.array(emulationSchema).optional().describe('One entry per coding agent in as'),
	levels: z.array(loopLevelSchema),
});
export type Loop = z.infer<typeof loopSchema>;

const probeSchema = z.object({
	agents: z.int(),
	test: z.enum(['cache', 'concurrent']),
	pass: z.boolean(),
	hit_rate: optionalNumber.describe('Cache tests: the lowest hit rate of any agent'),
	hit_source: z.enum(['usage', 'metrics', 'timing']).nullable(),
	ttft_s: optionalNumber.describe('Cache tests: the slowest agent. Concurrent tests: the 95th percentile'),
	decode_tok_s: optionalNumber,
	peak_running: optionalNumber.describe('Concurrent tests: the peak number of concurrently decoding streams'),
	slo_met: z.boolean().nullable(),
});
export type CapacityProbe = z.infer<typeof probeSchema>;

export const capacitySchema = z.object({
	pool_tokens: optionalNumber.describe(
		'KV cache capacity as reported by the server, or measured_pool_tokens if it reports none',
	),
	pool_source: z.string().nullable(),
	measured_pool_tokens: optionalNumber.describe(
		'KV cache capacity observed by the search: a lower bound, accurate to one context',
	),
	context_tokens: optionalNumber.describe("Token count of one agent's final context plus output"),
	as: z
		.enum(agentIds)
		.optional()
		.describe('The coding agent that the capacity applies to; of several, the one with the longest context'),
	predicted_agents: optionalNumber,
	cached_agents: optionalNumber,
	measured_agents: optionalNumber,
	limit: z.enum(['kv_pool', 'slots', 'admission', 'slo', 'max_agents', 'routing', 'rate_limit']).nullable(),
	refuted_agents: optionalNumber.describe(
		'The agent count from the search, if the full loop with that count did not confirm it',
	),
	ttft_s: optionalNumber.describe('95th percentile TTFT at measured_agents'),
	decode_tok_s: optionalNumber.describe('Median decode rate per stream at measured_agents'),
	slo: sloSchema.nullable(),
	probes: z.array(probeSchema),
	fits: z.array(
		z.object({
			context_tokens: z.number(),
			agents: optionalNumber.describe(
				'Null if context_tokens exceeds the context length or the KV cache capacity is unknown',
			),
			basis: z.enum(['measured', 'derived', 'at_least', 'predicted', 'over_window', 'unknown']),
		}),
	),
});
export type Capacity = z.infer<typeof capacitySchema>;

/** The bottlenecks for which the search yields an agent count. */
export type CapacityBottleneck = Exclude<Capacity['limit'], 'routing' | 'rate_limit' | null>;

/** Step-level parameters that the loop workload passes to its summary. */
const paramsSchema = z.object({
	workload: dictionary,
	slo: sloSchema.nullable(),
	/** One agent's largest context plus output that fits the context length; null if no turn fits. */
	context_tokens: optionalNumber,
	shared_tokens: z.number(),
	last_turn: z.int(),
	/** The warm levels that are predicted to exceed the KV cache capacity. */
	overflows: z.array(z.object({name: z.string(), agents: z.int(), turn: z.int()})),
	capacity_as: z.enum(agentIds).exactOptional(),
	imitations: z.array(emulationSchema).exactOptional(),
});
export type LoopParams = z.infer<typeof paramsSchema>;

const searchResultSchema = capacitySchema.pick({
	cached_agents: true,
	measured_agents: true,
	limit: true,
	ttft_s: true,
	decode_tok_s: true,
});
export type CapacitySearchResult = z.infer<typeof searchResultSchema>;

/** `levelParams` is null for a probe of the capacity search. */
export const loopRecordSchemas = {
	params: paramsSchema,
	levelParams: z.object({agents: z.int(), mode: cacheModeSchema, as: z.enum(agentIds).exactOptional()}).nullable(),
	row: z.union([
		z.object({probe: probeSchema}),
		z.object({found: searchResultSchema}),
		z.object({cacheTest: cacheTestRowSchema}),
	]),
};
export type LoopRecords = InferStepRecords<typeof loopRecordSchemas>;
export type LoopLevelParams = LoopRecords['levelParams'];
export type LoopRow = LoopRecords['row'];

/** The result fields of the loop step. */
export type LoopFields = {loops: Loop[]; cache_tests: CacheTest[]; capacity: Capacity};
export type LoopResult = BaseResult & LoopFields;

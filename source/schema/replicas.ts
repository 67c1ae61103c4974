import * as z from 'zod';
import {optionalNumber, optionalText} from './fields.ts';

/** State of one server behind a router. */
export const replicaSchema = z.object({
	url: z.string().describe('URL without password or query string'),
	status: z
		.enum(['up', 'down', 'unreachable', 'no_metrics', 'not_followed'])
		.describe(
			'down: stopped responding, or reported unhealthy by the router. unreachable: never responded to turnscope. not_followed: on a different host than the router',
		),
	error: optionalText.describe('Why the metrics of the replica cannot be read'),
	version: optionalText.describe('Engine version'),
	pool_tokens: optionalNumber,
	slots: optionalNumber,
	window: optionalNumber,
	restarts: z.int(),
	outages: z.int().describe('Number of times the replica stopped responding'),
});
export type Replica = z.infer<typeof replicaSchema>;

/** A replica's counter increases since the start of the run, and its gauges at the latest sample. */
export const replicaSampleSchema = z.object({
	url: z.string(),
	requests: optionalNumber,
	prompt_tokens: optionalNumber,
	output_tokens: optionalNumber,
	hit_rate: optionalNumber,
	ttft_mean_s: optionalNumber,
	decode_tok_s: optionalNumber.describe('Per stream'),
	preemptions: optionalNumber,
	running: optionalNumber,
	waiting: optionalNumber,
	kv_usage: optionalNumber.describe('0 to 1; running requests only'),
});
export type ReplicaSample = z.infer<typeof replicaSampleSchema>;

export const routingSchema = z.object({
	imbalance: optionalNumber.describe(
		"The busiest replica's load divided by its fair_share; 1 is balanced. Null if the load is too light",
	),
	replicas: z.array(
		replicaSampleSchema.extend({
			load_share: optionalNumber.describe(
				'Fraction of the running and waiting requests, while there were enough for every replica',
			),
			fair_share: optionalNumber.describe(
				"An equal fraction, or the replica's fraction of the KV cache capacity if that is larger",
			),
		}),
	),
});
export type Routing = z.infer<typeof routingSchema>;

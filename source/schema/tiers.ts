import * as z from 'zod';
import {optionalNumber} from './fields.ts';
import {cacheTierNames} from './tier-names.ts';

const counter = z.number().optional();

/** Metrics sample fields for engines that report cache hits by tier. */
export const tierCounters = {
	gpu_hits_total: counter,
	host_hits_total: counter,
	disk_hits_total: counter,
	remote_hits_total: counter,
	external_hits_total: counter,
	load_s_total: counter.describe('Time spent copying offloaded hits to the GPU'),
};

const sourceSchema = z.object({
	source: z.enum([...cacheTierNames, 'computed']).describe('A tier of the cache, or computed for the misses'),
	tokens: z.number(),
	share: z.number().describe('Fraction of all prompt tokens'),
	lone_requests: z
		.int()
		.describe('Recent requests that ran with no other load and were served mostly from this source'),
	lone_prompt_tokens: optionalNumber.describe('Median prompt size of lone_requests'),
	ttft_s_per_1k: optionalNumber.describe('Median server-side TTFT of lone_requests per 1,000 prompt tokens'),
});
export type PromptSource = z.infer<typeof sourceSchema>;

export const cacheTiersSchema = z.object({
	sources: z.array(sourceSchema),
	load_s_per_1k: optionalNumber.describe('Server-side time to copy 1,000 offloaded tokens to the GPU'),
});
export type CacheTiers = z.infer<typeof cacheTiersSchema>;

import * as z from 'zod';
import {optionalNumber} from '../../../schema/fields.ts';

const cacheOutcomeSchema = z.enum(['works', 'coarse', 'routing', 'no_gain', 'off', 'unknown']);
export type CacheOutcome = z.infer<typeof cacheOutcomeSchema>;

/** Result of exclusive conversations, each an uncached prompt and follow-ups that extend it slightly. */
export const cacheTestSchema = z.object({
	step: z.int(),
	outcome: cacheOutcomeSchema,
	hit_source: z.enum(['usage', 'metrics', 'timing']),
	context_tokens: z.number(),
	longest_tokens: z.number().describe('If nothing was cached, the size of the longest prompt tried'),
	follow_ups: z.int(),
	misses: optionalNumber,
	hit_rate: optionalNumber.describe('The highest hit rate of any follow-up'),
	cold_ttft_s: z.number().describe('The minimum TTFT of the uncached prompts'),
	warm_ttft_s: z
		.number()
		.describe(
			"The minimum TTFT of all follow-ups, or of each conversation's last follow-up if those determined the outcome",
		),
});
export type CacheTest = z.infer<typeof cacheTestSchema>;

export const cacheTestRowSchema = cacheTestSchema.omit({step: true});
export type CacheTestRow = z.infer<typeof cacheTestRowSchema>;

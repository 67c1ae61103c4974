import * as z from 'zod';
import {optionalNumber, optionalText} from './fields.ts';

const causeSchema = z.enum([
	'system_changed',
	'tools_changed',
	'history_edited',
	'compaction',
	'template_rewrote',
	'evicted',
	'checkpoint',
	'other_replica',
	'cache_off',
	'unknown',
]);
export type MissCause = z.infer<typeof causeSchema>;

const subcauseSchema = z.enum([
	// system_changed
	'billing_line',
	'clock',
	// tools_changed
	'tools_reordered',
	'tools_added_or_removed',
	'tool_edited',
	// history_edited
	'output_pruned',
	'reasoning_not_sent',
	'call_rewritten',
	// compaction
	'summary_request',
	// template_rewrote
	'reasoning_removed',
	'system_hoisted',
	'thinking_changed',
	// evicted
	'other_prompts',
	'long_pause',
	'slot_overwritten',
]);
export type MissSubcause = z.infer<typeof subcauseSchema>;

/**
 * Why a request recomputed tokens that the server had already prefilled. Contains no prompt text, so it is safe to
 * save.
 */
export const missSchema = z.object({
	cause: causeSchema,
	sign: subcauseSchema.nullable().describe('The subcause, which determines the fix'),
	where: optionalText.describe(
		'Location such as system[0], tools[3] or messages[12]; for the Responses API the last is an index into input',
	),
	lost_tokens: z.number(),
	lost_s: optionalNumber.describe("Null until the server's prefill speed has been measured"),
	estimated: z
		.boolean()
		.describe('The server reported no cached tokens, or the loss was estimated from character counts'),
});
export type CacheMiss = z.infer<typeof missSchema>;

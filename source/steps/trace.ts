import * as z from 'zod';
import {limits} from '../base/limits.ts';

/**
 * One request of a replay: sizes and structure, no text. `parent` and `after` refer to an earlier request by its
 * 1-based index in the list; 0 means none.
 */
export const traceRequestSchema = z.strictObject({
	thread: z.int().nonnegative().default(0).describe('Requests of one thread are sent sequentially'),
	context_tokens: z.int().positive().max(limits.promptTokens),
	output_tokens: z.int().nonnegative().max(limits.outputTokens),
	turn: z.int().positive().optional().describe('Turn number in the result; by default the 1-based index in the list'),
	parent: z
		.int()
		.nonnegative()
		.optional()
		.describe("The request whose prompt this one starts with; by default the thread's previous one"),
	prefix_tokens: z
		.int()
		.nonnegative()
		.optional()
		.describe("Number of tokens shared with the parent's prompt; by default the maximum possible"),
	after: z.int().nonnegative().optional().describe('A request of another thread that must end before the pause begins'),
	pause_s: z.number().nonnegative().optional().describe('Pause before sending'),
	at_s: z.number().nonnegative().optional().describe('Arrival time, for open-loop replay; on every request or none'),
});
export type TraceRequest = z.infer<typeof traceRequestSchema>;

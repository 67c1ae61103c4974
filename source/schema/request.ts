import * as z from 'zod';
import {optionalNumber, optionalText} from './fields.ts';
import {missSchema} from './miss.ts';

export const hitSourceSchema = z.enum(['usage', 'metrics']).nullable();

const errorCodeSchema = z.enum([
	'network',
	'local',
	'timeout',
	'unreadable',
	'bad_reply',
	'over_window',
	'pool_full',
	'rate_limited',
	'rejected',
	'server_error',
]);
export type RequestErrorCode = z.infer<typeof errorCodeSchema>;

/** One measured request. An unsuccessful request has no latencies, rates or token counts. */
export const requestSchema = z.object({
	step: z.int().describe('Index into scenario.steps'),
	level: z.string().describe("The level's name"),
	level_index: z.int().describe("The level's index within its step"),
	agent: z.int().nullable().describe('One-based agent number'),
	turn: z.int().nullable().describe('One-based turn number; null outside a loop'),
	api: z.enum(['chat', 'messages', 'responses']).optional().describe("The API of a coding agent's request"),
	user_turn: z.boolean().optional().describe("The request ends in a new user message, not in a tool's result"),
	conversation: z
		.int()
		.optional()
		.describe('Tap only: one-based conversation number. turn is then the position in that conversation'),
	miss: missSchema.nullable().optional().describe('Tap only: null if every cacheable token was a cache hit'),
	concurrency: z.int().optional().describe('Tap only: in-flight requests when this request was sent, including itself'),
	outcome: z.enum(['ok', 'error', 'timeout', 'aborted']),
	error: optionalText,
	fault: errorCodeSchema.nullable().describe('Error kind. local is an error on the machine that runs turnscope'),
	http_status: z.int().nullable(),
	sent_s: z.number().describe('Seconds from the start of the run'),
	schedule_delay_s: optionalNumber.describe('Open-loop requests: delay between the scheduled and the actual send time'),
	ttft_s: optionalNumber,
	e2e_s: optionalNumber,
	decode_tok_s: optionalNumber,
	stall_s: optionalNumber.describe('Maximum interval between two output chunks of the stream'),
	prompt_tokens: optionalNumber,
	target_prompt_tokens: optionalNumber,
	cached_tokens: optionalNumber,
	expected_cached_tokens: optionalNumber,
	output_tokens: optionalNumber,
	target_output_tokens: optionalNumber.describe('Set if a forced output length was requested'),
	reasoning_tokens: optionalNumber,
	draft_tokens: z.number().optional().describe('Speculative decoding draft tokens, if the response reports them'),
	accepted_tokens: z.number().optional().describe('Accepted draft tokens'),
	finish_reason: optionalText,
	text_defects: z
		.array(z.string())
		.optional()
		.describe('Kinds of degenerate text in the response; absent if it was not inspected'),
	response_model: z.string().optional().describe('The model name that the response stated'),
	hit_rate: optionalNumber,
	hit_source: hitSourceSchema,
	hit_approximate: z.boolean().describe("hit_rate is that of a /metrics interval shared with other agents' requests"),
	estimated: z.boolean().describe('The server sent no usage, so the token counts are estimates'),
	truncated: z.boolean().describe('The server counted far fewer prompt tokens than were sent'),
	buffered: z.boolean().describe('The stream was buffered, so TTFT is overestimated and the decode rate is unknown'),
	reconnected: z
		.boolean()
		.describe(
			'The server had closed the idle connection; the request was resent on a new one with its timing restarted',
		),
});
export type RequestRecord = z.infer<typeof requestSchema>;

/** The response may still be empty (no TTFT), and the prompt size may be unknown. */
export type SucceededRequest = RequestRecord & {outcome: 'ok'; e2e_s: number};

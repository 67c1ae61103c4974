import type {Completion} from '../api/protocols/completion.ts';
import {classifyFailure} from '../api/protocols/error-classification.ts';
import {emptyRequestRecord} from '../schema/empty.ts';
import type {RequestRecord} from '../schema/request.ts';
import type {RequestIntent} from '../steps/workload.ts';

const roundToSixDecimals = (value: number) => Math.round(value * 1e6) / 1e6;

/** The KV cache stores only complete blocks, and the last prompt token is always computed. */
function computeExpectedCachedTokens(sentTokens: number, promptTokens: number | null, blockSize: number): number {
	return Math.floor(Math.min(sentTokens, (promptTokens ?? Number.POSITIVE_INFINITY) - 1) / blockSize) * blockSize;
}

export function buildRequestRecord(
	location: Pick<RequestRecord, 'step' | 'level' | 'level_index'>,
	intent: RequestIntent,
	completion: Completion,
	blockSize: number | null,
): RequestRecord {
	const {sent_s, usage} = completion;
	const targetPromptTokens = intent.promptTokens ?? null;
	const baseRecord: RequestRecord = {
		...emptyRequestRecord,
		...location,
		agent: intent.agent ?? null,
		turn: intent.turn ?? null,
		...(completion.api && {api: completion.api, user_turn: intent.userTurn ?? false}),
		outcome: completion.outcome,
		error: completion.outcome === 'aborted' ? null : completion.error,
		fault: classifyFailure(completion),
		http_status: completion.status,
		sent_s: roundToSixDecimals(sent_s),
		schedule_delay_s: intent.due_s === undefined ? null : roundToSixDecimals(Math.max(0, sent_s - intent.due_s)),
		target_prompt_tokens: targetPromptTokens,
		target_output_tokens: intent.outputTokens ?? null,
		finish_reason: completion.finishReason,
		...(completion.textDefects && {text_defects: completion.textDefects}),
		...(completion.model && {response_model: completion.model}),
		reconnected: completion.reconnected,
	};
	if (completion.outcome !== 'ok') return baseRecord;

	const promptTokens = usage.prompt ?? targetPromptTokens;
	const hitRate = usage.cached === null || usage.prompt === null ? null : usage.cached / usage.prompt;
	return Object.assign(baseRecord, {
		ttft_s: completion.first_s && roundToSixDecimals(completion.first_s - sent_s),
		e2e_s: roundToSixDecimals(completion.last_s - sent_s),
		decode_tok_s: completion.decode_tok_s && roundToSixDecimals(completion.decode_tok_s),
		stall_s: completion.stall_s && roundToSixDecimals(completion.stall_s),
		prompt_tokens: promptTokens,
		cached_tokens: hitRate === null ? null : usage.cached,
		expected_cached_tokens:
			intent.sentTokens === undefined
				? null
				: computeExpectedCachedTokens(intent.sentTokens, promptTokens, blockSize ?? 1),
		output_tokens: usage.output ?? completion.estimatedOutputTokens,
		reasoning_tokens: usage.reasoning,
		...usage.drafted,
		hit_rate: hitRate,
		hit_source: hitRate === null ? null : 'usage',
		hit_approximate: usage.isCachedInferred ?? false,
		estimated: usage.prompt === null || usage.output === null,
		truncated:
			usage.prompt !== null &&
			targetPromptTokens !== null &&
			usage.prompt < targetPromptTokens - (intent.toleranceTokens ?? targetPromptTokens * 0.05),
		buffered: completion.buffered,
	} satisfies Partial<RequestRecord>);
}

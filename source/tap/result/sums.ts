import {computeRatio} from '../../base/statistics.ts';
import type {CacheMiss, MissCause} from '../../schema/miss.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {isFailed} from '../../schema/run-log.ts';
import type {MissCost, TapTotals} from '../../schema/tap.ts';
import type {TapSums} from '../../schema/tap-state.ts';

/** The sum stays null until an addend is non-null. */
const addNullable = (total: number | null, addend: number | null) => (addend === null ? total : (total ?? 0) + addend);

export const isExpectedCause = (cause: MissCause): boolean => cause === 'compaction';

export const createEmptyMissCost = (): MissCost => ({misses: 0, lost_tokens: 0, lost_s: null, estimated: false});

export function addMissCost(total: MissCost, addend: MissCost): void {
	total.misses += addend.misses;
	total.lost_tokens += addend.lost_tokens;
	total.lost_s = addNullable(total.lost_s, addend.lost_s);
	total.estimated ||= addend.estimated;
}

export const getMissCost = ({lost_tokens, lost_s, estimated}: CacheMiss): MissCost => ({
	misses: 1,
	lost_tokens,
	lost_s,
	estimated,
});

export const compareByCostDescending = (a: MissCost, b: MissCost): number =>
	(b.lost_s ?? 0) - (a.lost_s ?? 0) || b.lost_tokens - a.lost_tokens;

export const createEmptySums = (): TapSums => ({
	requests: 0,
	failed: 0,
	prompt: null,
	lookedUp: 0,
	cached: null,
	output: null,
	waited_s: null,
	firstTokens: 0,
	decoded: 0,
	decode_s: 0,
	loss: createEmptyMissCost(),
});

export function addRequestToSums(sums: TapSums, request: RequestRecord): void {
	const {prompt_tokens, cached_tokens, output_tokens, ttft_s, decode_tok_s, miss} = request;
	sums.requests++;
	if (isFailed(request)) sums.failed++;
	sums.prompt = addNullable(sums.prompt, prompt_tokens);
	sums.cached = addNullable(sums.cached, cached_tokens);
	if (cached_tokens !== null) sums.lookedUp += prompt_tokens ?? 0;
	sums.output = addNullable(sums.output, output_tokens);
	sums.waited_s = addNullable(sums.waited_s, ttft_s);
	if (ttft_s !== null) sums.firstTokens++;
	if (decode_tok_s && output_tokens) {
		sums.decoded += output_tokens;
		sums.decode_s += output_tokens / decode_tok_s;
	}
	if (miss && !isExpectedCause(miss.cause)) addMissCost(sums.loss, getMissCost(miss));
}

export const computeTapTotals = (sums: TapSums): TapTotals => ({
	requests: sums.requests,
	requests_failed: sums.failed,
	prompt_tokens: sums.prompt,
	cached_tokens: sums.cached,
	output_tokens: sums.output,
	hit_rate: computeRatio(sums.cached, sums.lookedUp),
	ttft_mean_s: computeRatio(sums.waited_s, sums.firstTokens),
	decode_tok_s: computeRatio(sums.decoded, sums.decode_s),
	...sums.loss,
});

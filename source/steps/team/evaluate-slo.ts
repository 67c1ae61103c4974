/**
 * Evaluates whether a set of requests meets the SLO, and whether the result is significant. Measured and predicted
 * requests use the same rules.
 */

import {filterNonNull} from '../../base/statistics.ts';
import type {Slo} from '../../schema/fields.ts';
import {meetsSlo, type RequestLatencies} from '../../schema/slo.ts';
import type {InFlightRequest} from './schema.ts';

export type RequestTiming = RequestLatencies & {output_tokens: number | null};

/**
 * Allowed fraction of requests that violate a latency limit (`late`: TTFT, stall or total time) and the decode-rate
 * limit (`slow`).
 */
export const allowedViolationRatios = {late: 0.05, slow: 0.25};
type SloCriterion = keyof typeof allowedViolationRatios;
export const sloCriteria = ['late', 'slow'] as const;

/** Fraction of requests that violated the SLO, with its confidence interval. */
type ViolationRatio = {share: number; low: number; high: number};

export type SloResult = {
	/** An entry is null if nothing was measured, or if the SLO has no such limit. */
	violations: Record<SloCriterion, ViolationRatio | null>;
	isMet: boolean | null;
	isSignificant: boolean;
};

/** Overlapping requests are correlated, so this many carry about as much information as one independent request. */
const designEffect = 3;

/** Each bound of the interval has 90% one-sided confidence. */
const zScore = 1.28;

export const minRequests = 10;

/** Returns the violation ratio with its Wilson score interval. */
function computeWilsonInterval(violationCount: number, requestCount: number): ViolationRatio | null {
	if (requestCount === 0) return null;
	const violationRatio = violationCount / requestCount;
	const weight = zScore ** 2 / (requestCount / designEffect);
	const margin = Math.sqrt(weight * violationRatio * (1 - violationRatio) + weight ** 2 / 4);
	const center = violationRatio + weight / 2;
	return {
		share: violationRatio,
		low: Math.max(0, center - margin) / (1 + weight),
		high: (center + margin) / (1 + weight),
	};
}

export const isLatencyViolation = (request: RequestTiming, {decode_tok_s: _, ...limits}: Slo): boolean =>
	!meetsSlo(request, limits);

/**
 * A buffered response has no decode rate, but its output tokens divided by its total time are a lower bound. Null if
 * unknown.
 */
function isDecodeTooSlow({decode_tok_s, output_tokens, e2e_s}: RequestTiming, minDecode_tok_s: number): boolean | null {
	if (decode_tok_s !== null) return decode_tok_s < minDecode_tok_s;
	return output_tokens && e2e_s && output_tokens / e2e_s >= minDecode_tok_s ? false : null;
}

export function evaluateSlo(requests: RequestTiming[], slo: Slo): SloResult {
	const {decode_tok_s} = slo;
	const completedRequests = requests.filter(request => request.outcome === 'ok' && request.e2e_s !== null);
	const slowFlags = decode_tok_s ? completedRequests.map(request => isDecodeTooSlow(request, decode_tok_s)) : [];
	const knownSlowFlags = slowFlags.filter(isSlow => isSlow !== null);
	const hasRates = knownSlowFlags.length * 2 > slowFlags.length;
	const late = computeWilsonInterval(
		requests.filter(request => isLatencyViolation(request, slo)).length,
		requests.length,
	);
	const slow = hasRates ? computeWilsonInterval(knownSlowFlags.filter(Boolean).length, knownSlowFlags.length) : null;
	const violations = {late, slow};

	const exceedsAllowed = (bound: keyof ViolationRatio) =>
		(late?.[bound] ?? 0) > allowedViolationRatios.late || (slow?.[bound] ?? 0) > allowedViolationRatios.slow;
	if (exceedsAllowed('low')) return {violations, isMet: false, isSignificant: true};
	if (requests.length < minRequests) return {violations, isMet: null, isSignificant: false};
	if (exceedsAllowed('share')) return {violations, isMet: false, isSignificant: false};
	if (decode_tok_s && !hasRates) return {violations, isMet: null, isSignificant: false};
	return {violations, isMet: true, isSignificant: !exceedsAllowed('high')};
}

/**
 * Returns the worst value after discarding the worst `allowedRatio` of `values`. It is not interpolated, so it agrees
 * with the SLO result.
 */
function getWorstAllowedValue(
	values: (number | null)[],
	compareWorstFirst: (a: number, b: number) => number,
	allowedRatio: number,
) {
	const sorted = filterNonNull(values).sort(compareWorstFirst);
	return sorted[Math.floor(sorted.length * allowedRatio + 1e-9)] ?? null;
}

export const computeP95 = (requests: RequestTiming[], key: 'ttft_s' | 'stall_s' | 'e2e_s'): number | null =>
	getWorstAllowedValue(
		requests.map(request => request[key]),
		(a, b) => b - a,
		allowedViolationRatios.late,
	);

export const computeP25DecodeRate = (requests: RequestTiming[]): number | null =>
	getWorstAllowedValue(
		requests.map(request => request.decode_tok_s),
		(a, b) => a - b,
		allowedViolationRatios.slow,
	);

/**
 * A response counts as hung once its full length would correspond to less than this fraction of the SLO's decode rate.
 */
const hangingRateRatio = 0.25;

/** Whether an in-flight request already violates the SLO. An aborted request is counted only in that case. */
function isOverdue({age_s, ttft_s, output_tokens}: InFlightRequest, slo: Slo): boolean {
	const noLimit = Number.POSITIVE_INFINITY;
	if (age_s > (slo.e2e_s ?? noLimit) || (ttft_s === null && age_s > (slo.ttft_s ?? noLimit))) return true;
	const maxTokenInterval_s = Math.min(
		slo.stall_s ?? noLimit,
		slo.decode_tok_s ? 1 / slo.decode_tok_s / hangingRateRatio : noLimit,
	);
	return ttft_s !== null && age_s - ttft_s > Math.max(output_tokens * maxTokenInterval_s, slo.ttft_s ?? 0);
}

export const getOverdueRequests = (inFlightRequests: InFlightRequest[], slo: Slo): RequestTiming[] =>
	inFlightRequests
		.filter(request => isOverdue(request, slo))
		.map(({age_s, ttft_s}) => ({
			outcome: 'aborted',
			ttft_s: ttft_s ?? age_s,
			e2e_s: null,
			stall_s: null,
			decode_tok_s: null,
			output_tokens: null,
		}));

/** To end a level early, the violation ratio must be significantly above or below the allowed ratio by this factor. */
const earlyMargins: Record<SloCriterion, number> = {late: 2.5, slow: 1.6};

/** Whether the remaining requests of a level, about `plannedRequests` in total, are unlikely to change its outcome. */
export function isConclusiveEarly(requests: RequestTiming[], slo: Slo, plannedRequests: number): boolean {
	const {violations, isMet} = evaluateSlo(requests, slo);
	const activeCriteria = sloCriteria.flatMap(name => {
		const violation = violations[name];
		return violation ? {...violation, allowedRatio: allowedViolationRatios[name], margin: earlyMargins[name]} : [];
	});
	if (isMet) return activeCriteria.every(({high, allowedRatio, margin}) => high < allowedRatio / margin);
	return activeCriteria.some(
		({low, share, allowedRatio, margin}) =>
			low > allowedRatio * margin || (low > allowedRatio && share * requests.length > allowedRatio * plannedRequests),
	);
}

/** Returns whether a level met the SLO. A level interrupted by the user has an outcome only if it is significant. */
export const getLevelSloOutcome = (
	{isMet, isSignificant}: SloResult,
	{isWhole, isTruncated}: Record<'isWhole' | 'isTruncated', boolean>,
) => (isTruncated || (!isWhole && !isSignificant) ? null : isMet);

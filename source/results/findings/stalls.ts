import {findPartitionPoint} from '../../base/binary-search.ts';
import {formatCount, formatDuration, formatTokens} from '../../base/format.ts';
import {computeMedian, computePercentile} from '../../base/statistics.ts';
import type {Level} from '../../schema/level.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {type FindingRule, formatSentence, type Observation} from '../../schema/rule.ts';
import {createLevelLookup, isSucceeded} from '../../schema/run-log.ts';
import type {Tap} from '../../schema/tap.ts';
import {countPrefilledTokens, minAbnormalDelay_s, minSlowRequests, stallFactor} from './tail-latency.ts';

/** Shorter prefills are never considered the cause of a stall, regardless of their number. */
const minPrefill_s = 0.2;

/** The prefills that ended during a stream must account for at least this fraction of its stall. */
const minExplainedRatio = 0.5;

type StreamInterval = {request: RequestRecord; firstToken_s: number; end_s: number};
type Prefill = {firstToken_s: number; prefilledTokens: number; cost_s: number};
type StallSummary = {
	stalledCount: number;
	streamCount: number;
	median_s: number | null;
	max_s: number;
	causeTokens: number;
};

const toStreamInterval = (request: RequestRecord): StreamInterval => ({
	request,
	firstToken_s: request.sent_s + (request.ttft_s ?? 0),
	end_s: request.sent_s + (request.e2e_s ?? 0),
});

/**
 * Returns the long prefills in order of completion. TTFT also includes queueing and server-wide pauses, so each
 * prefill's cost uses the best per-token rate among prompts of at least half its size.
 */
function findLongPrefills(streams: StreamInterval[]): Prefill[] {
	const largestFirst = streams
		.map(({request, firstToken_s}) => ({
			firstToken_s,
			prefilledTokens: countPrefilledTokens(request),
			ttft_s: request.ttft_s ?? 0,
		}))
		.sort((a, b) => b.prefilledTokens - a.prefilledTokens);
	const prefills: Prefill[] = [];
	let perToken_s = Number.POSITIVE_INFINITY;
	let nextIndex = 0;
	for (const {firstToken_s, prefilledTokens} of largestFirst) {
		for (
			let similarPrompt = largestFirst[nextIndex];
			similarPrompt && similarPrompt.prefilledTokens >= prefilledTokens / 2;
			similarPrompt = largestFirst[++nextIndex]
		) {
			perToken_s = Math.min(perToken_s, similarPrompt.ttft_s / similarPrompt.prefilledTokens);
		}
		if (prefilledTokens * perToken_s >= minPrefill_s)
			prefills.push({firstToken_s, prefilledTokens, cost_s: prefilledTokens * perToken_s});
	}
	return prefills.sort((a, b) => a.firstToken_s - b.firstToken_s);
}

/**
 * Summarizes the streams that stalled during other requests' prefills. Null unless prefills explain most of the stalls.
 */
function analyzeStalls(requests: RequestRecord[]): StallSummary | null {
	if (!requests.some(request => (request.stall_s ?? 0) >= minAbnormalDelay_s)) return null;
	const streams = requests
		.filter(request => isSucceeded(request) && request.ttft_s !== null && !request.buffered)
		.map(toStreamInterval);
	const uncontendedDecodeRate = computePercentile(
		streams.map(({request}) => request.decode_tok_s),
		0.9,
	);
	const minStall_s = Math.max(minAbnormalDelay_s, uncontendedDecodeRate ? stallFactor / uncontendedDecodeRate : 0);
	const stalledStreams = streams.filter(({request}) => (request.stall_s ?? 0) >= minStall_s);

	const prefills = findLongPrefills(streams);
	const cumulativeCosts_s = [0];
	for (const {cost_s} of prefills) cumulativeCosts_s.push((cumulativeCosts_s.at(-1) ?? 0) + cost_s);
	const explainedStalls = stalledStreams.flatMap(({request: {stall_s}, firstToken_s, end_s}) => {
		// A prefill that ends with the stream's own prefill was in the same batch. One that ends just after the stream
		// stalled its last decode step.
		const startIndex = findPartitionPoint(prefills, prefill => prefill.firstToken_s > firstToken_s + minPrefill_s);
		const endIndex = findPartitionPoint(prefills, prefill => prefill.firstToken_s > end_s + minPrefill_s / 2);
		const cost_s = (cumulativeCosts_s[endIndex] ?? 0) - (cumulativeCosts_s[startIndex] ?? 0);
		return stall_s !== null && cost_s >= stall_s * minExplainedRatio ? [{stall_s, from: startIndex, to: endIndex}] : [];
	});
	if (explainedStalls.length < minSlowRequests || explainedStalls.length * 2 <= stalledStreams.length) return null;
	const worstStall = explainedStalls.reduce((longestStall, stall) =>
		stall.stall_s > longestStall.stall_s ? stall : longestStall,
	);
	const causes = prefills.slice(worstStall.from, worstStall.to);
	return {
		stalledCount: explainedStalls.length,
		streamCount: streams.length,
		median_s: computeMedian(explainedStalls.map(stall => stall.stall_s)),
		max_s: worstStall.stall_s,
		causeTokens: causes.reduce((maxTokens, {prefilledTokens}) => Math.max(maxTokens, prefilledTokens), 0),
	};
}

/** Keyed by the level or tap summary, which keeps its identity until a request is added. */
const stallSummaryCache = new WeakMap<Level | Tap, StallSummary | null>();

function getStallSummary(summary: Level | Tap, getRequests: () => RequestRecord[]): StallSummary | null {
	if (!stallSummaryCache.has(summary)) stallSummaryCache.set(summary, analyzeStalls(getRequests()));
	return stallSummaryCache.get(summary) ?? null;
}

/** Excludes levels with preemptions: a full KV cache also stalls streams and has a separate finding. */
const canHaveStalls = ({kind, role, concurrency, stall_max_s, preemptions}: Level) =>
	kind === 'loop' && role === 'load' && concurrency > 1 && (stall_max_s ?? 0) >= minAbnormalDelay_s && !preemptions;

const detectStalls: FindingRule = ({result, advice}) => {
	const createObservation = (
		{stalledCount, streamCount, median_s, max_s, causeTokens}: StallSummary,
		locationText: string,
	): Observation => ({
		code: 'stalls',
		severity: 'warning',
		message: `One agent's prefill stalls the others${locationText}: ${formatCount(stalledCount)} of ${formatCount(streamCount)} responses stalled for ${formatDuration(median_s)} at the median, and for up to ${formatDuration(max_s)}, while prompts of up to ${formatTokens(causeTokens)} new tokens were computed.`,
		advice: formatSentence(`to shorten that, ${advice.shortenStalls}`),
	});
	if (result.tap) {
		const stallSummary = getStallSummary(result.tap, () => result.requests);
		return stallSummary && createObservation(stallSummary, '');
	}
	for (const level of result.levels.filter(canHaveStalls)) {
		const stallSummary = getStallSummary(level, () => createLevelLookup(result.requests)(level));
		if (stallSummary) return {...createObservation(stallSummary, ` in "${level.name}"`), at: level};
	}
	return null;
};

export const stallRules = [detectStalls];

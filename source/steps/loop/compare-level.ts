import {formatPlural} from '../../base/format.ts';
import {computeGeometricMean, computeWeightedHitRate} from '../../base/means.ts';
import {computeMax, computeMedian, computeRatio, computeSum} from '../../base/statistics.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {
	type BatchPair,
	type ComparedRequestTiming,
	compareEndToEndLatency,
	summarizeBatches,
} from '../shared/comparison/batches.ts';
import {
	createFailureEntries,
	createOutcomeEntry,
	createRowLocation,
	createSpeedEntries,
	createUnmatchedEntry,
	createUnmeasuredEntry,
	filterCompletePairs,
	isPositiveNumber,
	isSameSize,
	joinNotes,
	matchByKey,
} from '../shared/comparison/entries.ts';
import {estimateFromTotals} from '../shared/comparison/estimate.ts';
import {timingFloor_s} from '../shared/comparison/noise.ts';
import type {ComparisonEntry, RowLocation, SpeedComparison} from '../shared/comparison/types.ts';
import type {Loop, LoopLevel, LoopTurn} from './schema.ts';

/** A loop level with the measurements of one run. */
export type MeasuredLoopLevel = {
	loop: Loop;
	level: LoopLevel;
	requests: RequestRecord[];
	truncatedCount: number;
	isBuffered: boolean;
	hasOtherTraffic: boolean;
};
type TurnPairs = [LoopTurn, LoopTurn][];

const buildTurnSamples = (turns: TurnPairs, getValue: (turn: LoopTurn, side: 0 | 1) => number | null) =>
	turns.map(([before, after]) => ({at: before.turn, before: getValue(before, 0), after: getValue(after, 1)}));

function computeDecodeSeconds(turn: LoopTurn, {workload}: Loop): number | null {
	const tokens = turn.output_tokens ?? workload.output_tokens;
	return typeof tokens === 'number' ? computeRatio(tokens - 1, turn.decode_tok_s_per_stream) : null;
}

/**
 * Detects a cache that is exhausted near the end of a level: it slows only the final turns, which a mean over all turns
 * treats as noise. Three or more final turns that each take at least twice or at most half as long are significant.
 */
function compareFinalTurns(location: RowLocation, {pairs}: SpeedComparison, threshold: number): ComparisonEntry[] {
	const factor = Math.max(2, 1 + threshold);
	return (['worse', 'better'] as const).flatMap(verdict => {
		const [slowSide, fastSide] = verdict === 'worse' ? (['after', 'before'] as const) : (['before', 'after'] as const);
		const startIndex = pairs.findLastIndex(pair => pair[slowSide] < factor * pair[fastSide] + timingFloor_s) + 1;
		const finalPairs = pairs.slice(startIndex);
		if (finalPairs.length < 3 || startIndex < 2) return [];
		const before = computeGeometricMean(finalPairs.map(pair => pair.before));
		const after = computeGeometricMean(finalPairs.map(pair => pair.after));
		const metric = `TTFT, turn ${finalPairs[0]?.at} on`;
		return [createOutcomeEntry({...location, metric, unit: 's', before, after, change: after / before - 1, verdict})];
	});
}

/**
 * Agents synchronize differently in each run, which can shift a third of TTFT into decode time or back, on every turn,
 * with no server change. A change is attributed to the server only if the end-to-end turn time also shows it.
 */
function markSchedulingShift(
	entry: ComparisonEntry,
	[{level: baseline, loop}, {level: candidate}]: [MeasuredLoopLevel, MeasuredLoopLevel],
): ComparisonEntry {
	if (!('speed' in entry) || baseline.agents === 1 || loop.workload.profile || baseline.turns_ok !== candidate.turns_ok)
		return entry;
	if (!isPositiveNumber(baseline.turns_per_minute) || !isPositiveNumber(candidate.turns_per_minute)) return entry;
	const {unit, span_s, estimate} = entry.speed;
	const phaseDelta_s = (span_s ?? 0) * ((estimate.after / estimate.before) ** (unit === 's' ? 1 : -1) - 1);
	const turnDelta_s = 60 * baseline.agents * (1 / candidate.turns_per_minute - 1 / baseline.turns_per_minute);
	if (turnDelta_s / phaseDelta_s >= 0.5) return entry;
	return {
		speed: {...entry.speed, caveat: 'turn latency did not follow, so the agents may only have queued differently'},
	};
}

function compareThroughput(
	location: RowLocation,
	sides: [MeasuredLoopLevel, MeasuredLoopLevel],
	turns: TurnPairs,
	batches: BatchPair[],
): ComparisonEntry[] {
	const before = sides[0].level.turns_per_minute;
	const after = sides[1].level.turns_per_minute;
	if (!isPositiveNumber(before) || !isPositiveNumber(after)) return [];
	const baseFields = {...location, metric: 'throughput', unit: 'turns/min'} as const;
	const createInconclusiveEntry = (note: string) => [
		createOutcomeEntry({...baseFields, before, after, verdict: 'inconclusive', note}),
	];
	if (sides[0].level.turns_ok !== sides[1].level.turns_ok)
		return createInconclusiveEntry('the runs finished different turns');
	const [outputBefore, outputAfter] = ([0, 1] as const).map(side =>
		computeSum(turns.map(pair => pair[side].output_tokens)),
	);
	if (!isSameSize(outputBefore, outputAfter)) return createInconclusiveEntry('the responses differ in length');
	// A level lasts until its slowest agent ends.
	const durations = filterCompletePairs(summarizeBatches(batches, 'e2e_s', computeMax));
	if (durations.length === 0) return [];
	const span_s = (60 * sides[0].level.agents) / before;
	return [{speed: {...baseFields, pairs: [], span_s, estimate: estimateFromTotals(before, after, durations)}}];
}

/**
 * Hit rate over the turns that both runs completed. Early turns have lower hit rates, so a shorter run has a lower
 * overall rate.
 */
function computeCommonHitRate(level: LoopLevel, turns: LoopTurn[]): number | null {
	if (turns.length === level.per_turn.filter(turn => turn.ttft_p50_s !== null).length)
		return level.prefix_cache_hit_rate;
	const turnsWithRate = turns.filter(turn => turn.prefix_cache_hit_rate !== null);
	if (turnsWithRate.length < turns.length) return null;
	return computeWeightedHitRate(turns.map(turn => ({rate: turn.prefix_cache_hit_rate, tokens: turn.context_tokens})));
}

function compareHitRates(
	location: RowLocation,
	sides: [MeasuredLoopLevel, MeasuredLoopLevel],
	turns: TurnPairs,
	threshold: number,
): ComparisonEntry[] {
	const [before = null, after = null] = ([0, 1] as const).map(side =>
		computeCommonHitRate(
			sides[side].level,
			turns.map(pair => pair[side]),
		),
	);
	if (sides[0].level.mode === 'cold') return [];
	// A hit-rate estimate derives from the latencies that the TTFT row already compares, and is too imprecise to show
	// equal hit rates.
	if (before === null && after === null)
		return [
			createUnmeasuredEntry(
				createRowLocation(`${location.level} cache hits`, location.configuration),
				'neither run has a count of them',
			),
		];
	const row = {...location, metric: 'cache hits', unit: 'share', before, after} as const;
	if (before === null || after === null)
		return [
			createOutcomeEntry({
				...row,
				verdict: 'inconclusive',
				note: `not reported ${before === null ? 'before' : 'after'}`,
			}),
		];
	const hasChanged = Math.abs(after - before) >= Math.max(threshold, 0.02);
	return [createOutcomeEntry({...row, verdict: hasChanged ? (after < before ? 'worse' : 'better') : 'same'})];
}

function compareFailures(location: RowLocation, sides: [MeasuredLoopLevel, MeasuredLoopLevel]): ComparisonEntry[] {
	const compareCounts = (
		metric: string,
		getFailedCount: (side: MeasuredLoopLevel) => number,
		getTotalCount: (level: LoopLevel) => number,
	) => {
		const countOutcomes = (side: MeasuredLoopLevel) => ({
			failed: getFailedCount(side),
			total: getTotalCount(side.level),
		});
		return createFailureEntries(location, metric, countOutcomes(sides[0]), countOutcomes(sides[1]));
	};
	const getSentCount = (level: LoopLevel) => level.turns_ok + level.turns_failed;
	const entries = [
		...compareCounts('failed turns', side => side.level.turns_failed, getSentCount),
		...compareCounts('truncated turns', side => side.truncatedCount, getSentCount),
	];
	const before = sides[0].level.turns_over_window;
	const after = sides[1].level.turns_over_window;
	if (before !== after && sides[0].loop.workload.turns === sides[1].loop.workload.turns) {
		const verdict = after > before ? 'worse' : 'better';
		entries.push(createOutcomeEntry({...location, metric: 'over the window', unit: 'count', before, after, verdict}));
	}
	return entries;
}

/** In an interrupted level only the fastest agents completed the last turns, so those turns are excluded as biased. */
function getCompletedTurns({level, requests}: MeasuredLoopLevel): LoopTurn[] {
	const timedTurns = level.per_turn.filter(turn => turn.ttft_p50_s !== null);
	if (level.status !== 'interrupted' || requests.length === 0) return timedTurns;
	const requestsByTurn = Map.groupBy(requests, request => request.turn);
	return timedTurns.filter(({turn}) => (requestsByTurn.get(turn)?.length ?? 0) >= level.agents);
}

/**
 * Builds one batch per turn. A result without request records provides only each turn's maximum TTFT and decode rate.
 */
function buildTurnBatches(sides: [MeasuredLoopLevel, MeasuredLoopLevel], turns: TurnPairs): BatchPair[] {
	const hasRequestRecords = sides.every(side => side.requests.length > 0);
	function createTimingsGetter({requests, loop}: MeasuredLoopLevel): (turn: LoopTurn) => ComparedRequestTiming[] {
		const requestsByTurn = Map.groupBy(requests, request => request.turn);
		if (hasRequestRecords) return turn => requestsByTurn.get(turn.turn) ?? [];
		return turn => {
			const ttft_s = turn.ttft_max_s ?? turn.ttft_p50_s;
			return [
				{ttft_s, e2e_s: computeSum([ttft_s, computeDecodeSeconds(turn, loop)]), output_tokens: turn.output_tokens},
			];
		};
	}
	const getBeforeTimings = createTimingsGetter(sides[0]);
	const getAfterTimings = createTimingsGetter(sides[1]);
	const {mode} = sides[0].level;
	return turns.map(([baseline, candidate]) => ({
		name: `${mode} turn ${baseline.turn}`,
		before: getBeforeTimings(baseline),
		after: getAfterTimings(candidate),
	}));
}

/**
 * Returns the comparison entries and batches of one level. Tail latency is compared over the warm and cold levels
 * together, because outliers are rare.
 */
export function compareLoopLevels(
	location: RowLocation,
	sides: [MeasuredLoopLevel, MeasuredLoopLevel],
	threshold: number,
): {entries: ComparisonEntry[]; batches: BatchPair[]} {
	const failureEntries = compareFailures(location, sides);
	const skipComparison = (reason: string) => ({
		entries: [...failureEntries, createUnmatchedEntry(location, reason)],
		batches: [],
	});
	if (sides.some(side => side.truncatedCount > 0))
		return skipComparison('the server truncated prompts, so the workloads differ');
	const {
		matched: commonTurns,
		onlyBefore,
		onlyAfter,
	} = matchByKey(getCompletedTurns(sides[0]), getCompletedTurns(sides[1]), turn => turn.turn);
	if (commonTurns.length === 0) return skipComparison('no turn finished in both runs');
	const mismatchedTurns = commonTurns.filter(
		([before, after]) => !isSameSize(before.context_tokens, after.context_tokens),
	);
	if (mismatchedTurns[0] && mismatchedTurns.length > commonTurns.length / 2) {
		const [{turn, context_tokens: before}, {context_tokens: after}] = mismatchedTurns[0];
		return skipComparison(`the prompts differ in size: ${before} → ${after} tokens at turn ${turn}`);
	}

	const turns = commonTurns.filter(([before, after]) => isSameSize(before.context_tokens, after.context_tokens));
	const note = joinNotes(
		sides.some(side => side.isBuffered) && 'a buffered stream inflates TTFT',
		sides.some(side => side.hasOtherTraffic) && 'the server had other traffic',
	);
	const ttftEntries = createSpeedEntries(
		{...location, metric: 'TTFT', unit: 's', axis: 'turn', note},
		buildTurnSamples(turns, turn => turn.ttft_p50_s),
	);
	const span_s = computeMedian(turns.map(([turn]) => computeDecodeSeconds(turn, sides[0].loop)));
	const decodeEntries = createSpeedEntries(
		{...location, metric: 'decode', unit: 'tok/s', axis: 'turn', span_s},
		buildTurnSamples(turns, turn => turn.decode_tok_s_per_stream),
	);
	const batches = buildTurnBatches(sides, turns);
	const unmatchedBySide = Object.entries({before: onlyBefore, after: onlyAfter}).filter(
		([, unmatchedTurns]) => unmatchedTurns.length > 0,
	);
	const entries = [
		...[...ttftEntries, ...decodeEntries].map(entry => markSchedulingShift(entry, sides)),
		...ttftEntries.flatMap(entry => ('speed' in entry ? compareFinalTurns(location, entry.speed, threshold) : [])),
		...compareEndToEndLatency({...location, metric: 'whole turn'}, batches),
		...(mismatchedTurns.length === 0
			? compareThroughput(location, sides, turns, batches)
			: [
					createUnmatchedEntry(
						location,
						`${mismatchedTurns.length} of ${commonTurns.length} turns differ in prompt size`,
					),
				]),
		...compareHitRates(location, sides, turns, threshold),
		...failureEntries,
		...unmatchedBySide.map(([side, unmatchedTurns]) =>
			createUnmatchedEntry(location, `${formatPlural(unmatchedTurns.length, 'turn')} finished only ${side}`),
		),
	];
	return {entries, batches};
}

import {computeMedian, deduplicateBy} from '../../base/statistics.ts';
import type {Claim} from '../../schema/claims.ts';
import {baselineDrift} from '../../steps/shared/comparison/noise.ts';
import {
	computeAdvantage,
	findMatchingScore,
	getScoreKey,
	isSpeed,
	type Score,
} from '../../steps/shared/comparison/scores.ts';
import type {ConfigurationChange} from '../../steps/shared/comparison/types.ts';
import {findNewFailures} from '../run-claims.ts';
import {detectChangePoints, type SeriesSegment} from './change-points.ts';
import {findRecentSlowdown, type RecentSlowdown, type RunScoreSample} from './recent-runs.ts';
import {findConfigurationChanges, type PastRun} from './runs.ts';

/** A change of a score from one stable value to another. */
export type ChangePoint = {
	score: Score;
	verdict: 'worse' | 'better';
	/** The first run at the new value. */
	run: PastRun;
	/** `before` and `after` are the medians of the runs on each side of the change point. */
	before: number;
	after: number;
	runsAfter: number;
	/** True if the change is a slope from the first runs to the last rather than a step. */
	isGradual: boolean;
	/** Whether the latest runs are still closer to the new value than to the old one. */
	isPersistent: boolean;
	/** Configuration changes at the change point. */
	changes: ConfigurationChange[];
};

/** The runs of one scenario and workload on one server. */
export type Trend = {
	score: Score;
	runs: PastRun[];
	/** Median of the runs since the last change point of `score`. */
	current: number | null;
	/** Change points of all tracked scores, in chronological order. */
	changePoints: ChangePoint[];
	/**
	 * If the latest runs failed: the first failed run, the number of such runs, and the configuration changes at that
	 * run.
	 */
	failureStreak: {run: PastRun; runs: number; changes: ConfigurationChange[]; newFailures: Claim[]} | null;
	/** A slowdown of the latest runs that is not a change point. */
	recentSlowdown: RecentSlowdown | null;
	/** The number of runs with a valid `score`. */
	sampleCount: number;
};

const findChangesBetween = (before: PastRun | undefined, after: PastRun) =>
	findConfigurationChanges(before?.result, after.result);

/** Speeds and counts use a log scale (log1p, as a count may be 0); fractions use a linear scale. */
const getScaleTransform = ({unit}: Score) => (unit === 'share' ? Number : unit === 'count' ? Math.log1p : Math.log);

/** Noise can displace a detected change point by up to this many runs from the configuration change that caused it. */
const maxRunOffset = 2;

/** A run clearly belongs to one segment if its value is less than this fraction of the way to the other segment's. */
const maxTransitionRatio = 1 / 4;

/**
 * Moves a change point to a nearby configuration change, unless the runs in between clearly belong to the other
 * segment.
 */
function alignToConfigurationChange(
	samples: RunScoreSample[],
	values: number[],
	before: SeriesSegment,
	after: SeriesSegment,
): number {
	const getTransitionRatio = (value: number) => (value - before.value) / (after.value - before.value);
	for (let offset = 0; offset <= maxRunOffset; offset++) {
		for (const start of [after.start - offset, after.start + offset]) {
			const sample = samples[start];
			if (!sample || start <= before.start || start >= after.end) continue;
			const isConsistent =
				values.slice(start, after.start).every(value => getTransitionRatio(value) > maxTransitionRatio) &&
				(start <= after.start ||
					offset === 1 ||
					values.slice(after.start, start).some(value => getTransitionRatio(value) < 1 - maxTransitionRatio));
			if (isConsistent && findChangesBetween(samples[start - 1]?.run, sample.run).length > 0) return start;
		}
	}
	return after.start;
}

/** Noise cannot be estimated from fewer runs. */
const minRunCount = 3;

/**
 * If more than this fraction of the runs have a configuration change (such as a new commit each), such changes explain
 * no change point.
 */
const maxChangeRatio = 0.1;

function trackScore(
	score: Score,
	runs: PastRun[],
	threshold: number,
): Pick<Trend, 'changePoints' | 'current' | 'recentSlowdown' | 'sampleCount'> {
	const samples = runs.flatMap((run): RunScoreSample[] => {
		const runScore = findMatchingScore(score, run.scores);
		return runScore && !runScore.defect && Number.isFinite(getScaleTransform(score)(runScore.value))
			? [{run, value: runScore.value}]
			: [];
	});
	const computeSegmentMedian = ({start, end}: Pick<SeriesSegment, 'start' | 'end'>) =>
		computeMedian(samples.slice(start, end).map(sample => sample.value));
	const summarizeSegment = (segment: Pick<SeriesSegment, 'start' | 'end'>) => ({
		current: computeSegmentMedian(segment),
		recentSlowdown: findRecentSlowdown(score, samples.slice(segment.start, segment.end)),
		sampleCount: samples.length,
	});
	if (samples.length < minRunCount) return {changePoints: [], ...summarizeSegment({start: 0, end: samples.length})};

	const values = samples.map(sample => getScaleTransform(score)(sample.value));
	const changeIndexes = samples.flatMap(({run}, index) => (run.changes.length > 0 ? index : []));
	const areChangesRare = changeIndexes.length <= Math.max(minRunCount, maxChangeRatio * samples.length);
	const segments = detectChangePoints(values, {
		minChange: Math.max(Math.log1p(threshold), Number.EPSILON),
		minDeviation: isSpeed(score) ? baselineDrift / Math.SQRT2 : 0,
		hasKnownCause: start => areChangesRare && changeIndexes.some(index => Math.abs(index - start) <= maxRunOffset),
	});
	const lastSegment = segments.at(-1) as SeriesSegment;
	const changePoints = segments.slice(1).map((after, index): ChangePoint => {
		const before = segments[index] as SeriesSegment;
		const isGradual = before.end < after.start;
		const start = isGradual ? after.start : alignToConfigurationChange(samples, values, before, after);
		const {run} = samples[start] as RunScoreSample;
		return {
			score,
			verdict: computeAdvantage(score.unit, after.value, before.value) < 0 ? 'worse' : 'better',
			run,
			before: computeSegmentMedian(before) ?? 0,
			after: computeSegmentMedian(after) ?? 0,
			runsAfter: after.end - start,
			isGradual,
			isPersistent: Math.abs(lastSegment.value - after.value) < Math.abs(lastSegment.value - before.value),
			changes: findChangesBetween(samples[(isGradual ? before.end : start) - 1]?.run, run),
		};
	});
	return {changePoints, ...summarizeSegment(lastSegment)};
}

/** Returns the scores of the primary score's level, plus every `checks` score. */
function selectTrackedScores(score: Score, {scores}: PastRun): Score[] {
	const relatedScores = scores.filter(other => other.level === score.level || other.name === 'checks');
	return deduplicateBy([score, ...relatedScores], getScoreKey);
}

/** A run interrupted by the user carries no information about the server. */
const hasRunToEnd = ({result}: PastRun) => result.status === 'complete' || result.status === 'failed';

/** Finds the latest runs that have no valid score or, otherwise, that fail a claim that an earlier run did not fail. */
function findFailureStreak(allRuns: PastRun[]): Trend['failureStreak'] {
	const runs = allRuns.filter(hasRunToEnd);
	const latestResults = runs.slice(-1).map(run => run.result);
	const findFailuresSince = (run: PastRun | undefined) => (run ? findNewFailures([run.result], latestResults) : []);
	const lastValidIndex = runs.findLastIndex(run => run.score && !run.defect);
	const lastPassingIndex = runs.findLastIndex(run => findFailuresSince(run).length > 0);
	const referenceIndex =
		lastValidIndex === runs.length - 1 && lastPassingIndex >= 0 ? lastPassingIndex : lastValidIndex;
	const run = runs[referenceIndex + 1];
	if (!run) return null;
	const referenceRun = runs[referenceIndex];
	return {
		run,
		runs: runs.length - referenceIndex - 1,
		changes: findChangesBetween(referenceRun, run),
		newFailures: findFailuresSince(referenceRun),
	};
}

/** Runs of a different workload form a separate trend. A run without a score is grouped with the previous run. */
function groupByWorkload(series: PastRun[]): PastRun[][] {
	const getWorkloadKey = (score: Score | null | undefined) => score && `${score.level}\n${score.workloadKey}`;
	let workloadKey = getWorkloadKey(series.find(run => run.score)?.score);
	const groups = Map.groupBy(series, run => {
		if (run.result.status === 'complete') workloadKey = getWorkloadKey(run.score) ?? workloadKey;
		return workloadKey;
	});
	return [...groups.values()];
}

/** Watches and taps have no trend, because their workload is never repeated. */
export function computeTrends(allRuns: PastRun[], threshold: number): Trend[] {
	return [...Map.groupBy(allRuns, run => run.seriesKey).values()].flatMap(groupByWorkload).flatMap(runs => {
		const referenceRun = runs.findLast(run => run.score && !run.defect) ?? runs.findLast(run => run.score);
		if (!referenceRun?.score) return [];
		const trackedScores = selectTrackedScores(referenceRun.score, referenceRun).map(score =>
			trackScore(score, runs, threshold),
		);
		const changePoints = trackedScores
			.flatMap(trackedScore => trackedScore.changePoints)
			.sort((first, second) => first.run.began_s - second.run.began_s);
		return {
			score: referenceRun.score,
			runs,
			current: trackedScores[0]?.current ?? null,
			changePoints,
			recentSlowdown: trackedScores.find(trackedScore => trackedScore.recentSlowdown)?.recentSlowdown ?? null,
			sampleCount: trackedScores[0]?.sampleCount ?? 0,
			failureStreak: findFailureStreak(runs),
		};
	});
}

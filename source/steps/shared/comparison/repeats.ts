import {formatCount} from '../../../base/format.ts';
import {computeGeometricMean} from '../../../base/means.ts';
import {computeMean, computeMedian} from '../../../base/statistics.ts';
import {joinNotes} from './entries.ts';
import {sumSquaredDeviations} from './estimate.ts';
import {baselineDrift} from './noise.ts';
import type {ComparisonVerdict, JudgedRow, MeasurementPair, RowHeading, SpeedComparison} from './types.ts';

export const getRowKey = ({scope, metric, unit}: RowHeading): string => `${scope}\n${metric}\n${unit}`;

const computeLogChange = ({estimate}: SpeedComparison) => Math.log(estimate.after / estimate.before);

const computeMeanOrZero = (values: number[]) => computeMean(values) ?? 0;

/** Returns each configuration's curve: the geometric mean of its repeats at every turn. */
function computeMeanPairs(before: SpeedComparison[], after: SpeedComparison[]): MeasurementPair[] {
	const groupByTurn = (speeds: SpeedComparison[]) =>
		Map.groupBy(
			speeds.flatMap(speed => speed.pairs),
			pair => pair.at,
		);
	const repeatsBefore = groupByTurn(before);
	return [...groupByTurn(after)].map(([at, pairs]) => ({
		at,
		before: computeGeometricMean([pairs[0]?.before ?? 0, ...(repeatsBefore.get(at) ?? []).map(pair => pair.after)]),
		after: computeGeometricMean(pairs.map(pair => pair.after)),
	}));
}

/**
 * Merges each row's repeats into one comparison whose standard error comes from the variance between them. Every input
 * compares a run with the baseline's first run: `before` holds the baseline's other repeats, `after` the other
 * configuration's.
 */
export function mergeRepeatedSpeeds(before: SpeedComparison[], after: SpeedComparison[]): SpeedComparison[] {
	const repeatsBefore = Map.groupBy(before, getRowKey);
	const rows = [...Map.groupBy(after, getRowKey)].map(([key, candidateRepeats]) => {
		const baselineRepeats = repeatsBefore.get(key) ?? [];
		const logChanges = {
			before: [0, ...baselineRepeats.map(computeLogChange)],
			after: candidateRepeats.map(computeLogChange),
		};
		const degrees = baselineRepeats.length + candidateRepeats.length - 1;
		const variance =
			degrees > 0 ? (sumSquaredDeviations(logChanges.before) + sumSquaredDeviations(logChanges.after)) / degrees : null;
		return {
			first: candidateRepeats[0] as SpeedComparison,
			own: candidateRepeats,
			others: baselineRepeats,
			shifts: logChanges,
			degrees,
			variance,
		};
	});
	const medianVariance = computeMedian(rows.map(row => row.variance)) ?? 0;

	return rows.map(({first, own: candidateRepeats, others: baselineRepeats, shifts: logChanges, degrees, variance}) => {
		if (variance === null) return first;
		// Moderated variance, because a few repeats can agree by chance: the row's variance is averaged with the median
		// row's, which doubles the degrees of freedom, plus one pseudo-repeat with the variance of a single run.
		const singleRunVariance =
			computeMeanOrZero(
				[...baselineRepeats, ...candidateRepeats].map(({estimate}) => estimate.standardError ** 2 + baselineDrift ** 2),
			) / 2;
		const moderatedVariance =
			(degrees * computeMeanOrZero([variance, medianVariance]) + singleRunVariance) / (degrees + 1);
		const {caveat, ...speed} = first;
		return {
			...speed,
			...(caveat && candidateRepeats.every(repeat => repeat.caveat) && {caveat}),
			pairs: first.axis ? computeMeanPairs(baselineRepeats, candidateRepeats) : first.pairs,
			estimate: {
				before: first.estimate.before * Math.exp(computeMeanOrZero(logChanges.before)),
				after: first.estimate.before * Math.exp(computeMeanOrZero(logChanges.after)),
				standardError: Math.sqrt(moderatedVariance * (1 / logChanges.before.length + 1 / logChanges.after.length)),
				degreesOfFreedom: 2 * degrees + 1,
			},
		};
	});
}

/** A row from one pair of runs. An error, such as a failed request, counts even if only one repeat has it. */
export type RepeatVote = {row: JudgedRow; isError: boolean};

function computeMajorityVerdict(votes: RepeatVote[], pairCount: number): ComparisonVerdict {
	const countVotes = (verdict: ComparisonVerdict) => votes.filter(({row}) => row.verdict === verdict).length;
	const worseCount = countVotes('worse');
	const betterCount = countVotes('better');
	if (betterCount === 0 && (worseCount > pairCount / 2 || (worseCount > 0 && votes.some(vote => vote.isError))))
		return 'worse';
	if (worseCount === 0 && betterCount > pairCount / 2) return 'better';
	return worseCount + betterCount > 0 || countVotes('inconclusive') > pairCount / 2 ? 'inconclusive' : 'same';
}

/**
 * Tail latencies and counts are classified per pair of repeats. A verdict requires a majority of the pairs and no
 * opposing pair.
 */
export function mergeRowsByVote(votes: RepeatVote[], pairCount: number): JudgedRow[] {
	return [...Map.groupBy(votes, ({row}) => getRowKey(row)).values()].map(rowVotes => {
		const verdict = computeMajorityVerdict(rowVotes, pairCount);
		const rows = rowVotes.map(({row}) => row);
		const changedRows = rows.filter(row => row.verdict === 'worse' || row.verdict === 'better');
		const [representativeRow = rows[0] as JudgedRow] = [...rows.filter(row => row.verdict === verdict), ...changedRows];
		const agreeingCount = changedRows.filter(row => row.verdict === changedRows[0]?.verdict).length;
		const voteNote =
			agreeingCount > 0 &&
			agreeingCount < pairCount &&
			`${changedRows[0]?.verdict} in ${formatCount(agreeingCount)} of ${formatCount(pairCount)} pairs of runs`;
		return {...representativeRow, verdict, note: joinNotes(voteNote, representativeRow.note)};
	});
}

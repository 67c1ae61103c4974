import {UserError} from '../base/errors.ts';
import {computeMax, computeMean, computeMin, deduplicateBy} from '../base/statistics.ts';
import {
	computeAdvantage,
	computeTypicalValue,
	findMatchingScore,
	getScoreKey,
	isSpeed,
	type Score,
	type ScoreName,
} from '../steps/shared/comparison/scores.ts';
import type {Comparison, ComparisonRow} from '../steps/shared/comparison/types.ts';
import {compareConfigurations} from './compare.ts';
import type {ServerConfiguration} from './configurations.ts';
import {computeRunScores, getRunDefect, selectPrimaryScore} from './scores.ts';

/** A score averaged over the repeats of one configuration. */
export type MeanScore = Score & {lowest: number; highest: number};

export type RankEntry = {
	title: string;
	runs: number;
	/** A configuration is `best` only if it is significantly ahead of every other, and `level` only if the runs show no difference. */
	place: 'best' | 'level' | 'inconclusive' | 'behind' | 'unranked';
	/** Why the configuration is unranked. */
	reason: string | null;
	/** The score used for ranking. */
	score: MeanScore | null;
	scores: MeanScore[];
	/** Rows comparing the leader (as `before`) with this configuration. */
	rows: ComparisonRow[];
};

/** Entries are in rank order, leader first. */
export type Ranking = {by: Score; standings: RankEntry[]};

function computeMeanScores({runs}: ServerConfiguration): MeanScore[] {
	const allScores = runs.flatMap(({result}) => deduplicateBy(computeRunScores(result), getScoreKey));
	const runDefect = runs.map(({result}) => getRunDefect(result)).find(Boolean);
	return [...Map.groupBy(allScores, getScoreKey).values()].map(repeats => {
		const first = repeats[0] as Score;
		const values = repeats.map(score => score.value);
		// Speeds use the geometric mean, as comparison rows do.
		const value = (isSpeed(first) ? computeTypicalValue(values) : computeMean(values)) ?? 0;
		const defect = runDefect ?? repeats.find(score => score.defect)?.defect ?? null;
		return {...first, value, defect, lowest: computeMin(values) ?? value, highest: computeMax(values) ?? value};
	});
}

/** Selects the highest-priority score name, then the level that the most configurations have. */
function chooseScore(allScores: MeanScore[], by: ScoreName | undefined): Score | undefined {
	const sharedScoreGroups = [...Map.groupBy(allScores, getScoreKey).values()].filter(group => group.length > 1);
	const name = selectPrimaryScore(sharedScoreGroups.flat(), by)?.name;
	if (by && !name) {
		const availableNames = [...new Set(sharedScoreGroups.flat().map(score => score.name))].join(', ');
		const hint = availableNames ? `Give --by one of: ${availableNames}.` : 'Leave it out.';
		throw new UserError(`--by ${by} needs a metric that two of these runs have, and they do not. ${hint}`);
	}
	return sharedScoreGroups
		.filter(([score]) => score?.name === name)
		.sort((left, right) => right.length - left.length)[0]?.[0];
}

type RankingCandidate = {setup: ServerConfiguration; scores: MeanScore[]; score: MeanScore | null};

/** Returns the workload that the most configurations ran. Scores from other workloads are not comparable. */
const findMostCommonWorkload = (scores: MeanScore[]) =>
	[...Map.groupBy(scores, score => score.workloadKey)].sort(
		([, left], [, right]) => right.length - left.length,
	)[0]?.[0];

function findExclusionReason({score, setup}: RankingCandidate, workloadKey: string | undefined): string | null {
	if (!score) return getRunDefect(setup.representative.result) ?? 'it lacks this metric';
	return score.defect ?? (score.workloadKey === workloadKey ? null : 'its workload differs');
}

const createBaseRankEntry = ({setup, scores, score}: RankingCandidate) => ({
	title: setup.title,
	runs: setup.runs.length,
	reason: null,
	score,
	scores,
	rows: [],
});

/** A row excludes outliers and a score does not, so a row can be `better` for a configuration with a worse score. */
const ranksByVerdict = {worse: 'behind', same: 'level', better: 'inconclusive', inconclusive: 'inconclusive'} as const;

function rankAgainstLeader(rankingCandidate: RankingCandidate, by: Score, {rows, files}: Comparison): RankEntry {
	const row = rows.find(comparisonRow => getScoreKey(comparisonRow) === getScoreKey(by));
	if (!row || row.before === null || row.after === null) {
		const reason = row?.note ?? files[0]?.unmatched[0]?.reason ?? 'it has nothing in common with the others';
		return {...createBaseRankEntry(rankingCandidate), place: 'unranked', reason};
	}
	return {...createBaseRankEntry(rankingCandidate), place: ranksByVerdict[row.verdict], rows};
}

const rankOrder: RankEntry['place'][] = ['best', 'level', 'inconclusive', 'behind', 'unranked'];

/** Ranks configurations by one score. Null if no two have a score in common. */
export function rankConfigurations(
	configurations: ServerConfiguration[],
	threshold: number,
	byName?: ScoreName,
): Ranking | null {
	const scoredConfigurations = configurations.map(setup => ({setup, scores: computeMeanScores(setup)}));
	const by = chooseScore(
		scoredConfigurations.flatMap(({scores}) => scores),
		byName,
	);
	if (!by) return null;
	const candidates = scoredConfigurations.map(
		(rankingCandidate): RankingCandidate => ({
			...rankingCandidate,
			score: findMatchingScore(by, rankingCandidate.scores) ?? null,
		}),
	);
	const workloadKey = findMostCommonWorkload(candidates.flatMap(({score}) => (score && !score.defect ? [score] : [])));
	const [leader, ...rivals] = candidates
		.filter(rankingCandidate => !findExclusionReason(rankingCandidate, workloadKey))
		.sort((left, right) => computeAdvantage(by.unit, right.score?.value ?? 0, left.score?.value ?? 0));
	const unranked = candidates.flatMap((rankingCandidate): RankEntry[] => {
		const reason = findExclusionReason(rankingCandidate, workloadKey);
		return reason ? [{...createBaseRankEntry(rankingCandidate), place: 'unranked', reason}] : [];
	});
	if (!leader) return {by, standings: unranked};

	const rivalEntries = rivals
		.map(rival => rankAgainstLeader(rival, by, compareConfigurations([leader.setup, rival.setup], threshold)))
		.sort((left, right) => rankOrder.indexOf(left.place) - rankOrder.indexOf(right.place));
	const leaderRank =
		(['inconclusive', 'level'] as const).find(place => rivalEntries.some(entry => entry.place === place)) ?? 'best';
	return {by, standings: [{...createBaseRankEntry(leader), place: leaderRank}, ...rivalEntries, ...unranked]};
}

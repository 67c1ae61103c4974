/** The claims of a comparison that ranks its configurations. */
import {formatTruncatedList, maxListedItems} from '../base/format-list.ts';
import {type Claim, type ClaimStatus, createClaim} from '../schema/claims.ts';
import {getScoreKey, isSpeed} from '../steps/shared/comparison/scores.ts';
import type {Comparison} from '../steps/shared/comparison/types.ts';
import {isLargePossibleRegression, listExaminedRuns} from './claims.ts';
import {getResults, type ServerConfiguration} from './configurations.ts';
import type {RankEntry, Ranking} from './ranking.ts';
import {formatMetricName, getRepeatAdvice} from './report/messages.ts';
import {formatScore, formatScoreTitle} from './report/ranking.ts';
import {buildMeasurementClaims, findNewFailures} from './run-claims.ts';

const formatItems = (items: string[]) =>
	formatTruncatedList(items, maxListedItems, items.length === 2 ? ' and ' : ', ');

const formatEntryScore = ({score}: RankEntry) => (score ? [formatScore(score)] : []);

type RankingConclusion = {status: ClaimStatus; clause: string; fix?: string | null};

function concludeRanking({by, standings}: Ranking): RankingConclusion {
	const [leader, ...rivals] = standings.filter(entry => entry.place !== 'unranked');
	if (!leader) return {status: 'warning', clause: 'No configuration can be ranked'};
	const scoreText = `by ${formatScoreTitle(by)}: ${formatEntryScore(leader)}`;
	if (rivals.length === 0) return {status: 'warning', clause: `Only ${leader.title} can be ranked ${scoreText}`};
	if (leader.place === 'best') return {status: 'pass', clause: `${leader.title} is best ${scoreText}`};
	const closeRivals = rivals.filter(entry => entry.place === leader.place);
	const titles = formatItems(closeRivals.map(entry => entry.title));
	const scoresText = `${scoreText} against ${formatItems(closeRivals.flatMap(formatEntryScore))}`;
	if (leader.place === 'level') return {status: 'pass', clause: `${leader.title} is tied with ${titles} ${scoresText}`};
	const rows = closeRivals.flatMap(entry => entry.rows.filter(row => getScoreKey(row) === getScoreKey(by)));
	return {
		status: rows.some(isLargePossibleRegression) ? 'warning' : 'unknown',
		clause: `${leader.title} leads ${titles} ${scoresText}, but noise could explain that`,
		fix: getRepeatAdvice(rows),
	};
}

/** Merges the ranking and the speed regressions against the baseline, which set the exit status, into one sentence. */
function buildSpeedClaim(ranking: Ranking, {baseline, files, rows}: Comparison): Claim {
	const {status, clause, fix = null} = concludeRanking(ranking);
	const regressions = rows.filter(row => row.verdict === 'worse' && isSpeed(row));
	const slowerTitles = files.filter(({name}) => regressions.some(row => row.file === name)).map(file => file.title);
	const evidence = {observed: slowerTitles.length, total: files.length, fix};
	if (slowerTitles.length === 0) return createClaim('speed', status, `${clause}.`, evidence);
	const slowerText = `${formatItems(slowerTitles)} ${slowerTitles.length === 1 ? 'is' : 'are'} slower than ${baseline.title}`;
	const [leader] = ranking.standings;
	if (leader?.place === 'best' && leader.title === baseline.title && status === 'pass')
		return createClaim('speed', 'fail', `${slowerText}, which${clause.slice(leader.title.length)}.`, evidence);
	const metricNames = formatItems([...new Set(regressions.map(formatMetricName))]);
	return createClaim('speed', 'fail', `${slowerText} in ${metricNames}. ${clause}.`, evidence);
}

/**
 * Replaces the `speed` claims of `comparison` with one for the ranking. The leader is the recommendation, so all of its
 * claims propagate; the other configurations only need valid metrics.
 */
export function buildRankingClaims(
	ranking: Ranking,
	comparison: Comparison,
	configurations: ServerConfiguration[],
): Claim[] {
	const [baselineResults = [], ...candidateResults] = configurations.map(getResults);
	const leaderTitle = ranking.standings[0]?.title;
	const otherClaims = comparison.claims.filter(
		({id, subject}) => id !== 'speed' && (id !== 'measurement' || subject === 'coverage'),
	);
	return [
		...otherClaims.filter(({status}) => status === 'fail'),
		buildSpeedClaim(ranking, comparison),
		...otherClaims.filter(({status}) => status !== 'fail'),
		...buildMeasurementClaims(
			configurations.flatMap(configuration => listExaminedRuns(configuration, configuration.title !== leaderTitle)),
			findNewFailures(baselineResults, candidateResults.flat()),
		),
	];
}

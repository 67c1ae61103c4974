import {formatCount, formatLocalTime, formatPlural} from '../../base/format.ts';
import {formatTruncatedList} from '../../base/format-list.ts';
import {formatShellCommand} from '../../base/platform.ts';
import {stripTrailingPeriod} from '../../base/text.ts';
import {type Claim, type ClaimStatus, claimStatuses, createClaim, createUnknownClaim} from '../../schema/claims.ts';
import {computeVerdict} from '../../schema/verdict.ts';
import {getScoreKey, isSpeed} from '../../steps/shared/comparison/scores.ts';
import type {ConfigurationChange} from '../../steps/shared/comparison/types.ts';
import {formatMetricValue, formatSignedPercentage} from '../report/messages.ts';
import {formatScoreTitle} from '../report/ranking.ts';
import {formatConfigurationChanges} from '../report/setting-labels.ts';
import {buildMeasurementClaims} from '../run-claims.ts';
import {type RecentSlowdown, recentRunCount} from './recent-runs.ts';
import {findConfigurationChanges, getRunKind, getRunServerName, type PastRun} from './runs.ts';
import type {ChangePoint, Trend} from './trends.ts';

/** Uses local time, consistent with default result file names and chart axes. */
export function formatRunTime({began_s}: PastRun): string {
	const {day, time} = formatLocalTime(began_s);
	return `${day} ${time.slice(0, 'HH:MM'.length)}`;
}

export const formatRunDate = (run: PastRun): string => formatLocalTime(run.began_s).day;

function formatChangePointValues({score: {unit}, before, after}: ChangePoint | RecentSlowdown): string {
	const change = isSpeed({unit}) ? ` (${formatSignedPercentage(after / before - 1)}%)` : '';
	return `${formatMetricValue(unit, before)} → ${formatMetricValue(unit, after)}${change}`;
}

const maxListedChanges = 6;

const describeConfigurationChanges = (changes: ConfigurationChange[]) =>
	changes.length > 0
		? `Changed then: ${formatTruncatedList(formatConfigurationChanges(changes), maxListedChanges, '; ')}.`
		: 'No configuration change is recorded: look for other load, or an unstated flag.';

const computeMagnitude = ({before, after}: ChangePoint) =>
	Math.abs(Math.log((after + Number.EPSILON) / (before + Number.EPSILON)));

/** A change seen in a single run may be an outlier. */
const isConfirmed = (changePoint: ChangePoint) => changePoint.runsAfter > 1;

/**
 * Prefers, in order: a confirmed change point, one with a configuration change, one in the primary metric, the largest.
 */
function selectPrimaryChangePoint(changePoints: ChangePoint[], {score}: Trend): ChangePoint | undefined {
	const rankPrimaryMetric = (changePoint: ChangePoint) => Number(getScoreKey(changePoint.score) === getScoreKey(score));
	return changePoints.toSorted(
		(first, second) =>
			Number(isConfirmed(second)) - Number(isConfirmed(first)) ||
			Math.sign(second.changes.length) - Math.sign(first.changes.length) ||
			rankPrimaryMetric(second) - rankPrimaryMetric(first) ||
			computeMagnitude(second) - computeMagnitude(first),
	)[0];
}

/**
 * Returns the change point that a trend's summary reports: a persistent regression, otherwise a persistent improvement.
 */
export function findPrimaryChangePoint(trend: Trend): ChangePoint | undefined {
	const persistentChangePoints = trend.changePoints.filter(changePoint => changePoint.isPersistent);
	const improvements = persistentChangePoints.filter(changePoint => changePoint.verdict === 'better');
	// A regression in the same run in which the primary metric improved is a trade-off, and is not reported as a
	// regression.
	const isTradeOff = (regression: ChangePoint) =>
		regression.score.name !== 'checks' &&
		improvements.some(improvement => improvement.score === trend.score && improvement.run === regression.run);
	const regressions = persistentChangePoints.filter(
		changePoint => changePoint.verdict === 'worse' && !isTradeOff(changePoint),
	);
	return selectPrimaryChangePoint(regressions, trend) ?? selectPrimaryChangePoint(improvements, trend);
}

/** Change points of different metrics at most this many runs apart are attributed to the same change. */
const maxConcurrentRunDistance = 2;

function describeConcurrentChanges(primaryChangePoint: ChangePoint, {changePoints, runs}: Trend): string[] {
	const getRunIndex = (changePoint: ChangePoint) => runs.indexOf(changePoint.run);
	const otherChangePoints = changePoints
		.filter(
			changePoint =>
				changePoint.score !== primaryChangePoint.score &&
				Math.abs(getRunIndex(changePoint) - getRunIndex(primaryChangePoint)) <= maxConcurrentRunDistance,
		)
		.sort((first, second) => computeMagnitude(second) - computeMagnitude(first));
	const getMetricName = ({score}: ChangePoint) =>
		score.level === primaryChangePoint.score.level ? score.title : formatScoreTitle(score);
	const largestPerMetric = otherChangePoints.filter(
		changePoint =>
			changePoint === otherChangePoints.find(otherChangePoint => otherChangePoint.score === changePoint.score),
	);
	const descriptions = largestPerMetric.map(
		changePoint => `${getMetricName(changePoint)} ${formatChangePointValues(changePoint)}`,
	);
	return descriptions.length > 0 ? [`With it: ${formatTruncatedList(descriptions, 2, '; ')}.`] : [];
}

function describeOtherChangePoints(
	primaryChangePoint: ChangePoint | undefined,
	{changePoints, score}: Trend,
): string[] {
	const otherChangePoints = changePoints.filter(
		changePoint => changePoint !== primaryChangePoint && changePoint.score === (primaryChangePoint?.score ?? score),
	);
	const descriptions = otherChangePoints
		.toReversed()
		.map(changePoint => `${changePoint.verdict} on ${formatRunDate(changePoint.run)}`);
	return descriptions.length > 0
		? [`${primaryChangePoint ? 'It also' : 'For a time it'} got ${formatTruncatedList(descriptions, 2)}.`]
		: [];
}

/** A claim about a trend, with the sentences and the command that follow it if it is the headline. */
type ExplainedClaim = {claim: Claim; details: string[]; command?: string};

const formatCompareCommand = (before: PastRun, after: PastRun) =>
	formatShellCommand(['turnscope', 'compare', before.name, after.name]);

function buildOutcomeClaim({failureStreak, runs, score}: Trend): ExplainedClaim {
	const total = runs.length;
	if (!failureStreak)
		return {
			claim: createClaim('outcome', 'pass', 'Nothing fails that passed before.', {observed: 0, total}),
			details: [],
		};
	const {run, runs: observed, changes, newFailures} = failureStreak;
	const prefix = observed > 1 ? `The last ${formatCount(observed)} runs failed, since` : 'The latest run failed, on';
	const reason = run.result.status_reason ?? newFailures[0]?.detail ?? run.defect ?? `it has no ${score.title}`;
	const detail = `${prefix} ${formatRunTime(run)}: ${stripTrailingPeriod(reason)}.`;
	return {
		claim: createClaim('outcome', 'fail', detail, {observed, total}),
		details: run === runs[0] ? [] : [describeConfigurationChanges(changes)],
		command: formatShellCommand(['turnscope', 'show', run.name]),
	};
}

function describeChangePoint(primaryChangePoint: ChangePoint, {changePoints, runs}: Trend): string {
	if (primaryChangePoint.isGradual)
		return `got ${primaryChangePoint.verdict} gradually since ${formatRunDate(runs[0] as PastRun)}`;
	const isRecovery = changePoints.some(
		changePoint =>
			changePoint.score === primaryChangePoint.score && changePoint.verdict === 'worse' && !changePoint.isPersistent,
	);
	return `${primaryChangePoint.verdict === 'better' && isRecovery ? 'recovered' : `got ${primaryChangePoint.verdict}`} on ${formatRunDate(primaryChangePoint.run)}`;
}

function buildChangePointClaim(changePoint: ChangePoint, trend: Trend): ExplainedClaim {
	const {run, score, verdict, runsAfter, isGradual} = changePoint;
	const changeText = `${formatScoreTitle(score)} ${formatChangePointValues(changePoint)}`;
	const details = [
		describeConfigurationChanges(changePoint.changes),
		...describeConcurrentChanges(changePoint, trend),
		...describeOtherChangePoints(changePoint, trend),
	];
	const isWorse = verdict === 'worse';
	const createChangeClaim = (status: ClaimStatus, detail: string, fix: string | null = null) =>
		createClaim(score.name === 'checks' ? 'outcome' : 'speed', status, detail, {
			observed: isWorse ? runsAfter : 0,
			total: trend.runs.length,
			fix,
		});
	if (!isConfirmed(changePoint)) {
		const detail = `One run was ${verdict}, on ${formatRunTime(run)}: ${changeText}.`;
		return {claim: createChangeClaim(isWorse ? 'warning' : 'unknown', detail, rerunAdvice), details};
	}
	const referenceRun = trend.runs
		.slice(0, trend.runs.indexOf(run))
		.filter(earlierRun => earlierRun.score && !earlierRun.defect)
		.at(isGradual ? 0 : -1);
	return {
		claim: createChangeClaim(
			isWorse ? 'fail' : 'pass',
			`It ${describeChangePoint(changePoint, trend)}: ${changeText}.`,
		),
		details,
		...(referenceRun && {command: formatCompareCommand(referenceRun, run)}),
	};
}

const rerunAdvice = 'Run it again to see whether that lasts.';

function buildSlowdownClaim(slowdown: RecentSlowdown, {sampleCount}: Trend): ExplainedClaim {
	const {score, runs, referenceRun} = slowdown;
	const [firstRun] = runs as [PastRun];
	const total = Math.min(recentRunCount, sampleCount);
	const countText = `${formatCount(runs.length)} of the last ${formatCount(total)} runs ${runs.length === 1 ? 'was' : 'were'}`;
	const detail = `${countText} worse: ${formatScoreTitle(score)} ${formatChangePointValues(slowdown)}.`;
	return {
		claim: createClaim('speed', 'warning', detail, {observed: runs.length, total}),
		details: [describeConfigurationChanges(findConfigurationChanges(referenceRun.result, firstRun.result))],
		command: formatCompareCommand(referenceRun, firstRun),
	};
}

/** With fewer runs, the absence of a change point is no evidence that the speed is stable. */
const minStableRunCount = 5;

function buildSpeedClaim(trend: Trend): ExplainedClaim {
	const {score, current, recentSlowdown, sampleCount} = trend;
	const changePoint = findPrimaryChangePoint(trend);
	if (recentSlowdown && changePoint?.verdict !== 'worse') return buildSlowdownClaim(recentSlowdown, trend);
	if (changePoint) return buildChangePointClaim(changePoint, trend);
	const metricText = `${formatScoreTitle(score)} is about ${formatMetricValue(score.unit, current)}`;
	const evidence = {observed: 0, total: sampleCount};
	const claim =
		sampleCount < minStableRunCount
			? createClaim(
					'speed',
					'unknown',
					`Too few runs to rule out a change (${sampleCount} of ${minStableRunCount}): ${metricText}.`,
					evidence,
				)
			: createClaim(
					'speed',
					'pass',
					`No lasting change in ${formatPlural(sampleCount, 'run')}: ${metricText}.`,
					evidence,
				);
	return {claim, details: describeOtherChangePoints(undefined, trend)};
}

export function formatTrendName({runs}: Trend): string {
	const {result} = runs[0] as PastRun;
	return `${getRunKind(result)} on ${getRunServerName(result)}`;
}

/** A change of outcome comes first. The claims of the recent runs propagate, unless the failure streak explains them. */
function buildTrendClaims(trend: Trend): ExplainedClaim[] {
	const {runs, failureStreak} = trend;
	const recentRuns = runs
		.slice(-recentRunCount)
		.reverse()
		.map(run => ({title: `the run of ${formatRunTime(run)}`, result: run.result, isReference: false}));
	const outcomeClaim = buildOutcomeClaim(trend);
	const speedClaim = buildSpeedClaim(trend);
	if (failureStreak) return [outcomeClaim, ...(speedClaim.claim.status === 'unknown' ? [] : [speedClaim])];
	return [speedClaim, outcomeClaim, ...buildMeasurementClaims(recentRuns, []).map(claim => ({claim, details: []}))];
}

export type AssessedTrend = {trend: Trend; claims: Claim[]; explainedClaims: ExplainedClaim[]};

/** Minimum number of runs for a trend to get claims and a chart. Runs of shorter trends are listed as ungrouped. */
const minTrendRuns = 2;

const getStatusRank = ({claims}: AssessedTrend) => claimStatuses.indexOf(computeVerdict(claims).status);

/** Builds each trend's claims. Sorts the worst trends first; ties are ordered by most recent run. */
export const assessTrends = (trends: Trend[]): AssessedTrend[] =>
	trends
		.filter(trend => trend.runs.length >= minTrendRuns)
		.sort((first, second) => (second.runs.at(-1)?.began_s ?? 0) - (first.runs.at(-1)?.began_s ?? 0))
		.map(trend => {
			const explainedClaims = buildTrendClaims(trend);
			const claims = explainedClaims.map(({claim}) => ({...claim, subject: formatTrendName(trend)}));
			return {trend, claims, explainedClaims};
		})
		.sort((first, second) => getStatusRank(first) - getStatusRank(second));

export const noTrendMessage = 'There is no trend yet: that takes two runs of one scenario on one server.';

/** Returns the claims of all trends, each with its trend's name as the subject. */
export function buildHistoryClaims(trends: Trend[]): Claim[] {
	const claims = assessTrends(trends).flatMap(assessedTrend => assessedTrend.claims);
	return claims.length > 0 ? claims : [createUnknownClaim('speed', noTrendMessage)];
}

/** The claims of a comparison with a baseline. */

import {formatTruncatedList} from '../base/format-list.ts';
import {type Claim, type ClaimStatus, createClaim, createUnknownClaim} from '../schema/claims.ts';
import type {Drift} from '../schema/drift.ts';
import {createDistributionClaim} from '../steps/integrity/drift-claim.ts';
import {computeAdvantage, isSpeed} from '../steps/shared/comparison/scores.ts';
import type {ComparisonRow, ComparisonVerdict, UnmatchedMeasurement} from '../steps/shared/comparison/types.ts';
import type {ServerConfiguration} from './configurations.ts';
import {formatChangeList, formatRowName, getRepeatAdvice} from './report/messages.ts';
import {buildMeasurementClaims, type ExaminedRun} from './run-claims.ts';

/** What the comparison of one configuration with the baseline found. */
export type CandidateEvidence = {
	configuration: ServerConfiguration;
	rows: ComparisonRow[];
	unmatched: UnmatchedMeasurement[];
	/** The configuration's claims that fail, and did not fail in the baseline. */
	newFailures: Claim[];
	drift: Drift | null;
};

/** A speed that is worse by this factor is a warning, even if noise leaves the change inconclusive. */
const largeChangeFactor = 2;

const filterByVerdict = (rows: ComparisonRow[], verdict: ComparisonVerdict) =>
	rows.filter(row => row.verdict === verdict);

const isPossibleRegression = ({verdict, unit, before, after}: ComparisonRow) =>
	verdict === 'inconclusive' && (before === null || after === null || computeAdvantage(unit, after, before) <= 0);

export const isLargePossibleRegression = (row: ComparisonRow): boolean =>
	isPossibleRegression(row) && Math.abs(Math.log1p(row.change ?? 0)) >= Math.log(largeChangeFactor);

function getInconclusiveAdvice(rows: ComparisonRow[]): string {
	if (rows.every(row => row.before === null || row.after === null))
		return 'Have the server report the same metrics in each run.';
	return getRepeatAdvice(rows) ?? 'Repeat each configuration: turnscope run --repeat 3 --label NAME.';
}

type RowClaimTexts = {worse: string; better: string; same: string};

/** Derives a claim from the verdicts of `rows`. It passes only if no row could hide a regression. */
function buildRowClaim(
	id: 'outcome' | 'speed',
	rows: ComparisonRow[],
	[subject, baselineTitle]: [string, string],
	texts: RowClaimTexts,
): Claim {
	const createRowClaim = (status: ClaimStatus, detail: string, observed = 0, fix: string | null = null) =>
		createClaim(id, status, detail, {observed, total: rows.length, subject, fix});
	const regressions = filterByVerdict(rows, 'worse');
	const inconclusiveRows = filterByVerdict(rows, 'inconclusive');
	const gains = formatChangeList(filterByVerdict(rows, 'better'));
	const gainsSuffix = gains && ` Better: ${gains}.`;
	if (regressions.length > 0) {
		const detail = `${subject} is ${texts.worse} than ${baselineTitle}: ${formatChangeList(regressions)}.${gainsSuffix}`;
		return createRowClaim('fail', detail, regressions.length);
	}
	const fix = getInconclusiveAdvice(inconclusiveRows);
	const largeChanges = rows.filter(isLargePossibleRegression);
	if (largeChanges.length > 0) {
		const detail = `${subject} may be ${texts.worse} than ${baselineTitle}, but the measurements vary too much: ${formatChangeList(largeChanges)}.`;
		return createRowClaim('warning', detail, largeChanges.length, fix);
	}
	const inconclusiveText = `inconclusive: ${formatTruncatedList(inconclusiveRows.map(formatRowName))}.`;
	if (gains) {
		const detail = `${subject} is ${texts.better} than ${baselineTitle}: ${gains}.`;
		return rows.some(isPossibleRegression)
			? createRowClaim('unknown', `${detail} Still ${inconclusiveText}`, 0, fix)
			: createRowClaim('pass', detail);
	}
	return inconclusiveRows.length > 0
		? createRowClaim('unknown', `${subject} against ${baselineTitle} is ${inconclusiveText}`, 0, fix)
		: createRowClaim('pass', texts.same);
}

/** Returns `outcome` and `speed`, with the configuration's title as their subject. A change of outcome comes first. */
function buildCandidateClaims(
	baseline: ServerConfiguration,
	{configuration: {title, runs}, rows, newFailures}: CandidateEvidence,
	threshold: number,
): Claim[] {
	const titles: [string, string] = [title, baseline.title];
	const speedRows = rows.filter(isSpeed);
	const outcomeRows = rows.filter(row => !isSpeed(row));
	const thresholdText = `${Number((threshold * 100).toPrecision(3))}%`;
	const speedClaim = buildRowClaim('speed', speedRows, titles, {
		worse: 'slower',
		better: 'faster',
		same:
			speedRows.length > 0
				? `${title} is the same as ${baseline.title}: no speed changed by ${thresholdText} beyond noise.`
				: `${title} and ${baseline.title} have no speed metric in common.`,
	});
	const rowClaim = buildRowClaim('outcome', outcomeRows, titles, {
		worse: 'worse',
		better: 'better',
		same: `Nothing fails in ${title} that passed in ${baseline.title}.`,
	});
	// Each run's own claims are evidence too, so `outcome` can pass without a row.
	const evidence = {observed: rowClaim.observed + newFailures.length, total: outcomeRows.length, subject: title};
	evidence.total += Math.max(runs.length, newFailures.length);
	const [failure] = newFailures;
	if (failure) {
		const detail = `${title} is worse than ${baseline.title}. ${failure.detail}`;
		return [createClaim('outcome', 'fail', detail, {...evidence, fix: failure.fix}), speedClaim];
	}
	const outcomeClaim = {...rowClaim, ...evidence, status: outcomeRows.length > 0 ? rowClaim.status : 'pass'} as const;
	const isImprovementLeading = speedClaim.status === 'pass' && filterByVerdict(outcomeRows, 'better').length > 0;
	return outcomeClaim.status === 'fail' || isImprovementLeading
		? [outcomeClaim, speedClaim]
		: [speedClaim, outcomeClaim];
}

function buildDistributionClaims(
	{configuration: {title}, drift}: CandidateEvidence,
	shouldIncludeTitle: boolean,
): Claim[] {
	if (!drift) return [];
	const claim = createDistributionClaim(drift, title);
	return [shouldIncludeTitle ? {...claim, detail: `In ${title}: ${claim.detail}`} : claim];
}

/** Runs that only saved a fingerprint make no claim about speed or outcome. */
const hasOnlyDrift = ({drift, rows, unmatched, newFailures}: CandidateEvidence) =>
	drift !== null && rows.length + unmatched.length + newFailures.length === 0;

export const listExaminedRuns = ({title, runs}: ServerConfiguration, isReference: boolean): ExaminedRun[] =>
	runs.map(({result}) => ({title, result, isReference}));

/** Returns the `measurement` claim for the metrics that could not be compared, if there are any. */
function buildUnmatchedClaims(unmatched: UnmatchedMeasurement[]): Claim[] {
	if (unmatched.length === 0) return [];
	const detail = `Not compared: ${formatTruncatedList([...new Set(unmatched.map(item => item.scope))])}.`;
	const fix = unmatched.some(item => !item.in_neither)
		? 'Run the same scenario with the same flags to completion on each configuration.'
		: null;
	return [createClaim('measurement', 'unknown', detail, {observed: 0, total: 0, subject: 'coverage', fix})];
}

const listModelGroups = ({runs}: ServerConfiguration) => runs.flatMap(({result}) => result.audit?.models ?? []);

/** Returns a `measurement` claim if requests for one model name were answered under another name than in `baseline`. */
function buildModelClaims(baseline: ServerConfiguration, {configuration}: CandidateEvidence): Claim[] {
	const details = listModelGroups(configuration).flatMap(({requested, reported}) => {
		const earlierNames = listModelGroups(baseline)
			.filter(group => group.requested === requested)
			.flatMap(group => group.reported.map(({name}) => name));
		return reported
			.filter(({name}) => earlierNames.length > 0 && !earlierNames.includes(name))
			.map(
				({name}) =>
					`In ${configuration.title}, ${name} answered the requests for ${requested}, not ${earlierNames[0]}.`,
			);
	});
	return details.slice(0, 1).map(detail => createUnknownClaim('measurement', detail, 'model'));
}

export const buildComparisonClaims = (
	baseline: ServerConfiguration,
	candidates: CandidateEvidence[],
	threshold: number,
): Claim[] => [
	...candidates
		.filter(candidate => !hasOnlyDrift(candidate))
		.flatMap(candidate => buildCandidateClaims(baseline, candidate, threshold)),
	...candidates.flatMap(candidate => buildDistributionClaims(candidate, candidates.length > 1)),
	...buildMeasurementClaims(
		[
			...candidates.flatMap(({configuration}) => listExaminedRuns(configuration, false)),
			...listExaminedRuns(baseline, true),
		],
		candidates.flatMap(({newFailures}) => newFailures),
	),
	...candidates.flatMap(candidate => buildModelClaims(baseline, candidate)),
	...buildUnmatchedClaims(candidates.flatMap(({unmatched}) => unmatched)),
];

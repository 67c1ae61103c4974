import {computeSum} from '../base/statistics.ts';
import type {Result} from '../results/schema.ts';
import {savedKinds} from '../steps/all-saved.ts';
import {diffConfigurations, findIntentionalChanges} from '../steps/shared/comparison/configuration-diff.ts';
import {createErrorEntry, createRowLocation, createUnmatchedEntry} from '../steps/shared/comparison/entries.ts';
import {estimateNoise, estimateRepeatNoise} from '../steps/shared/comparison/noise.ts';
import {getRowKey, mergeRepeatedSpeeds, mergeRowsByVote, type RepeatVote} from '../steps/shared/comparison/repeats.ts';
import {classifySpeedChange, classifyTailChange} from '../steps/shared/comparison/significance.ts';
import {
	type ComparedConfiguration,
	type Comparison,
	type ComparisonEntry,
	type ComparisonRow,
	type ComparisonVerdict,
	defaultThresholdPercent,
	type JudgedRow,
	type SpeedComparison,
	type UnmatchedMeasurement,
} from '../steps/shared/comparison/types.ts';
import {buildComparisonClaims} from './claims.ts';
import {
	getResults,
	groupByConfiguration,
	isCompleteRun,
	type NamedResult,
	type ServerConfiguration,
} from './configurations.ts';
import {compareFingerprints, findWorstDrift} from './drift.ts';
import {compareOtherLevels} from './levels.ts';
import {compareLimits} from './limits.ts';
import {findNewFailures} from './run-claims.ts';

function compareRunStatus(before: Result, after: Result): ComparisonEntry[] {
	if (before.mode === 'watch' || after.mode === 'watch')
		return [createUnmatchedEntry(createRowLocation('watch'), 'watched traffic is never the same work twice')];
	const runLocation = createRowLocation('run');
	if (after.status === 'failed' && before.status !== 'failed')
		return [
			createErrorEntry({...runLocation, metric: 'failed', unit: 'count', verdict: 'worse', note: after.status_reason}),
		];
	return [
		...(isCompleteRun(before)
			? []
			: [createUnmatchedEntry(createRowLocation('the rest of the baseline'), 'it did not finish')]),
		...(isCompleteRun(after)
			? []
			: [createUnmatchedEntry(createRowLocation('the rest of the run'), 'it did not finish')]),
	];
}

const comparators: ((before: Result, after: Result, threshold: number) => ComparisonEntry[])[] = [
	compareRunStatus,
	compareLimits,
	...savedKinds.map(kind => kind.compare),
	compareOtherLevels,
];

/** Pairs every measurement of two runs, without classifying the changes yet. */
const buildComparisonEntries = (before: Result, after: Result, threshold: number): ComparisonEntry[] =>
	before.simulated === after.simulated
		? comparators.flatMap(compare => compare(before, after, threshold))
		: [createUnmatchedEntry(createRowLocation('everything'), 'one run is simulated and the other is real')];

const extractSpeedComparisons = (entries: ComparisonEntry[]) =>
	entries.flatMap(entry => ('speed' in entry ? [entry.speed] : []));

/** Two configurations under comparison. Each run appears in at least one of `pairs`. */
type ConfigurationPair = {
	before: ServerConfiguration;
	after: ServerConfiguration;
	pairs: {results: Result[]; entries: ComparisonEntry[]}[];
	speeds: SpeedComparison[];
};

function pairConfigurations(
	before: ServerConfiguration,
	after: ServerConfiguration,
	threshold: number,
): ConfigurationPair {
	const pairs = Array.from({length: Math.max(before.runs.length, after.runs.length)}, (_, index) => {
		const results = [before, after].map(({runs}) => (runs[index % runs.length] as NamedResult).result);
		return {results, entries: buildComparisonEntries(results[0] as Result, results[1] as Result, threshold)};
	});
	if (pairs.length === 1) return {before, after, pairs, speeds: extractSpeedComparisons(pairs[0]?.entries ?? [])};
	const compareWithFirstRun = (runs: NamedResult[]) =>
		runs.flatMap(({result}) =>
			extractSpeedComparisons(buildComparisonEntries(before.representative.result, result, threshold)),
		);
	return {
		before,
		after,
		pairs,
		speeds: mergeRepeatedSpeeds(compareWithFirstRun(before.runs.slice(1)), compareWithFirstRun(after.runs)),
	};
}

/** Number of rows tested across all configurations. Each test adds false-positive probability. */
type TestCounts = {speeds: number; tails: number};

const countTests = (configurationPairs: ConfigurationPair[]): TestCounts => ({
	speeds: Math.max(1, configurationPairs.flatMap(({speeds}) => speeds).filter(speed => !speed.derived).length),
	tails:
		computeSum(configurationPairs.map(({pairs}) => pairs[0]?.entries.filter(entry => 'tail' in entry).length)) ?? 0,
});

function classifyRows(
	{before, after, pairs, speeds}: ConfigurationPair,
	testCounts: TestCounts,
	threshold: number,
): JudgedRow[] {
	const noiseModels = pairs.map(({results, entries}) => estimateNoise(results, extractSpeedComparisons(entries)));
	const noise =
		(pairs.length === 1 && noiseModels[0]) ||
		estimateRepeatNoise(noiseModels, Math.min(before.runs.length, after.runs.length));
	const createVotes = (entry: ComparisonEntry): RepeatVote[] => {
		if ('tail' in entry) return [{row: classifyTailChange(entry.tail, threshold, testCounts.tails), isError: false}];
		return 'outcome' in entry ? [{row: entry.outcome, isError: entry.isError === true}] : [];
	};
	const classifySpeed = (speed: SpeedComparison) => classifySpeedChange(speed, threshold, testCounts.speeds, noise);
	const entries = pairs.flatMap(pair => pair.entries);
	if (pairs.length === 1)
		return entries.flatMap(entry =>
			'speed' in entry ? [classifySpeed(entry.speed)] : createVotes(entry).map(vote => vote.row),
		);
	// One repeat may lack a metric for which the other repeats yield a speed row.
	const speedRowKeys = new Set(speeds.map(getRowKey));
	const votes = entries.flatMap(createVotes).filter(({row}) => !speedRowKeys.has(getRowKey(row)));
	return [...speeds.map(classifySpeed), ...mergeRowsByVote(votes, pairs.length)];
}

function computeOverallVerdict(
	rows: ComparisonRow[],
	notCompared: UnmatchedMeasurement[],
	areRunsComplete: boolean,
): ComparisonVerdict {
	const hasVerdict = (verdict: ComparisonVerdict) => rows.some(row => row.verdict === verdict);
	if (hasVerdict('worse')) return 'worse';
	if (!areRunsComplete) return 'inconclusive';
	if (hasVerdict('better')) return 'better';
	const hasGaps = rows.every(row => row.stated) || notCompared.some(item => !item.in_neither);
	return hasGaps || hasVerdict('inconclusive') ? 'inconclusive' : 'same';
}

function collectUnmatched({pairs}: ConfigurationPair): UnmatchedMeasurement[] {
	const unmatchedItems = pairs.flatMap(({entries}) =>
		entries.flatMap(entry => ('unmatched' in entry ? [entry.unmatched] : [])),
	);
	return [...new Map(unmatchedItems.map(item => [`${item.scope}\n${item.reason}`, item])).values()];
}

const describeConfiguration = ({
	title,
	representative,
	runs,
	excludedRuns,
}: ServerConfiguration): ComparedConfiguration => ({
	name: representative.name,
	label: representative.result.label,
	title,
	runs: runs.map(run => run.name),
	left_out: excludedRuns,
	differs_within:
		runs.map(({result}) => findIntentionalChanges(representative.result, result)).find(changes => changes.length > 0) ??
		[],
});

/** Compares each configuration after the first with the first. */
export function compareConfigurations([baseline, ...candidates]: ServerConfiguration[], threshold: number): Comparison {
	if (!baseline) throw new RangeError('There is nothing to compare.');
	const configurationPairs = candidates.map(candidate => pairConfigurations(baseline, candidate, threshold));
	const testCounts = countTests(configurationPairs);
	const comparisons = configurationPairs.map(configurationPair => {
		const {name, result} = configurationPair.after.representative;
		const judgedRows = classifyRows(configurationPair, testCounts, threshold).map(
			(row): ComparisonRow => ({file: name, ...row}),
		);
		const rows = [...Map.groupBy(judgedRows, row => row.scope).values()].flat();
		const unmatched = collectUnmatched(configurationPair);
		const isComparable = rows.some(row => !row.stated);
		const newFailures = isComparable ? findNewFailures(getResults(baseline), getResults(configurationPair.after)) : [];
		const verdict =
			newFailures.length > 0
				? 'worse'
				: computeOverallVerdict(
						rows,
						unmatched,
						isCompleteRun(baseline.representative.result) && isCompleteRun(result),
					);
		const setup = diffConfigurations(baseline.representative.result, result);
		const drift = compareFingerprints(baseline, configurationPair.after);
		const configuration = configurationPair.after;
		const file = {...describeConfiguration(configuration), verdict, drift, setup, unmatched} as const;
		return {configuration, rows, unmatched, newFailures, drift, file};
	});
	const verdicts = comparisons.map(({file}) => file.verdict);
	const verdictPrecedence = ['worse', 'better', 'inconclusive'] as const;
	return {
		verdict: verdictPrecedence.find(verdict => verdicts.includes(verdict)) ?? 'same',
		claims: buildComparisonClaims(baseline, comparisons, threshold),
		drift: findWorstDrift(comparisons.map(({file}) => file.drift)),
		threshold,
		baseline: describeConfiguration(baseline),
		files: comparisons.map(({file}) => file),
		rows: comparisons.flatMap(({rows}) => rows),
	};
}

/** Groups `results` into configurations and compares them. `threshold` is in percent. */
export const compareResults = (
	results: NamedResult[],
	{threshold = defaultThresholdPercent}: {threshold?: number} = {},
): Comparison => compareConfigurations(groupByConfiguration(results), threshold / 100);

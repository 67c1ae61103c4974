import {formatCount, type OptionalNumber} from '../../../base/format.ts';
import {computeSum} from '../../../base/statistics.ts';
import {estimateFromPairs} from './estimate.ts';
import type {
	ComparisonEntry,
	ComparisonSide,
	ComparisonVerdict,
	JudgedRow,
	MeasurementPair,
	RowHeading,
	RowLocation,
	SpeedComparison,
} from './types.ts';

export type OptionalPair = {at: number; before: OptionalNumber; after: OptionalNumber};

export const createRowLocation = (level: string, configuration = ''): RowLocation => ({
	scope: configuration ? `${configuration}: ${level}` : level,
	configuration,
	level,
});

/** Creates the entry for a metric that at least one run measured but that could not be compared. */
export const createUnmatchedEntry = (location: RowLocation, reason: string): ComparisonEntry => ({
	unmatched: {...location, reason, in_neither: false},
});

/** Creates the entry for a metric that neither run measured. */
export const createUnmeasuredEntry = (location: RowLocation, reason: string): ComparisonEntry => ({
	unmatched: {...location, reason, in_neither: true},
});

type PartialJudgedRow = RowHeading & Partial<JudgedRow> & {verdict: ComparisonVerdict};

export const createJudgedRow = (row: PartialJudgedRow): JudgedRow => ({
	before: null,
	after: null,
	change: null,
	interval: null,
	note: null,
	axis: null,
	pairs: [],
	outliers: 0,
	runs_needed: null,
	pooled: false,
	stated: false,
	...row,
});

export const createOutcomeEntry = (row: PartialJudgedRow): ComparisonEntry => ({outcome: createJudgedRow(row)});

export const createErrorEntry = (row: PartialJudgedRow): ComparisonEntry => ({
	outcome: createJudgedRow(row),
	isError: true,
});

export const joinNotes = (...notes: (string | false | null | undefined)[]): string | null =>
	notes.filter(Boolean).join('; ') || null;

export const isPositiveNumber = (value: OptionalNumber): value is number => typeof value === 'number' && value > 0;

export const filterCompletePairs = (samples: OptionalPair[]): MeasurementPair[] =>
	samples.filter(
		(sample): sample is MeasurementPair => isPositiveNumber(sample.before) && isPositiveNumber(sample.after),
	);

/**
 * Builds a speed comparison from `samples`. A metric measured in only one run gets a row without a percentage; one
 * measured in neither gets no row.
 */
export function createSpeedEntries(
	{span_s, ...heading}: RowHeading & Partial<Pick<SpeedComparison, 'span_s'>>,
	samples: OptionalPair[],
): ComparisonEntry[] {
	const pairs = filterCompletePairs(samples);
	if (pairs.length > 0) {
		const estimate = estimateFromPairs(pairs);
		const unpairedCount = samples.filter(
			sample => isPositiveNumber(sample.before) !== isPositiveNumber(sample.after),
		).length;
		const note = joinNotes(
			heading.note,
			unpairedCount > 0 &&
				`${formatCount(unpairedCount)} of ${formatCount(samples.length)} samples are in one run only`,
		);
		const measuredDuration_s = heading.unit === 's' ? estimate.before : null;
		return [{speed: {...heading, note, span_s: span_s ?? measuredDuration_s, pairs, estimate}}];
	}
	const isMeasuredIn = (side: ComparisonSide) => samples.some(sample => isPositiveNumber(sample[side]));
	if (!isMeasuredIn('before') && !isMeasuredIn('after')) return [];
	const note = `not measured ${isMeasuredIn('before') ? 'after' : 'before'}`;
	return [createOutcomeEntry({...heading, axis: null, verdict: 'inconclusive', note})];
}

export type FailureCount = {failed: number; total: number};

export const countFailures = <Item>(
	items: Item[],
	getFailedCount: (item: Item) => number,
	getSucceededCount: (item: Item) => number,
): FailureCount => ({
	failed: computeSum(items.map(getFailedCount)) ?? 0,
	total: computeSum(items.map(item => getFailedCount(item) + getSucceededCount(item))) ?? 0,
});

/**
 * Any failure is significant if the other run has none. If both runs have failures, the rates must differ by two
 * standard errors (two-proportion z-test).
 */
export function classifyFailureChange(before: FailureCount, after: FailureCount): ComparisonVerdict {
	const difference = after.failed / after.total - before.failed / before.total;
	if (!difference) return 'same';
	const pooledFailureRate = (before.failed + after.failed) / (before.total + after.total);
	const standardError = Math.sqrt(pooledFailureRate * (1 - pooledFailureRate) * (1 / before.total + 1 / after.total));
	if (before.failed > 0 && after.failed > 0 && Math.abs(difference) < 2 * standardError) return 'inconclusive';
	return difference > 0 ? 'worse' : 'better';
}

/** Creates a row of failure counts, or no row if neither run has failures. */
export function createFailureEntries(
	location: RowLocation,
	metric: string,
	before: FailureCount,
	after: FailureCount,
): ComparisonEntry[] {
	if (before.failed + after.failed === 0) return [];
	const note = before.total === after.total ? null : `of ${before.total} before and ${after.total} after`;
	const verdict = before.total > 0 && after.total > 0 ? classifyFailureChange(before, after) : 'inconclusive';
	return [
		createErrorEntry({...location, metric, unit: 'count', before: before.failed, after: after.failed, verdict, note}),
	];
}

/**
 * Prompts are built to within 1% or 8 tokens of their target, so a much larger size difference means a different
 * workload.
 */
export const isSameSize = (before: OptionalNumber, after: OptionalNumber): boolean =>
	!isPositiveNumber(before) || !isPositiveNumber(after) || Math.abs(after - before) <= Math.max(16, 0.03 * before);

/** Pairs items with equal keys, in order, and returns the unmatched items of each side. */
export function matchByKey<Item>(
	before: Item[],
	after: Item[],
	getKey: (item: Item) => unknown,
): {matched: [Item, Item][]; onlyBefore: Item[]; onlyAfter: Item[]} {
	const candidatesByKey = Map.groupBy(after.toReversed(), getKey);
	const matched: [Item, Item][] = [];
	const onlyBefore: Item[] = [];
	for (const item of before) {
		const counterpart = candidatesByKey.get(getKey(item))?.pop();
		if (counterpart === undefined) onlyBefore.push(item);
		else matched.push([item, counterpart]);
	}
	const matchedAfterItems = new Set(matched.map(([, counterpart]) => counterpart));
	return {matched, onlyBefore, onlyAfter: after.filter(item => !matchedAfterItems.has(item))};
}

export const createUnmatchedEntries = <Item>(
	{onlyBefore, onlyAfter}: {onlyBefore: Item[]; onlyAfter: Item[]},
	getItemLocation: (item: Item) => RowLocation,
): ComparisonEntry[] => [
	...onlyBefore.map(item => createUnmatchedEntry(getItemLocation(item), 'ran only before')),
	...onlyAfter.map(item => createUnmatchedEntry(getItemLocation(item), 'ran only after')),
];

type SectionConfiguration = {label: string; model: string};

/**
 * Pairs the sections of two files by progressively looser keys. A file may hold several configurations, distinguished
 * by label.
 */
export function matchSections<Item extends SectionConfiguration>(
	before: Item[],
	after: Item[],
	getWorkload: (item: Item) => unknown = () => null,
): ReturnType<typeof matchByKey<Item>> {
	const keyFunctions: ((item: Item) => unknown[])[] = [
		item => [getWorkload(item), item.model, item.label],
		item => [getWorkload(item), item.model],
		item => [getWorkload(item)],
		item => [item.model],
		() => [],
	];
	let matchResult = {matched: [] as [Item, Item][], onlyBefore: before, onlyAfter: after};
	for (const getKey of keyFunctions) {
		const nextMatchResult = matchByKey(matchResult.onlyBefore, matchResult.onlyAfter, item =>
			JSON.stringify(getKey(item)),
		);
		matchResult = {...nextMatchResult, matched: [...matchResult.matched, ...nextMatchResult.matched]};
	}
	matchResult.matched.sort(([first], [second]) => before.indexOf(first) - before.indexOf(second));
	return matchResult;
}

/** Returns the label or step number that distinguishes `section` from others of the same kind in its file. */
export function getConfigurationName(
	section: SectionConfiguration & {step: number},
	...files: SectionConfiguration[][]
): string {
	const siblingSections = files.find(sections => sections.length > 1 && sections.includes(section));
	if (!siblingSections) return '';
	const hasUniqueLabel = siblingSections.filter(other => other.label === section.label).length === 1;
	return hasUniqueLabel && section.label ? section.label : `step ${section.step + 1}`;
}

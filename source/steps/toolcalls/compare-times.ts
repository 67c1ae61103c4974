import {formatCount} from '../../base/format.ts';
import {computeMedian} from '../../base/statistics.ts';
import type {BatchPair} from '../shared/comparison/batches.ts';
import {createOutcomeEntry, isPositiveNumber, isSameSize, matchByKey} from '../shared/comparison/entries.ts';
import {createTailEntry, responseTailMetric} from '../shared/comparison/tail-latency.ts';
import type {ComparisonEntry, ComparisonVerdict, RowLocation} from '../shared/comparison/types.ts';
import type {ToolCheck} from './schema.ts';

/**
 * The checks are few, short and sent concurrently, so queue order determines much of their latency. A change is
 * significant only if it exceeds both `factor` and `seconds`.
 */
const minChange = {factor: 2, seconds: 1};

function classifyTimeChange(before: number, after: number, threshold: number): ComparisonVerdict {
	const factor = Math.max(minChange.factor, 1 + threshold);
	const isMuchSlower = (slower_s: number, faster_s: number) =>
		slower_s >= faster_s * factor && slower_s >= faster_s + minChange.seconds;
	if (isMuchSlower(after, before)) return 'worse';
	return isMuchSlower(before, after) ? 'better' : 'same';
}

/**
 * Builds one batch per round: the first repeats of all checks were sent together, then the second repeats, and so on.
 */
function buildRoundBatches(pairs: [ToolCheck, ToolCheck][]): BatchPair[] {
	const pairsByName = Map.groupBy(pairs, ([check]) => check.name);
	const numberedPairs = [...pairsByName.values()].flatMap(namePairs =>
		namePairs.map(([baseline, candidate], index) => ({round: index + 1, baseline, candidate})),
	);
	return [...Map.groupBy(numberedPairs, pair => pair.round)].map(([round, roundPairs]) => ({
		name: `round ${round}`,
		before: roundPairs.map(({baseline}) => ({e2e_s: baseline.latency_s})),
		after: roundPairs.map(({candidate}) => ({e2e_s: candidate.latency_s})),
	}));
}

/** Compares the latency of the tool checks. Most are not streamed, so only end-to-end time is available. */
export function compareToolTimes(
	location: RowLocation,
	baseline: ToolCheck[],
	candidate: ToolCheck[],
	threshold: number,
): ComparisonEntry[] {
	const filterTimed = (checks: ToolCheck[]) => checks.filter(check => isPositiveNumber(check.latency_s));
	const timedPairs = matchByKey(filterTimed(baseline), filterTimed(candidate), check => check.name).matched;
	if (timedPairs.length === 0) return [];
	const comparablePairs = timedPairs.filter(([first, second]) => isSameSize(first.output_tokens, second.output_tokens));
	const excludedCount = timedPairs.length - comparablePairs.length;
	const note =
		excludedCount > 0
			? `${formatCount(excludedCount)} of ${formatCount(timedPairs.length)} responses differ in length, and are left out`
			: null;
	const baseFields = {...location, metric: 'request time', unit: 's', note} as const;
	const before = computeMedian(comparablePairs.map(([check]) => check.latency_s));
	const after = computeMedian(comparablePairs.map(([, check]) => check.latency_s));
	if (before === null || after === null) return [createOutcomeEntry({...baseFields, verdict: 'inconclusive'})];
	return [
		createOutcomeEntry({...baseFields, before, after, verdict: classifyTimeChange(before, after, threshold)}),
		...createTailEntry(location, buildRoundBatches(comparablePairs), responseTailMetric),
	];
}

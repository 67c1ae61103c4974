import {formatTokens} from '../../base/format.ts';
import {computeMedian} from '../../base/statistics.ts';
import {type ComparedRequestTiming, compareEndToEndLatency, splitIntoBatches} from '../shared/comparison/batches.ts';
import {
	classifyFailureChange,
	createOutcomeEntry,
	createRowLocation,
	createSpeedEntries,
	createUnmatchedEntries,
	createUnmatchedEntry,
	createUnmeasuredEntry,
	isSameSize,
	matchByKey,
} from '../shared/comparison/entries.ts';
import {createTailEntries} from '../shared/comparison/tail-latency.ts';
import type {ComparisonEntry, RowLocation} from '../shared/comparison/types.ts';
import type {Needle, NeedleResult} from './schema.ts';

const filterByStatus = (needles: Needle[], ...statuses: Needle['status'][]) =>
	needles.filter(needle => statuses.includes(needle.status));

const computeFieldMedian = (needles: Needle[], field: 'ttft_s' | 'prompt_tokens') =>
	computeMedian(filterByStatus(needles, 'PASS', 'FAIL').map(needle => needle[field]));

function getIncomparableReason(before: Needle[], after: Needle[]): string | null {
	const depthsBefore = before[0]?.depths.join();
	const depthsAfter = after[0]?.depths.join();
	if (depthsBefore && depthsAfter && depthsBefore !== depthsAfter)
		return `the depths differ: ${depthsBefore} → ${depthsAfter}`;
	const baseline = computeFieldMedian(before, 'prompt_tokens');
	const candidate = computeFieldMedian(after, 'prompt_tokens');
	return isSameSize(baseline, candidate) ? null : `the prompts differ in size: ${baseline} → ${candidate} tokens`;
}

function compareContext(location: RowLocation, before: Needle[], after: Needle[]): ComparisonEntry {
	if ([...before, ...after].every(needle => needle.status === 'SKIPPED'))
		return createUnmeasuredEntry(location, 'skipped in both runs');
	const incomparableReason = getIncomparableReason(before, after);
	if (incomparableReason) return createUnmatchedEntry(location, incomparableReason);
	const countOutcomes = (needles: Needle[]) => ({
		failed: filterByStatus(needles, 'FAIL', 'ERROR', 'SKIPPED').length,
		total: filterByStatus(needles, 'PASS', 'FAIL', 'ERROR', 'SKIPPED').length,
	});
	const baseline = countOutcomes(before);
	const candidate = countOutcomes(after);
	const firstNonPassing = [...after, ...before].find(needle => needle.status !== 'PASS');
	return createOutcomeEntry({
		...location,
		metric: 'passed',
		unit: 'count',
		before: baseline.total ? baseline.total - baseline.failed : null,
		after: candidate.total ? candidate.total - candidate.failed : null,
		verdict: baseline.total && candidate.total ? classifyFailureChange(baseline, candidate) : 'inconclusive',
		note: firstNonPassing?.reason ?? null,
	});
}

const getTimings = (needles: Needle[]): ComparedRequestTiming[] =>
	filterByStatus(needles, 'PASS', 'FAIL').map(({ttft_s, elapsed_s, stall_s, completion_tokens}) => ({
		ttft_s,
		e2e_s: elapsed_s,
		stall_s,
		output_tokens: completion_tokens,
	}));

export function compareNeedles(before: NeedleResult, after: NeedleResult): ComparisonEntry[] {
	const groupByContext = (result: NeedleResult) => [
		...Map.groupBy(result.long_context, needle => needle.target_context),
	];
	const getContextLocation = ([context]: [number, Needle[]]) => createRowLocation(`needle ${formatTokens(context)}`);
	const contexts = matchByKey(groupByContext(before), groupByContext(after), ([context]) => context);
	const comparableContexts = contexts.matched.filter(
		([[, baseline], [, candidate]]) => !getIncomparableReason(baseline, candidate),
	);
	const samples = comparableContexts.map(([[contextTokens, baseline], [, candidate]]) => ({
		at: contextTokens,
		before: computeFieldMedian(baseline, 'ttft_s'),
		after: computeFieldMedian(candidate, 'ttft_s'),
	}));
	const batches = comparableContexts.flatMap(([[context, baseline], [, candidate]]) =>
		splitIntoBatches(formatTokens(context), getTimings(baseline), getTimings(candidate), 1),
	);
	const pooledLocation = {...createRowLocation('needle'), pooled: true};
	return [
		...contexts.matched.map(([baseline, candidate]) =>
			compareContext(getContextLocation(baseline), baseline[1], candidate[1]),
		),
		...createSpeedEntries({...pooledLocation, metric: 'TTFT', unit: 's', axis: 'context'}, samples),
		...compareEndToEndLatency({...pooledLocation, metric: 'whole request'}, batches),
		...createTailEntries(pooledLocation, batches),
		...createUnmatchedEntries(contexts, getContextLocation),
	];
}

import {diffSettings} from '../../shared/comparison/configuration-diff.ts';
import {
	createOutcomeEntry,
	createRowLocation,
	createSpeedEntries,
	createUnmatchedEntry,
	isSameSize,
} from '../../shared/comparison/entries.ts';
import type {ComparisonEntry, ComparisonVerdict} from '../../shared/comparison/types.ts';
import {describeWorkloadChanges} from '../../shared/comparison/workload-labels.ts';
import type {Capacity, LoopResult} from '../schema.ts';
import {compareCapacityProbes} from './compare-probes.ts';

const location = createRowLocation('capacity');

const wasSearched = (capacity: Capacity) => capacity.cached_agents !== null || capacity.measured_agents !== null;

const usesTimingEstimate = (capacity: Capacity) => capacity.probes.some(probe => probe.hit_source === 'timing');

function compareAgentCount(
	key: 'cached_agents' | 'measured_agents',
	baseline: Capacity,
	candidate: Capacity,
	threshold: number,
): ComparisonEntry {
	const before = baseline[key];
	const after = candidate[key];
	const metric = key === 'cached_agents' ? 'agents cached' : 'agents at once';
	const createEntry = (verdict: ComparisonVerdict, note: string | null = null) =>
		createOutcomeEntry({...location, metric, unit: 'count', before, after, verdict, note});
	if (before === null || after === null)
		return createEntry('inconclusive', `not measured ${before === null ? 'before' : 'after'}`);
	if (before === after || Math.abs(after - before) < threshold * before) {
		const isEstimate = key === 'cached_agents' && [baseline, candidate].some(usesTimingEstimate);
		return isEstimate
			? createEntry('inconclusive', 'the cache hits are only estimated from timing')
			: createEntry('same');
	}
	const {limit} = after < before ? candidate : baseline;
	if (limit === 'max_agents') return createEntry('inconclusive', 'the lower count stopped at max_agents');
	if (limit === 'slo' && key === 'measured_agents' && Math.abs(after - before) === 1)
		return createEntry('inconclusive', 'noise can move one agent across an SLO limit');
	return createEntry(after < before ? 'worse' : 'better');
}

export function compareCapacity(before: LoopResult, after: LoopResult, threshold: number): ComparisonEntry[] {
	const baseline = before.capacity;
	const candidate = after.capacity;
	if (!wasSearched(baseline) && !wasSearched(candidate)) return [];
	if (!wasSearched(baseline) || !wasSearched(candidate))
		return [createUnmatchedEntry(location, `ran only ${wasSearched(baseline) ? 'before' : 'after'}`)];
	if (baseline.as !== candidate.as)
		return [
			createUnmatchedEntry(location, `the agents differ: ${baseline.as ?? 'no agent'} → ${candidate.as ?? 'no agent'}`),
		];
	if (!isSameSize(baseline.context_tokens, candidate.context_tokens))
		return [
			createUnmatchedEntry(
				location,
				`the contexts differ: ${baseline.context_tokens} → ${candidate.context_tokens} tokens`,
			),
		];

	const sloChanges = diffSettings(baseline.slo ?? {}, candidate.slo ?? {});
	// TTFT is comparable only at equal agent counts, because it grows with the number of agents on the same server.
	const ttftPairs =
		baseline.measured_agents === candidate.measured_agents
			? [{at: 1, before: baseline.ttft_s, after: candidate.ttft_s}]
			: [];
	return [
		compareAgentCount('cached_agents', baseline, candidate, threshold),
		sloChanges.length === 0
			? compareAgentCount('measured_agents', baseline, candidate, threshold)
			: createUnmatchedEntry(
					createRowLocation('agents at once'),
					`the SLO differs: ${describeWorkloadChanges(sloChanges)}`,
				),
		...createSpeedEntries({...location, metric: 'TTFT (p95)', unit: 's'}, ttftPairs),
		...compareCapacityProbes(location, before, after),
	];
}

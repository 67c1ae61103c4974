import {formatCount, formatPlural} from '../../base/format.ts';
import {computeMedian} from '../../base/statistics.ts';
import {diffSettings} from '../shared/comparison/configuration-diff.ts';
import {
	createOutcomeEntry,
	createRowLocation,
	createSpeedEntries,
	createUnmatchedEntries,
	createUnmatchedEntry,
	getConfigurationName,
	isSameSize,
	matchByKey,
	matchSections,
} from '../shared/comparison/entries.ts';
import type {ComparisonEntry, ComparisonVerdict, RowLocation} from '../shared/comparison/types.ts';
import {describeWorkloadChanges} from '../shared/comparison/workload-labels.ts';
import {getCountedRequests} from './counted-requests.ts';
import {isBracketed} from './outcome.ts';
import type {Team, TeamLevel, TeamResult} from './schema.ts';

/** Overlapping requests are not independent, so a level's requests are compared as this many time buckets. */
const timeBucketCount = 6;

/**
 * Returns the parameters that must be equal for two team runs to be comparable. Sizes derived from the context length
 * are compared separately.
 */
export function getTeamWorkload({workload, slo}: Team): Record<string, unknown> {
	const {as, output_tokens, tool_s, think_s, calls_per_message, from, growth_tokens} = workload ?? {};
	// With a recording, `growth_tokens` is omitted because it scales with the context sizes.
	return {as: as?.join(', '), ...(!from && {growth_tokens}), output_tokens, tool_s, think_s, calls_per_message, ...slo};
}

function getIncomparableReason(baseline: Team, candidate: Team): string | null {
	const changes = diffSettings(getTeamWorkload(baseline), getTeamWorkload(candidate));
	if (changes.length > 0) return `the work or the SLO differs: ${describeWorkloadChanges(changes)}`;
	const [before, after] = [baseline, candidate].map(team => team.workload?.context_tokens[1]);
	return isSameSize(before, after)
		? null
		: `the longest contexts differ: ${formatCount(before)} → ${formatCount(after)} tokens`;
}

function compareDeveloperCounts(location: RowLocation, baseline: Team, candidate: Team): ComparisonEntry {
	const before = baseline.developers;
	const after = candidate.developers;
	const createEntry = (verdict: ComparisonVerdict, note: string | null = null) =>
		createOutcomeEntry({...location, metric: 'developers', unit: 'count', before, after, verdict, note});
	const isAbove = (team: Team, otherTeam: Team) =>
		(team.developers_range?.[0] ?? 0) > (otherTeam.developers_range?.[1] ?? Number.POSITIVE_INFINITY);
	if (isAbove(candidate, baseline)) return createEntry('better');
	if (isAbove(baseline, candidate)) return createEntry('worse');
	if (before === null || after === null)
		return createEntry('inconclusive', `not measured ${before === null ? 'before' : 'after'}`);
	if (before === after)
		return createEntry('same', isBracketed(baseline) && isBracketed(candidate) ? null : 'the server may support more');
	const smallerTeam = before < after ? baseline : candidate;
	if (smallerTeam.developers_range?.[1] === null)
		return createEntry('inconclusive', 'the smaller count found no limit');
	return createEntry('inconclusive', 'noise leaves both counts open; a longer --set duration_s would settle it');
}

function computeBucketMedians({requests}: TeamResult, team: Team, level: TeamLevel, key: 'ttft_s' | 'decode_tok_s') {
	const levelRequests = requests.filter(request => request.step === team.step && request.level_index === level.index);
	const countedRequests = getCountedRequests(levelRequests, level.settled_s);
	const getBucketStart = (bucketIndex: number) => Math.round((countedRequests.length * bucketIndex) / timeBucketCount);
	return Array.from({length: timeBucketCount}, (_, bucketIndex) =>
		computeMedian(
			countedRequests.slice(getBucketStart(bucketIndex), getBucketStart(bucketIndex + 1)).map(request => request[key]),
		),
	);
}

export function compareTeams(before: TeamResult, after: TeamResult): ComparisonEntry[] {
	const matches = matchSections(before.teams, after.teams, getTeamWorkload);
	const getTeamLocation = (team: Team, level = 'team') =>
		createRowLocation(level, getConfigurationName(team, before.teams, after.teams));
	function compareTeamPair([baseline, candidate]: [Team, Team]): ComparisonEntry[] {
		const reason = getIncomparableReason(baseline, candidate);
		if (reason) return [createUnmatchedEntry(getTeamLocation(baseline), reason)];
		const getEvaluatedLevels = (team: Team) => team.levels.filter(level => level.meets_slo !== null);
		const speeds = matchByKey(
			getEvaluatedLevels(baseline),
			getEvaluatedLevels(candidate),
			level => level.developers,
		).matched.flatMap(([beforeLevel, afterLevel]) => {
			const location = getTeamLocation(baseline, formatPlural(beforeLevel.developers, 'developer'));
			const buildSamples = (key: 'ttft_s' | 'decode_tok_s') => {
				const afterMedians = computeBucketMedians(after, candidate, afterLevel, key);
				return computeBucketMedians(before, baseline, beforeLevel, key).map((value, bucketIndex) => ({
					at: bucketIndex,
					before: value,
					after: afterMedians[bucketIndex],
				}));
			};
			return [
				...createSpeedEntries({...location, metric: 'TTFT', unit: 's'}, buildSamples('ttft_s')),
				...createSpeedEntries({...location, metric: 'decode', unit: 'tok/s'}, buildSamples('decode_tok_s')),
			];
		});
		return [compareDeveloperCounts(getTeamLocation(baseline), baseline, candidate), ...speeds];
	}
	return [...matches.matched.flatMap(compareTeamPair), ...createUnmatchedEntries(matches, getTeamLocation)];
}

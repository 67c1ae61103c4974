import {
	classifyFailureChange,
	createOutcomeEntry,
	createRowLocation,
	createUnmatchedEntries,
	getConfigurationName,
	matchByKey,
	matchSections,
} from '../shared/comparison/entries.ts';
import type {ComparisonEntry, ComparisonVerdict, RowLocation} from '../shared/comparison/types.ts';
import {compareParserProbes} from './compare-probes.ts';
import {compareToolTimes} from './compare-times.ts';
import type {ToolCheck, Toolcalls, ToolcallsResult} from './schema.ts';

const countPassed = (checks: ToolCheck[]) => checks.filter(check => check.pass).length;

function classifyCheckChange(before: ToolCheck[], after: ToolCheck[]): ComparisonVerdict {
	const countOutcomes = (checks: ToolCheck[]) => ({failed: checks.length - countPassed(checks), total: checks.length});
	const verdict = classifyFailureChange(countOutcomes(before), countOutcomes(after));
	// A model that ran out of tokens while reasoning has not answered incorrectly.
	const isOnlyOutOfTokens = [...before, ...after].every(check => check.pass || check.cause === 'out_of_tokens');
	return verdict !== 'same' && isOnlyOutOfTokens ? 'inconclusive' : verdict;
}

const verdictLabels = {worse: 'lost', better: 'gained', inconclusive: 'unsure of'} as const;

function compareChecks(
	location: RowLocation,
	metric: string,
	before: ToolCheck[],
	after: ToolCheck[],
): ComparisonEntry[] {
	const groupByName = (checks: ToolCheck[]) => [...Map.groupBy(checks, check => check.name)];
	const checks = matchByKey(groupByName(before), groupByName(after), ([name]) => name);
	const unmatchedEntries = createUnmatchedEntries(checks, ([name]) =>
		createRowLocation(`${location.level} ${name}`, location.configuration),
	);
	if (checks.matched.length === 0) return unmatchedEntries;
	const checksByVerdict = Map.groupBy(checks.matched, ([[, baseline], [, candidate]]) =>
		classifyCheckChange(baseline, candidate),
	);
	const changedVerdicts = (['worse', 'better', 'inconclusive'] as const).filter(verdict =>
		checksByVerdict.has(verdict),
	);
	const notes = changedVerdicts.map(
		verdict =>
			`${verdictLabels[verdict]} ${checksByVerdict
				.get(verdict)
				?.map(([[name]]) => name)
				.join(', ')}`,
	);
	const entry = createOutcomeEntry({
		...location,
		metric,
		unit: 'count',
		before: countPassed(checks.matched.flatMap(([[, baseline]]) => baseline)),
		after: countPassed(checks.matched.flatMap(([, [, candidate]]) => candidate)),
		verdict: changedVerdicts[0] ?? 'same',
		note: notes.join('; ') || null,
	});
	return [entry, ...unmatchedEntries];
}

const getPlainReplyChecks = ({plain_reply}: Toolcalls) => (plain_reply ? [plain_reply] : []);

export function compareToolChecks(
	before: ToolcallsResult,
	after: ToolcallsResult,
	threshold: number,
): ComparisonEntry[] {
	const getStepLocation = (step: Toolcalls) =>
		createRowLocation('tools', getConfigurationName(step, before.toolcalls, after.toolcalls));
	const steps = matchSections(before.toolcalls, after.toolcalls);
	const entries = steps.matched.flatMap(([baseline, candidate]) => [
		...compareChecks(getStepLocation(baseline), 'checks passed', baseline.checks, candidate.checks),
		...compareChecks(
			getStepLocation(baseline),
			'plain reply',
			getPlainReplyChecks(baseline),
			getPlainReplyChecks(candidate),
		),
		...compareParserProbes(getStepLocation(baseline), baseline.parser_probes, candidate.parser_probes),
		...compareToolTimes(
			getStepLocation(baseline),
			[...baseline.checks, ...getPlainReplyChecks(baseline)],
			[...candidate.checks, ...getPlainReplyChecks(candidate)],
			threshold,
		),
	]);
	return [...entries, ...createUnmatchedEntries(steps, getStepLocation)];
}

import {getRunOrigin} from '../../render/origin.ts';
import {buildCsvRows, type SavedKind} from '../saved.ts';
import {
	createOutcomeEntry,
	createRowLocation,
	createUnmatchedEntries,
	createUnmeasuredEntry,
	joinNotes,
	matchByKey,
} from '../shared/comparison/entries.ts';
import {createLevelScores} from '../shared/comparison/scores.ts';
import type {ComparisonEntry, ComparisonVerdict} from '../shared/comparison/types.ts';
import {getAgentDisplayName} from './messages.ts';
import type {AgentCompatibility, CompatibilityResult} from './schema.ts';

const statusesWorstFirst = ['fails', 'degraded', 'works'];

const listCheckNames = ({checks}: AgentCompatibility, pass: boolean) =>
	checks.filter(check => check.pass === pass).map(check => check.name);

/** Returns the checks that passed in `passing` and failed in `failing`. */
const listFlippedChecks = (passing: AgentCompatibility, failing: AgentCompatibility) =>
	listCheckNames(passing, true).filter(name => listCheckNames(failing, false).includes(name));

function classifyChange(before: AgentCompatibility, after: AgentCompatibility): ComparisonVerdict {
	const statuses = [before.status, after.status];
	if (before.status !== after.status && !statuses.includes('unknown'))
		return statusesWorstFirst.indexOf(after.status) < statusesWorstFirst.indexOf(before.status) ? 'worse' : 'better';
	if (listFlippedChecks(before, after).length > 0) return 'worse';
	if (listFlippedChecks(after, before).length > 0) return 'better';
	return before.status === after.status ? 'same' : 'inconclusive';
}

function compareAgent(before: AgentCompatibility, after: AgentCompatibility): ComparisonEntry {
	const regressedChecks = listFlippedChecks(before, after);
	const fixedChecks = listFlippedChecks(after, before);
	const notes = [
		before.status !== after.status && `${before.status} → ${after.status}`,
		regressedChecks.length > 0 && `lost ${regressedChecks.join(', ')}`,
		fixedChecks.length > 0 && `gained ${fixedChecks.join(', ')}`,
	];
	return createOutcomeEntry({
		...createRowLocation(getAgentDisplayName(before)),
		metric: 'checks passed',
		unit: 'count',
		before: listCheckNames(before, true).length,
		after: listCheckNames(after, true).length,
		verdict: classifyChange(before, after),
		note: joinNotes(...notes),
	});
}

function compareAgents({compatibility: before}: CompatibilityResult, {compatibility: after}: CompatibilityResult) {
	// If the baseline has no agents, no regression can be shown, so their absence is not a gap in the comparison.
	if (before.length === 0)
		return after.length > 0 ? [createUnmeasuredEntry(createRowLocation('agents'), 'ran only after')] : [];
	const agents = matchByKey(before, after, ({agent}) => agent);
	return [
		...agents.matched.map(([beforeAgent, afterAgent]) => compareAgent(beforeAgent, afterAgent)),
		...createUnmatchedEntries(agents, agent => createRowLocation(getAgentDisplayName(agent))),
	];
}

const computeScores = ({compatibility}: CompatibilityResult) =>
	compatibility.flatMap(agent => {
		const value = agent.status === 'unknown' ? null : listCheckNames(agent, true).length;
		return createLevelScores({level: getAgentDisplayName(agent), workloadKey: agent.named}, [
			{name: 'checks', title: 'checks passed', metric: 'checks passed', unit: 'count', value},
		]);
	});

export const compatibilitySaved: SavedKind<CompatibilityResult> = {
	name: 'compatibility',
	purpose: 'A short session as each coding agent, to see whether the server works with it.',
	compare: compareAgents,
	computeScores,
	getCsvRows: result =>
		buildCsvRows(
			'compatibility',
			getRunOrigin(result),
			result.compatibility.flatMap(({checks, ...agent}) => checks.map(check => ({...agent, ...check}))),
		),
	hasOutcomeInRows: true,
	vllmExport: {mixesRequests: true},
};

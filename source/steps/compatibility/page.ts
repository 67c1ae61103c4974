import {createSectionHeader, getRunOrigin} from '../../render/origin.ts';
import {getPassSymbol} from '../../render/symbols.ts';
import {buildTable, type Section, type StatusColor, type Table} from '../../render/view-model.ts';
import {buildSectionSummary} from '../page-helpers.ts';
import {
	formatAgentNames,
	formatAgentsVerdict,
	formatPromptDivergence,
	getAgentDisplayName,
	getBlockingUndecidedChecks,
	getDecisiveFailures,
} from './messages.ts';
import {type AgentCheckName, agentCheckNames} from './outcome.ts';
import type {AgentCompatibility, CompatibilityResult} from './schema.ts';

/** Labels are at most 31 characters, the width left beside five agent columns in an 80-column panel. */
const checkLabels: Record<AgentCheckName, string> = {
	accepted: 'Its requests are accepted',
	nothing_dropped: 'Nothing in them is dropped',
	tool_call: 'A tool call works',
	cache_tool_turn: 'Cache hits after a tool result',
	cache_user_turn: 'Cache hits after a user message',
	cache_new_session: 'Cache hits in a new session',
	usage: 'Token counts follow the prompt',
	window: 'Its prompts fit the context',
};

const statusSymbols: Record<AgentCompatibility['status'], string> = {
	works: '✔',
	degraded: '⚠',
	fails: '✘',
	unknown: '?',
};

const legend = 'Overall, a client works (✔), is degraded (⚠) or fails (✘). ? is undecided.';

/** Builds rows for each distinct cause: the affected agents, the prompt divergence point, and the fixes. */
function buildCauseRows(agents: AgentCompatibility[]): {mark: string; text: string}[] {
	const causes = agents.flatMap(agent =>
		[...getDecisiveFailures(agent), ...getBlockingUndecidedChecks(agent), ...agent.checks.filter(({tip}) => tip)].map(
			check => ({agent, ...check}),
		),
	);
	return [...Map.groupBy(causes, cause => cause.detail)].flatMap(([detail, matchingCauses]) => {
		const divergence = matchingCauses.find(cause => cause.parting)?.parting;
		const prefix = matchingCauses.some(({agent}) => agent !== matchingCauses[0]?.agent) ? 'For each of ' : '';
		return [
			{
				mark: getPassSymbol(matchingCauses[0]?.pass ?? null),
				text: `${prefix}${formatAgentNames(matchingCauses.map(cause => cause.agent))}: ${detail}.`,
			},
			...(divergence ? [{mark: '', text: formatPromptDivergence(divergence)}] : []),
			...[...new Set(matchingCauses.flatMap(cause => cause.cure ?? []))].map(text => ({mark: '→', text})),
		];
	});
}

function getStatusColor(agents: AgentCompatibility[]): StatusColor {
	if (agents.every(agent => agent.status === 'works')) return 'good';
	const isFailing = (agent: AgentCompatibility) => agent.status === 'fails';
	return agents.every(isFailing) || agents.some(agent => agent.named && isFailing(agent)) ? 'bad' : 'warning';
}

type CheckTableRow = {label: string; getSymbol(agent: AgentCompatibility): string};

const listCheckTableRows = (agents: AgentCompatibility[]): CheckTableRow[] => [
	{label: 'Overall', getSymbol: agent => statusSymbols[agent.status]},
	...agentCheckNames
		.filter(name => agents.some(({checks}) => checks.some(check => check.name === name)))
		.map(
			(name): CheckTableRow => ({
				label: checkLabels[name],
				getSymbol: agent => getPassSymbol(agent.checks.find(check => check.name === name)?.pass ?? null),
			}),
		),
];

/** Checks are rows, because as columns they would leave too little width for descriptive headings. */
function buildCheckTable(agents: AgentCompatibility[]): Table {
	const columns = agents.map((agent): [string, (row: CheckTableRow) => string] => [
		getAgentDisplayName(agent),
		row => row.getSymbol(agent),
	]);
	// A run fills in columns rather than rows, so a panel that is too short stays scrolled to the first row.
	return {
		...buildTable('Clients', listCheckTableRows(agents), [['', row => row.label], ...columns], [legend]),
		currentRow: 0,
	};
}

function buildTables(agents: AgentCompatibility[]) {
	const causeTable = buildTable('Causes and fixes', buildCauseRows(agents), [
		['', row => row.mark],
		['what was seen, and what to try', row => row.text, 0, 'left'],
	]);
	const workingCount = agents.filter(agent => agent.status === 'works').length;
	const headline = `${workingCount} of ${agents.length} ${workingCount === 1 ? 'works' : 'work'} in full`;
	return [{...buildCheckTable(agents), headline}, ...(causeTable.rows.length > 0 ? [causeTable] : [])];
}

export const buildCompatibilitySections = (result: CompatibilityResult): Section[] =>
	[...Map.groupBy(result.compatibility, agent => agent.step)].map(([step, agents]) => ({
		...createSectionHeader('compatibility', getRunOrigin(result, step)),
		summary: buildSectionSummary(getStatusColor(agents), [formatAgentsVerdict({...result, compatibility: agents})]),
		isCollapsible: agents.every(({status}) => status === 'works'),
		tables: buildTables(agents),
		charts: [],
	}));

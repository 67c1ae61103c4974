import {allAgents} from '../agents/all-agents.ts';
import {getShellName} from '../base/platform.ts';
import {sanitizeTerminalText} from '../base/text.ts';
import {wrapText} from '../render/terminal/lines.ts';
import {style} from '../render/terminal/style.ts';
import type {Result} from '../results/schema.ts';
import type {Finding} from '../schema/finding.ts';
import {
	formatPromptDivergence,
	getAgentDisplayName,
	getDecisiveFailures,
	listAgentFixes,
} from '../steps/compatibility/messages.ts';
import type {AgentCheckName} from '../steps/compatibility/outcome.ts';
import type {AgentCompatibility} from '../steps/compatibility/schema.ts';

export const formatAdviceLines = (advice: string, columns: number): string[] =>
	wrapText(sanitizeTerminalText(advice), columns - 2).map(
		(line, index) => `${index === 0 ? style.blue('→') : ' '} ${line}`,
	);

/** Formats the suggested fix for each failing or degraded agent, except those in `excludedAdvice`. */
export function formatAgentFixLines(result: Result, columns: number, excludedAdvice: string[]): string[] {
	const isDetailed = result.compatibility.some(agent => agent.named);
	const fixes = listAgentFixes(result).filter(({cure}) => !excludedAdvice.includes(cure));
	return fixes.flatMap(({text, parting}) => [
		...formatAdviceLines(text, columns),
		...(parting && isDetailed
			? wrapText(sanitizeTerminalText(formatPromptDivergence(parting)), columns - 2).map(line =>
					style.gray(`  ${line}`),
				)
			: []),
	]);
}

/** The settings lines are never wrapped, so that they can be copied and pasted. */
function formatAgentSettingsLines({server}: Result, agentResult: AgentCompatibility, columns: number): string[] {
	const agent = allAgents.find(({id}) => id === agentResult.agent);
	if (!agent || !agentResult.named || agentResult.status === 'fails') return [];
	const {file, text} = agent.buildSettings({url: server.url, model: server.model, window: server.window});
	const note = server.model_hides_home ? " (write out the ~ in the model's name as the server lists it)" : '';
	const heading = `Settings for ${getAgentDisplayName(agentResult)}, ${file ? `in ${file}` : `in ${getShellName()}`}${note}:`;
	return [...wrapText(heading, columns).map(style.bold), ...text.split('\n').map(sanitizeTerminalText)];
}

export function formatAgentHintLines({compatibility}: Result, columns: number): string[] {
	const exampleAgent = compatibility.find(agent => !agent.named && agent.status !== 'fails');
	if (!exampleAgent) return [];
	return wrapText(
		sanitizeTerminalText(`For a client's settings and a test at full size, add --as ${exampleAgent.agent}.`),
		columns,
	).map(style.gray);
}

/** Formats the settings of each agent that was selected with --as and did not fail. */
export const formatAgentSettingsBlocks = (result: Result, columns: number): string[][] =>
	result.compatibility.map(agent => formatAgentSettingsLines(result, agent, columns));

/** Whether `formatAgentFixLines` prints a fix for the given `check` of `agent`. */
const hasFix = (agent: AgentCompatibility, check: AgentCheckName) =>
	getDecisiveFailures(agent).some(({name, cure}) => name === check && cure !== null);

export const isAgentFix = (result: Result, advice: string): boolean =>
	listAgentFixes(result).some(({cure}) => cure === advice);

/**
 * Whether a finding concerns rejected requests that the per-agent fixes already cover. The loop step gets the same
 * rejections as the compatibility checks, which diagnose the cause more precisely.
 */
export function isRejectionCoveredByAgentFix({loops, compatibility}: Result, {code}: Finding): boolean {
	const emulations = loops.flatMap(loop => loop.imitations ?? []);
	const affectedEmulations = emulations.filter(
		({refusal, worked_round}) =>
			(code === 'agent_refused' && refusal) || (code === 'agent_worked_round' && worked_round !== null),
	);
	return (
		affectedEmulations.length > 0 &&
		affectedEmulations.every(({agent}) =>
			compatibility.some(agentResult => agentResult.agent === agent && hasFix(agentResult, 'accepted')),
		)
	);
}

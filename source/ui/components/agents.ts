import {formatCount, formatDuration} from '../../base/format.ts';
import {splitIntoChunks} from '../../render/lists.ts';
import {roundUp} from '../../render/terminal/axis.ts';
import {findFirstFitting, padEnd} from '../../render/terminal/lines.ts';
import {style} from '../../render/terminal/style.ts';
import type {AgentState, Snapshot} from '../../results/snapshot.ts';
import type {Level} from '../../schema/level.ts';
import type {RequestRecord} from '../../schema/request.ts';

const stateSymbols = {
	wait: {glyph: '○', applyStyle: style.amber},
	prefill: {glyph: '◐', applyStyle: style.orange},
	decode: {glyph: '●', applyStyle: style.green},
	idle: {glyph: '·', applyStyle: style.gray},
};

const states = Object.keys(stateSymbols) as AgentState['state'][];

const laneStyles = {'█': style.orange, '▒': style.green, '·': style.gray, '✘': style.red};

/** Lanes show this many recent requests per agent, so that a turn stays wider than one cell. */
const requestsInLane = 20;

function formatElapsed(elapsed_s: number | null): string {
	if (elapsed_s === null) return '';
	return elapsed_s < 999.5 ? `${elapsed_s.toFixed(elapsed_s < 9.95 ? 1 : 0)} s` : `${Math.round(elapsed_s / 60)}min`;
}

const formatAgentState = ({state, elapsed_s}: AgentState) =>
	`${stateSymbols[state].applyStyle(`${stateSymbols[state].glyph} ${state.padEnd(7)}`)} ${formatElapsed(elapsed_s).padStart(5)}`;

const stateWidth = 15;

function getRecentRequests(requests: RequestRecord[], level: Level): RequestRecord[] {
	const isInLevel = (request: RequestRecord) => request.step === level.step && request.level_index === level.index;
	const lastIndex = requests.findLastIndex(isInLevel);
	return requests
		.slice(Math.max(0, lastIndex + 1 - requestsInLane * level.concurrency), lastIndex + 1)
		.filter(isInLevel);
}

/** Renders one timeline per agent, with time on the x axis, showing each request's TTFT and decode phases. */
export function renderAgentLanes({result, live}: Snapshot, level: Level, width: number): string[] {
	const requests = getRecentRequests(result.requests, level);
	const agents = live?.level ? live.agents : [];
	const end_s = live?.level ? live.elapsed_s : (level.started_s ?? 0) + (level.wall_s ?? 0);
	const start_s = requests.reduce(
		(minStart_s, request) => Math.min(minStart_s, request.sent_s),
		end_s - (agents[0]?.elapsed_s ?? 0),
	);
	const agentNumbers =
		agents.length > 0
			? agents.map(({agent}) => agent)
			: Array.from({length: level.concurrency}, (_, index) => index + 1);
	const nameWidth = String(agentNumbers.at(-1) ?? '').length;
	const cellCount = width - nameWidth - 1 - (agents.length > 0 ? stateWidth + 1 : 0);
	const cell_s = roundUp(Math.max(0.01, (end_s - start_s) / (cellCount - 1)), [1, 1.5, 2, 3, 4, 5, 7.5]);
	const getCellIndex = (at_s: number) => Math.max(0, Math.round(at_s / cell_s) - Math.floor(start_s / cell_s));

	const lanes = agentNumbers.map((agentNumber, index) => {
		const lane = Array<string>(cellCount).fill(' ');
		for (const {agent, outcome, sent_s, ttft_s, e2e_s} of requests) {
			if (agent !== agentNumber || outcome === 'aborted') continue;
			if (outcome !== 'ok') lane.fill('✘', getCellIndex(sent_s), getCellIndex(sent_s) + 1);
			const firstToken_s = sent_s + (ttft_s ?? 0);
			lane
				.fill('█', getCellIndex(sent_s), getCellIndex(firstToken_s))
				.fill('▒', getCellIndex(firstToken_s), getCellIndex(sent_s + (e2e_s ?? 0)));
		}
		const agent = agents[index];
		if (agent && agent.elapsed_s !== null) {
			lane.fill('·', getCellIndex(end_s - agent.elapsed_s), getCellIndex(end_s));
		}
		const styledLane = lane
			.join('')
			.trimEnd()
			.replace(/█+|▒+|·+|✘+/g, glyphRun => laneStyles[glyphRun[0] as keyof typeof laneStyles](glyphRun));
		return `${style.gray(String(agentNumber).padStart(nameWidth))} ${agent ? `${padEnd(formatAgentState(agent), stateWidth)} ` : ''}${styledLane}`;
	});
	const legend = `${style.orange('█')} ${style.gray('to first token')}  ${style.green('▒')} ${style.gray(agents.length > 0 ? 'decode  · in flight' : 'decode')}`;
	return [...lanes, findFirstFitting([`${legend}  ${style.gray(`${formatDuration(cell_s)} a cell`)}`, legend], width)];
}

function formatStateCounts(agents: AgentState[], width: number): string {
	const presentStates = states
		.map(state => ({state, ...stateSymbols[state], agentCount: agents.filter(agent => agent.state === state).length}))
		.filter(({agentCount}) => agentCount > 0);
	const formatCounts = (formatName: (state: string) => string, gap: string) =>
		presentStates
			.map(
				({state, glyph, applyStyle, agentCount}) =>
					`${applyStyle(glyph)} ${formatCount(agentCount)}${formatName(state)}`,
			)
			.join(gap);
	return findFirstFitting(
		[formatCounts(state => ` ${state}`, '  '), formatCounts(state => ` ${state}`, ' '), formatCounts(() => '', ' ')],
		width,
	);
}

/** Renders all agent states in at most `height` lines: as labels, as one glyph per agent, or as proportional glyphs. */
export function renderAgentStates(agents: AgentState[], width: number, height: number): string[] {
	const nameWidth = String(agents.at(-1)?.agent ?? '').length;
	const agentsPerRow = Math.floor((width + 2) / (nameWidth + stateWidth + 3));
	if (agents.length <= agentsPerRow * height) {
		const agentLabels = agents.map(
			agent => `${style.gray(String(agent.agent).padStart(nameWidth))} ${padEnd(formatAgentState(agent), stateWidth)}`,
		);
		return splitIntoChunks(agentLabels, agentsPerRow).map(row => row.join('  '));
	}
	const glyphCapacity = Math.max(0, width * (height - 1));
	const agentsByState = states.flatMap(state => agents.filter(agent => agent.state === state));
	const displayedAgents =
		agents.length <= glyphCapacity
			? agents
			: Array.from(
					{length: glyphCapacity},
					(_, index) => agentsByState[Math.floor((index * agentsByState.length) / glyphCapacity)],
				);
	const glyphs = displayedAgents.map(agent => stateSymbols[agent?.state ?? 'idle'].glyph);
	const applyRunStyle = (glyphRun: string) =>
		Object.values(stateSymbols)
			.find(({glyph}) => glyph === glyphRun[0])
			?.applyStyle(glyphRun) ?? glyphRun;
	return [
		formatStateCounts(agents, width),
		...splitIntoChunks(glyphs, width).map(row => row.join('').replace(/(.)\1*/g, applyRunStyle)),
	];
}

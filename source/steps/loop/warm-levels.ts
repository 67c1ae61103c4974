import {agentNames} from '../../agents/names.ts';
import {formatPlural} from '../../base/format.ts';
import type {Level} from '../../schema/level.ts';
import type {LoopLevel, LoopResult} from './schema.ts';

export type WarmLevel = {level: LoopLevel; summary: Level; singleAgentLevel: LoopLevel | undefined};

/** Such as "4 agents" or "4 Codex agents". */
export const formatAgentCount = ({agents, as}: Pick<LoopLevel, 'agents' | 'as'>): string =>
	formatPlural(agents, as ? `${agentNames[as]} agent` : 'agent');

/** Returns each warm loop level together with the single-agent level that is its baseline. */
export const getWarmLevels = ({loops, levels}: LoopResult): WarmLevel[] =>
	loops.flatMap(loop => {
		const warmLoopLevels = loop.levels.filter(level => level.mode === 'warm');
		return warmLoopLevels.flatMap(level => {
			const summary = levels.find(({step, index}) => step === loop.step && index === level.index);
			return summary
				? [{level, summary, singleAgentLevel: warmLoopLevels.find(({agents, as}) => agents === 1 && as === level.as)}]
				: [];
		});
	});

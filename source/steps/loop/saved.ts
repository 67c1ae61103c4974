import {buildCsvRows, type SavedKind} from '../saved.ts';
import {compareCapacity} from './capacity/compare.ts';
import {compareLoops} from './compare.ts';
import {describeLoop} from './describe.ts';
import {convertAgentsFile} from './reader.ts';
import type {LoopResult} from './schema.ts';
import {computeLoopScores} from './scores.ts';

export const loopSaved: SavedKind<LoopResult> = {
	name: 'loop',
	purpose: 'Agents whose conversations grow with each turn.',
	describeStep: describeLoop,
	compare: (before, after, threshold) => [
		...compareLoops(before, after, threshold),
		...compareCapacity(before, after, threshold),
	],
	computeScores: computeLoopScores,
	getCsvRows: ({loops}) =>
		loops.flatMap(loop => {
			const turns = loop.levels.flatMap(({name, agents, mode, per_turn}) =>
				per_turn.map(turn => ({level: name, agents, mode, ...turn})),
			);
			return buildCsvRows('loop', loop, turns);
		}),
	readDocument: file => (Array.isArray(file.loops) || Array.isArray(file.toolcalls) ? convertAgentsFile(file) : null),
};

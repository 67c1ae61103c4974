import {buildCsvRows, type SavedKind} from '../saved.ts';
import {createLevelScores} from '../shared/comparison/scores.ts';
import {compareToolChecks} from './compare.ts';
import type {ToolcallsResult} from './schema.ts';

const computeScores = ({toolcalls}: ToolcallsResult) =>
	toolcalls.flatMap(({passed, total}) =>
		createLevelScores({level: 'tools', workloadKey: total}, [
			{name: 'checks', title: 'checks passed', metric: 'checks passed', unit: 'count', value: passed},
		]),
	);

export const toolcallsSaved: SavedKind<ToolcallsResult> = {
	name: 'toolcalls',
	purpose: 'Fixed requests that check the model’s tool calls.',
	compare: compareToolChecks,
	computeScores,
	getCsvRows: ({toolcalls}) =>
		toolcalls.flatMap(step => [
			...buildCsvRows('toolcalls', step, step.checks),
			...buildCsvRows('parser_probes', step, step.parser_probes),
		]),
	vllmExport: {mixesRequests: true},
};

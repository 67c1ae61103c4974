import {buildCsvRows, type SavedKind} from '../saved.ts';
import {computeTypicalValue, createLevelScores, findLevelDefect} from '../shared/comparison/scores.ts';
import {getSweepCaseKey} from './cases.ts';
import {compareSweeps} from './compare.ts';
import {convertSweepLines} from './reader.ts';
import type {SweepResult} from './schema.ts';

const computeScores = ({sweeps, levels}: SweepResult) =>
	sweeps.flatMap(({step, cases, prompt_len, gen_max_tokens}) => {
		const workloadKey = [prompt_len, gen_max_tokens, cases.map(getSweepCaseKey)];
		const defect = findLevelDefect(levels.filter(level => level.step === step));
		const value = computeTypicalValue(cases.map(sweepCase => sweepCase.output_tok_s));
		return createLevelScores({level: 'sweep', workloadKey, defect}, [
			{name: 'throughput', title: 'output tok/s', metric: 'throughput', unit: 'tok/s', value},
		]);
	});

export const sweepSaved: SavedKind<SweepResult> = {
	name: 'sweep',
	purpose: 'Batches of sampling requests of several sizes.',
	compare: compareSweeps,
	computeScores,
	getCsvRows: ({sweeps}) =>
		sweeps.flatMap(sweep => {
			const requests = sweep.records.filter(row => row.kind === 'request');
			return buildCsvRows('sweep', sweep, requests);
		}),
	vllmExport: {usesCompletions: true},
	jsonLinesReader: {matchesFirstLine: firstLine => firstLine.kind === 'meta', read: convertSweepLines},
};

import {getRunOrigin} from '../../render/origin.ts';
import {buildCsvRows, type SavedKind} from '../saved.ts';
import {computeTypicalValue, createLevelScores} from '../shared/comparison/scores.ts';
import {compareNeedles} from './compare.ts';
import type {NeedleResult} from './schema.ts';

function computeScores({long_context: needles}: NeedleResult) {
	const sentNeedles = needles.filter(needle => needle.status !== 'SKIPPED');
	const defect = sentNeedles.some(({status}) => status === 'FAIL' || status === 'ERROR')
		? 'a needle test failed'
		: null;
	return createLevelScores({level: 'needle', workloadKey: sentNeedles.map(needle => needle.target_context), defect}, [
		{
			name: 'ttft',
			title: 'TTFT',
			metric: 'TTFT',
			unit: 's',
			value: computeTypicalValue(sentNeedles.map(needle => needle.ttft_s)),
		},
	]);
}

export const needleSaved: SavedKind<NeedleResult> = {
	name: 'needle',
	purpose: 'Long prompts, each with facts for the model to find.',
	compare: compareNeedles,
	computeScores,
	getCsvRows: result => buildCsvRows('needle', getRunOrigin(result), result.long_context),
	hasOutcomeInRows: true,
};

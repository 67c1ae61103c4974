import {buildCsvRows, type SavedKind} from '../saved.ts';
import {computeTypicalValue, createLevelScores} from '../shared/comparison/scores.ts';
import {compareTransfers} from './compare.ts';
import {convertKvTransferFile} from './reader.ts';
import type {KvTransferResult} from './schema.ts';

const computeScores = ({kv_transfers}: KvTransferResult) =>
	kv_transfers.flatMap(({summary}) => {
		const defect = summary.some(size => size.n_failed > 0) ? 'transfers failed' : null;
		const value = computeTypicalValue(summary.map(size => size.transfer_s_p50));
		return createLevelScores({level: 'KV transfer', workloadKey: summary.map(size => size.input_tokens), defect}, [
			{name: 'transfer', title: 'transfer time', metric: 'transfer time', unit: 's', value},
		]);
	});

export const kvTransferSaved: SavedKind<KvTransferResult> = {
	name: 'kv-transfer',
	purpose: 'Prompts whose KV cache is sent from one instance to another.',
	compare: compareTransfers,
	computeScores,
	getCsvRows: ({kv_transfers}) => kv_transfers.flatMap(step => buildCsvRows('kv-transfer', step, step.raw)),
	hasOutcomeInRows: true,
	vllmExport: {mixesRequests: true},
	readDocument: file => (Array.isArray(file.raw) && 'src_host' in file ? convertKvTransferFile(file) : null),
};

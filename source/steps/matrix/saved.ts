import {buildCsvRows, type SavedKind} from '../saved.ts';
import {compareMatrices} from './compare.ts';
import {convertMatrixFile} from './reader.ts';
import type {MatrixResult} from './schema.ts';
import {computeMatrixScores} from './scores.ts';

export const matrixSaved: SavedKind<MatrixResult> = {
	name: 'matrix',
	purpose: 'Cases of fixed prompt size, response size and load.',
	compare: compareMatrices,
	computeScores: computeMatrixScores,
	getCsvRows: ({matrices}) => matrices.flatMap(matrix => buildCsvRows('matrix', matrix, matrix.core_round_data)),
	vllmExport: {
		getLevelLoad({matrices}, level) {
			const matrix = matrices.find(({step}) => step === level.step);
			const round = matrix?.core_round_data.find(({level_index}) => level_index === level.index);
			const matrixCase = matrix?.core.find(candidate => candidate.case === round?.case);
			return (
				round &&
				matrixCase && {concurrency: matrixCase.concurrency, rate: matrixCase.rate, goodput: round.request_goodput}
			);
		},
		listRounds: ({matrices}) =>
			matrices.flatMap(({step, core, core_round_data}) =>
				core_round_data.map(round => ({
					step,
					name: round.case,
					load: core.find(matrixCase => matrixCase.case === round.case),
					roundTotals: round,
				})),
			),
	},
	readDocument: file => (Array.isArray(file.core) || Array.isArray(file.long_context) ? convertMatrixFile(file) : null),
};

import {computeRatio} from '../../base/statistics.ts';
import {computeTypicalValue, createLevelScores, findLevelDefect, type Score} from '../shared/comparison/scores.ts';
import {minCasesToPool} from './compare.ts';
import type {MatrixCase, MatrixResult} from './schema.ts';

function computeCaseScores(level: string, cases: MatrixCase[], defect: string | null): Score[] {
	const workloadKey = cases.map(matrixCase => [
		matrixCase.input_tokens,
		matrixCase.output_tokens,
		matrixCase.concurrency,
		matrixCase.rate,
	]);
	const throughput = computeTypicalValue(cases.map(matrixCase => matrixCase.output_throughput.median));
	const ttft_s = computeTypicalValue(cases.map(matrixCase => computeRatio(matrixCase.median_ttft_ms.median, 1000)));
	const decodeRate = computeTypicalValue(cases.map(matrixCase => computeRatio(1000, matrixCase.p95_tpot_ms.median)));
	return createLevelScores({level, workloadKey, defect}, [
		{name: 'throughput', title: 'output tok/s', metric: 'throughput', unit: 'tok/s', value: throughput},
		{name: 'ttft', title: 'TTFT', metric: 'TTFT', unit: 's', value: ttft_s},
		{name: 'decode', title: 'decode tok/s (p95)', metric: 'decode (p95)', unit: 'tok/s', value: decodeRate},
	]);
}

export const computeMatrixScores = ({matrices, levels}: MatrixResult): Score[] =>
	matrices.flatMap(({step, core}) => {
		const flaw = findLevelDefect(levels.filter(level => level.step === step));
		const cases = core.filter(matrixCase => !matrixCase.over_window);
		const isPooled =
			cases.length >= minCasesToPool || (cases.length > 1 && cases.every(matrixCase => matrixCase.rounds === 1));
		return [
			...(isPooled ? computeCaseScores('all cases', cases, flaw) : []),
			...cases.toReversed().flatMap(matrixCase => computeCaseScores(matrixCase.case, [matrixCase], flaw)),
		];
	});

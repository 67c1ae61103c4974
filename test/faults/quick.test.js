import {expect, test} from 'vitest';
import {formatCombination} from './combination.js';
import {combinationsByClaimId, healthyCombinations, sparseHarmCombinations} from './pinned.js';
import {formatErrorLines} from './report.js';
import {runCombination} from './run-combination.js';

for (const combination of [...healthyCombinations, ...sparseHarmCombinations])
	test(`the verdict is true: ${formatCombination(combination)}`, async () => {
		const {judgement} = await runCombination(combination);
		expect(formatErrorLines(judgement)).toEqual([]);
	});

for (const [id, combination] of Object.entries(combinationsByClaimId))
	test(`the verdict is true, and false without the ${id} claim: ${formatCombination(combination)}`, async () => {
		const {judgement} = await runCombination(combination);
		expect(formatErrorLines(judgement)).toEqual([]);
		expect(judgement.necessaryClaimIds).toContain(id);
	});

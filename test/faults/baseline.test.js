import {expect, test} from 'vitest';
import {createCombination} from './combination.js';
import {formatErrorLines} from './report.js';
import {runCombination} from './run-combination.js';

test.each([
	['file', 2],
	['remembered', 3],
])('only the baseline claim detects a uniformly slower server, with a %s baseline', async (_, seed) => {
	const {judgement} = await runCombination({
		...createCombination(seed),
		command: 'check',
		fault: 'slow_down',
		variant: 'factor_4',
		scope: 'all',
		time: 'always',
		hasRequirement: false,
		hasBaseline: true,
	});
	expect(formatErrorLines(judgement)).toEqual([]);
	expect(judgement.decisiveClaimIds).toEqual(['baseline']);
});

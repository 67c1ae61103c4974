import * as fc from 'fast-check';
import {expect, test} from 'vitest';
import {compareResults} from '../../source/compare/compare.ts';
import {formatComparisonReport} from '../../source/compare/report/text.ts';
import {wrapText} from '../../source/render/terminal/lines.ts';
import {formatSummaryReport} from '../../source/report/summary.ts';
import {computeResultVerdict} from '../../source/results/verdict.ts';
import {createLoopResult} from '../helpers/results.js';
import {runBuilders} from '../ui/runs.js';

test('wrapping keeps every character at any width', async () => {
	const text = fc.string({unit: fc.constantFrom('a', '7', ' ', '模', '😀', '\u0301'), maxLength: 40});
	await fc.assert(
		fc.property(text, fc.integer({min: -15, max: 6}), (input, width) => {
			const lines = wrapText(input, width);
			expect(lines.join('').replaceAll(' ', '')).toBe(input.replaceAll(' ', ''));
			expect(lines.every(line => line.isWellFormed())).toBe(true);
		}),
		{seed: 1, numRuns: 300},
	);
});

test('the summary and a comparison are written at any width', () => {
	const results = Object.values(runBuilders).map(createRun => createRun().result());
	const comparison = compareResults(['a', 'b'].map(name => ({name, result: createLoopResult()})));
	for (let columns = 0; columns <= 20; columns++) {
		const stripWhitespace = text => text.replace(/\s/g, '');
		for (const result of results) {
			const text = stripWhitespace(formatSummaryReport(result, {columns, color: false}));
			expect(text).toContain(stripWhitespace(result.server.model));
			const {headline, details} = computeResultVerdict(result);
			for (const sentence of [headline, ...details])
				expect(text).toContain(stripWhitespace(sentence).replace(/\.$/, ''));
		}
		expect(stripWhitespace(formatComparisonReport(comparison, {columns, color: false}))).toContain('bisthesameasa');
	}
});

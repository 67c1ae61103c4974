import * as fc from 'fast-check';
import {expect, test} from 'vitest';
import {LargeJsonParser, serializeJsonChunks} from '../../source/base/files/large-json.ts';
import {serializeResult} from '../../source/results/store/save.ts';
import {createLoopResult} from '../helpers/results.js';

function loadDocument(text) {
	const document = new LargeJsonParser();
	for (const line of text.split('\n')) document.addLine(line);
	return document;
}

const rowArbitrary = fc.dictionary(fc.string(), fc.jsonValue({maxDepth: 2}));
const documentArbitrary = fc.record({
	rows: fc.array(fc.oneof(rowArbitrary, fc.jsonValue({maxDepth: 2}))),
	other: fc.jsonValue(),
});

test('chunked output is valid JSON, and round-trips in any formatting', async () => {
	const property = fc.property(documentArbitrary, input => {
		const expectedJson = JSON.stringify(input);
		const serializedJson = [...serializeJsonChunks(input, ['rows'])].join('');
		expect(JSON.stringify(JSON.parse(serializedJson))).toBe(expectedJson);
		for (const text of [serializedJson, expectedJson, JSON.stringify(input, null, 2)])
			expect(JSON.stringify(loadDocument(text).parse())).toBe(expectedJson);
	});
	await fc.assert(property, {seed: 1, numRuns: 300});
});

test.each(['[\n{"a":1}\n{"a":2}\n]', '[\n{"a":1},\n]', '[\n{"a":1},\n{"a":\n]'])(
	'malformed array %# is rejected',
	text => {
		expect(() => loadDocument(text).parse()).toThrow(SyntaxError);
	},
);

test("string lengths stay bounded for a result's long arrays, in writing and in reading", () => {
	const result = createLoopResult();
	const rowCount = 5000;
	const repeatRow = element => Array.from({length: rowCount}, () => element);
	result.requests = repeatRow(result.requests[0]);
	result.loops[0].levels[0].per_turn = repeatRow(result.loops[0].levels[0].per_turn[0]);
	result.scenario.steps[0].trace = repeatRow({thread: 0, context_tokens: 1000, output_tokens: 10});
	const chunks = [...serializeResult(result)];
	const document = loadDocument(chunks.join(''));
	expect(chunks.filter(chunk => chunk.length > 2000)).toEqual([]);
	expect(document.getSkeleton().replaceAll('\n', '').length).toBeLessThan(20_000);
	expect(document.parse()).toEqual(result);
});

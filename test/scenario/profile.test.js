import * as fc from 'fast-check';
import {expect, test} from 'vitest';
import {builtInProfiles} from '../../source/scenario/built-in.ts';
import {parseProfile} from '../../source/scenario/profile.ts';

const header = 'context_tokens,output_tokens\n';
const parseTestProfile = text => parseProfile(text, 'p.csv');
const getThreadIds = rows => parseTestProfile(header + rows.join('\n')).map(({thread}) => thread);

test.each([
	['empty rows', 'context_tokens,output_tokens\n\n2.306E+03,10\n,\n3500,0\n'],
	['a title and semicolons', 'My "run", 2026\n\nContext Tokens;Output Tokens\n2,306;10\n3 500;0'],
	['tabs and other columns', 'note\tOUTPUT_TOKENS\tcontext_tokens\n\t10\t2306.0\nb\t0\t3500'],
	['quotes', '"context_tokens", "output_tokens"\n"2,306", "10"\n"3,500","0"'],
	['rows sorted another way', 'turn,context_tokens,output_tokens\n2,3500,0\n1,2306,10'],
])('reads a profile with %s', (_, text) => {
	expect(parseTestProfile(text)).toEqual([
		{thread: 0, turn: 1, context_tokens: 2306, output_tokens: 10},
		{thread: 0, turn: 2, context_tokens: 3500, output_tokens: 0},
	]);
});

test.each([
	[`${header}2,306,10`, 'p.csv:2: this row has more cells than the header'],
	[
		`title\n${header}1,1\n\n2.306,10`,
		'p.csv:5: context_tokens takes a whole number from 1 to 16,000,000, not "2.306".',
	],
	[`${header}50.000,10`, 'not "50.000". If the point separates thousands, write 50000.'],
	[`${header}100`, 'output_tokens takes a whole number from 0 to 1,000,000, not an empty cell'],
	[`turn,${header}1,5,5\n1,6,6`, 'turn 1 is there twice'],
	[`${header}#REF!,5`, 'not "#REF!"'],
	[header, 'no rows'],
	['a,b\n1,2', 'no header row'],
])('rejects %j', (text, message) => {
	expect(() => parseTestProfile(text)).toThrow(message);
});

test('a context that only grows is one thread, however fast', () => {
	expect(getThreadIds(['100,5', '9000,5', '90000,5'])).toEqual([0, 0, 0]);
});

test('a side call and a subagent get their own threads, and the main one resumes', () => {
	expect(getThreadIds(['50000,500', '900,10', '30000,200', '50503,100', '31000,50'])).toEqual([0, 1, 2, 0, 2]);
});

test('the built-in profiles keep their turn numbers, and resume threads that fit to a few tokens', () => {
	const [typical, heavy] = [...builtInProfiles.values()].map(parseTestProfile);
	const getTurnsInSameThread = (trace, turn) =>
		trace.filter(row => row.thread === trace[turn - 1].thread).map(row => row.turn);
	expect(getTurnsInSameThread(typical, 1)).toEqual([1, 2, 3, 4, 5, 6, 7, 8, 23, 24]);
	expect(getTurnsInSameThread(heavy, 35)).toEqual([35, 36, 37, 38, 83, 84]);
	expect([heavy.length, heavy.at(-1).turn]).toEqual([188, 199]);
});

test('every row keeps its sizes, waits for the row above, and never shrinks its thread', async () => {
	const rows = fc.array(fc.tuple(fc.integer({min: 1, max: 300_000}), fc.nat(5000)), {minLength: 1, maxLength: 60});
	const property = fc.property(rows, rows => {
		const trace = parseTestProfile(header + rows.join('\n'));
		expect(trace.map(row => [row.context_tokens, row.output_tokens])).toEqual(rows);
		for (const [index, {thread, after, context_tokens}] of trace.entries()) {
			const previous = trace.slice(0, index).findLastIndex(row => row.thread === thread);
			expect(after ?? previous + 1).toBe(index);
			expect(context_tokens).toBeGreaterThanOrEqual(trace[previous]?.context_tokens ?? 0);
		}
	});
	await fc.assert(property, {seed: 1});
});

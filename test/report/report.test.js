import {stripVTControlCharacters} from 'node:util';
import * as fc from 'fast-check';
import stringWidth from 'string-width';
import {describe, expect, test} from 'vitest';
import {renderTable} from '../../source/render/terminal/table-text.ts';
import {createProgressFormatter} from '../../source/report/progress.ts';
import {buildSections} from '../../source/report/sections.ts';
import {formatSummaryReport} from '../../source/report/summary.ts';
import {createEmptyResult} from '../../source/results/empty.ts';
import {createUnknownClaim} from '../../source/schema/claims.ts';
import {
	buildCapacityRun,
	buildLoopRun,
	buildSweepRun,
	createConnectingSnapshot,
	createFailure,
	createProbe,
	createRunningSnapshot,
	runBuilders,
	twoAgentCapacity,
} from '../ui/runs.js';

const renderSummary = (runResult, columns = 80) => formatSummaryReport(runResult, {columns, color: false});
const createSingleLevelResult = (getOverrides = () => ({})) => buildLoopRun([[{change: getOverrides}]]).result();
const renderWithRequestFields = fields =>
	renderSummary(
		createSingleLevelResult(() => fields),
		160,
	);

/**
 * Sets the level's fields directly: hit rate markers derive from server counters and timings, which the hit rate tests
 * cover.
 */
function renderWithLevelFields(fields) {
	const result = createSingleLevelResult();
	const [loop] = result.loops;
	return renderSummary({...result, loops: [{...loop, levels: [{...loop.levels[0], ...fields}]}]}, 160);
}

describe('the summary', () => {
	test('shows the verdict once, then the findings, the run header and the metrics', () => {
		const result = runBuilders.loop({simulated: true}).result();
		const text = renderSummary(result);
		expect(text).toMatch(
			/^⚠ 4 agents are too many for the cache[\s\S]*⚠ 4 agents [\s\S]*→ Run 2 agents[\s\S]*\nSIMULATED · made-up-27b · vLLM 0\.28[\s\S]*✔ 1 warm +16\/16 .*270 ms .*58\.0 tok\/s +88%/,
		);
		expect(text.match(/too many for the cache/g)).toHaveLength(1);
	});

	test('keeps failures beside the speed on the narrowest screen', () => {
		const result = createSingleLevelResult(turn => (turn > 13 ? createFailure('HTTP 500') : {}));
		expect(renderSummary(result, 36)).toMatch(/failed +time\/turn +hits\n⚠ 1 warm +✘ 3 +2\.46 s +86%/);
	});

	test.each([
		[{prefix_cache_hit_approximate: true}, renderWithLevelFields, /~88%[\s\S]*~ approximate/],
		[
			{prefix_cache_hit_rate: null, prefix_cache_hit_estimate: 0.8},
			renderWithLevelFields,
			/≈80%[\s\S]*≈ estimated from timing/,
		],
		[{estimated: true}, renderWithRequestFields, /58\.0 tok\/s\*[\s\S]*\* estimated/],
		[{truncated: true}, renderWithRequestFields, /† 1 warm[\s\S]*† truncated/],
	])('marks and explains %o', (fields, renderWithFields, pattern) => {
		expect(renderWithFields(fields)).toMatch(pattern);
		expect(renderWithFields({})).not.toMatch(/[~≈*†]/);
	});

	test.each([
		[32_768, '32.8K'],
		[131_072, '131K'],
		[393_216, '393K'],
		[393_000, '393K'],
		[128_000, '128K'],
		[256_000, '256K'],
	])('formats a context length of %i as %s', (contextLength, name) => {
		const emptyResult = createEmptyResult();
		expect(renderSummary({...emptyResult, server: {...emptyResult.server, window: contextLength}})).toContain(
			`${name} context`,
		);
	});

	test('keeps to its width after a long run of combining marks', () => {
		const claim = createUnknownClaim('requests', `a${'\u0301'.repeat(1000)}${'b'.repeat(300)}`);
		const text = renderSummary({...createEmptyResult(), claims: [claim]});
		for (const line of text.split('\n')) expect(stringWidth(line)).toBeLessThanOrEqual(80);
		expect(text.match(/b/g)).toHaveLength(300);
	});

	test('shows an unknown metric as a dash', () => {
		expect(renderWithLevelFields({prefix_cache_hit_rate: null, decode_tok_s_per_stream: null})).toMatch(
			/270 ms +– +– +88%/,
		);
		expect(renderSummary(createEmptyResult())).toBe('Nothing was measured.\n\nrunning');
	});

	test('strips terminal control sequences from untrusted text', () => {
		const text = '\u001B[2Ja\u0007\u202Eb';
		const header = {server: {model: text}, label: text, notes: text, dimensions: {[text]: text}};
		const result = buildLoopRun([[{name: text, agents: 4}], [{name: text}]], header).result();
		const unsafeResult = {
			...result,
			verdict: text,
			findings: [{severity: 'warning', message: text, advice: text}],
			levels: [...result.levels, {...result.levels[0], kind: text, step: 2}],
			loops: result.loops.map(loop => ({...loop, label: `${text}${loop.step}`})),
		};
		const renderedText =
			JSON.stringify(buildSections(unsafeResult)) + formatSummaryReport(unsafeResult, {columns: 80, color: true});
		expect(renderedText).not.toMatch(/\[2J|u0007|\u202E/);
		expect(renderSummary(unsafeResult).replaceAll('\n', '')).not.toMatch(/\p{Cc}/u);
	});
});

test('a table of any kind fits any width, and never truncates a number', async () => {
	const tables = Object.values(runBuilders).flatMap(createRun =>
		buildSections(createRun().result()).flatMap(section => section.tables),
	);
	const extractNumbers = text => text.match(/\d[\d.,]*\d|\d/g) ?? [];
	await fc.assert(
		fc.property(fc.constantFrom(...tables), fc.integer({min: 20, max: 160}), (table, columns) => {
			const text = stripVTControlCharacters(renderTable({...table, title: '', headline: '', note: null}, columns));
			for (const line of text.split('\n')) expect(stringWidth(line)).toBeLessThanOrEqual(columns);
			const expectedNumbers = new Set(
				extractNumbers([table.columns.map(column => column.title), ...table.rows].flat().join(' ')),
			);
			const body = text.replace(/^No room[\s\S]*/m, '').replace(/\S*…/g, '');
			expect(extractNumbers(body).filter(number => !expectedNumbers.has(number))).toEqual([]);
		}),
		{seed: 1, numRuns: 300},
	);
});

describe('progress lines', () => {
	const withElapsedTime = (snapshot, elapsed_s, fields) => ({
		...snapshot,
		live: {...snapshot.live, elapsed_s, ...fields},
	});

	test('are not repeated', () => {
		const getProgressLines = createProgressFormatter();
		expect(getProgressLines(createConnectingSnapshot())).toEqual([]);
		const snapshot = withElapsedTime(createRunningSnapshot(), 102, {remaining_s: 130});
		expect(getProgressLines(snapshot)).toEqual([
			expect.stringMatching(/^ 1:42 {2}made-up-27b · vLLM 0\.28 .*48K-token KV cache$/),
			' 1:42  Sending 160 requests: 1.6M prompt and 20.5K output tokens.',
			expect.stringMatching(/1 warm: done · 16\/16 requests · TTFT p50 270 ms/),
			expect.stringMatching(/1 cold: done/),
			expect.stringMatching(/4 warm: turn 12\/16 .*~2:10 left/),
		]);
		expect(getProgressLines(snapshot)).toEqual([]);
	});

	test('give a finding once, when a later step has begun', () => {
		const getProgressLines = createProgressFormatter();
		const snapshot = buildLoopRun([[{}, {agents: 4}], [{done: 1}]]).live();
		const [{message}] = snapshot.result.findings;
		expect(getProgressLines(snapshot).filter(line => line.endsWith(`warning: ${message}`))).toHaveLength(1);
		expect(getProgressLines(snapshot)).toEqual([]);
	});

	test('become less frequent while turns finish, and are periodic while none does', () => {
		const countLinesPerMinute = areTurnsFinishing => {
			const [getProgressLines, snapshot] = [createProgressFormatter(), createRunningSnapshot()];
			getProgressLines(withElapsedTime(snapshot, 100));
			return Array.from({length: 240}, (_, tick) =>
				getProgressLines(
					withElapsedTime(snapshot, 100.25 + tick / 4, {
						level: {...snapshot.live.level, requests_ok: areTurnsFinishing ? 49 + tick : 48},
					}),
				),
			).flat().length;
		};
		expect([countLinesPerMinute(true), countLinesPerMinute(false)]).toEqual([8, 4]);
	});

	test("give the server's reason for a failure once, as plain text", () => {
		const getProgressLines = createProgressFormatter();
		const createFailingSnapshot = done =>
			withElapsedTime(buildLoopRun([[{done, change: () => createFailure('HTTP 500: \u001B[31mboom')}]]).live(), 102);
		expect(getProgressLines(createFailingSnapshot(1))).toContain(' 1:42  1 warm: a request failed: HTTP 500: boom');
		expect(getProgressLines(createFailingSnapshot(2))).toEqual([]);
	});

	test('follow a watched server', () => {
		expect(createProgressFormatter()(runBuilders.watch().live()).at(-1)).toMatch(
			/3 running · 0 waiting · KV 40% · TTFT 520 ms · hits 77%/,
		);
	});
});

test("a sweep's charts stay on the largest batch that has been measured", () => {
	const getChartTitles = run => buildSections(run.result()).flatMap(({charts}) => charts.map(({title}) => title));
	expect(getChartTitles(buildSweepRun({}, 99))).toEqual(getChartTitles(buildSweepRun()));
});

test('the two concurrent probes have distinct names', () => {
	const probes = [
		createProbe(2, {test: 'concurrent', peak_running: 2, ttft_s: null}),
		createProbe(2, {test: 'concurrent', peak_running: 2, ttft_s: 0.5, decode_tok_s: 44}),
	];
	expect(renderSummary(buildCapacityRun(probes, twoAgentCapacity).result())).toMatch(
		/✔ 2 +slots +2\n✔ 2 +last turn +500 ms +44\.0 tok\/s\n/,
	);
});

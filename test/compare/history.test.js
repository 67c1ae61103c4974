import {writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {expect, test} from 'vitest';
import {detectChangePoints} from '../../source/compare/history/change-points.ts';
import {formatHistoryReport} from '../../source/compare/history/report.ts';
import {buildRunHistory} from '../../source/compare/history/runs.ts';
import {computeTrends} from '../../source/compare/history/trends.ts';
import {serializeResult} from '../../source/results/store/save.ts';
import {createClaim} from '../../source/schema/claims.ts';
import {createTempDirectory, runCli} from '../helpers/cli.js';
import {createLoopResult, createRandomSource, realisticNoise} from '../helpers/results.js';

const shape = {agents: [1], modes: ['warm'], turns: 6, outputTokens: 64};

/**
 * Creates one run at noon per day from 1 March. `getDayOptions` returns the options for `createLoopResult`, plus result
 * `fields`.
 */
function createDailyRuns(dayCount, getDayOptions = () => ({})) {
	const random = createRandomSource(1);
	return Array.from({length: dayCount}, (_, index) => {
		const {fields, ...options} = getDayOptions(index + 1);
		const generated = new Date(2026, 2, index + 1, 12).toISOString();
		return {...createLoopResult({shape, noise: realisticNoise, random, ...options}), generated, ...fields};
	});
}

function renderHistory(results, rows = 23) {
	const runs = buildRunHistory(results.map((result, index) => ({name: `${index + 1}.json`, result})));
	return formatHistoryReport({runs, trends: computeTrends(runs, 0.05), notes: []}, {columns: 80, rows, color: false});
}

const createSlowdownFrom = firstSlowDay => day =>
	day < firstSlowDay ? {} : {decode: 1.4, fields: {dimensions: {kv: 'fp8'}}};

test('the output fits one screen and starts with the date of the regression and what changed', () => {
	const text = renderHistory(createDailyRuns(60, createSlowdownFrom(41)));
	expect(text).toMatch(/^✘ It got worse on 2026-04-10: time per turn/);
	expect(text).toContain('Changed then: kv: – → fp8.');
	expect(text).toContain('turnscope compare 40.json 41.json');
	expect(text).toMatch(/┤.*^2026-04-10 12:00 +✘/ms);
	expect(text.split('\n').length).toBeLessThanOrEqual(23);
});

test.each([
	['noise', () => ({}), /^✔ No lasting change in 30 runs/],
	['one slow run', day => ({decode: day === 12 ? 3 : 1}), /^✔ No lasting change/],
	[
		'a slow week',
		day => ({decode: day > 10 && day < 18 ? 2 : 1}),
		/^✔ It recovered on 2026-03-18.*worse on 2026-03-11/s,
	],
	['a slow last run', day => ({decode: day === 30 ? 3 : 1}), /^⚠ One run was worse, on 2026-03-30/],
	['a gain', day => ({decode: day > 20 ? 0.5 : 1}), /^✔ It got better on 2026-03-21/],
	['a slope', day => ({decode: 1 + day / 40}), /^✘ It got worse/],
	['a larger workload', day => ({firstTurnTokens: day > 15 ? 40_000 : 2306}), /^✔ No lasting change in 15 runs/],
	['failures', day => (day > 27 ? {fields: {status: 'failed'}} : {}), /^✘ The last 3 runs failed, since 2026-03-28/],
	[
		'runs that have checks but no turn',
		day => ({fields: {toolcalls: [{passed: 6, total: 6}], ...(day > 28 && {loops: []})}}),
		/^✘ The last 2 runs failed, since 2026-03-29 12:00: it has no time per turn/,
	],
])('the summary for %s', (_, getDayOptions, expectedPattern) => {
	expect(renderHistory(createDailyRuns(30, getDayOptions))).toMatch(expectedPattern);
});

test.each([
	['FS', /^⚠ 1 of the last 2 runs was worse/],
	['FFS', /^[⚠✘] .*worse/],
	['FSS', /^[⚠✘] .*worse/],
	['FFSS', /^[⚠✘] .*worse/],
	['FFFFFSFSFSSFS', /^[⚠✘] .*worse/],
	['FFF', /^(\? )?Too few runs to rule out a change \(3 of 5\)/],
	['SFF', /^(\? )?Too few runs|^✔ It got better/],
])('the summary for the fast and slow runs %s', (sequence, expectedPattern) => {
	const results = createDailyRuns(sequence.length, day => (sequence[day - 1] === 'S' ? {decode: 2, ttft: 2} : {}));
	expect(renderHistory(results)).toMatch(expectedPattern);
});

test('a slowdown in three runs names the model change', () => {
	const results = createDailyRuns(3, day => (day > 1 ? {decode: 2, ttft: 2} : {}));
	for (const result of results.slice(1)) result.server = {...result.server, model: 'large'};
	expect(renderHistory(results)).toMatch(/^[⚠✘] .*worse.*Changed then: model: small → large/s);
});

test('a failed check after a passed one is the headline, even if it is faster', () => {
	const createGate = (pass, verdict) => ({pass, verdict, reasons: [], warnings: [], lines: []});
	const results = createDailyRuns(2, day =>
		day === 1
			? {fields: {gate: createGate(true, 'PASS: ready.')}}
			: {decode: 0.3, fields: {gate: createGate(false, 'FAIL: tool calls are lost.')}},
	);
	expect(renderHistory(results)).toMatch(/^✘ The latest run failed, on 2026-03-02 12:00: FAIL: tool calls are lost\./);
});

test("a recent run's warning withholds the green verdict", () => {
	const claims = [createClaim('outputs', 'warning', '3 of 6 responses were short.', {observed: 3, total: 6})];
	const text = renderHistory(createDailyRuns(10, day => (day === 9 ? {fields: {claims}} : {})));
	expect(text).toMatch(/^⚠ In the run of 2026-03-09 12:00: 3 of 6 responses were short\.\n +No lasting change/);
});

test('the suggested command is one line, however long', () => {
	const results = createDailyRuns(20, createSlowdownFrom(11));
	const runs = buildRunHistory(results.map((result, index) => ({name: `${'x'.repeat(50)}${index}.json`, result})));
	const text = formatHistoryReport({runs, trends: computeTrends(runs, 0.05), notes: []}, {columns: 80, rows: 23});
	expect(text).toMatch(/turnscope compare x+9\.json x+10\.json$/m);
	expect(text.split('\n').length).toBeLessThanOrEqual(22);
});

test('an autocorrelated series has few false change points, and a real one is still detected', () => {
	const random = createRandomSource(2);
	const options = {minChange: 0.05, minDeviation: 0.02, hasKnownCause: () => false};
	function generateAutocorrelatedSeries() {
		let level = 0;
		return Array.from({length: 200}, () => {
			level = 0.7 * level + Math.log(random.jitter(0.15));
			return level;
		});
	}
	const series = Array.from({length: 40}, generateAutocorrelatedSeries);
	expect(series.filter(values => detectChangePoints(values, options).length > 1).length).toBeLessThanOrEqual(2);
	const shiftedSeries = series.map(values => values.map((value, index) => value + (index < 150 ? 0 : 1)));
	const detectedSeries = shiftedSeries.filter(values =>
		detectChangePoints(values, options).some(({start}) => Math.abs(start - 150) <= 2),
	);
	expect(detectedSeries.length).toBeGreaterThanOrEqual(36);
});

test('--json lists every run in a directory in order, despite unrelated files', async () => {
	const directory = createTempDirectory();
	const writeTestFile = (name, text) => writeFileSync(join(directory, name), text);
	const results = createDailyRuns(6, createSlowdownFrom(4));
	const means = results.map(({loops}) => loops[0].levels[0].turn_mean_s);
	// Version 0.1.0 did not save `turn_mean_s`.
	delete results[0].loops[0].levels[0].turn_mean_s;
	const texts = results.map(result => [...serializeResult(result)].join(''));
	for (const [index, text] of texts.entries())
		writeTestFile(`${9 - index}.json`, index === 1 ? JSON.stringify(results[1]) : text);
	const {schema_version, server, scenario, dimensions} = results[5];
	const header = {type: 'run', schema_version, generated: '2026-04-01T00:00:00.000Z', server, scenario, dimensions};
	writeTestFile('killed.json.journal', `${JSON.stringify(header)}\n{"type":`);
	writeTestFile('cut.json', texts[0].slice(0, 300));
	writeTestFile('package.json', '{"name": "other"}');
	writeTestFile('empty.json', '');

	const {status, stdout} = await runCli(['history', directory, '--json']);
	const {runs, trends, damaged, other: otherFiles} = JSON.parse(stdout);
	expect(status).toBe(0);
	expect(runs.map(run => run.figures[0]?.value)).toEqual([...means, undefined]);
	expect(runs.map(run => run.setup.length)).toEqual([0, 0, 0, 1, 0, 0, 0]);
	expect(trends[0].shifts[0]).toMatchObject({file: join(directory, '6.json'), verdict: 'worse'});
	expect(damaged).toMatchObject([{file: join(directory, 'cut.json')}]);
	expect(otherFiles).toHaveLength(2);
});

test('a directory that is missing or has no result is rejected with a fix', async () => {
	expect(await runCli(['history'])).toMatchObject({status: 2, stderr: expect.stringContaining('no directory results')});
	expect((await runCli(['history', '.'])).stderr).toContain('holds no result');
});

test('file and level names are sanitized, and quoted in the suggested command', () => {
	const results = createDailyRuns(20, createSlowdownFrom(11));
	for (const {loops} of results) loops[0].levels[0].name = 'a\u001B]0;title\u0007';
	const runs = buildRunHistory(results.map((result, index) => ({name: `run ${index + 1};x.json`, result})));
	const text = formatHistoryReport({runs, trends: computeTrends(runs, 0.05), notes: []}, {columns: 100, color: true});
	expect(text).toContain("turnscope compare 'run 10;x.json' 'run 11;x.json'");
	expect(text).not.toContain('\u0007');
});

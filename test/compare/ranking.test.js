import {readdirSync, readFileSync} from 'node:fs';
import {join} from 'node:path';
import {describe, expect, test} from 'vitest';
import {compareConfigurations, compareResults} from '../../source/compare/compare.ts';
import {groupByConfiguration} from '../../source/compare/configurations.ts';
import {rankConfigurations} from '../../source/compare/ranking.ts';
import {buildRankingClaims} from '../../source/compare/ranking-claims.ts';
import {formatComparisonReport} from '../../source/compare/report/text.ts';
import {runCli} from '../helpers/cli.js';
import {
	cpuContentionNoise,
	createLoopResult,
	createRandomSource,
	realisticNoise,
	workloadShapes,
	writeTempFile,
} from '../helpers/results.js';
import {startTestSimulator} from '../helpers/simulator.js';

const createLabeledResult = (label, options) => ({
	...createLoopResult({shape: workloadShapes.quick, ...options}),
	label,
});
const toNamedFiles = results => results.map((result, index) => ({name: `${index}.json`, result}));
const getRanks = results =>
	rankConfigurations(groupByConfiguration(toNamedFiles(results)), 0.05).standings.map(
		rankEntry => `${rankEntry.title} ${rankEntry.place}`,
	);
const scaleLatency = factor => ({ttft: factor, decode: factor});

function renderRanking(results) {
	const setups = groupByConfiguration(toNamedFiles(results));
	const comparison = compareConfigurations(setups, 0.05);
	const ranking = results.length > 2 ? rankConfigurations(setups, 0.05) : null;
	const claims = ranking ? buildRankingClaims(ranking, comparison, setups) : comparison.claims;
	return formatComparisonReport({...comparison, claims}, {columns: 80, color: false}, ranking);
}

describe('the ranking', () => {
	test('names the best by time per turn, in one screen with a column for each', () => {
		const output = renderRanking([
			createLabeledResult('slow', scaleLatency(2)),
			createLabeledResult('mid'),
			createLabeledResult('fast', scaleLatency(0.5)),
		]);
		expect(output).toMatch(/^✔ fast is best by time per turn \(1 warm\)/);
		expect(output).toMatch(/^ +fast +mid +slow$/m);
		expect(output).toContain('(+300%)');
		expect(output.split('\n').length).toBeLessThan(24);
	});

	test.each([
		[['fast', 'mid', 'slow'], /^✘ mid and slow are slower than fast, which is best by time per turn/],
		[['mid', 'fast', 'slow'], /^✘ slow is slower than mid in .*\. fast is best by time per turn/],
	])('gives one conclusion for the order %j', (labels, expectedPattern) => {
		const factors = {fast: 0.5, mid: 1, slow: 2};
		const output = renderRanking(labels.map(label => createLabeledResult(label, scaleLatency(factors[label]))));
		expect(output.replaceAll(/\s+/g, ' ')).toMatch(expectedPattern);
		expect(output.match(/^[✔⚠✘] (?!is )/gm)).toHaveLength(1);
	});

	test('repeats that disagree widely are a warning and not a tie', () => {
		const createRuns = (label, factors) => factors.map(factor => createLabeledResult(label, scaleLatency(factor)));
		const runs = [...createRuns('A', [1, 1, 1]), ...createRuns('B', [4.5, 4.5, 1])];
		expect(getRanks(runs)).toEqual(['A inconclusive', 'B inconclusive']);
		expect(renderRanking(runs)).toMatch(/^⚠ A leads B by time per turn/);
	});

	test('configurations without a difference are tied', () => {
		expect(renderRanking(['a', 'b', 'c'].map(label => createLabeledResult(label)))).toMatch(
			/^✔ a is tied with b and c/,
		);
	});

	test('lists the settings that differ with user-facing labels', () => {
		const runs = [
			createLabeledResult('a'),
			createLabeledResult('b', scaleLatency(2)),
			createLabeledResult('c', scaleLatency(3)),
		];
		for (const [index, {server}] of runs.entries())
			Object.assign(server, {pool_tokens: 100_000 * (index + 1), prefix_caching: index < 2});
		const output = renderRanking(runs);
		expect(output).toMatch(/^tokens in the KV cache +100,000 +200,000 +300,000$/m);
		expect(output).toMatch(/^prefix cache +on +on +off$/m);
		expect(output).not.toMatch(/pool_tokens|prefix_caching/);
	});

	test('names no best where noise could explain the lead, and what would settle it', () => {
		const runs = [
			createLabeledResult('c', scaleLatency(2)),
			createLabeledResult('a'),
			createLabeledResult('b', scaleLatency(1.06)),
		];
		expect(getRanks(runs)).toEqual(['a inconclusive', 'b inconclusive', 'c behind']);
		expect(renderRanking(runs)).toMatch(/^(\? )?a leads b.*noise.*--repeat\s+\d/s);
	});

	test('does not rank a configuration that is fast because it did less work', () => {
		const failing = createLabeledResult('failing', scaleLatency(0.5));
		failing.levels[0].requests_failed = 2;
		const smaller = createLabeledResult('smaller', {firstTurnTokens: 500, ...scaleLatency(0.5)});
		expect(getRanks([smaller, failing, createLabeledResult('a'), createLabeledResult('b', scaleLatency(2))])).toEqual([
			'a best',
			'b behind',
			'smaller unranked',
			'failing unranked',
		]);
	});

	test('gives many files a row each, and names only those that are worse', () => {
		const output = renderRanking(
			Array.from({length: 20}, (_, index) => createLabeledResult('', {decode: index === 7 ? 2 : 1})),
		);
		expect(output).toMatch(/^7\.json +behind/m);
		expect(output).toMatch(/^✘ 7\.json is slower than 0\.json in decode tok\/s/);
	});

	test('a verdict of worse names the gains too', () => {
		const before = createLabeledResult('before', {ttft: 5});
		before.loops[0].levels[0].prefix_cache_hit_rate = 0.005;
		expect(renderRanking([before, createLabeledResult('after', {decode: 1.3})]).replaceAll(/\s+/g, ' ')).toMatch(
			/^✘ after is slower than before: 1 \S+ decode -23%.* Better: .* 1 warm cache hits 0\.5% → 74%/,
		);
	});
});

describe('repeats', () => {
	const createRepeats = (label, factors) => factors.map(factor => createLabeledResult(label, scaleLatency(factor)));
	const getVerdict = results => compareResults(toNamedFiles(results)).verdict;

	test('their spread is the noise', () => {
		expect(getVerdict([...createRepeats('a', [0.99, 1, 1.01]), ...createRepeats('b', [1.19, 1.2, 1.21])])).toBe(
			'worse',
		);
		expect(getVerdict([...createRepeats('a', [0.8, 1, 1.25]), ...createRepeats('b', [0.96, 1.2, 1.5])])).toBe(
			'inconclusive',
		);
	});

	test.each(['small', 'nightly'])('files that are all labelled %s are compared one by one', label => {
		expect(getVerdict(createRepeats(label, [1, 2]))).toBe('worse');
	});

	test("a model's name as the label makes no repeats", () => {
		const {files} = compareResults(toNamedFiles([...createRepeats('small', [1, 2]), createLabeledResult('other')]));
		expect(files.map(file => file.verdict)).toEqual(['worse', 'same']);
	});

	test('a failed repeat makes the verdict worse, and an interrupted one is excluded', () => {
		const createRunsWithLastStatus = status => [
			...createRepeats('a', [1, 1.01, 0.99]),
			...createRepeats('b', [1, 1.01]),
			{...createLabeledResult('b'), status},
		];
		expect(getVerdict(createRunsWithLastStatus('failed'))).toBe('worse');
		expect(compareResults(toNamedFiles(createRunsWithLastStatus('interrupted'))).files).toMatchObject([
			{verdict: 'same', left_out: ['5.json']},
		]);
	});

	test.for([
		{name: 'a shared processor, unchanged', noise: cpuContentionNoise, change: {}, least: 0, most: 0.05},
		{name: 'ordinary noise, unchanged', noise: realisticNoise, change: {}, least: 0, most: 0.05},
		{name: 'ordinary noise, decoding 15% longer', noise: realisticNoise, change: {decode: 1.15}, least: 0.8, most: 1},
	])(
		'the ratio of worse verdicts for three repeats against three: $name',
		async ({noise, change, least: minRatio, most: maxRatio}, {annotate}) => {
			const random = createRandomSource(1);
			const createThreeRuns = (label, options) =>
				[1, 2, 3].map(() => createLabeledResult(label, {noise, random, ...options}));
			const verdicts = Array.from({length: 60}, () =>
				getVerdict([...createThreeRuns('a'), ...createThreeRuns('b', change)]),
			);
			const worseRatio = verdicts.filter(verdict => verdict === 'worse').length / verdicts.length;
			await annotate(`${worseRatio}`);
			expect(worseRatio).toBeGreaterThanOrEqual(minRatio);
			expect(worseRatio).toBeLessThanOrEqual(maxRatio);
		},
	);
});

describe('the commands', () => {
	const saveThreeRuns = () =>
		[
			createLabeledResult('a'),
			createLabeledResult('b', {ttft: 0.5, decode: 4}),
			createLabeledResult('c', scaleLatency(0.7)),
		].map(result => writeTempFile(result));

	test('--json lists the labels in order of --by, and the exit status is relative to the first file', async () => {
		const byTurn = await runCli(['compare', ...saveThreeRuns(), '--json']);
		expect(byTurn.status).toBe(1);
		expect(JSON.parse(byTurn.stdout).ranking).toEqual(['c', 'a', 'b']);
		const byTtft = await runCli(['compare', ...saveThreeRuns(), '--json', '--by', 'ttft']);
		expect(JSON.parse(byTtft.stdout).ranking).toEqual(['b', 'c', 'a']);
		expect(await runCli(['compare', ...saveThreeRuns(), '--by', 'agents'])).toMatchObject({
			status: 2,
			stderr: expect.stringContaining('Give --by one of: turn'),
		});
	});

	test('--out writes a page that names the best, and never overwrites a result', async () => {
		const files = saveThreeRuns();
		const {cwd} = await runCli(['compare', ...files, '--out', 'page.html']);
		expect(readFileSync(join(cwd, 'page.html'), 'utf8')).toMatch(/c is best.*<svg.*Workload.*<dt>TTFT/s);
		expect((await runCli(['compare', ...files, '--format', 'md', '--out', files[1], '--force'])).status).toBe(2);
	});

	test('run --repeat saves runs of one label, with a command that holds no secret', async () => {
		const url = (await startTestSimulator()).url;
		const secrets = [
			'--api-key',
			'first-secret',
			'--header',
			'X-Key: second-secret',
			'--extra-body',
			'{"key":"third-secret"}',
		];
		const workload = ['--agents', '1', '--mode', 'warm', '--turns', '2', '--repeat', '2'];
		const args = ['run', 'typical', '--url', `${url}?key=fourth-secret`, ...secrets, ...workload, '--out', 'fp8.json'];
		const {status, cwd, stdout} = await runCli([...args, '--json']);
		expect(status).toBe(0);
		expect(readdirSync(cwd)).toEqual(['fp8-1.json', 'fp8-2.json']);
		const results = JSON.parse(stdout);
		expect(results.map(result => result.label)).toEqual(['fp8', 'fp8']);
		expect(results[0].method.command).toContain(`turnscope run typical --url ${url} --header 'X-Key: [hidden]'`);
		expect(stdout).not.toContain('-secret');
	});
});

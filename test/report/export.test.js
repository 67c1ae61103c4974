import {readFileSync} from 'node:fs';
import {parse} from 'csv-parse/sync';
import {describe, expect, test} from 'vitest';
import {buildRunDocument} from '../../source/report/documents/run.ts';
import csvLines from '../../source/report/exports/csv.ts';
import html, {renderHtmlPage} from '../../source/report/exports/html.ts';
import markdown, {renderMarkdown} from '../../source/report/exports/markdown.ts';
import vllm from '../../source/report/exports/vllm.ts';
import {emptyRequestRecord} from '../../source/schema/empty.ts';
import {runCli} from '../helpers/cli.js';
import {runLoop} from '../helpers/loop.js';
import {createLoopResult, createResult, workloadShapes, writeTempFile} from '../helpers/results.js';
import {startTestSimulator} from '../helpers/simulator.js';

const formatCsv = result => [...csvLines(result)].join('');

const unsafeText = '=1+1,"x" | <script>alert(1)</script> [a](b) *c*\n# d\u001B[31m';

function createResultWithUnsafeText() {
	const result = createLoopResult({shape: workloadShapes.quick});
	result.label = result.notes = result.verdict = result.server.model = unsafeText;
	result.loops[0].levels[0].name = unsafeText;
	result.findings.push({code: 'requests_failed', severity: 'error', message: unsafeText, advice: unsafeText});
	result.requests.push({...emptyRequestRecord, outcome: 'error', error: unsafeText});
	return result;
}

describe('csv', () => {
	test('has one row a request, with unknown empty and false spelled out', () => {
		const result = createLoopResult();
		const rows = parse(formatCsv(result), {columns: true});
		expect(rows).toHaveLength(160);
		expect(rows[0]).toMatchObject({level: '1 warm', prompt_tokens: '2306', reasoning_tokens: '', estimated: 'false'});
		expect(Number(rows[0].ttft_s)).toBe(result.requests[0].ttft_s);
	});

	test('keeps text in its cell, and no formula runs', () => {
		const {error, model} = parse(formatCsv(createResultWithUnsafeText()), {columns: true}).at(-1);
		expect(error).toBe(`'=1+1,"x" | <script>alert(1)</script> [a](b) *c* # d`);
		expect(model).toBe(error);
	});

	test('has one row a turn for a file without requests', () => {
		const rows = parse(formatCsv({...createLoopResult(), requests: []}), {columns: true});
		expect(rows).toHaveLength(64);
		expect(rows.at(-1)).toMatchObject({section: 'loop', agents: '4', mode: 'cold', turn: '16'});
	});
});

test('md keeps text from becoming markup or breaking a table', () => {
	const text = markdown(createResultWithUnsafeText()).replace(/^```[\s\S]*?^```$|^### Terms[\s\S]*/gm, '');
	expect(text).not.toMatch(/<script|[^\\]\[a\]|[^\\]\*c|^# d/m);
	const widths = text.match(/^\|.*/gm).map(line => line.split(/(?<!\\)\|/).length);
	expect(widths).toHaveLength(4);
	expect(new Set(widths).size).toBe(1);
});

test('html draws its charts, loads nothing, and keeps text as text', () => {
	const page = html(createResultWithUnsafeText());
	expect(page.match(/<figure>/g)).toHaveLength(3);
	expect(page).toMatch(/class="line" d="M[\d.,]+(L[\d.,]+){5}"/);
	expect(page).not.toMatch(/<script|NaN|undefined|\bsrc=|href=|url\(/);
});

describe('vllm', () => {
	test('follows the definitions of vllm bench serve, over successful requests', () => {
		const {levels, ...result} = createLoopResult({shape: workloadShapes.single});
		const createRequest = fields => ({
			...emptyRequestRecord,
			level: '1 warm',
			prompt_tokens: 100,
			decode_tok_s: 1,
			...fields,
		});
		const requests = [
			createRequest({ttft_s: 0.1, e2e_s: 1.1, output_tokens: 11}),
			createRequest({ttft_s: 0.3, e2e_s: 2.3, output_tokens: 11}),
			createRequest({ttft_s: 0.2, e2e_s: 0.2, output_tokens: 1}),
			createRequest({outcome: 'timeout'}),
			createRequest({outcome: 'aborted'}),
		];
		expect(JSON.parse(vllm({...result, levels: [{...levels[0], wall_s: 10}], requests}))).toMatchObject({
			date: '20260304-050607',
			model_id: 'small',
			request_rate: 'inf',
			max_concurrency: 1,
			num_prompts: 4,
			completed: 3,
			failed: 1,
			request_throughput: 0.3,
			output_throughput: 2.3,
			total_token_throughput: 32.3,
			median_ttft_ms: 200,
			p99_ttft_ms: expect.closeTo(298),
			std_ttft_ms: expect.closeTo(81.65),
			mean_tpot_ms: expect.closeTo(150),
			mean_itl_ms: null,
		});
	});

	test('writes one line a level', () => {
		const lines = vllm(createLoopResult()).trim().split('\n').map(JSON.parse);
		expect(lines.map(line => line.turnscope_level)).toEqual(['1 warm', '1 cold', '4 warm', '4 cold']);
	});

	test('throws when there are no requests', () => {
		expect(() => vllm(createResult({}))).toThrow(/needs the requests/);
	});
});

describe('the command', () => {
	test('takes the format from --out, and replaces a file only with --force', async () => {
		const [path, outputPath] = [writeTempFile(createLoopResult()), writeTempFile('mine', 'report.md')];
		expect((await runCli(['export', path, '--out', outputPath])).status).toBe(2);
		expect(readFileSync(outputPath, 'utf8')).toBe('mine');
		expect((await runCli(['export', path, '--out', outputPath, '--force'])).status).toBe(0);
		expect(readFileSync(outputPath, 'utf8')).toMatch(/^## turnscope: small/);
	});

	test('never writes over the result itself', async () => {
		const path = writeTempFile(createLoopResult());
		const {status, stderr} = await runCli(['export', path, '--format', 'csv', '--out', path, '--force']);
		expect([status, stderr]).toEqual([2, expect.stringContaining('is the result itself')]);
	});

	test('names the formats', async () => {
		const {status, stderr} = await runCli(['export', 'x.json', '--format', 'htm']);
		expect([status, stderr]).toEqual([2, expect.stringContaining('Did you mean html?')]);
	});
});

describe('a run of', () => {
	const runSingleStep = async (step, args) => (await runLoop(await startTestSimulator(), {steps: [step], args})).result;

	test('needle tests has their outcomes in csv', async () => {
		const rows = parse(formatCsv(await runSingleStep({kind: 'needle', contexts: [4096, 65_536]})), {columns: true});
		expect(rows.map(row => [row.target_context, row.status]).sort()).toEqual([
			['4096', 'PASS'],
			['65536', 'SKIPPED'],
		]);
	});

	test('KV transfers has a row for each, with its verification, in csv', async () => {
		const result = await runSingleStep({kind: 'kv-transfer', input_tokens: [512], repeats: 2}, [
			'--dst-url',
			(await startTestSimulator()).url,
		]);
		const row = {section: 'kv-transfer', input_tokens: '512', ok: 'true', proof: expect.stringMatching(/\w/)};
		expect(parse(formatCsv(result), {columns: true})).toMatchObject([row, row]);
	});

	test('a sweep has a map for each number of logprobs', async () => {
		const sizes = {prompt_len: 100, gen_max_tokens: 8, n_prompts: [1], n_samples: [1]};
		const result = await runSingleStep({
			kind: 'sweep',
			...sizes,
			prompt_logprobs: [0, 1, 5],
			prompt_reuse: ['same_prompt'],
		});
		expect(markdown(result).match(/(?<=### Time in \w+: ).*/g)).toEqual([
			'same',
			'same + logprobs',
			'same + logprobs 5',
		]);
	});

	test('a capacity search keeps its probes, which mix hits and misses, out of the vllm format', async () => {
		const result = await runSingleStep({
			kind: 'loop',
			agents: 'auto',
			max_agents: 2,
			mode: 'warm',
			turns: 2,
			output_tokens: 8,
		});
		const lines = vllm(result).trim().split('\n');
		expect(lines.map(line => JSON.parse(line).turnscope_level)).toEqual(['1 warm', '2 warm']);
	});
});

describe('md and html are self-contained', () => {
	test.each([
		['md', markdown],
		['html', html],
	])('%s states the workload, the slo and the command, and explains its terms', (_, renderDocument) => {
		const result = createLoopResult({shape: workloadShapes.quick});
		result.scenario.steps[0].slo = {ttft_s: 2};
		result.method.command = 'turnscope run --turns 6';
		expect(renderDocument(result)).toMatch(
			/6 turns each\. The first prompt has 2,306 tokens.*TTFT within 2\.00 s.*run --turns 6.*Time to first token/s,
		);
		expect(renderDocument(result)).not.toContain('needle');
	});

	test('a result that records no command gets one from its settings', async () => {
		const result = {
			...createLoopResult({shape: workloadShapes.quick}),
			software: {turnscope: '0.1.0'},
			label: 'my run',
		};
		result.server.url = 'http://box:8000';
		const {stdout} = await runCli(['export', writeTempFile(result), '--format', 'md']);
		expect(stdout).toContain(
			"turnscope run agents --set turns=6 --set output_tokens=16 --url http://box:8000 --model small --label 'my run'",
		);
	});

	const createSeries = (name, fields) => ({
		name,
		points: [0.01, 0.01, 0.01, 20].map((y, x) => ({x: x + 1, y})),
		...fields,
	});
	const createChartDocument = chart => ({
		...buildRunDocument(createResult({})),
		sections: [{tables: [], charts: [{title: 'TTFT', unit: 's', xLabel: 'turn', ...chart}]}],
	});

	test('html draws the limit, events, a log axis, and which line is highlighted or predicted', () => {
		const series = [createSeries('a', {highlighted: true}), createSeries('b'), createSeries('c', {predicted: true})];
		const page = renderHtmlPage(
			createChartDocument({series, limit: {y: 2, label: 'SLO 2 s'}, events: [{x: 2, label: 'restart'}]}),
		);
		for (const part of ['log scale', 'SLO 2 s', 'restart', '-0 highlighted', '-1 dimmed', '-2 predicted'])
			expect(page).toContain(part);
	});

	test('md draws every line of a chart, and keeps their names inside the code block', () => {
		const names = ['one', 'two', 'three', 'four', 'five', '```six'];
		const text = renderMarkdown(createChartDocument({series: names.map(name => createSeries(name))}));
		for (const name of names) expect(text).toContain(` ${name}`);
		expect(text).toMatch(/^````text\n.*```six/m);
	});
});

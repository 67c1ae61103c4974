import {mkdirSync, utimesSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import * as fc from 'fast-check';
import {describe, expect, test} from 'vitest';
import {resultSchema} from '../../source/results/schema.ts';
import {readLatestResult} from '../../source/results/store/latest.ts';
import {addMissingClaims} from '../../source/results/store/migrate.ts';
import {readResult} from '../../source/results/store/read.ts';
import {serializeResult} from '../../source/results/store/save.ts';
import {summarizeSweep} from '../../source/steps/sweep/cases.ts';
import {createTempDirectory} from '../helpers/cli.js';
import {createLoopResult, workloadShapes, writeTempFile} from '../helpers/results.js';

const createSmallResult = () => addMissingClaims(createLoopResult({shape: {...workloadShapes.single, turns: 2}}));
const roundTripResult = result => [...serializeResult(result)].join('');
const toJsonLines = rows => rows.map(row => `${JSON.stringify(row)}\n`).join('');

/** Reads `content` as a result, and verifies that it matches the schema and round-trips unchanged. */
async function openAndValidate(content) {
	const result = await readResult(writeTempFile(content));
	resultSchema.parse(result);
	expect(await readResult(writeTempFile(result))).toEqual(result);
	return result;
}

describe('a result', () => {
	test('keeps fields that the schema does not name', async () => {
		const result = {...createSmallResult(), mine: 1};
		result.requests[0].mine = 2;
		expect(await openAndValidate(result)).toEqual(result);
	});

	test('opens with a byte-order mark and CRLF, and on one line', async () => {
		const result = createSmallResult();
		expect(await openAndValidate(`\uFEFF${JSON.stringify(result, null, 2).replaceAll('\n', '\r\n')}\r\n`)).toEqual(
			result,
		);
		expect(await openAndValidate(JSON.stringify(result))).toEqual(result);
	});

	test('with very many bad rows names the first', async () => {
		const requests = Array.from({length: 50_000}, () => ({step: 0}));
		await expect(readResult(writeTempFile({...createSmallResult(), requests}))).rejects.toThrow(
			/damaged at requests\[0\]\.outcome/,
		);
	});

	test('names the line at which it is broken, after any number of rows', async () => {
		const text = roundTripResult(createSmallResult()).replace('"client":', '"client" 1');
		const line = text.split('\n').findIndex(textLine => textLine.includes('"client"')) + 1;
		await expect(readResult(writeTempFile(text))).rejects.toThrow(`broken at line ${line}.`);
	});

	test.each([
		['as saved', roundTripResult(createSmallResult()).trimEnd()],
		['indented', JSON.stringify(createSmallResult(), null, '\t')],
	])('%s is reported as cut off at any truncation point', async (_, text) => {
		const property = fc.property(fc.integer({min: 1, max: text.length - 1}), async length => {
			await expect(readResult(writeTempFile(text.slice(0, length)))).rejects.toThrow(/is truncated/);
		});
		await fc.assert(property, {seed: 1, numRuns: 150});
	});
});

describe('a journal', () => {
	const {schema_version, generated, scenario, server} = createSmallResult();
	const plan = {name: 'x', concurrency: 1, requests: 3, prompt_tokens: 0, uncached_tokens: 0, output_tokens: 0};
	const records = [
		{type: 'run', schema_version, generated, scenario, server},
		{type: 'plan', step: 0, kind: 'other', levels: [plan]},
		{type: 'level', t_s: 0, step: 0, kind: 'other', plan},
		...createSmallResult().requests.map(request => ({type: 'request', request})),
	];

	test('gives every complete record when its last line is truncated', async () => {
		const result = await openAndValidate(`${toJsonLines(records)}{"type":"request","requ`);
		expect(result).toMatchObject({status: 'interrupted', levels: [{name: 'x', requests_ok: 2}]});
		expect(result.requests).toEqual(createSmallResult().requests);
	});

	test('opens though a power cut left zeros at its end', async () => {
		expect((await openAndValidate(toJsonLines(records) + '\0'.repeat(4096))).requests).toHaveLength(2);
	});

	test('is found from the name of a result that was never saved', async () => {
		const path = writeTempFile(toJsonLines(records), 'run.json.journal');
		expect((await readResult(path.replace(/\.journal$/, ''))).requests).toHaveLength(2);
	});

	test.each([
		[`${toJsonLines(records.slice(0, 2))}{"ty\n${toJsonLines(records.slice(2))}`, /line 3 is not a JSON object/],
		[toJsonLines([{...records[0], schema_version: 2}]), /newer format/],
		[toJsonLines([records[0], {type: 'level'}]), /damaged/],
	])('with defect %# is rejected with its cause', async (text, message) => {
		await expect(readResult(writeTempFile(text))).rejects.toThrow(message);
	});
});

test.each([
	[' \n', /is empty/],
	[{schema_version: 2, loops: 'reshaped'}, /newer format \(schema_version 2/],
	[{name: 'x', steps: [{kind: 'loop'}]}, /is a scenario/],
	['name: x\nsteps:\n  - kind: loop\n', /is a scenario/],
	[{name: 'a-package'}, /is not a result/],
	['[1, 2]', /is not a result/],
	[toJsonLines([{type: 'user'}, {type: 'assistant'}]), /is not a result/],
	['{\n"a": 1,\n"b" 2\n}', /broken at line 3/],
	[
		{...createSmallResult(), requests: [{...createSmallResult().requests[0], ttft_s: '1'}]},
		/damaged at requests\[0\]\.ttft_s: expected number/,
	],
	[{schema_version: 1, loops: [{levels: [{mode: 'warm'}]}]}, /damaged at loops\[0\]\.levels\[0\]\.agents/],
])('file %# is rejected with its cause', async (content, message) => {
	await expect(readResult(writeTempFile(content))).rejects.toMatchObject({
		errorKind: 'input',
		message: expect.stringMatching(message),
	});
});

test('a directory and a missing file are reported as such', async () => {
	await expect(readResult(createTempDirectory())).rejects.toThrow(/is a directory/);
	await expect(readResult(`${createTempDirectory()}/gone.json`)).rejects.toThrow(/no such file/);
});

describe('the latest result in a directory', () => {
	/** `files` is ordered from oldest to newest modification time. */
	function createDirectoryWithFiles(files) {
		const directory = createTempDirectory();
		for (const [index, [name, text]] of Object.entries(files).entries()) {
			writeFileSync(join(directory, name), text);
			utimesSync(join(directory, name), 1000 + index, 1000 + index);
		}
		return directory;
	}

	const unrelatedFiles = {
		'package.json': '{"name": "x"}',
		'scenario.json': '{"name": "x", "steps": []}',
		'commented.json': '{\n// a comment\n}',
		'foreign.json': '{"schema_version": 7}',
		'empty.json': '',
		'binary.json': '\0\0',
	};

	test('is found among newer files that are no results', async () => {
		const directory = createDirectoryWithFiles({
			'old.json': roundTripResult(createSmallResult()),
			'new.json': roundTripResult(createSmallResult()),
			...unrelatedFiles,
		});
		mkdirSync(join(directory, 'folder.json'));
		expect((await readLatestResult(directory)).path).toBe(join(directory, 'new.json'));
		await expect(readLatestResult(createDirectoryWithFiles(unrelatedFiles))).rejects.toThrow(/holds no result/);
	});

	test('is not an older one when the latest is damaged', async () => {
		const directory = createDirectoryWithFiles({
			'old.json': roundTripResult(createSmallResult()),
			'new.json': roundTripResult(createSmallResult()).slice(0, 500),
		});
		await expect(readLatestResult(directory)).rejects.toThrow(/new.json is truncated/);
	});
});

test('a file of loops keeps each configuration, and what it lacks is null', async () => {
	const level = {agents: 2, mode: 'warm', status: 'partial', turns_requested: 4, turns_ok: 3, per_turn: [{turn: 1}]};
	const createLoop = label => ({label, model: label, workload: {tool_words: 400}, levels: [level]});
	const result = await openAndValidate({
		schema_version: 1,
		hardware: {arch: 'x'},
		loops: [createLoop('a'), createLoop('b')],
	});
	expect(result.hardware).toMatchObject({arch: 'x', gpu: null});
	expect(result.loops).toMatchObject([
		{step: 0, label: 'a', levels: [{name: '2 warm', turns_failed: 1, prefix_cache_hit_rate: null}]},
		{step: 1, label: 'b'},
	]);
});

test("a matrix file's history rounds become cases", async () => {
	const history_round_data = [30, 10, 20].map((output_throughput, index) => ({
		case: `short128-64-c4-r${index + 1}`,
		num_prompts: 8,
		completed: 8,
		failed: 0,
		output_throughput,
	}));
	const long_context = [{target_context: 4096, status: 'PASS'}];
	const result = await openAndValidate({model: 'm', tensor_parallel: 8, core: [], history_round_data, long_context});
	expect(result.long_context).toMatchObject([{step: 1, status: 'PASS'}]);
	expect(result.matrices).toMatchObject([{tensor_parallel: 8, history_round_data}]);
	expect(result.matrices[0].core).toMatchObject([
		{
			input_tokens: 128,
			output_tokens: 64,
			concurrency: 4,
			rounds: 3,
			output_throughput: {median: 20, min: 10, max: 30},
		},
	]);
});

describe('a KV transfer file', () => {
	const createTransferRow = (ok, cached_followup, t_transfer_s) => ({
		input_tokens: 1000,
		t_prefill_s: 2,
		t_transfer_s,
		cached_followup,
		ok,
	});
	const openTransferFile = async raw =>
		(await openAndValidate({kv_bytes_per_token: 1e6, src_host: 'a', src_port: 1, dst_port: 2, raw, summary: []}))
			.kv_transfers[0];

	test('from a server that reports no hits is unknown, with its times summarised', async () => {
		const {summary} = await openTransferFile([createTransferRow(false, 0, 0.4), createTransferRow(false, 0, 0.6)]);
		expect(summary).toMatchObject([{n_ok: 0, n_unknown: 2, n_failed: 0, transfer_s_p50: 0.5, gb_per_s: 2, speedup: 4}]);
	});

	test('is not verified by a cached follow-up, but is refuted by a miss', async () => {
		const {raw, summary} = await openTransferFile([createTransferRow(true, 992, 0.5), createTransferRow(false, 0, 2)]);
		expect(raw).toMatchObject([{ok: null, ok_as_recorded: true}, {ok: false}]);
		expect(summary).toMatchObject([{n_unknown: 1, n_failed: 1, transfer_s_max: 0.5}]);
	});
});

describe('a sweep', () => {
	const createRequestRow = (prompt_logprobs, prompt_reuse, batch_wall_s, fields) => ({
		kind: 'request',
		case_idx: 1,
		n_prompts: 1,
		n_samples: 1,
		repeat: 0,
		ok: true,
		output_tokens: 100,
		prompt_logprobs,
		prompt_reuse,
		batch_wall_s,
		...fields,
	});

	test('gives the cost of logprobs and the gain from reuse when its last line is truncated', async () => {
		const rows = [
			{kind: 'meta', model: 'm', prompt_len: 1000, gen_max_tokens: 100},
			createRequestRow(0, 'same_prompt', 1),
			createRequestRow(1, 'same_prompt', 2),
			createRequestRow(0, 'unique_prompts', 2),
			createRequestRow(1, 'unique_prompts', 16),
		];
		const {status, sweeps} = await openAndValidate(`${toJsonLines(rows)}{"kind": "ca`);
		expect(status).toBe('interrupted');
		expect(sweeps).toMatchObject([{records: rows, logprobs_cost: expect.closeTo(4), reuse_gain: expect.closeTo(4)}]);
	});

	test('leaves failed and unfinished batches out of its times', () => {
		const createBatchRow = (repeat, seconds, ok = true) =>
			createRequestRow(0, 'same_prompt', seconds, {n_prompts: 2, repeat, ok});
		const {cases} = summarizeSweep([
			createBatchRow(0, 10),
			createBatchRow(0, 10),
			createBatchRow(1, 1),
			createBatchRow(1, 1, false),
			createBatchRow(2, 1),
		]);
		expect(cases).toMatchObject([{repeats: 3, requests_ok: 4, requests_failed: 1, batch_wall_s: 10, output_tok_s: 20}]);
	});
});

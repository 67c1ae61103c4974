import {parse} from 'csv-parse/sync';
import {describe, expect, test} from 'vitest';
import {buildBaselineEvidence} from '../../source/check/baseline/claims.ts';
import {evaluateCheck} from '../../source/check/gate.ts';
import junit from '../../source/check/junit.ts';
import {parseKeyValueFlag} from '../../source/cli/flags.ts';
import csvLines from '../../source/report/exports/csv.ts';
import html from '../../source/report/exports/html.ts';
import markdown from '../../source/report/exports/markdown.ts';
import vllm from '../../source/report/exports/vllm.ts';
import {readResult} from '../../source/results/store/read.ts';
import {computeResultVerdict} from '../../source/results/verdict.ts';
import {parseRequirements} from '../../source/schema/requirements.ts';
import {createLoopResult, writeTempFile} from '../helpers/results.js';

const formatCsv = result => [...csvLines(result)].join('');
const evaluateGate = (result, criteria) => evaluateCheck(result, criteria).gate;

const releasedCheckPath = new URL('../../fixtures/released/1/check.json', import.meta.url).pathname;

/** Loads a passing check whose turns have 0.3 s TTFT and 1 s end-to-end latency, then applies `mutateResult`. */
async function loadCheckResult(mutateResult = () => {}) {
	const result = await readResult(releasedCheckPath);
	const turns = result.requests.filter(request => request.turn !== null);
	for (const turn of turns)
		Object.assign(turn, {ttft_s: 0.3, e2e_s: 1, stall_s: 0.04, decode_tok_s: 25, buffered: false});
	const [warm, cold] = result.loops[0].levels;
	warm.decode_tok_s_per_stream = cold.decode_tok_s_per_stream = 25;
	Object.assign(result.server, {window: 128_000, pool_tokens: 400_000});
	result.capacity.pool_tokens = null;
	result.findings = [];
	mutateResult({result, turns, warm, cold});
	return result;
}

const buildRequirements = (...pairs) => ({
	requirements: parseRequirements(parseKeyValueFlag({require: pairs}, 'require')),
});
const createFinding = (code, severity = 'warning') => ({
	code,
	severity,
	step: null,
	level: null,
	message: 'Seen.',
	advice: '',
});
const loadResultWithFinding = (...findingArguments) =>
	loadCheckResult(({result}) => result.findings.push(createFinding(...findingArguments)));
const getLineStatus = (gate, name) => gate.lines.find(line => line.name === name).status;

test('a healthy check passes, and reports its measurements', async () => {
	expect(evaluateGate(await loadCheckResult())).toMatchObject({
		pass: true,
		reasons: [],
		warnings: [],
		verdict: expect.stringMatching(/^PASS: 6 tool checks passed, and 12 turns .* with 74% cache hits\.$/),
	});
});

describe('the cache', () => {
	test.each([
		['cache_off', 'the cache is off'],
		['cache_no_gain', 'hits save no time'],
		['routing', 'different replicas'],
	])('%s fails unless no cache is required', async (code, expectedText) => {
		const result = await loadResultWithFinding(code);
		const gate = evaluateGate(result);
		expect([gate.pass, getLineStatus(gate, 'warm loop'), getLineStatus(gate, 'cold loop')]).toEqual([
			false,
			'fail',
			'pass',
		]);
		const relaxedGate = evaluateGate(result, buildRequirements('hit_rate=0'));
		expect([relaxedGate.pass, getLineStatus(relaxedGate, 'warm loop')]).toEqual([true, 'warning']);
		expect(relaxedGate.verdict).toContain(expectedText);
		expect(relaxedGate.warnings).toContain(code);
	});

	test('that is off fails a check of cold turns alone', async () => {
		const result = await loadResultWithFinding('cache_off');
		result.loops[0].levels.shift();
		expect(getLineStatus(evaluateGate(result), 'cache')).toBe('fail');
	});

	test('an info finding on routing does not fail the check', async () => {
		expect(evaluateGate(await loadResultWithFinding('routing', 'info'))).toMatchObject({pass: true, warnings: []});
	});

	test('a hit rate far below that of a perfect cache is a warning', async () => {
		const gate = evaluateGate(await loadCheckResult(({warm}) => Object.assign(warm, {prefix_cache_hit_rate: 0.17})));
		expect(getLineStatus(gate, 'warm loop')).toBe('warning');
		expect(gate.verdict).toMatch(/^PASS.*Warning: the cache hit rate is 17%/);
	});

	test('an unreported hit rate is unknown, and no warning', async () => {
		const gate = evaluateGate(await loadCheckResult(({warm}) => Object.assign(warm, {prefix_cache_hit_rate: null})));
		expect([getLineStatus(gate, 'cache'), gate.warnings]).toEqual(['info', []]);
		expect(gate.verdict).toMatch(/^PASS.*Neither token counts nor TTFT show whether the prefix cache works/);
	});
});

test('a warning qualifies a pass, and any error fails', async () => {
	expect(evaluateGate(await loadResultWithFinding('slow_tail')).verdict).toMatch(/^PASS.*Warning: some requests hang/);
	expect(evaluateGate(await loadResultWithFinding('anything', 'error')).verdict).toBe('FAIL: Seen.');
});

test('a rejection that a capacity search provokes intentionally does not fail the check', async () => {
	const result = await loadCheckResult(({result, turns}) => {
		result.levels.push({...result.levels[1], index: 9, role: 'probe', concurrency: 8, requests_failed: 1});
		result.requests.push({...turns[0], level_index: 9, outcome: 'error', fault: 'rate_limited'});
	});
	expect(evaluateGate(result).pass).toBe(true);
	result.requests.at(-1).fault = 'server_error';
	expect(evaluateGate(result).reasons).toEqual([expect.stringMatching(/^1 of \d+ requests failed/)]);
});

test('an unfinished check fails', async () => {
	const result = await loadCheckResult(({result}) =>
		Object.assign(result, {status: 'interrupted', status_reason: 'Ctrl-C'}),
	);
	expect(evaluateGate(result).reasons).toEqual(['Stopped early: Ctrl-C']);
});

test.each([
	['ttft_s', 2, 5, /5\.00 s in "1 warm".* at most 2\.00 s/],
	['stall_s', 0.5, 2, /2\.00 s .* at most 500 ms/],
	['e2e_s', 1, 1.0001, /1\.0001.* at most 1\.00 s/],
	['decode_tok_s', 20, 4, /4\.00 tok\/s .* at least 20\.0 tok\/s/],
])(
	'one turn in six that violates slo.%s fails, with the measured value and the limit',
	async (key, limit, measuredValue, reason) => {
		const result = await loadCheckResult(({result}) => Object.assign(result.scenario.steps[1], {slo: {[key]: limit}}));
		expect(getLineStatus(evaluateGate(result), `slo ${key}`)).toBe('pass');
		result.requests.find(request => request.turn === 4)[key] = measuredValue;
		expect(evaluateGate(result).reasons).toEqual([expect.stringMatching(reason)]);
	},
);

describe('--require', () => {
	test('shows enough digits to tell the value from the limit', async () => {
		const hitRates = {prefix_cache_hit_rate: 0.797, prefix_cache_expected_hit_rate: 0.85};
		const result = await loadCheckResult(({warm}) => Object.assign(warm, hitRates));
		expect(evaluateGate(result, buildRequirements('hit_rate=80%')).reasons).toEqual([
			'The hit rate is 79.7% in "1 warm", and --require asks for at least 80%',
		]);
	});

	test.each([
		['ttft_s=300ms', 'ttft_s=0.29'],
		['stall_s=0.05s', 'stall-s=30 ms'],
		['decode_tok_s=25', 'decode_tok_s=26 tok/s'],
		['hit_rate=70%', 'hit_rate=0.9'],
		['window=128K', 'window=131,072'],
		['pool_tokens=400k', 'pool_tokens=1M'],
	])('%s is met, and %s is missed', async (metRequirement, violatedRequirement) => {
		const result = await loadCheckResult();
		expect(
			[metRequirement, violatedRequirement].map(pair => evaluateGate(result, buildRequirements(pair)).pass),
		).toEqual([true, false]);
	});

	test.each([
		['window=8K', ({result}) => Object.assign(result.server, {window: null})],
		['pool_tokens=8K', ({result}) => Object.assign(result.server, {pool_tokens: null})],
		['hit_rate=10%', ({warm}) => Object.assign(warm, {prefix_cache_hit_rate: null, prefix_cache_hit_estimate: 0.7})],
		['decode_tok_s=1', ({cold}) => Object.assign(cold, {decode_tok_s_per_stream: null})],
		['stall_s=9', ({turns}) => turns.map(turn => Object.assign(turn, {buffered: true}))],
	])('%s does not pass unmeasured', async (pair, mutateResult) => {
		expect(evaluateGate(await loadCheckResult(mutateResult), buildRequirements(pair)).reasons).toEqual([
			expect.stringContaining('could not be measured'),
		]);
	});

	test.each([
		[['ttft=2'], 'Did you mean ttft_s?'],
		[['ttft_s<2'], 'takes KEY=VALUE'],
		[['ttft_s='], 'takes a time'],
		[['ttft_s=1,5'], 'takes a time'],
		[['stall_s=-1'], 'takes a time'],
		[['hit_rate=60'], '0.6 or 60%'],
		[['window=big'], '64K'],
		[['window=8K', 'window=9K'], 'given twice'],
	])('%j is rejected', (pairs, message) => {
		expect(() => buildRequirements(...pairs)).toThrow(message);
	});
});

describe('a baseline', () => {
	const speedRow = {scope: '1 warm', metric: 'TTFT', unit: 's', before: 1, after: 1, change: 0, interval: [-1, 1]};
	const contextLengthRow = {
		scope: 'server',
		metric: 'window',
		stated: true,
		unit: 'count',
		before: 9000,
		after: 8000,
		change: null,
		interval: null,
	};
	async function evaluateAgainstBaseline(rows, unmatchedScopes = [], isStrict = true) {
		const differences = {
			speedRows: rows.filter(row => row.unit === 's'),
			outcomeRows: rows.filter(row => row.unit !== 's'),
			clientRows: [],
			modelChanges: [],
			serverChanges: [],
			workloadChanges: [],
			drift: null,
			unmatchedScopes,
		};
		const baseline = buildBaselineEvidence(differences, 'good.json', {isStrict, threshold: 5, fix: null});
		return evaluateGate(await loadCheckResult(), {baseline});
	}

	test('fails for any row that is worse, and names it', async () => {
		const gate = await evaluateAgainstBaseline([
			{...speedRow, verdict: 'same'},
			{...contextLengthRow, verdict: 'worse'},
		]);
		expect(gate.verdict).toBe('FAIL: It is worse than the baseline in context length.');
		expect(gate.lines).toContainEqual(expect.objectContaining({status: 'fail', text: 'context length: 9,000 → 8,000'}));
	});

	test('that is only remembered gives no warning for noise, and does not claim the same speed', async () => {
		const gate = await evaluateAgainstBaseline(
			[{...speedRow, after: 1.4, change: 0.4, verdict: 'inconclusive'}],
			[],
			false,
		);
		expect(gate.verdict).toMatch(/^PASS: Noise could hide a change of speed against the baseline: TTFT/);
		expect(gate.warnings).toEqual([]);
	});

	test('fails where no speed could be compared', async () => {
		expect((await evaluateAgainstBaseline([{...contextLengthRow, verdict: 'same'}])).pass).toBe(false);
	});

	test('adds a warning to the pass if noise or missing data makes it inconclusive', async () => {
		const unchangedRow = {...speedRow, verdict: 'same'};
		expect((await evaluateAgainstBaseline([unchangedRow])).warnings).toEqual([]);
		expect((await evaluateAgainstBaseline([{...speedRow, verdict: 'inconclusive'}])).verdict).toContain(
			'Noise could hide',
		);
		const tripledRow = {...speedRow, after: 3, change: 2, verdict: 'inconclusive'};
		expect((await evaluateAgainstBaseline([unchangedRow, tripledRow])).verdict).toContain(
			'TTFT 1.00 s → 3.00 s (1 warm)',
		);
		const unreportedRow = {...contextLengthRow, after: null, verdict: 'inconclusive'};
		expect((await evaluateAgainstBaseline([unchangedRow, unreportedRow])).verdict).toContain(
			'Not compared with the baseline: context length.',
		);
		expect((await evaluateAgainstBaseline([unchangedRow], ['1 cold'])).verdict).toContain(
			'Not compared with the baseline: 1 cold.',
		);
	});
});

test('a failed check of 0.2.0, which has no claims, still fails when it is opened', async () => {
	const {claims: _, ...savedResult} = evaluateCheck(await loadCheckResult(), buildRequirements('window=1M'));
	const {blockingClaims} = computeResultVerdict(await readResult(writeTempFile(savedResult)));
	expect(blockingClaims).toMatchObject([{id: 'requirement', subject: 'window', status: 'fail'}]);
});

describe('exports', () => {
	async function createFailedCheck(mutateResult) {
		const result = await loadCheckResult(mutateResult);
		return evaluateCheck(result, buildRequirements('window=1M'));
	}

	test('open with the gate and its reasons', async () => {
		const result = await createFailedCheck();
		const [reason] = result.gate.reasons;
		expect(markdown(result).split('\n')[0]).toBe(`**FAIL: ${reason}.**`);
		expect(html(result)).toContain(`<body>\n<p class="gate error">FAIL: ${reason}.</p>`);
		expect(
			parse(formatCsv(result))
				.slice(0, 2)
				.map(row => row.slice(0, 3)),
		).toEqual([
			['gate', 'gate_reasons', 'step'],
			['FAIL', reason, '0'],
		]);
		expect(Object.entries(JSON.parse(vllm(result).split('\n')[0])).slice(0, 2)).toEqual([
			['turnscope_gate', 'FAIL'],
			['turnscope_gate_reasons', [reason]],
		]);
	});

	test('junit has a test case for each line, and only characters that XML allows', async () => {
		const unsafeXmlText = '</failure>]]> & "\u0000\u001B[31m\uFFFF\uD800 😀';
		const result = await createFailedCheck(({result}) =>
			Object.assign(result.toolcalls[0].checks[0], {detail: unsafeXmlText}),
		);
		const report = junit(result);
		expect(report).toContain(`tests="${result.gate.lines.length}" failures="1"`);
		expect(report.match(/<testcase /g)).toHaveLength(result.gate.lines.length);
		expect(report.match(/<\/failure>/g)).toHaveLength(1);
		expect(report).toContain('😀');
		expect(report.replace(/[\n\t]/g, '')).not.toMatch(/[\p{Cc}\p{Surrogate}\uFFFF]|\]\]>|&(?!#\d+;)/u);
	});

	test('a check of 0.1.0, which has no gate, is evaluated for junit; any other run is rejected', async () => {
		const result = await readResult(releasedCheckPath);
		expect(result.gate).toBeNull();
		expect(junit(result)).toMatch(/failures="0".*name="path_argument".*name="cold loop".*name="requests"/s);
		expect(formatCsv(result)).toMatch(/^step,/);
		expect(() => junit(createLoopResult())).toThrow('turnscope check');
	});
});

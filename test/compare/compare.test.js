import {describe, expect, test} from 'vitest';
import {compareResults} from '../../source/compare/compare.ts';
import {formatComparisonReport} from '../../source/compare/report/text.ts';
import {createEmptyResult} from '../../source/results/empty.ts';
import {summarizeTransfers} from '../../source/steps/kv-transfer/size-summaries.ts';
import {summarizeRounds} from '../../source/steps/matrix/rounds.ts';
import {diffConfigurations} from '../../source/steps/shared/comparison/configuration-diff.ts';
import {summarizeSweep} from '../../source/steps/sweep/cases.ts';
import {runCli} from '../helpers/cli.js';
import {createLoopResult, createResult, realisticNoise, workloadShapes, writeTempFile} from '../helpers/results.js';

const comparePair = (before, after, options) =>
	compareResults(
		[
			{name: 'a.json', result: before},
			{name: 'b.json', result: after},
		],
		options,
	);
const findRow = ({rows}, scope, metric) => rows.find(row => row.scope === scope && row.metric === metric);
const getUnmatchedReasons = ({files}) => files[0].unmatched.map(({scope, reason}) => `${scope}: ${reason}`);
const createSingleAgentResult = options => createLoopResult({shape: workloadShapes.single, ...options});

function editResult(result, mutateLevel) {
	mutateLevel(result.loops[0].levels[0], result);
	return result;
}

const withToolChecks = (result, passes) =>
	createResult({
		...result,
		toolcalls: [{step: 1, passed: 0, total: 2, checks: Object.entries(passes).map(([name, pass]) => ({name, pass}))}],
	});

describe('loops', () => {
	test.each([workloadShapes.agents, {...workloadShapes.single, turns: 1}])(
		'a noisy file is the same as itself',
		shape => {
			const result = createLoopResult({shape, noise: realisticNoise});
			expect(new Set(comparePair(result, result).rows.map(row => row.verdict))).toEqual(new Set(['same']));
		},
	);

	test('a slower first token is worse by its true size, and the reverse is better', () => {
		const comparison = comparePair(createSingleAgentResult(), createSingleAgentResult({ttft: 1.3}));
		const row = findRow(comparison, '1 warm', 'TTFT');
		expect(comparison.verdict).toBe('worse');
		expect(row.change).toBeCloseTo(0.3);
		expect(row.interval[0]).toBeGreaterThan(0.2);
		expect(row.interval[1]).toBeLessThan(0.4);
		expect(findRow(comparison, '1 warm', 'decode').verdict).toBe('same');
		expect(comparePair(createSingleAgentResult({ttft: 1.3}), createSingleAgentResult()).verdict).toBe('better');
	});

	test('one worse row outweighs better ones', () => {
		expect(comparePair(createSingleAgentResult(), createSingleAgentResult({ttft: 1.3, decode: 0.5})).verdict).toBe(
			'worse',
		);
	});

	test('a change under the threshold is the same', () => {
		expect(comparePair(createSingleAgentResult(), createSingleAgentResult({ttft: 1.3}), {threshold: 40}).verdict).toBe(
			'same',
		);
	});

	test('a doubling from 2 ms is below the timing resolution', () => {
		expect(comparePair(createSingleAgentResult({ttft: 0.008}), createSingleAgentResult({ttft: 0.016})).verdict).toBe(
			'same',
		);
	});

	test('the text explains why a large change is the same, and why a typical value is far from the mean', () => {
		const renderComparison = (before, after) =>
			formatComparisonReport(comparePair(createSingleAgentResult(before), createSingleAgentResult(after)), {
				columns: 200,
				color: false,
			});
		expect(renderComparison({ttft: 0.008}, {ttft: 0.016})).toContain(
			"up to 3.00 ms of a change can be turnscope's own timing",
		);
		const lateSlowdown = {ttft: turn => (turn > 8 ? 30 : 1)};
		expect(renderComparison(lateSlowdown, lateSlowdown)).toMatch(
			/1 warm, TTFT: this is the geometric mean.* The arithmetic mean went \d\.\d+ s → /,
		);
		expect(renderComparison({}, {})).not.toMatch(/own timing|geometric mean|longest time of each run/);
	});

	test('a change that the delays of a busy client explain is the same, up to 20 ms', () => {
		const createBusyClientResult = ttft => ({
			...createSingleAgentResult({ttft}),
			client: {...createSingleAgentResult().client, event_loop_delay_p99_ms: 500},
		});
		expect(comparePair(createSingleAgentResult(), createSingleAgentResult({ttft: 1.07})).verdict).not.toBe('same');
		expect(comparePair(createSingleAgentResult(), createBusyClientResult(1.07)).verdict).toBe('same');
		expect(comparePair(createSingleAgentResult(), createBusyClientResult(1.3)).verdict).toBe('worse');
	});

	test('one slow turn is reported but is not a regression, and a slowdown in the last three turns is one', () => {
		const outlierComparison = comparePair(
			createSingleAgentResult(),
			createSingleAgentResult({ttft: turn => (turn === 16 ? 8 : 1)}),
		);
		expect(outlierComparison.verdict).toBe('inconclusive');
		expect(findRow(outlierComparison, '1 warm', 'TTFT')).toMatchObject({verdict: 'same', outliers: 1});
		expect(findRow(outlierComparison, '1 warm', 'worst TTFT').note).toBe(
			'1 of 16 came late in the later run (warm turn 16: 225 ms → 1.80 s)',
		);
		const lateSlowdownComparison = comparePair(
			createSingleAgentResult(),
			createSingleAgentResult({ttft: turn => (turn >= 14 ? 8 : 1)}),
		);
		expect(findRow(lateSlowdownComparison, '1 warm', 'TTFT, turn 14 on')).toMatchObject({
			verdict: 'worse',
			change: expect.closeTo(7),
		});
	});

	test('agents that only trade TTFT for decoding time are not worse, but a slower prefill is', () => {
		const createFourAgentResult = options =>
			createLoopResult({shape: {...workloadShapes.single, agents: [4]}, ...options});
		const tradeoffComparison = comparePair(createFourAgentResult(), createFourAgentResult({ttft: 1.3, decode: 0.935}));
		expect(findRow(tradeoffComparison, '4 warm', 'TTFT')).toMatchObject({
			verdict: 'inconclusive',
			note: expect.stringMatching(/queued/),
		});
		expect(tradeoffComparison.verdict).not.toMatch(/worse|better/);
		expect(comparePair(createFourAgentResult(), createFourAgentResult({ttft: 1.3})).verdict).toBe('worse');
	});

	test('noise that could hide a change is inconclusive', () => {
		const getAlternatingFactor = turn => (turn % 2 ? 1.6 : 1 / 1.6);
		expect(
			comparePair(
				createSingleAgentResult(),
				createSingleAgentResult({ttft: getAlternatingFactor, decode: getAlternatingFactor}),
			).verdict,
		).toBe('inconclusive');
	});

	test.each([
		['cache hits', level => Object.assign(level, {prefix_cache_hit_rate: 0.4})],
		['failed turns', level => Object.assign(level, {turns_failed: 1, turns_ok: 15})],
		['over the window', level => Object.assign(level, {turns_over_window: 4, turns_ok: 12})],
		['truncated turns', level => Object.assign(level, {status: 'truncated'})],
	])('a loss in %s is a regression', (metric, mutateLevel) => {
		const comparison = comparePair(createSingleAgentResult(), editResult(createSingleAgentResult(), mutateLevel));
		expect(comparison.rows.filter(row => row.verdict === 'worse').map(row => row.metric)).toEqual([metric]);
	});

	test('truncated prompts give no percentage', () => {
		const after = editResult(createSingleAgentResult({ttft: 0.2}), level =>
			Object.assign(level, {status: 'truncated'}),
		);
		expect(comparePair(createSingleAgentResult(), after).rows.map(row => row.change)).toEqual([null]);
	});

	test('a metric that one run lacks gives no percentage', () => {
		const after = editResult(createSingleAgentResult(), level => {
			for (const turn of level.per_turn) turn.decode_tok_s_per_stream = null;
		});
		expect(findRow(comparePair(createSingleAgentResult(), after), '1 warm', 'decode')).toMatchObject({
			change: null,
			verdict: 'inconclusive',
		});
	});

	test('a shorter run is compared over the turns that both have', () => {
		const comparison = comparePair(
			createSingleAgentResult(),
			createSingleAgentResult({shape: {...workloadShapes.single, turns: 4}}),
		);
		expect(comparison.verdict).toBe('inconclusive');
		expect(getUnmatchedReasons(comparison)).toEqual(['1 warm: 12 turns finished only before']);
		expect(findRow(comparison, '1 warm', 'TTFT').verdict).toBe('same');
		expect(findRow(comparison, '1 warm', 'cache hits').verdict).toBe('same');
		expect(findRow(comparison, '1 warm', 'throughput').change).toBeNull();
		expect(comparison.files[0].setup).toEqual([{name: 'loop.turns', before: '16', after: '4'}]);
	});

	test('different workloads are named and not compared, though the tool checks agree', () => {
		const comparison = comparePair(
			withToolChecks(createSingleAgentResult(), {a: true}),
			withToolChecks(createSingleAgentResult({firstTurnTokens: 9000}), {a: true}),
		);
		expect(comparison.verdict).toBe('inconclusive');
		expect(getUnmatchedReasons(comparison)).toEqual([
			'loop: the workloads differ: tokens in the first prompt 2306 → 9000',
		]);
	});

	test('prompts of different sizes are not compared, whatever the workload says', () => {
		const after = editResult(createSingleAgentResult({firstTurnTokens: 9000}), (_, result) =>
			Object.assign(result.loops[0], {workload: {}}),
		);
		expect(getUnmatchedReasons(comparePair(createSingleAgentResult(), after))).toEqual([
			'1 warm: the prompts differ in size: 2306 → 9000 tokens at turn 1',
		]);
	});

	test('levels are matched by agents and mode', () => {
		const comparison = comparePair(
			createSingleAgentResult(),
			createSingleAgentResult({shape: {...workloadShapes.single, agents: [4]}}),
		);
		expect(getUnmatchedReasons(comparison)).toEqual(['1 warm: ran only before', '4 warm: ran only after']);
	});

	test('a colon in a label stays in the configuration', () => {
		const labeledResult = createResult({
			loops: ['kv: fp8', 'kv: auto'].map(label => ({...createSingleAgentResult().loops[0], label})),
		});
		expect(comparePair(labeledResult, labeledResult).rows[0]).toMatchObject({
			configuration: 'kv: fp8',
			level: '1 warm',
		});
	});

	test('one inconclusive row makes the verdict inconclusive', () => {
		const after = editResult(createSingleAgentResult(), level => Object.assign(level, {prefix_cache_hit_rate: null}));
		const {rows, verdict} = comparePair(createSingleAgentResult(), after);
		expect(rows.filter(row => row.verdict !== 'same')).toMatchObject([{metric: 'cache hits'}]);
		expect(verdict).toBe('inconclusive');
	});

	test('hit rates that are estimated from timing get no row, and are named', () => {
		const createEstimatedResult = () =>
			editResult(createSingleAgentResult(), level =>
				Object.assign(level, {prefix_cache_hit_rate: null, prefix_cache_hit_estimate: 0.8}),
			);
		const comparison = comparePair(createEstimatedResult(), createEstimatedResult());
		expect(findRow(comparison, '1 warm', 'cache hits')).toBeUndefined();
		expect(formatComparisonReport(comparison, {columns: 100, color: false})).toMatch(
			/^b.json is the same as a.json: .*\nNot compared: 1 warm cache hits/,
		);
	});

	test.each([
		[0.5, 'inconclusive'],
		[1, 'inconclusive'],
		[2, 'worse'],
	])('a run that was stopped before a level, with %d times the TTFT, is %s', (ttft, verdict) => {
		const completeResult = createLoopResult({shape: {...workloadShapes.single, agents: [1, 4]}});
		expect(comparePair(completeResult, {...createSingleAgentResult({ttft}), status: 'interrupted'}).verdict).toBe(
			verdict,
		);
	});

	test('a turn that only the quickest agents of a stopped baseline finished is not compared', () => {
		const createFourAgentResult = options =>
			createLoopResult({shape: {...workloadShapes.single, agents: [4], turns: 1}, ...options});
		const interruptedResult = editResult(createFourAgentResult({ttft: 0.25}), (level, result) => {
			level.status = 'interrupted';
			result.status = 'interrupted';
			result.requests.length = 1;
		});
		expect(comparePair(interruptedResult, createFourAgentResult()).verdict).toBe('inconclusive');
	});

	test('a level that only one run has makes the verdict inconclusive', () => {
		const twoLevelResult = createLoopResult({shape: {...workloadShapes.single, agents: [1, 4]}});
		expect([
			comparePair(twoLevelResult, createSingleAgentResult()).verdict,
			comparePair(createSingleAgentResult(), twoLevelResult).verdict,
		]).toEqual(['inconclusive', 'inconclusive']);
	});

	test('configurations are matched by label, not by index', () => {
		const createLabeledLoop = (label, ttft) => ({...createSingleAgentResult({ttft}).loops[0], label});
		const createResultWithLoops = loops => createResult({loops});
		const comparison = comparePair(
			createResultWithLoops([createLabeledLoop('x', 1), createLabeledLoop('y', 3)]),
			createResultWithLoops([createLabeledLoop('y', 3), createLabeledLoop('x', 1)]),
		);
		expect(comparison.verdict).toBe('same');
		expect(findRow(comparison, 'y: 1 warm', 'TTFT').change).toBe(0);
	});
});

describe('other measurements', () => {
	test('a lost tool check is a regression, even where another is gained', () => {
		const comparison = comparePair(withToolChecks({}, {a: true, b: false}), withToolChecks({}, {a: null, b: true}));
		expect(comparison.rows).toMatchObject([{verdict: 'worse', note: 'lost a; gained b'}]);
	});

	test('lost capacity is a regression, unless the search was capped', () => {
		const createCapacityResult = (agents, limit) =>
			createResult({capacity: {context_tokens: 20_000, cached_agents: agents, measured_agents: agents, limit}});
		expect(comparePair(createCapacityResult(4, 'kv_pool'), createCapacityResult(3, 'kv_pool')).verdict).toBe('worse');
		expect(comparePair(createCapacityResult(4, 'kv_pool'), createCapacityResult(3, 'max_agents')).verdict).toBe(
			'inconclusive',
		);
	});

	test.each([
		['PASS', 'same'],
		['FAIL', 'worse'],
		['SKIPPED', 'worse'],
		['INCONCLUSIVE', 'inconclusive'],
	])('a needle that goes from PASS to %s is %s', (status, verdict) => {
		const createNeedleResult = status =>
			createResult({long_context: [{step: 0, target_context: 65_536, ttft_s: 7, status}]});
		expect(comparePair(createNeedleResult('PASS'), createNeedleResult(status)).verdict).toBe(verdict);
	});

	function createMatrixResult({slow = 1, inputTokens = 128} = {}) {
		const cases = [1, 4, 8].map(concurrency => {
			const name = `c${concurrency}`;
			const rounds = [0.99, 1, 1.01].map((jitter, repeat) => ({
				case: name,
				repeat,
				num_prompts: 8,
				completed: 8,
				failed: 0,
				median_ttft_ms: 100 * concurrency * jitter * (concurrency === 8 ? slow : 1),
				output_throughput: 50 * concurrency * jitter,
			}));
			const shape = {case: name, input_tokens: inputTokens, output_tokens: 64, concurrency, num_prompts: 8};
			return {rounds, summary: {...shape, ...summarizeRounds(rounds)}};
		});
		const [core, core_round_data] = [cases.map(item => item.summary), cases.flatMap(item => item.rounds)];
		return createResult({matrices: [{step: 0, core, core_round_data}]});
	}

	test('one slower matrix case is found, and cases of another size are not compared', () => {
		const {rows} = comparePair(createMatrixResult(), createMatrixResult({slow: 1.2}));
		expect(rows.filter(row => row.verdict === 'worse')).toMatchObject([{scope: 'c8', metric: 'TTFT'}]);
		expect(getUnmatchedReasons(comparePair(createMatrixResult(), createMatrixResult({inputTokens: 256})))).toContain(
			'c1: the workloads differ: tokens in a prompt 128 → 256',
		);
	});

	function createSweepResult(getWallTime_s) {
		const records = [0, 1].flatMap(prompt_logprobs =>
			[1, 2, 4, 8, 16].map(n_samples => ({
				kind: 'request',
				case_idx: n_samples + 100 * prompt_logprobs,
				n_prompts: 1,
				n_samples,
				prompt_logprobs,
				prompt_reuse: 'same_prompt',
				ok: true,
				output_tokens: 256 * n_samples,
				batch_wall_s: getWallTime_s(n_samples, prompt_logprobs),
			})),
		);
		return createResult({
			sweeps: [{step: 0, api: 'openai', prompt_len: 100, gen_max_tokens: 256, ...summarizeSweep(records)}],
		});
	}

	test('a sweep whose logprobs got slower is worse in that group alone', () => {
		const comparison = comparePair(
			createSweepResult(samples => 9 + samples),
			createSweepResult((samples, logprobs) => (9 + samples) * (logprobs ? 1.25 : 1)),
		);
		expect(findRow(comparison, 'same+logprobs', 'throughput')).toMatchObject({
			verdict: 'worse',
			change: expect.closeTo(-0.2),
		});
		expect(findRow(comparison, 'same prompts', 'throughput').verdict).toBe('same');
	});

	test.each([
		[null, 'same'],
		[false, 'worse'],
	])('a verified transfer whose ok becomes %s is %s', (ok, verdict) => {
		const createTransferResult = ok => {
			const rows = [512, 1024].map(input_tokens => ({input_tokens, t_transfer_s: 0.1, t_prefill_s: 1, ok}));
			return createResult({
				kv_transfers: [{step: 0, src_port: 1, dst_port: 2, summary: summarizeTransfers(rows, null)}],
			});
		};
		expect(comparePair(createTransferResult(true), createTransferResult(ok)).verdict).toBe(verdict);
	});

	test('a step kind without a section is compared through its requests', () => {
		const createOtherKindResult = options => ({
			...createSingleAgentResult(options),
			loops: [],
			scenario: {name: 'x', steps: [{kind: 'other'}]},
		});
		expect(
			findRow(comparePair(createOtherKindResult(), createOtherKindResult({decode: 1.25})), '1 warm', 'decode'),
		).toMatchObject({
			verdict: 'worse',
			change: expect.closeTo(-0.2),
		});
	});
});

describe('server-reported limits', () => {
	const defaultLimits = {window: 131_072, pool_tokens: 400_000, slots: 8, prefix_caching: true};
	const createResultWithLimits = server => ({
		...createSingleAgentResult(),
		server: {...createSingleAgentResult().server, ...defaultLimits, ...server},
	});

	test.each([
		['window', {window: 128_000}],
		['KV pool', {pool_tokens: 360_000}],
		['slots', {slots: 7}],
		['prefix cache', {prefix_caching: false}],
	])('less of the %s is worse at any threshold, and the reverse is better', (metric, reducedLimit) => {
		const {rows, verdict} = comparePair(createResultWithLimits(), createResultWithLimits(reducedLimit), {
			threshold: 50,
		});
		expect(rows.filter(row => row.verdict !== 'same')).toMatchObject([{scope: 'server', metric, stated: true}]);
		expect(verdict).toBe('worse');
		expect(comparePair(createResultWithLimits(reducedLimit), createResultWithLimits()).verdict).toBe('better');
	});

	test('KV cache capacity may vary by a few percent between starts, as may a context length that it bounds', () => {
		expect(comparePair(createResultWithLimits(), createResultWithLimits({pool_tokens: 388_000})).verdict).toBe('same');
		const createCapacityBoundResult = pool_tokens => createResultWithLimits({pool_tokens, window: pool_tokens - 6});
		expect(comparePair(createCapacityBoundResult(50_000), createCapacityBoundResult(49_000)).verdict).toBe('same');
	});

	test('a newly reported limit is no change, and one that is no longer reported is inconclusive', () => {
		expect(comparePair(createResultWithLimits({slots: null}), createResultWithLimits()).verdict).toBe('same');
		expect(comparePair(createResultWithLimits(), createResultWithLimits({slots: null})).verdict).toBe('inconclusive');
	});
});

test('configuration changes list the model, the context length and the dimensions', () => {
	const createConfiguredResult = (server, dimensions) =>
		createResult({server: {...createEmptyResult().server, ...server}, dimensions});
	expect(
		diffConfigurations(
			createConfiguredResult({model: 'a', window: 8192}, {}),
			createConfiguredResult({model: 'b', window: 4096}, {kv: 'fp8'}),
		),
	).toEqual([
		{name: 'model', before: 'a', after: 'b'},
		{name: 'window', before: '8192', after: '4096'},
		{name: 'kv', before: null, after: 'fp8'},
	]);
});

test.each([40, 80])('the text fits %d columns, includes a chart, and contains no escape sequence', columns => {
	const after = {...createLoopResult({ttft: turn => (turn > 9 ? 30 : 1.2)}), label: '\u001B]0;title\u0007\u001B[2Jfp8'};
	const text = formatComparisonReport(comparePair(createLoopResult(), after), {columns, color: false});
	expect(Math.max(...text.split('\n').map(line => line.length))).toBeLessThanOrEqual(columns);
	expect(text).toMatch(/^✘ fp8 is slower than a.json.*┤/s);
	expect(text).not.toContain('\u001B');
});

describe('the command', () => {
	test('exits 0 for the same, and 1 when any later file is worse', async () => {
		const [base, copy, slow] = [
			createSingleAgentResult(),
			createSingleAgentResult(),
			createSingleAgentResult({decode: 2}),
		].map(result => writeTempFile(result));
		expect(await runCli(['compare', base, copy])).toMatchObject({
			status: 0,
			stdout: expect.stringMatching(/^✔ \S+\s+is\s+the\s+same\s+as/),
		});
		const {status, stdout} = await runCli(['compare', base, copy, slow, '--json', '--threshold', '10%']);
		expect(status).toBe(1);
		expect(JSON.parse(stdout)).toMatchObject({
			verdict: 'worse',
			threshold: 0.1,
			files: [{verdict: 'same'}, {verdict: 'worse'}],
		});
	});

	test('rejects comparing a simulated run with a real one', async () => {
		const {status, stderr} = await runCli([
			'compare',
			writeTempFile(createSingleAgentResult()),
			writeTempFile({...createSingleAgentResult(), simulated: true}),
		]);
		expect(status).toBe(2);
		expect(stderr).toContain('one run is simulated and the other is real');
	});
});

import {createResultAggregator} from '../../source/results/aggregator.ts';
import {emptyRequestRecord, emptyServerMetrics} from '../../source/schema/empty.ts';
import {toolCheckNames} from '../../source/steps/toolcalls/names.ts';
import {createRecordBuilder} from '../helpers/records.js';

// Synthetic runs for screen tests, which would take too long to measure. Their records go through the real aggregator.

const createOneBasedRange = length => Array.from({length}, (_, index) => index + 1);

const server = {
	url: 'http://127.0.0.1:1',
	engine_name: 'vLLM',
	version: '0.28',
	model: 'made-up-27b',
	pool_tokens: 48_000,
	metrics: true,
};

const createLevelPlan = (name, {concurrency = 1, requests = 1, role = 'load'} = {}) => ({
	name,
	role,
	concurrency,
	requests,
	prompt_tokens: requests * 10_000,
	uncached_tokens: requests * 1000,
	output_tokens: requests * 128,
});

/**
 * Creates a builder for a run of one step, or for a watch if `kind` is null. `header` overrides fields of the first
 * record.
 */
export function createRunBuilder(kind, header = {}) {
	const [headerRecord] = createRecordBuilder({...server, ...header.server}, kind ? [{kind}] : []).records;
	const aggregator = createResultAggregator();
	aggregator.add({
		...headerRecord,
		label: '',
		...header,
		server: headerRecord.server,
		hardware: {...headerRecord.hardware, ...header.hardware},
	});
	let step = -1;
	let level_index = -1;
	let level = '';
	const builder = {
		t_s: 0,
		add: aggregator.add,
		plan(levels, params) {
			step++;
			level_index = -1;
			aggregator.add({type: 'plan', step, kind, levels, params});
		},
		begin(plan, params = null) {
			level_index++;
			level = plan.name;
			aggregator.add({type: 'level', t_s: builder.t_s, step, kind, plan, params});
		},
		/** Adds concurrent requests, and advances the clock to the end of the slowest. */
		send(requests) {
			const sent_s = builder.t_s;
			builder.t_s += Math.max(...requests.map(request => request.e2e_s ?? 1));
			for (const [index, overrides] of requests.entries()) {
				const request = {...emptyRequestRecord, step, level, level_index, agent: index + 1, sent_s, ...overrides};
				aggregator.add({type: 'request', t_s: builder.t_s, request});
			}
		},
		row: row => aggregator.add({type: 'row', row}),
		end: () => aggregator.add({type: 'level_end', t_s: builder.t_s, how: 'done'}),
		sample(sampleFields) {
			aggregator.add({
				type: 'server_sample',
				sample: {...emptyServerMetrics, asked_s: builder.t_s, t_s: builder.t_s, ...sampleFields},
			});
		},
		sampleGpus(count) {
			const gpus = createOneBasedRange(count).map(gpuNumber => ({
				index: gpuNumber - 1,
				name: 'RTX 5090',
				utilization: 0.97,
				vram_used_mib: 29_798,
				vram_total_mib: 32_154,
				power_w: 412,
				power_limit_w: 575,
				temperature_c: 71,
				throttle: gpuNumber === 1 ? ['power'] : [],
			}));
			if (count > 0) aggregator.add({type: 'gpu_sample', sample: {t_s: builder.t_s, gpus}});
		},
		live: (activity = {}) => aggregator.getSnapshot({t_s: builder.t_s, phase: null, requests: [], ...activity}),
		result: () => aggregator.getResult({status: 'complete', reason: null}),
	};
	return builder;
}

export const createConnectingSnapshot = (phase = 'connecting') =>
	createResultAggregator().getSnapshot({t_s: 0, phase, requests: []});

export const createFailure = error => ({outcome: 'error', error, fault: 'server_error'});

const createRequestMetrics = (ttft_s, decode_tok_s = 58) => ({
	ttft_s,
	e2e_s: ttft_s + 127 / decode_tok_s,
	decode_tok_s,
	prompt_tokens: 1000,
	output_tokens: 128,
});

const lastPromptTokens = 20_640;

/** Warm levels with several agents are predicted to overflow the KV cache at the middle turn. */
const createLoopParams = (turns, levels = []) => ({
	workload: {},
	slo: null,
	context_tokens: lastPromptTokens + 128,
	shared_tokens: 0,
	last_turn: turns,
	overflows: levels
		.filter(({agents = 1, mode = 'warm'}) => agents > 1 && mode === 'warm')
		.map(level => ({name: createLoopPlan(level).name, agents: level.agents, turn: turns / 2 + 1})),
});

const createLoopPlan = ({agents = 1, mode = 'warm', turns = 16, name = `${agents} ${mode}`}) =>
	createLevelPlan(name, {concurrency: agents, requests: agents * turns});

/**
 * With more than one agent, the second half of the turns miss the cache. `change` returns a turn's request overrides.
 */
function runLoopLevel(builder, level) {
	const {agents = 1, mode = 'warm', turns = 16, done = turns, change = () => ({})} = level;
	const getPromptTokens = turn => (lastPromptTokens * turn) / turns;
	builder.begin(createLoopPlan(level), {agents, mode});
	for (const turn of createOneBasedRange(done)) {
		const isCacheMiss = mode === 'cold' || (agents > 1 && turn > turns / 2);
		const expected_cached_tokens = mode === 'cold' ? 0 : getPromptTokens(turn - 1);
		const cached_tokens = isCacheMiss ? 0 : expected_cached_tokens;
		const request = {
			...createRequestMetrics(isCacheMiss ? (6.9 * turn) / done : 0.27, agents > 1 ? 24 : 58),
			turn,
			prompt_tokens: getPromptTokens(turn),
			expected_cached_tokens,
			cached_tokens,
			hit_rate: cached_tokens / getPromptTokens(turn),
			hit_source: 'usage',
		};
		const overrides = change(turn);
		builder.send(
			createOneBasedRange(agents).map(() => (overrides.error ? {turn, ...overrides} : {...request, ...overrides})),
		);
		builder.sample({
			running: Math.min(agents, 2),
			waiting: isCacheMiss && agents > 1 ? Math.floor(agents / 2) : 0,
			kv_usage: 0.4,
		});
	}
	if (done === turns) builder.end();
}

/** Builds one loop step per list of levels. A level whose `done` is less than its `turns` is left running. */
export function buildLoopRun(steps, header) {
	const builder = createRunBuilder('loop', header);
	for (const levels of steps) {
		builder.plan(levels.map(createLoopPlan), createLoopParams(levels[0].turns ?? 16, levels));
		for (const level of levels.filter(({done}) => done !== 0)) runLoopLevel(builder, level);
	}
	return builder;
}

/**
 * Snapshot in which the third of four levels is running. Of every four agents, one decodes, one prefills and two wait.
 */
export function createRunningSnapshot({agents = 4, turns = 16, gpus = 1, silent_s = 0, ...header} = {}) {
	const done = Math.floor(turns * 0.75);
	const hardware = gpus
		? {gpu: 'RTX 5090', gpu_source: 'this machine, by nvidia-smi'}
		: {gpu: null, gpu_source: 'the server is remote'};
	const levels = [{turns}, {turns, mode: 'cold'}, {agents, turns, done}, {agents, turns, mode: 'cold', done: 0}];
	const builder = buildLoopRun([levels], {hardware, ...header});
	builder.sampleGpus(gpus);
	const requests = createOneBasedRange(agents).map(agent => ({
		agent,
		turn: done,
		sent_s: builder.t_s + ((agent - 1) % 4) / 100,
		tokens: 15_750,
		decoding: agent % 4 === 1,
	}));
	return builder.live({t_s: builder.t_s + 2 + silent_s, requests});
}

export const createToolCheck = (name, pass, detail) => ({
	name,
	pass,
	detail,
	cause: null,
	flaws: [],
	finish: 'tool_calls',
	output_tokens: 73,
	latency_s: 1.32,
	reasoning_tokens_seen: false,
});

export function buildToolcallsRun(checks, header) {
	const builder = createRunBuilder('toolcalls', header);
	const plan = createLevelPlan('tools', {requests: checks.length});
	builder.plan([plan]);
	builder.begin(plan);
	for (const check of checks) {
		builder.send([createRequestMetrics(0.2)]);
		builder.row(check);
	}
	builder.end();
	return builder;
}

export const createProbe = (agents, fields) => ({
	agents,
	test: 'cache',
	pass: agents < 3,
	hit_rate: agents < 3 ? 0.99 : 0,
	hit_source: 'usage',
	ttft_s: agents < 3 ? 0.1 : 3.2,
	decode_tok_s: null,
	peak_running: null,
	slo_met: null,
	...fields,
});

/** If `searchResult` is null, the last probe is left running. */
export function buildCapacityRun(probes, searchResult, header) {
	const builder = createRunBuilder('loop', header);
	const createProbePlan = ({agents}) =>
		createLevelPlan(`probe ${agents}`, {concurrency: agents, requests: agents, role: 'probe'});
	builder.plan(probes.map(createProbePlan), createLoopParams(16));
	for (const probeRow of probes) {
		builder.begin(createProbePlan(probeRow));
		builder.send(createOneBasedRange(probeRow.agents).map(() => createRequestMetrics(0.1)));
		if (searchResult === null && probeRow === probes.at(-1)) return builder;
		builder.row({probe: probeRow});
		builder.end();
	}
	builder.row({found: searchResult});
	return builder;
}

export const twoAgentCapacity = {cached_agents: 2, measured_agents: 2, limit: 'kv_pool', ttft_s: 0.5, decode_tok_s: 44};

/** Builds three rounds of 22 cases. Level `runningLevel` (1-based) is left running. */
export function buildMatrixRun(runningLevel, header) {
	const builder = createRunBuilder('matrix', header);
	const cases = createOneBasedRange(22).map(ordinal => ({
		case: `case-${ordinal}`,
		input_tokens: 128 * 2 ** (ordinal % 8),
		output_tokens: 128,
		concurrency: 8,
		rate: null,
		num_prompts: 8,
		over_window: false,
	}));
	const rounds = createOneBasedRange(3).flatMap(repeat =>
		cases.map(shape => ({
			plan: createLevelPlan(`${shape.case} r${repeat}`, {concurrency: 8, requests: 8}),
			params: {case: shape.case, repeat},
		})),
	);
	builder.plan(
		rounds.map(({plan}) => plan),
		{cases, slo: null},
	);
	for (const [index, {plan, params}] of rounds.entries()) {
		builder.begin(plan, params);
		if (index + 1 === runningLevel) break;
		const shouldFail = request => index === 1 && request > 1;
		builder.send(
			createOneBasedRange(8).map(request =>
				shouldFail(request) ? createFailure('HTTP 500') : createRequestMetrics(0.09 * (index + 1)),
			),
		);
		builder.end();
	}
	return builder;
}

/** Builds a step in which each level has one request and records its `rows`. */
function buildRunFromRows(kind, params, levels, header) {
	const builder = createRunBuilder(kind, header);
	builder.plan(
		levels.map(({name}) => createLevelPlan(name)),
		params,
	);
	for (const {name, rows, params: levelParams, e2e_s = 1} of levels) {
		builder.begin(createLevelPlan(name), levelParams);
		builder.send([{...createRequestMetrics(0.2), e2e_s}]);
		for (const row of rows) builder.row(row);
		builder.end();
	}
	return builder;
}

function buildNeedleRun(header) {
	const outcomes = [
		['PASS', []],
		['FAIL', [0.5]],
		['INCONCLUSIVE', [0.1]],
	];
	const levels = outcomes.map(([status, missed_depths], index) => {
		const row = {
			target_context: 65_536 * 2 ** index,
			prompt_tokens: 57_344 * 2 ** index,
			ttft_s: 7 * 2 ** index,
			elapsed_s: 8 * 2 ** index,
			status,
			reason: index === 2 ? 'The prompt was cut short' : null,
			depths: [0.1, 0.5, 0.9],
			needle_fractions: [0.1, 0.5, 0.9],
			missed_depths,
		};
		return {name: `needle ${index}`, rows: [row]};
	});
	return buildRunFromRows('needle', undefined, levels, header);
}

/** Logprobs make a batch 1.79 times slower. If `failedPrompts` is set, a final, larger batch of that size fails. */
export function buildSweepRun(header, failedPrompts = 0) {
	const batches = createOneBasedRange(64).map(ordinal => ({
		n_prompts: 2 ** (ordinal % 4),
		n_samples: 2 ** ((ordinal >> 2) % 4),
		prompt_logprobs: (ordinal >> 4) % 2,
		prompt_reuse: (ordinal >> 5) % 2 ? 'unique_prompts' : 'same_prompt',
	}));
	if (failedPrompts > 0) batches.push({...batches[0], n_prompts: failedPrompts});
	const levels = batches.map((batch, case_idx) => ({
		name: `batch ${case_idx}`,
		params: {...batch, case_idx, repeat: 0},
		e2e_s: 2 * batch.n_prompts * batch.n_samples * (batch.prompt_logprobs ? 1.79 : 1),
		rows: createOneBasedRange(batch.n_prompts).map(req_idx => ({
			req_idx,
			ok: batch.n_prompts !== failedPrompts,
			output_tokens: 256 * batch.n_samples,
			ignored: null,
		})),
	}));
	return buildRunFromRows('sweep', {api: 'openai', prompt_len: 32_000, gen_max_tokens: 256}, levels, header);
}

function buildKvTransferRun(header) {
	const levels = createOneBasedRange(9).map(ordinal => ({
		name: `size ${ordinal}`,
		rows: [true, true, true, true, null].map(ok => ({
			input_tokens: 256 * 2 ** ordinal,
			t_prefill_s: 0.05 * 2 ** ordinal,
			t_transfer_s: 0.01 * 2 ** ordinal,
			t_followup_s: 0.02,
			ok,
			error: null,
		})),
	}));
	return buildRunFromRows('kv-transfer', {connector: 'nixl', kv_bytes_per_token: null}, levels, header);
}

/** Builds a ten-minute watch of a server without a decode time metric. */
function buildWatchRun(header) {
	const builder = createRunBuilder(null, header);
	let ttft_s_total = 0;
	for (const ordinal of createOneBasedRange(300)) {
		builder.t_s += 2;
		ttft_s_total += 3 * (0.2 + (ordinal % 7) / 10);
		builder.sample({
			running: 3,
			waiting: ordinal % 5,
			kv_usage: 0.4,
			ttft_count_total: 3 * ordinal,
			ttft_s_total,
			output_tokens_total: 240 * ordinal,
			prompt_tokens_total: 9000 * ordinal,
			queried_tokens_total: 9000 * ordinal,
			hit_tokens_total: 6930 * ordinal,
		});
	}
	builder.sampleGpus(2);
	return builder;
}

const [singleCall, , parallelCalls, fourthCheck] = toolCheckNames;

/** Builder of a finished run for each step kind. Each takes overrides for the run's header record. */
export const runBuilders = {
	toolcalls: header =>
		buildToolcallsRun(
			[
				createToolCheck(singleCall, true, 'get_weather({"city":"Helsinki"})'),
				createToolCheck(parallelCalls, false, `The call came as text: ${'<tool_call> '.repeat(12)}`),
				createToolCheck(fourthCheck, null, 'Out of tokens'),
			],
			header,
		),
	loop: header => buildLoopRun([[{}, {mode: 'cold'}, {agents: 4}]], header),
	capacity: header =>
		buildCapacityRun(
			[1, 2, 4, 3].map(agents => createProbe(agents)),
			twoAgentCapacity,
			header,
		),
	matrix: header => buildMatrixRun(null, header),
	needle: buildNeedleRun,
	sweep: buildSweepRun,
	'kv-transfer': buildKvTransferRun,
	watch: buildWatchRun,
};

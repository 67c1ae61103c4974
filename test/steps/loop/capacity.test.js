import {expect, test} from 'vitest';
import {getFindingCodes, runLoop, startTestServer} from '../../helpers/loop.js';
import {createChunk, sleepMilliseconds} from '../../helpers/mock-server.js';
import {startTestSimulator} from '../../helpers/simulator.js';
import {getSweepSize} from '../../helpers/sweeps.js';

const step = {
	agents: 'auto',
	search_only: true,
	turns: 8,
	first_turn_tokens: 2000,
	growth_tokens: 600,
	output_tokens: 64,
};
const contextTokens = 2000 + 7 * 600 + 64;
const computeCapacityTokens = agents => Math.round((agents + 0.5) * contextTokens);

/** Fast, but with decoding slow enough that streams measurably overlap. */
const speedSettings = {speed: 1, prefill_tok_s: 3e6, decode_tok_s: 1500, batch_slowdown: 0};

async function runSearch(settings, stepOverrides) {
	const server = await startTestSimulator({...speedSettings, ...settings});
	const {result, status, stderr} = await runLoop(server, {step: {...step, ...stepOverrides}});
	expect(status, stderr).toBe(0);
	const prefillTokens = server.log.reduce((sum, entry) => sum + entry.computed_tokens, 0);
	return {...result.capacity, result, prefilled: prefillTokens};
}

const allAgentCounts = Array.from({length: 40}, (_, index) => index + 1);
const agentCounts = process.env.EVERY_POOL ? allAgentCounts : [1, getSweepSize({quick: 7, full: 23})];

test.each(agentCounts)(
	'a KV cache for %i agents is found with at most four times its capacity in prefill',
	async agents => {
		const capacity = await runSearch({pool_tokens: computeCapacityTokens(agents)});
		expect(capacity).toMatchObject({
			context_tokens: contextTokens,
			predicted_agents: agents,
			cached_agents: agents,
			measured_agents: agents,
			limit: 'kv_pool',
		});
		expect(capacity.prefilled).toBeLessThanOrEqual(4 * computeCapacityTokens(agents));
		expect(capacity.result.findings.filter(({severity}) => severity !== 'info')).toEqual([]);
	},
);

test.each(agentCounts)(
	'a KV cache for %i agents is found when the server reports three times its capacity',
	async agents => {
		const capacity = await runSearch({
			pool_tokens: computeCapacityTokens(agents),
			claimed_pool_tokens: 3 * computeCapacityTokens(agents),
		});
		expect(capacity).toMatchObject({predicted_agents: 3 * agents + 1, cached_agents: agents, measured_agents: agents});
		// Counts for other context lengths are derived from the measured capacity, not from the reported one.
		expect(capacity.fits.find(row => row.context_tokens === 8192)).toEqual({
			context_tokens: 8192,
			agents: Math.floor((agents * contextTokens) / 8192),
			basis: 'derived',
		});
	},
);

test.each(agentCounts)('a KV cache for %i agents is measured when the server reports no capacity', async agents => {
	const capacity = await runSearch({pool_tokens: computeCapacityTokens(agents), claimed_pool_tokens: 0});
	expect(capacity).toMatchObject({predicted_agents: null, measured_agents: agents, pool_source: 'measured'});
	expect(capacity.pool_tokens).toBe(agents * contextTokens);
});

test.each(agentCounts)(
	'a KV cache for %i agents is found from the counters when usage has no cached tokens',
	async agents => {
		const capacity = await runSearch({pool_tokens: computeCapacityTokens(agents), report_cached: false});
		expect(capacity).toMatchObject({cached_agents: agents, measured_agents: agents});
		expect(capacity.probes.filter(probe => probe.test === 'cache').map(probe => probe.hit_source)).not.toContain(
			'timing',
		);
	},
);

test('with neither usage nor counters, hits are inferred from timing, and the result reports that', async () => {
	const capacity = await runSearch({
		pool_tokens: computeCapacityTokens(2),
		report_cached: false,
		metrics: false,
		prefill_tok_s: 9000,
	});
	expect(capacity).toMatchObject({cached_agents: 2, measured_agents: 2});
	expect(getFindingCodes(capacity.result)).toContain('cache_unreported');
});

test('slots that the server does not state are the limit when they bind first', async () => {
	const capacity = await runSearch({pool_tokens: computeCapacityTokens(9), slots: 3});
	expect(capacity).toMatchObject({cached_agents: 9, measured_agents: 3, limit: 'slots'});
});

const fewAgents = {agents: 'auto', search_only: true, max_agents: 6, output_tokens: 9};

test('requests that fail by chance do not lower the count', async () => {
	let requestCount = 0;
	const failEveryFifthRequest = call =>
		call.body?.messages && ++requestCount % 5 === 0 && call.json(503, {error: {message: 'busy'}});
	const server = await startTestServer({
		cache: true,
		before: failEveryFifthRequest,
		reply: call => call.stream({gap_ms: 10}),
	});
	const {result} = await runLoop(server, {step: fewAgents});
	expect(result.capacity).toMatchObject({measured_agents: 6, limit: 'max_agents'});
});

test('a server that rejects requests is limited by admission control', async () => {
	let runningCount = 0;
	async function handleRequest(call) {
		if (runningCount === 2) return call.json(429, {error: {message: 'too many requests'}});
		runningCount++;
		await call.stream({tokens: 9, gap_ms: 25});
		runningCount--;
	}
	const {result} = await runLoop(await startTestServer({cache: true, reply: handleRequest}), {step: fewAgents});
	expect(result.capacity).toMatchObject({cached_agents: 6, measured_agents: 2, limit: 'admission'});
});

test('slots are found behind a proxy that buffers the streams', async () => {
	const slots = [Promise.resolve(), Promise.resolve()];
	function handleRequest(call) {
		const slot = call.index % slots.length;
		slots[slot] = slots[slot].then(async () => {
			await sleepMilliseconds(300);
			call.outputTokens = call.maxTokens;
			call.send(...Array(call.maxTokens).fill(createChunk({content: ' word'})));
			call.finish();
		});
	}
	const {result} = await runLoop(await startTestServer({cache: true, reply: handleRequest}), {
		step: {...fewAgents, max_agents: 4},
	});
	expect(result.capacity).toMatchObject({cached_agents: 4, measured_agents: 2, limit: 'slots'});
});

test('a server that reports no hits and has constant TTFT has an unknown capacity, not a disabled cache', async () => {
	const respondWithFixedTtft = call => call.stream({ttft_ms: 250});
	const {result} = await runLoop(await startTestServer({chat: respondWithFixedTtft, tokenize: true}), {
		step: fewAgents,
	});
	expect(result.capacity).toMatchObject({cached_agents: null, measured_agents: null});
	expect(result.findings).toMatchObject([{code: 'cache_unreported'}]);
	expect(result.verdict).toContain('without a count');
});

test('the slo is the limit when it binds first', async () => {
	// Concurrent final turns queue, and the third one exceeds the SLO.
	let concurrentCount = 0;
	const server = await startTestServer({
		cache: true,
		async reply(call) {
			if (call.maxTokens !== 9) return call.stream({ttft_ms: 100, gap_ms: 5});
			await call.stream({ttft_ms: ++concurrentCount > 2 ? 1600 : 200});
			concurrentCount--;
		},
	});
	const {result} = await runLoop(server, {
		step: {agents: 'auto', search_only: true, max_agents: 4, output_tokens: 9, slo: {ttft_s: 1.5}},
	});
	expect(result.capacity).toMatchObject({cached_agents: 4, measured_agents: 2, limit: 'slo'});
	expect(result.capacity.ttft_s).toBeLessThan(1.5);
});

test('the search stops at max_agents', async () => {
	const capacity = await runSearch({pool_tokens: computeCapacityTokens(30)}, {max_agents: 3});
	expect(capacity).toMatchObject({cached_agents: 3, measured_agents: 3, limit: 'max_agents'});
	expect(capacity.result.verdict).toContain('at least 3 agents');
});

test('a shared prefix is stored once', async () => {
	const capacity = await runSearch(
		{pool_tokens: 1500 + Math.round(6.5 * (contextTokens - 1500))},
		{shared_tokens: 1500},
	);
	expect(capacity).toMatchObject({predicted_agents: 6, cached_agents: 6});
});

test('without a cache no agent stays cached, and the finding says why', async () => {
	const capacity = await runSearch({prefix_caching: false});
	expect(capacity).toMatchObject({cached_agents: 0, limit: null});
	expect(getFindingCodes(capacity.result)).toContain('cache_off');
});

test('auto goes on to run the loop with one agent and with those that fit', async () => {
	const {result} = await runSearch({pool_tokens: computeCapacityTokens(3)}, {search_only: false});
	const [singleAgentLevel, multiAgentLevel] = result.loops[0].levels;
	expect([singleAgentLevel.agents, multiAgentLevel.agents]).toEqual([1, 3]);
	expect(multiAgentLevel.prefix_cache_hit_rate).toBeCloseTo(singleAgentLevel.prefix_cache_hit_rate, 2);
});

test.each([
	[{pool_tokens: computeCapacityTokens(2)}, {}, /^Agent 3 does not fit/, /--kv-cache-dtype/],
	[
		{pool_tokens: computeCapacityTokens(4), slots: 2, decode_tok_s: 300},
		{},
		/^Agent 3 finds no free slot/,
		/--max-num-seqs/,
	],
	[{pool_tokens: computeCapacityTokens(4)}, {max_agents: 2}, /stopped before/, /--set max_agents=4/],
])('the search ends with the setting that moves its limit: %j %j', async (settings, stepOverrides, message, advice) => {
	const {result} = await runSearch(settings, stepOverrides);
	expect(result.findings.find(({code}) => code === 'capacity_limit')).toMatchObject({
		message: expect.stringMatching(message),
		advice: expect.stringMatching(advice),
	});
});

test.each([
	['the stated pool', null, {agents: 2, basis: 'derived'}],
	['what it saw, as a least figure', 0, {agents: 0, basis: 'at_least'}],
])(
	'a search that stops before the KV cache is full derives other context lengths from %s',
	async (_, claimed_pool_tokens, row) => {
		const capacity = await runSearch(
			{pool_tokens: computeCapacityTokens(30), slots: 2, claimed_pool_tokens},
			{max_agents: 4},
		);
		expect(capacity).toMatchObject({cached_agents: 4, measured_agents: 2, limit: 'slots'});
		expect(capacity.fits.find(({context_tokens}) => context_tokens === 32_768)).toMatchObject(row);
	},
);

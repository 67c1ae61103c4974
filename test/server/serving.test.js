import {describe, expect, test} from 'vitest';
import {formatSummaryReport} from '../../source/report/summary.ts';
import {probeMockServer, respondWithText} from '../helpers/engines.js';
import {getFindingCodes, runLoop, startTestServer} from '../helpers/loop.js';
import {createChunk} from '../helpers/mock-server.js';
import {createRecordBuilder} from '../helpers/records.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {createTapRecordBuilder} from '../helpers/tap-records.js';

const renderSummary = result => formatSummaryReport(result, {columns: 100, color: false});
const findByCode = (result, code) => result.findings.find(finding => finding.code === code);

describe('the imbalance', () => {
	function createResultWithLoads(loads, {pools: capacities = [null, null], agents = 8} = {}) {
		const replicas = capacities.map((pool_tokens, index) => ({
			url: `r${index}`,
			status: 'up',
			pool_tokens,
			restarts: 0,
			outages: 0,
		}));
		const builder = createRecordBuilder({replicas}).level(agents);
		for (let second = 0; second < 30; second++) {
			builder.sample({}).records.at(-1).replicas = loads.map((running, index) => ({
				url: `r${index}`,
				running,
				waiting: 0,
			}));
		}
		return builder.end().result();
	}

	test('names the replica that has most of the load', () => {
		const result = createResultWithLoads([1, 7]);
		expect(result.routing.imbalance).toBeCloseTo(1.75);
		expect(findByCode(result, 'replica_imbalance').message).toMatch(/r1 had 88%.*fair share is 50%/);
	});

	test.each([
		['a nearly even load', [3, 5], {}, 1.25],
		['a larger replica that takes more', [1, 7], {pools: [1000, 7000]}, 1],
		['one agent, who has to be somewhere', [0, 1], {agents: 1}, null],
	])('is no finding for %s', (_, loads, settings, imbalance) => {
		const result = createResultWithLoads(loads, settings);
		expect(result.routing.imbalance).toBe(imbalance);
		expect(getFindingCodes(result)).not.toContain('replica_imbalance');
	});
});

describe('cache tiers', () => {
	/** Each request is `[tier or null, tokens, TTFT]`. `running` is the number of other concurrent requests. */
	function createResultFromRequests(requests, running = 0) {
		const totals = {
			prompt_tokens_total: 0,
			hit_tokens_total: 0,
			gpu_hits_total: 0,
			disk_hits_total: 0,
			ttft_s_total: 0,
			ttft_count_total: 0,
		};
		const builder = createRecordBuilder({}, []).sample({...totals, running, waiting: 0});
		for (const [tier, tokens, ttft_s] of [...requests, ...requests, ...requests]) {
			totals.prompt_tokens_total += tokens;
			totals.ttft_s_total += ttft_s;
			totals.ttft_count_total++;
			if (tier) totals[`${tier}_hits_total`] += tokens;
			if (tier) totals.hit_tokens_total += tokens;
			builder.sample({...totals, running, waiting: 0});
		}
		return builder.result();
	}

	test('each has its share and its cost', () => {
		const result = createResultFromRequests([
			['gpu', 20_000, 0.1],
			['disk', 10_000, 0.5],
			[null, 10_000, 2],
		]);
		expect(renderSummary(result)).toMatch(
			/GPU memory .*50% +5(\.0+)? ms\n.*disk .*25% +50(\.0)? ms\n.*computed .*25% +200 ms/,
		);
		expect(getFindingCodes(result)).not.toContain('cache_no_gain');
	});

	test.each([
		['a tier as slow as computing saves nothing', 10_000, 0, true],
		['short prompts are no measure for long ones', 2000, 0, false],
		['the times of a busy server are no measure', 10_000, 1, false],
	])('%s', (_, computedTokens, running, expectsFinding) => {
		const result = createResultFromRequests(
			[
				['disk', 10_000, 2],
				[null, computedTokens, computedTokens / 5000],
			],
			running,
		);
		expect(getFindingCodes(result).includes('cache_no_gain')).toBe(expectsFinding);
	});

	test.each([
		['vllm', 'vllm:prompt_tokens_cached_by_source_total{source="p2p"} 7', {remote_hits_total: 7, gpu_hits_total: 0}],
		['vllm', 'vllm:prompt_tokens_by_source_total{source="external_kv_transfer"} 7', {external_hits_total: 7}],
		['sglang', 'sglang:cached_tokens_total{cache_source="host"} 7', {host_hits_total: 7, hit_tokens_total: 7}],
		['llamacpp', 'llamacpp:spec_decode_num_draft_tokens_total 7', {draft_tokens_total: 7}],
	])('%s: %s', async (owned_by, line, sample) => {
		expect(await probeMockServer({entry: {owned_by}, routes: {'/metrics': respondWithText(line)}})).toMatchObject({
			sample,
		});
	});
});

describe('speculation', () => {
	const measureSpeculation = totals => {
		const initialCounters = Object.fromEntries(Object.keys(totals).map(key => [key, 1000]));
		const finalCounters = Object.fromEntries(Object.entries(totals).map(([key, delta]) => [key, 1000 + delta]));
		return createRecordBuilder({}, []).sample(initialCounters).sample(finalCounters).result().speculation;
	};

	test('is computed from counter deltas', () => {
		const counts = {drafts_total: 10, draft_tokens_total: 40, accepted_tokens_total: 20, output_tokens_total: 90};
		expect(measureSpeculation(counts)).toMatchObject({acceptance: 0.5, tokens_per_step: 3});
		expect(measureSpeculation({drafts_total: 10, output_tokens_total: 25})).toMatchObject({
			acceptance: null,
			tokens_per_step: 2.5,
		});
		expect(measureSpeculation({drafts_total: 0, output_tokens_total: 25})).toBeNull();
	});

	test("is computed from llama.cpp's response timings", async () => {
		const handleRequest = call => {
			call.token();
			call.send(createChunk({}, null, {timings: {draft_n: 8, draft_n_accepted: 6}}));
			return call.finish();
		};
		const {result} = await runLoop(await startTestServer({reply: handleRequest}));
		expect(result.speculation).toMatchObject({draft_tokens: 24, acceptance: 0.75});
		expect(renderSummary(result)).toMatch(/24 +18 +75%/);
	});
});

describe('stalls', () => {
	const step = {agents: 3, mode: 'cold', turns: 2, first_turn_tokens: 3000, output_tokens: 16};

	test.each([
		[100_000, true],
		[256, false],
	])('with prefill chunks of %i tokens: %s', async (prefill_chunk_tokens, expectsFinding) => {
		const server = await startTestSimulator({speed: 1, prefill_tok_s: 1500, prefill_chunk_tokens});
		const {result} = await runLoop(server, {step});
		expect(findByCode(result, 'stalls')?.advice.includes('--long-prefill-token-threshold') ?? false).toBe(
			expectsFinding,
		);
	});

	/** Records two responses that each stall for 3 s while another conversation has a TTFT of 3 s. */
	function findStallInTap(otherRequestFields) {
		const tap = createTapRecordBuilder();
		for (const sent_s of [0, 10]) {
			tap.request({sent_s, e2e_s: 4.5, stall_s: 3});
			tap.request({
				conversation: 2,
				sent_s: sent_s + 1,
				ttft_s: 3,
				e2e_s: 4,
				prompt_tokens: 30_000,
				...otherRequestFields,
			});
		}
		return findByCode(tap.result(), 'stalls');
	}

	test('a tap reports the stall duration and the prefill that caused it', () => {
		expect(findStallInTap({cached_tokens: 0}).message).toMatch(
			/2 of 4 responses stalled for 3\.0+ s.* 30(\.0)?K new tokens/,
		);
	});

	test.each([
		['a pause of the whole server, with little to compute', {cached_tokens: 29_500}],
		['a request that only queued behind the response', {cached_tokens: 0, ttft_s: 6, e2e_s: 7}],
	])('%s is no cause', (_, otherRequestFields) => {
		expect(findStallInTap(otherRequestFields)).toBeUndefined();
	});
});

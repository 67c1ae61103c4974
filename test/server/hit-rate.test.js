import * as fc from 'fast-check';
import {expect, test} from 'vitest';
import {createResultAggregator} from '../../source/results/aggregator.ts';
import {resultSchema} from '../../source/results/schema.ts';
import {getFindingCodes, runLoop, startTestServer} from '../helpers/loop.js';
import {createRecordBuilder} from '../helpers/records.js';
import {startTestSimulator} from '../helpers/simulator.js';

const createCounters = (queriedTokens, cachedTokens, otherFields) => ({
	queried_tokens_total: queriedTokens,
	hit_tokens_total: cachedTokens,
	...otherFields,
});
const getFirstLevel = result => result.loops[0].levels[0];

test('the hit rate is weighted by tokens', () => {
	const builder = createRecordBuilder({cached_reporting: 'always'}).level();
	builder.turn(1, {prompt_tokens: 1000, cached_tokens: 0}).turn(2, {prompt_tokens: 9000, cached_tokens: 9000});
	expect(getFirstLevel(builder.end().result())).toMatchObject({
		prefix_cache_hit_rate: 0.9,
		prefix_cache_hit_source: 'usage',
	});
});

test('without cached token counts or counters the hit rate is unknown, not zero', () => {
	const result = createRecordBuilder()
		.level()
		.turn(1, {prompt_tokens: 1000})
		.turn(2, {prompt_tokens: 2000})
		.end()
		.result();
	expect(getFirstLevel(result)).toMatchObject({prefix_cache_hit_rate: null, prefix_cache_hit_source: null});
	expect(getFindingCodes(result)).toEqual(['cache_unreported']);
});

test('a missing count is a miss once the server has shown that it reports only hits', () => {
	const builder = createRecordBuilder().level().turn(1, {prompt_tokens: 1000});
	builder
		.add({type: 'learned', server: {cached_reporting: 'hits_only'}})
		.turn(2, {prompt_tokens: 1000, cached_tokens: 800});
	const result = builder.end().result();
	expect(result.requests.map(request => request.cached_tokens)).toEqual([0, 800]);
	expect(getFirstLevel(result).prefix_cache_hit_rate).toBe(0.4);
});

test('only counter deltas during the run are counted', () => {
	const builder = createRecordBuilder()
		.sample(createCounters(1_000_000, 900_000))
		.level()
		.turn(1, {prompt_tokens: 1000});
	const result = builder.sample(createCounters(1_001_000, 900_100)).end().result();
	expect(getFirstLevel(result)).toMatchObject({
		prefix_cache_hit_rate: 0.1,
		prefix_cache_hit_source: 'metrics',
		prefix_cache_hit_approximate: false,
	});
	expect(result.requests[0].cached_tokens).toBe(100);
});

test('an interval in which a counter decreases is unknown, and the restart is reported', () => {
	const builder = createRecordBuilder().sample(createCounters(50_000, 40_000)).level();
	builder
		.turn(1, {prompt_tokens: 1000})
		.sample(createCounters(1000, 0))
		.turn(2, {prompt_tokens: 2000})
		.sample(createCounters(3000, 1000));
	const result = builder.end().result();
	expect(result.requests.map(request => request.hit_rate)).toEqual([null, 0.5]);
	expect(getFirstLevel(result).prefix_cache_hit_rate).toBeNull();
	expect(getFindingCodes(result)).toContain('server_restarted');
});

test("other clients' traffic is flagged, and its cache hits are not attributed to the run", () => {
	const builder = createRecordBuilder().sample(createCounters(0, 0)).level().turn(1, {prompt_tokens: 1000});
	const result = builder.sample(createCounters(50_000, 45_000)).end().result();
	expect(result.requests[0].hit_rate).toBeNull();
	expect(getFirstLevel(result).prefix_cache_hit_rate).toBeNull();
	expect(getFindingCodes(result)).toContain('other_traffic');
});

test('with other traffic, usage still gives the rate', () => {
	const builder = createRecordBuilder({cached_reporting: 'always'}).sample(createCounters(0, 0)).level();
	const result = builder
		.turn(1, {prompt_tokens: 1000, cached_tokens: 250})
		.sample(createCounters(50_000, 45_000))
		.end()
		.result();
	expect(getFirstLevel(result).prefix_cache_hit_rate).toBe(0.25);
	expect(getFindingCodes(result)).toContain('other_traffic');
});

test("overlapping agents share their interval's rate, marked as approximate, while the level's is exact", () => {
	const builder = createRecordBuilder()
		.sample(createCounters(0, 0))
		.level(2)
		.turn(1, {prompt_tokens: 1000}, {prompt_tokens: 3000});
	const level = getFirstLevel(builder.sample(createCounters(4000, 1000)).end().result());
	expect(level).toMatchObject({prefix_cache_hit_rate: 0.25, prefix_cache_hit_approximate: false});
	expect(level.per_turn[0]).toMatchObject({prefix_cache_hit_rate: 0.25, prefix_cache_hit_approximate: true});
});

test('lookups by waiting requests are not other traffic and give no hit rate, but show that the KV cache is full', () => {
	const concurrentRequests = [{prompt_tokens: 1000}, {prompt_tokens: 1000}];
	const builder = createRecordBuilder()
		.sample(createCounters(0, 0, {prompt_tokens_total: 0}))
		.level(2);
	builder.turn(1, ...concurrentRequests).sample(createCounters(2000, 1600, {prompt_tokens_total: 2000}));
	builder.turn(2, ...concurrentRequests).sample(createCounters(62_000, 50_000, {prompt_tokens_total: 4000}));
	const result = builder.end().result();
	expect(getFirstLevel(result).per_turn.map(turn => turn.prefix_cache_hit_rate)).toEqual([0.8, null]);
	expect(getFirstLevel(result).prefix_cache_hit_rate).toBeNull();
	expect(getFindingCodes(result)).toEqual(['cache_thrash', 'cache_unreported']);
});

test('lookups by waiting requests give a watch no hit rate', () => {
	const builder = createRecordBuilder({}, []).sample(createCounters(0, 0, {prompt_tokens_total: 0, waiting: 0}));
	builder.sample(createCounters(2000, 1600, {prompt_tokens_total: 2000, waiting: 0}));
	const {watch} = builder.sample(createCounters(62_000, 50_000, {prompt_tokens_total: 4000, waiting: 2})).result();
	expect(watch.intervals.map(interval => interval.prefix_cache_hit_rate)).toEqual([0.8, null]);
	expect(watch).toMatchObject({
		prefix_cache_hit_rate: null,
		unavailable: {hits: expect.stringContaining('KV cache is full')},
	});
});

test('hit rates stay between 0 and 1 for any counters, and snapshots do not change the aggregated result', async () => {
	const tokenCountArbitrary = fc.integer({min: 1, max: 5000});
	const eventArbitrary = fc.oneof(
		fc.record({prompt_tokens: tokenCountArbitrary, outcome: fc.constantFrom('ok', 'ok', 'error', 'aborted')}),
		fc.record({queried_tokens_total: tokenCountArbitrary, hit_tokens_total: tokenCountArbitrary}),
	);
	const property = fc.property(
		fc.integer({min: 1, max: 3}),
		fc.array(eventArbitrary, {maxLength: 30}),
		(agents, events) => {
			const builder = createRecordBuilder().level(agents);
			for (const [index, entry] of events.entries())
				'outcome' in entry ? builder.turn(index + 1, entry) : builder.sample(entry);
			const result = resultSchema.parse(builder.end().result());
			const rates = [...result.requests, ...result.levels].map(({hit_rate}) => hit_rate ?? 0);
			expect(rates.filter(rate => rate < 0 || rate > 1)).toEqual([]);

			const aggregator = createResultAggregator();
			for (const record of builder.records) {
				aggregator.add(record);
				aggregator.getSnapshot({t_s: 0, phase: null, requests: []});
			}
			expect(aggregator.getResult({status: 'complete', reason: null})).toEqual(builder.result());
		},
	);
	await fc.assert(property, {seed: 7, numRuns: 60});
});

test.each([true, false])(
	"hits equal the simulator's own count, with cached tokens in usage: %s",
	async report_cached => {
		const server = await startTestSimulator({report_cached, speed: 200});
		const {result} = await runLoop(server, {
			step: {agents: [1, 3], mode: ['warm', 'cold'], turns: 4, first_turn_tokens: 900},
		});
		const servedRequests = server.log.filter(entry => entry.max_tokens === 8);
		const sumField = (entries, key) => entries.reduce((total, entry) => total + entry[key], 0);
		for (const level of result.loops[0].levels) {
			const entries = servedRequests.splice(0, level.turns_ok);
			expect(level.prefix_cache_hit_rate).toBe(sumField(entries, 'cached_tokens') / sumField(entries, 'prompt_tokens'));
			expect(level.prefix_cache_hit_source).toBe(report_cached ? 'usage' : 'metrics');
			expect(Math.abs(level.prefix_cache_hit_rate - level.prefix_cache_expected_hit_rate)).toBeLessThan(0.01);
			if (level.agents === 1) {
				expect(level.per_turn.map(turn => turn.prefix_cache_hit_rate)).toEqual(
					entries.map(entry => entry.cached_tokens / entry.prompt_tokens),
				);
			}
		}
	},
);

test('prefixes rounded down by a large block size are expected misses, not a broken cache', async () => {
	const server = await startTestSimulator({block_size: 528, speed: 1, prefill_tok_s: 3e6});
	const {result} = await runLoop(server, {step: {first_turn_tokens: 480, growth_tokens: 520}});
	expect(result.requests.map(request => request.cached_tokens)).toEqual([0, 0, 528]);
	expect(result.requests.map(request => request.expected_cached_tokens)).toEqual([0, 0, 528]);
	expect(result.findings).toMatchObject([
		{code: 'large_blocks', severity: 'info', message: expect.stringContaining('528')},
	]);
});

test('a failed scrape between two levels loses no hit rate, and does not indicate other traffic', async () => {
	let scrapeCount = 0;
	function handleMetrics(call) {
		if (++scrapeCount % 2 === 0) return call.text(500, 'busy');
		const sumCallField = key => mock.calls.reduce((subtotal, entry) => subtotal + (entry[key] ?? 0), 0);
		const tokenTotals = {queries: sumCallField('promptTokens'), hits: sumCallField('cachedTokens')};
		const lines = Object.entries(tokenTotals).map(([name, tokens]) => `vllm:prefix_cache_${name}_total ${tokens}\n`);
		call.text(200, lines.join(''));
	}
	const respondWithoutCachedTokens = call => call.stream({usage: {prompt_tokens_details: null}});
	const mock = await startTestServer({
		cache: true,
		chat: respondWithoutCachedTokens,
		reply: respondWithoutCachedTokens,
		routes: {'/metrics': handleMetrics},
	});
	const {result} = await runLoop(mock, {step: {mode: ['warm', 'cold']}});
	expect(result.findings).toEqual([]);
	expect(result.requests.map(request => request.cached_tokens)).toEqual(mock.measured.map(call => call.cachedTokens));
});

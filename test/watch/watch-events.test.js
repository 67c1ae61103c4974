import {describe, expect, test} from 'vitest';
import {buildSections} from '../../source/report/sections.ts';
import {formatSummaryReport} from '../../source/report/summary.ts';
import {createWatchFixture} from '../helpers/watched-server.js';

const getEventTuples = ({watch}) => watch.events.map(({code, began_s, ended_s}) => [code, began_s, ended_s]);
const getCurrentFindings = server => server.snapshot().result.findings;
const findWatchSection = result => buildSections(result).find(({kind}) => kind === 'watch');
const getChartPoints = (result, id) => findWatchSection(result).charts.find(chart => chart.id === id).series[0].points;
const overloaded = {waiting: 6, ttft_s: 4};

describe('events', () => {
	test('an overload is a finding while it lasts, and stays as an event with its clock times', () => {
		const server = createWatchFixture().serve(100).serve(60, overloaded);
		expect(getCurrentFindings(server)).toMatchObject([{code: 'queueing', message: expect.stringContaining('Up to 6')}]);
		expect(findWatchSection(server.snapshot().result).summary.headline).toMatch(
			/^Overload since \d\d:\d\d:40: Up to 6/,
		);
		const result = server.serve(100).result();
		expect(result.findings).toEqual([]);
		expect(result.watch.events).toMatchObject([{began: '2027-01-01T00:01:40.000Z', ended: '2027-01-01T00:02:40.000Z'}]);
	});

	test.each([
		['the slots', {slots: 2}, {}, '--max-num-seqs'],
		['a pool without room for one more prompt', {slots: 256}, {kv_usage: 0.7, prompt: 140_000}, '--kv-cache-dtype'],
		['a crowded pool, where the slots are unknown', {slots: null}, {kv_usage: 0.8}, '--kv-cache-dtype'],
		['neither', {slots: 256}, {}, 'Run fewer agents'],
	])('an overload is attributed to %s', (_, settings, load, advice) => {
		expect(getCurrentFindings(createWatchFixture(settings).serve(20, {...overloaded, ...load}))[0].advice).toContain(
			advice,
		);
	});

	test('a brief queue is not an event, and a recurring one does not flap', () => {
		expect(getEventTuples(createWatchFixture().serve(50).serve(10, overloaded).serve(50).result())).toEqual([]);
		const server = createWatchFixture();
		for (let round = 0; round < 6; round++) server.serve(20, overloaded).serve(70);
		expect(getEventTuples(server.serve(300).result())).toEqual([
			['queueing', 0, 20],
			['queueing', 90, 470],
		]);
	});

	test('an outage, a restart and a swap are listed, marked on the charts, and leave a gap in them', () => {
		const result = createWatchFixture()
			.serve(100)
			.simulateOutage(60)
			.restart()
			.serve(100)
			.swap('second')
			.serve(50)
			.result();
		expect(getEventTuples(result)).toEqual([
			['server_unreachable', 100, 165],
			['server_restarted', 165, 165],
			['server_changed', 260, 260],
		]);
		const {charts, summary} = findWatchSection(result);
		expect(summary.headline).toMatch(/^Restart from \d\d:\d\d:40 to \d\d:\d\d:45: /);
		expect(charts[0].events.map(({label}) => label)).toEqual(['restart', 'swap']);
		const getConcurrencyAt = t_s =>
			getChartPoints(result, 'concurrency').find(({x}) => x >= result.watch.clock[0].unix_s + t_s).y;
		expect([getConcurrencyAt(50), getConcurrencyAt(130), getConcurrencyAt(200), getConcurrencyAt(300)]).toEqual([
			expect.closeTo(2),
			null,
			expect.closeTo(2),
			expect.closeTo(2),
		]);
	});

	test('an intermittently responding server has one outage, and its requests still count', () => {
		const server = createWatchFixture().serve(20);
		for (let round = 0; round < 4; round++) server.simulateOutage(20).serve(5);
		const result = server.result();
		expect(getEventTuples(result)).toEqual([['server_unreachable', 20, 120]]);
		expect(result.watch.requests).toBe(40);
	});

	test.each([
		['beside an idle pool', {}, 'low_hits', 'turnscope tap'],
		['beside an idle pool that drops stale prompts', {evicted: 9000}, 'low_hits', 'turnscope tap'],
		['beside a crowded pool', {kv_usage: 0.9}, 'cache_eviction', '--kv-cache-dtype'],
		['beside a busy pool that evicts', {kv_usage: 0.5, evicted: 9000}, 'cache_eviction', '--kv-cache-dtype'],
	])('a low hit rate %s', (_, load, code, advice) => {
		const server = createWatchFixture()
			.serve(100)
			.serve(120, {hitRate: 0.05, ...load});
		expect(getCurrentFindings(server)).toMatchObject([{code, advice: expect.stringContaining(advice)}]);
		expect(getEventTuples(server.serve(100).result())).toEqual([[code, 100, 220]]);
	});

	test.each([
		['the first turns of agents', server => server.serve(10, {hitRate: 0}).serve(100)],
		['short prompts', server => server.serve(150, {hitRate: 0, prompt: 200})],
	])('%s are not reported as a low hit rate', (_, simulateLoad) => {
		expect(getEventTuples(simulateLoad(createWatchFixture()).result())).toEqual([]);
	});

	test('a server that holds requests and generates nothing has stalled, and an idle one has not', () => {
		const watchWithLoad = load =>
			createWatchFixture({requirements: {ttft_s: 1}})
				.serve(30)
				.serve(130, load)
				.result();
		const stalledResult = watchWithLoad({requests: 0});
		expect(getEventTuples(stalledResult)).toEqual([['server_stalled', 30, null]]);
		expect(stalledResult.watch.requirements[0].status).toBe('unmeasured');
		expect(getEventTuples(watchWithLoad({requests: 0, running: 0}))).toEqual([]);
	});

	test('counters that decrease within one process are not attributed to a restart', () => {
		const {watch} = createWatchFixture().serve(30).restart(1).serve(30).result();
		expect(watch.events).toMatchObject([{message: expect.stringContaining('counters fell')}]);
		expect(watch).toMatchObject({requests: 55, output_tok_s: 100});
	});
});

describe('the clock', () => {
	test('a system sleep is a pause, not a traffic burst, and later events have correct timestamps', () => {
		const result = createWatchFixture().serve(30).sleep(3600).serve(30).restart().serve(10).result();
		const {watch} = result;
		expect(
			getChartPoints(result, 'concurrency')
				.slice(5, -5)
				.filter(({y}) => y !== null),
		).toEqual([]);
		expect(watch.events).toMatchObject([
			{code: 'watch_paused', began: '2027-01-01T00:00:30.000Z', ended: '2027-01-01T01:00:35.000Z'},
			{code: 'server_restarted', began: '2027-01-01T01:01:05.000Z'},
		]);
		expect(watch.output_tok_s).toBe(100);
	});

	test('a suspended watch does not report a server outage', () => {
		const server = createWatchFixture().serve(30);
		server.time.now_s += 600;
		expect(getEventTuples(server.simulateOutage(5).serve(20).result())).toEqual([['watch_paused', 30, 635]]);
	});

	test('event order is preserved when the clock is set back', () => {
		const server = createWatchFixture().serve(30).restart().serve(30);
		server.time.start_s -= 3600;
		expect(server.serve(30).result().watch.events).toMatchObject([
			{code: 'server_restarted', began: '2026-12-31T23:00:35.000Z'},
			{code: 'clock_changed', began: '2026-12-31T23:01:05.000Z'},
		]);
	});
});

describe('metrics', () => {
	test('now, the last five minutes and overall each have their own percentiles and times', () => {
		const {periods} = createWatchFixture()
			.serve(600, {ttft_s: 0.2})
			.serve(275, {ttft_s: 0.8})
			.serve(30, {ttft_s: 8})
			.result().watch;
		expect(periods).toMatchObject({
			now: {
				ttft_p50: {above_s: 5, up_to_s: null},
				time_split: {queue_s: expect.closeTo(60), decode_s: 60, requests: 30},
			},
			last_5_minutes: {ttft_p50: {above_s: 0.5, up_to_s: 1}, ttft_p95: {above_s: 5}},
			overall: {ttft_p50: {above_s: 0, up_to_s: 0.25}, ttft_p95: {above_s: 0.5, up_to_s: 1}},
		});
	});

	test('a few requests have no p95', () => {
		const {overall} = createWatchFixture().serve(10).result().watch.periods;
		expect([overall.ttft_p50, overall.ttft_p95]).toEqual([{above_s: 0.25, up_to_s: 0.5}, null]);
	});

	test('buckets that change give bounds that still hold', () => {
		const {periods} = createWatchFixture()
			.serve(100)
			.serve(100, {bounds_s: [0.1, 0.4]})
			.result().watch;
		expect(periods.now.ttft_p95).toEqual({above_s: 0.1, up_to_s: 0.4});
		expect(periods.overall.ttft_p95).toEqual({above_s: 0.25, up_to_s: 0.5});
	});

	test('a decreasing queue time counter is not a restart', () => {
		const {watch} = createWatchFixture().serve(30).serve(30, {queue_s: -1e6}).result();
		expect(watch.events).toEqual([]);
		expect(watch.periods.overall.time_split.queue_s).toBeCloseTo(2.25);
	});

	test('small requests that miss do not make the hit rate chart of a healthy agent oscillate', () => {
		const server = createWatchFixture({step_s: 1});
		const idleLoad = {requests: 0};
		for (let turn = 0; turn < 12; turn++)
			server.serve(1).serve(4, idleLoad).serve(1, {prompt: 300, hitRate: 0}).serve(4, idleLoad);
		const hitRatePoints = getChartPoints(server.result(), 'hits').slice(2);
		expect(hitRatePoints.filter(({y}) => !(y > 85 && y < 90.01))).toEqual([]);
	});
});

describe('--require', () => {
	test('an alert is raised once and ends once, and is recorded in the result', () => {
		const server = createWatchFixture({requirements: {ttft_s: 1, hit_rate: 0.5}, printsLines: true});
		const result = server.serve(100).serve(40, {ttft_s: 4}).serve(120).result();
		expect(getEventTuples(result)).toEqual([
			['requirement_missed', 100, 140],
			['server_slowdown', 100, 140],
		]);
		expect(server.lines.filter(line => /alert/i.test(line))).toEqual([
			expect.stringMatching(/ALERT since .*TTFT p95 reached 2\.5–5 s\. Required: TTFT p95 at most 1\.00 s/),
			expect.stringMatching(/Over: alert from .* \(40 s\)/),
		]);
		expect(result.watch.requirements.map(({status}) => status)).toEqual(['missed', 'met']);
	});

	test.each([
		['decode_tok_s', 60, server => server.serve(30), 'missed'],
		['stall_s', 1, server => server.serve(30), 'met'],
		['hit_rate', 0.95, server => server.serve(5, {requests: 0.2}), 'missed'],
		['ttft_s', 1, server => server.serve(30).serve(5, {ttft_s: 4, requests: 0.2}).serve(30), 'met'],
		['ttft_s', 1, server => server.serve(30).simulateOutage(20).serve(30), 'unmeasured'],
		['ttft_s', 1, server => server.serve(30, {requests: 0, running: 0}), 'pending'],
	])('%s=%s (%#)', (key, limit, simulateLoad, status) => {
		const {watch} = simulateLoad(createWatchFixture({requirements: {[key]: limit}})).result();
		expect(watch.requirements).toEqual([{key, limit, status}]);
	});

	test.each([
		['is over', 120],
		['is still going on', 0],
	])('a summary names a missed requirement once beside its event, when that %s', (_, recovery_s) => {
		const server = createWatchFixture({requirements: {ttft_s: 1}});
		const result = server.serve(100).serve(40, {ttft_s: 4}).serve(recovery_s).result();
		for (const rows of [undefined, 12]) {
			const blocks = formatSummaryReport(result, {columns: 160, rows, color: false}).split('\n\n');
			const matchingBlocks = blocks.filter(block => block.includes('at most 1.00 s') && !block.startsWith('Events'));
			expect(matchingBlocks).toEqual([expect.stringMatching(/^✘ Requirement missed: /)]);
		}
	});

	test('an alert that outlasts a restart and a sleep is one event', () => {
		const server = createWatchFixture({requirements: {pool_tokens: 1e6}})
			.serve(10)
			.restart()
			.serve(10)
			.sleep(60)
			.serve(10);
		expect(getEventTuples(server.result()).filter(([code]) => code === 'requirement_missed')).toEqual([
			['requirement_missed', 5, null],
		]);
	});

	test('a limit inside the bucket of the p95 neither passes nor is missed', () => {
		const result = createWatchFixture({requirements: {ttft_s: 2}})
			.serve(30, {ttft_s: 1.5})
			.result();
		expect(result.watch.requirements[0].status).toBe('unmeasured');
		expect(result.findings).toMatchObject([{advice: expect.stringContaining('ttft_s=1 or ttft_s=2.5')}]);
	});
});

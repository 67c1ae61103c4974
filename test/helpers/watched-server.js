import {createProgressFormatter} from '../../source/report/progress.ts';
import {createResultAggregator} from '../../source/results/aggregator.ts';
import {emptyServerMetrics} from '../../source/schema/empty.ts';
import {EventDetector} from '../../source/watch/events/event-detector.ts';
import {createRecordBuilder} from './records.js';

const defaultLoad = {
	requests: 1,
	ttft_s: 0.3,
	prompt: 10_000,
	hitRate: 0.9,
	running: 2,
	waiting: 0,
	kv_usage: 0.1,
	tok_s: 50,
};

function createProcessCounters(process_start) {
	const totals = {prompt: 0, hits: 0, requests: 0, ttft_s: 0, decoded: 0, decode_s: 0, preemptions: 0, evicted: 0};
	const outcomes = {rejected: 0, failed: 0, cancelled: 0};
	return {process_start, ...totals, ...outcomes, bounds_s: [], counts: []};
}

/**
 * Creates a watch of a server with synthetic samples and a manual clock. `serve` advances time under a load given per
 * second. `onRecord` receives every record.
 */
export function createWatchFixture({
	requirements = {},
	step_s = 5,
	onRecord = () => {},
	printsLines = false,
	slots = null,
} = {}) {
	const [header] = createRecordBuilder({model: 'first', metrics: true, pool_tokens: 400_000, slots}, []).records;
	const time = {now_s: 0, start_s: Date.parse(header.generated) / 1000};
	const clock = {now: () => time.now_s, getWallTime: () => time.start_s + time.now_s};
	const aggregator = createResultAggregator();
	const getNewLines = createProgressFormatter();
	const lines = [];
	function emitRecord(record) {
		aggregator.add(record);
		onRecord(record);
	}
	emitRecord(header);
	const eventDetector = new EventDetector(emitRecord, {
		clock,
		server: header.server,
		advice: header.advice,
		requirements,
	});
	const takeSnapshot = () => aggregator.getSnapshot({t_s: time.now_s, phase: null, requests: []});
	let counters = createProcessCounters(1);

	function incrementCounters(seconds, load) {
		const {ttft_s, prompt, hitRate, tok_s, preemptions = 0, evicted = 0, bounds_s = [0.25, 0.5, 1, 2.5, 5]} = load;
		const requests = load.requests * seconds;
		if (String(bounds_s) !== String(counters.bounds_s))
			Object.assign(counters, {bounds_s, counts: [...bounds_s.map(() => 0), 0]});
		counters.counts = counters.counts.map(
			(previousCount, index) => previousCount + (ttft_s <= (bounds_s[index] ?? ttft_s) ? requests : 0),
		);
		counters.requests += requests;
		counters.ttft_s += requests * ttft_s;
		counters.prompt += requests * prompt;
		counters.hits += requests * prompt * hitRate;
		const {reply_s = 2, rejected = 0, failed = 0, cancelled = 0} = load;
		counters.decode_s += requests * reply_s;
		counters.decoded += requests * reply_s * tok_s;
		counters.rejected += rejected * seconds;
		counters.failed += failed * seconds;
		counters.cancelled += cancelled * seconds;
		counters.preemptions += preemptions * seconds;
		counters.evicted += evicted * seconds;
	}

	function emitSample({running, waiting, kv_usage, queue_s = counters.ttft_s / 4}) {
		const {process_start, requests, decode_s, bounds_s, counts} = counters;
		const phases = {queue_s, prefill_s: counters.ttft_s * 0.75, decode_s, timed_requests: requests};
		const histograms = {
			ttft: {bounds_s, counts},
			token_gap: {bounds_s: [1], counts: [counters.decoded, counters.decoded]},
		};
		const {rejected, failed, cancelled} = counters;
		const outcomes = {
			http_responses: requests + rejected + failed + cancelled,
			http_4xx: rejected,
			http_5xx: failed,
			finished_stop: requests,
			finished_abort: 0,
		};
		const sample = {
			...emptyServerMetrics,
			...{asked_s: time.now_s, t_s: time.now_s, process_start, running, waiting, kv_usage},
			prompt_tokens_total: counters.prompt,
			hit_tokens_total: counters.hits,
			ttft_count_total: requests,
			ttft_s_total: counters.ttft_s,
			decode_s_total: decode_s,
			decode_tokens_total: counters.decoded,
			output_tokens_total: counters.decoded,
			preemptions_total: counters.preemptions,
			detail: {...phases, ...histograms, ...outcomes, evicted_tokens: counters.evicted},
		};
		eventDetector.record({type: 'server_sample', sample});
	}

	function advanceTime(seconds, onStep) {
		for (let elapsed_s = 0; elapsed_s < seconds; elapsed_s += step_s) {
			time.now_s += step_s;
			onStep();
			eventDetector.tick();
			if (printsLines) lines.push(...getNewLines(takeSnapshot()));
		}
		return server;
	}

	const server = {
		time,
		lines,
		snapshot: takeSnapshot,
		serve: (seconds, load = {}) =>
			advanceTime(seconds, () => {
				incrementCounters(step_s, {...defaultLoad, ...load});
				emitSample({...defaultLoad, ...load});
			}),
		simulateOutage: seconds => advanceTime(seconds, () => {}),
		/** Simulates a suspend of the monitoring host while the server keeps serving. */
		sleep(seconds) {
			time.start_s += seconds;
			incrementCounters(seconds, defaultLoad);
			return server;
		},
		restart(process_start = counters.process_start + 1) {
			counters = createProcessCounters(process_start);
			return server;
		},
		swap(model) {
			eventDetector.record({...header, type: 'replaced', t_s: time.now_s, server: {...header.server, model}});
			return server.restart();
		},
		result() {
			eventDetector.finish();
			return aggregator.getResult({status: 'complete', reason: null});
		},
	};
	incrementCounters(0, defaultLoad);
	emitSample(defaultLoad);
	return server;
}

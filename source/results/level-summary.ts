import {
	computeMax,
	computeMedian,
	computeMin,
	computePercentile,
	computeRatio,
	computeSum,
} from '../base/statistics.ts';
import type {Level, LevelStatus} from '../schema/level.ts';
import {computePeakDecodeConcurrency} from '../schema/overlap.ts';
import type {RequestRecord} from '../schema/request.ts';
import {hasTooFewSuccesses, isFailed, isSucceeded, type LevelLog, type LevelView} from '../schema/run-log.ts';
import type {Server} from '../schema/server.ts';
import type {ServerSample} from '../schema/telemetry.ts';
import {computeCounterDelta} from '../server/analysis/counters.ts';
import {attributeCacheHits, computeExpectedHitRate} from '../server/analysis/hit-rate.ts';

const maxErrorKinds = 20;

function computeLevelStatus({status}: LevelLog, succeededRequests: RequestRecord[], failureCount: number): LevelStatus {
	if (status !== 'done') return status;
	if (succeededRequests.length === 0) return failureCount > 0 ? 'failed' : 'skipped';
	if (succeededRequests.some(request => request.truncated)) return 'truncated';
	return failureCount > 0 ? 'partial' : 'ok';
}

function countErrors(failures: RequestRecord[]): Level['errors'] {
	const counts = [...Map.groupBy(failures, request => request.error ?? request.outcome)]
		.map(([message, requests]) => [message, requests.length] as const)
		.sort((a, b) => b[1] - a[1]);
	const otherErrorCount = computeSum(counts.slice(maxErrorKinds).map(([, count]) => count));
	return Object.fromEntries([
		...counts.slice(0, maxErrorKinds),
		...(otherErrorCount ? [['other errors', otherErrorCount]] : []),
	]);
}

const pairConsecutiveSamples = (samples: ServerSample[]) =>
	samples.slice(1).map((after, index) => [samples[index] as ServerSample, after] as const);

/**
 * Weighted by time rather than sample count, because extra samples are taken when turns end, which is when the queue is
 * longest.
 */
function computeWaitingRatio(samples: ServerSample[]): number | null {
	const intervals = pairConsecutiveSamples(samples).filter(
		([before, after]) => before.waiting !== null && after.waiting !== null,
	);
	const waitingDurations_s = intervals.map(
		([a, b]) => ((b.t_s - a.t_s) * (Math.sign(a.waiting ?? 0) + Math.sign(b.waiting ?? 0))) / 2,
	);
	return intervals.length < 3
		? null
		: computeRatio(
				computeSum(waitingDurations_s),
				computeSum(intervals.map(([before, after]) => after.t_s - before.t_s)),
			);
}

/** Time from the first request's start to the last request's end, excluding prompt building and metrics scrapes. */
function computeWallTime({requests, pauses, until_s}: LevelLog): number | null {
	const start_s = computeMin(requests.map(request => request.sent_s - (request.schedule_delay_s ?? 0)));
	const lastRequest = requests.at(-1);
	if (start_s === null || !lastRequest) return null;
	const end_s = isSucceeded(lastRequest)
		? (computeMax(requests.map(request => request.sent_s + (request.e2e_s ?? 0))) ?? until_s)
		: until_s;
	const paused_s = computeSum(
		pauses.filter(pause => pause.to_s <= lastRequest.sent_s + 1e-6).map(pause => pause.to_s - pause.from_s),
	);
	return Math.max(0, end_s - start_s - (paused_s ?? 0));
}

/**
 * If most streams were buffered, the rest were too and were merely chunked like a real stream, so their decode rates
 * are invalid.
 */
function discardBufferedDecodeRates(requests: RequestRecord[]): RequestRecord[] {
	const succeededRequests = requests.filter(isSucceeded);
	if (succeededRequests.filter(request => request.buffered).length * 2 <= succeededRequests.length) return requests;
	return requests.map(request => (request.decode_tok_s === null ? request : {...request, decode_tok_s: null}));
}

const nullMetrics = {
	ttft_p50_s: null,
	ttft_p95_s: null,
	e2e_p50_s: null,
	decode_p50_tok_s: null,
	output_tok_s: null,
	hit_rate: null,
	expected_hit_rate: null,
	tokens_per_joule: null,
} satisfies Partial<Level>;

export function buildLevelView(log: LevelLog, server: Server): LevelView {
	const {hits, otherTraffic, recounted, ...attribution} = attributeCacheHits(log, server);
	const requests = discardBufferedDecodeRates(attribution.requests);
	const succeededRequests = requests.filter(isSucceeded);
	const failures = requests.filter(isFailed);
	const pickField = <Key extends keyof RequestRecord>(key: Key) => succeededRequests.map(request => request[key]);
	const wall_s = computeWallTime(log);
	const outputTokens = computeSum(pickField('output_tokens'));
	const output_tok_s = computeRatio(outputTokens, wall_s);
	const peak = computePeakDecodeConcurrency(succeededRequests);
	const summary: Level = {
		step: log.step,
		index: log.index,
		kind: log.kind,
		role: log.plan.role,
		name: log.plan.name,
		status: computeLevelStatus(log, succeededRequests, failures.length),
		concurrency: log.plan.concurrency,
		started_s: log.status === 'pending' ? null : log.started_s,
		wall_s,
		requests_planned: Math.max(log.plan.requests, succeededRequests.length + failures.length),
		requests_ok: succeededRequests.length,
		requests_failed: failures.length,
		requests_over_window: log.overContextLengthCount,
		requests_truncated: succeededRequests.filter(request => request.truncated).length,
		requests_buffered: succeededRequests.filter(request => request.buffered).length,
		requests_short: succeededRequests.filter(isShortOutput).length,
		errors: countErrors(failures),
		ttft_p50_s: computeMedian(pickField('ttft_s')),
		ttft_p95_s: computePercentile(pickField('ttft_s'), 0.95),
		ttft_max_s: computeMax(pickField('ttft_s')),
		stall_max_s: computeMax(pickField('stall_s')),
		e2e_p50_s: computeMedian(pickField('e2e_s')),
		decode_p50_tok_s: computeMedian(pickField('decode_tok_s')),
		output_tok_s,
		prompt_tokens: computeSum(pickField('prompt_tokens')),
		output_tokens: outputTokens,
		hit_rate: hits.rate,
		hit_source: hits.source,
		hit_approximate: hits.approximate,
		expected_hit_rate: computeExpectedHitRate(succeededRequests),
		estimated: succeededRequests.some(request => request.estimated),
		hits_recounted: recounted,
		other_traffic: otherTraffic,
		peak_waiting: computeMax(log.samples.slice(1).map(sample => sample.waiting)),
		waiting_share: computeWaitingRatio(log.samples),
		peak_decoding: peak?.streams ?? null,
		peak_decoding_share: computeRatio(peak?.duration_s, wall_s),
		preemptions: computeSum(
			pairConsecutiveSamples(log.samples).map(([before, after]) =>
				computeCounterDelta(before, after, 'preemptions_total'),
			),
		),
		tokens_per_joule: computeRatio(output_tok_s, computeRatio(log.energy.joules, log.energy.duration_s)),
	};
	if (hasTooFewSuccesses(summary)) Object.assign(summary, nullMetrics);
	return {params: log.params, summary, requests, rows: log.rows};
}

function isShortOutput({output_tokens, target_output_tokens, finish_reason, estimated}: RequestRecord): boolean {
	if (target_output_tokens === null) return false;
	return estimated ? finish_reason !== 'length' : (output_tokens ?? 0) < target_output_tokens * 0.98 - 1;
}

import {computeMax, computeMedian, computeMin, computePercentile} from '../../../base/statistics.ts';
import {findLongestPrefix, type PromptSegment} from '../../../prompts/prompt-builder.ts';
import {computePeakDecodeConcurrency, getAdjustedEndTime} from '../../../schema/overlap.ts';
import type {RequestRecord} from '../../../schema/request.ts';
import {isSucceeded} from '../../../schema/run-log.ts';
import {meetsSlo, sloAttainmentTarget} from '../../../schema/slo.ts';
import type {MeasuredRequest} from '../../workload.ts';
import type {CapacityProbe} from '../schema.ts';
import {type CapacityProber, type ProbeAgent, SearchAbortedError} from './prober.ts';

const collectRecords = async (pendingRequests: Promise<MeasuredRequest>[]) =>
	(await Promise.all(pendingRequests)).map(({record}) => record);

const computeProbeMetrics = (records: RequestRecord[]) => ({
	agents: records.length,
	test: 'concurrent' as const,
	hit_rate: null,
	hit_source: null,
	ttft_s: computePercentile(
		records.map(record => record.ttft_s),
		0.95,
	),
	decode_tok_s: computeMedian(records.map(record => record.decode_tok_s)),
	peak_running: computePeakDecodeConcurrency(records)?.streams ?? null,
	slo_met: null,
});

/** An interval this long in which no stream starts is not timing noise. */
const significantPause_s = 0.3;

/**
 * Returns how many streams started before any ended, and whether the server then clearly stopped admitting requests.
 */
function analyzeAdmission(completedRecords: RequestRecord[]): {streams: number; hasStoppedAdmitting: boolean} {
	const firstEnd_s = computeMin(completedRecords.map(getAdjustedEndTime)) ?? 0;
	const allStarts_s = completedRecords.map(({sent_s, ttft_s}) => sent_s + (ttft_s ?? 0));
	const starts_s = allStarts_s.filter(start_s => start_s < firstEnd_s);
	const firstStart_s = computeMin(starts_s) ?? firstEnd_s;
	const lastStart_s = computeMax(starts_s) ?? firstEnd_s;
	// A freed slot is reused immediately. A stream that starts at any other time was delayed for an unrelated reason.
	const nextStart_s = computeMin(allStarts_s.filter(start_s => start_s >= firstEnd_s)) ?? firstEnd_s;
	const maxStartDelay_s = lastStart_s - (computeMin(completedRecords.map(record => record.sent_s)) ?? lastStart_s);
	const tookFreedSlot = nextStart_s - firstEnd_s <= significantPause_s + 2 * maxStartDelay_s;
	return {
		streams: Math.max(1, starts_s.length),
		hasStoppedAdmitting:
			tookFreedSlot && firstEnd_s - lastStart_s > Math.max(significantPause_s, lastStart_s - firstStart_s),
	};
}

/** Below this duration, client overhead spreads latencies as much as queueing does. */
const minBatchDuration_s = 0.025;

/**
 * Counts the requests that ran without queueing. Buffered responses hide their start time, but among equal-length
 * responses a queued one takes about twice as long.
 */
function countFirstBatch(completedRecords: RequestRecord[]): number {
	const latencies_s = completedRecords.map(record => record.e2e_s ?? 0).sort((a, b) => a - b);
	const minLatency_s = latencies_s[0] ?? 0;
	const hasEqualOutputs = new Set(completedRecords.map(record => record.output_tokens)).size === 1;
	const firstQueuedIndex = latencies_s.findIndex(
		(latency_s, index) => latency_s - (latencies_s[index - 1] ?? latency_s) > minLatency_s * 0.6,
	);
	return hasEqualOutputs && minLatency_s >= minBatchDuration_s && firstQueuedIndex > 0
		? firstQueuedIndex
		: completedRecords.length;
}

/** Sends cached prompts with long outputs: a stream that starts only after another has ended was queued for a slot. */
async function probeConcurrentStreams(prober: CapacityProber, agentCount: number, outputTokens: number) {
	const maxPromptTokens =
		prober.sizes.context + prober.sizes.output - outputTokens - prober.promptBuilder.corpus.nonceTokens;
	const agents = prober.getMostRecentAgents(agentCount);
	let isConclusive = false;
	let failureCount = 0;
	let isKvCacheFull = false;
	const probe = await prober.runProbe(
		`${agentCount} at once`,
		{concurrency: agentCount, requests: agentCount, output: outputTokens},
		async sendProbe => {
			const getHistoryPrefix = ({history}: ProbeAgent) =>
				findLongestPrefix(history, segment => segment.tokens <= maxPromptTokens || segment.previous?.role !== 'user') ??
				history;
			const records = await collectRecords(
				agents.map(agent => sendProbe(agent, prober.appendNonce(getHistoryPrefix(agent)), outputTokens)),
			);
			const completedRecords = records.filter(isSucceeded);
			const metrics = {...computeProbeMetrics(records), ttft_s: null, decode_tok_s: null};
			isKvCacheFull = records.some(record => record.fault === 'pool_full');
			if (isKvCacheFull) return {...metrics, pass: false};
			if (completedRecords.length === 0) throw new SearchAbortedError();
			failureCount = agentCount - completedRecords.length;
			if (completedRecords.filter(record => record.buffered).length * 2 > completedRecords.length) {
				const peak_running = countFirstBatch(completedRecords);
				return {...metrics, peak_running, pass: peak_running === completedRecords.length};
			}
			const {streams, hasStoppedAdmitting} = analyzeAdmission(completedRecords);
			isConclusive = hasStoppedAdmitting;
			const peak_running = Math.max(streams, metrics.peak_running ?? 0);
			return {...metrics, peak_running, pass: peak_running >= completedRecords.length};
		},
	);
	return {
		running: probe.pass ? agentCount - failureCount : (probe.peak_running ?? 1),
		wasQueued: !probe.pass,
		isConclusive,
		isKvCacheFull,
	};
}

/** Finds how many of `maxAgents` agents the server runs concurrently. */
export async function findMaxRunningAgents(prober: CapacityProber, maxAgents: number): Promise<number> {
	const {slots} = prober.context.session.server;
	const maxOutputTokens = Math.max(prober.sizes.output, Math.floor(prober.sizes.context / 2));
	let outputTokens = Math.min(Math.max(prober.sizes.output, 128), maxOutputTokens);
	let maxRunning = 1;
	let agentCount = Math.min(maxAgents, slots === null ? maxAgents : slots + 1);
	while (maxRunning < maxAgents) {
		const {running, wasQueued, isConclusive, isKvCacheFull} = await probeConcurrentStreams(
			prober,
			agentCount,
			outputTokens,
		);
		// The KV cache filled before the slots did. The last-turn probe determines how many agents it holds.
		if (isKvCacheFull) return Math.min(agentCount, slots ?? agentCount);
		maxRunning = Math.max(maxRunning, running);
		if (!wasQueued) {
			// Failed requests are no evidence about slots. The last-turn probe determines whether load caused the failures.
			if (agentCount === maxAgents) return Math.max(maxRunning, Math.min(maxAgents, slots ?? maxAgents));
			agentCount = Math.min(maxAgents, agentCount * 2);
			continue;
		}
		if (isConclusive || running === slots || outputTokens === maxOutputTokens) return maxRunning;
		// The first responses ended while others were still starting, so retry with longer outputs.
		outputTokens = Math.min(outputTokens * 4, maxOutputTokens);
		agentCount = Math.min(maxAgents, maxRunning * 2);
	}
	return maxAgents;
}

/** Sends the loop's last turn for `agentCount` agents concurrently, after sending each agent's previous turn. */
export function probeConcurrentLastTurn(prober: CapacityProber, agentCount: number): Promise<CapacityProbe> {
	const {output, step} = prober.sizes;
	const agents = prober.getMostRecentAgents(agentCount);
	return prober.runProbe(
		`${agentCount} last turn`,
		{concurrency: agentCount, requests: agentCount * 2, output},
		async sendProbe => {
			const lastTurns = new Map<ProbeAgent, PromptSegment>();
			for (const agent of agents) {
				const prompt = prober.appendNonce(agent.history);
				lastTurns.set(agent, prober.buildLastTurn(prompt, (await sendProbe(agent, prompt, 1)).reply));
			}
			const records = await collectRecords([...lastTurns].map(([agent, prompt]) => sendProbe(agent, prompt, output)));
			const {slo} = step;
			const completedRecords = records.filter(isSucceeded);
			const slo_met = slo
				? completedRecords.filter(record => meetsSlo(record, slo)).length >=
					completedRecords.length * sloAttainmentTarget
				: null;
			const isRejected = records.some(({fault}) => fault === 'pool_full' || fault === 'rate_limited');
			const isServed =
				!isRejected &&
				completedRecords.length >= Math.max(1, agentCount - prober.estimateMaxRandomFailures(agentCount));
			return {...computeProbeMetrics(records), slo_met, pass: isServed && slo_met !== false};
		},
	);
}

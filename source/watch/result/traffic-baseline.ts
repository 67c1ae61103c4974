/** Compares each interval with the same server's earlier traffic. */
import {computeMax} from '../../base/statistics.ts';
import type {MetricsInterval} from './metrics-interval.ts';

/** Decoding is slow from this multiple of the expected ITL, and only if it adds at least `minExcess_s` per token. */
const slowThresholds = {factor: 2, minExcess_s: 0.01};

/** A baseline needs this many tokens, and replaces the extrapolation from other loads after this much decode time. */
const baselineMinimums = {tokens: 60, decode_s: 30};

/** A baseline follows gradual changes, such as growing contexts, with this time constant. */
const baselineMemory_s = 600;

/** The weights count as this fraction of the KV cache in the memory that a decode step reads. A low estimate. */
const weightsToKvRatio = 0.1;

/** A prefill of this many tokens stalls the other streams, which explains the excess immediately before its end. */
const minInterferingTokens = 512;

/** The mean prompt length needs `minRequests`, and covers about `memoryRequests`. */
const promptWindow = {minRequests: 5, memoryRequests: 20};

/** A full prefill has `minTokens` and `minRatio` of the mean length. A cached turn adds up to `growthRatio` of it. */
const fullPrefillThresholds = {minTokens: 1500, minRatio: 0.7, growthRatio: 0.1};

/** Exponentially decaying sums. `streams_s` and `kvUsage_s` are weighted by decode time. */
type DecodeBaseline = {tokens: number; decode_s: number; streams_s: number; kvUsage_s: number};

type DecodeLoad = {streams: number; kvUsage: number};

/** Scales a baseline's ITL to `load`. `exponent` 1 means that streams run in turn, which is the worst case. */
function extrapolateItl(baseline: DecodeBaseline, {streams, kvUsage}: DecodeLoad, exponent: number): number {
	const streamFactor = (streams / (baseline.streams_s / baseline.decode_s)) ** exponent;
	const kvFactor = (weightsToKvRatio + kvUsage) / (weightsToKvRatio + baseline.kvUsage_s / baseline.decode_s);
	return (baseline.decode_s / baseline.tokens) * Math.max(1, streamFactor, kvFactor);
}

const isSlow = (itl_s: number, expected_s: number) =>
	itl_s >= Math.max(expected_s * slowThresholds.factor, expected_s + slowThresholds.minExcess_s);

function computeMeanExcess({decode_s, decoded}: MetricsInterval, expected_s: number): number {
	return decoded && decode_s && isSlow(decode_s / decoded, expected_s) ? decode_s - decoded * expected_s : 0;
}

/** Finds one slow stream among fast ones, which the mean hides. */
const computeHistogramExcess = ({itlBuckets}: MetricsInterval, expected_s: number): number =>
	itlBuckets.reduce(
		(sum, {above_s, count}) => sum + (isSlow(above_s, expected_s) ? count * (above_s - expected_s) : 0),
		0,
	);

export class TrafficBaseline {
	/** Keyed by the rounded base-2 logarithm of the stream count. */
	readonly #decodeBaselines = new Map<number, DecodeBaseline>();
	/** The unexplained excess of the latest consecutive slow intervals. */
	#recentExcess_s = 0;
	#prompts = {requests: 0, tokens: 0};

	/** Sets the fields of `interval` that depend on earlier traffic, and then adds it to the baseline. */
	annotateInterval(interval: MetricsInterval): void {
		const computedTokens = (interval.lookups ?? 0) - (interval.hits ?? 0);
		this.#annotatePrefill(interval, computedTokens);
		this.#annotateDecode(interval, computedTokens);
	}

	#annotatePrefill(interval: MetricsInterval, computedTokens: number): void {
		const {requests, tokens} = this.#prompts;
		const requestCount = interval.requests ?? 0;
		const decay = Math.exp(-requestCount / promptWindow.memoryRequests);
		this.#prompts = {requests: requests * decay + requestCount, tokens: tokens * decay + (interval.prompt ?? 0)};
		if (interval.lookups === null || requests < promptWindow.minRequests) return;
		const {minTokens, minRatio, growthRatio} = fullPrefillThresholds;
		const meanTokens = tokens / requests;
		const excessTokens = computedTokens - requestCount * meanTokens * growthRatio;
		const isFullPrefill = excessTokens >= Math.max(minTokens, meanTokens * minRatio);
		const count = Math.min(Math.round(excessTokens / meanTokens), Math.max(1, requestCount));
		interval.fullPrefills = isFullPrefill ? count : 0;
	}

	#annotateDecode(interval: MetricsInterval, computedTokens: number): void {
		const {decode_s, decoded, seconds, deferredIncrements, runningAtStart, runningAtEnd} = interval;
		if (!decode_s || !decoded || !seconds) return;
		// Decode time that is counted at a request's end does not belong to this interval.
		const isDeferred = deferredIncrements !== null && interval.itlBuckets.length === 0;
		const streams = Math.max(1, isDeferred ? Math.max(runningAtStart, runningAtEnd) : decode_s / seconds);
		const load = {streams, kvUsage: (interval.kvUsage_s ?? 0) / seconds};
		const key = Math.round(Math.log2(streams));
		const expectedItl = this.#getExpectedItl(key, load);
		if (expectedItl) {
			const excess_s = Math.max(
				computeMeanExcess(interval, expectedItl.typical_s),
				computeHistogramExcess(interval, expectedItl.typical_s),
			);
			const interference_s = computedTokens >= minInterferingTokens ? streams * (interval.ttft_s ?? 0) : 0;
			const recentExcess_s = this.#recentExcess_s + excess_s;
			const explained_s = Math.min(recentExcess_s, interference_s);
			this.#recentExcess_s = excess_s > 0 ? recentExcess_s - explained_s : 0;
			interval.possibleExcess_s = excess_s - explained_s;
			interval.certainExcess_s = computeMeanExcess(interval, expectedItl.max_s) - explained_s;
			if (interval.certainExcess_s > 0) return;
		}
		const baseline = this.#decodeBaselines.get(key) ?? {tokens: 0, decode_s: 0, streams_s: 0, kvUsage_s: 0};
		const decay = Math.exp(-seconds / baselineMemory_s);
		this.#decodeBaselines.set(key, {
			tokens: baseline.tokens * decay + decoded,
			decode_s: baseline.decode_s * decay + decode_s,
			streams_s: baseline.streams_s * decay + streams * decode_s,
			kvUsage_s: baseline.kvUsage_s * decay + load.kvUsage * decode_s,
		});
	}

	/** Uses the baseline of the same load if it is established, and otherwise the one with the most tokens. */
	#getExpectedItl(key: number, load: DecodeLoad): {typical_s: number; max_s: number} | null {
		const baselines = [...this.#decodeBaselines.values()];
		const sameLoadBaseline = this.#decodeBaselines.get(key);
		const maxTokens = computeMax(baselines.map(({tokens}) => tokens));
		const baseline =
			sameLoadBaseline && sameLoadBaseline.decode_s >= baselineMinimums.decode_s
				? sameLoadBaseline
				: baselines.find(({tokens}) => tokens === maxTokens);
		if (!baseline || baseline.tokens < baselineMinimums.tokens) return null;
		return {typical_s: extrapolateItl(baseline, load, 0.5), max_s: extrapolateItl(baseline, load, 1)};
	}
}

import type {Completion} from '../../api/protocols/completion.ts';
import type {Clock} from '../../base/clock.ts';
import type {LatencyAudit, SlowRequests} from '../../schema/request-audit.ts';

/**
 * A phase of a request reaches a threshold if it exceeds its predicted duration by `factor` and by `phaseDelay_s`, and
 * if the same factor would delay the entire request by `delay_s`. Predictions are upper bounds, so a request between the
 * two thresholds is neither slow nor evidence of a steady speed.
 */
const slowThresholds = {factor: 2.5, phaseDelay_s: 0.4, delay_s: 0.9};
const inconclusiveThresholds = {factor: 1.5, phaseDelay_s: 0.1, delay_s: 0.45};

/** A shorter duration cannot contain a delay that matters. */
const minEvaluatedDuration_s = 1;

/** A request that is cancelled after a shorter time without output has not stalled. */
const minStall_s = 4;

/** The context length at which attention is assumed to double the cost of a token. A lower value is more tolerant. */
const attentionTokens = 16_384;

/** The maximum cost of a cached token, which may be loaded from an offload tier, relative to a computed token. */
const cachedTokenCost = 0.1;

/** Fewer output tokens give no reliable inter-token latency. */
const minReferenceOutputTokens = 4;

/** Only the most recent requests of this number can still be compared with a faster request that follows them. */
const maxPendingSamples = 256;

type TimingSample = {
	promptTokens: number;
	cachedTokens: number | null;
	outputTokens: number;
	/** The peak number of requests in flight, including this one. */
	concurrency: number;
	/** The time during which no other request was in flight. Null if the server may have been busy otherwise. */
	exclusive_s: number | null;
	/** The decode time while no other request was queued or in prefill, and the most tokens that it can have yielded. */
	decode: {duration_s: number; tokens: number} | null;
	totalDuration_s: number;
};

type Phase = {duration_s: number; predicted_s: number};

/** Cumulative times during which any request awaited its first output, and during which exactly one was in flight. */
type LoadTimes = {prefill_s: number; exclusive_s: number};

type PrefillReference = {promptTokens: number; uncachedTokens: number; ttft_s: number};
type DecodeReference = {promptTokens: number; concurrency: number; interval_s: number};

const getSizeClass = (value: number) => Math.round(Math.log2(Math.max(1, value)));

const getContextFactor = (promptTokens: number, referenceTokens: number) =>
	Math.max(1, (promptTokens + attentionTokens) / (referenceTokens + attentionTokens));

const createSlowRequests = (): SlowRequests => ({count: 0, max_s: null, predicted_s: null});

function countInconclusive(audit: LatencyAudit): void {
	audit.inconclusive = (audit.inconclusive ?? 0) + 1;
}

/** Returns the time from the last output of an unfinished request, or from its start, until `now_s`. */
export const measureSilence = ({sent_s, first_s, last_s}: Completion, now_s: number): number =>
	now_s - (first_s === null ? sent_s : last_s);

function measureDecode({first_s, last_s, stall_s, buffered, usage}: Completion, blocked_s: number) {
	if (first_s === null || buffered) return null;
	// No step took longer than `stall_s`, so at least this many steps fell into the blocked time.
	const blockedSteps = stall_s ? Math.floor(blocked_s / stall_s) : 0;
	return {duration_s: last_s - first_s - blocked_s, tokens: Math.max(1, (usage.output ?? 0) - 1 - blockedSteps)};
}

/** Compares each completed request with the fastest comparable requests of the same run. */
export class LatencyAuditor {
	readonly #prefillReferences = new Map<string, PrefillReference>();
	readonly #decodeReferences = new Map<string, DecodeReference>();
	readonly #pendingSamples: TimingSample[] = [];
	readonly #settled: LatencyAudit = {checked: 0, exclusive: createSlowRequests(), concurrent: createSlowRequests()};
	readonly #inFlight = new Set<{concurrency: number}>();
	#peakConcurrency = 0;
	#prefillCount = 0;
	#loadTimes: LoadTimes = {prefill_s: 0, exclusive_s: 0};
	#loadTimesUpdated_s = 0;
	/** Of the completed requests: the longest duration and the latest start. */
	readonly #completed = {maxDuration_s: 0, lastSent_s: Number.NEGATIVE_INFINITY};
	/** The first request may load the model, and after a failure or an abort the server may still be busy. */
	#skipsNextRequest = true;

	constructor(readonly clock: Clock) {}

	startRequest() {
		const request = {concurrency: 0};
		const timesAtStart = this.#updateLoadTimes();
		this.#inFlight.add(request);
		this.#updateConcurrency(request);
		this.#prefillCount++;
		const isSkipped = this.#skipsNextRequest;
		this.#skipsNextRequest = false;
		let timesAtFirstOutput: LoadTimes | undefined;
		const recordFirstOutput = (): LoadTimes => {
			if (timesAtFirstOutput) return timesAtFirstOutput;
			timesAtFirstOutput = this.#updateLoadTimes();
			this.#prefillCount--;
			return timesAtFirstOutput;
		};
		const finish = (completion: Completion) => {
			const {prefill_s} = recordFirstOutput();
			const times = this.#updateLoadTimes();
			this.#inFlight.delete(request);
			if (this.#inFlight.size === 0) this.#peakConcurrency = 0;
			if (completion.outcome === 'aborted') this.#addCancellation(completion);
			const exclusive_s = isSkipped ? null : times.exclusive_s - timesAtStart.exclusive_s;
			if (completion.outcome !== 'ok') this.#skipsNextRequest = true;
			else this.#addCompletion(completion, request.concurrency, times.prefill_s - prefill_s, exclusive_s);
		};
		return {recordFirstOutput, finish};
	}

	getSummary(): LatencyAudit {
		const audit = structuredClone(this.#settled);
		for (const sample of this.#pendingSamples) this.#evaluateSample(sample, audit);
		return audit;
	}

	/** Visits the requests in flight only at a new peak, so the amortized cost per request is constant. */
	#updateConcurrency(request: {concurrency: number}): void {
		const isNewPeak = this.#inFlight.size > this.#peakConcurrency;
		if (isNewPeak) this.#peakConcurrency = this.#inFlight.size;
		for (const affectedRequest of isNewPeak ? this.#inFlight : [request])
			affectedRequest.concurrency = this.#peakConcurrency;
	}

	/** Must precede each change of the requests in flight or in prefill. */
	#updateLoadTimes(): LoadTimes {
		const now_s = this.clock.now();
		const elapsed_s = now_s - this.#loadTimesUpdated_s;
		this.#loadTimesUpdated_s = now_s;
		this.#loadTimes = {
			prefill_s: this.#loadTimes.prefill_s + (this.#prefillCount > 0 ? elapsed_s : 0),
			exclusive_s: this.#loadTimes.exclusive_s + (this.#inFlight.size === 1 ? elapsed_s : 0),
		};
		return this.#loadTimes;
	}

	/** A request may have hung if it was silent for longer than any request took, while a later one completed. */
	#addCancellation(completion: Completion): void {
		const {maxDuration_s, lastSent_s} = this.#completed;
		const silence_s = measureSilence(completion, this.clock.now());
		if (silence_s >= Math.max(minStall_s, maxDuration_s) && lastSent_s > completion.sent_s)
			countInconclusive(this.#settled);
	}

	#addCompletion(completion: Completion, concurrency: number, blocked_s: number, exclusive_s: number | null): void {
		const {sent_s, last_s, usage} = completion;
		const totalDuration_s = last_s - sent_s;
		this.#completed.maxDuration_s = Math.max(this.#completed.maxDuration_s, totalDuration_s);
		this.#completed.lastSent_s = Math.max(this.#completed.lastSent_s, sent_s);
		// Without the server's counts the amount of work is unknown.
		if (usage.prompt === null || usage.output === null) return;
		const sample: TimingSample = {
			promptTokens: usage.prompt,
			cachedTokens: usage.cached,
			outputTokens: usage.output,
			concurrency,
			// The time in flight also includes this process's own work on the request and the response.
			exclusive_s: exclusive_s && Math.min(exclusive_s, totalDuration_s),
			decode: measureDecode(completion, blocked_s),
			totalDuration_s,
		};
		this.#addReferences(completion, sample);
		if (!sample.decode && !sample.exclusive_s) return;
		this.#settled.checked++;
		if (totalDuration_s < minEvaluatedDuration_s) return;
		this.#pendingSamples.push(sample);
		const oldestSample = this.#pendingSamples.length > maxPendingSamples && this.#pendingSamples.shift();
		if (oldestSample) this.#evaluateSample(oldestSample, this.#settled);
	}

	#addReferences({sent_s, first_s, last_s, stall_s, decode_tok_s}: Completion, sample: TimingSample): void {
		const {promptTokens, cachedTokens, outputTokens, concurrency} = sample;
		// If the server reports no cached tokens, the whole prompt may have been cached.
		const uncachedTokens = Math.max(1, promptTokens - (cachedTokens ?? promptTokens));
		const ttft_s = (first_s ?? last_s) - sent_s;
		const prefillKey = `${getSizeClass(promptTokens)} ${getSizeClass(uncachedTokens)}`;
		const bestPrefill = this.#prefillReferences.get(prefillKey);
		if (!bestPrefill || ttft_s / uncachedTokens < bestPrefill.ttft_s / bestPrefill.uncachedTokens)
			this.#prefillReferences.set(prefillKey, {promptTokens, uncachedTokens, ttft_s});

		if (!decode_tok_s || outputTokens < minReferenceOutputTokens) return;
		// The longest gap is at least one decode step, however many speculated tokens a step yields.
		const interval_s = Math.max(1 / decode_tok_s, stall_s ?? 0);
		const decodeKey = `${getSizeClass(promptTokens)} ${getSizeClass(concurrency)}`;
		if (interval_s < (this.#decodeReferences.get(decodeKey)?.interval_s ?? Number.POSITIVE_INFINITY))
			this.#decodeReferences.set(decodeKey, {promptTokens, concurrency, interval_s});
	}

	#predictTtft({promptTokens, cachedTokens}: TimingSample): number {
		const costTokens = promptTokens - (cachedTokens ?? 0) * (1 - cachedTokenCost);
		const predictFrom = (reference: PrefillReference) =>
			reference.ttft_s *
			Math.max(1, costTokens / reference.uncachedTokens) *
			getContextFactor(promptTokens, reference.promptTokens);
		return Math.min(...this.#prefillReferences.values().map(predictFrom));
	}

	/** Assumes that concurrent streams gain nothing from batching. */
	#predictDecodeTime(promptTokens: number, tokens: number, concurrency: number): number {
		if (tokens <= 0) return 0;
		const predictFrom = (reference: DecodeReference) =>
			reference.interval_s *
			Math.max(1, concurrency / reference.concurrency) *
			getContextFactor(promptTokens, reference.promptTokens);
		return tokens * Math.min(...this.#decodeReferences.values().map(predictFrom));
	}

	#listPhases(sample: TimingSample): Phase[] {
		const {promptTokens, outputTokens, concurrency, exclusive_s, decode} = sample;
		const phases: Phase[] = [];
		if (exclusive_s) {
			const predicted_s = this.#predictTtft(sample) + this.#predictDecodeTime(promptTokens, outputTokens - 1, 1);
			phases.push({duration_s: exclusive_s, predicted_s});
		}
		if (decode) {
			const predicted_s = this.#predictDecodeTime(promptTokens, decode.tokens, concurrency);
			phases.push({duration_s: decode.duration_s, predicted_s});
		}
		return phases;
	}

	#evaluateSample(sample: TimingSample, audit: LatencyAudit): void {
		const phases = this.#listPhases(sample);
		const findPhase = (thresholds: typeof slowThresholds) =>
			phases.find(
				({duration_s, predicted_s}) =>
					duration_s >= Math.max(predicted_s * thresholds.factor, predicted_s + thresholds.phaseDelay_s) &&
					sample.totalDuration_s * (1 - predicted_s / duration_s) >= thresholds.delay_s,
			);
		const slowPhase = findPhase(slowThresholds);
		if (!slowPhase) {
			if (findPhase(inconclusiveThresholds)) countInconclusive(audit);
			return;
		}
		const delay_s = slowPhase.duration_s - slowPhase.predicted_s;
		const slowRequests = sample.concurrency === 1 ? audit.exclusive : audit.concurrent;
		slowRequests.count++;
		if (delay_s <= (slowRequests.max_s ?? 0) - (slowRequests.predicted_s ?? 0)) return;
		slowRequests.max_s = sample.totalDuration_s;
		slowRequests.predicted_s = sample.totalDuration_s - delay_s;
	}
}

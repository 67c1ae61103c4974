import {once} from 'node:events';
import {type Clock, sleep} from '../base/clock.ts';
import {createRandom, type Random} from '../base/random.ts';
import {extendHash, HashedTokens} from '../scheduler/block-hash.ts';
import {createEngineCounters, Scheduler} from '../scheduler/scheduler.ts';
import {Sequence} from '../scheduler/sequence.ts';
import {corruptOutput, shouldCorrupt} from './corruption.ts';
import {HttpError, type IncomingRequest} from './http.ts';
import {LatencyMetrics} from './latencies.ts';
import {RequestLog, type RequestLogEntry} from './log.ts';
import type {ModelIntent} from './model.ts';
import {endOfSequenceToken, generateOutput, type ModelOutput, type OutputToken} from './output.ts';
import type {InjectedFault, SimulatorSettings} from './settings.ts';
import {computeStepSeconds} from './step-time.ts';
import {encodeText} from './tokenizer.ts';

/** Maximum time that overdue steps may block socket I/O. */
const timeSlice_ms = 4;

/**
 * Drives the scheduler in real time on `clock`. Each step starts at the previous step's due time, not when its timer
 * fired, so timer latency does not accumulate and sub-millisecond steps keep their rate. Call the returned function
 * after adding work.
 */
function startPacer(scheduler: Scheduler, clock: Clock, signal: AbortSignal): () => void {
	let due_ms = 0;
	let isBusy = false;
	let cancelTimer = () => {};
	signal.addEventListener('abort', () => cancelTimer());

	function beginStep(): boolean {
		const nextSequence = scheduler.running[0] ?? scheduler.waiting[0];
		if (!nextSequence) return false;
		due_ms = Math.max(due_ms, nextSequence.request.arrived_ms);
		due_ms += scheduler.beginStep(due_ms);
		return true;
	}

	function runDueSteps(): void {
		const start_ms = clock.now() * 1000;
		while (isBusy && !signal.aborted) {
			const now_ms = clock.now() * 1000;
			if (due_ms > now_ms) {
				cancelTimer = clock.scheduleTimeout(Math.min(Math.ceil(due_ms - now_ms), 60_000) / 1000, runDueSteps);
				return;
			}
			if (now_ms - start_ms > timeSlice_ms) {
				setImmediate(runDueSteps);
				return;
			}
			scheduler.endStep(due_ms);
			isBusy = beginStep();
		}
	}

	return () => {
		if (isBusy) return;
		isBusy = beginStep();
		runDueSteps();
	};
}

/** An API-neutral generation request. */
export type GenerationRequest = {
	ids: number[];
	intent: ModelIntent;
	streamed: boolean;
	samples: number;
	minTokens: number;
	maxTokens: number | null;
	readsCache: boolean;
	/** Cache salt: only requests with equal salts share cached prefixes. */
	salt: string;
};

export type AcceptedRequest = {
	prompt: HashedTokens;
	replies: ModelOutput[];
	entry: RequestLogEntry;
	readsCache: boolean;
	arrived_ms: number;
};

type GenerationHooks = {signal: AbortSignal; remoteTokens?: number; onToken?(token: OutputToken, sample: number): void};

/** Truncates a faulted response to half its tokens; the fault `empty` removes all of them. */
function applyFault(output: ModelOutput, fault: InjectedFault | null): ModelOutput {
	if (fault === null) return output;
	if (fault === 'empty') return {tokens: [endOfSequenceToken], finish: 'stop'};
	return {...output, tokens: output.tokens.slice(0, output.tokens.length >> 1)};
}

/** Logic shared by all APIs: request validation, fault injection, execution and logging. */
export class SimulatedEngine {
	readonly counters = createEngineCounters();
	/** Response counts, keyed by the labels of vLLM's `http_requests_total`. */
	readonly httpResponseCounts = new Map<string, number>();
	readonly latencies = new LatencyMetrics();
	readonly scheduler: Scheduler;
	readonly log: RequestLog;
	private readonly wakeScheduler: () => void;
	private readonly faultRandom: Random;

	constructor(
		readonly settings: SimulatorSettings,
		readonly clock: Clock,
		readonly closed: AbortSignal,
	) {
		this.scheduler = new Scheduler(settings, work => computeStepSeconds(settings, work), this.counters);
		this.log = new RequestLog(settings.log_entries);
		this.wakeScheduler = startPacer(this.scheduler, clock, closed);
		this.faultRandom = createRandom(settings.seed);
	}

	getTime_ms(): number {
		return this.clock.now() * 1000;
	}

	/** Resolves after `seconds`, or when `signal` aborts or the server closes. */
	sleep(seconds: number, signal?: AbortSignal): Promise<void> {
		return sleep(this.clock, seconds, signal ? AbortSignal.any([signal, this.closed]) : this.closed);
	}

	/** Throws an HTTP error if the request is rejected. */
	accept(generation: GenerationRequest, {request, arrived_ms}: IncomingRequest): AcceptedRequest {
		const {window: contextLength, pool_tokens, block_size, fault_rate, faults} = this.settings;
		const {ids, maxTokens} = generation;
		const entry = this.log.add({
			request_id: request.headers['x-request-id']?.toString() ?? null,
			prompt_tokens: ids.length,
			max_tokens: maxTokens,
		});

		const maxContextTokens = Math.min(contextLength, pool_tokens - (pool_tokens % block_size));
		if (ids.length + (maxTokens ?? 1) > maxContextTokens) {
			entry.outcome = 'rejected';
			const requestDescription = `${ids.length} input tokens and asks for ${maxTokens ?? 1} more`;
			throw new HttpError(
				400,
				`This model's maximum context length is ${maxContextTokens} tokens. Your request has ${requestDescription}.`,
			);
		}
		if (this.faultRandom.generateFloat() < fault_rate) entry.fault = this.faultRandom.pickItem(faults);
		if (entry.fault === '429' || entry.fault === '503') {
			entry.outcome = 'fault';
			throw new HttpError(Number(entry.fault), 'Simulated fault: the server is too busy.');
		}

		const prompt = HashedTokens.fromTokenIds(ids, block_size, extendHash(0, encodeText(generation.salt)));
		const lengthLimits = {minTokens: generation.minTokens, maxTokens: maxTokens ?? maxContextTokens - ids.length};
		const parserContext = {
			settings: this.settings,
			streamed: generation.streamed,
			hasCacheHit: () => this.scheduler.findCachedBlocks(prompt).length > 0,
		};
		const isCorrupt = shouldCorrupt(this.settings, {
			promptTokens: ids.length,
			hasCacheHit: parserContext.hasCacheHit,
			isConcurrent: this.scheduler.running.length + this.scheduler.waiting.length > 0,
		});
		const replies = Array.from({length: generation.samples}, (_, sample) => {
			const output = generateOutput(generation.intent, lengthLimits, prompt.digest + sample, parserContext);
			return applyFault(isCorrupt ? corruptOutput(output, this.settings, lengthLimits.maxTokens) : output, entry.fault);
		});
		return {prompt, replies, entry, readsCache: generation.readsCache, arrived_ms};
	}

	/**
	 * Runs a request while its client waits on the connection. An injected error is thrown for the API handler to
	 * serialize.
	 */
	async serve(
		accepted: AcceptedRequest,
		{request, signal}: IncomingRequest,
		hooks: Omit<GenerationHooks, 'signal'>,
	): Promise<void> {
		await this.run(accepted, {...hooks, signal});
		if (signal.aborted) return;
		const {fault} = accepted.entry;
		if (fault === 'cut') request.socket.end();
		if (fault === 'cut' || fault === 'stall') await once(signal, 'abort');
		if (fault === 'stream_error') throw new HttpError(500, 'Simulated fault: the engine failed.');
	}

	/** Resolves when every sample has ended or `signal` has aborted; the log entry's `outcome` records which. */
	run(
		{prompt, replies, entry, readsCache, arrived_ms}: AcceptedRequest,
		{signal, remoteTokens = 0, onToken}: GenerationHooks,
	): Promise<void> {
		return new Promise(resolve => {
			const getElapsedSeconds = () => (this.getTime_ms() - arrived_ms) / 1000;
			const {latencies} = this;
			let unfinishedCount = replies.length;
			const sequences: Sequence[] = replies.map(
				(output, sample) =>
					new Sequence({
						prompt,
						reply: output,
						arrived_ms: remoteTokens > 0 ? this.getTime_ms() : arrived_ms,
						readsCache,
						remoteTokens,
						onToken(index) {
							latencies.recordToken(sequences[sample] as Sequence);
							entry.ttft_s ??= getElapsedSeconds();
							if (entry.output_tokens++ === 0) entry.cached_tokens = sequences[0]?.cachedTokens ?? 0;
							onToken?.(output.tokens[index] as OutputToken, sample);
						},
						onEnd() {
							latencies.recordEnd(sequences[sample] as Sequence);
							if (--unfinishedCount === 0) finishRequest(entry.fault ? 'fault' : 'ok');
						},
					}),
			);
			const abortRequest = () => finishRequest('aborted');
			const finishRequest = (outcome: RequestLogEntry['outcome']) => {
				signal.removeEventListener('abort', abortRequest);
				for (const sequence of sequences) {
					this.scheduler.remove(sequence, 'abort');
					entry.computed_tokens += sequence.computedTokens;
					entry.preemptions += sequence.preemptions;
				}
				// As in vLLM's usage, prompt statistics come from the first sample.
				entry.cached_tokens = sequences[0]?.cachedTokens ?? 0;
				entry.transferred_tokens = sequences[0]?.cacheHits?.external ?? 0;
				entry.outcome = outcome;
				entry.e2e_s = getElapsedSeconds();
				resolve();
			};

			this.scheduler.waiting.push(...sequences);
			if (signal.aborted) return abortRequest();
			signal.addEventListener('abort', abortRequest);
			this.wakeScheduler();
		});
	}
}

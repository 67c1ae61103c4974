/** Compares the timing of each request with that of earlier requests to the same model at a comparable load. */
import type {Completion} from '../../api/protocols/completion.ts';
import {formatDuration, formatLongDuration} from '../../base/format.ts';
import {computeMedian} from '../../base/statistics.ts';
import type {Anomaly, RequestChecks} from '../../schema/tap-checks.ts';
import {DurationBaseline} from './duration-baseline.ts';
import type {RequestLoad} from './request-load.ts';

/** A duration is abnormal from this multiple of its prediction. */
const slowdownFactor = 3;
/** A slowdown that adds less time to a request is ignored. */
const minDelay_s = {decode: 0.5, firstToken: 1};
/** Shorter silences are never a stall. A response that is not streamed is silent until its end. */
const minStall_s = {streamed: 10, notStreamed: 300};
/** Assumed until a TTFT has been measured. */
const defaultPrefillTokensPerSecond = 500;
const minDecodeSteps = 5;

const slowdownFix = 'Look for other traffic, a slow replica, GPU throttling or swapping.';
export const stallFix = "See the server's log, and whether its process is stopped or its queue is full.";

/** The request whose timing is checked. `cachedTokens` is null if the server does not report it. */
type TimedRequest = {completion: Completion; cachedTokens: number | null; load: RequestLoad};

const createSlowdown = (subject: string, duration_s: number, expected_s: number): Anomaly => ({
	description: `${subject} took ${formatDuration(duration_s)} instead of at most ${formatDuration(expected_s)}`,
	fix: slowdownFix,
	needs_repeat: true,
});

export class LatencyChecker {
	/** By concurrency and context length. */
	readonly #decodeStep = new DurationBaseline();
	/** By prefilled tokens and context length. */
	readonly #firstToken = new DurationBaseline();
	/** The longest silence that had an explanation, such as a tool call that the server sends only when it is complete. */
	readonly #longestSilence_s = {streamed: 0, notStreamed: 0};

	/** Returns how long a request may go without output. `pendingTokens` is the size of all prompts that await prefill. */
	getStallTimeout({isStreamed, promptTokens, pendingTokens}: RequestLoad, hasOutput: boolean): number {
		const mode = isStreamed ? 'streamed' : 'notStreamed';
		const prefill_s =
			this.#firstToken.predictDuration([pendingTokens, promptTokens]) ??
			(hasOutput ? pendingTokens : promptTokens) / defaultPrefillTokensPerSecond;
		const expected_s = Math.max(pendingTokens > 0 ? prefill_s : 0, this.#longestSilence_s[mode]);
		return Math.max(minStall_s[mode], expected_s * slowdownFactor);
	}

	/** Checks a successful request, and adds it to the baselines. */
	checkRequest(request: TimedRequest): RequestChecks {
		const {completion, load} = request;
		if (completion.first_s === null) {
			const {notStreamed} = this.#longestSilence_s;
			this.#longestSilence_s.notStreamed = Math.max(notStreamed, completion.last_s - completion.sent_s);
			return {};
		}
		const step_s = load.decodeSteps_s.length >= minDecodeSteps ? computeMedian(load.decodeSteps_s) : null;
		const results = [
			this.#checkSilence(request, step_s),
			step_s === null ? undefined : this.#checkDecode(request, step_s),
			this.#checkFirstToken(request, completion.first_s - completion.sent_s),
		];
		return {latency: results.find(Boolean) ?? null};
	}

	#checkSilence({completion, load}: TimedRequest, step_s: number | null): Anomaly | null {
		const silence_s = completion.stall_s ?? 0;
		const withheldTokens = completion.toolCalls.length > 0 ? (completion.usage.output ?? Infinity) : 0;
		const expectedStep_s = step_s ?? this.#decodeStep.predictDuration([load.concurrency, load.promptTokens]);
		if (withheldTokens > 0 && silence_s <= withheldTokens * (expectedStep_s ?? Infinity) * slowdownFactor) {
			this.#longestSilence_s.streamed = Math.max(this.#longestSilence_s.streamed, silence_s);
			return null;
		}
		const otherPrompts = {...load, pendingTokens: load.pendingTokens - load.promptTokens};
		if (silence_s < this.getStallTimeout(otherPrompts, true)) return null;
		return {description: `the output stopped for ${formatLongDuration(silence_s)}`, fix: stallFix};
	}

	#checkDecode({load, cachedTokens}: TimedRequest, step_s: number): Anomaly | null {
		const decodeLoad = [load.concurrency, load.promptTokens] as const;
		const expected_s = this.#decodeStep.predictDuration(decodeLoad);
		this.#decodeStep.addSample(decodeLoad, step_s, cachedTokens ? 'hit' : 'miss');
		if (expected_s === null || step_s < expected_s * slowdownFactor) return null;
		const delay_s = (step_s - expected_s) * load.readCount;
		return delay_s < minDelay_s.decode ? null : createSlowdown('a decode step', step_s, expected_s);
	}

	#checkFirstToken({completion, cachedTokens, load}: TimedRequest, ttft_s: number): Anomaly | null {
		const {prompt} = completion.usage;
		// The first output of a buffered stream or of a withheld tool call includes decoding.
		const isPrefillOnly = !completion.buffered && load.readCount > minDecodeSteps;
		const hasBaseline = this.#firstToken.predictDuration([0, 0]) !== null;
		const isStalled = hasBaseline && isPrefillOnly && ttft_s >= this.getStallTimeout(load, false);
		const stall = {description: `the first token took ${formatLongDuration(ttft_s)}`, fix: stallFix};
		if (prompt === null || cachedTokens === null) return isStalled ? stall : null;
		const prefillLoad = [prompt - cachedTokens, prompt] as const;
		const expected_s = this.#firstToken.predictDuration(prefillLoad);
		this.#firstToken.addSample(prefillLoad, ttft_s);
		if (isStalled) return stall;
		if (expected_s === null || !isPrefillOnly || load.concurrency > 1) return null;
		const isSlow = ttft_s >= Math.max(expected_s * slowdownFactor, expected_s + minDelay_s.firstToken);
		return isSlow ? createSlowdown('the first token', ttft_s, expected_s) : null;
	}
}

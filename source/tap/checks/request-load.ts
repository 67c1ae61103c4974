/** Describes what else the server was doing during a request, from the timing of the captured bytes alone. */
import {typicalCharactersPerToken} from '../../prompts/token-estimate.ts';
import type {InFlightCapture} from '../proxy/collect.ts';

export type RequestLoad = {
	isStreamed: boolean;
	/** Estimated from the body size, as is `pendingTokens`. */
	promptTokens: number;
	/** Size of the prompts that awaited their prefill during the request, including its own. */
	pendingTokens: number;
	/** The maximum number of simultaneous requests, including this one. */
	concurrency: number;
	readCount: number;
	/** A sample of the intervals between reads during which no other request awaited its prefill. */
	decodeSteps_s: number[];
};

type RequestSpan = {capture: InFlightCapture; isStreamed: boolean; promptTokens: number; concurrency: number};
type TappedPrefill = {start_s: number; end_s: number; promptTokens: number};

/** A server can send this many reads, such as a role or a `message_start` event, before its prefill has ended. */
const preambleReadCount = 2;
/** Reads that are closer together belong to one decode step. */
const minStep_s = 0.001;
const maxSampledSteps = 64;
const maxFinishedPrefills = 256;

const streamFieldPattern = /"stream"\s*:\s*true/;

function getPrefill({capture, promptTokens}: RequestSpan, end_s = Number.POSITIVE_INFINITY): TappedPrefill {
	return {start_s: capture.received_s, end_s: capture.reads.times_s[preambleReadCount] ?? end_s, promptTokens};
}

const filterOverlapping = (prefills: TappedPrefill[], from_s: number, to_s: number) =>
	prefills.filter(({start_s, end_s}) => start_s < to_s && end_s > from_s);

const sumPromptTokens = (prefills: TappedPrefill[]) => prefills.reduce((sum, {promptTokens}) => sum + promptTokens, 0);

function sampleDecodeSteps(times_s: number[], otherPrefills: TappedPrefill[]): number[] {
	const stride = Math.ceil(times_s.length / maxSampledSteps);
	const steps_s: number[] = [];
	for (let index = 1; index < times_s.length; index += stride) {
		const [from_s, to_s] = [times_s[index - 1] as number, times_s[index] as number];
		if (to_s - from_s >= minStep_s && filterOverlapping(otherPrefills, from_s, to_s).length === 0)
			steps_s.push(to_s - from_s);
	}
	return steps_s;
}

function describeLoad({capture, isStreamed, promptTokens, concurrency}: RequestSpan, pendingTokens: number) {
	// The body of a compressed request does not show its `stream` field.
	const isEventStream = capture.responseHeaders['content-type']?.includes('event-stream') ?? false;
	const readCount = capture.reads.times_s.length;
	return {isStreamed: isStreamed || isEventStream, promptTokens, pendingTokens, concurrency, readCount};
}

export class RequestLoadTracker {
	readonly #inFlight = new Map<number, RequestSpan>();
	readonly #finishedPrefills: TappedPrefill[] = [];

	/** Requires `capture.body`. */
	startRequest(capture: InFlightCapture): void {
		const {id, body} = capture;
		const fieldIndex = body.lastIndexOf('"stream"');
		const isStreamed = fieldIndex >= 0 && streamFieldPattern.test(body.toString('latin1', fieldIndex, fieldIndex + 32));
		this.#inFlight.set(id, {
			capture,
			isStreamed,
			promptTokens: body.length / typicalCharactersPerToken,
			concurrency: 1,
		});
		for (const span of this.#inFlight.values()) span.concurrency = Math.max(span.concurrency, this.#inFlight.size);
	}

	finishRequest(id: number, ended_s: number): RequestLoad {
		const span = this.#inFlight.get(id) as RequestSpan;
		this.#inFlight.delete(id);
		const prefills = [...this.#finishedPrefills, ...this.#inFlight.values().map(other => getPrefill(other))];
		const otherPrefills = filterOverlapping(prefills, span.capture.received_s, ended_s);
		if (this.#finishedPrefills.push(getPrefill(span, ended_s)) > maxFinishedPrefills) this.#finishedPrefills.shift();
		// Only as many prompts as requests can await their prefill at once.
		const simultaneousRatio = Math.min(1, (span.concurrency - 1) / Math.max(1, otherPrefills.length));
		return {
			...describeLoad(span, span.promptTokens + sumPromptTokens(otherPrefills) * simultaneousRatio),
			decodeSteps_s: sampleDecodeSteps(span.capture.reads.times_s, otherPrefills),
		};
	}

	/** Returns each in-flight request with the time of its last output, or of its start. */
	listInFlight(): {load: RequestLoad; lastProgress_s: number; hasOutput: boolean}[] {
		const spans = [...this.#inFlight.values()];
		const pendingTokens = sumPromptTokens(spans.map(span => getPrefill(span)).filter(({end_s}) => end_s === Infinity));
		return spans.map(span => ({
			load: {...describeLoad(span, pendingTokens), decodeSteps_s: []},
			lastProgress_s: span.capture.reads.lastOutput_s ?? span.capture.received_s,
			hasOutput: span.capture.reads.times_s.length > preambleReadCount,
		}));
	}
}

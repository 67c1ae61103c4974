import type {IncomingHttpHeaders} from 'node:http';
import type {TransportError} from '../../api/http/transport-errors.ts';
import type {UnmeasuredReason} from '../../schema/tap.ts';
import type {CaptureEvent, RequestHead} from './capture-event.ts';

/** SSE comments, `ping` events and whitespace keep a connection open while the server produces nothing. */
const keepAlivePattern = /^(\s|:.*\n|event: ?ping\s+data:.*\n)*$/;
const maxKeepAliveBytes = 128;

/** Stores the bytes of a response in one growing buffer, with the time of each read. */
class TimedReads {
	#bytes = Buffer.alloc(0);
	#length = 0;
	readonly #endOffsets: number[] = [];
	readonly times_s: number[] = [];
	/** Time of the latest read that was not a keep-alive. */
	lastOutput_s: number | null = null;

	/** Length in bytes. */
	get length(): number {
		return this.#length;
	}

	add(bytes: Uint8Array, at_s: number): void {
		const start = this.#length;
		const end = start + bytes.length;
		if (end > this.#bytes.length) this.#bytes = Buffer.concat([this.#bytes], end * 2);
		this.#bytes.set(bytes, this.#length);
		this.#length = end;
		this.#endOffsets.push(end);
		this.times_s.push(at_s);
		if (bytes.length > maxKeepAliveBytes || !keepAlivePattern.test(this.#bytes.toString('latin1', start, end)))
			this.lastOutput_s = at_s;
	}

	*[Symbol.iterator](): Generator<{bytes: Buffer; at_s: number}> {
		for (const [index, at_s] of this.times_s.entries()) {
			yield {bytes: this.#bytes.subarray(this.#endOffsets[index - 1] ?? 0, this.#endOffsets[index]), at_s};
		}
	}
}

/** An in-flight request. `body` and `reads` are the bytes as transmitted, so they may be compressed. */
export type InFlightCapture = RequestHead & {
	id: number;
	body: Buffer;
	/** Null until the server has responded. */
	status: number | null;
	responseHeaders: IncomingHttpHeaders;
	reads: TimedReads;
};

/** `fault` is `aborted` if the client disconnected, and null if the response completed. */
export type FinishedCapture = InFlightCapture & {ended_s: number; fault: TransportError | null};

export type CaptureListener = {
	onStarted?(capture: InFlightCapture): void;
	onFinished(capture: FinishedCapture): void;
	/** `capture` is defined if the request had already started. */
	onUnmeasured(reason: UnmeasuredReason, capture: InFlightCapture | undefined): void;
};

/** A body received from another thread is a single buffer and is not copied again. */
function concatBody(parts: Uint8Array[]): Buffer {
	const singlePart = parts.length === 1 && parts[0];
	return singlePart ? Buffer.from(singlePart.buffer, singlePart.byteOffset, singlePart.length) : Buffer.concat(parts);
}

/** Assembles each request's events into a capture. Pass `onCapture` to `startReverseProxy` or `receiveCaptures`. */
export function createCaptureCollector(listener: CaptureListener) {
	const inFlightCaptures = new Map<number, InFlightCapture>();

	function startCapture(id: number, head: RequestHead, body: Buffer): void {
		const capture = {...head, id, body, status: null, responseHeaders: {}, reads: new TimedReads()};
		inFlightCaptures.set(id, capture);
		listener.onStarted?.(capture);
	}

	function onCapture(event: CaptureEvent): void {
		const capture = inFlightCaptures.get(event.id);
		if (event.type === 'request') startCapture(event.id, event.head, concatBody(event.body));
		else if (event.type === 'read') capture?.reads.add(event.bytes, event.at_s);
		else if (event.type === 'reply' && capture) {
			capture.status = event.status;
			capture.responseHeaders = event.headers;
		} else if (event.type === 'end' && capture) {
			inFlightCaptures.delete(event.id);
			listener.onFinished({...capture, ended_s: event.at_s, fault: event.fault});
		} else if (event.type === 'unmeasured') {
			inFlightCaptures.delete(event.id);
			listener.onUnmeasured(event.reason, capture);
		}
	}

	return {onCapture, getInFlightCaptures: (): InFlightCapture[] => [...inFlightCaptures.values()]};
}

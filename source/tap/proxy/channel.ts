import type {MessagePort} from 'node:worker_threads';
import type {Clock} from '../../base/clock.ts';
import type {CaptureEvent, CaptureHandler} from './capture-event.ts';
import {captureLimits} from './limits.ts';

type ReadEvent = Extract<CaptureEvent, {type: 'read'}>;

type CaptureBatch = {
	/** Unix time at which the sender's clock was zero. */
	origin_s: number;
	/** All events except reads, which are too numerous to send as objects. */
	events: CaptureEvent[];
	/** The ID, time and length of each read. */
	reads: Float64Array;
	readBytes: Uint8Array;
	/** Number of requests dropped entirely because the backlog was full. */
	droppedCount: number;
	/** Bytes that this batch adds to the backlog. The receiver sends the value back as an acknowledgement. */
	backlogBytes: number;
};

const fieldsPerRead = 3;
/**
 * Each batch wakes two threads, so response reads are delayed longer. Request bodies are large, so they also flush by
 * size.
 */
const flushThresholds = {read_s: 0.5, other_s: 0.05, bytes: 2 ** 20};

/** Approximate memory overhead of an event beyond its payload. */
const overheadBytes = {read: 32, other: 1024};

const sumByteLengths = (parts: Uint8Array[]) => parts.reduce((total, part) => total + part.length, 0);

function estimateEventBytes(event: CaptureEvent): number {
	if (event.type === 'read') return event.bytes.length + overheadBytes.read;
	return overheadBytes.other + (event.type === 'request' ? sumByteLengths(event.body) : 0);
}

/** Concatenates `parts` into a new, transferable buffer. The parts may share their memory and may still be in use. */
function concatTransferable(parts: Uint8Array[]): Uint8Array<ArrayBuffer> {
	const buffer = Buffer.allocUnsafeSlow(sumByteLengths(parts));
	let offset = 0;
	for (const part of parts) {
		buffer.set(part, offset);
		offset += part.length;
	}
	return buffer;
}

const isTerminalEvent = ({type}: CaptureEvent) => type === 'end' || type === 'unmeasured';

/**
 * The reverse proxy's end of the channel. Never blocks: a capture that does not fit the backlog is dropped and counted.
 */
export function createCaptureSender(port: MessagePort, clock: Clock, backlogLimit = captureLimits.backlogBytes) {
	/** IDs of the requests whose captures are complete so far. */
	const activeCaptureIds = new Set<number>();
	/** IDs of in-flight requests whose captures were dropped. */
	const droppedCaptureIds = new Set<number>();
	let events: CaptureEvent[] = [];
	let reads: ReadEvent[] = [];
	let batchBytes = 0;
	let backlogBytes = 0;
	let droppedCount = 0;
	let flushDeadline_s = Number.POSITIVE_INFINITY;
	let cancelTimer = () => {};

	function flushBatch(): void {
		cancelTimer();
		flushDeadline_s = Number.POSITIVE_INFINITY;
		const readFields = new Float64Array(reads.length * fieldsPerRead);
		for (const [index, {id, at_s, bytes}] of reads.entries())
			readFields.set([id, at_s, bytes.length], index * fieldsPerRead);
		const readBytes = concatTransferable(reads.map(read => read.bytes));
		const transferList = [readFields.buffer, readBytes.buffer];
		const packedEvents = events.map(event => {
			if (event.type !== 'request') return event;
			const body = concatTransferable(event.body);
			transferList.push(body.buffer);
			return {...event, body: [body]};
		});
		const batch: CaptureBatch = {
			origin_s: clock.toUnixTime(0),
			events: packedEvents,
			reads: readFields,
			readBytes,
			droppedCount,
			backlogBytes: batchBytes,
		};
		events = [];
		reads = [];
		batchBytes = 0;
		droppedCount = 0;
		port.postMessage(batch, transferList);
	}

	function scheduleFlush(delay_s: number): void {
		const at_s = clock.now() + delay_s;
		if (at_s >= flushDeadline_s) return;
		cancelTimer();
		flushDeadline_s = at_s;
		cancelTimer = clock.scheduleTimeout(delay_s, flushBatch);
	}

	function enqueueEvent(event: CaptureEvent): void {
		const eventBytes = estimateEventBytes(event);
		batchBytes += eventBytes;
		backlogBytes += eventBytes;
		if (event.type === 'read') reads.push(event);
		else events.push(event);
		if (isTerminalEvent(event)) activeCaptureIds.delete(event.id);
		if (batchBytes >= flushThresholds.bytes && event.type === 'request') flushBatch();
		else scheduleFlush(event.type === 'read' ? flushThresholds.read_s : flushThresholds.other_s);
	}

	function onCapture(event: CaptureEvent): void {
		const {id} = event;
		if (droppedCaptureIds.has(id)) {
			if (isTerminalEvent(event)) droppedCaptureIds.delete(id);
			return;
		}
		const isActive = activeCaptureIds.has(id);
		// A started capture always gets its terminal event, so that the receiver can release it.
		if (backlogBytes + estimateEventBytes(event) <= backlogLimit || (isActive && isTerminalEvent(event))) {
			activeCaptureIds.add(id);
			enqueueEvent(event);
			return;
		}
		if (isActive) enqueueEvent({type: 'unmeasured', id, reason: 'backlog'});
		else droppedCount++;
		if (!isTerminalEvent(event)) droppedCaptureIds.add(id);
	}

	port.on('message', (acknowledgedBytes: number) => {
		backlogBytes -= acknowledgedBytes;
		if (droppedCount > 0) flushBatch();
	});

	return {
		onCapture,
		/** Flushes the remaining events, which the receiver still gets, and closes the port. */
		close() {
			flushBatch();
			port.close();
		},
	};
}

function shiftEventTime(event: CaptureEvent, shift_s: number): CaptureEvent {
	if (event.type === 'request') return {...event, head: {...event.head, received_s: event.head.received_s + shift_s}};
	return event.type === 'end' ? {...event, at_s: event.at_s + shift_s} : event;
}

/**
 * The measuring side's end of the channel. Converts event times to `clock`. Resolves after the last event has been
 * delivered.
 */
export function receiveCaptures(port: MessagePort, clock: Clock, onCapture: CaptureHandler): Promise<void> {
	port.on('message', ({origin_s, events, reads, readBytes, droppedCount, backlogBytes: batchBytes}: CaptureBatch) => {
		const shift_s = origin_s - clock.toUnixTime(0);
		port.postMessage(batchBytes);
		// The order of start and end events determines which requests overlap. A request's reads need only precede its end.
		const readsById = new Map<number, ReadEvent[]>();
		for (let index = 0, start = 0; index < reads.length; index += fieldsPerRead) {
			const id = reads[index] as number;
			const end = start + (reads[index + 2] as number);
			const requestReads = readsById.get(id) ?? [];
			requestReads.push({
				type: 'read',
				id,
				at_s: (reads[index + 1] as number) + shift_s,
				bytes: readBytes.subarray(start, end),
			});
			readsById.set(id, requestReads);
			start = end;
		}
		function emitReads(id: number): void {
			for (const read of readsById.get(id) ?? []) onCapture(read);
			readsById.delete(id);
		}
		for (const event of events) {
			if (isTerminalEvent(event)) emitReads(event.id);
			onCapture(shiftEventTime(event, shift_s));
		}
		for (const id of readsById.keys()) emitReads(id);
		// ID 0 is never assigned to a request.
		for (let count = 0; count < droppedCount; count++) onCapture({type: 'unmeasured', id: 0, reason: 'backlog'});
	});
	return new Promise(resolve => port.once('close', resolve));
}

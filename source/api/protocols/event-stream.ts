/** Each read is timestamped on arrival. Batching socket reads would cost less CPU but hide stalls. */
import {StringDecoder} from 'node:string_decoder';
import {createParser} from 'eventsource-parser';
import type {Clock} from '../../base/clock.ts';
import {formatCount} from '../../base/format.ts';
import {limits} from '../../base/limits.ts';
import type {OutputAccumulator} from './output-accumulator.ts';

/** Capacity for about a dozen typical events. */
const batchBufferBytes = 4096;
const freeBuffers: Buffer[] = [];

const maxStreamBytes = limits.responseBytes * 4;

const idleFlush_s = 0.05;

/** Flushes idle streams of one clock that have unparsed reads, since those reads may contain an error or `[DONE]`. */
class IdleStreamFlusher {
	readonly #streams = new Set<EventStream>();
	#isFlushScheduled = false;

	constructor(readonly clock: Clock) {}

	add(stream: EventStream): void {
		this.#streams.add(stream);
		this.#scheduleFlush();
	}

	delete(stream: EventStream): void {
		this.#streams.delete(stream);
	}

	#scheduleFlush(): void {
		if (this.#isFlushScheduled || this.#streams.size === 0) return;
		this.#isFlushScheduled = true;
		this.clock.scheduleTimeout(idleFlush_s * 2, () => {
			const idleCutoff_s = this.clock.now() - idleFlush_s;
			for (const stream of this.#streams) if (stream.lastRead_s < idleCutoff_s) stream.parseBatch();
			this.#isFlushScheduled = false;
			this.#scheduleFlush();
		});
	}
}

const flusherByClock = new WeakMap<Clock, IdleStreamFlusher>();

/**
 * Parses server-sent events into an `OutputAccumulator`. After the first output, each read is only copied and
 * timestamped. Parsing a dozen reads of one stream as a batch is much cheaper than parsing each, and still too short to
 * delay another stream's timestamps.
 */
export class EventStream {
	lastRead_s = 0;
	#batchBuffer: Buffer | null = null;
	#batchLength = 0;
	/** Flat list of pairs, one per buffered read: end offset, then timestamp. */
	readonly #readBoundaries: number[] = [];
	#boundaryCount = 0;
	#currentRead_s = 0;
	#totalBytes = 0;
	#hasStarted = false;
	#isEnding = false;
	readonly #decoder = new StringDecoder('utf8');
	readonly #parser = createParser({
		maxBufferSize: limits.eventCharacters,
		onEvent: ({event, data}) => this.#onEvent(event, data),
		onError: ({type, field, value}) => {
			if (type === 'max-buffer-size-exceeded')
				this.#setError(
					`one event of the stream is over the size limit of ${formatCount(limits.eventCharacters)} characters`,
				);
			// Some servers report an error in a nonstandard SSE field named `error`.
			else if (field === 'error') this.#onEvent('error', value ?? '');
		},
	});

	readonly #flusher: IdleStreamFlusher;

	constructor(
		clock: Clock,
		readonly output: OutputAccumulator,
		/** Called after each batch of reads has been parsed. */
		readonly onParsed: () => void,
	) {
		this.#flusher = flusherByClock.getOrInsertComputed(clock, () => new IdleStreamFlusher(clock));
	}

	read(bytes: Buffer, at_s: number): void {
		this.lastRead_s = at_s;
		if (this.#batchLength + bytes.length > batchBufferBytes) this.parseBatch();
		if (!this.#batchBuffer && (bytes.length > batchBufferBytes || !this.output.first)) {
			this.#feedParser(bytes, at_s);
			this.onParsed();
			return;
		}
		if (!this.#batchBuffer) {
			this.#batchBuffer = freeBuffers.pop() ?? Buffer.allocUnsafeSlow(batchBufferBytes);
			this.#flusher.add(this);
		}
		this.#batchBuffer.set(bytes, this.#batchLength);
		this.#batchLength += bytes.length;
		this.#readBoundaries[this.#boundaryCount++] = this.#batchLength;
		this.#readBoundaries[this.#boundaryCount++] = at_s;
	}

	parseBatch(): void {
		const batchBuffer = this.#batchBuffer;
		if (!batchBuffer) return;
		for (let index = 0, start = 0; index < this.#boundaryCount; index += 2) {
			const end = this.#readBoundaries[index] as number;
			this.#feedParser(batchBuffer.subarray(start, end), this.#readBoundaries[index + 1] as number);
			start = end;
		}
		this.#flusher.delete(this);
		freeBuffers.push(batchBuffer);
		this.#batchBuffer = null;
		this.#batchLength = this.#boundaryCount = 0;
		this.onParsed();
	}

	/** The last event may lack its terminating blank line. */
	end(): void {
		this.parseBatch();
		this.#isEnding = true;
		if (this.output.error === null) this.#parser.feed('\n\n');
	}

	#feedParser(bytes: Buffer, at_s: number): void {
		this.#totalBytes += bytes.length;
		if (this.#totalBytes > maxStreamBytes)
			this.#setError(`the stream is over the size limit of ${formatCount(maxStreamBytes / 2 ** 20)} MiB`);
		if (this.output.error !== null) return;
		this.#currentRead_s = at_s;
		const text = this.#decoder.write(bytes);
		// The SSE parser does not recognize a byte-order mark after UTF-8 decoding.
		this.#parser.feed(this.#hasStarted ? text : text.replace(/^\uFEFF/, ''));
		this.#hasStarted ||= text !== '';
	}

	#setError(message: string): void {
		this.output.error ??= message;
	}

	#onEvent(name: string | undefined, data: string): void {
		if (this.output.isClosed || name === 'ping' || data === '') return;
		if (data.startsWith('[DONE]')) {
			this.output.close();
			return;
		}
		try {
			if (name === 'error') this.output.fail({error: JSON.parse(data)});
			else this.output.addRawEvent(data, this.#currentRead_s, name);
		} catch {
			if (name === 'error') this.#setError(data);
			else if (this.#isEnding) this.#setError('response incomplete: the stream ended inside an event');
			else this.#setError(`unreadable event in the stream: ${data}`);
		}
	}
}

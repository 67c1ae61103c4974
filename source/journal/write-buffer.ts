import {writeSync} from 'node:fs';
import {isFrequentRecord, type JournalGap, type RunRecord} from '../schema/records.ts';

/** docs/results.md states this for users. */
const maxBufferedBytes = 16 * 2 ** 20;

/**
 * The journal lines that are not yet written, as when the disk is full. Past `maxBufferedBytes`, requests and samples are
 * dropped and counted in a `journal_gap` record. Other records are kept, since later ones depend on them.
 */
export class WriteBuffer {
	/** The first entry may be the remainder of a partly written line. */
	#lines: Buffer[] = [];
	#byteCount = 0;
	#gap: JournalGap | null = null;
	/** The number of lines that the file has once the buffer is empty. */
	lineCount: number;

	constructor(lineCount = 0) {
		this.lineCount = lineCount;
	}

	get isEmpty(): boolean {
		return this.#lines.length === 0;
	}

	add(line: string): void {
		const record = this.#byteCount >= maxBufferedBytes && (JSON.parse(line) as RunRecord);
		if (!record || !isFrequentRecord(record)) {
			this.#push(line);
			return;
		}
		this.#gap ??= {type: 'journal_gap', records: 0, tap_requests: 0};
		this.#gap.records++;
		if (record.type === 'tap_request' || record.type === 'tap_unmeasured') this.#gap.tap_requests++;
	}

	/** Throws the error of a failed write. The next call resumes at the first unwritten byte. */
	writeTo(descriptor: number): void {
		const lines = this.#lines;
		let index = 0;
		try {
			for (let line = lines[0]; line; line = lines[index]) {
				const writtenBytes = writeSync(descriptor, line);
				this.#byteCount -= writtenBytes;
				if (writtenBytes < line.length) lines[index] = line.subarray(writtenBytes);
				else index++;
				// The marker follows the first successful write, so that one outage gives one marker.
				if (this.#gap) this.#push(JSON.stringify(this.#gap));
				this.#gap = null;
			}
		} finally {
			lines.splice(0, index);
		}
	}

	#push(line: string): void {
		const bytes = Buffer.from(`${line}\n`);
		this.#lines.push(bytes);
		this.#byteCount += bytes.length;
		this.lineCount++;
	}
}

import {getJournalInterval, type Journal, samplesPerAge} from '../journal/journal.ts';
import type {RunRecord} from '../schema/records.ts';
import type {ServerSample} from '../schema/telemetry.ts';
import type {WatchRecord} from '../schema/watch.ts';
import {hasCounterReset} from '../server/analysis/counters.ts';
import type {Recorder} from './recorder.ts';

/**
 * Writes fewer samples to the journal as a watch ages, while the screen and the result still receive all of them.
 * Counters are cumulative, so the journal yields the same totals.
 */
export class DownsamplingRecorder {
	/** The latest sample of each type and the latest update of each event that are not yet in the journal. */
	readonly #pendingRecords = new Map<string | number, RunRecord>();
	readonly #activeEventIds = new Set<number>();
	#lastSample: ServerSample | null = null;
	#lastFlush_s = 0;

	constructor(
		readonly recorder: Pick<Recorder, 'record' | 'sendReport'>,
		readonly journal: Pick<Journal, 'append'>,
	) {}

	record = (record: RunRecord): void => {
		const coalescingKey = this.#getCoalescingKey(record);
		if (!coalescingKey) {
			this.flush();
			this.recorder.record(record);
			return;
		}
		const {key, t_s} = coalescingKey;
		// All record types are flushed together, so that none appears to have stopped.
		if (t_s - this.#lastFlush_s >= getJournalInterval(t_s)) {
			this.flush();
			this.#lastFlush_s = t_s;
		}
		this.#pendingRecords.set(key, record);
		this.recorder.sendReport({type: 'record', record});
	};

	flush(): void {
		for (const record of this.#pendingRecords.values()) this.journal.append(JSON.stringify(record));
		this.#pendingRecords.clear();
	}

	/** Returns the key under which a later record may supersede `record`, or null if it must be written. */
	#getCoalescingKey(record: RunRecord): {key: string | number; t_s: number} | null {
		if (record.type === 'watch_note') return this.#getEventCoalescingKey(record);
		if (record.type === 'replaced') this.#lastSample = null;
		if (!('sample' in record)) return null;
		const {t_s} = record.sample;
		if (record.type === 'server_sample') {
			const previousSample = this.#lastSample;
			this.#lastSample = record.sample;
			// The samples on both sides of a discontinuity are required for the totals.
			if (previousSample === null || hasCounterReset(previousSample, record.sample)) return null;
		}
		return t_s < samplesPerAge ? null : {key: record.type, t_s};
	}

	/** The start and end of an event are written immediately. */
	#getEventCoalescingKey({t_s, event, gap}: WatchRecord): {key: number; t_s: number} | null {
		if (gap) this.#lastSample = null;
		if (!event) return null;
		const wasActive = this.#activeEventIds.delete(event.id);
		if (event.ended_s !== null) return null;
		this.#activeEventIds.add(event.id);
		return wasActive ? {key: event.id, t_s} : null;
	}
}

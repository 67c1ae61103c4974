import type {ClockSyncPoint, RecordedEvent, Watch, WatchedRequirement, WatchRecord} from '../../schema/watch.ts';
import {toUnixTime} from './wall-clock.ts';

const maxEvents = 500;
const maxClockSyncPoints = 200;

/** Stores a watch's events, requirements and clock synchronization points in bounded memory. */
export class WatchEventLog {
	/** Ordered by last update, most recent last. */
	readonly #events = new Map<number, RecordedEvent>();
	#omittedCount = 0;
	#requirements: WatchedRequirement[] = [];
	#clock: ClockSyncPoint[] = [];
	#cachedEventList: Watch['events'];

	add({t_s, event, unix_s, requirements}: WatchRecord): void {
		this.#cachedEventList = undefined;
		this.#requirements = requirements ?? this.#requirements;
		if (unix_s !== undefined) {
			// Retains the first entry, because it gives the start time.
			const retainedPoints = this.#clock.length < maxClockSyncPoints ? this.#clock : this.#clock.toSpliced(1, 1);
			this.#clock = [...retainedPoints, {t_s, unix_s}];
		}
		if (!event) return;
		this.#events.delete(event.id);
		this.#events.set(event.id, event);
		if (this.#events.size <= maxEvents) return;
		const oldestEnded = [...this.#events.values()].find(({ended_s}) => ended_s !== null);
		if (oldestEnded) this.#events.delete(oldestEnded.id);
		this.#omittedCount = Math.max(this.#omittedCount + 1, event.id - this.#events.size);
	}

	/** Discards the events since `since_s`, whose samples turned out to come from several workers. */
	discardSince(since_s: number): void {
		this.#cachedEventList = undefined;
		for (const {id, began_s} of this.#events.values()) if (began_s >= since_s) this.#events.delete(id);
	}

	/** Returns an empty object for a version 0.1.0 journal, which has no `watch_note` records. */
	getSummary(): Pick<Watch, 'events' | 'events_left_out' | 'requirements' | 'clock'> {
		if (this.#clock.length === 0) return {};
		const formatTimestamp = (t_s: number) => new Date(toUnixTime(this.#clock, t_s) * 1000).toISOString();
		this.#cachedEventList ??= [...this.#events.values()]
			.sort((a, b) => a.began_s - b.began_s || a.id - b.id)
			.map(event => ({
				...event,
				began: formatTimestamp(event.began_s),
				ended: event.ended_s === null ? null : formatTimestamp(event.ended_s),
			}));
		return {
			events: this.#cachedEventList,
			events_left_out: this.#omittedCount,
			requirements: this.#requirements,
			clock: this.#clock,
		};
	}
}

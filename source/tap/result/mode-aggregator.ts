import type {DiffExcerpt} from '../../base/text-diff.ts';
import type {AggregationContext, ModeAggregator} from '../../modes/mode.ts';
import type {BaseResult} from '../../schema/base-result.ts';
import type {RunActivity, RunRecord, TapRecord} from '../../schema/records.ts';
import type {LatestMiss, MissFeedEntry, TapLiveState} from '../../schema/tap.ts';
import {TapAggregator} from './aggregator.ts';

/**
 * The tap's part of the result aggregator. Excerpts are stored here rather than in `TapAggregator`, so that they cannot
 * reach a result or journal.
 */
export class TapModeAggregator implements ModeAggregator {
	readonly #aggregator = new TapAggregator();
	readonly #excerpts = new WeakMap<LatestMiss, DiffExcerpt>();
	#replaced_s: number | null = null;
	#section: Pick<BaseResult, 'tap' | 'requests'> | null = null;
	#feed: MissFeedEntry[] | null = null;

	addRecord(record: RunRecord, {now_s, server}: AggregationContext): void {
		switch (record.type) {
			case 'tap_listening':
			case 'tap_request':
			case 'tap_unmeasured':
			case 'tap_liveness':
			case 'tap_state':
				this.#addTapRecord(record);
				break;
			case 'journal_gap':
				if (record.tap_requests > 0)
					this.#addTapRecord({type: 'tap_unmeasured', t_s: now_s, reason: 'journal_gap', count: record.tap_requests});
				break;
			case 'replaced':
				// A tap starts before its server has been discovered.
				if (server.model) this.#replaced_s = record.t_s;
				this.#section = null;
		}
	}

	#addTapRecord(record: TapRecord): void {
		const {misses} = this.#aggregator;
		this.#aggregator.add(record);
		this.#section = null;
		if (misses !== this.#aggregator.misses) this.#feed = null;
	}

	addExcerpt(excerpt: DiffExcerpt): void {
		const latestMiss = this.#aggregator.misses.at(-1);
		if (latestMiss) this.#excerpts.set(latestMiss, excerpt);
		this.#feed = null;
	}

	getSection(): Pick<BaseResult, 'tap' | 'requests'> {
		this.#section ??= {tap: this.#aggregator.getSummary(this.#replaced_s), requests: this.#aggregator.getRequests()};
		return this.#section;
	}

	getLiveState({tapRequests = []}: RunActivity): {tap: TapLiveState} {
		this.#feed ??= this.#aggregator.misses.map(miss => ({...miss, excerpt: this.#excerpts.get(miss) ?? null}));
		return {tap: {feed: this.#feed, running: tapRequests}};
	}
}

import {UserError} from '../../../base/errors.ts';
import {isObject} from '../../../base/json.ts';
import {getJournalInterval} from '../../../journal/journal.ts';
import {getCurrentWriterId, isWriterActive} from '../../../journal/writer.ts';
import type {RunOutcome, RunRecord} from '../../../schema/records.ts';
import {FileContentError, type UnvalidatedObject} from '../../../schema/validate.ts';
import {createResultAggregator} from '../../aggregator.ts';
import type {Result} from '../../schema.ts';
import type {Snapshot} from '../../snapshot.ts';
import {createRecordMigrator} from '../migrate.ts';
import {forEachLine, type LineBatches} from './json.ts';

/** Aggregates a journal's lines and tracks the process that writes them. */
export class JournalAggregator {
	readonly #aggregator = createResultAggregator();
	readonly #migrateRecord = createRecordMigrator();
	#writer: unknown;
	#began_ms = 0;
	#latest_s = 0;
	hasBegun = false;
	hasEnded = false;

	add(line: UnvalidatedObject): void {
		if (line.type === 'run') {
			this.#writer = line.writer;
			delete line.writer;
		}
		const record = this.#migrateRecord(line as RunRecord);
		if (record.type === 'run') this.#began_ms = Date.parse(record.generated);
		const t_s = 't_s' in record ? record.t_s : 'sample' in record ? record.sample.t_s : 0;
		this.#latest_s = Math.max(this.#latest_s, t_s);
		this.hasBegun ||= record.type === 'run';
		this.hasEnded ||= record.type === 'end';
		this.#aggregator.add(record);
	}

	/** Whether the writer process can be looked up on this system. Otherwise only journal growth indicates liveness. */
	get isLocal(): boolean {
		return isObject(this.#writer) && this.#writer.system === getCurrentWriterId()?.system;
	}

	async isWriterAlive(path: string): Promise<boolean> {
		const lastRecord_ms = this.#began_ms + this.#latest_s * 1000;
		const expectedInterval_s = getJournalInterval(this.#latest_s);
		if (!this.isLocal && Math.abs(Date.now() - lastRecord_ms) < 2 * expectedInterval_s * 1000) return true;
		return isWriterActive(path, this.#writer, lastRecord_ms);
	}

	/** State of the run at its latest record. In-flight requests are not journalled, so agent states are unknown. */
	getSnapshot(): Snapshot {
		const {result, live} = this.#aggregator.getSnapshot({t_s: this.#latest_s, phase: null, requests: []});
		return {result, live: live && {...live, agents: []}};
	}

	getResult(outcome?: RunOutcome): Result {
		return this.#aggregator.getResult(outcome);
	}
}

/** Returns the result of a killed run, or the partial result of a run in progress. */
export async function readJournalResult(lines: LineBatches, path: string): Promise<UnvalidatedObject> {
	try {
		const journal = new JournalAggregator();
		await forEachLine(lines, line => journal.add(line));
		if (journal.hasEnded || !(await journal.isWriterAlive(path))) return journal.getResult();
		return journal.getSnapshot().result;
	} catch (error) {
		if (error instanceof UserError) throw error;
		throw new FileContentError(
			'is a damaged journal: a record lacks some of its fields. Use it as turnscope wrote it.',
		);
	}
}

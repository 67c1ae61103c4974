import {type Clock, sleep} from '../../base/clock.ts';
import {getErrorMessage} from '../../base/errors.ts';
import {parseObject} from '../../base/json.ts';
import type {Result} from '../schema.ts';
import type {Snapshot} from '../snapshot.ts';
import {readResult} from './read.ts';
import {GrowingFile} from './readers/growing-file.ts';
import {JournalAggregator} from './readers/journal.ts';

const pollInterval_s = 0.5;
/** How long a journal written on another machine may be idle before its writer's liveness is checked. */
const remoteIdleTimeout_s = 15;

/** How tailing ended. `lost` means that the journal could no longer be read. */
export type TailOutcome = {result: Result} & (
	| {how: 'saved'; path: string}
	| {how: 'not_saved_here' | 'died'}
	| {how: 'lost'; reason: string}
);

export type JournalTailer = {
	/** Returns the current state of the run. */
	getSnapshot(): Snapshot;
	/** Resolves when the run ends, or to null once `signal` aborts. */
	ended: Promise<TailOutcome | null>;
};

type OpenJournal = {file: GrowingFile; journal: JournalAggregator};

/** Returns whether the file had new lines. */
async function readNewRecords({file, journal}: OpenJournal): Promise<boolean> {
	let hasGrown = false;
	for await (const lines of file.readNewLines()) {
		hasGrown = true;
		for (const line of lines.filter(Boolean)) {
			const record = parseObject(line);
			if (!record) throw new Error('a journal line is not a JSON object');
			journal.add(record);
		}
	}
	return hasGrown;
}

/** Returns null if the journal does not exist or has no header line yet. */
async function readFromStart(path: string): Promise<OpenJournal | null> {
	const file = await GrowingFile.open(path);
	if (!file) return null;
	const openedJournal = {file, journal: new JournalAggregator()};
	try {
		await readNewRecords(openedJournal);
	} catch (error) {
		await file.close();
		throw error;
	}
	if (openedJournal.journal.hasBegun) return openedJournal;
	await file.close();
	return null;
}

/**
 * A run removes its journal after saving its result. The file at the result path may belong to an earlier run, so
 * `generated` is compared.
 */
async function resolveSavedOutcome(journalPath: string, journal: JournalAggregator): Promise<TailOutcome> {
	const path = journalPath.replace(/\.journal$/, '');
	const {generated} = journal.getSnapshot().result;
	const savedResult = await readResult(path).catch(() => null);
	if (savedResult?.generated === generated) return {how: 'saved', path, result: savedResult};
	return {how: 'not_saved_here', result: journal.getResult()};
}

/**
 * Aggregates a journal as it grows. Read-only, so it does not affect the run. Returns null if the journal has just been
 * removed.
 */
export async function tailJournal(path: string, clock: Clock, signal: AbortSignal): Promise<JournalTailer | null> {
	const initialJournal = await readFromStart(path);
	if (!initialJournal) return null;
	let openedJournal = initialJournal;
	let lastGrowth_s = clock.now();

	async function reopenJournal(): Promise<void> {
		const reopened = await readFromStart(path);
		if (!reopened) return;
		await openedJournal.file.close();
		openedJournal = reopened;
		lastGrowth_s = clock.now();
	}

	async function pollJournal(): Promise<TailOutcome | null> {
		const {file, journal} = openedJournal;
		// Checks the writer first, so that the read below sees everything it wrote before exiting.
		const shouldCheckWriter = journal.isLocal || clock.now() - lastGrowth_s > remoteIdleTimeout_s;
		const isWriterGone = shouldCheckWriter && !(await journal.isWriterAlive(path));
		const state = await file.checkState();
		if (state === 'rewritten') await reopenJournal();
		else if (await readNewRecords(openedJournal)) lastGrowth_s = clock.now();
		if (state === 'removed') return resolveSavedOutcome(path, journal);
		if (!isWriterGone || openedJournal.journal !== journal) return null;
		return {how: journal.hasEnded ? 'not_saved_here' : 'died', result: journal.getResult()};
	}

	async function pollUntilEnd(): Promise<TailOutcome | null> {
		let outcome: TailOutcome | null = null;
		try {
			while (!outcome && !signal.aborted) {
				outcome = await pollJournal();
				if (!outcome) await sleep(clock, pollInterval_s, signal);
			}
			return outcome;
		} catch (error) {
			const {result} = openedJournal.journal.getSnapshot();
			return {how: 'lost', reason: getErrorMessage(error), result};
		} finally {
			await openedJournal.file.close();
		}
	}

	return {getSnapshot: () => openedJournal.journal.getSnapshot(), ended: pollUntilEnd()};
}

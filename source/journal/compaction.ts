import {appendFileSync, closeSync, openSync, rmSync} from 'node:fs';
import {getJournalPath, type Journal} from './journal.ts';

/** A mode's policy for shortening its journal. */
export type JournalCompactor = {
	/** Receives every appended line. Returns true if a compaction is due. */
	addLine(line: string): boolean;
	/** Returns batches of lines that aggregate to the same totals as the first `lineCount` lines of the file at `path`. */
	compactLines(path: string, lineCount: number): Iterable<string[]> | AsyncIterable<string[]>;
};

/** Wraps `journal` so that its file is replaced by a shorter one whenever `compactor` reports that this is due. */
export function withCompaction(
	journal: Journal,
	compactor: JournalCompactor,
): Journal & {waitUntilIdle(): Promise<void>} {
	const path = getJournalPath(journal.resultPath);
	const temporaryPath = `${path}.new`;
	/** Lines appended while a compaction is in progress; null otherwise. */
	let pendingLines: string[] | null = null;
	let compaction = Promise.resolve();
	let isClosed = false;

	async function compactJournal(lineCount: number, appendedLines: string[]): Promise<void> {
		let fileDescriptor: number | undefined;
		let writtenLineCount = 0;
		function writeLines(descriptor: number, lines: string[]): void {
			appendFileSync(descriptor, lines.map(line => `${line}\n`).join(''));
			writtenLineCount += lines.length;
		}
		try {
			const batches = compactor.compactLines(path, lineCount);
			fileDescriptor = openSync(temporaryPath, 'w');
			for await (const lines of batches) writeLines(fileDescriptor, lines);
			if (isClosed) throw new Error('the journal was closed during compaction');
			writeLines(fileDescriptor, appendedLines);
			journal.replaceWith(temporaryPath, writtenLineCount);
		} catch {
			// Compaction can fail on a full disk or, on Windows, while a reader has the journal open. The uncompacted journal
			// remains valid.
			removeTemporaryFile();
		}
		if (fileDescriptor !== undefined) closeSync(fileDescriptor);
		pendingLines = null;
	}

	function removeTemporaryFile(): void {
		try {
			rmSync(temporaryPath, {force: true});
		} catch {
			// The directory was deleted or became read-only.
		}
	}

	return {
		...journal,
		append(line) {
			journal.append(line);
			pendingLines?.push(line);
			if (!compactor.addLine(line) || pendingLines) return;
			const lineCount = journal.getLineCount();
			if (lineCount === null) return;
			pendingLines = [];
			compaction = compactJournal(lineCount, pendingLines);
		},
		close() {
			isClosed = true;
			journal.close();
			if (pendingLines) removeTemporaryFile();
		},
		/** Resolves when no compaction is in progress. */
		waitUntilIdle: () => compaction,
	};
}

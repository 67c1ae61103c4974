import {readLines} from '../base/files/lines.ts';
import {limits} from '../base/limits.ts';
import type {JournalCompactor} from '../journal/compaction.ts';
import type {TapRecord} from '../schema/records.ts';
import {TapAggregator} from './result/aggregator.ts';

/** Documented in docs/tap.md. */
const recordsPerCompaction = 30_000;

const isTapRecordLine = (line: string) => line.startsWith('{"type":"tap_');

/** Yields the first `lineCount` lines of the journal at `path`, with the tap records replaced by their aggregate. */
async function* aggregateTapRecords(path: string, lineCount: number): AsyncGenerator<string[]> {
	const aggregator = new TapAggregator();
	let remainingLineCount = lineCount;
	let t_s = 0;
	for await (const batch of readLines(path, limits.resultBytes)) {
		const lines = batch.slice(0, remainingLineCount);
		remainingLineCount -= lines.length;
		for (const line of lines.filter(isTapRecordLine)) {
			const record = JSON.parse(line) as TapRecord;
			if ('t_s' in record) t_s = Math.max(t_s, record.t_s);
			aggregator.add(record);
		}
		yield lines.filter(line => !isTapRecordLine(line));
		if (remainingLineCount === 0) break;
	}
	if (remainingLineCount > 0)
		throw new Error(`journal ${path} ended ${remainingLineCount} lines before the expected ${lineCount}`);
	for (const part of aggregator.serializeState())
		yield [JSON.stringify({type: 'tap_state', t_s, part} satisfies TapRecord)];
}

/** Compacts a tap's journal after every `compactionInterval` tap records. */
export function createTapCompactor(compactionInterval = recordsPerCompaction): JournalCompactor {
	let recordsSinceCompaction = 0;
	return {
		addLine: line => isTapRecordLine(line) && ++recordsSinceCompaction >= compactionInterval,
		compactLines(path, lineCount) {
			recordsSinceCompaction = 0;
			return aggregateTapRecords(path, lineCount);
		},
	};
}

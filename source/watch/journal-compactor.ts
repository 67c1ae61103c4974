import type {JournalCompactor} from '../journal/compaction.ts';
import type {RunRecord} from '../schema/records.ts';
import type {ServerSample} from '../schema/telemetry.ts';
import {hasCounterReset} from '../server/analysis/counters.ts';
import {minIntervalsPerAge} from './result/timeline.ts';

/**
 * A journal is compacted when it reaches this line count, or twice the count left by the last compaction if that is
 * larger.
 */
const minLinesToCompact = 6000;

type JournalLine = {
	text: string;
	/** Set if the line is a sample that may be dropped. */
	sample?: {kind: string; t_s: number};
	eventId?: number;
};

/** Retains the last update of each event, and samples spaced at the timeline's resolution for their age. */
function downsampleLines(lines: JournalLine[], now_s: number): JournalLine[] {
	const seenEventIds = new Set<number>();
	const lastRetainedByKind_s = new Map<string, number>();
	function isNeeded({sample, eventId}: JournalLine): boolean {
		if (eventId !== undefined) return !seenEventIds.has(eventId) && Boolean(seenEventIds.add(eventId));
		if (!sample) return true;
		const later_s = lastRetainedByKind_s.get(sample.kind);
		if (later_s !== undefined && later_s - sample.t_s < (now_s - later_s) / minIntervalsPerAge) return false;
		lastRetainedByKind_s.set(sample.kind, sample.t_s);
		return true;
	}
	return lines.toReversed().filter(isNeeded).reverse();
}

/** Compacts a watch's journal to fewer old samples with the same totals and events. */
export function createWatchCompactor(minLines = minLinesToCompact): JournalCompactor {
	let lines: JournalLine[] = [];
	let maxLines = minLines;
	let now_s = 0;
	let lastServerSample: {line: JournalLine; sample: ServerSample} | null = null;

	/** The samples on both sides of a discontinuity are required for the totals. */
	function markDiscontinuity(): void {
		if (lastServerSample) delete lastServerSample.line.sample;
		lastServerSample = null;
	}

	function parseLine(text: string): JournalLine {
		const record = JSON.parse(text) as RunRecord;
		if (record.type === 'watch_note' && record.event) return {text, eventId: record.event.id};
		const isGap = record.type === 'watch_note' && record.gap;
		if (isGap || record.type === 'replaced' || record.type === 'samples_withdrawn') markDiscontinuity();
		if (!('sample' in record)) return {text};
		now_s = record.sample.t_s;
		const line: JournalLine = {text, sample: {kind: record.type, t_s: now_s}};
		if (record.type !== 'server_sample') return line;
		if (lastServerSample && hasCounterReset(lastServerSample.sample, record.sample)) markDiscontinuity();
		if (!lastServerSample) delete line.sample;
		lastServerSample = {line, sample: record.sample};
		return line;
	}

	return {
		addLine: text => lines.push(parseLine(text)) >= maxLines,
		compactLines() {
			lines = downsampleLines(lines, now_s);
			maxLines = Math.max(minLines, 2 * lines.length);
			return [lines.map(({text}) => text)];
		},
	};
}

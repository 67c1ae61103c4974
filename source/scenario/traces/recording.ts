import {UserError} from '../../base/errors.ts';
import {formatCount} from '../../base/format.ts';
import {limits} from '../../base/limits.ts';
import {ImportWarnings} from './warnings.ts';

export type TraceFormat = 'Claude Code' | 'Codex' | 'Mooncake' | 'WEKA' | 'tap';

/** A conversation. For a subagent, `parent` is the conversation that spawned it. */
export type ConversationThread = {parent: ConversationThread | null};

/** One model request, independent of the trace format. */
export type RecordedRequest = {
	thread: ConversationThread;
	contextTokens: number;
	outputTokens: number;
	start_s: number;
	end_s: number;
	/**
	 * `parent` is the earlier request whose prompt is this one's prefix, and `prefixTokens` the shared length; null means
	 * the maximum possible.
	 */
	parent: RecordedRequest | null;
	prefixTokens: number | null;
	/** Pause since the thread's previous request, if the trace format records it. */
	pause_s: number | null;
	/** 1-based position in the replay; 0 until assigned. */
	sequenceNumber: number;
};

type RecordedRequestInit = Pick<RecordedRequest, 'thread' | 'contextTokens' | 'outputTokens' | 'start_s' | 'end_s'> &
	Partial<Pick<RecordedRequest, 'parent' | 'pause_s'>>;

export function createRecordedRequest({
	thread,
	contextTokens,
	outputTokens,
	start_s,
	end_s,
	parent = null,
	pause_s = null,
}: RecordedRequestInit): RecordedRequest {
	if (contextTokens > limits.promptTokens || outputTokens > limits.outputTokens) {
		const [maxPromptText, maxOutputText] = [limits.promptTokens, limits.outputTokens].map(formatCount);
		throw new TraceEntryError(
			`a request can have at most ${maxPromptText} tokens in and ${maxOutputText} out. Remove this one.`,
		);
	}
	return {thread, contextTokens, outputTokens, start_s, end_s, parent, prefixTokens: null, pause_s, sequenceNumber: 0};
}

/** One line or object of a trace. It is untrusted input: each field is validated where it is read. */
// biome-ignore lint/suspicious/noExplicitAny: a schema check of every line would cost more than parsing it
export type TraceEntry = Record<string, any>;

/** An invalid trace entry. The importer adds the file name and location to the message. */
export class TraceEntryError extends Error {}

/** Only transcripts have wall-clock timestamps, so only they can be merged into one timeline. */
const isTranscript = (format: TraceFormat) => format === 'Claude Code' || format === 'Codex';

export class Recording {
	requests: RecordedRequest[] = [];
	readonly warnings = new ImportWarnings();
	readonly formats = new Set<TraceFormat>();
	/** End time of the last request. A trace with relative timestamps is offset to start at this time. */
	end_s = 0;

	add(format: TraceFormat, request: RecordedRequest): RecordedRequest {
		if (!this.formats.has(format)) {
			const [existingFormat] = this.formats;
			if (existingFormat && !(isTranscript(existingFormat) && isTranscript(format)))
				throw new UserError(
					`${existingFormat} and ${format} traces have no clock in common. Import them one at a time.`,
				);
			this.formats.add(format);
		}
		if (this.requests.length === limits.requestsPerLevel)
			throw new TraceEntryError(
				`a replay can have at most ${formatCount(limits.requestsPerLevel)} requests. Import a part.`,
			);
		this.requests.push(request);
		this.end_s = Math.max(this.end_s, request.end_s);
		return request;
	}

	/** Sorts the requests of `threads` by end time. All other requests keep their indexes. */
	sortByTime(threads: Set<ConversationThread>): void {
		const sorted = this.requests
			.filter(request => threads.has(request.thread))
			.sort((first, second) => first.end_s - second.end_s)
			.reverse();
		this.requests = this.requests.map(request => (threads.has(request.thread) && sorted.pop()) || request);
	}

	remove(requestsToRemove: Set<RecordedRequest | null>): void {
		if (requestsToRemove.size > 0) this.requests = this.requests.filter(request => !requestsToRemove.has(request));
	}
}

export function readNonNegativeNumber(entry: TraceEntry, key: string, defaultValue?: number): number {
	const value = entry[key] ?? defaultValue;
	if (Number.isFinite(value) && value >= 0) return value;
	const typeHint = typeof value === 'string' ? ', not text in quotes' : '';
	throw new TraceEntryError(`${key} must be a number from 0${typeHint}. Fix or remove this request.`);
}

export function readTokenCount(entry: TraceEntry, key: string, defaultValue?: number): number {
	const value = readNonNegativeNumber(entry, key, defaultValue);
	if (Number.isInteger(value)) return value;
	throw new TraceEntryError(`${key} must be a whole number. Fix or remove this request.`);
}

export function parseTimestampSeconds(timestamp: unknown): number | undefined {
	const milliseconds = typeof timestamp === 'string' ? Date.parse(timestamp) : Number.NaN;
	return Number.isNaN(milliseconds) ? undefined : milliseconds / 1000;
}

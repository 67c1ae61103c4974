import {BlockTable, getHashIds, linkSharedPrefix} from './blocks.ts';
import {
	type ConversationThread,
	createRecordedRequest,
	type Recording,
	readNonNegativeNumber,
	readTokenCount,
	type TraceEntry,
	TraceEntryError,
} from './recording.ts';

const blockTokens = 512;

export const isMooncakeEntry = (entry: TraceEntry): boolean => 'input_length' in entry;

/** Creates a reader for one file; block ids and timestamps are local to that file. */
export function createMooncakeReader(recording: Recording): (entry: TraceEntry) => void {
	const firstRequestByBlock = new BlockTable();
	const requestByLastFullBlock = new BlockTable();
	const offset_s = recording.end_s;
	let firstArrival_ms: number | undefined;

	/** Block 0 is ignored: it is the system prompt, which all requests share, so it does not identify a conversation. */
	function findContinuedThread(ids: unknown[], sharedBlockCount: number): ConversationThread | undefined {
		for (let index = sharedBlockCount - 1; index > 0; index--) {
			const earlierRequest = requestByLastFullBlock.get(ids[index]);
			if (earlierRequest) return earlierRequest.thread;
		}
		return undefined;
	}

	return entry => {
		const contextTokens = readTokenCount(entry, 'input_length');
		if (contextTokens === 0) return recording.warnings.add('withoutSize');
		const ids = getHashIds(entry);
		if (ids.length > Math.ceil(contextTokens / blockTokens) + 1)
			throw new TraceEntryError(
				`${ids.length} hash_ids are too many for ${contextTokens} tokens in blocks of ${blockTokens}.`,
			);
		if (ids.length < Math.floor(contextTokens / blockTokens)) recording.warnings.add('withoutBlocks');
		const arrival_ms = readNonNegativeNumber(entry, 'timestamp');
		firstArrival_ms ??= arrival_ms;

		const start_s = offset_s + (arrival_ms - firstArrival_ms) / 1000;
		const request = recording.add(
			'Mooncake',
			createRecordedRequest({
				thread: {parent: null},
				contextTokens,
				outputTokens: readTokenCount(entry, 'output_length'),
				start_s,
				end_s: start_s,
			}),
		);
		const sharedBlockCount = linkSharedPrefix(firstRequestByBlock, request, ids);
		request.prefixTokens = sharedBlockCount * blockTokens;
		request.thread = findContinuedThread(ids, sharedBlockCount) ?? request.thread;
		const lastFullBlockIndex = Math.min(ids.length, Math.floor(contextTokens / blockTokens)) - 1;
		if (lastFullBlockIndex > 0) requestByLastFullBlock.set(ids[lastFullBlockIndex], request);
	};
}

import {BlockTable, getHashIds, linkSharedPrefix} from './blocks.ts';
import {
	type ConversationThread,
	createRecordedRequest,
	type RecordedRequest,
	type Recording,
	readNonNegativeNumber,
	readTokenCount,
	type TraceEntry,
} from './recording.ts';
import type {ObjectReader} from './split.ts';

type PendingWekaRequest = {request: RecordedRequest; ids: unknown[]};

const defaultBlockTokens = 64;

/** Whether the first JSON value in `head` has a `requests` array and block information (`block_size` or `hash_ids`). */
export function isWekaTrace(head: string): boolean {
	const [firstValueText = ''] = head.split(/\}\s*\n\s*\{/, 1);
	return (
		/^[\s[]*\{/.test(firstValueText) &&
		/"requests"\s*:\s*\[/.test(firstValueText) &&
		/"(block_size|hash_ids)"\s*:/.test(firstValueText)
	);
}

/** Reads WEKA traces sequentially. Only traces with a global `hash_id_scope` share prefixes with each other. */
export function createWekaReader(recording: Recording): () => ObjectReader {
	const {warnings} = recording;
	const globalBlockTable = new BlockTable();
	return () => {
		const mainThread: ConversationThread = {parent: null};
		const offset_s = recording.end_s;
		const linkedRequests: RecordedRequest[] = [];
		let firstRequestByBlock = new BlockTable();
		const pendingRequests: PendingWekaRequest[] = [];

		function collectEntry(entry: TraceEntry, thread: ConversationThread, origin_s: number): void {
			if (entry.type === 'subagent') {
				collectSubagent(entry, thread, origin_s);
				return;
			}
			if (entry.type !== 's' && entry.type !== 'n') {
				if ('t' in entry && 'in' in entry) warnings.add('unknownType');
				return;
			}
			if (readTokenCount(entry, 'in') === 0) {
				warnings.add('withoutSize');
				return;
			}
			if (!entry.hash_ids) warnings.add('withoutBlocks');
			if (entry.t === undefined && entry.think_time === undefined) warnings.add('withoutTime');
			const start_s = origin_s + readNonNegativeNumber(entry, 't', 0);
			const request = createRecordedRequest({
				thread,
				contextTokens: entry.in,
				outputTokens: readTokenCount(entry, 'out'),
				start_s,
				end_s: start_s + readNonNegativeNumber(entry, 'api_time', 0),
				// Overlapping requests have a negative `think_time`.
				pause_s: Number.isFinite(entry.think_time) ? Math.max(0, entry.think_time) : null,
			});
			const pending = {request, ids: getHashIds(entry)};
			if (thread === mainThread) {
				linkRequestsUntil(start_s);
				linkRequest(pending);
			} else pendingRequests.push(pending);
		}

		function collectSubagent(entry: TraceEntry, parent: ConversationThread, origin_s: number): void {
			const subagent = {parent};
			const requests: TraceEntry[] = [entry.requests ?? []].flat().map(subagentEntry => subagentEntry ?? {});
			if (requests.length === 0) warnings.add('missingSubagent');
			// Subagent timestamps restart at 0 in older traces and are trace-relative in newer ones; the first timestamp is
			// compared with both origins.
			const began_s = readNonNegativeNumber(entry, 't', 0);
			const hasRelativeTimestamps = readNonNegativeNumber(requests[0] ?? {}, 't', 0) < began_s / 2;
			for (const subagentEntry of requests)
				collectEntry(subagentEntry, subagent, hasRelativeTimestamps ? origin_s + began_s : origin_s);
			if (parent === mainThread)
				pendingRequests.sort((firstValueText, second) => firstValueText.request.start_s - second.request.start_s);
		}

		function linkRequest({request, ids}: PendingWekaRequest): void {
			request.prefixTokens = linkSharedPrefix(firstRequestByBlock, request, ids);
			linkedRequests.push(recording.add('WEKA', request));
		}

		/**
		 * Prefixes must be linked in time order, and a subagent's requests can start after its parent's subsequent ones.
		 */
		function linkRequestsUntil(time_s: number): void {
			const firstLaterIndex = pendingRequests.findIndex(({request}) => request.start_s > time_s);
			for (const dueRequest of pendingRequests.splice(
				0,
				firstLaterIndex === -1 ? pendingRequests.length : firstLaterIndex,
			))
				linkRequest(dueRequest);
		}

		return {
			onItem(entry, partialOuterText) {
				if (linkedRequests.length === 0 && /"hash_id_scope"\s*:\s*"global"/.test(partialOuterText))
					firstRequestByBlock = globalBlockTable;
				collectEntry(entry, mainThread, offset_s);
			},
			end(outerText) {
				linkRequestsUntil(Number.POSITIVE_INFINITY);
				// `block_size` can follow `requests` in the file, so `prefixTokens` holds a block count until this point.
				const blockTokens = Number(/"block_size"\s*:\s*(\d+)/.exec(outerText)?.[1] ?? defaultBlockTokens);
				for (const request of linkedRequests) request.prefixTokens = (request.prefixTokens ?? 0) * blockTokens;
			},
		};
	};
}

import {type RecordedRequest, type TraceEntry, TraceEntryError} from './recording.ts';

const maxDenseId = 2 ** 25;

/**
 * Maps block ids to requests. Traces number ids from 0, so most are stored in a typed array, which uses a tenth of a
 * Map's memory.
 */
export class BlockTable {
	readonly #requests: RecordedRequest[] = [];
	readonly #sparse = new Map<unknown, RecordedRequest>();
	#dense = new Int32Array(1024);

	get(id: unknown): RecordedRequest | undefined {
		if (!isDenseId(id)) return this.#sparse.get(id);
		const requestNumber = this.#dense[id];
		return requestNumber ? this.#requests[requestNumber - 1] : undefined;
	}

	set(id: unknown, request: RecordedRequest): void {
		if (!isDenseId(id)) {
			this.#sparse.set(id, request);
			return;
		}
		if (id >= this.#dense.length) {
			const resized = new Int32Array(Math.min(maxDenseId, id * 2));
			resized.set(this.#dense);
			this.#dense = resized;
		}
		if (this.#requests.at(-1) !== request) this.#requests.push(request);
		this.#dense[id] = this.#requests.length;
	}
}

const isDenseId = (id: unknown): id is number => typeof id === 'number' && id >>> 0 === id && id < maxDenseId;

export function getHashIds(entry: TraceEntry): unknown[] {
	const ids: unknown = entry.hash_ids ?? [];
	if (Array.isArray(ids)) return ids;
	throw new TraceEntryError('hash_ids must be a list. Fix or remove this request.');
}

/**
 * A block id identifies its block and all preceding ones, so the request that first sent the last known block contains
 * the entire shared prefix, and becomes `request.parent`. Returns the number of shared blocks.
 */
export function linkSharedPrefix(firstRequestByBlock: BlockTable, request: RecordedRequest, ids: unknown[]): number {
	let sharedBlockCount = 0;
	for (; sharedBlockCount < ids.length; sharedBlockCount++) {
		const firstRequest = firstRequestByBlock.get(ids[sharedBlockCount]);
		if (!firstRequest) break;
		request.parent = firstRequest;
	}
	for (let index = sharedBlockCount; index < ids.length; index++) firstRequestByBlock.set(ids[index], request);
	return sharedBlockCount;
}

import type {RequestRecord} from '../../schema/request.ts';
import {isFailed} from '../../schema/run-log.ts';

/**
 * Returns the requests that ended after the load settled at `settled_s`. A failed request has no end time, so its send
 * time is used.
 */
export const getCountedRequests = (requests: RequestRecord[], settled_s: number): RequestRecord[] =>
	requests.filter(
		request => (request.outcome === 'ok' || isFailed(request)) && request.sent_s + (request.e2e_s ?? 0) >= settled_s,
	);

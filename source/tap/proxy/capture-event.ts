import type {IncomingHttpHeaders} from 'node:http';
import type {TransportError} from '../../api/http/transport-errors.ts';
import type {UnmeasuredReason} from '../../schema/tap.ts';

/** Metadata of a generation request, excluding its body. Contains no credentials. */
export type RequestHead = {
	/** When the request's headers reached the tap. */
	received_s: number;
	/** Excludes the query string, which may contain a key. */
	path: string;
	/** Only the headers that identify the agent and its session, plus `content-encoding`. */
	headers: Record<string, string>;
	/** Identical for requests from one address with one key, for the lifetime of this tap. */
	client: string;
};

/**
 * One event in the capture of a request. The order is `request`, `reply`, `read`, `end`; `reply` is absent if the
 * server sent no response. `unmeasured` may occur at any point, even first, and is the last event for its `id`.
 */
export type CaptureEvent =
	| {type: 'request'; id: number; head: RequestHead; body: Uint8Array[]}
	| {type: 'reply'; id: number; status: number; headers: IncomingHttpHeaders}
	| {type: 'read'; id: number; at_s: number; bytes: Uint8Array}
	| {type: 'end'; id: number; at_s: number; fault: TransportError | null}
	| {type: 'unmeasured'; id: number; reason: UnmeasuredReason};

export type CaptureHandler = (event: CaptureEvent) => void;

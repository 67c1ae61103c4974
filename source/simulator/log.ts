import type {InjectedFault} from './settings.ts';

/** The simulator's record of one generation request. Token counts are final once `outcome` is not `running`. */
export type RequestLogEntry = {
	/** Zero-based arrival order. */
	index: number;
	/** The request's `x-request-id` header. */
	request_id: string | null;
	outcome: 'running' | 'ok' | 'rejected' | 'fault' | 'aborted';
	fault: InjectedFault | null;
	prompt_tokens: number;
	cached_tokens: number;
	transferred_tokens: number;
	computed_tokens: number;
	output_tokens: number;
	max_tokens: number | null;
	preemptions: number;
	/** Seconds from receipt of the body to the first token (`ttft_s`) and the last token (`e2e_s`). */
	ttft_s: number | null;
	e2e_s: number | null;
};

export class RequestLog {
	readonly entries: RequestLogEntry[] = [];
	private count = 0;

	constructor(private readonly maxEntries: number) {}

	add(fields: Pick<RequestLogEntry, 'request_id' | 'prompt_tokens' | 'max_tokens'>): RequestLogEntry {
		const entry: RequestLogEntry = {
			index: this.count++,
			outcome: 'running',
			fault: null,
			...fields,
			cached_tokens: 0,
			transferred_tokens: 0,
			computed_tokens: 0,
			output_tokens: 0,
			preemptions: 0,
			ttft_s: null,
			e2e_s: null,
		};
		if (this.entries.push(entry) > this.maxEntries) this.entries.shift();
		return entry;
	}
}

import type {Slo} from './fields.ts';
import type {RequestRecord} from './request.ts';

export type RequestLatencies = Pick<RequestRecord, 'outcome' | 'ttft_s' | 'e2e_s' | 'stall_s' | 'decode_tok_s'> &
	Partial<Pick<RequestRecord, 'schedule_delay_s'>>;

/** Fraction of requests that must meet a latency SLO. */
export const sloAttainmentTarget = 0.95;

/** An unknown value violates no SLO. An open-loop request's latency is measured from its scheduled time. */
export function meetsSlo(request: RequestLatencies, slo: Slo): boolean {
	const scheduleDelay_s = request.schedule_delay_s ?? 0;
	const isWithinLimit = (seconds: number | null, limit?: number) =>
		seconds === null || !limit || seconds + scheduleDelay_s <= limit;
	return (
		request.outcome === 'ok' &&
		isWithinLimit(request.ttft_s, slo.ttft_s) &&
		isWithinLimit(request.e2e_s, slo.e2e_s) &&
		(request.stall_s === null || request.stall_s <= (slo.stall_s ?? request.stall_s)) &&
		(request.decode_tok_s === null || request.decode_tok_s >= (slo.decode_tok_s ?? 0))
	);
}

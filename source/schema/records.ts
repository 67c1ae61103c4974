import type * as z from 'zod';
import type {
	runHeaderSchema,
	runOutcomeSchema,
	runRecordSchema,
	serverHeaderSchema,
	writerIdSchema,
} from './journal.ts';
import type {InFlightTapRequest} from './tap.ts';

export type RunHeader = z.infer<typeof runHeaderSchema>;
export type ServerHeader = z.infer<typeof serverHeaderSchema>;
export type RunOutcome = z.infer<typeof runOutcomeSchema>;
export type JournalWriterId = z.infer<typeof writerIdSchema>;
export type RunRecord = z.infer<typeof runRecordSchema>;
export type JournalGap = Extract<RunRecord, {type: 'journal_gap'}>;
export type TapRecord = Extract<RunRecord, {type: `tap_${string}`}>;

const frequentTypes = new Set<RunRecord['type']>([
	'request',
	'audit',
	'tap_request',
	'tap_unmeasured',
	'over_window',
	'paused',
	'server_sample',
	'gpu_sample',
	'client_sample',
]);

/** True for the records of single requests and samples, as opposed to those that give a run its structure. */
export const isFrequentRecord = ({type}: RunRecord): boolean => frequentTypes.has(type);

export type MetricsRecord = Extract<RunRecord, {type: 'server_sample' | 'samples_withdrawn' | 'learned'}>;

export type InFlightRequestState = {
	agent: number | null;
	turn: number | null;
	sent_s: number;
	/** Prompt tokens plus output tokens. */
	tokens: number | null;
	decoding: boolean;
};

/** Instantaneous state of a run. Used only for display and not written to the journal. */
export type RunActivity = {
	t_s: number;
	phase: string | null;
	/** True while the run waits for the server to start responding. */
	isAwaitingServer?: boolean;
	requests: InFlightRequestState[];
	/** In-flight requests of a tap. */
	tapRequests?: InFlightTapRequest[];
};

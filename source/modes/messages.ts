import type {MessagePort} from 'node:worker_threads';
import type {UserError} from '../base/errors.ts';
import type {DiffExcerpt} from '../base/text-diff.ts';
import type {RunActivity, RunOutcome, RunRecord} from '../schema/records.ts';
import type {RunOptions} from './options.ts';

/** The `workerData` of the measuring thread. */
export type MeasurementWorkerData = {
	role: 'measure';
	options: RunOptions;
	port: MessagePort;
	capturePort?: MessagePort | undefined;
};

/**
 * Server information that a tap discovered at startup. `model` is the name to send in requests; `errorMessage` says why
 * discovery failed.
 */
export type InitialServerInfo = {model: string | null; contextLength: number | null; errorMessage: string | null};

export type MeasurementInstruction = {type: 'skip'} | {type: 'stop'; outcome: RunOutcome};

export type MeasurementReport =
	| {type: 'opened'; path: string}
	/** Something that the user gave has no effect, or writes to the journal have started or stopped failing. */
	| {type: 'notice'; text: string}
	| {type: 'record'; record: RunRecord}
	| {type: 'tapping'; server: InitialServerInfo}
	/** Prompt excerpt for the miss in the preceding record. Never written to the journal. */
	| {type: 'excerpt'; excerpt: DiffExcerpt}
	| {type: 'activity'; activity: RunActivity}
	/** The final report. If `message` is set, the run was rejected and is saved only if it measured a request. */
	| {type: 'over'; fault: UserError['errorKind'] | null; message?: string};

import type {MessagePort} from 'node:worker_threads';
import type {Clock} from '../base/clock.ts';
import type {Journal} from '../journal/journal.ts';
import type {RunHeader, ServerHeader} from '../schema/records.ts';
import type {MetricsMonitor} from '../server/monitor.ts';
import type {ConnectContext, JobRequirements, ServerConnection} from './connect.ts';
import type {RunOptions} from './options.ts';
import type {Recorder} from './recorder.ts';
import type {RecordSink} from './sampling.ts';

export type JobInputs = {
	options: RunOptions;
	/** Port that delivers a tap's captured traffic. */
	capturePort: MessagePort | undefined;
	/** Receives a message for each supplied option that has no effect. */
	onNotice(notice: string): void;
};

/** Resources available to a job once the server is connected and the journal is open. */
export type JobContext = ServerConnection & {
	recorder: Recorder;
	journal: Journal;
	clock: Clock;
	/** Aborts when the run stops. */
	signal: AbortSignal;
	/** Ends the run as interrupted, because its remaining steps cannot measure anything. */
	stopEarly(reason: string): void;
	/** Ends the run as failed because the server is unreachable. */
	onLost(reason: string): void;
	/** Builds the result header fields for the server that `monitor` scrapes. */
	buildServerHeader(monitor: MetricsMonitor): ServerHeader;
	/** Samples the local machine and calls `onTick` every second, until the returned function is called. */
	startSampling(record: RecordSink, onTick: () => void): () => void;
};

/** A job whose input has been loaded and validated. */
export type PreparedJob = {
	scenario: RunHeader['scenario'];
	seed: number;
	requirements: JobRequirements;
	/** Overrides the default server discovery, which fails if the server does not respond. */
	connect?(context: ConnectContext): Promise<ServerConnection>;
	/** Overrides the default journal, whose file name is built from `names`. */
	openJournal?(names: string[]): Journal;
	run(context: JobContext): Promise<void>;
	/** Skips to the next level, if the job has levels. */
	skipLevel?(): void;
};

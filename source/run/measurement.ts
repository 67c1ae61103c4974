import {setMaxListeners} from 'node:events';
import type {MessagePort} from 'node:worker_threads';
import {version} from '../../package.json';
import {type Clock, createRelativeClock, scheduleInterval} from '../base/clock.ts';
import {getErrorMessage, UserError} from '../base/errors.ts';
import {checkResultPath, openJournal} from '../journal/journal.ts';
import {connectToServer} from '../modes/connect.ts';
import type {JobContext, PreparedJob} from '../modes/job.ts';
import type {MeasurementInstruction} from '../modes/messages.ts';
import type {RunOptions} from '../modes/options.ts';
import {Recorder} from '../modes/recorder.ts';
import type {RecordSink} from '../modes/sampling.ts';
import {createEmptyRun} from '../schema/empty.ts';
import type {RunHeader, RunOutcome, ServerHeader} from '../schema/records.ts';
import {describeExtraBody} from '../server/extra-body.ts';
import type {MetricsMonitor} from '../server/monitor.ts';
import type {Target} from '../server/target.ts';
import {prepareJob} from './all-jobs.ts';

const methodDefinitions = {
	ttft: 'from the first byte sent to the first chunk with generated output',
	decode: "tokens after the first output chunk, by the server's usage, over the time to the last one",
	loop: 'warm agents reuse their own prefix; cold ones change the start of every request',
	tools: 'six fixed requests with two tools; a check passes when the response is what a client needs',
	shapes: "generated tool output, at the scenario's sizes by the server's own count",
	warmup: 'one unmeasured request before each step',
};

/** Abstracts the differences between measuring in a worker thread and in the caller's thread. */
export type MeasuringHost = {
	clock: Clock;
	/** Receives a JSON array of reports. */
	postReports(reports: string): void;
	/** Port that delivers a tap's captured traffic. */
	capturePort?: MessagePort | undefined;
	/** Awaited once the job's input has been read, before the first connection. */
	onPrepared?(): Promise<unknown>;
	sampleMachine?(record: RecordSink, target: Target, measuresLatency: boolean): () => void;
};

function buildServerHeader({label}: RunOptions, {session, advice}: MetricsMonitor): ServerHeader {
	const {server, identity, http} = session;
	return {
		simulated: identity.simulated,
		label: label ? http.redactText.redactSecrets(label) : server.model,
		server,
		software: {turnscope: version, node: process.versions.node, [server.engine]: server.version},
		advice,
	};
}

function buildRunHeader(options: RunOptions, {scenario, seed}: PreparedJob, monitor: MetricsMonitor): RunHeader {
	const {redactText, clock} = monitor.session.http;
	const {dimensions, notes, timeout_s, target} = options;
	return {
		schema_version: 1,
		generated: new Date(clock.toUnixTime(0) * 1000).toISOString(),
		mode: options.job.type,
		...buildServerHeader(options, monitor),
		dimensions: Object.fromEntries(
			Object.entries(dimensions).map(([key, value]) => [key, redactText.redactSecrets(value)]),
		),
		notes: notes ? redactText.redactSecrets(notes) : null,
		scenario,
		method: {
			...methodDefinitions,
			seed,
			timeout_s,
			extra_body: describeExtraBody(target.extraBody, redactText),
			command: options.command && redactText.redactSecrets(options.command),
			label_given: Boolean(options.label),
		},
		hardware: createEmptyRun().hardware,
	};
}

/** The measuring side of a run: executes the job described by `options` and emits its records. */
export class Measurement {
	readonly #clock: Clock;
	readonly #recorder: Recorder;
	readonly #abortController = new AbortController();
	#outcome: RunOutcome = {status: 'complete', reason: null};
	#job: PreparedJob | undefined;

	constructor(
		readonly options: RunOptions,
		readonly thread: MeasuringHost,
	) {
		this.#clock = createRelativeClock(thread.clock);
		this.#recorder = new Recorder(this.#clock, thread.postReports, options.live, options.reportInterval_s);
		setMaxListeners(0, this.#abortController.signal);
	}

	handleInstruction(instruction: MeasurementInstruction): void {
		if (instruction.type === 'skip') this.#job?.skipLevel?.();
		else this.#stop(instruction.outcome);
	}

	/** Posts the pending reports. */
	flush(): void {
		this.#recorder.flush();
	}

	/** Rejects only on an internal error. */
	async run(): Promise<void> {
		const recorder = this.#recorder;
		try {
			await this.#runJob();
			recorder.sendReport({type: 'over', fault: this.#outcome.status === 'failed' ? 'server' : null});
		} catch (error) {
			if (!(error instanceof UserError)) throw error;
			if (this.#abortController.signal.aborted) recorder.sendReport({type: 'over', fault: null});
			else recorder.sendReport({type: 'over', fault: error.errorKind, message: getErrorMessage(error)});
		} finally {
			recorder.close();
		}
	}

	#stop(outcome: RunOutcome): void {
		if (!this.#abortController.signal.aborted) this.#outcome = outcome;
		this.#abortController.abort();
	}

	async #runJob(): Promise<void> {
		const {options, thread} = this;
		const clock = this.#clock;
		const recorder = this.#recorder;
		const {signal} = this.#abortController;
		const job = await prepareJob({
			options,
			capturePort: thread.capturePort,
			onNotice: text => recorder.sendReport({type: 'notice', text}),
		});
		this.#job = job;
		if (options.out) checkResultPath(options.out, options);

		await thread.onPrepared?.();
		const connectContext = {recorder, clock, signal};
		const connection = await (job.connect?.(connectContext) ??
			connectToServer(options, job.requirements, connectContext));
		const {target, session, monitor} = connection;
		const startSampling: JobContext['startSampling'] = (record, onTick) => {
			const stopTicking = scheduleInterval(clock, 1, onTick);
			const stopMachineSampling = thread.sampleMachine?.(record, target, options.job.type === 'run');
			return () => {
				stopTicking();
				stopMachineSampling?.();
			};
		};
		try {
			const names = [session.server.model, job.scenario.name].filter(Boolean);
			const journal = job.openJournal?.(names) ?? openJournal(options, names);
			recorder.attachJournal(journal);
			recorder.record({type: 'run', ...buildRunHeader(options, job, monitor)});
			await job.run({
				...connection,
				recorder,
				journal,
				clock,
				signal,
				startSampling,
				onLost: reason => this.#stop({status: 'failed', reason}),
				stopEarly: reason => this.#stop({status: 'interrupted', reason}),
				buildServerHeader: serverMonitor => buildServerHeader(options, serverMonitor),
			});
		} finally {
			target.close();
		}
		recorder.record({type: 'end', t_s: clock.now(), ...this.#outcome});
	}
}

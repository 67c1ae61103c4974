import {once} from 'node:events';
import {isDeepStrictEqual} from 'node:util';
import type {MessagePort} from 'node:worker_threads';
import {type Clock, sleep} from '../base/clock.ts';
import {withCompaction} from '../journal/compaction.ts';
import {createNoOpJournal, type Journal, openJournal} from '../journal/journal.ts';
import type {ConnectContext} from '../modes/connect.ts';
import {DownsamplingRecorder} from '../modes/downsampling-recorder.ts';
import type {JobContext, JobInputs, PreparedJob} from '../modes/job.ts';
import type {RunOptions, TapJob} from '../modes/options.ts';
import {buildRequestRecord} from '../modes/request-record.ts';
import {trackServer} from '../modes/track-server.ts';
import type {RunRecord} from '../schema/records.ts';
import type {Liveness} from '../schema/tap-checks.ts';
import type {MetricsMonitor} from '../server/monitor.ts';
import {openTarget} from '../server/target.ts';
import {createTapCompactor} from './journal-compactor.ts';
import {createCaptureMeasurer} from './measure.ts';
import {receiveCaptures} from './proxy/channel.ts';
import {TapUpstreamServer} from './server.ts';
import {ServerFinder} from './server-finder.ts';

/** Maximum time that startup waits for an unresponsive server. */
const initialDiscoveryTimeout_s = 3;

/** Maximum time at shutdown for rendering the prompts of the last misses. */
const drainTimeout_s = 2;

async function waitWithTimeout(
	clock: Clock,
	timeout_s: number,
	promise: Promise<unknown>,
	signal?: AbortSignal,
): Promise<void> {
	const timerController = new AbortController();
	const timeout = sleep(clock, timeout_s, AbortSignal.any([timerController.signal, signal ?? timerController.signal]));
	await Promise.race([promise, timeout]).finally(() => timerController.abort());
}

type TapJobContext = {job: TapJob; capturePort: MessagePort; finder: ServerFinder; lookupController: AbortController};

async function measureTraffic(
	context: JobContext,
	{job, capturePort, finder, lookupController}: TapJobContext,
): Promise<void> {
	const {recorder, journal, target, clock, signal, buildServerHeader, startSampling} = context;
	const downsamplingRecorder = new DownsamplingRecorder(recorder, journal);
	const server = new TapUpstreamServer(finder.placeholderMonitor);
	let serverTracker: ReturnType<typeof trackServer> | undefined;

	function writeRecord(runRecord: RunRecord): void {
		if (runRecord.type === 'server_sample') server.recordSample(runRecord.sample);
		downsamplingRecorder.record(runRecord);
	}

	function onReplaced(monitor: MetricsMonitor) {
		server.setMonitor(monitor);
		return buildServerHeader(monitor);
	}

	function startTracking(monitor: MetricsMonitor): void {
		writeRecord({type: 'replaced', t_s: clock.now(), ...onReplaced(monitor)});
		serverTracker = trackServer(monitor, {model: finder.options.target.model, record: writeRecord, onReplaced});
		recorder.phase = null;
		recorder.isAwaitingServer = false;
	}

	const measurer = createCaptureMeasurer({
		server,
		clock,
		censor: target.server.redactText,
		onResponseStatus: status => finder.recordResponseStatus(status),
		buildRequestRecord: completion => buildRequestRecord({step: 0, level: 'tap', level_index: 0}, {}, completion, null),
		onRecord(tapRecord, excerpt) {
			recorder.record(tapRecord);
			if (excerpt && job.showsText) recorder.enqueueReport({type: 'excerpt', excerpt});
		},
	});

	writeRecord({type: 'tap_listening', url: job.url});
	recorder.phase = 'waiting for the server';
	recorder.isAwaitingServer = true;
	recorder.getTapRequests = measurer.getInFlightRequests;
	finder.onFound = startTracking;
	if (finder.monitor) startTracking(finder.monitor);
	const {model, server: serverInfo} = (finder.monitor ?? finder.placeholderMonitor).session;
	const errorMessage = finder.monitor ? null : (finder.lastError ?? `${serverInfo.url} does not respond.`);
	recorder.sendReport({
		type: 'tapping',
		server: {model: model || null, contextLength: serverInfo.window, errorMessage},
	});

	let recordedLiveness: Liveness = {stalled_requests: 0, stalled_since_s: null, unresponsive_since_s: null};

	function recordLiveness(): void {
		const reachability = serverTracker?.changeDetector.reachability;
		const liveness = measurer.getLiveness(reachability?.isListDown ? reachability.lastListResponse_s : null);
		if (isDeepStrictEqual(liveness, recordedLiveness)) return;
		recordedLiveness = liveness;
		recorder.record({type: 'tap_liveness', t_s: clock.now(), liveness});
	}

	const capturesReceived = receiveCaptures(capturePort, clock, measurer.onCapture);
	const stopSampling = startSampling(writeRecord, () => {
		(serverTracker?.changeDetector ?? finder).pollIfDue();
		recordLiveness();
	});
	try {
		if (!signal.aborted) await once(signal, 'abort');
		await waitWithTimeout(clock, drainTimeout_s, capturesReceived.then(measurer.waitUntilIdle));
		lookupController.abort();
		await measurer.waitUntilIdle();
		recordLiveness();
	} finally {
		capturePort.close();
		stopSampling();
		serverTracker?.stop();
		downsamplingRecorder.flush();
	}
}

/**
 * A full disk must not block an agent from its server, so the tap continues without a journal file. An unwritable
 * `--out` path still fails immediately.
 */
function openTapJournal(options: RunOptions, names: string[]): Journal {
	try {
		return withCompaction(openJournal(options, names), createTapCompactor());
	} catch (error) {
		if (options.out) throw error;
		return createNoOpJournal(names, 'no directory is writable');
	}
}

/**
 * Prepares the job that measures the traffic captured by the reverse proxy. It starts even if the server does not
 * respond.
 */
export function prepareTap(job: TapJob, {options, capturePort}: JobInputs): PreparedJob {
	if (!capturePort) throw new Error('a tap job requires capturePort');
	// Separate from the run's signal, so that lookups for the last misses can finish after the run is stopped.
	const lookupController = new AbortController();
	let finder: ServerFinder;

	async function connectTap({clock, signal}: ConnectContext) {
		const target = await openTarget(options.target, {clock, signal: lookupController.signal});
		finder = new ServerFinder(target, options);
		await waitWithTimeout(clock, initialDiscoveryTimeout_s, finder.pollServer(), signal);
		// The header always describes the placeholder server, so that the discovered server is recorded the same way
		// whenever it is found.
		const {placeholderMonitor: monitor, monitor: found} = finder;
		return {target, monitor, session: (found ?? monitor).session, destination: null, needsNegotiation: false};
	}

	return {
		scenario: {name: 'tap', steps: []},
		seed: 1,
		requirements: {api: null, destination: false},
		connect: connectTap,
		openJournal: names => openTapJournal(options, names),
		run: context => measureTraffic(context, {job, capturePort, finder, lookupController}),
	};
}

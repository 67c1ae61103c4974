import {sleep} from '../base/clock.ts';
import {withCompaction} from '../journal/compaction.ts';
import {openJournal} from '../journal/journal.ts';
import {DownsamplingRecorder} from '../modes/downsampling-recorder.ts';
import type {JobContext, JobInputs, PreparedJob} from '../modes/job.ts';
import type {WatchJob} from '../modes/options.ts';
import {trackServer} from '../modes/track-server.ts';
import {EventDetector} from './events/event-detector.ts';
import {createWatchCompactor} from './journal-compactor.ts';

async function watchServer(context: JobContext, model: string | undefined, job: WatchJob): Promise<void> {
	const {recorder, journal, monitor, clock, signal, buildServerHeader, startSampling} = context;
	const {duration_s = Number.POSITIVE_INFINITY, requirements = {}} = job;
	const downsamplingRecorder = new DownsamplingRecorder(recorder, journal);
	const {session, advice} = monitor;
	const eventDetector = new EventDetector(downsamplingRecorder.record, {
		clock,
		server: session.server,
		advice,
		requirements,
	});
	const {record} = eventDetector;
	recorder.phase = null;
	const {changeDetector, stop} = trackServer(monitor, {model, record, onReplaced: buildServerHeader});
	const stopSampling = startSampling(record, () => {
		eventDetector.reachability = changeDetector.reachability;
		eventDetector.tick();
		changeDetector.pollIfDue();
	});
	try {
		const end_s = clock.now() + duration_s;
		// A loop, because a single timer is limited to about 24 days.
		while (clock.now() < end_s && !signal.aborted) await sleep(clock, end_s - clock.now(), signal);
		await changeDetector.monitor.waitForCounters(signal);
		if (signal.aborted) await changeDetector.monitor.waitUntilIdle();
	} finally {
		stopSampling();
		stop();
		eventDetector.finish();
		downsamplingRecorder.flush();
	}
}

export const prepareWatch = (job: WatchJob, {options}: JobInputs): PreparedJob => ({
	scenario: {name: 'watch', steps: []},
	seed: 1,
	requirements: {api: null, destination: false},
	openJournal: names => withCompaction(openJournal(options, names), createWatchCompactor()),
	run: context => watchServer(context, options.target.model, job),
});

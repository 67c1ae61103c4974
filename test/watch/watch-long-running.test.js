import {mkdtempSync, readFileSync, rmSync} from 'node:fs';
import {tmpdir} from 'node:os';
import {join} from 'node:path';
import {expect, onTestFinished, test} from 'vitest';
import {withCompaction} from '../../source/journal/compaction.ts';
import {getJournalPath, openJournal} from '../../source/journal/journal.ts';
import {DownsamplingRecorder} from '../../source/modes/downsampling-recorder.ts';
import {createResultAggregator} from '../../source/results/aggregator.ts';
import {emptyServerMetrics} from '../../source/schema/empty.ts';
import {createWatchCompactor} from '../../source/watch/journal-compactor.ts';
import {createRecordBuilder} from '../helpers/records.js';
import {createWatchFixture} from '../helpers/watched-server.js';

/** Creates the journal pipeline of a watch, with a function that aggregates the records in the file. */
function createJournalFixture(minLinesToCompact) {
	const directory = mkdtempSync(join(tmpdir(), 'turnscope-'));
	const journal = withCompaction(
		openJournal({out: join(directory, 'watch.json')}, []),
		createWatchCompactor(minLinesToCompact),
	);
	onTestFinished(() => {
		journal.close();
		rmSync(directory, {recursive: true});
	});
	const downsampledJournal = new DownsamplingRecorder(
		{record: record => journal.append(JSON.stringify(record)), sendReport() {}},
		journal,
	);
	function recoverResult() {
		downsampledJournal.flush();
		const lines = readFileSync(getJournalPath(journal.resultPath), 'utf8').trimEnd().split('\n');
		const aggregator = createResultAggregator();
		for (const line of lines) aggregator.add(JSON.parse(line));
		return {lines: lines.length, result: aggregator.getResult()};
	}
	return {record: downsampledJournal.record, waitUntilIdle: journal.waitUntilIdle, recovered: recoverResult};
}

/** Simulates two requests per second, with a server restart after 2,000 samples. */
async function simulateWatch(sampleCount, interval_s, journal) {
	const liveAggregator = createResultAggregator();
	const records = createRecordBuilder({}, []).records;
	for (let sampleIndex = 0; sampleIndex <= sampleCount; sampleIndex++) {
		const t_s = sampleIndex * interval_s;
		const requests = (sampleIndex > 2000 ? sampleIndex - 2001 : sampleIndex) * interval_s * 2;
		const counters = {ttft_count_total: requests, ttft_s_total: requests / 4};
		records.push({type: 'server_sample', sample: {...emptyServerMetrics, asked_s: t_s, t_s, ...counters}});
	}
	for (const record of records) {
		liveAggregator.add(record);
		journal.record(record);
		await journal.waitUntilIdle();
	}
	return liveAggregator.getResult();
}

test('four weeks keep exact totals in a result and a journal of bounded size', async () => {
	const journal = createJournalFixture(500);
	const liveResult = await simulateWatch(4032, 600, journal);
	const {lines, result} = journal.recovered();
	expect(lines).toBeLessThan(900);
	expect(liveResult.watch.intervals.length).toBeLessThan(500);
	expect(liveResult.telemetry.server.length).toBeLessThanOrEqual(2001);
	for (const {watch, telemetry} of [liveResult, result]) {
		expect(watch).toMatchObject({requests: 4031 * 1200, ttft_mean_s: 0.25, unreachable_since_s: null});
		expect(telemetry.restarts_s).toEqual([2001 * 600]);
	}
});

test('a long-running watch journals a subset of its samples, and the journal gives the same totals', async () => {
	const journal = createJournalFixture();
	const liveResult = await simulateWatch(3000, 1, journal);
	const {lines, result} = journal.recovered();
	expect(lines).toBeLessThan(1600);
	expect([liveResult.watch.requests, result.watch.requests]).toEqual([5998, 5998]);
});

test('a downsampled journal has the events, the requirements and the percentiles of the watch', async () => {
	const journal = createJournalFixture(100);
	const server = createWatchFixture({requirements: {ttft_s: 1}, step_s: 8, onRecord: journal.record});
	server.serve(640);
	await journal.waitUntilIdle();
	server.serve(80, {waiting: 5, ttft_s: 4}).simulateOutage(40).restart().serve(80).sleep(900).serve(80);
	await journal.waitUntilIdle();
	const {watch} = server.serve(80, {waiting: 2}).result();
	await journal.waitUntilIdle();
	const {events, requirements, requests, periods} = journal.recovered().result.watch;
	expect(watch.events).toHaveLength(6);
	expect({events, requirements, requests}).toEqual({
		events: watch.events,
		requirements: watch.requirements,
		requests: watch.requests,
	});
	expect(periods.overall.ttft_p95).toEqual({above_s: 2.5, up_to_s: 5});
});

test('the list of events is bounded, and the rest are counted', () => {
	const server = createWatchFixture();
	for (let restart = 0; restart < 520; restart++) server.restart().serve(5);
	const {events, events_left_out} = server.result().watch;
	expect([events.length, events[0].id, events_left_out]).toEqual([500, 21, 20]);
});

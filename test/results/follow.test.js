import {appendFileSync, renameSync, rmSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {expect, onTestFinished, test, vi} from 'vitest';
import {systemClock} from '../../source/base/clock.ts';
import {getCurrentWriterId} from '../../source/journal/writer.ts';
import {tailJournal} from '../../source/results/store/journal-tailer.ts';
import {createTempDirectory} from '../helpers/cli.js';
import {createRecordBuilder} from '../helpers/records.js';

const fastPollClock = {...systemClock, scheduleTimeout: (_, callback) => systemClock.scheduleTimeout(0.002, callback)};

function buildRecords(turns) {
	const builder = createRecordBuilder({model: 'grüße'}).level();
	for (let turn = 1; turn <= turns; turn++) builder.turn(turn, {prompt_tokens: 100 * turn, finish_reason: 'stöp'});
	return builder;
}

function serializeJournal(turns, writer = getCurrentWriterId()) {
	const [header, ...records] = buildRecords(turns).records;
	return Buffer.from([{...header, writer}, ...records].map(record => `${JSON.stringify(record)}\n`).join(''));
}

async function startFollowing(bytes) {
	const resultPath = join(createTempDirectory(), 'out.json');
	const path = `${resultPath}.journal`;
	writeFileSync(path, bytes);
	const abortController = new AbortController();
	onTestFinished(() => abortController.abort());
	const journalTailer = await tailJournal(path, fastPollClock, abortController.signal);
	const getRequests = () => journalTailer.getSnapshot().result.requests;
	const waitForRequestCount = requestCount =>
		vi.waitUntil(() => getRequests().length === requestCount, {interval: 2, timeout: 20_000});
	return {
		...journalTailer,
		path,
		resultPath,
		requests: getRequests,
		waitForRequestCount,
		leave: () => abortController.abort(),
	};
}

test('reads each record once, even if a write ends inside a multi-byte character', async () => {
	const completeJournal = serializeJournal(5);
	const midCharacterOffset = completeJournal.indexOf('ö', serializeJournal(3).length) + 1;
	const tail = await startFollowing(serializeJournal(2));
	appendFileSync(tail.path, completeJournal.subarray(serializeJournal(2).length, midCharacterOffset));
	await tail.waitForRequestCount(3);
	appendFileSync(tail.path, completeJournal.subarray(midCharacterOffset));
	await tail.waitForRequestCount(5);
	expect(tail.requests()).toEqual(buildRecords(5).result().requests);
	tail.leave();
	expect(await tail.ended).toBeNull();
});

test('restarts when the journal is replaced or rewritten in place', async () => {
	const tail = await startFollowing(serializeJournal(6));
	writeFileSync(`${tail.path}.new`, serializeJournal(4));
	renameSync(`${tail.path}.new`, tail.path);
	await tail.waitForRequestCount(4);
	writeFileSync(tail.path, serializeJournal(2));
	await tail.waitForRequestCount(2);
	appendFileSync(tail.path, serializeJournal(3).subarray(serializeJournal(2).length));
	await tail.waitForRequestCount(3);
});

test('switches to the saved result', async () => {
	const tail = await startFollowing(serializeJournal(2));
	writeFileSync(tail.resultPath, JSON.stringify(buildRecords(3).end().result()));
	rmSync(tail.path);
	expect(await tail.ended).toMatchObject({how: 'saved', result: {status: 'complete', requests: {length: 3}}});
});

test("does not mistake an earlier run's file for the result", async () => {
	const tail = await startFollowing(serializeJournal(2));
	writeFileSync(tail.resultPath, JSON.stringify({...buildRecords(9).result(), generated: '2026-01-01T00:00:00.000Z'}));
	appendFileSync(tail.path, serializeJournal(3).subarray(serializeJournal(2).length));
	rmSync(tail.path);
	expect(await tail.ended).toMatchObject({how: 'not_saved_here', result: {requests: {length: 3}}});
});

test.runIf(getCurrentWriterId())('reports that a run has died when its process no longer exists', async () => {
	const tail = await startFollowing(serializeJournal(2, {...getCurrentWriterId(), started: 'earlier'}));
	expect(await tail.ended).toMatchObject({how: 'died', result: {status: 'interrupted', requests: {length: 2}}});
});

test('keeps what it has read when the journal is damaged', async () => {
	const tail = await startFollowing(serializeJournal(2));
	appendFileSync(tail.path, 'no record\n');
	expect(await tail.ended).toMatchObject({how: 'lost', result: {requests: {length: 2}}});
});

import {readFileSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {gzipSync} from 'node:zlib';
import {expect, test} from 'vitest';
import {createTempDirectory, runCli} from '../helpers/cli.js';
import {createRecordBuilder} from '../helpers/records.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {createTapRecordBuilder, createThreeAgentTap} from '../helpers/tap-records.js';

async function importResult(result, compress = text => text) {
	const cwd = createTempDirectory();
	writeFileSync(join(cwd, 'tap.json'), compress(JSON.stringify(result, null, 1)));
	const outcome = await runCli(['import', 'tap.json', '--out', 'mine.yaml'], {cwd});
	const trace = outcome.status === 0 && JSON.parse(readFileSync(join(cwd, 'mine.yaml'), 'utf8')).steps[0].trace;
	return {...outcome, trace};
}

test("keeps sizes, pauses and the agent's prompt changes, but not server-side misses", async () => {
	const tap = createTapRecordBuilder()
		.request({prompt_tokens: 1000, cached_tokens: 0})
		.request({prompt_tokens: 2000, cached_tokens: 0, miss: {cause: 'evicted'}})
		.request({prompt_tokens: 3000, cached_tokens: 496, miss: {cause: 'history_edited'}})
		.request({prompt_tokens: 4000, cached_tokens: null, miss: {cause: 'system_changed', lost_tokens: 2900}})
		.request({outcome: 'aborted'})
		.request({conversation: 2, prompt_tokens: 900, cached_tokens: 800});
	const {trace, stderr} = await importResult(tap.result(), gzipSync);
	const commonFields = {thread: 0, output_tokens: 50, pause_s: 1};
	expect(trace).toEqual([
		{thread: 0, output_tokens: 50, context_tokens: 1000},
		{...commonFields, context_tokens: 2000},
		{...commonFields, context_tokens: 3000, prefix_tokens: 496},
		{...commonFields, context_tokens: 4000, prefix_tokens: 100},
		{...commonFields, thread: 1, context_tokens: 900, parent: 1, prefix_tokens: 800, after: 4, pause_s: 3},
	]);
	expect(stderr).toContain('Left out 1 request that failed or that the client aborted.');
});

test('the scenario runs, whatever the order of the keys in the result', async () => {
	const {cwd} = await importResult(Object.fromEntries(Object.entries(createThreeAgentTap().result()).reverse()));
	const {url} = await startTestSimulator({speed: 100});
	const {stdout, status} = await runCli(['run', 'mine.yaml', '--url', url, '--json'], {cwd});
	expect(JSON.parse(stdout).levels).toMatchObject([{requests_ok: 9, requests_failed: 0}]);
	expect(status).toBe(0);
});

test('omits downsampled requests, and reports that', async () => {
	const tap = createTapRecordBuilder();
	for (let turn = 0; turn < 13_000; turn++) tap.request();
	const {trace, stderr} = await importResult(tap.result());
	expect(stderr).toContain('The tap had downsampled its oldest 3,000 requests');
	expect(trace).toHaveLength(10_000);
	expect(trace.slice(1).every(request => request.pause_s === 1)).toBe(true);
});

test('the result of a run is rejected, with the reason', async () => {
	const {status, stderr} = await importResult(createRecordBuilder().level().turn(1, {prompt_tokens: 100}).result());
	expect(stderr).toContain('it is the result of a run or a watch');
	expect(status).toBe(2);
});

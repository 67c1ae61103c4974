import {mkdtempSync} from 'node:fs';
import {join} from 'node:path';
import {median} from 'simple-statistics';
import {getMonotonicMs} from '../harness/clock.mjs';
import {measureCommand, runTrial} from '../harness/trial.mjs';

const load = {streams: 1, outputTokens: 5, intervalMs: 1, screen: 'dashboard'};

/** Returns the medians of up to 9 runs; no run starts after 4 s. */
async function measureMedians(measure) {
	const runs = [];
	for (const deadlineMs = getMonotonicMs() + 4000; runs.length < 9 && getMonotonicMs() < deadlineMs;)
		runs.push(await measure());
	return runs[0].map((first, index) => (first === null ? null : median(runs.map(run => run[index]))));
}

/** Returns the times from launch to the first frame and to the first request, in ms. */
async function measureStartupLatencies(bench, tool) {
	const {startedMs, screen, truth} = await runTrial(bench, tool, load);
	return [tool.hasDashboard ? screen.firstFrameMs - startedMs : null, truth.firstRequestMs - startedMs];
}

export async function measureStartup(bench) {
	const measureWallTime = command => measureMedians(async () => [(await measureCommand(bench, command)).wallMs]);
	await bench.each(['`--help` (ms)'], ({program}) =>
		measureWallTime(program ? [...program, '--help'] : [process.execPath, '-e', '0']),
	);
	await bench.each(['First frame (ms)', 'First request (ms)'], tool =>
		measureMedians(() => measureStartupLatencies(bench, tool)),
	);

	const turnscopeBuilds = ['turnscope', 'before'];
	await bench.each(
		['First frame, on every core (ms)'],
		tool => measureMedians(() => measureStartupLatencies({...bench, cores: {}}, tool)),
		turnscopeBuilds,
	);
	const createFreshHomeBench = () => ({...bench, home: mkdtempSync(join(bench.home, 'home-'))});
	await bench.each(
		['First frame of the first start ever (ms)'],
		tool => measureMedians(() => measureStartupLatencies(createFreshHomeBench(), tool)),
		turnscopeBuilds,
	);
}

import {runCachedTrial} from '../harness/trial.mjs';
import {buildCpuLoads, compiledTools} from './cpu.mjs';

const getPeakMegabytes = ({peakBytes}) => peakBytes / 1e6;

export async function measureMemory(bench) {
	const [, load] = buildCpuLoads(1024);
	await bench.each(['256 streams (MB)'], async tool => [
		getPeakMegabytes(await runCachedTrial(bench, tool, buildCpuLoads(256)[1])),
	]);
	await bench.each(
		['1,024 streams (MB)'],
		async tool => [getPeakMegabytes(await runCachedTrial(bench, tool, load))],
		compiledTools,
	);
	await bench.each(
		['1,024 streams, with the dashboard (MB)'],
		async tool => [getPeakMegabytes(await runCachedTrial(bench, tool, {...load, screen: 'dashboard'}))],
		['turnscope', 'before'],
	);

	const growthLoad = {...load, streams: 256, outputTokens: 12, ttftMs: 20, spacingMs: 0.5, screen: 'dashboard'};
	await bench.each(
		['256 agents, 5 turns (MB)', '256 agents, 50 turns (MB)', 'Growth for each request (KB)'],
		async tool => {
			const shortRunMb = getPeakMegabytes(await runCachedTrial(bench, tool, {...growthLoad, turns: 5}));
			const longRunMb = getPeakMegabytes(await runCachedTrial(bench, tool, {...growthLoad, turns: 50}));
			return [shortRunMb, longRunMb, ((longRunMb - shortRunMb) * 1000) / (growthLoad.streams * 45)];
		},
		['turnscope', 'before'],
	);
}

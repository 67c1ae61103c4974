import {computeTimingErrors} from '../harness/match.mjs';
import {formatNumber} from '../harness/table.mjs';
import {runCachedTrial} from '../harness/trial.mjs';

export const accuracyLoads = {
	1: {streams: 1, turns: 36, outputTokens: 24, intervalMs: 10, spacingMs: 15, screen: 'dashboard'},
	16: {streams: 16, turns: 9, outputTokens: 48, intervalMs: 10, spacingMs: 30, screen: 'dashboard'},
	64: {streams: 64, turns: 4, outputTokens: 48, intervalMs: 15, spacingMs: 50, screen: 'dashboard'},
};

export const buildErrorLabels = condition => [`TTFT, ${condition} (ms)`, `Decode rate, ${condition} (%)`];

export function buildErrorCells({report, truth}, load) {
	const errors = computeTimingErrors(report.requests, truth.requests, load);
	const formatPercentiles = (median, p99) =>
		`${errors.atLeast ? '≥ ' : ''}${formatNumber(median)} / ${formatNumber(p99)}`;
	return [
		formatPercentiles(errors.ttftP50Ms, errors.ttftP99Ms),
		formatPercentiles(errors.decodeP50Percent, errors.decodeP99Percent),
	];
}

export async function measureAccuracy(bench) {
	for (const load of Object.values(accuracyLoads)) {
		await bench.each(buildErrorLabels(load.streams === 1 ? '1 agent' : `${load.streams} agents`), async tool =>
			buildErrorCells(await runCachedTrial(bench, tool, load), load),
		);
	}
	await measureLongContext(bench);
}

async function measureLongContext(bench) {
	const load = {...accuracyLoads[64], streams: 32, turns: 8, promptTokens: 200_000, ttftMs: 200, spacingMs: 40};
	// The first turn sends all 32 prompts concurrently, which loads the loopback interface and the server more than the
	// client.
	await bench.each(
		[...buildErrorLabels('32 agents at 200K tokens'), buildErrorLabels('the same after the first turn')[0]],
		async tool => {
			const run = await runCachedTrial(bench, tool, load);
			return [...buildErrorCells(run, load), buildErrorCells(run, {...load, skipped: load.streams})[0]];
		},
		['turnscope', 'floor'],
	);
}

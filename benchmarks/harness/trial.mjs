import {mkdtempSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {getMonotonicMs} from './clock.mjs';
import {launchCommand} from './launch.mjs';
import {freezeTerminal, resumeTerminal, watchScreen} from './terminal.mjs';

/**
 * A load is `streams` concurrent streams of `turns` requests each, sized `promptTokens` and `outputTokens`. The server
 * sends the first token after `ttftMs`, then one every `intervalMs`; both vary on a grid of `spacingMs`. `screen` is
 * `dashboard` or `frozen`. `api` is `chat`, `messages` or `responses`.
 */
const defaultLoad = {
	api: 'chat',
	turns: 1,
	promptTokens: 2048,
	ttftMs: 20,
	intervalMs: 20,
	spacingMs: 1,
	sampleMs: 1000,
};

/** Runs `tool` once under a load. Returns its resource usage, its report and the server's ground truth. */
export async function runTrial(bench, tool, settings) {
	const {server} = bench;
	const load = {...defaultLoad, ...settings};
	const directory = mkdtempSync(join(bench.home, `${tool.name}-${load.streams}-`));
	const terminal = Boolean(load.screen && tool.hasDashboard);
	const {screen, onOutput} = watchScreen();
	const command = tool.command({...load, url: server.url, folder: directory, terminal, tokenizer: bench.tokenizer});
	await server.expect(load);

	const {child, sample, finished} = launchCommand(bench, command, {
		folder: directory,
		terminal,
		onOutput,
		sampleMs: load.sampleMs,
	});
	const snapshots = {};
	const takeSnapshot = () => ({atMs: getMonotonicMs(), cpuMs: sample().cpuMs, ...screen});
	let quitTimer;
	server.events.on('loaded', () => {
		snapshots.loaded = takeSnapshot();
		if (terminal && load.screen === 'frozen') freezeTerminal(child);
	});
	server.events.on('served', () => {
		snapshots.served = takeSnapshot();
		if (!terminal) return;
		resumeTerminal(child);
		clearInterval(quitTimer);
		quitTimer = setInterval(() => child.write('q'), 1000);
	});
	const resourceUsage = await finished.finally(() => {
		clearInterval(quitTimer);
		server.events.removeAllListeners('loaded').removeAllListeners('served');
	});

	const groundTruth = await server.truth();
	writeFileSync(join(directory, 'truth.json'), JSON.stringify({load, ...groundTruth}));
	const expectedCount = load.streams * load.turns;
	const completedRequests = groundTruth.requests.filter(({tokens}) => tokens === load.outputTokens);
	const report = tool.read(directory);
	if (completedRequests.length < expectedCount || report.requests.length !== expectedCount) {
		throw new Error(
			`of ${expectedCount} requests, ${completedRequests.length} were served and ${report.requests.length} reported as successful`,
		);
	}
	// Some tools send warm-up requests identical to the measured ones; the warm-up requests come first.
	const servedTokens = completedRequests.length * load.outputTokens;
	return {
		...resourceUsage,
		...snapshots,
		folder: directory,
		screen,
		report,
		truth: {...groundTruth, servedTokens, requests: completedRequests.slice(-expectedCount)},
	};
}

/** Memoized `runTrial`: benchmark parts that request the same tool and load share one run. */
export function runCachedTrial(bench, tool, settings) {
	const key = JSON.stringify([tool.name, {...settings, screen: tool.hasDashboard && settings.screen}]);
	if (!bench.trials.has(key)) bench.trials.set(key, runTrial(bench, tool, settings));
	return bench.trials.get(key);
}

export function measureCommand(bench, command) {
	return launchCommand(bench, command, {folder: bench.home, sampleMs: 20}).finished;
}

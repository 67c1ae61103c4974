// Compares the default team search with AIPerf's SLA search on a simulated GPU server with a capacity of about 30
// developers.
// Usage: node benchmarks/team-aiperf.mjs [turnscope] [aiperf]
import {execFile} from 'node:child_process';
import {mkdtempSync, readdirSync, rmSync} from 'node:fs';
import {tmpdir} from 'node:os';
import {join} from 'node:path';
import {promisify} from 'node:util';
import {installPeer} from './harness/install.mjs';
import {startSimulator} from './harness/simulator.mjs';
import {writeTokenizer} from './harness/tokenizer.mjs';
import {model} from './server/wire.mjs';
import {readJson, toFlags} from './tools/common.mjs';

const bundlePath = process.env.TURNSCOPE_BUNDLE ?? join(import.meta.dirname, '../dist/turnscope.cjs');

/**
 * At full size, AIPerf's prompt generation times out after five minutes. So its token counts and the server's rates are
 * both divided by `shrink`, which preserves all durations, and the simulation runs at `speed` times real time.
 */
const aiperfScale = {shrink: 10, speed: 10};

const buildSimulatorSettings = ({shrink: sizeDivisor, speed}) =>
	Object.entries({
		model,
		speed,
		window: 131_072,
		log_entries: 0,
		pool_tokens: 2_300_000 / sizeDivisor,
		prefill_tok_s: 8000 / sizeDivisor,
		prefill_chunk_tokens: Math.round(2048 / sizeDivisor),
		decode_tok_s: 61 / sizeDivisor,
	}).map(([key, value]) => `${key}=${value}`);

const cwd = mkdtempSync(join(tmpdir(), 'turnscope-team-'));
const executeFile = (file, args, env) =>
	promisify(execFile)(file, args, {cwd, maxBuffer: 2 ** 28, env: {...process.env, ...env}});

async function searchWithTurnscope(url) {
	const {stdout} = await executeFile(process.execPath, [bundlePath, 'run', 'team', '--url', url, '--json']);
	const [{developers, server_s, levels}] = JSON.parse(stdout).teams;
	return {found: developers, counts: levels.map(level => level.developers), server_s};
}

/** Runs AIPerf's fastest search style over a narrow range, with the mean values of turnscope's default workload. */
async function searchWithAiperf(url) {
	const {shrink: sizeDivisor, speed} = aiperfScale;
	writeTokenizer(cwd);
	const options = toFlags({
		url,
		model,
		tokenizer: model,
		'endpoint-type': 'chat',
		streaming: true,
		'use-server-token-count': true,
		'no-gpu-telemetry': true,
		'no-server-metrics': true,
		ui: 'none',
		'artifact-dir': 'artifacts',
		'search-recipe': 'max-concurrency-under-sla',
		'search-style': 'monotonic',
		'ttft-sla-ms': 5000 / speed,
		'itl-sla-ms': (50 * sizeDivisor) / speed,
		'concurrency-min': 16,
		'concurrency-max': 64,
		'request-count': 1000,
		'num-dataset-entries': 64,
		'shared-system-prompt-length': 9000 / sizeDivisor,
		'user-context-prompt-length': 10_000 / sizeDivisor,
		isl: 1100 / sizeDivisor,
		osl: 330 / sizeDivisor,
		'extra-inputs': 'ignore_eos:true',
		'conversation-turn-mean': 70,
		'conversation-turn-delay-mean': 5500 / speed,
		'conversation-turn-delay-stddev': 2500 / speed,
	});
	const offlineEnvironment = {HOME: cwd, HF_HUB_OFFLINE: '1', HF_HUB_DISABLE_TELEMETRY: '1', DO_NOT_TRACK: '1'};
	await executeFile(installPeer('aiperf', '0.13.0'), ['profile', ...options], offlineEnvironment);
	const {iterations, boundary_summary} = readJson(cwd, 'artifacts/search_history.json');
	const reports = readdirSync(join(cwd, 'artifacts'), {recursive: true}).filter(name =>
		/run_\d+.profile_export_aiperf\.json$/.test(name),
	);
	const measured_s = reports.reduce(
		(total, name) => total + readJson(cwd, 'artifacts', name).benchmark_duration.avg,
		0,
	);
	const concurrencyLevels = iterations.flatMap(iteration => Object.values(iteration.variation_values));
	return {found: boundary_summary.feasible_max?.value ?? 0, counts: concurrencyLevels, server_s: measured_s * speed};
}

const requestedTools = process.argv.slice(2);
for (const [name, runSearch, scale] of [
	['turnscope', searchWithTurnscope, {shrink: 1, speed: 1}],
	['aiperf', searchWithAiperf, aiperfScale],
]) {
	if (requestedTools.length > 0 && !requestedTools.includes(name)) continue;
	const simulator = await startSimulator(bundlePath, buildSimulatorSettings(scale));
	const {found: capacity, counts: concurrencyLevels, server_s} = await runSearch(simulator.url).finally(simulator.stop);
	console.log(`| ${name} | ${capacity} | ${concurrencyLevels.join(', ')} | ${(server_s / 60).toFixed(1)} |`);
}
rmSync(cwd, {recursive: true});

// Runs four conversations against the simulator with 5% mixed faults, then checks the result against the server's log.
import {spawn} from 'node:child_process';
import {once} from 'node:events';
import {mkdtempSync, readFileSync, rmSync, writeFileSync} from 'node:fs';
import {tmpdir} from 'node:os';
import {join} from 'node:path';
import {createInterface} from 'node:readline';
import {fileURLToPath} from 'node:url';

const [seconds = '1800', bundlePath = fileURLToPath(new URL('../dist/turnscope.cjs', import.meta.url))] =
	process.argv.slice(2);
const duration_s = Number(seconds);
if (!(duration_s >= 10)) {
	console.error('Usage: node benchmarks/soak.mjs [SECONDS, at least 10] [BUNDLE]');
	process.exit(2);
}

/** Each conversation has a unique output length, which identifies its requests in the server log. */
const outputLengths = [16, 17, 18, 19];
const pause_s = 0.25;

const errorPatternByFault = {
	429: /^error HTTP 429/,
	503: /^error HTTP 503/,
	stream_error: /^error Simulated fault/,
	cut: /^error response incomplete/,
	empty: /^error empty response/,
	stall: /^timeout /,
};

function matchesLogEntry(request, entry) {
	if (!request || !entry) return false;
	if (entry.fault)
		return errorPatternByFault[entry.fault].test(`${request.outcome} ${request.error}`) && request.ttft_s === null;
	const countFields = ['prompt_tokens', 'cached_tokens', 'output_tokens'];
	return request.outcome === 'ok' && entry.outcome === 'ok' && countFields.every(key => request[key] === entry[key]);
}

function findMismatches(requests, log) {
	return outputLengths.flatMap(length => {
		const sent = requests.filter(request => request.target_output_tokens === length);
		const served = log.filter(entry => entry.max_tokens === length);
		// The request aborted at shutdown may not have reached the server.
		if (sent.at(-1)?.outcome === 'aborted') {
			sent.pop();
			served.splice(sent.length, 1);
		}
		return Array.from({length: Math.max(sent.length, served.length)}, (_, index) => [
			sent[index],
			served[index],
		]).filter(([request, entry]) => !matchesLogEntry(request, entry));
	});
}

const tempDirectory = mkdtempSync(join(tmpdir(), 'turnscope-soak-'));
const trace = Array.from({length: Math.ceil(duration_s / pause_s)}, (_, turn) =>
	outputLengths.map((output_tokens, thread) => ({
		thread,
		context_tokens: 600 + (turn % 16) * 200,
		output_tokens,
		pause_s,
	})),
).flat();
const steps = [{kind: 'loop', agents: 1, mode: 'warm', trace}];
writeFileSync(join(tempDirectory, 'soak.json'), JSON.stringify({name: 'soak', steps}));

const spawnTurnscope = (args, stdout) =>
	spawn(process.execPath, [bundlePath, ...args], {stdio: ['ignore', stdout, 'inherit'], env: {PATH: process.env.PATH}});
const server = spawnTurnscope(
	['simulate', '--port', '0', '--set', 'fault_rate=0.05', '--set', 'log_entries=10000000'],
	'pipe',
);
try {
	const [url] = await once(createInterface({input: server.stdout}), 'line');
	const resultPath = join(tempDirectory, 'result.json');
	const client = spawnTurnscope(
		['run', join(tempDirectory, 'soak.json'), '--url', url, '--timeout', '5', '--out', resultPath],
		'ignore',
	);
	const timer = setTimeout(() => client.kill('SIGINT'), duration_s * 1000);
	const [status] = await once(client, 'exit');
	clearTimeout(timer);

	const result = JSON.parse(readFileSync(resultPath, 'utf8'));
	const log = await (await fetch(`${url}/log`)).json();
	const mismatches = findMismatches(result.requests, log);
	const runningCount = log.filter(entry => entry.outcome === 'running').length;
	const measuredEntries = log.filter(entry => outputLengths.includes(entry.max_tokens));
	const faultSummaries = Object.keys(errorPatternByFault).map(
		kind => `${measuredEntries.filter(entry => entry.fault === kind).length} ${kind}`,
	);
	for (const pair of mismatches.slice(0, 5)) console.log(JSON.stringify(pair));
	console.log(
		`${Math.round(result.duration_s)} s, exit status ${status}, peak memory ${result.client.peak_rss_mib} MiB`,
	);
	console.log(
		`Requests: ${result.requests.length} recorded, ${measuredEntries.length} served. Faults: ${faultSummaries.join(', ')}.`,
	);
	console.log(`${mismatches.length} disagree; ${runningCount} left running on the server.`);
	process.exitCode = status === 130 && measuredEntries.length > 0 && mismatches.length + runningCount === 0 ? 0 : 1;
} finally {
	server.kill();
	rmSync(tempDirectory, {recursive: true});
}

// Runs one scenario repeatedly on an unchanged server and measures the false-positive rate of `compare` (verdict
// `worse`).
import {execFile} from 'node:child_process';
import {mkdtempSync} from 'node:fs';
import {tmpdir} from 'node:os';
import {join} from 'node:path';
import {fileURLToPath} from 'node:url';
import {promisify} from 'node:util';
import {startJitterProxy} from './harness/jitter-proxy.mjs';

const pairCount = 20;
const maxFalseAlarmRate = 0.05;

const cliArguments = process.argv.slice(2);
const repeatFlagIndex = cliArguments.indexOf('--repeat');
const repeatCount = repeatFlagIndex < 0 ? 1 : Number(cliArguments.splice(repeatFlagIndex, 2)[1]);
const [serverUrl, ...runArguments] = cliArguments.filter(argument => argument !== '--hiccups');
if (!serverUrl || serverUrl.startsWith('-') || !(repeatCount >= 1)) {
	console.error(
		'Usage: node benchmarks/false-alarms.mjs URL [--hiccups] [--repeat N] [scenario] [flags of turnscope run]',
	);
	process.exit(2);
}
const url = cliArguments.includes('--hiccups') ? await startJitterProxy(serverUrl) : serverUrl;

const bundlePath = fileURLToPath(new URL('../dist/turnscope.cjs', import.meta.url));
const outputDirectory = mkdtempSync(join(tmpdir(), 'turnscope-false-alarms-'));

async function runTurnscope(...args) {
	const execution = promisify(execFile)(process.execPath, [bundlePath, ...args, '--json'], {maxBuffer: 2 ** 30});
	const {code = 0, stdout, stderr} = await execution.catch(error => error);
	// Exit status 1 still produces a result: a small model fails the tool checks, and a false alarm is the event being
	// counted.
	if ((code === 0 || code === 1) && stdout) return JSON.parse(stdout);
	console.error(stderr);
	process.exit(2);
}

/** Runs one configuration `repeatCount` times under its own label and returns the result paths. */
async function runConfiguration(configurationIndex) {
	const paths = [];
	for (let repeat = 1; repeat <= repeatCount; repeat++) {
		paths.push(join(outputDirectory, `${configurationIndex}-${repeat}.json`));
		await runTurnscope(
			'run',
			...runArguments,
			'--url',
			url,
			'--label',
			`set ${configurationIndex}`,
			'--out',
			paths.at(-1),
		);
	}
	return paths;
}

const verdictCounts = {worse: 0, better: 0, same: 0, inconclusive: 0};
let winnerCount = 0;
let baselinePaths = await runConfiguration(0);
for (let pair = 1; pair <= pairCount; pair++) {
	const candidatePaths = await runConfiguration(pair);
	const {verdict, rows, standings} = await runTurnscope('compare', ...baselinePaths, ...candidatePaths);
	if (standings[0]?.place === 'best') winnerCount++;
	verdictCounts[verdict]++;
	const changedMetrics = rows
		.filter(row => row.verdict === 'worse' || row.verdict === 'better')
		.map(row => `${row.scope} ${row.metric} ${row.before?.toPrecision(3)} → ${row.after?.toPrecision(3)}`);
	console.log([`Pair ${pair}: ${verdict}`, ...changedMetrics].join('; '));
	baselinePaths = candidatePaths;
}
const verdictSummaries = Object.entries(verdictCounts).map(([verdict, count]) => `${count} ${verdict}`);
console.log(
	`Of ${pairCount} unchanged pairs: ${verdictSummaries.join(', ')}; ${winnerCount} had a best. The runs are in ${outputDirectory}.`,
);
process.exitCode = verdictCounts.worse / pairCount > maxFalseAlarmRate ? 1 : 0;

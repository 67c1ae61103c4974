// Searches for the maximum number of developers on real engines with one bottleneck each, and compares the result with
// long runs at fixed concurrency.
// Usage: node benchmarks/team.mjs [ENGINE[:LIMIT]...] [--bundle FILE]
import {execFile} from 'node:child_process';
import {mkdtempSync, rmSync, writeFileSync} from 'node:fs';
import {tmpdir} from 'node:os';
import {join} from 'node:path';
import {parseArgs, promisify} from 'node:util';
import {startEngine, startRouter} from '../test/engines/servers.js';
import {findCapacityByLongRuns} from './harness/long-runs.mjs';
import {cases, routers, workerFlags} from './team-cases.mjs';

const {values, positionals: requestedCases} = parseArgs({
	allowPositionals: true,
	options: {
		bundle: {type: 'string', default: join(import.meta.dirname, '../dist/turnscope.cjs')},
		seconds: {type: 'string', default: '90'},
		keep: {type: 'string'},
	},
});
const cwd = mkdtempSync(join(tmpdir(), 'turnscope-team-'));
const isRequested = (server, bottleneck) =>
	requestedCases.length === 0 || requestedCases.includes(server) || requestedCases.includes(`${server}:${bottleneck}`);

async function runTeamStep(url, step, name, {seed = 1, flags = []} = {}) {
	writeFileSync(join(cwd, 'team.json'), JSON.stringify({steps: [{kind: 'team', ...step}]}));
	const resultPath = join(values.keep ?? cwd, `${name}.json`);
	const command = [
		values.bundle,
		'run',
		'team.json',
		'--url',
		url,
		'--json',
		'--seed',
		`${seed}`,
		'--out',
		resultPath,
		'--force',
		...flags,
	];
	const {stdout, stderr} = await promisify(execFile)(process.execPath, command, {cwd, maxBuffer: 2 ** 28}).catch(
		error => error,
	);
	if (!stdout) throw new Error(`run ${name} produced no result: ${stderr}`);
	return JSON.parse(stdout).teams[0];
}

const printRow = cells => console.log(`| ${cells.join(' | ')} |`);
const formatCapacity = team => `${team.developers} (${team.developers_range?.join(' to ')})`;

printRow([
	'Server',
	'Made to bind',
	'Search (range)',
	'Its limit',
	'Took, s',
	'Long runs: met, missed',
	'Their limit',
	'Their calls',
]);
printRow(['---', '---', '--:', '---', '--:', '--:', '---', '--:']);
for (const {server, title, isPaced, limit: bottleneck, flags, step} of cases.filter(benchmarkCase =>
	isRequested(benchmarkCase.title, benchmarkCase.limit),
)) {
	// On a CPU, SGLang decodes three times slower after 15 minutes of load, so each run starts a new server.
	async function runOnNewEngine(...runArguments) {
		const engine = await startEngine(server, flags, {paced: isPaced});
		return runTeamStep(engine.url, ...runArguments).finally(engine.stop);
	}
	const name = `${title}-${bottleneck}`;
	const team = await runOnNewEngine(step, name);
	const {met: passingLevel, missed: failingLevel} = await findCapacityByLongRuns(team.developers, developers =>
		runOnNewEngine({...step, developers, duration_s: Number(values.seconds)}, `${name}-${developers}`, {seed: 2}),
	);
	const bracket = `${passingLevel?.developers ?? 0}, ${failingLevel.developers}`;
	printRow([
		title,
		bottleneck,
		formatCapacity(team),
		team.limit,
		team.server_s.toFixed(0),
		bracket,
		failingLevel.limit,
		failingLevel.calls,
	]);
}

for (const [router, {step, advised: recommendedPolicy}] of Object.entries(routers).filter(([name]) =>
	isRequested(name),
)) {
	const startWorker = () => startEngine('vllm', workerFlags, {paced: true});
	const workers = [await startWorker(), await startWorker()];
	try {
		for (const [policy, ...routerFlags] of [['round_robin'], recommendedPolicy]) {
			const routerProcess = await startRouter(router, policy, workers, routerFlags);
			// With vLLM workers, sglang-router lists the model as "unknown".
			const team = await runTeamStep(routerProcess.url, step, `${router}-${policy}`, {
				flags: ['--model', 'tiny'],
			}).finally(routerProcess.stop);
			printRow([router, policy, formatCapacity(team), team.limit, team.server_s.toFixed(0), '', '', '']);
		}
	} finally {
		for (const worker of workers) await worker.stop();
	}
}
rmSync(cwd, {recursive: true});

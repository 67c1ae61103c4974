// Drives each command through the public CLI. A driver resolves to `{logs, status, stdout, stderr, result}`, where
// `logs` are the injector's logs of the faulty runs and `result` is the command's JSON output, or null.
import {existsSync, mkdirSync, readFileSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {startCli} from '../helpers/cli.js';
import {waitUntil} from '../helpers/virtual-clock.js';
import {clientTimeout_s, runClients, sleepSeconds} from './clients.js';

const agentsByApi = {chat: 'pi', messages: 'claude-code', responses: 'codex'};
const resultFile = 'result.json';

const formatSettings = settings => Object.entries(settings).flatMap(([key, value]) => ['--set', `${key}=${value}`]);
const formatRequirement = ({hasRequirement}) => (hasRequirement ? ['--require', 'decode_tok_s=20'] : []);

/** `HOME` is the temporary directory, so that no state persists between combinations. */
const startCommand = ({cwd}, args) =>
	startCli(args, {cwd, env: {HOME: cwd, XDG_STATE_HOME: cwd, XDG_CONFIG_HOME: cwd}});

function startServerCommand(context, args, {isFaulty = true, file = resultFile} = {}) {
	const log = context.injector.startLog({isFaulty});
	const command = startCommand(context, [...args, '--url', context.injector.url, '--plain', '--out', file]);
	const path = join(context.cwd, file);
	const done = command.done.then(output => ({
		...output,
		logs: [log],
		result: existsSync(path) ? JSON.parse(readFileSync(path, 'utf8')) : null,
	}));
	return {...command, done};
}

const runLoadCommand = (context, args, options) =>
	startServerCommand(context, [...args, '--timeout', String(clientTimeout_s)], options).done;

/** Emulates a coding agent only where the fault needs its API, system prompt or tools, because its prompts are large. */
function selectAgentArguments({scope, api, fault}) {
	if (scope === 'one_api') return ['--as', agentsByApi[api]];
	return fault === 'drop_part' ? ['--as', 'pi'] : [];
}

async function runCheck(context) {
	const {combination} = context;
	const args = [
		'check',
		'--as',
		agentsByApi[combination.api],
		...formatSettings({turns: 4}),
		...formatRequirement(combination),
	];
	if (combination.scope === 'under_concurrency') args.push('--agents', '2');
	if (!combination.hasBaseline) return runLoadCommand(context, args);
	await runLoadCommand(context, args, {isFaulty: false, file: 'baseline.json'});
	// The healthy check is also the remembered baseline, which needs no flag.
	return runLoadCommand(context, combination.seed % 2 ? args : [...args, '--baseline', 'baseline.json']);
}

/** Replaces the loop in a pinned combination with `step`. */
const specialSteps = {
	needle: {kind: 'needle', contexts: 4096, reserve_tokens: 256},
	integrity: {kind: 'integrity', depth_tokens: 4096, batch_size: 2},
};

async function runScenario(context, options) {
	const {combination, cwd} = context;
	const loop = {
		kind: 'loop',
		agents: [combination.scope === 'under_concurrency' || combination.seed % 2 ? 2 : 1],
		mode: 'warm',
		turns: 6,
		first_turn_tokens: 2000,
		growth_tokens: 500,
		output_tokens: 12,
	};
	const hasToolChecks =
		combination.fault === 'corrupt_tool_call' || (combination.command === 'run' && combination.seed % 3 === 0);
	writeFileSync(
		join(cwd, 'scenario.yaml'),
		JSON.stringify({
			name: 'faults',
			steps: [...(hasToolChecks ? [{kind: 'toolcalls'}] : []), specialSteps[combination.step] ?? loop],
		}),
	);
	const output = await runLoadCommand(context, ['run', 'scenario.yaml', ...selectAgentArguments(combination)], options);
	output.logs[0].plannedCount = combination.step ? 0 : loop.turns * loop.agents[0];
	return output;
}

function runTeam(context) {
	const {scope, api} = context.combination;
	const agent = scope === 'one_api' ? agentsByApi[api] : 'pi';
	const context_tokens = agent === 'pi' ? '2500,6000' : '24000,28000';
	const settings = {
		developers: 3,
		// Bounds the capacity prediction, which otherwise takes most of the CPU time.
		max_developers: 4,
		duration_s: 20,
		context_tokens,
		growth_tokens: 200,
		output_tokens: 10,
		tool_s: 0.5,
		think_s: 2,
	};
	return runLoadCommand(context, ['run', 'team', '--as', agent, ...formatSettings(settings)]);
}

async function runTap(context) {
	const tap = startServerCommand(context, ['tap', '--port', '0']);
	await waitUntil(() => tap.output.stdout.includes('\n'));
	const requestCounts = await runClients(tap.output.stdout.split('\n')[0], {
		seed: context.combination.seed,
		duration_s: 36,
		pause_s: 3,
	});
	await sleepSeconds(2);
	tap.signal('SIGINT');
	const output = await tap.done;
	const [log] = output.logs;
	// A restart also closes connections whose request the server has not read yet.
	const unreadCount = requestCounts.reduce((sum, count) => sum + count) - log.requests.length;
	if (log.restarts.length > 0) log.requests.push(...Array(unreadCount).fill({outcome: 'disconnected', effect: null}));
	return output;
}

async function runWatch(context) {
	const watch = startServerCommand(context, ['watch', '--duration', '110', ...formatRequirement(context.combination)]);
	// All traffic starts after the first scrape and ends before the last.
	await sleepSeconds(2);
	await runClients(context.injector.url, {seed: context.combination.seed, duration_s: 80, pause_s: 4});
	return watch.done;
}

/** Saves `runCount` healthy runs and then `runCount` faulty runs, and passes them to the command in `args`. */
async function runComparison(context, runCount, args) {
	mkdirSync(join(context.cwd, 'runs'));
	const logs = [];
	for (let index = 0; index < 2 * runCount; index++) {
		const isFaulty = index >= runCount;
		const run = await runScenario(context, {isFaulty, file: `runs/${index}.json`});
		if (isFaulty) logs.push({...run.logs[0], isUnsaved: !run.result});
		await sleepSeconds(60);
	}
	const {stdout: json} = await startCommand(context, [...args, '--json']).done;
	return {...(await startCommand(context, args).done), logs, result: json ? JSON.parse(json) : null};
}

/** `weight` favours the commands that need the least CPU time. `typicalRequestCount` scales a fault's onset. */
export const commands = {
	check: {weight: 3, typicalRequestCount: 40, run: runCheck},
	run: {weight: 5, typicalRequestCount: 11, run: runScenario},
	team: {weight: 1, typicalRequestCount: 70, run: runTeam},
	tap: {weight: 4, typicalRequestCount: 36, run: runTap},
	watch: {weight: 3, typicalRequestCount: 60, run: runWatch},
	compare: {
		weight: 2,
		typicalRequestCount: 11,
		run: context => runComparison(context, 1, ['compare', 'runs/0.json', 'runs/1.json']),
	},
	history: {weight: 1, typicalRequestCount: 11, run: context => runComparison(context, 3, ['history', 'runs'])},
};

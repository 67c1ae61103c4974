import {mkdtempSync, rmSync} from 'node:fs';
import {availableParallelism, cpus, loadavg, release, tmpdir, totalmem} from 'node:os';
import {join} from 'node:path';
import {parseArgs} from 'node:util';
import {splitCores} from './harness/cores.mjs';
import {startServer} from './harness/server.mjs';
import {createTable} from './harness/table.mjs';
import {writeTokenizer} from './harness/tokenizer.mjs';
import {measureAccuracy} from './parts/accuracy.mjs';
import {measureCheck} from './parts/check.mjs';
import {measureCpu} from './parts/cpu.mjs';
import {measureDashboard} from './parts/dashboard.mjs';
import {measureResultFiles} from './parts/files.mjs';
import {measureImport} from './parts/import.mjs';
import {measureLiveCommands} from './parts/live.mjs';
import {measureMemory} from './parts/memory.mjs';
import {measureSaturation} from './parts/saturation.mjs';
import {measureStartup} from './parts/start.mjs';
import {measureTap} from './parts/tap.mjs';
import {prepareAiperf} from './tools/aiperf.mjs';
import {prepareFloorClient} from './tools/floor.mjs';
import {prepareGuidellm} from './tools/guidellm.mjs';
import {prepareLlamaBenchy} from './tools/llama-benchy.mjs';
import {prepareLlmprobe} from './tools/llmprobe.mjs';
import {prepareBaselineBuild, prepareTurnscope} from './tools/turnscope.mjs';
import {prepareVllm, prepareVllmBench} from './tools/vllm.mjs';

/** Each part prints one table. docs/performance.md has the main figures. */
const allParts = {
	cpu: {heading: 'CPU time for each token', run: measureCpu},
	accuracy: {heading: 'Timing errors', run: measureAccuracy},
	memory: {heading: 'Peak memory', run: measureMemory},
	start: {heading: 'Start-up', run: measureStartup},
	dashboard: {heading: 'The dashboard', run: measureDashboard},
	saturation: {heading: 'Saturation', run: measureSaturation},
	tap: {heading: 'The tap', run: measureTap},
	check: {heading: 'Checking a server', run: measureCheck},
	live: {heading: 'Commands that keep running', run: measureLiveCommands},
	files: {heading: 'Saved results', run: measureResultFiles},
	import: {heading: 'Speed and memory', run: measureImport},
};

const loadGenerators = {
	turnscope: {title: 'turnscope', prepare: prepareTurnscope},
	before: {title: 'Before', prepare: prepareBaselineBuild},
	floor: {title: 'Floor', prepare: prepareFloorClient},
	'vllm-bench': {title: 'vLLM, Rust', prepare: prepareVllmBench},
	vllm: {title: 'vLLM, Python', prepare: prepareVllm},
	guidellm: {title: 'GuideLLM', prepare: prepareGuidellm},
	aiperf: {title: 'AIPerf', prepare: prepareAiperf},
	'llama-benchy': {title: 'llama-benchy', prepare: prepareLlamaBenchy},
};

const allTools = {
	...loadGenerators,
	nginx: {title: 'nginx'},
	litellm: {title: 'LiteLLM'},
	'claude-tap': {title: 'claude-tap'},
	llmprobe: {title: 'llmprobe', prepare: prepareLlmprobe},
};

function readOptions() {
	const [stringOption, booleanOption] = [{type: 'string'}, {type: 'boolean'}];
	const {values} = parseArgs({
		options: {
			only: stringOption,
			tools: stringOption,
			before: stringOption,
			'vllm-bench': stringOption,
			'check-url': stringOption,
			'no-pin': booleanOption,
			keep: booleanOption,
		},
	});
	const parseNameList = (flag, table, defaultNames) => {
		const names = values[flag]?.split(',') ?? defaultNames;
		if (names.every(name => Object.hasOwn(table, name))) return [...new Set(names)];
		throw new Error(`--${flag} takes any of ${Object.keys(table)}, not "${values[flag]}".`);
	};
	const defaultTools = Object.keys(allTools).filter(name => name !== 'before' || values.before);
	return {
		...values,
		parts: parseNameList('only', allParts, Object.keys(allParts)),
		tools: parseNameList('tools', allTools, defaultTools),
	};
}

/** Installs each tool lazily, on first use by a part. */
function createToolRegistry(options) {
	const preparedTools = new Map();
	function getTool(name) {
		const {title, prepare} = allTools[name];
		if (!preparedTools.has(name)) preparedTools.set(name, {name, title, ...prepare?.(options)});
		return preparedTools.get(name);
	}
	return {
		tool: getTool,
		versions: () => [...preparedTools.values()].map(({title, version}) => `${title} ${version}`).join('; '),
	};
}

/**
 * Creates the functions with which a part fills its table. A failure of turnscope or of the `floor` baseline fails the
 * benchmark.
 */
function createTableWriters(table, selectedTools, getTool) {
	return {
		/** Fills the rows `labels` for each selected tool in `names`. */
		async each(labels, measure, names = Object.keys(loadGenerators)) {
			for (const name of selectedTools.filter(toolName => names.includes(toolName))) {
				const hasSucceeded = await table.fillColumn(allTools[name].title, labels, () => measure(getTool(name)));
				if (!hasSucceeded && ['turnscope', 'floor'].includes(name)) process.exitCode = 1;
			}
		},
		/** Fills one row of a table that covers only turnscope. */
		async row(label, columns, measure) {
			if (!(await table.fillRow(label, columns, measure))) process.exitCode = 1;
		},
	};
}

async function main() {
	const options = readOptions();
	if (process.platform !== 'linux') throw new Error('The benchmark reads /proc, so it needs Linux.');
	const [initialLoadAverage] = loadavg();
	const home = mkdtempSync(join(tmpdir(), 'turnscope-bench-'));
	process.on('exit', () =>
		options.keep ? console.error(`Kept ${home}`) : rmSync(home, {recursive: true, maxRetries: 3}),
	);
	for (const [signal, signalNumber] of Object.entries({SIGHUP: 1, SIGINT: 2, SIGTERM: 15})) {
		process.on(signal, () => process.exit(128 + signalNumber));
	}

	const {tool: getTool, versions: formatVersions} = createToolRegistry({...options, home});
	const cores = options['no-pin'] ? {} : splitCores();
	const server = await startServer(cores.server);
	const bench = {
		options,
		cores,
		home,
		server,
		tool: getTool,
		limitS: 150,
		tokenizer: writeTokenizer(home),
		trials: new Map(),
	};
	for (const name of options.parts) {
		const table = createTable();
		await allParts[name].run({...bench, ...createTableWriters(table, options.tools, getTool)});
		console.log(`## ${allParts[name].heading}\n\n${table.print()}\n`);
		console.error(`${name} was done after ${Math.round(process.uptime())} s.`);
	}
	server.stop();

	const affinityDescription = cores.server
		? `server on core ${cores.server}, tools on ${cores.client}`
		: 'nothing pinned';
	console.log(`## The machine and the versions

Versions: ${formatVersions()}.

Machine: ${cpus()[0].model}, ${availableParallelism()} cores (${affinityDescription}), ${Math.round(totalmem() / 2 ** 30)} GiB, Linux ${release()}, Node.js ${process.versions.node}; load average ${initialLoadAverage.toFixed(1)} at the start. The run took ${Math.round(process.uptime())} s.`);
}

await main().catch(error => {
	console.error(`bench: ${error.message}`);
	process.exit(2);
});
// Keep-alive connections would prevent the process from exiting.
process.exit();

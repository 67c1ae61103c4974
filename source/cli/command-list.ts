import type {FlagName, Flags} from './flags.ts';
import type {Host} from './host.ts';

export type Command = {
	/** Command name and positional arguments. */
	usage: string;
	/** The mandatory flag, if any. It is omitted from the command overview. */
	requiredFlag?: string;
	/** Flags for which this command ignores the configuration file's default. */
	flagsWithoutDefault?: FlagName[];
	summary: string;
	/** Minimum and maximum number of positional arguments. */
	arguments: [number, number];
	/** The arguments after `--` are another program's command line, and are passed as this command's input. */
	takesCommand?: true;
	/** The configuration file describes the user's server, so it does not apply to the simulator. */
	ignoresConfiguration?: true;
	flags: FlagName[];
	examples: string[];
	/** Lazy import, so that each command loads only the code it needs. The default export resolves to the exit status. */
	load(): Promise<{default: (input: string[], flags: Flags, host: Host) => Promise<number>}>;
};

const serverFlags: FlagName[] = ['url', 'model', 'api-key', 'header', 'metrics-url', 'gpu-url', 'ca-file', 'insecure'];
const workloadFlags: FlagName[] = ['as', 'agents', 'mode', 'turns', 'set', 'timeout', 'extra-body', 'seed'];
const outputFlags: FlagName[] = ['out', 'force', 'label', 'dim', 'notes', 'plain', 'json'];

export const commands: Record<string, Command> = {
	run: {
		usage: 'run [SCENARIO]',
		summary: 'Measure a server with a scenario (default: agents)',
		arguments: [0, 1],
		flags: [...serverFlags, 'dst-url', 'dst-api-key', ...workloadFlags, 'repeat', 'require', ...outputFlags],
		// A default requirement is meant for `check`, and most scenarios cannot measure it.
		flagsWithoutDefault: ['require'],
		examples: [
			'run --url localhost:8000',
			'run team --url localhost:8000',
			'run mine.yaml',
			'run typical --agents 1,4 --mode warm --label fp8',
			'run --repeat 3 --label fp8 --out fp8.json',
		],
		load: () => import('./commands/run.ts'),
	},
	check: {
		usage: 'check',
		summary: 'Pass or fail a server, and say which clients work on it',
		arguments: [0, 0],
		flags: [
			...serverFlags,
			'wait',
			'require',
			'baseline',
			'accept',
			'threshold',
			'junit',
			...workloadFlags,
			...outputFlags,
		],
		examples: [
			'check --url localhost:8000',
			'check --as codex',
			'check --accept',
			'check --wait 300 --baseline accepted',
			'check --require window=64K --require ttft_s=2 --junit check.xml',
		],
		load: () => import('./commands/check.ts'),
	},
	demo: {
		usage: 'demo [tap]',
		summary: 'See a run or a tap on the simulator; it needs no GPU',
		arguments: [0, 1],
		ignoresConfiguration: true,
		flags: [...workloadFlags, ...outputFlags],
		examples: ['demo', 'demo tap', 'demo --agents auto'],
		load: () => import('./commands/demo.ts'),
	},
	watch: {
		usage: 'watch',
		summary: 'Monitor a server by its own metrics, with no load',
		arguments: [0, 0],
		flags: [...serverFlags, 'duration', 'require', ...outputFlags],
		examples: ['watch --url localhost:8000', 'watch --plain --require ttft_s=2.5'],
		load: () => import('./commands/watch.ts'),
	},
	tap: {
		usage: 'tap [-- COMMAND]',
		summary: "Proxy a client's traffic, and explain cache misses",
		arguments: [0, 0],
		takesCommand: true,
		flags: [...serverFlags, 'port', 'listen', 'show-text', ...outputFlags],
		examples: [
			'tap --url gpu-box:8000',
			'tap --url gpu-box:8000 -- claude',
			'tap --url localhost:8000 --listen 0.0.0.0:8001',
		],
		load: () => import('./commands/tap.ts'),
	},
	show: {
		usage: 'show FILE',
		summary: 'Open a result, or follow a run that is still going',
		arguments: [1, 1],
		flags: ['plain', 'json'],
		examples: ['show before.json', 'show results', 'show before.json.journal --json > before.json'],
		load: () => import('./commands/show.ts'),
	},
	compare: {
		usage: 'compare A B...',
		summary: 'Say what changed between results, and which is best',
		arguments: [2, 100_000],
		flags: ['by', 'threshold', 'format', 'out', 'force', 'plain', 'json'],
		examples: [
			'compare before.json after.json',
			'compare bf16-*.json fp8-*.json awq-*.json --by ttft',
			'compare a.json b.json c.json --format md',
		],
		load: () => import('./commands/compare.ts'),
	},
	history: {
		usage: 'history [DIR]',
		summary: 'Say when saved runs got worse, and what changed then',
		arguments: [0, 1],
		flags: ['by', 'threshold', 'plain', 'json'],
		examples: ['history', 'history nightly --by hits', 'history --plain | less'],
		load: () => import('./commands/history.ts'),
	},
	export: {
		usage: 'export FILE',
		requiredFlag: '--format F',
		summary: 'Write a result as csv, md, html, vllm or junit',
		arguments: [1, 1],
		flags: ['format', 'out', 'force'],
		examples: ['export after.json --format md', 'export after.json --format html --out report.html'],
		load: () => import('./commands/export.ts'),
	},
	import: {
		usage: 'import TRACE',
		requiredFlag: '--out FILE',
		summary: "Turn a client's transcript or a tap into a scenario",
		arguments: [1, 100_000],
		flags: ['out', 'force', 'json'],
		examples: ['import ~/.claude/projects/my-app/SESSION.jsonl --out mine.yaml'],
		load: () => import('./commands/import.ts'),
	},
	list: {
		usage: 'list [SCENARIO]',
		summary: 'List the built-in scenarios, or print one',
		arguments: [0, 1],
		flags: ['json'],
		examples: ['list', 'list agents > mine.yaml'],
		load: () => import('./commands/list.ts'),
	},
	simulate: {
		usage: 'simulate',
		summary: 'Start the simulator as a server on this machine',
		arguments: [0, 0],
		ignoresConfiguration: true,
		flags: ['port', 'set'],
		examples: ['simulate --port 8000', 'simulate --set pool_tokens=200000'],
		load: () => import('./commands/simulate.ts'),
	},
};

export const formatUsage = ({usage, requiredFlag}: Command): string =>
	`turnscope ${usage}${requiredFlag ? ` ${requiredFlag}` : ''}`;

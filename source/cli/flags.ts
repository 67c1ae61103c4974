import {UserError} from '../base/errors.ts';

type FlagDefinition = {value?: string; multiple?: true; help: string};

/** Flag definitions for all commands. A flag without `value` is boolean. */
export const flagTable = {
	url: {value: 'URL', help: 'The server (default: TURNSCOPE_URL, OPENAI_BASE_URL, usual ports)'},
	model: {value: 'NAME', help: 'Needed when the server has several'},
	'api-key': {value: 'KEY', help: 'Or set TURNSCOPE_API_KEY'},
	header: {value: 'NAME:VALUE', multiple: true, help: 'Send this header; can be repeated'},
	'metrics-url': {value: 'URL', multiple: true, help: "The engine's metrics behind a proxy; one for each replica"},
	'gpu-url': {value: 'URL', help: "A DCGM exporter, for a remote server's GPUs"},
	'dst-url': {value: 'URL', help: 'The second instance of a KV transfer'},
	'dst-api-key': {value: 'KEY', help: 'Its key, when it is on another host'},
	'ca-file': {value: 'FILE', help: 'Trust this certificate authority too'},
	insecure: {help: "Do not verify the server's certificate"},
	agents: {value: '1,4|auto', help: 'Agent counts to run; auto finds how many fit'},
	as: {value: 'codex,pi', help: "Emulate these clients' requests, on their APIs"},
	mode: {value: 'warm,cold', help: 'Warm agents reuse their prefix; cold ones never do'},
	turns: {value: 'N', help: 'Turns for each agent'},
	set: {value: 'KEY=VALUE', multiple: true, help: 'Override any key by its name; can be repeated'},
	timeout: {value: 'SECONDS', help: 'Longest wait for generated output (600)'},
	'extra-body': {value: 'JSON', help: 'Fields merged into every request; null removes one'},
	seed: {value: 'N', help: 'Chooses the prompt text (1)'},
	repeat: {value: 'N', help: 'Run N times under one label, so that compare knows the noise'},
	out: {value: 'FILE', help: 'Where to save'},
	force: {help: 'Replace the file if it exists'},
	label: {value: 'TEXT', help: 'Names the configuration; runs that share it are repeats'},
	dim: {value: 'KEY=VALUE', multiple: true, help: 'Record a setting under test; can be repeated'},
	notes: {value: 'TEXT', help: 'Free text for the result'},
	plain: {help: 'Plain lines, no dashboard (the default without a terminal)'},
	json: {help: 'JSON alone on standard output'},
	wait: {value: 'SECONDS', help: 'Wait this long for a server that is still loading'},
	baseline: {value: 'FILE', help: 'Fail if slower than or changed from this result, or "accepted"'},
	accept: {help: "Make this check the server's baseline, if it passes"},
	require: {value: 'KEY=VALUE', multiple: true, help: 'A requirement, such as window=64K; can be repeated'},
	junit: {value: 'FILE', help: 'Also write the check as JUnit XML'},
	threshold: {value: 'PERCENT', help: 'The smallest change that matters (5; remembered baseline: 15)'},
	by: {value: 'FIGURE', help: 'turn, ttft, decode, hits, throughput, agents or developers'},
	duration: {value: 'SECONDS', help: 'Stop after this long'},
	format: {value: 'FORMAT', help: 'md or html; export also takes csv, vllm and junit'},
	port: {value: 'N', help: 'The loopback port to listen on; 0 picks a free one'},
	listen: {value: 'HOST:PORT', help: 'Listen on this address instead, as for a whole team'},
	'show-text': {help: 'Show the text around a difference, even with --listen'},
} as const satisfies Record<string, FlagDefinition>;

export type FlagName = keyof typeof flagTable;

/** The value of `--baseline` that selects the remembered baseline instead of a file. */
export const acceptedBaselineKeyword = 'accepted';

export type FlagValues = {
	[Name in FlagName]?: (typeof flagTable)[Name] extends {multiple: true}
		? string[]
		: (typeof flagTable)[Name] extends {value: string}
			? string
			: boolean;
};

export type Flags = FlagValues & {
	/**
	 * The command line with the configuration file's defaults, before a command adds its own. `positionals` holds the command name and its
	 * arguments.
	 */
	originalCommand?: {positionals: string[]; flags: FlagValues};
	/** The values that came from the configuration file. */
	configuredFlags?: FlagValues;
};

type NumberFlagRange = {min?: number; max?: number; isInteger?: boolean};

export function parseNumberFlag(
	flags: Flags,
	name: FlagName,
	{min = 0, max = 1e9, isInteger}: NumberFlagRange = {},
): number | undefined {
	const text = flags[name];
	if (typeof text !== 'string') return undefined;
	const value = text.trim() === '' ? Number.NaN : Number(text);
	if (value >= min && value <= max && (!isInteger || Number.isInteger(value))) return value;
	throw new UserError(`--${name} takes a ${isInteger ? 'whole ' : ''}number from ${min} to ${max}, not "${text}".`);
}

/** Parses the `KEY=VALUE` pairs of a repeatable flag. */
export const parseKeyValueFlag = (flags: Flags, name: 'set' | 'dim' | 'require'): [key: string, value: string][] =>
	(flags[name] ?? []).map(pair => {
		const separatorIndex = pair.indexOf('=');
		if (separatorIndex < 1) throw new UserError(`--${name} takes KEY=VALUE, not "${pair}".`);
		return [pair.slice(0, separatorIndex).trim(), pair.slice(separatorIndex + 1)];
	});

export const parseThresholdFlag = ({threshold}: Flags): number | undefined =>
	parseNumberFlag({threshold: threshold?.replace(/%$/, '')}, 'threshold', {max: 1000});

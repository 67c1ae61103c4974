import {normalizeKeyName, truncateText} from '../base/text.ts';
import type {Job, RunOptions, ScenarioJob, ScenarioOverride} from '../modes/options.ts';
import {formatCommandLine} from './command-line.ts';
import {type Flags, parseKeyValueFlag, parseNumberFlag} from './flags.ts';
import type {Host} from './host.ts';
import {buildTargetOptions} from './target-options.ts';

const week_s = 604_800;

export function parseOverrides(flags: Flags): ScenarioOverride[] {
	const setOverrides = parseKeyValueFlag(flags, 'set').map(([key, text], index) => ({
		flag: `--set ${truncateText(key, 60)}`,
		keys: key.split('.').map(normalizeKeyName),
		text,
		isDefault: index < (flags.configuredFlags?.set?.length ?? 0),
	}));
	const flagOverrides = (['as', 'agents', 'mode', 'turns'] as const).flatMap(key => {
		const text = flags[key];
		return text === undefined
			? []
			: {flag: `--${key}`, keys: [key], text, isDefault: flags.configuredFlags?.[key] !== undefined};
	});
	return [...setOverrides, ...flagOverrides];
}

/** `source` is the name of a built-in scenario or a file path. */
export const createScenarioJob = (source: string, flags: Flags): ScenarioJob => ({
	type: 'run',
	source,
	overrides: parseOverrides(flags),
	seed: parseNumberFlag(flags, 'seed', {isInteger: true, max: 2 ** 32}),
});

export const buildRunOptions = (job: Job, flags: Flags, host: Host): RunOptions => ({
	job,
	timeout_s: parseNumberFlag(flags, 'timeout', {min: 0.001, max: week_s}) ?? 600,
	wait_s: parseNumberFlag(flags, 'wait', {max: week_s}),
	label: flags.label,
	dimensions: Object.fromEntries(parseKeyValueFlag(flags, 'dim')),
	notes: flags.notes,
	out: flags.out,
	force: flags.force,
	live: !flags.json,
	target: buildTargetOptions(flags, host),
	command: formatCommandLine(flags),
});

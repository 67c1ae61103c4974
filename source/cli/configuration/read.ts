/** Reads the user's configuration file into flag values. Errors never quote a value, which may be a credential. */
import {existsSync} from 'node:fs';
import {dirname, join, resolve} from 'node:path';
import {UserError} from '../../base/errors.ts';
import {readTextFile} from '../../base/files/read.ts';
import {isObject} from '../../base/json.ts';
import {expandHome} from '../../base/platform.ts';
import {formatSuggestion} from '../../base/suggest.ts';
import {normalizeKeyName, truncateText} from '../../base/text.ts';
import {acceptedBaselineKeyword, type FlagName, type FlagValues, flagTable} from '../flags.ts';

export type Configuration = {
	flags: FlagValues;
	/** `FILE:LINE` of each flag. */
	locations: Partial<Record<FlagName, string>>;
};

const fileNames = ['config.yaml', 'config.yml'];
const maxFileBytes = 2 ** 20;

/** As defaults, these flags would overwrite files, change the output format or accept every regression. */
const commandLineOnlyFlags: FlagName[] = ['out', 'force', 'junit', 'json', 'format', 'accept'];

const flagNames = Object.keys(flagTable) as FlagName[];

const booleansByText = new Map([
	...['true', 'yes', 'on'].map(text => [text, true] as const),
	...['false', 'no', 'off'].map(text => [text, false] as const),
]);

/** Flags whose value on the command line is a comma-separated list. */
const commaSeparatedFlags: FlagName[] = ['as', 'agents', 'mode'];

const isStringArray = (value: unknown): value is string[] =>
	Array.isArray(value) && value.every(item => typeof item === 'string');

/** Converts a string, a mapping or a list of either to the values of a repeatable flag. Null for any other shape. */
function convertRepeatedValues(name: FlagName, value: unknown): string[] | null {
	const separator = name === 'header' ? ': ' : '=';
	const formatPair = ([key, item]: [string, unknown]) =>
		isStringArray([item].flat()) ? `${key}${separator}${item}` : null;
	const values = [value]
		.flat()
		.flatMap(item => (isObject(item) && name !== 'metrics-url' ? Object.entries(item).map(formatPair) : item));
	return isStringArray(values) ? values : null;
}

/** `text` holds the scalars as written, so that `1.10` or `007` is not read as a number. `value` holds YAML types. */
function convertValue(name: FlagName, text: unknown, value: unknown): FlagValues[FlagName] | null {
	const definition = flagTable[name];
	if (!('value' in definition))
		return typeof text === 'string' ? (booleansByText.get(text.toLowerCase()) ?? null) : null;
	if ('multiple' in definition) return convertRepeatedValues(name, text);
	if (name === 'extra-body' && isObject(value)) return JSON.stringify(value);
	if (commaSeparatedFlags.includes(name) && isStringArray(text)) return text.join(',');
	return typeof text === 'string' ? text : null;
}

function describeExpectedValue(name: FlagName): string {
	const definition = flagTable[name];
	if (!('value' in definition)) return 'true or false';
	return `${'multiple' in definition ? 'a list of' : 'one'} ${definition.value}`;
}

function resolveFlagName(key: string, location: string): FlagName {
	const normalizedKey = normalizeKeyName(key.replace(/^--/, '')).replaceAll('_', '-');
	const name = flagNames.find(flagName => flagName === normalizedKey);
	if (name && !commandLineOnlyFlags.includes(name)) return name;
	if (name) throw new UserError(`${location}: ${name} cannot have a default. Give --${name} on the command line.`);
	// Text after a separator is a value that was not parsed as one.
	const [keyName = ''] = key.split(/[:=]/);
	const hint = formatSuggestion(normalizedKey, flagNames) || ' The keys are the flags of turnscope COMMAND --help.';
	throw new UserError(`${location}: there is no key "${truncateText(keyName, 40)}".${hint}`);
}

async function parseConfiguration(path: string): Promise<Configuration> {
	const {parseYaml} = await import('../../scenario/document.ts');
	const source = await readTextFile(path, maxFileBytes);
	const {value: values, getLineNumber} = parseYaml(source, path);
	const configuration: Configuration = {flags: {}, locations: {}};
	if (values === null) return configuration;
	const texts = parseYaml(source, path, 'failsafe').value;
	if (!isObject(values) || !isObject(texts))
		throw new UserError(`${path} must have one "key: value" on each line, such as "url: localhost:8000".`);

	const flags: Record<string, unknown> = configuration.flags;
	for (const [key, text] of Object.entries(texts)) {
		const location = `${path}:${getLineNumber([normalizeKeyName(key)])}`;
		const name = resolveFlagName(key, location);
		if (name in flags) throw new UserError(`${location}: ${name} is there twice. Keep one.`);
		if (values[key] === null || text === '') continue;
		const value = convertValue(name, text, values[key]);
		if (value === null) throw new UserError(`${location}: ${name} takes ${describeExpectedValue(name)}.`);
		const isPath = name === 'ca-file' || (name === 'baseline' && value !== acceptedBaselineKeyword);
		flags[name] = isPath ? resolve(dirname(path), expandHome(String(value))) : value;
		configuration.locations[name] = location;
	}
	return configuration;
}

/** Returns null if `directory` has no configuration file. */
export async function readConfiguration(directory: string): Promise<Configuration | null> {
	const [path, otherPath] = fileNames.map(name => join(directory, name)).filter(existsSync);
	if (otherPath) throw new UserError(`Both ${path} and ${otherPath} exist. Keep one.`);
	return path ? parseConfiguration(path) : null;
}

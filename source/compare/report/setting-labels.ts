/**
 * Display label and value format of a setting that differs between two configurations. The comparison JSON keeps the
 * raw result keys.
 */
import {findAgentName} from '../../agents/names.ts';
import {formatCount, unknownPlaceholder} from '../../base/format.ts';
import {formatList} from '../../base/format-list.ts';
import {findStepKind} from '../../steps/all-kinds.ts';
import type {ConfigurationChange} from '../../steps/shared/comparison/types.ts';

type SettingFormat = {
	label: string;
	/** Text for a null value, if null does not mean unknown. */
	missingValueText?: string;
	formatValue?(value: string): string;
};

const formatOnOff = (value: string) => (value === 'true' ? 'on' : value === 'false' ? 'off' : value);

const formatCountString = (value: string) => formatCount(Number(value));

const formatAgentNames = (ids: string) => formatList(ids.split(',').map(id => findAgentName(id) ?? id));

/** Keys not listed here are displayed unchanged: they are already readable, or were set with --dim. */
const runSettingFormats = new Map<string, SettingFormat>([
	['model_detail', {label: 'model details'}],
	['version', {label: 'engine version'}],
	['window', {label: 'context length', formatValue: formatCountString}],
	['pool_tokens', {label: 'tokens in the KV cache', formatValue: formatCountString}],
	['block_size', {label: 'tokens in a cache block'}],
	['prefix_caching', {label: 'prefix cache', formatValue: formatOnOff}],
	['proxy', {label: 'proxy', missingValueText: 'none'}],
	['dropped_fields', {label: 'request fields that the server rejects', missingValueText: 'none'}],
	['gpu', {label: 'GPU'}],
	['driver', {label: 'GPU driver'}],
	['extra_body', {label: '--extra-body', missingValueText: 'none'}],
]);

/** A step setting is labelled with the key used in --set and in scenario files. */
function getStepSettingFormat(kind: string, key: string): SettingFormat {
	if (key === 'as') return {label: 'clients emulated (--as)', missingValueText: 'none', formatValue: formatAgentNames};
	return {label: `${key} in the ${kind} step`, missingValueText: 'not set', formatValue: formatOnOff};
}

function getSettingFormat(name: string): SettingFormat {
	const [kind = '', key] = name.split('.');
	if (key !== undefined && findStepKind(kind)) return getStepSettingFormat(kind, key);
	return runSettingFormats.get(name) ?? {label: name};
}

export const getSettingLabel = (name: string): string => getSettingFormat(name).label;

export function formatSetting(name: string, value: string | null): string {
	const {missingValueText = unknownPlaceholder, formatValue = String} = getSettingFormat(name);
	return value === null ? missingValueText : formatValue(value);
}

const formatConfigurationChange = ({name, before, after}: ConfigurationChange): string =>
	`${getSettingLabel(name)}: ${formatSetting(name, before)} → ${formatSetting(name, after)}`;

/** Deduplicates, because one flag can change several steps identically. */
export const formatConfigurationChanges = (changes: ConfigurationChange[]): string[] => [
	...new Set(changes.map(formatConfigurationChange)),
];

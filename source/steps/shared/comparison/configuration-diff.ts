import {truncateText} from '../../../base/text.ts';
import type {BaseResult} from '../../../schema/base-result.ts';
import {matchByKey} from './entries.ts';
import type {ConfigurationChange} from './types.ts';

type ConfigurationValues = Record<string, unknown>;

function formatSettingValue(value: unknown): string | null {
	if (value === undefined || value === null || value === '') return null;
	if (Array.isArray(value) && value.every(item => typeof item !== 'object')) return value.join(',') || null;
	return typeof value === 'object' ? JSON.stringify(value) : String(value);
}

const truncateValue = (text: string | null) => text && truncateText(text, 200);

export const diffSettings = (
	before: ConfigurationValues,
	after: ConfigurationValues,
	prefix = '',
): ConfigurationChange[] =>
	Object.keys({...before, ...after}).flatMap(key => {
		const oldValue = formatSettingValue(before[key]);
		const newValue = formatSettingValue(after[key]);
		return oldValue === newValue
			? []
			: [{name: prefix + key, before: truncateValue(oldValue), after: truncateValue(newValue)}];
	});

export const isKnownInBothRuns = (change: ConfigurationChange): boolean =>
	change.before !== null && change.after !== null;

const extractSettings = ({server, hardware, scenario, simulated, status}: BaseResult): ConfigurationValues => ({
	simulated,
	model: server.model,
	model_detail: server.model_detail,
	engine: server.engine_name,
	version: server.version,
	window: server.window,
	pool_tokens: server.pool_tokens,
	block_size: server.block_size,
	slots: server.slots,
	prefix_caching: server.prefix_caching,
	url: server.url,
	proxy: server.proxy,
	dropped_fields: server.dropped_fields,
	gpu: hardware.gpu,
	driver: hardware.driver,
	scenario: scenario.name,
	status,
});

/** Lists the configuration differences between two runs: server, hardware, dimensions and workload. */
export function diffConfigurations(before: BaseResult, after: BaseResult): ConfigurationChange[] {
	const steps = matchByKey(before.scenario.steps, after.scenario.steps, step => step.kind).matched;
	const duplicatesVersionChange = (change: ConfigurationChange) =>
		change.before === before.server.version && change.after === after.server.version;
	// A step without recorded settings is treated as unchanged.
	const stepsWithSettings = steps.filter(pair => pair.every(step => Object.keys(step).length > 1));
	return [
		...diffSettings(extractSettings(before), extractSettings(after)),
		...diffSettings(before.software, after.software).filter(change => !duplicatesVersionChange(change)),
		...diffSettings(before.dimensions, after.dimensions),
		...diffSettings({seed: before.method.seed}, {seed: after.method.seed}),
		...diffSettings({extra_body: before.method.extra_body}, {extra_body: after.method.extra_body}),
		...stepsWithSettings.flatMap(([oldStep, newStep]) => diffSettings(oldStep, newStep, `${oldStep.kind}.`)),
	];
}

/** An engine sizes its KV cache from the memory free at startup, which varies by up to about this fraction. */
export const kvCacheCapacityTolerance = 0.05;

/** Lists user-made changes only. Excludes the run status and server properties that one run could not discover. */
export function findIntentionalChanges(before: BaseResult, after: BaseResult): ConfigurationChange[] {
	const discoveredSettings = extractSettings(before);
	const kvCacheCapacityChange = Math.abs(Number(after.server.pool_tokens) / Number(before.server.pool_tokens) - 1);
	return diffConfigurations(before, after).filter(change => {
		if (change.name in before.dimensions || change.name in after.dimensions) return true;
		if (
			change.name === 'status' ||
			(change.name === 'pool_tokens' && kvCacheCapacityChange <= kvCacheCapacityTolerance)
		)
			return false;
		if (change.name === 'url')
			return normalizeLoopbackUrl(before.server.url) !== normalizeLoopbackUrl(after.server.url);
		return isKnownInBothRuns(change) || !(change.name in discoveredSettings);
	});
}

export const normalizeLoopbackUrl = (url: string): string => url.replace('//127.0.0.1', '//localhost');
